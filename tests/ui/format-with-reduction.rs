kernelsmith::kernel! {
    format f[j = 32] { d: f16, q: i8[j] } => d * q / sum_over(j, q);
}

fn main() {}
