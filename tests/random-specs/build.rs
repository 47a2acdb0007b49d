//! Writes random specs, each with a twin whose inputs are in the opposite order, random formats, and
//! random specs with whole numbers, `scan`, `scatter` and `top_over`.
//!
//! `KERNELSMITH_SPEC_SEED` gives other specs than the usual ones.

mod sequences;

use fastrand::Rng;
use std::fmt::Write;
use std::{env, fs, path::Path};

const SPECS: usize = 20;
const FORMATS: usize = 4;
const SEQUENCES: usize = 12;
const AXES: [&str; 4] = ["i", "j", "k", ".."];
const STORAGES: [&str; 8] = ["f32", "f32", "f32", "f16", "i8", "u4", "affine<u8>", "affine<i8>"];

type Axes = Vec<&'static str>;

/// An expression, and the axes that it varies along.
#[derive(Clone)]
struct Value(String, Axes);

struct Writer {
    random: Rng,
    inputs: Vec<Value>,
    reduced: Axes,
    reductions: usize,
}

impl Writer {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())].clone()
    }

    fn shuffled(&mut self, axes: &[&'static str]) -> Axes {
        let mut axes = axes.to_vec();
        self.random.shuffle(&mut axes);
        axes
    }

    fn some_of(&mut self, axes: &[&'static str]) -> Axes {
        self.shuffled(axes)[..self.random.usize(1..=axes.len())].to_vec()
    }

    /// Puts values in the place of each `_`.
    fn fill(&mut self, pattern: &str, depth: usize) -> Value {
        let mut parts = pattern.split('_');
        let mut all = Value(parts.next().unwrap_or_default().into(), vec![]);
        for part in parts {
            let Value(text, axes) = self.value(depth - 1);
            all.0 += &(text + part);
            all.1.extend(axes);
        }
        all
    }

    fn reduction(&mut self, depth: usize) -> Value {
        let (Value(term, mut axes), list) = (self.fill("(_ + a)", depth), self.reduced.clone());
        let mut list = format!("[{}]", self.shuffled(&list).join(", "));
        let kind = self.pick(&["sum", "sum", "max", "min", "argmax", "argmin"]);
        if kind.len() == 3 && self.random.u8(..3) == 0 {
            list = format!("only({list}, a > 0.5)");
        }
        axes.extend(&self.inputs[0].1);
        axes.retain(|axis| !self.reduced.contains(axis));
        Value(format!("{kind}_over({list}, {term})"), axes)
    }

    /// A value with one of its axes shifted, reversed, stretched or looked up.
    fn picked(&mut self, depth: usize) -> Value {
        let Value(text, axes) = self.value(depth - 1);
        let named: Axes = axes.iter().copied().filter(|&axis| axis != "..").collect();
        if named.is_empty() {
            return Value(text, axes);
        }
        let position = self.pick(&[
            "_ + 1, else 0.5",
            "len(_) - 1 - _",
            "_ / 2, else -2.0",
            "min(3 * _, len(_) - 1)",
        ]);
        let axis = self.pick(&named);
        Value(format!("({text})[{axis} = {}]", position.replace('_', axis)), axes)
    }

    /// A reduction or a `dot` along one axis, whatever the others of the kernel run over.
    fn chained(&mut self, depth: usize) -> Value {
        let (Value(term, mut axes), all) = (self.fill("(_ + a)", depth), self.inputs[0].1.clone());
        let axis = self.pick(&all);
        axes.extend(all);
        axes.retain(|&own| own != axis);
        let text = self.pick(&["sum_over(#, @)", "max_over(#, @)", "dot(#, @, a * 0.5)"]);
        let text = if axis == ".." { "sum_over(#, @)" } else { text };
        Value(text.replace('#', axis).replace('@', &term), axes)
    }

    fn value(&mut self, depth: usize) -> Value {
        match self.random.u8(..10) {
            0 => Value(self.pick(&["0.0", "-1.5", "3.0", "0.1"]).into(), vec![]),
            _ if depth == 0 => self.pick(&self.inputs.clone()),
            1..=3 if self.reductions > 0 => {
                self.reductions -= 1;
                if self.random.u8(..3) == 0 { self.chained(depth) } else { self.reduction(depth) }
            }
            4 => self.picked(depth),
            _ => {
                let pattern = self.pick(&[
                    "(_ + _)",
                    "(_ - _)",
                    "(_ * _)",
                    "(_ / _)",
                    "max(_, _)",
                    "min(_, _)",
                    "fma(_, _, _)",
                    "abs(_)",
                    "exp(_)",
                    "round(_)",
                    "(_ as f16)",
                    "(if _ < _ { _ } else { _ })",
                ]);
                self.fill(pattern, depth)
            }
        }
    }

    /// A format, a kernel that reads it at some positions, and a product with it.
    fn format(&mut self, number: usize) -> String {
        let (rows, columns) = self.pick(&[(2, 16), (4, 8), (2, 4), (8, 8), (3, 8)]);
        let (bits, top) = (self.random.u32(1..=6), self.random.u32(1..=2));
        let mut fields = [
            format!("d: {}", self.pick(&["f16", "bf16", "f32", "e8m0"])),
            format!("m: {}", self.pick(&["f16", "f8e4m3"])),
            format!("scale: {}[h]", self.pick(&["i8", "u8"])),
            format!("low: u{bits}{}", self.pick(&["[h, j]", "[j, h]"])),
            format!("top: u{top}{}", self.pick(&["[h, j]", "[j, h]"])),
        ];
        self.random.shuffle(&mut fields);
        let entries =
            (0..1 << top).map(|_| self.random.i8(..).to_string()).collect::<Vec<_>>().join(", ");
        let code = format!("(low + {} * top - {})", 1 << bits, self.random.u32(..1 << bits));
        let formula = [
            format!("d * scale * {code} + m"),
            format!("d * {code} - m * scale"),
            format!("d * table(top, {entries}) + m * low + d * scale"),
            format!("d * sqrt(abs({code})) + m * scale"),
        ];
        format!(
            "format block{number}[h = {rows}, j = {columns}] {{ {} }} => {};
            fn read{number}(w: block{number}[n, k]) -> f32[k, n] {{ w[n = n + 1, else 2.0] }}
            fn product{number}(x: f32 | affine<i8, blocked>[m, k], w: block{number}[n, k]) -> f32[m, n] {{ dot(k, x, w) }}\n",
            fields.join(", "),
            formula[number % formula.len()],
        )
    }

    /// A spec, its twin, and their row in the table.
    fn spec(&mut self, number: usize) -> (String, String) {
        let all = self.some_of(&AXES);
        let axes = [self.shuffled(&all), self.some_of(&all), self.some_of(&all)];
        self.inputs = ["a", "b", "c"]
            .into_iter()
            .zip(&axes)
            .map(|(name, axes)| Value(name.into(), axes.clone()))
            .collect();
        (self.reduced, self.reductions) = (self.some_of(&all), self.pick(&[0, 2, 4]));
        let Value(body, varies) = self.fill("_ + _", 4);
        let is_reduced =
            body.contains("_over") && self.reduced.iter().all(|axis| !varies.contains(axis));
        let mut output = self.shuffled(&all);
        output.retain(|axis| !is_reduced || !self.reduced.contains(axis));

        let written = |writer: &mut Self, axes: &Axes| {
            format!("{}[{}]", writer.pick(&STORAGES), axes.join(", "))
        };
        let inputs = self
            .inputs
            .clone()
            .into_iter()
            .map(|Value(name, axes)| format!("{name}: {}", written(self, &axes)));
        let mut inputs: Vec<_> = inputs.collect();
        let rest = format!("-> {} {{ {body} }}", written(self, &output));
        let mut specs = format!("fn spec{number}({}) {rest}\n", inputs.join(", "));
        inputs.reverse();
        writeln!(specs, "fn twin{number}({}) {rest}", inputs.join(", ")).unwrap();
        let [a, b, c] = axes;
        (specs, format!("(SPEC{number}, TWIN{number}, [&{a:?}, &{b:?}, &{c:?}, &{output:?}]),\n"))
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-env-changed=KERNELSMITH_SPEC_SEED");
    let seed = env::var("KERNELSMITH_SPEC_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let mut writer =
        Writer { random: Rng::with_seed(seed), inputs: vec![], reduced: vec![], reductions: 0 };
    let (specs, rows): (String, String) = (0..SPECS).map(|number| writer.spec(number)).unzip();
    let formats: String = (0..FORMATS).map(|number| writer.format(number)).collect();
    let users: String =
        (0..FORMATS).map(|number| format!("READ{number}, PRODUCT{number}, ")).collect();
    let sequences: String =
        (0..SEQUENCES).map(|number| sequences::spec(&mut writer.random, number)).collect();
    let names: String = (0..SEQUENCES).map(|number| format!("SEQUENCE{number}, ")).collect();
    let code = format!(
        "kernelsmith::kernel! {{\n{specs}{formats}{sequences}}}\nconst TWINS: [Twins; {SPECS}] = [\n{rows}];
        const ON_FORMATS: &[Kernel] = &[{users}];
        const SEQUENCES: &[Kernel] = &[{names}];\n"
    );
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("specs.rs"), code)?)
}
