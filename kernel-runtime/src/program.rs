//! What the compiler tells the planner about a kernel.
//!
//! A body becomes *stages*: elementwise functions over a tile. Whatever is not elementwise (a
//! reduction, a `dot`) happens in the runtime, between stages.

#![allow(missing_docs, reason = "hidden; the types say what the fields do not")]

use crate::backend::tokens::BACKENDS;
use crate::plan::Call;
use crate::tile::Port;
use crate::{Dtype, Error};

// The compiler enforces these. Its copies are in `limits.rs`.
pub const MAX_NAMED_AXES: usize = 8;
pub const MAX_STREAMS: usize = 16;
pub const MAX_ATTRIBUTES: usize = 16;
pub const MAX_FOLDS: usize = 8;
pub const MAX_DOTS: usize = 4;
/// One for each fold at most, one for outputs of elements, and one for outputs of rows.
pub(crate) const MAX_STAGES: usize = MAX_FOLDS + 2;

/// The axis number of `..`.
pub const REST: u8 = MAX_NAMED_AXES as u8;

/// A bit for each axis number.
pub type AxisSet = u16;

pub struct Program {
    pub name: &'static str,
    /// The inputs, then the outputs.
    pub operands: &'static [OperandSpec],
    pub inputs: usize,
    pub attributes: &'static [AttributeSpec],
    pub axes: &'static [AxisSpec],
    /// The axes that the body runs over. Others are only picked from or measured.
    pub iterated: AxisSet,
    /// The axes that reductions or `dot` consume. A *row* is one position along all the others.
    pub reduced: AxisSet,
    /// The axes whose positions are held as `i32`.
    pub indexed: AxisSet,
    /// The outputs are the last streams.
    pub streams: &'static [Stream],
    pub stages: &'static [Stage],
    pub temps: usize,
    pub values: usize,
    /// The operands of each `dot`. Its result is the temp of the same number.
    pub dots: &'static [[u8; 2]],
    /// The operand that the whole body is, if it is one.
    pub copy_of: Option<u8>,
    /// Whether there is one stage, and each stream is a whole operand that has only `..`.
    pub is_simple: bool,
    pub driver: unsafe fn(&Call<'_>) -> Result<(), Error>,
}

pub struct OperandSpec {
    pub name: &'static str,
    pub axes: &'static [u8],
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
    pub placed_by: Option<u8>,
}

/// Elements that a stage steps through.
#[derive(Clone, Copy)]
pub enum Stream {
    Operand(u8, &'static [Pick]),
    /// The position along an axis, as `i32`.
    Index(u8),
}

/// `x[axis = position]`, or `x[axis = position - index(axis)]` if mirrored.
pub struct Pick {
    pub axis: u8,
    pub position: usize,
    pub mirrored: bool,
}

pub struct Stage {
    /// Whether the stage's elements are rows. At most the last stage is such.
    pub over_rows: bool,
    /// What each port of the tile function is connected to.
    pub ports: &'static [Slot],
    /// A bit for each earlier stage whose temps this one needs.
    pub needs: u16,
    pub folds: &'static [Fold],
    /// The stream that the stage only copies or squares for one fold, which can read it instead.
    pub bypass: Option<(u8, FoldKind)>,
}

#[derive(Clone, Copy)]
pub enum Slot {
    Stream(u8),
    /// Scratch with a number of the working type for each element. For a `dot` it is `f32`.
    Temp(u8),
    /// The result of a fold, for each row.
    Value(u8),
    Attribute(u8),
    Len(u8),
    /// Memory to prefetch.
    Ahead,
}

/// Reduces a temp into values.
pub struct Fold {
    pub kind: FoldKind,
    pub temp: u8,
    pub value: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FoldKind {
    Sum,
    SumOfSquares,
    /// Two values: the minimum, then the maximum.
    Extremes,
    Argmin,
    Argmax,
}

/// Runs a stage over `rows` rows of `chunks` chunks.
pub type TileFn = unsafe fn(ports: &[Port], rows: usize, chunks: usize);

/// The machine code of a variant.
pub struct Code {
    /// Whether the working type is `f64`.
    pub wide: bool,
    pub stages: &'static [[TileFn; BACKENDS]],
}

/// A step of the body as written, for the reference interpreter. Numbers refer to earlier nodes.
#[derive(Clone, Copy)]
pub enum Node {
    /// In both working types.
    Constant(f32, f64),
    Load(u8, &'static [Pick]),
    Attribute(u8),
    Len(u8),
    Index(u8),
    /// An operator or a function, by its name in the IR.
    Apply(&'static str, &'static [u16]),
    As(Dtype, u16),
    /// A reduction, by its name in the IR.
    Reduce(&'static str, u16),
    Dot(u8, u8),
}
