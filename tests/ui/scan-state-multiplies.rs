kernelsmith::kernel! {
    fn hash(x: u8[t]) -> u32[t] { scan(t, 0, |h| h * 31 + x) }
}

fn main() {}
