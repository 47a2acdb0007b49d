kernelsmith::kernel! {
    type Any = f32 | f16 | bf16 | i32 | i16 | u16 | i8 | u8 | bool;
    fn mix(a: Any, b: Any, c: Any) -> Any { a * b + c }
}

fn main() {}
