kernelsmith::kernel! {
    fn f(x: f32; steps: [i32; 2]) -> f32 { x * steps }
}

fn main() {}
