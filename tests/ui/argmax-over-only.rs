kernelsmith::kernel! {
    fn peak(x: f32[j]; from: i32) -> i32[] { argmax_over(only(j, j >= from), x) }
}

fn main() {}
