kernelsmith::kernel! {
    format f[j = 3] { d: f16, q: u4[j] } => d * q;
}

fn main() {}
