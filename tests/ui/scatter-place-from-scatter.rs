kernelsmith::kernel! {
    fn f(ids: i32[i]) -> i32[i] { scatter(i, i = scatter(i, i = ids, 0, |_| i), 0, |_| i) }
}

fn main() {}
