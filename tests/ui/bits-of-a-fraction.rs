kernelsmith::kernel! {
    fn f(x: u8) -> u8 { (x / 2) & 1 }
}

fn main() {}
