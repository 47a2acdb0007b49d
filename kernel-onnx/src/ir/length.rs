//! Whole numbers that depend on the lengths of a run.
//!
//! A length is a polynomial in *atoms*: the named lengths, and the quotients, minima and so on that
//! cannot be simplified. Equal forms are equal lengths. Other forms may be equal too, so code must be
//! right wherever an equality is merely not proved.

use kernelsmith_common::limits::MAX_MODEL_LENGTH;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::rc::Rc;

/// How many minima and maxima a comparison looks into. Each doubles its work, and a slice nests three.
const CASE_DEPTH: usize = 4;
/// The terms that a product may be expanded to. A larger one keeps its factors whole.
const MAX_TERMS: usize = 256;

/// The coefficient of each product of atoms. That of the empty product is the constant, and none is 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Length(BTreeMap<Vec<Rc<Atom>>, i128>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Atom {
    /// The atoms in it, as if none were shared.
    size: usize,
    pub(crate) form: Form,
    bounds: (i128, i128),
    stage: usize,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    /// A length of an input, or one that the data decides where its guard is not 0.
    Symbol(String, Option<Length>),
    Binary(Operation, Length, Length),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operation {
    /// It rounds down, and takes a divisor below 1 for 1.
    Quotient,
    /// What that leaves, which is never negative.
    Remainder,
    Min,
    Max,
    /// 1 or 0.
    Equal,
    /// The first, unless that is 1.
    Broadcast,
}

impl From<i128> for Length {
    fn from(constant: i128) -> Self {
        Self::default().plus_term(Vec::new(), constant)
    }
}

macro_rules! from_integers {
    ($($type:ty),*) => {$(
        impl From<$type> for Length {
            fn from(constant: $type) -> Self { Self::from(constant as i128) }
        }
    )*};
}
from_integers!(i32, i64, usize);

impl From<&Length> for Length {
    fn from(length: &Length) -> Self {
        length.clone()
    }
}

impl Length {
    /// A named length, which is known from `stage` on.
    pub(crate) fn symbol(name: &str, stage: usize, guard: Option<Self>) -> Self {
        Self::of_atom(Atom {
            size: 1,
            form: Form::Symbol(name.into(), guard),
            bounds: (0, MAX_MODEL_LENGTH as i128),
            stage,
        })
    }

    pub(crate) fn product<'a>(factors: impl IntoIterator<Item = &'a Self>) -> Self {
        factors.into_iter().fold(1.into(), |product, factor| product * factor)
    }

    pub(crate) fn constant(&self) -> Option<i128> {
        self.0.keys().all(Vec::is_empty).then(|| self.constant_term())
    }

    /// The length of an axis, if no run can change it.
    pub(crate) fn fixed(&self) -> Option<usize> {
        self.constant()?.try_into().ok()
    }

    pub(crate) fn is(&self, constant: i128) -> bool {
        self.constant() == Some(constant)
    }

    /// Each product of atoms with its coefficient, and the constant last.
    pub(crate) fn terms(&self) -> impl Iterator<Item = (&[Rc<Atom>], i128)> {
        let (constant, others): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|(atoms, _)| atoms.is_empty());
        others.into_iter().chain(constant).map(|(atoms, &coefficient)| (&atoms[..], coefficient))
    }

    /// Its name, if it is just a named length.
    pub(crate) fn name(&self) -> Option<&str> {
        match self.lone_form()? {
            Form::Symbol(name, _) => Some(name),
            Form::Binary(..) => None,
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.0.keys().flatten().fold(0, |size, atom| size.saturating_add(atom.size))
    }

    /// The first stage of a run in which it is known.
    pub(crate) fn stage(&self) -> usize {
        self.0.keys().flatten().map(|atom| atom.stage).max().unwrap_or(0)
    }

    /// Numbers that it cannot be below and above.
    pub(crate) fn bounds(&self) -> (i128, i128) {
        let term_bounds = |(atoms, &coefficient): (&Vec<Rc<Atom>>, &i128)| {
            atoms.iter().fold((coefficient, coefficient), |(low, high), atom| {
                let corners = [low, high].map(|own| {
                    [own.saturating_mul(atom.bounds.0), own.saturating_mul(atom.bounds.1)]
                });
                corners
                    .as_flattened()
                    .iter()
                    .fold((i128::MAX, i128::MIN), |(low, high), &corner| {
                        (low.min(corner), high.max(corner))
                    })
            })
        };
        self.0.iter().map(term_bounds).fold((0, 0), |sum: (i128, i128), term| {
            (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1))
        })
    }

    /// A size that no sum of some of its terms can exceed.
    pub(crate) fn greatest_partial_sum(&self) -> i128 {
        let size = |atom: &Rc<Atom>| atom.bounds.0.saturating_abs().max(atom.bounds.1).max(1);
        let term = |(atoms, coefficient): (&[Rc<Atom>], i128)| {
            atoms.iter().map(size).fold(coefficient.saturating_abs(), i128::saturating_mul)
        };
        self.terms().map(term).fold(0, i128::saturating_add)
    }

    /// Whether it is proved never to exceed `other`.
    pub(crate) fn is_at_most(&self, other: impl Into<Self>) -> bool {
        (self - other).is_not_positive(CASE_DEPTH)
    }

    fn is_not_positive(&self, depth: usize) -> bool {
        if self.bounds().1 <= 0 {
            return true;
        }
        let extreme = self.0.iter().find_map(|(atoms, &coefficient)| match &atoms[..] {
            [atom] => match &atom.form {
                Form::Binary(operation @ (Operation::Min | Operation::Max), a, b) => {
                    Some((atoms, coefficient, *operation, [a, b]))
                }
                _ => None,
            },
            _ => None,
        });
        let Some((atoms, coefficient, operation, cases)) = extreme.filter(|_| depth > 0) else {
            return false;
        };
        let rest = self.clone().plus_term(atoms.clone(), coefficient.saturating_neg());
        let holds = |case: &Self| (case * coefficient + &rest).is_not_positive(depth - 1);
        // The sum is the least of its cases or the greatest.
        if (operation == Operation::Min) == (coefficient > 0) {
            cases.into_iter().any(holds)
        } else {
            cases.into_iter().all(holds)
        }
    }

    pub(crate) fn least(&self, other: impl Into<Self>) -> Self {
        self.extreme(Operation::Min, other.into())
    }

    pub(crate) fn greatest(&self, other: impl Into<Self>) -> Self {
        self.extreme(Operation::Max, other.into())
    }

    fn extreme(&self, operation: Operation, other: Self) -> Self {
        let pick = |low: &Self, high: &Self| {
            if operation == Operation::Min { low.clone() } else { high.clone() }
        };
        if self.is_at_most(&other) {
            return pick(self, &other);
        }
        if other.is_at_most(self) {
            return pick(&other, self);
        }
        let (a, b) = (self.bounds(), other.bounds());
        let bounds = if operation == Operation::Min {
            (a.0.min(b.0), a.1.min(b.1))
        } else {
            (a.0.max(b.0), a.1.max(b.1))
        };
        Self::commuting(operation, self, &other, bounds)
    }

    /// The same number as one atom, which no product expands. Large terms that cancel could overflow there.
    pub(crate) fn unexpanded(&self) -> Self {
        let bounds = self.bounds();
        let is_simple = self.0.len() <= 1;
        if is_simple {
            self.clone()
        } else {
            Self::binary(Operation::Max, self, &bounds.0.into(), bounds)
        }
    }

    /// 1 where the two are equal, and 0 elsewhere.
    pub(crate) fn equals(&self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if *self == other {
            1.into()
        } else if (self + 1).is_at_most(&other) || (&other + 1).is_at_most(self) {
            0.into()
        } else {
            Self::commuting(Operation::Equal, self, &other, (0, 1))
        }
    }

    /// 1 where it is at least `other`, and 0 elsewhere.
    pub(crate) fn reaches(&self, other: impl Into<Self>) -> Self {
        self.greatest(other).equals(self)
    }

    /// `yes` where it is 1, and `no` where it is 0.
    pub(crate) fn selects(&self, yes: &Self, no: &Self) -> Self {
        self * (yes - no) + no
    }

    /// Whether it can be 1 in a run in which `other` is not.
    pub(crate) fn may_stretch_to(&self, other: &Self) -> bool {
        // Clamping to a limit above 1 does not change whether a length is 1.
        let unclamped = |length: &Self| match length.lone_form() {
            Some(Form::Binary(Operation::Min, inner, limit)) if limit.bounds().0 > 1 => {
                inner.clone()
            }
            _ => length.clone(),
        };
        let shares_a_factor =
            self.0.values().any(|&first| first > 1 && self.0.values().all(|own| own % first == 0));
        !self.equals(1).is(0) && !shares_a_factor && unclamped(self) != unclamped(other)
    }

    /// The length that NumPy's rules give two axes, either of which may be 1.
    pub(crate) fn broadcast(&self, other: &Self) -> Self {
        let is_made_of = |whole: &Self, part: &Self| matches!(whole.lone_form(), Some(Form::Binary(Operation::Broadcast, a, b)) if a == part || b == part);
        if is_made_of(self, other) {
            return self.clone();
        }
        if is_made_of(other, self) {
            return other.clone();
        }
        let (a, b) = (self.bounds(), other.bounds());
        Self::commuting(Operation::Broadcast, self, other, (a.0.min(b.0), a.1.max(b.1)))
    }

    /// The quotient, rounded down. A divisor below 1 counts as 1, unless it divides exactly.
    pub(crate) fn quotient(&self, divisor: impl Into<Self>) -> Self {
        let divisor: Self = divisor.into();
        if let Some(divisor) = divisor.constant() {
            return self.quotient_by_constant(divisor.max(1));
        }
        if *self == divisor {
            return 1.into();
        }
        if let Some(quotient) = self.cancelled(&divisor) {
            return quotient;
        }
        let (low, high) = self.bounds();
        Self::binary(Operation::Quotient, self, &divisor, (low.min(0), high.max(0)))
    }

    /// The quotient, rounded up.
    pub(crate) fn quotient_up(&self, divisor: impl Into<Self>) -> Self {
        let divisor: Self = divisor.into();
        (self + &divisor - 1).quotient(divisor)
    }

    /// The quotient by one term, whose atoms are in each term of its own.
    fn cancelled(&self, divisor: &Self) -> Option<Self> {
        let (factors, &coefficient) =
            divisor.0.first_key_value().filter(|(_, own)| divisor.0.len() == 1 && **own > 0)?;
        let mut quotient = Self::default();
        for (atoms, &own) in &self.0 {
            let mut atoms = atoms.clone();
            for factor in factors {
                atoms.remove(atoms.iter().position(|atom| atom == factor)?);
            }
            quotient = quotient.plus_term(atoms, own);
        }
        Some(quotient.quotient_by_constant(coefficient))
    }

    /// Splits it into a multiple of `divisor`, which it gives divided, and the rest.
    fn multiples_of(&self, divisor: i128) -> (Self, Self) {
        let (mut whole, mut rest) = (Self::default(), Self::default());
        for (atoms, &coefficient) in &self.0 {
            let times = if atoms.is_empty() || coefficient % divisor == 0 {
                coefficient.div_euclid(divisor)
            } else {
                0
            };
            whole = whole.plus_term(atoms.clone(), times);
            rest = rest.plus_term(
                atoms.clone(),
                coefficient.saturating_sub(times.saturating_mul(divisor)),
            );
        }
        (whole, rest)
    }

    fn quotient_by_constant(&self, divisor: i128) -> Self {
        let (whole, rest) = self.multiples_of(divisor);
        let (low, high) = rest.bounds();
        let bounds = (low.div_euclid(divisor), high.div_euclid(divisor));
        if bounds.0 == bounds.1 {
            return whole + bounds.0;
        }
        let (offset, varying) = (rest.constant_term(), &rest - rest.constant_term());
        // A quotient of a quotient is one quotient, so a chain of strided windows stays short.
        if let Some(Form::Binary(Operation::Quotient, inner, first)) = varying.lone_form()
            && let Some(first) = first.constant()
        {
            return whole
                + (inner + offset.saturating_mul(first))
                    .quotient_by_constant(first.saturating_mul(divisor));
        }
        let common =
            varying.0.values().fold(divisor, |common, &own| greatest_common_divisor(common, own));
        if common > 1 {
            return whole
                + rest.quotient_by_constant(common).quotient_by_constant(divisor / common);
        }
        whole + Self::binary(Operation::Quotient, &rest, &divisor.into(), bounds)
    }

    /// What [`quotient`](Self::quotient) leaves.
    pub(crate) fn remainder(&self, divisor: &Self) -> Self {
        let rest =
            divisor.constant().map_or(self.clone(), |divisor| self.multiples_of(divisor.max(1)).1);
        if Self::from(0).is_at_most(&rest) && (&rest + 1).is_at_most(divisor.greatest(1)) {
            return rest;
        }
        Self::binary(Operation::Remainder, &rest, divisor, (0, divisor.bounds().1.max(1) - 1))
    }

    fn constant_term(&self) -> i128 {
        self.0.get(&Vec::new()).copied().unwrap_or(0)
    }

    fn lone_form(&self) -> Option<&Form> {
        match self.0.first_key_value()? {
            (atoms, 1) if self.0.len() == 1 && atoms.len() == 1 => Some(&atoms[0].form),
            _ => None,
        }
    }

    fn plus_term(mut self, atoms: Vec<Rc<Atom>>, coefficient: i128) -> Self {
        let sum = self.0.remove(&atoms).unwrap_or(0).saturating_add(coefficient);
        if sum != 0 {
            self.0.insert(atoms, sum);
        }
        self
    }

    fn of_atom(atom: Atom) -> Self {
        Self::default().plus_term(vec![Rc::new(atom)], 1)
    }

    fn binary(operation: Operation, a: &Self, b: &Self, bounds: (i128, i128)) -> Self {
        let size = a.size().saturating_add(b.size()).saturating_add(1);
        Self::of_atom(Atom {
            size,
            form: Form::Binary(operation, a.clone(), b.clone()),
            bounds,
            stage: a.stage().max(b.stage()),
        })
    }

    /// An operation whose operands may be swapped. A constant comes second.
    fn commuting(operation: Operation, a: &Self, b: &Self, bounds: (i128, i128)) -> Self {
        let is_in_order = (a.constant().is_some(), a) <= (b.constant().is_some(), b);
        if is_in_order {
            Self::binary(operation, a, b, bounds)
        } else {
            Self::binary(operation, b, a, bounds)
        }
    }

    fn plus(&self, other: &Self) -> Self {
        other.0.iter().fold(self.clone(), |sum, (atoms, &own)| sum.plus_term(atoms.clone(), own))
    }

    fn minus(&self, other: &Self) -> Self {
        self.plus(&other.times(&(-1).into()))
    }

    fn times(&self, other: &Self) -> Self {
        let (own_terms, other_terms) = (self.0.len(), other.0.len());
        if own_terms.min(other_terms) > 1 && own_terms * other_terms > MAX_TERMS {
            return self.unexpanded().times(&other.unexpanded());
        }
        let mut product = Self::default();
        for (own_atoms, own) in &self.0 {
            for (other_atoms, &coefficient) in &other.0 {
                let mut atoms = [&own_atoms[..], other_atoms].concat();
                atoms.sort();
                product = product.plus_term(atoms, own.saturating_mul(coefficient));
            }
        }
        product
    }
}

fn greatest_common_divisor(a: i128, b: i128) -> i128 {
    if b == 0 { a.saturating_abs() } else { greatest_common_divisor(b, a.wrapping_rem(b)) }
}

macro_rules! operators {
    ($($trait:ident $method:ident $inherent:ident),*) => {$(
        impl<T: Into<Length>> $trait<T> for &Length {
            type Output = Length;
            fn $method(self, other: T) -> Length { self.$inherent(&other.into()) }
        }
        impl<T: Into<Length>> $trait<T> for Length {
            type Output = Length;
            fn $method(self, other: T) -> Length { self.$inherent(&other.into()) }
        }
    )*};
}
operators!(Add add plus, Sub sub minus, Mul mul times);

impl Length {
    /// The polynomial as a sum of products, given the text of each atom.
    pub(crate) fn print(&self, atom: &mut dyn FnMut(&Rc<Atom>) -> String) -> String {
        let mut text = String::new();
        for (atoms, coefficient) in self.terms() {
            text += match (text.is_empty(), coefficient < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            let size = coefficient.unsigned_abs();
            let number = (size != 1 || atoms.is_empty()).then(|| size.to_string());
            text += &number
                .into_iter()
                .chain(atoms.iter().map(&mut *atom))
                .collect::<Vec<_>>()
                .join(" * ");
        }
        if text.is_empty() { "0".into() } else { text }
    }
}

/// It prints for people, in errors and in documentation.
impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let grouped = |length: &Self| match length.to_string() {
            text if length.constant().is_some() || length.lone_form().is_some() => text,
            text => format!("({text})"),
        };
        f.write_str(&self.print(&mut |atom| match &atom.form {
            Form::Symbol(name, _) => name.replace('`', "'").escape_debug().to_string(),
            Form::Binary(Operation::Quotient, a, b) => {
                format!("floor({} / {})", grouped(a), grouped(b))
            }
            Form::Binary(operation, a, b) => {
                format!("{}({a}, {b})", format!("{operation:?}").to_lowercase())
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(length: &Length, symbols: [i128; 2]) -> i128 {
        let atom = |atom: &Rc<Atom>| match &atom.form {
            Form::Symbol(name, _) => symbols[usize::from(name == "w")],
            Form::Binary(operation, a, b) => {
                let (a, b) = (value(a, symbols), value(b, symbols));
                match operation {
                    Operation::Quotient => a.div_euclid(b.max(1)),
                    Operation::Remainder => a.rem_euclid(b.max(1)),
                    Operation::Min => a.min(b),
                    Operation::Max => a.max(b),
                    Operation::Equal => (a == b).into(),
                    Operation::Broadcast => {
                        if a == 1 {
                            b
                        } else {
                            a
                        }
                    }
                }
            }
        };
        length
            .terms()
            .map(|(atoms, coefficient)| coefficient * atoms.iter().map(atom).product::<i128>())
            .sum()
    }

    /// A random length, and its value by plain arithmetic.
    fn random(rng: &mut fastrand::Rng, depth: usize, symbols: [i128; 2]) -> (Length, i128) {
        if depth == 0 {
            let (which, constant) = (rng.usize(..3), rng.i128(-4..9));
            return match ["h", "w"].get(which) {
                Some(name) => (Length::symbol(name, 0, None), symbols[which]),
                None => (constant.into(), constant),
            };
        }
        let other_depth = rng.usize(..depth);
        let ((a, x), (b, y)) = (random(rng, depth - 1, symbols), random(rng, other_depth, symbols));
        let divisor = rng.i128(1..7);
        match rng.usize(..10) {
            0 => (a + b, x + y),
            1 => (a - b, x - y),
            2 => (a * b, x * y),
            3 => (a.least(b), x.min(y)),
            4 => (a.greatest(b), x.max(y)),
            5 => (a.equals(b), (x == y).into()),
            6 => (a.reaches(b), (x >= y).into()),
            7 => (a.remainder(&divisor.into()), x.rem_euclid(divisor)),
            _ => (a.quotient(divisor), x.div_euclid(divisor)),
        }
    }

    #[test]
    fn simplifying_keeps_the_value_within_its_bounds() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let symbols = [rng.i128(0..20), rng.i128(0..20)];
            let (length, expected) = random(&mut rng, 4, symbols);
            assert_eq!(value(&length, symbols), expected, "{length} at {symbols:?}");
            assert!((length.bounds().0..=length.bounds().1).contains(&expected), "{length}");
        }
    }

    #[test]
    fn a_product_of_many_sums_stays_small() {
        let sum = |factor: usize| {
            (0..50).fold(Length::default(), |sum, term| {
                sum + Length::symbol(&format!("{factor} {term}"), 0, None)
            })
        };
        let product = Length::product(&Vec::from_iter((0..8).map(sum)));
        assert_eq!(value(&product, [2, 0]), 100_i128.pow(8));
    }

    #[test]
    fn strided_windows_in_a_row_are_one_quotient() {
        let halved = |length: Length| (length - 1).quotient(2) + 1;
        assert_eq!(
            halved(halved(halved(Length::symbol("h", 0, None)))).to_string(),
            "floor((h + 7) / 8)"
        );
    }
}
