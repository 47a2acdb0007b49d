#!/usr/bin/env bash
# Runs tests/outside away from the checkout: against the packaged crates, and against a git URL.
set -euo pipefail

cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Usage: copy NAME DEPENDENCY_LINE
copy() {
    mkdir "$work/$1"
    cp -R tests/outside/src Cargo.lock "$work/$1"
    sed "s|^forge = .*|$2|" tests/outside/Cargo.toml >"$work/$1/Cargo.toml"
}

# The crates are built below, as a user would build them.
cargo package --workspace --exclude onnx-models --exclude random-specs --exclude quickstart --allow-dirty --no-verify
version=$(cargo pkgid kernelsmith | sed 's/.*[#@]//')
copy packaged "forge = { package = \"kernelsmith\", version = \"=$version\" }"
echo '[patch.crates-io]' >>"$work/packaged/Cargo.toml"
for crate in kernelsmith kernelsmith-common kernelsmith-compiler kernelsmith-macros kernelsmith-runtime; do
    tar -xzf "$CARGO_TARGET_DIR/package/$crate-$version.crate" -C "$work"
    test -s "$work/$crate-$version/LICENSE-MIT" -a -s "$work/$crate-$version/LICENSE-APACHE"
    echo "$crate = { path = \"../$crate-$version\" }" >>"$work/packaged/Cargo.toml"
done
(cd "$work/packaged" && cargo clippy -- -D warnings && cargo run)

# A repository of the working tree, since a checkout may be shallow or hold uncommitted changes.
git init -q --bare "$work/kernelsmith.git"
git=(git --git-dir "$work/kernelsmith.git" --work-tree . -c user.name=ci -c user.email=)
"${git[@]}" add -A
"${git[@]}" commit -qm 'Copy the working tree'
copy unrenamed "kernelsmith = { git = \"file://$work/kernelsmith.git\", default-features = false, features = [\"std\"] }"
sed -i 's/\bforge::/kernelsmith::/' "$work/unrenamed/src/main.rs"
(cd "$work/unrenamed" && cargo run)
