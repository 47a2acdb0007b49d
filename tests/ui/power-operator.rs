kernelsmith::kernel! {
    fn square(x: f32) -> f32 { x ** 2 }
}

fn main() {}
