//! Evaluates a formula whose operands are known, on numbers and on lengths alike.
//!
//! It knows only the operations that IEEE 754 rounds exactly, so an import gives the same bytes on every
//! machine. Whatever else a formula needs, a kernel computes.

use super::formula::{self, HELPERS, Tree};
use super::{Compute, Graph, Id, Kind, Length, Role, Scalar};
use crate::dtype::Dtype;
use crate::error::Result;
use std::collections::BTreeMap;

/// A node with the elements of this one, if they can be found within the budget.
pub(super) fn folded(graph: &mut Graph, id: Id) -> Result<Option<Id>> {
    let node = &graph[id];
    let (Some(compute), Some(shape)) = (node.compute(), node.fixed_shape()) else {
        return Ok(None);
    };
    let is_known =
        |id: Id| matches!(graph[id].kind, Kind::Constant(_)) || graph[id].symbolic.is_some();
    // Codes that a product could take stay codes.
    let keeps_codes = matches!(compute.role, Role::Dequantize(_))
        && compute.operand("codes").is_some_and(|codes| graph[codes.source].dtype.suits_dot());
    let lens: Option<BTreeMap<_, _>> =
        compute.axes.iter().map(|(axis, len)| Some((axis.as_str(), len.fixed()?))).collect();
    let allowed = graph.budget.steps_left();
    // Nearly any element takes a few steps, so a larger tensor would spend the budget in vain.
    let is_small = shape.iter().product::<usize>() <= allowed / 8;
    let is_foldable = is_small
        && compute.results.len() == 1
        && !keeps_codes
        && compute.operands.iter().all(|own| is_known(own.source));
    let Some(lens) = lens.filter(|_| is_foldable) else { return Ok(None) };

    let is_wide = node.dtype == Dtype::F64
        || compute.operands.iter().any(|own| graph[own.source].dtype == Dtype::F64);
    let at = lens.keys().map(|&axis| (axis, 0)).collect();
    let mut evaluator = Evaluator { graph, compute, lens, at, is_wide, steps_left: allowed };
    let elements = evaluator.over(&compute.results[0].1.concat(), &compute.formula);
    let (steps, dtype, shape) = (allowed - evaluator.steps_left, node.dtype, node.shape.clone());
    graph.budget.spend_steps(steps);
    elements.map_or(Ok(None), |elements| graph.of_scalars(dtype, shape, elements))
}

struct Evaluator<'a> {
    graph: &'a Graph,
    compute: &'a Compute,
    lens: BTreeMap<&'a str, usize>,
    /// The present position along each axis.
    at: BTreeMap<&'a str, usize>,
    is_wide: bool,
    steps_left: usize,
}

impl Evaluator<'_> {
    /// The value of a tree at each position of some axes, the last fastest.
    fn over(&mut self, axes: &[String], tree: &Tree) -> Option<Vec<Scalar>> {
        let Some((outer, inner)) = axes.split_first() else { return Some(vec![self.value(tree)?]) };
        let (before, mut values) = (self.at[outer.as_str()], Vec::new());
        for position in 0..self.lens[outer.as_str()] {
            self.steps_left = self.steps_left.checked_sub(1)?;
            *self.at.get_mut(outer.as_str())? = position;
            values.extend(self.over(inner, tree)?);
        }
        *self.at.get_mut(outer.as_str())? = before;
        Some(values)
    }

    fn value(&mut self, tree: &Tree) -> Option<Scalar> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        match tree {
            Tree::Whole(whole) => Some(Scalar::Whole(*whole)),
            Tree::Real(real) => Some(self.rounded(*real)),
            Tree::Truth(truth) => Some(Scalar::Whole((*truth).into())),
            Tree::Name(name) => self.named(name),
            Tree::Call(function, arguments) => self.call(function, arguments),
            Tree::If(parts) => match self.value(&parts[0])? {
                Scalar::Symbolic(condition) => Some(
                    condition
                        .selects(
                            &self.value(&parts[1])?.length()?,
                            &self.value(&parts[2])?.length()?,
                        )
                        .into(),
                ),
                condition => self.value(&parts[if condition.real()? != 0.0 { 1 } else { 2 }]),
            },
            Tree::Prefix(operator, inner) => match (*operator, self.value(inner)?) {
                ("-", Scalar::Real(real)) => Some(Scalar::Real(-real)),
                (_, value) => self.binary("-", &Scalar::Whole((*operator == "!").into()), &value),
            },
            Tree::Binary(operator, _, operands) => {
                let (a, b) = (self.value(&operands[0])?, self.value(&operands[1])?);
                self.binary(operator, &a, &b)
            }
            Tree::As(inner, dtype) => self.value(inner)?.stored(Dtype::named(dtype)?),
            Tree::Pick(value, picks, otherwise) => self.pick(value, picks, otherwise.as_deref()),
            _ => None,
        }
    }

    fn named(&self, name: &str) -> Option<Scalar> {
        let Some(operand) = self.compute.operand(name) else {
            return if name == "INF" {
                Some(Scalar::Real(f64::INFINITY))
            } else {
                Some(Scalar::Whole(*self.at.get(name)? as i128))
            };
        };
        let place = |number: usize, axis: &String| {
            number * self.lens[axis.as_str()] + self.at[axis.as_str()]
        };
        self.graph.element(operand.source, operand.dims.iter().flatten().fold(0, place))
    }

    fn pick(
        &mut self,
        value: &Tree,
        picks: &[(String, Tree)],
        otherwise: Option<&Tree>,
    ) -> Option<Scalar> {
        let mut at = self.at.clone();
        for (axis, position) in picks {
            let position = self.value(position)?;
            position.real()?;
            match position
                .length()
                .and_then(|position| position.fixed())
                .filter(|&own| own < self.lens[axis.as_str()])
            {
                Some(position) => *at.get_mut(axis.as_str())? = position,
                None => return self.value(otherwise?),
            }
        }
        let before = std::mem::replace(&mut self.at, at);
        let picked = self.value(value);
        self.at = before;
        picked
    }

    fn call(&mut self, function: &str, arguments: &[Tree]) -> Option<Scalar> {
        if let Some([_, parameters, _, body]) = HELPERS.iter().find(|helper| helper[0] == function)
        {
            let values = arguments.iter().map(|own| self.value(own)).collect::<Option<Vec<_>>>()?;
            return self.helper(function, parameters, body, &values);
        }
        match (function, arguments) {
            ("len", [axes]) => Some(Scalar::Whole(
                formula::axes_of(axes)
                    .iter()
                    .map(|axis| self.lens[axis.as_str()] as i128)
                    .product(),
            )),
            (
                "sum_over" | "max_over" | "min_over",
                [axes @ (Tree::Name(_) | Tree::Axes(_)), term],
            ) => {
                let operator = if function == "sum_over" { "+" } else { &function[..3] };
                let mut terms = self.over(&formula::axes_of(axes), term)?.into_iter();
                let first = terms.next()?;
                terms.try_fold(first, |total, term| self.binary(operator, &total, &term))
            }
            ("floor" | "ceil", [Tree::Binary("/", _, operands)]) => {
                let (a, b) = (self.value(&operands[0])?, self.value(&operands[1])?);
                if matches!(a, Scalar::Real(_)) || matches!(b, Scalar::Real(_)) {
                    return self.unary(function, &self.binary("/", &a, &b)?);
                }
                let sign = if b.real().is_some_and(|divisor| divisor < 0.0) { -1 } else { 1 };
                let (a, b) = (a.length()? * sign, b.length()? * sign);
                let quotient = if function == "floor" { a.quotient(&b) } else { a.quotient_up(&b) };
                (b.bounds().0 >= 0 && !b.is(0)).then(|| quotient.into())
            }
            _ => {
                match &arguments.iter().map(|own| self.value(own)).collect::<Option<Vec<_>>>()?[..]
                {
                    [x] => self.unary(function, x),
                    [a, b] => self.binary(function, a, b),
                    [x, low, high] if function == "clamp" => {
                        self.binary("min", &self.binary("max", x, low)?, high)
                    }
                    _ => None,
                }
            }
        }
    }

    fn helper(
        &mut self,
        function: &str,
        parameters: &str,
        body: &str,
        values: &[Scalar],
    ) -> Option<Scalar> {
        // Lengths are far from the ends of 32 bits.
        if let [length @ Scalar::Symbolic(_), Scalar::Whole(32..)] = values
            && function == "wrap_signed"
        {
            return Some(length.clone());
        }
        let literal = |value: &Scalar| {
            if let Scalar::Whole(whole) = value { Some(Tree::Whole(*whole)) } else { None }
        };
        let literals: BTreeMap<_, _> = parameters
            .split(", ")
            .zip(values.iter().map(literal).collect::<Option<Vec<_>>>()?)
            .collect();
        self.value(&formula::substitute(&formula::parse(&format!("{{ {body} }}")), &|name| {
            literals.get(name).cloned()
        }))
    }

    fn rounded(&self, real: f64) -> Scalar {
        Scalar::Real(if self.is_wide { real } else { (real as f32).into() })
    }

    fn unary(&self, function: &str, x: &Scalar) -> Option<Scalar> {
        Some(match (function, x) {
            ("floor" | "ceil" | "trunc" | "round", Scalar::Whole(_) | Scalar::Symbolic(_)) => {
                x.clone()
            }
            ("abs", Scalar::Whole(_) | Scalar::Symbolic(_)) => {
                x.length()?.greatest(x.length()? * -1).into()
            }
            ("abs", _) => Scalar::Real(x.real()?.abs()),
            ("floor", _) => Scalar::Real(x.real()?.floor()),
            ("ceil", _) => Scalar::Real(x.real()?.ceil()),
            ("trunc", _) => Scalar::Real(x.real()?.trunc()),
            ("round", _) => Scalar::Real(x.real()?.round_ties_even()),
            ("sqrt", _) => self.rounded(x.real()?.sqrt()),
            _ => return None,
        })
    }

    fn binary(&self, operator: &str, a: &Scalar, b: &Scalar) -> Option<Scalar> {
        match (a, b) {
            (Scalar::Symbolic(_), _) | (_, Scalar::Symbolic(_)) => {
                on_lengths(operator, &a.length()?, &b.length()?).map(Scalar::from)
            }
            (Scalar::Whole(a), Scalar::Whole(b)) if operator != "/" => {
                on_wholes(operator, *a, *b).map(Scalar::Whole)
            }
            _ => {
                let (a, b) = (self.rounded(a.real()?).real()?, self.rounded(b.real()?).real()?);
                let real = match operator {
                    "+" => a + b,
                    "-" => a - b,
                    "*" => a * b,
                    "/" => a / b,
                    "min" | "max" if a.is_nan() || b.is_nan() => f64::NAN,
                    "min" => std::cmp::min_by(a, b, f64::total_cmp),
                    "max" => std::cmp::max_by(a, b, f64::total_cmp),
                    _ => return compare(operator, a, b).map(Scalar::Whole),
                };
                // Machines differ in the bits of the NaN that they make.
                Some(self.rounded(if real.is_nan() { f64::NAN } else { real }))
            }
        }
    }
}

fn compare<T: PartialOrd>(operator: &str, a: T, b: T) -> Option<i128> {
    let holds = match operator {
        "==" => a == b,
        "!=" => a != b,
        "<" => a < b,
        "<=" => a <= b,
        ">" => a > b,
        ">=" => a >= b,
        _ => return None,
    };
    Some(holds.into())
}

fn on_wholes(operator: &str, a: i128, b: i128) -> Option<i128> {
    match operator {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "%" => Some(a.checked_rem(b).unwrap_or(0)),
        "&" | "&&" => Some(a & b),
        "|" | "||" => Some(a | b),
        "^" => Some(a ^ b),
        "<<" => a.checked_mul(1 << b.clamp(0, 63)),
        ">>" => Some(a >> b.clamp(0, 63)),
        "min" => Some(a.min(b)),
        "max" => Some(a.max(b)),
        _ => compare(operator, a, b),
    }
}

fn on_lengths(operator: &str, a: &Length, b: &Length) -> Option<Length> {
    let not = |condition: Length| Length::from(1) - condition;
    Some(match operator {
        "+" => a + b,
        "-" => a - b,
        "*" | "&&" => a * b,
        // A quotient that is whole for every length is the same as a float.
        "/" => Some(a.quotient(b)).filter(|quotient| b.bounds().0 > 0 && quotient * b == *a)?,
        "%" => (a.bounds().0 >= 0 && b.bounds().0 >= 0).then(|| a.remainder(b))?,
        "min" => a.least(b),
        "max" | "||" => a.greatest(b),
        "==" => a.equals(b),
        "!=" => not(a.equals(b)),
        ">=" => a.reaches(b),
        "<=" => b.reaches(a),
        "<" => not(a.reaches(b)),
        ">" => not(b.reaches(a)),
        _ => return None,
    })
}
