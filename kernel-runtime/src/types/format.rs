//! Block formats: what a declaration says, and the routines that are compiled from it.
//!
//! Routines read a *panel* of 16 blocks, one in each lane. It holds each *unit* of a block (1, 2 or
//! 4 bytes) for all 16 in turn, so the unit at byte `b` of a block is at byte `16 * b` of a panel.

#![allow(missing_docs, reason = "hidden; the types say what the fields do not")]

use super::Dtype;
use super::program::{Node, NodeId};
use core::fmt;
use core::ops::Range;
pub(crate) use kernelsmith_common::limits::{MAX_BLOCK_BYTES, MAX_TERMS};

/// The blocks in a panel.
pub(crate) const LANES: usize = 16;

pub struct Declaration {
    pub name: &'static str,
    /// A hash of all that it says, which tells it from others.
    pub fingerprint: u64,
    /// The length of each axis.
    pub lens: &'static [usize],
    /// The elements and the bytes of a block.
    pub len: usize,
    pub bytes: usize,
    pub fields: &'static [Field],
    /// The bytes of a block in turn: so many, in units of so many.
    pub segments: &'static [(usize, usize)],
    /// Its operands are the fields.
    pub body: &'static [Node],
    pub value: NodeId,
    /// The float factor and the integer of each term. A format that counts as float has none.
    pub terms: &'static [[NodeId; 2]],
    /// The elements along which no float factor changes.
    pub run: usize,
    /// The least and the greatest integer of the first term.
    pub range: (i32, i32),
    pub parts: Option<Parts>,
    pub routines: Routines,
}

pub struct Field {
    /// `u8` for any narrower unsigned integer.
    pub dtype: Dtype,
    pub bits: usize,
    /// The bits before the first, and to the next along each axis.
    pub offset: usize,
    pub strides: &'static [usize],
}

/// How microkernels take a format. In each *part* of a block, the integer of the first term is a
/// multiplier times a byte, and that of any second term is a multiplier alone.
#[derive(Clone, Copy)]
pub struct Parts {
    /// The elements in a part: 4, 8, 16 or 32.
    pub len: usize,
    /// What makes the bytes unsigned, and the greatest of them then.
    pub bias: i32,
    pub greatest: i32,
    pub has_multiplier: bool,
    pub has_second: bool,
    /// Whether of each eight bytes the four even ones come first. They are then below 128.
    pub has_evens_first: bool,
}

impl Parts {
    /// How many terms a part has. The integer of each is the part's multiplier.
    #[inline(always)]
    pub(crate) const fn terms(self) -> usize {
        1 + self.has_second as usize
    }

    /// How many steps of products can be summed in `i16`, if even one can.
    #[inline(always)]
    pub(crate) const fn narrow_steps(self) -> Option<usize> {
        match i16::MAX as usize
            / (2 * 128 * (self.greatest as usize + (self.greatest == 0) as usize))
        {
            0 => None,
            most => Some(1 << most.ilog2()),
        }
    }
}

/// Writes a row of 16 numbers for each of some elements, the rows so many numbers apart.
type Decode = unsafe fn(panel: *const u8, elements: Range<usize>, to: *mut f32, pitch: usize);

/// Each list has a function for each backend. Its arguments must be valid for all that they describe.
pub struct Routines {
    pub(crate) decode: &'static [Decode],
    /// Multiplies one row of floats by panels that are decoded in registers.
    pub(crate) multiply_floats: &'static [unsafe fn(&FloatRow)],
    /// Writes the terms of an element.
    pub(crate) split:
        &'static [unsafe fn(panel: *const u8, element: usize, to: *mut [Term; MAX_TERMS])],
    /// Writes, for some panels in turn, a row of words for each step and the terms of each part.
    pub(crate) unpack:
        &'static [unsafe fn(panels: *const u8, count: usize, words: *mut u8, factors: *mut Term)],
    /// One for each row of the table of microkernels but the last.
    pub(crate) multiply: &'static [unsafe fn(&LoneRow)],
}

/// One row of `f32`, and the packed blocks that it is multiplied by.
pub(crate) struct FloatRow {
    /// The first number, and the bytes from each to the next.
    pub(crate) numbers: (*const u8, isize),
    /// The first block of the first panel, and the bytes from each panel to the next.
    pub(crate) blocks: (*const u8, isize),
    pub(crate) block_count: usize,
    pub(crate) panel_count: usize,
    /// A result for each column of the panels.
    pub(crate) results: *mut f32,
    /// Whether the products are added to the results. Otherwise they overwrite them.
    pub(crate) resumes: bool,
}

/// A term of an element, in each lane.
#[derive(Clone, Copy, Default)]
pub(crate) struct Term {
    pub(crate) factors: [f32; LANES],
    pub(crate) integers: [i32; LANES],
}

/// The product of one row of signed bytes with panels that follow one another along it.
pub(crate) struct LoneRow {
    pub(crate) panels: *const u8,
    pub(crate) count: usize,
    /// As many bytes are prefetched from here.
    pub(crate) ahead: *const u8,
    /// The row's codes, and the bytes to their second half.
    pub(crate) codes: (*const u8, isize),
    /// The sum of each of its parts, and its scales, each with the bytes to the next.
    pub(crate) sums: (*const u8, isize),
    pub(crate) scales: (*const u8, isize),
    pub(crate) groups: Grouping,
    pub(crate) results: *mut f32,
    /// Whether the results hold what this is added to.
    pub(crate) resumes: bool,
}

/// How parts fall into groups, which have one exact sum for each term.
#[derive(Clone, Copy)]
pub(crate) struct Grouping {
    pub(crate) per_group: usize,
    /// The parts that share a scale of the left side, and how many are left of the first such.
    pub(crate) per_scale: usize,
    pub(crate) left_of_scale: usize,
}

/// A block format, as a value. [`BlockFormat::FORMAT`](crate::BlockFormat::FORMAT) gives that of a type.
///
/// ```
/// let format = kernelsmith::formats::find("q4_k").unwrap();
/// assert_eq!((format.block_len(), format.block_bytes()), (256, 144));
/// ```
#[derive(Clone, Copy)]
pub struct Format(pub(crate) &'static Declaration);

impl Format {
    /// # Safety
    /// The routines must touch only what the rest of the declaration says.
    #[doc(hidden)]
    #[must_use]
    pub const unsafe fn __new(declaration: &'static Declaration) -> Self {
        Self(declaration)
    }

    /// The name in a spec.
    #[must_use]
    pub const fn name(self) -> &'static str {
        self.0.name
    }

    /// The elements in a block.
    #[must_use]
    pub const fn block_len(self) -> usize {
        self.0.len
    }

    /// The bytes in a block.
    #[must_use]
    pub const fn block_bytes(self) -> usize {
        self.0.bytes
    }

    /// The bytes of the blocks that hold `elements` elements, or `usize::MAX` if that overflows.
    #[must_use]
    pub const fn bytes_for(self, elements: usize) -> usize {
        elements.div_ceil(self.0.len).saturating_mul(self.0.bytes)
    }

    pub(crate) fn is_integer(self) -> bool {
        !self.0.terms.is_empty()
    }

    /// The bytes in a panel.
    pub(crate) fn panel_bytes(self) -> usize {
        LANES * self.0.bytes
    }

    /// The block that starts at an element, in an array of them.
    #[inline]
    pub(crate) fn block_at(self, array: *mut u8, element: isize) -> *mut u8 {
        array.wrapping_add(element as usize / self.0.len * self.0.bytes)
    }

    fn key(self) -> (u64, usize, usize) {
        (self.0.fingerprint, self.0.len, self.0.bytes)
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Format {}

impl core::hash::Hash for Format {
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Format").field(&self.name()).finish()
    }
}
