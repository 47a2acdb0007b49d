kernelsmith::kernel! {
    fn flip(x: f32[c]) -> f32[c] { x[c = 2 - index(c)] }
}

fn main() {}
