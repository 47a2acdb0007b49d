#!/usr/bin/env bash
# Usage: toolchain.sh VERSION [TARGET | src]
# Prints the bin folder of that Rust version, after installing it with micromamba or else rustup.
# It comes with the standard library of the target, or with the library's sources.
set -euo pipefail

# Steps that run at once take turns.
exec 9<"$0" && flock 9
version=$1 extra=${2:-}
case $extra in
    '') rustup=() conda=() ;;
    src) rustup=(--component rust-src) conda=("rust-src=$version") ;;
    *) rustup=(--target "$extra") conda=("rust-std-$extra=$version") ;;
esac
if ! hash micromamba 2>/dev/null; then
    rustup toolchain install --no-self-update --profile minimal "${rustup[@]}" "$version" >&2
    dirname "$(rustup which --toolchain "$version" cargo)"
    exit
fi

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kernelsmith/rust-$version${extra:+-$extra}
if [[ ! -e $prefix/.complete ]]; then
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge --no-deps \
        "rust=$version" "rust-std-$(rustc --print host-tuple)=$version" "${conda[@]}" >&2
    touch "$prefix/.complete"
fi
echo "$prefix/bin"
