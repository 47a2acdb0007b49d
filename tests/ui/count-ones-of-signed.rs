kernelsmith::kernel! {
    fn f(x: i8) -> u8 { count_ones(x) }
}

fn main() {}
