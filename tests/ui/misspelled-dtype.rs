kernelsmith::kernel! {
    fn copy(x: bfl16) -> f32 { x }
}

fn main() {}
