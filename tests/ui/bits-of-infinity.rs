kernelsmith::kernel! {
    fn f(x: u8[t]) -> u8[t] { x[t = t + 1, else INF] & 1 }
}

fn main() {}
