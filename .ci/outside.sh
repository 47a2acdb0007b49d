#!/usr/bin/env bash
# Usage: outside.sh [--program]
# Runs tests/outside away from the checkout: against the packaged crates, and against a git URL.
# With --program, it installs `kernelsmith-onnx` from each instead, and runs its commands.
set -euo pipefail

cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

models=$(.ci/test_models.sh)

# The crates are built below, as a user would build them.
cargo package --workspace --exclude onnx-models --exclude random-specs --exclude quickstart --allow-dirty --no-verify
version=$(cargo pkgid kernelsmith | sed 's/.*[#@]//')
echo '[patch.crates-io]' >"$work/patch.toml"
for crate in kernelsmith{,-common,-compiler,-macros,-onnx,-runtime}; do
    tar -xzf "$CARGO_TARGET_DIR/package/$crate-$version.crate" -C "$work"
    test -s "$work/$crate-$version/LICENSE-MIT" -a -s "$work/$crate-$version/LICENSE-APACHE"
    echo "$crate = { path = \"$work/$crate-$version\" }" >>"$work/patch.toml"
done

# A repository of the working tree, since a checkout may be shallow or hold uncommitted changes.
url=file://$work/kernelsmith.git
git init -q --bare "$work/kernelsmith.git"
git=(git --git-dir "$work/kernelsmith.git" --work-tree . -c user.name=ci -c user.email=)
"${git[@]}" add -A
"${git[@]}" commit -qm 'Copy the working tree'

if [[ ${1:-} == --program ]]; then
    cd "$work"
    cargo install -q --root packaged --config patch.toml --path "kernelsmith-onnx-$version"
    cargo install -q --root from-git --git "$url" kernelsmith-onnx
    for program in {packaged,from-git}/bin/kernelsmith-onnx; do
        export KERNELSMITH_ONNX_CACHE=$work/cache
        "$program" inspect "$models/random_1/model.onnx"
        "$program" test "$models/random_1"
        "$program" bench "$models/quantized/model.onnx" --length rows=64
    done
    exit
fi

# Usage: copy NAME SOURCE_OF_THE_CRATES MORE_OF_THE_LIBRARY
copy() {
    mkdir "$work/$1"
    cp -R tests/outside/{src,build.rs} Cargo.lock "$models/embedder/model.onnx" "$work/$1"
    sed "s|path = \"../..\"|$2$3|; s|path = \"../../kernel-onnx\"|$2|" tests/outside/Cargo.toml >"$work/$1/Cargo.toml"
}

copy packaged "version = \"=$version\"" ''
cat "$work/patch.toml" >>"$work/packaged/Cargo.toml"
(cd "$work/packaged" && cargo clippy -- -D warnings && cargo run)

copy unrenamed "git = \"$url\"" ', default-features = false, features = ["std"]'
sed -i 's/\bforge::/kernelsmith::/; /^extern crate forge/d; s/^forge = /kernelsmith = /' "$work/unrenamed/"{src/main.rs,Cargo.toml}
(cd "$work/unrenamed" && cargo run)
