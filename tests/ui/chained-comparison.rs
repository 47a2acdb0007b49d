kernelsmith::kernel! {
    fn inside(x: f32) -> bool { 0.0 < x < 1.0 }
}

fn main() {}
