#!/usr/bin/env bash
# Times clean release builds beside the rten crate's, an edit to a spec, and a debug build's kernels.
source "$(dirname "$0")/cost_setup.sh"

git clone --quiet "$root" "$work/clone" && cd "$work/clone" && cargo fetch --quiet
printf 'the first command of the README: ' && time cargo run --quiet --release -p quickstart >/dev/null

crate all "kernelsmith = { path = \"$root\", features = [\"all-ops\", \"rayon\"] }"
printf 'kernelsmith, all features: ' && time cargo build --quiet --release
size -t target/release/deps/libkernelsmith-*.rlib 2>/dev/null | awk 'END { print "  code and tables of the op library:", $1, "bytes" }' || true

crate user "kernelsmith = { path = \"$root\" }"
cat >src/main.rs <<'END'
kernelsmith::kernel! {
    fn act(x: f32 | f16) -> f32 | f16 | bf16 | affine<u8 | i8> { x / (1.0 + exp(-x)) }
}

fn best(mut call: impl FnMut()) -> std::time::Duration {
    let mut once = |_| {
        let start = std::time::Instant::now();
        call();
        start.elapsed()
    };
    (0..20).map(&mut once).min().unwrap()
}

fn main() {
    let (x, mut y) = (vec![0.3_f32; 1 << 20], vec![0_u8; 1 << 20]);
    let own = best(|| act(&x, kernelsmith::affine(&mut y, 0.1, 3)).unwrap());
    let op = best(|| kernelsmith::ops::quantize(&x, kernelsmith::affine(&mut y, 0.1, 3)).unwrap());
    println!("  own kernel {own:?}, library op {op:?}");
}
END
printf 'a crate with default features and ten variants: ' && time cargo build --quiet --release
strip target/release/user && echo "  the stripped program: $(wc -c <target/release/user) bytes"
target/release/user
cargo check --quiet
sed -i 's/1.0 + exp/2.0 + exp/' src/main.rs
printf 'cargo check after an edit to the spec: ' && time cargo check --quiet
cp src/main.rs "$work/main.rs"
cat >src/main.rs <<'END'
kernelsmith::kernel! {
    fn attend(q: f32[h, i, d], k: f32 | f16[h, j, d], v: f32[h, j, e]) -> f32[h, i, e] {
        let (scores, seen) = (dot(d, q, k) * 0.125, only(j, j <= i));
        let weights = exp(scores - max_over(seen, scores));
        dot(seen, weights, v) / sum_over(seen, weights)
    }
    fn convolve(x: f32 | affine<u8>[c, h, w], filters: f32 | symmetric<i8>[o, c, r, s]) -> f32[o, i, j] where i = len(h), j = len(w) {
        dot([r, s, c], x[h = i + r - 1, w = j + s - 1, else 0.0], filters)
    }
}

fn main() {
    println!("{ATTEND:?} {CONVOLVE:?}");
}
END
cargo check --quiet
sed -i 's/0.125/0.25/' src/main.rs
printf 'the same with attention and a convolution: ' && time cargo check --quiet
cp "$work/main.rs" src/main.rs

echo 'debug build, with the override:'
for package in user kernelsmith kernelsmith-runtime; do
    printf '[profile.dev.package.%s]\nopt-level = 3\ndebug-assertions = false\noverflow-checks = false\n' "$package" >>Cargo.toml
done
cargo run --quiet
