kernelsmith::kernel! {
    fn narrow(x: f32) -> T where T: f16 | bf16 { x as T }
}

fn main() {}
