kernelsmith::kernel! {
    format f[j = 32] { d: f16, q: u9[j] } => d * q;
}

fn main() {}
