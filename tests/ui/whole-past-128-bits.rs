kernelsmith::kernel! {
    fn f(x: i64) -> i64 { x * x * x }
}

fn main() {}
