kernelsmith::kernel! {
    fn whole(x: f32) -> f32 { let parts = (floor(x), x); parts.0 }
}

fn main() {}
