kernelsmith::kernel! {
    fn square(x: f32) -> f32 {
        let y = x + 1.0
        y * y
    }
}

fn main() {}
