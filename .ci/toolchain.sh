#!/usr/bin/env bash
# Usage: toolchain.sh VERSION [TARGET]
# Prints the bin folder of that Rust version, after installing it with micromamba or else rustup.
set -euo pipefail

version=$1 target=${2:-}
if ! hash micromamba 2>/dev/null; then
    rustup toolchain install --no-self-update --profile minimal ${target:+--target "$target"} "$version" >&2
    dirname "$(rustup which --toolchain "$version" cargo)"
    exit
fi

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kernelsmith/rust-$version
if [[ ! -e $prefix/.complete || ! -d $prefix/lib/rustlib/$target ]]; then
    host=$(rustc --print host-tuple)
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge --no-deps \
        "rust=$version" "rust-std-$host=$version" ${target:+"rust-std-$target=$version"} >&2
    touch "$prefix/.complete"
fi
echo "$prefix/bin"
