kernelsmith::kernel! {
    fn copy(x: T) -> T { x }
}

fn main() {}
