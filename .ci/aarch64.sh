#!/usr/bin/env bash
# Usage: aarch64.sh CARGO_ARGS...   (for example: aarch64.sh test --release)
# Cross-builds for AArch64 Linux and runs under qemu-user, after installing what is missing.
# QEMU_CPU picks the CPU: max (default), or cortex-a53 for NEON without dotprod.
set -euo pipefail

[[ $# -gt 0 ]] || { sed -n '2,4s/^# //p' "$0" >&2; exit 2; }
ci=$(dirname "$(realpath "$0")")
target=aarch64-unknown-linux-gnu

"$ci/apt.sh" qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
if [[ ! -d $(rustc --print target-libdir --target "$target" 2>/dev/null) ]]; then
    PATH=$("$ci/toolchain.sh" 1.94.0 "$target"):$PATH
    # A second compiler in the same target folder would force rebuilds of build scripts and macros.
    export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-${ci%/*}/target}/aarch64
fi

export CARGO_BUILD_TARGET=$target
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64 KERNELSMITH_TEST_RUNNER=qemu-aarch64
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu QEMU_CPU=${QEMU_CPU:-max}
exec cargo "$@"
