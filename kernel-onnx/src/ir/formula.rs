//! Walks, rewrites and prints expressions of the kernel language.

pub(crate) use kernelsmith_compiler::tree::Tree;

/// The helpers that ops use beside those that every spec knows: a name, parameters, documentation and a body.
/// A generated `kernel!` declares those that it calls.
pub(crate) const HELPERS: &[[&str; 4]] = &[
    [
        "mix",
        "v",
        "A bijection of 32 bits in which each bit changes half of the result's: MurmurHash3's last step.",
        "let first = ((v ^ v >> 16) * 0x85ebca6b) & 0xffffffff;\nlet second = ((first ^ first >> 13) * 0xc2b2ae35) & 0xffffffff;\nsecond ^ second >> 16",
    ],
    [
        "from_end",
        "size, at",
        "A negative position counts from the end.",
        "if at < 0 && at >= -size { at + size } else { at }",
    ],
    [
        "wrap_signed",
        "v, bits",
        "ONNX's integers wrap around, where a store would saturate.",
        "((v + (1 << (bits - 1))) & (2 * (1 << (bits - 1)) - 1)) - (1 << (bits - 1))",
    ],
    [
        "wrap_unsigned",
        "v, bits",
        "ONNX's integers wrap around, where a store would saturate.",
        "v & ((1 << bits) - 1)",
    ],
];

/// The functions whose first argument is axes, and those of them that make one value of many.
const OVER_AXES: &[&str] = &["len", "only", "scan", "scatter", "top_over"];
pub(crate) const REDUCTIONS: &[&str] =
    &["sum_over", "mean_over", "max_over", "min_over", "argmax_over", "argmin_over"];

pub(crate) fn takes_axes(function: &str) -> bool {
    function == "dot" || OVER_AXES.contains(&function) || REDUCTIONS.contains(&function)
}

/// Parses a formula that an op has written.
pub(crate) fn parse(text: &str) -> Tree {
    Tree::parse(text).unwrap_or_else(|error| panic!("an op wrote the formula `{text}`: {error}"))
}

pub(crate) fn name(name: &str) -> Tree {
    Tree::Name(name.into())
}

/// A template with these trees for `a` and `b`.
pub(crate) fn combined(template: &str, a: Tree, b: Tree) -> Tree {
    substitute(&parse(template), &|name| match name {
        "a" => Some(a.clone()),
        "b" => Some(b.clone()),
        _ => None,
    })
}

/// The names in the first argument of a reduction or its kin, even under an `only`.
pub(crate) fn axes_of(argument: &Tree) -> Vec<String> {
    match argument {
        Tree::Name(name) => vec![name.clone()],
        Tree::Axes(names) => names.clone(),
        Tree::Call(_, arguments) => axes_of(&arguments[0]),
        _ => Vec::new(),
    }
}

/// Some axes as the argument of a reduction.
pub(crate) fn list(names: Vec<String>) -> Tree {
    if let [one] = &names[..] { name(one) } else { Tree::Axes(names) }
}

pub(crate) fn children_mut(tree: &mut Tree) -> Vec<&mut Tree> {
    match tree {
        Tree::Whole(_) | Tree::Real(_) | Tree::Truth(_) | Tree::Name(_) | Tree::Axes(_) => {
            Vec::new()
        }
        Tree::Call(_, all) | Tree::Tuple(all) => all.iter_mut().collect(),
        Tree::Block(bindings, result) => {
            bindings.iter_mut().map(|(_, value)| value).chain([&mut **result]).collect()
        }
        Tree::If(all) => all.iter_mut().collect(),
        Tree::Binary(_, _, all) => all.iter_mut().collect(),
        Tree::Prefix(_, inner) | Tree::As(inner, _) | Tree::Closure(_, inner) => vec![inner],
        Tree::Pick(value, picks, otherwise) => [&mut **value]
            .into_iter()
            .chain(picks.iter_mut().map(|(_, at)| at))
            .chain(otherwise.as_deref_mut())
            .collect(),
        Tree::Place(picks) => picks.iter_mut().map(|(_, at)| at).collect(),
    }
}

/// Calls `change` on each node of a tree, after its children.
pub(crate) fn rewrite(tree: &mut Tree, change: &mut dyn FnMut(&mut Tree)) {
    children_mut(tree).into_iter().for_each(|child| rewrite(child, change));
    change(tree);
}

/// Calls `see` on each node of a tree, after its children.
pub(crate) fn visit(tree: &Tree, see: &mut dyn FnMut(&Tree)) {
    rewrite(&mut tree.clone(), &mut |node| see(node));
}

/// The names that the `let`s and the closures of a tree bind.
pub(crate) fn bound_names(tree: &Tree) -> Vec<String> {
    let mut names = Vec::new();
    visit(tree, &mut |node| match node {
        Tree::Block(bindings, _) => names.extend(bindings.iter().flat_map(|(all, _)| all).cloned()),
        Tree::Closure(all, _) => names.extend(all.iter().cloned()),
        _ => {}
    });
    names
}

/// Replaces names all at once. One that is an axis of a list or of a pick, or that a pattern binds, must
/// become a name.
pub(crate) fn substitute(tree: &Tree, replacement: &dyn Fn(&str) -> Option<Tree>) -> Tree {
    let rename = |name: &mut String| {
        if let Some(Tree::Name(new)) = replacement(name) {
            *name = new;
        }
    };
    let mut tree = tree.clone();
    rewrite(&mut tree, &mut |node| match node {
        Tree::Name(name) => {
            if let Some(new) = replacement(name) {
                *node = new;
            }
        }
        Tree::Axes(names) | Tree::Closure(names, _) => names.iter_mut().for_each(rename),
        Tree::Block(bindings, _) => {
            bindings.iter_mut().flat_map(|(names, _)| names).for_each(rename)
        }
        Tree::Pick(_, picks, _) | Tree::Place(picks) => {
            picks.iter_mut().for_each(|(axis, _)| rename(axis))
        }
        _ => {}
    });
    tree
}

/// Replaces each axis by those that `factors` gives for it, the last fastest. With none it has a length of 1.
///
/// An axis that is picked, or that a producer runs along, must have exactly one.
pub(crate) fn factor_axes(tree: &mut Tree, factors: &dyn Fn(&str) -> Option<Vec<String>>) {
    match tree {
        Tree::Name(axis) => {
            if let Some(all) = factors(axis) {
                let step = |position, axis: Tree| combined("a * len(b) + b", position, axis);
                *tree = all.iter().map(|axis| name(axis)).reduce(step).unwrap_or(Tree::Whole(0));
            }
        }
        Tree::Call(function, arguments) if takes_axes(function) => {
            let under_only = matches!(arguments[0], Tree::Call(..));
            arguments
                .iter_mut()
                .skip(usize::from(!under_only))
                .for_each(|own| factor_axes(own, factors));
            if under_only {
                return;
            }
            let axes: Vec<_> = axes_of(&arguments[0])
                .iter()
                .flat_map(|axis| factors(axis).unwrap_or_default())
                .collect();
            if !axes.is_empty() {
                arguments[0] = list(axes);
                return;
            }
            *tree = match (function.as_str(), &arguments[1..]) {
                ("len", _) => Tree::Whole(1),
                ("dot", [a, b]) => combined("a * b", a.clone(), b.clone()),
                ("argmax_over" | "argmin_over", _) => Tree::Whole(0),
                (_, rest) => rest[0].clone(),
            };
        }
        _ => {
            if let Tree::Pick(_, picks, _) | Tree::Place(picks) = tree {
                for (axis, _) in picks {
                    *axis = factors(axis).unwrap_or_default().concat();
                }
            }
            children_mut(tree).into_iter().for_each(|child| factor_axes(child, factors));
        }
    }
}

/// Drops the whole literals that change nothing, as in `i * 1 + r - 0`. Floats are never whole literals here.
pub(crate) fn simplify(tree: &mut Tree) {
    rewrite(tree, &mut |node| {
        let Tree::Binary(operator, precedence, operands) = node else { return };
        *node = match (*operator, &**operands) {
            ("+" | "-", [kept, Tree::Whole(0)]) | ("+", [Tree::Whole(0), kept]) => kept.clone(),
            ("*" | "/", [kept, Tree::Whole(1)]) | ("*", [Tree::Whole(1), kept]) => kept.clone(),
            ("*", [Tree::Whole(0), Tree::Whole(_)]) => Tree::Whole(0),
            ("+" | "-", [kept, Tree::Whole(negative @ ..0)]) => {
                let opposite = if *operator == "+" { "-" } else { "+" };
                Tree::Binary(
                    opposite,
                    *precedence,
                    Box::new([kept.clone(), Tree::Whole(-negative)]),
                )
            }
            _ => return,
        };
    });
}

/// The precedences of what is no binary operator, and that of a comparison, which does not chain.
const LOOSEST: u8 = 0;
const COMPARISON: u8 = 3;
const AS: u8 = 10;
const PREFIX: u8 = 11;
const PRIMARY: u8 = 12;

/// The tree as source. A block takes several lines, which are indented from that of its opening brace.
pub(crate) fn print(tree: &Tree) -> String {
    let joined = |all: &[Tree]| all.iter().map(print).collect::<Vec<_>>().join(", ");
    let positions = |picks: &[(String, Tree)]| {
        picks
            .iter()
            .map(|(axis, at)| format!("{axis} = {}", print(at)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    match tree {
        Tree::Whole(whole) => whole.to_string(),
        Tree::Real(real) if real.is_nan() => "(INF - INF)".into(),
        Tree::Real(real) => format!("{real:?}").replace("inf", "INF"),
        Tree::Truth(truth) => truth.to_string(),
        Tree::Name(name) => name.clone(),
        Tree::Axes(names) => format!("[{}]", names.join(", ")),
        Tree::Call(function, arguments) => format!("{function}({})", joined(arguments)),
        Tree::Tuple(items) => format!("({})", joined(items)),
        Tree::Block(bindings, result) => {
            let lets = bindings
                .iter()
                .map(|(names, value)| format!("let {} = {};\n", pattern(names), print(value)));
            format!("{{\n{}\n}}", indented(&(lets.collect::<String>() + &print(result))))
        }
        Tree::If(parts) => {
            let [condition, yes, no] = parts.each_ref().map(print);
            let otherwise =
                if matches!(parts[2], Tree::If(_)) { no } else { format!("{{ {no} }}") };
            format!("if {condition} {{ {yes} }} else {otherwise}")
        }
        Tree::Prefix(operator, inner) => format!("{operator}{}", operand(inner, PRIMARY)),
        Tree::Binary(operator, precedence, operands) => {
            let least_on_left = precedence + u8::from(*precedence == COMPARISON);
            format!(
                "{} {operator} {}",
                operand(&operands[0], least_on_left),
                operand(&operands[1], precedence + 1)
            )
        }
        Tree::As(inner, dtype) => format!("{} as {dtype}", operand(inner, AS)),
        Tree::Pick(value, picks, otherwise) => {
            let otherwise =
                otherwise.as_ref().map_or(String::new(), |own| format!(", else {}", print(own)));
            format!("{}[{}{otherwise}]", operand(value, PRIMARY), positions(picks))
        }
        Tree::Closure(names, value) => format!("|{}| {}", pattern(names), print(value)),
        Tree::Place(picks) if picks.len() == 1 => positions(picks),
        Tree::Place(picks) => format!("[{}]", positions(picks)),
    }
}

/// A tree, in parentheses if it binds less tightly than `least`.
fn operand(tree: &Tree, least: u8) -> String {
    let text = print(tree);
    let precedence = match tree {
        Tree::If(_) | Tree::Block(..) | Tree::Closure(..) => LOOSEST,
        Tree::Binary(_, precedence, _) => *precedence,
        Tree::As(..) => AS,
        _ if text.starts_with(['-', '!']) => PREFIX,
        _ => PRIMARY,
    };
    if precedence < least { format!("({text})") } else { text }
}

fn pattern(names: &[String]) -> String {
    if let [one] = names { one.clone() } else { format!("({})", names.join(", ")) }
}

pub(crate) fn indented(text: &str) -> String {
    let line = |line: &str| if line.is_empty() { String::new() } else { format!("    {line}") };
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printing_keeps_only_the_parentheses_that_matter() {
        for text in [
            "a - (b - c) * -d",
            "(a < b) == (c as bool)",
            "(if a { b } else if c { d } else { e }) + 1",
            "(a + b)[k = 2 * i, else -INF]",
        ] {
            assert_eq!(print(&parse(text)), text.replace("(c as bool)", "c as bool"));
        }
    }

    #[test]
    fn a_split_axis_is_a_list_in_a_reduction_and_a_sum_in_a_position() {
        let mut tree = parse("sum_over([k, u], x * k) + dot(u, a, b) / len(u)");
        factor_axes(&mut tree, &|axis| match axis {
            "k" => Some(vec!["g".into(), "c".into()]),
            "u" => Some(Vec::new()),
            _ => None,
        });
        assert_eq!(print(&tree), "sum_over([g, c], x * (g * len(c) + c)) + a * b / 1");
    }
}
