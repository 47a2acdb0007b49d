#!/usr/bin/env bash
# Usage: bare.sh TARGET COMMAND CARGO_ARGS...   (for example: bare.sh thumbv6m-none-eabi build --release)
# Runs cargo for a target with no operating system. Where that is not installed, it builds `core` from source.
set -euo pipefail

[[ $# -gt 1 ]] || { sed -n '2,3s/^# //p' "$0" >&2; exit 2; }
ci=$(dirname "$(realpath "$0")") target=$1 command=$2
shift 2
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-${ci%/*}/target}/bare
if [[ -d $(rustc --print target-libdir --target "$target" 2>/dev/null) ]]; then
    exec cargo "$command" --target "$target" "$@"
fi
PATH=$("$ci/toolchain.sh" 1.94.0 src):$PATH RUSTC_BOOTSTRAP=1 exec cargo "$command" -Zbuild-std=core --target "$target" "$@"
