kernelsmith::kernel! {
    fn f(x: f32; weights: [f32; 2]) -> f32 { x * weights[0] }
}

fn main() {}
