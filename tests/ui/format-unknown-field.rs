kernelsmith::kernel! {
    format f[j = 32] { d: f16, q: u4[j] } => scale * q;
}

fn main() {}
