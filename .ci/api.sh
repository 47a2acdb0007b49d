#!/usr/bin/env bash
# Usage: api.sh > .ci/api.txt
# Lists the public API with cargo-public-api, after installing that.
set -euo pipefail

# Cargo calls this script as its rustdoc. JSON is unstable, and the same variable on Cargo would rebuild every dependency.
if [[ $# -gt 0 ]]; then
    RUSTC_BOOTSTRAP=1 exec rustdoc -Zunstable-options --output-format json --cap-lints allow "$@"
fi

cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-$PWD/target} tools=${XDG_CACHE_HOME:-$HOME/.cache}/kernelsmith/tools
# Each version reads the JSON of only some compilers. This one reads that of Rust 1.95.
env -u CARGO_TARGET_DIR CARGO_PROFILE_DEV_DEBUG=false cargo install -q --locked --debug --root "$tools" cargo-public-api@0.52.0 >&2

# `kernelsmith` re-exports the runtime, whose items are listed only under their own crate.
crates=(kernelsmith kernelsmith-runtime kernelsmith-onnx)
RUSTDOC=$PWD/.ci/api.sh cargo doc -q --no-deps --lib --all-features "${crates[@]/#/-p}"
for crate in "${crates[@]}"; do
    "$tools/bin/cargo-public-api" --omit blanket-impls --rustdoc-json "$target/doc/${crate//-/_}.json"
done |
    # Private modules may be renamed, and the dropped traits follow from the others or from the compiler's version.
    sed -E 's/kernelsmith_runtime::(api|codec|exec|types)::([a-z_]+::)+//g; s/kernelsmith_runtime::/kernelsmith::/g; s/\b(core|alloc|std)::([a-z_]+::)+//g' |
    grep -vE '^impl.* !?(Freeze|StructuralPartialEq|UnsafeUnpin|Unpin|(Ref)?UnwindSafe) for '
