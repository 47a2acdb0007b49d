macro_rules! shifted {
    ($x:ident, $body:expr) => {
        kernelsmith::kernel! { fn f($x: f32) -> f32 { let x = 1.0; x + $body } }
    };
}

shifted!(x, 2.0 * x);

fn main() {}
