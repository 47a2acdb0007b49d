kernelsmith::kernel! {
    fn copy<T>(x: T) -> T { x }
}

fn main() {}
