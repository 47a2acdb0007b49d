kernelsmith::kernel! {
    format f[j = 32] { d: f16, q: u4[i] } => d * q;
}

fn main() {}
