kernelsmith::kernel! {
    type Any = Float | i8;
    type Float = f32 | f16;
    fn copy(x: Any) -> f32 { x }
}

fn main() {}
