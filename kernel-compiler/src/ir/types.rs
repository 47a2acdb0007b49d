//! The typed numbers and names that the IR is made of. The runtime spells each the same way.

pub(crate) use kernelsmith_common::{Function, Reduction};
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
    ProducerId of super::Producer;
    ListId of List;
    FrameId of crate::schedule::Frame;
    StreamId of crate::schedule::Stream;
    IntermediateId of crate::schedule::Intermediate;
}

impl AxisId {
    /// `..`
    pub(crate) const REST: Self = Self(crate::limits::MAX_NAMED_AXES);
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

/// The name of a variant, as a function's: `RoundAway` is `round_away`.
pub(crate) fn snake_case(variant: impl std::fmt::Debug) -> String {
    let words = format!("{variant:?}").chars().fold(String::new(), |text, letter| {
        text + if letter.is_uppercase() { "_" } else { "" } + &letter.to_lowercase().to_string()
    });
    words.strip_prefix('_').unwrap_or(&words).into()
}
