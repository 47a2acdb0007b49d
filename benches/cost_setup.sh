# What build_cost.sh and model_cost.sh start with: a folder for new crates, and the time of rten's clean build.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
TIMEFORMAT='%1R s'

# Usage: crate NAME DEPENDENCIES
crate() {
    mkdir -p "$work/$1/src" && cd "$work/$1"
    printf '[package]\nname = "%s"\nedition = "2024"\n[dependencies]\n%s\n' "$1" "$2" >Cargo.toml
    echo 'fn main() {}' >src/main.rs
    cargo fetch --quiet
}

crate peer 'rten = "0.28"'
printf 'rten: ' && time cargo build --quiet --release
