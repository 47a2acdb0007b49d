kernelsmith::kernel! {
    fn pack(x: f32) -> symetric<i8> { x }
}

fn main() {}
