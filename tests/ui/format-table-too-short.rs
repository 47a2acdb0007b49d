kernelsmith::kernel! {
    format f[j = 32] { d: f16, q: u2[j] } => d * table(q, -1, 0, 1);
}

fn main() {}
