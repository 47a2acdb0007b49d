//! Random specs with whole numbers, `scan`, `scatter` and `top_over`.

use fastrand::Rng;

const INTEGERS: [&str; 7] = ["u8", "i8", "u4", "i16", "u16", "i32", "bool"];
const OUTPUTS: [&str; 7] = ["u8", "i16", "i32", "u32", "i64", "f32", "affine<i8>"];

/// In these, `_` is any whole number. None of the depths in use can pass 128 bits.
const WHOLE: [&str; 16] = [
    "(_ + _)",
    "(_ - _)",
    "(_ * (_ as i16))",
    "max(_, _)",
    "min(_, _)",
    "abs(_)",
    "(_ & _)",
    "(_ | _)",
    "(_ ^ _)",
    "(_ >> _)",
    "(_ << (_ & 7))",
    "(_ % _)",
    "floor(_ / (_ | 1))",
    "count_ones(_ & 0xfff)",
    "(_ as u8)",
    "(if _ < _ { _ } else { _ })",
];

/// Each gives the axes of the output, and a body. `_` is a whole number, and `@` is one or else a float.
const FORMS: [(&str, &str); 12] = [
    ("t, n", "_ + sum_over(n, a + _)"),
    ("n", "max_over(t, a - _) + sum_over(only(t, b > 2), a + _)"),
    ("t, n", "scan(t, 1, |h| h + @ + a)"),
    ("n, t", "scan(t, b[t = 0, else 1], |h| (h * 3 + _ + a) % 1000)"),
    ("t, n", "scan(t, 0, |h| max(h[n = n - 1, else 0], h) - @ - a)"),
    ("t", "sum_over(n, scan(n, 0, |h| min(h, @) + a))[t = t - 1, else 2]"),
    ("t, n", "let (p, q) = scan(t, (0, 1), |(p, q)| (max(q, @), p - a)); p - q"),
    ("v = 8, n", "scatter(t, v = (_ + b) & 7, 0, |old| old + a + @)"),
    ("t, n", "scatter(only(t, b != 1), t = abs(_) % len(t), a + 1, |old| max(old, @))"),
    ("v = 5", "scatter([t, n], v = abs(_ + a) % 5, 3, |old| old + 1) * 2"),
    ("t, j", "let (values, places) = top_over(n, j, a + @); values + places"),
    ("j", "let (values, places) = top_over([t, n], j, scan(t, 0, |h| h + a + @)); places - values"),
];

fn pick(random: &mut Rng, items: &[&'static str]) -> &'static str {
    items[random.usize(..items.len())]
}

/// Puts a whole number in the place of each `_` that is not a part of a name.
fn fill(random: &mut Rng, pattern: &str, depth: usize) -> String {
    let mut text = String::new();
    for letter in pattern.chars() {
        match letter {
            '@' if random.bool() => text += &format!("(x * {})", whole(random, 1)),
            '_' if text.ends_with(char::is_alphabetic) => text.push(letter),
            '_' | '@' => text += &whole(random, depth),
            _ => text.push(letter),
        }
    }
    text
}

fn whole(random: &mut Rng, depth: usize) -> String {
    if depth == 0 || random.u8(..6) == 0 {
        return pick(random, &["a", "a", "a", "b", "b", "n", "3", "-5", "0x1ff"]).into();
    }
    let pattern = pick(random, &WHOLE);
    fill(random, pattern, depth - 1)
}

pub fn spec(random: &mut Rng, number: usize) -> String {
    let (axes, body) = FORMS[number % FORMS.len()];
    let [a, b] = [(); 2].map(|()| pick(random, &INTEGERS));
    let [of_a, of_x] = [(); 2].map(|()| pick(random, &["t, n", "n, t"]));
    let (x, output) = (pick(random, &["f32", "f16", "affine<u8>"]), pick(random, &OUTPUTS));
    let body = fill(random, body, 2);
    format!(
        "fn sequence{number}(a: {a}[{of_a}], b: {b}[t], x: {x}[{of_x}]) -> {output}[{axes}] {{ {body} }}\n"
    )
}
