kernelsmith::kernel! {
    format f[j] { d: f16, q: i8[j] } => d * q;
}

fn main() {}
