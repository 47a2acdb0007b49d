kernelsmith::kernel! {
    format f[j = 1024] { q: f32[j] } => q;
}

fn main() {}
