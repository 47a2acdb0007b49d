//! The typed numbers and names that the IR is made of. The runtime spells each the same way.

use std::ops::{BitAnd, BitOr, Index, Sub};

/// Defines the number of an item in a list, which can index no other list.
macro_rules! ids {
    ($($id:ident $(of $item:ty)?;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) struct $id(pub(crate) usize);

        $(impl Index<$id> for Vec<$item> {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self[id.0]
            }
        })?
    )*};
}

ids! {
    NodeId;
    AxisId of crate::check::Axis;
    OperandId of crate::check::Operand;
    AttributeId of crate::check::Attribute;
    ListId of List;
    FrameId of crate::schedule::Frame;
    StreamId of crate::schedule::Stream;
    IntermediateId of crate::schedule::Intermediate;
}

impl AxisId {
    /// `..`
    pub(crate) const REST: Self = Self(crate::limits::NAMED_AXES);
}

/// Axes in the order written, which is the order of a sum over them.
pub(crate) type List = Vec<AxisId>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AxisSet(u32);

impl AxisSet {
    pub(crate) fn of(axes: &[AxisId]) -> Self {
        Self(axes.iter().fold(0, |set, axis| set | 1 << axis.0))
    }

    pub(crate) fn has(self, axis: AxisId) -> bool {
        self.0 >> axis.0 & 1 == 1
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn meets(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    pub(crate) fn is_within(self, other: Self) -> bool {
        (self - other).is_empty()
    }

    pub(crate) fn members(self) -> impl Iterator<Item = AxisId> {
        (0..=AxisId::REST.0).map(AxisId).filter(move |&axis| self.has(axis))
    }
}

macro_rules! set_operators {
    ($($trait:ident $method:ident |$a:ident, $b:ident| $bits:expr;)*) => {$(
        impl $trait for AxisSet {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                let ($a, $b) = (self.0, other.0);
                Self($bits)
            }
        }
    )*};
}

set_operators! {
    BitOr bitor |a, b| a | b;
    BitAnd bitand |a, b| a & b;
    Sub sub |a, b| a & !b;
}

/// An operand's element for each position of the loops. Its formulas are nodes of the body as it
/// was checked, which no pass rewrites.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Access {
    /// Without one it is a *test*: a condition that says whether the picks are inside.
    pub(crate) operand: Option<OperandId>,
    /// Any other axis of the operand is at the loops' position along it.
    pub(crate) picks: Vec<Pick>,
    pub(crate) otherwise: Option<NodeId>,
}

impl Access {
    pub(crate) fn whole(operand: usize) -> Self {
        Self { operand: Some(OperandId(operand)), picks: Vec::new(), otherwise: None }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pick {
    /// Without one, every whole position from 0 up is inside.
    pub(crate) axis: Option<AxisId>,
    pub(crate) position: NodeId,
    /// Those of the position.
    pub(crate) axes: AxisSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reduction {
    Sum,
    Max,
    Min,
    Argmax,
    Argmin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[rustfmt::skip]
pub(crate) enum Function {
    Add, Sub, Mul, Div, Neg, Abs, Min, Max, Floor, Ceil, Trunc, Round, RoundAway, Sqrt, Fma,
    Copysign, Exp, Exp2, Log, Log2, Tanh, Erf, Sin, Cos,
    Less, LessEqual, Equal, NotEqual, IsNan, And, Or, Not, Select,
    /// A term, which a reduction takes in only where the condition before it holds.
    Only,
    /// A `Select` of a term or of what changes no result, so that the work for that can be skipped.
    Masked,
    /// `Min` and `Max` for a second argument that is not NaN.
    AtMost, AtLeast,
    /// Its argument, computed in `f64` whatever the working type.
    Exact,
    /// The first of two `dot`s, or the second where that gives NaN. Only a pass makes these five.
    Retried,
    /// In a format, the one of its later arguments that the first counts to.
    Table,
}

impl Function {
    /// Whether it is a polynomial rather than an instruction.
    pub(crate) fn is_math(self) -> bool {
        (Self::Exp..=Self::Cos).contains(&self)
    }

    /// Rust's operator for it, on numbers or on truths.
    pub(crate) fn operator(self) -> Option<&'static str> {
        use Function::*;
        let operators = [
            (Add, "+"),
            (Sub, "-"),
            (Mul, "*"),
            (Div, "/"),
            (Less, "<"),
            (LessEqual, "<="),
            (Equal, "=="),
            (NotEqual, "!="),
            (And, "&&"),
            (Or, "||"),
        ];
        operators.into_iter().find(|own| own.0 == self).map(|own| own.1)
    }

    pub(crate) fn gives_condition(self) -> bool {
        (Self::Less..=Self::Not).contains(&self)
    }
}

/// The name of a variant, as a function's: `RoundAway` is `round_away`.
pub(crate) fn snake_case(variant: impl std::fmt::Debug) -> String {
    let words = format!("{variant:?}").chars().fold(String::new(), |text, letter| {
        text + if letter.is_uppercase() { "_" } else { "" } + &letter.to_lowercase().to_string()
    });
    words.strip_prefix('_').unwrap_or(&words).into()
}
