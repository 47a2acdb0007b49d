//! What the compiler tells the runtime about a kernel: its signature, and a list of steps.
//!
//! `docs/architecture.md` defines step, frame, stream and temp.

#![allow(missing_docs, reason = "hidden; the types say what the fields do not")]

use super::{Dtype, Error};
use core::ops::Index;

// The compiler enforces these. Its copies are in `limits.rs`.
pub const MAX_NAMED_AXES: usize = 8;
pub const MAX_OPERANDS: usize = 16;
pub const MAX_ATTRIBUTES: usize = 16;

/// Defines the number of an item in a list, which can index no other list.
macro_rules! ids {
    ($($id:ident($number:ty) of $item:ty;)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $id(pub $number);

        impl $id {
            #[inline(always)]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Index<$id> for [$item] {
            type Output = $item;

            #[inline(always)]
            fn index(&self, id: $id) -> &$item {
                &self[id.index()]
            }
        }
    )*};
}

ids! {
    AxisId(u8) of AxisSpec;
    OperandId(u8) of OperandSpec;
    AttributeId(u8) of AttributeSpec;
    ListId(u8) of List;
    FrameId(u8) of Frame;
    StreamId(u8) of Stream;
    TempId(u8) of Temp;
    NodeId(u16) of Node;
}

impl AxisId {
    /// `..` in a signature. Once shapes are known, it is as many axes as its rank.
    pub const REST: Self = Self(MAX_NAMED_AXES as u8);

    #[inline]
    pub(crate) fn is_named(self) -> bool {
        self.0 < Self::REST.0
    }
}

/// A bit for each named axis, and one for `..`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AxisSet(pub u32);

impl AxisSet {
    #[inline]
    pub(crate) fn has(self, axis: AxisId) -> bool {
        self.0 >> axis.0.min(AxisId::REST.0) & 1 == 1
    }
}

pub struct Program {
    pub name: &'static str,
    /// The inputs, then the outputs.
    pub operands: &'static [OperandSpec],
    pub inputs: usize,
    pub attributes: &'static [AttributeSpec],
    pub axes: &'static [AxisSpec],
    /// The axes that every output has.
    pub kept: AxisSet,
    /// The axes whose positions are held as `i32`.
    pub indexed: AxisSet,
    /// The axes whose lengths are numbers of the body, which follow the attributes.
    pub measured: &'static [AxisId],
    /// The lists that a maximum or its kin needs an element of.
    pub filled: &'static [List],
    pub lists: &'static [List],
    pub frames: &'static [Frame],
    pub streams: &'static [Stream],
    pub temps: &'static [Temp],
    /// Each needs only those before it.
    pub steps: &'static [Step],
    /// The operand that the whole body is, if it is one.
    pub copy_of: Option<OperandId>,
    /// Whether the program is one map, whose streams are its operands, in order, with only `..`.
    pub is_simple: bool,
}

pub struct OperandSpec {
    pub name: &'static str,
    pub axes: &'static [AxisId],
}

impl OperandSpec {
    #[inline]
    pub(crate) fn has_rest(&self) -> bool {
        self.axes.contains(&AxisId::REST)
    }
}

pub struct AttributeSpec {
    pub name: &'static str,
    pub kind: AttributeKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AttributeKind {
    F32,
    F64,
    I32,
    Bool,
    Axis,
}

pub struct AxisSpec {
    pub name: &'static str,
    pub fixed: Option<usize>,
    /// The attribute that says where the axis sits.
    pub placed_by: Option<AttributeId>,
}

/// Axes that run as one loop, in the order written, the last fastest.
#[derive(Clone, Copy)]
pub struct List(pub &'static [AxisId]);

/// The positions that some steps run over: the kept axes, and perhaps a list.
#[derive(Clone, Copy)]
pub enum Frame {
    Kept,
    Fold(ListId),
    Product(ListId),
}

impl Frame {
    pub(crate) fn list(self) -> Option<ListId> {
        match self {
            Self::Kept => None,
            Self::Fold(list) | Self::Product(list) => Some(list),
        }
    }
}

/// An operand's element for each position of a frame.
#[derive(Clone, Copy)]
pub struct Access {
    pub operand: OperandId,
    /// Any other axis of the operand is at the frame's position along it.
    pub picks: &'static [Pick],
}

/// The position along `axis` is `offset + slope * index(axis)`.
pub struct Pick {
    pub axis: AxisId,
    pub offset: usize,
    pub slope: isize,
}

/// What the steps of one frame read or write through one port.
pub struct Stream {
    pub source: Source,
    pub frame: FrameId,
    pub is_written: bool,
}

#[derive(Clone, Copy)]
pub enum Source {
    Operand(Access),
    /// The position along an axis, as `i32`.
    Index(AxisId),
    Temp(TempId),
}

/// What a step leaves in scratch for later ones.
pub struct Temp {
    /// The stream that writes it.
    pub writer: StreamId,
    /// Whether it has a number for each position of the writer's list too.
    pub has_list: bool,
    /// `None` for the working type.
    pub dtype: Option<Dtype>,
}

pub struct Step {
    pub frame: FrameId,
    pub streams: &'static [StreamId],
    /// Streams of its frame that it prefetches for other steps.
    pub ahead: &'static [StreamId],
    /// What earlier steps must have left.
    pub needs: TempSet,
    /// A temp that is 0 for each row that has no use for this fold, and the set of just that.
    pub guard: Option<(TempId, TempSet)>,
    pub kind: StepKind,
}

/// Two bits for each step: one for the temps that it writes on its way, and above it one for its
/// results.
#[derive(Clone, Copy)]
pub struct TempSet(pub u64);

pub enum StepKind {
    /// Writes outputs.
    Map,
    /// A map that leaves temps.
    Share,
    Fold(&'static [Fold]),
    /// The streams of the two operands, and that of the result.
    Product([StreamId; 3]),
}

pub struct Fold {
    pub kind: Reduction,
    /// For a position, the stream after this one holds the extreme.
    pub result: StreamId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Max,
    Min,
    Argmax,
    Argmin,
}

impl Reduction {
    pub(crate) fn gives_position(self) -> bool {
        matches!(self, Self::Argmax | Self::Argmin)
    }
}

/// An operation of the body as written. Its arguments are earlier nodes.
#[derive(Clone, Copy)]
pub enum Node {
    /// In both working types.
    Constant(f32, f64),
    Load(Access),
    Attribute(AttributeId),
    Len(AxisId),
    Index(AxisId),
    Apply(Function, &'static [NodeId]),
    As(Dtype, NodeId),
    Reduce(Reduction, List, NodeId),
    Dot(List, [NodeId; 2]),
}

/// The operators and the elementwise functions. Conditions are 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Function {
    Add, Sub, Mul, Div, Neg, Abs, Min, Max, Floor, Ceil, Trunc, Round, RoundAway, Sqrt, Fma,
    Copysign, Exp, Exp2, Log, Log2, Tanh, Erf, Sin, Cos,
    Less, LessEqual, Equal, NotEqual, IsNan, And, Or, Not, Select,
    /// A term, which a reduction takes in only where the condition before it holds.
    Only,
}

impl Program {
    pub(crate) fn outputs(&self) -> usize {
        self.operands.len() - self.inputs
    }

    pub(crate) fn check_counts(&self, inputs: usize, outputs: usize) -> Result<(), Error> {
        ensure!(
            inputs == self.inputs,
            Unsupported,
            "it takes {} inputs, not {}",
            self.inputs,
            inputs
        );
        ensure!(
            outputs == self.outputs(),
            Unsupported,
            "it has {} outputs, not {}",
            self.outputs(),
            outputs
        );
        Ok(())
    }

    pub(crate) fn folds(&self) -> impl Iterator<Item = (&'static Fold, ListId)> + use<> {
        let frames = self.frames;
        self.steps.iter().flat_map(move |step| {
            let folds = if let StepKind::Fold(folds) = step.kind { folds } else { &[] };
            folds.iter().filter_map(move |fold| Some((fold, frames[step.frame].list()?)))
        })
    }

    pub(crate) fn sums_over(&self, frame: FrameId) -> bool {
        self.folds().any(|(fold, list)| {
            fold.kind == Reduction::Sum && Some(list) == self.frames[frame].list()
        })
    }

    #[inline]
    pub(crate) fn stream_ids(&self) -> impl Iterator<Item = StreamId> + use<> {
        (0..self.streams.len() as u8).map(StreamId)
    }

    /// The operands of each `dot`, and the list that it sums over.
    pub(crate) fn dots(&self) -> impl Iterator<Item = ([OperandId; 2], ListId)> + Clone {
        self.steps.iter().filter_map(|step| {
            let StepKind::Product([left, right, _]) = step.kind else { return None };
            let sides = [self.access(left)?.operand, self.access(right)?.operand];
            Some((sides, self.frames[step.frame].list()?))
        })
    }

    #[inline]
    pub(crate) fn access(&self, stream: StreamId) -> Option<Access> {
        if let Source::Operand(access) = self.streams[stream].source { Some(access) } else { None }
    }

    /// Each stream of an operand, with its picks.
    pub(crate) fn streams_of(&self, operand: usize) -> impl Iterator<Item = (StreamId, Access)> {
        self.stream_ids()
            .filter_map(|id| Some((id, self.access(id)?)))
            .filter(move |(_, access)| access.operand.index() == operand)
    }
}
