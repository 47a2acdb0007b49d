kernelsmith::kernel! {
    fn f(x: u8 | affine<u8>) -> u8 { x >> 1 }
}

fn main() {}
