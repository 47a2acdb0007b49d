kernelsmith::kernel! {
    enum Mode { Up, Down }
    fn f(x: f32; mode: Mode) -> f32 { x * mode }
}

fn main() {}
