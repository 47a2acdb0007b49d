kernelsmith::kernel! {
    fn f(x: f32[i, d], ids: i32[i]) -> f32[v = 4, d] { scatter(i, v = ids, 0.0, |old| sum_over(d, old + x)) }
}

fn main() {}
