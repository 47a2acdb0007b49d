kernelsmith::kernel! {
    fn f(x: f32[(g, c)]) -> f32[] { max_over(g, sum_over(c, x)) }
}

fn main() {}
