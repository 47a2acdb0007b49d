kernelsmith::kernel! {
    format f16[j = 32] { d: f16, q: i8[j] } => d * q;
}

fn main() {}
