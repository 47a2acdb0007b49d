kernelsmith::kernel! {
    fn f(x: u8[i]) -> i32[bin = 256] { scatter(i, x, 0, |count| count + 1) }
}

fn main() {}
