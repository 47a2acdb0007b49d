kernelsmith::kernel! {
    fn f(x: f32[v], ids: i32[i]) -> f32[v] { scatter(i, v = ids, 0.0, |old| old + x) }
}

fn main() {}
