kernelsmith::kernel! {
    fn pack(x: f32) -> blocked { x }
}

fn main() {}
