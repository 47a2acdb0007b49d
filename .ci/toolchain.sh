#!/usr/bin/env bash
# Usage: toolchain.sh VERSION [TARGET... | src]
# Prints the bin folder of that Rust version, after installing it with micromamba or else rustup.
# It comes with the standard library of each target, or with the library's sources.
set -euo pipefail

# Steps that run at once take turns.
exec 9<"$0" && flock 9
version=$1 rustup=() conda=() name=rust-$1
for extra in "${@:2}"; do
    name+=-$extra
    case $extra in
        src) rustup+=(--component rust-src) conda+=("rust-src=$version") ;;
        *) rustup+=(--target "$extra") conda+=("rust-std-$extra=$version") ;;
    esac
done
if ! hash micromamba 2>/dev/null; then
    rustup toolchain install --no-self-update --profile minimal "${rustup[@]}" "$version" >&2
    dirname "$(rustup which --toolchain "$version" cargo)"
    exit
fi

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kernelsmith/$name
if [[ ! -e $prefix/.complete ]]; then
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge --no-deps \
        "rust=$version" "rust-std-$(rustc --print host-tuple)=$version" "${conda[@]}" >&2
    touch "$prefix/.complete"
fi
echo "$prefix/bin"
