//! The arrays of a call, and whether a tile function can step through one where it lies.
//!
//! An array that it cannot step through (a transpose, an odd nibble, a broadcast, narrow scales) is
//! *staged*: copied through a buffer that stays in cache.

use super::{Multiplying, Tiling};
use crate::read::nest::{ArrayKind, DimSet, Loop, LoopId, Nest, Strides};
use crate::read::picking::Picking;
use crate::simd::CHUNK;
use crate::types::program::{OperandId, Source, Stream, StreamId};
use crate::types::scratch::{IS_SMALL, Region};
use crate::types::{Dtype, Raw};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ArrayId(pub(crate) u16);

impl ArrayId {
    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// The elements, the scales or the zero points of a stream, or the buffer of an intermediate.
#[derive(Clone, Copy)]
pub(crate) struct Array {
    pub(crate) strides: Strides,
    /// The stream that it belongs to. For a buffer, the one that writes it.
    pub(crate) id: StreamId,
    pub(crate) stream: &'static Stream,
    pub(crate) kind: ArrayKind,
    /// The scratch that holds it, once an intermediate has been given a buffer.
    pub(crate) buffer: Option<Region>,
    /// The place of the array's [`Picks`] in the plan, if it has any.
    pub(crate) picks: Option<u16>,
    /// The dims along which a linear position may leave the operand.
    pub(crate) bounded: DimSet,
    /// The dims along which a position may enter a mirrored or clamped border.
    pub(crate) bordered: DimSet,
    /// The dims along which offsets come from a formula or from data, and not from a stride.
    pub(crate) looked_up: DimSet,
}

/// What an array with bounds or lookups has beside its strides.
#[derive(Clone, Copy)]
pub(crate) struct Picks {
    pub(crate) picking: Picking,
    /// The value of its `else`.
    pub(crate) otherwise: Option<f64>,
    /// The bits of an element that loads as that value. A staged copy has those outside, and needs no masks.
    pub(crate) outside: Option<u32>,
}

/// The bits of a plain element of 8 to 32 bits that loads as just this number, for the usual cases.
pub(super) fn element_for(raw: &Raw, number: f64) -> Option<u32> {
    let is_plain = raw.quant.is_none() && raw.format.is_none() && raw.packed.is_none();
    let (bits, loaded) = match raw.dtype {
        _ if IS_SMALL || !is_plain || raw.dtype.bits() < 8 => return None,
        Dtype::F32 => ((number as f32).to_bits(), f64::from(number as f32)),
        Dtype::F16 | Dtype::Bf16 => (0, 0.0),
        dtype => {
            let (least, greatest) = dtype.int_range()?;
            let code = (number as i32).clamp(least, greatest);
            (code as u32, code.into())
        }
    };
    (loaded.to_bits() == number.to_bits()).then_some(bits)
}

/// What a tile function gets for each chunk of a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lanes {
    /// An element for each lane.
    Each,
    /// One element, which is the next for the next chunk.
    OnePerChunk,
    /// One element for the whole row.
    One,
    /// The same chunk throughout, of copies of one element.
    Copies,
}

/// How a tile function uses an array.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub(super) is_written: bool,
    /// Whether it takes one element for a whole row.
    pub(super) is_one_per_row: bool,
    /// Whether each tile's columns start on a multiple of a chunk.
    pub(super) starts_on_chunks: bool,
}

/// How an array can reach a tile function.
#[derive(Clone, Copy)]
pub(super) struct Class {
    /// What the tile function sees.
    pub(super) dtype: Dtype,
    pub(super) lanes: Lanes,
    pub(super) is_staged: bool,
    /// Whether different rows of a tile see different elements.
    pub(super) moves_by_row: bool,
    /// Whether different taps of a tile see different elements.
    pub(super) moves_by_tap: bool,
}

impl Array {
    #[inline(always)]
    pub(super) fn new(id: StreamId, stream: &'static Stream, kind: ArrayKind) -> Self {
        Self {
            strides: Strides::still(Dtype::I32),
            id,
            stream,
            kind,
            buffer: None,
            picks: None,
            bounded: DimSet::default(),
            bordered: DimSet::default(),
            looked_up: DimSet::default(),
        }
    }

    #[inline]
    pub(crate) fn operand(&self) -> Option<OperandId> {
        self.stream.source.operand()
    }

    /// Whether it has an operand's elements.
    #[inline]
    pub(crate) fn is_data(&self) -> bool {
        self.kind == ArrayKind::Elements && self.operand().is_some()
    }

    pub(crate) fn is_output(&self) -> bool {
        self.is_data() && self.stream.is_written
    }

    #[inline]
    pub(crate) fn is_intermediate(&self) -> bool {
        matches!(self.stream.source, Source::Intermediate(_))
    }

    pub(crate) fn has_borders(&self) -> bool {
        self.bordered != DimSet::default()
    }

    /// Whether it has only the picks of a test, and no elements.
    pub(crate) fn is_test(&self) -> bool {
        matches!(self.stream.source, Source::Operand(access) if access.operand.is_none())
    }

    /// The step from each position of a loop to the next, if that is all that changes along it.
    #[inline]
    pub(super) fn step(&self, nest: Nest<'_>, id: LoopId) -> Option<isize> {
        let step = self.strides.step(nest, id)?;
        let depends_on_picks = self.picks.is_some()
            && (self.looked_up.meets(&nest.loops[id])
                || step == 0 && self.bounded.meets(&nest.loops[id]));
        (!depends_on_picks).then_some(step)
    }

    /// Whether its elements are `f32`, and not those of a block format.
    pub(super) fn is_plain_f32(&self) -> bool {
        self.strides.dtype == Dtype::F32 && self.strides.format.is_none()
    }

    /// Whether it is plain `f32`, with dense and evenly spaced rows in the tiles of a product. An output
    /// may have gaps between its lines of rows.
    pub(super) fn suits_register_epilogue(&self, nest: Nest<'_>, tiling: &Tiling) -> bool {
        let lines = self.strides.lines(nest, tiling.rows);
        self.is_plain_f32()
            && self.picks.is_none()
            && lines.is_some_and(|lines| lines.gap == 0 || self.is_output())
            && self.step(nest, tiling.cols) == Some(1)
    }

    /// Whether each row of a 4-bit array starts on a byte.
    pub(super) fn starts_on_bytes(&self, nest: Nest<'_>, cols: LoopId) -> bool {
        let along = nest.loops[cols].dims;
        let mut strides = self.strides.by_dim.iter().zip(nest.lens).enumerate();
        self.strides.offset % 2 == 0
            && self.picks.is_none()
            && strides.all(|(dim, (stride, &len))| {
                len == 1 || stride % 2 == 0 || along.iter().any(|col_dim| col_dim.index() == dim)
            })
    }

    /// The dtype in which a frame's tile function or lanewise product reads it through a stream.
    fn dtype_seen(&self, tiling: &Tiling, stream: StreamId) -> Dtype {
        match (self.kind, tiling.multiplying) {
            (ArrayKind::Scales, _) => Dtype::F32,
            (ArrayKind::Zeros, _) => Dtype::I32,
            (_, Some(product)) => {
                crate::dot::lanewise::dtype_read(self.strides.dtype, stream == product.sides[0])
            }
            _ => self.strides.dtype,
        }
    }

    /// What a tile function gets for each chunk of a row, and whether the array is laid out so.
    fn lanes_along(&self, cols: &Loop, col_step: Option<isize>, usage: Use) -> (Lanes, bool) {
        let is_elements = self.kind == ArrayKind::Elements;
        let block_of_chunks = self.strides.block.filter(|block| {
            *cols.dims == [block.dim]
                && (block.len | block.phase).is_multiple_of(CHUNK)
                && usage.starts_on_chunks
        });
        match (col_step, block_of_chunks) {
            _ if usage.is_one_per_row => (Lanes::One, true),
            _ if cols.len == 1 && self.is_intermediate() => (Lanes::Each, true),
            (Some(0), _) if !is_elements => (Lanes::One, true),
            (Some(0), _) if usage.is_written => (Lanes::Each, true),
            (Some(0), _) => (Lanes::Copies, false),
            (_, Some(block)) => {
                (Lanes::OnePerChunk, block.len == CHUNK && self.strides.stride(block.dim) == 1)
            }
            _ => {
                // Parameters are read in whole chunks, with no mask at the end of a row.
                let is_whole_chunks = cols.len.is_multiple_of(CHUNK) && usage.starts_on_chunks;
                (Lanes::Each, col_step == Some(1) && (is_elements || is_whole_chunks))
            }
        }
    }

    /// How the array reaches the tiles of a frame, as one of that frame's streams.
    pub(super) fn classify(
        &self,
        nest: Nest<'_>,
        tiling: &Tiling,
        stream: StreamId,
        usage: Use,
    ) -> Class {
        let dtype = self.dtype_seen(tiling, stream);
        if self.is_test() {
            return Class {
                dtype,
                lanes: Lanes::Each,
                is_staged: false,
                moves_by_row: false,
                moves_by_tap: false,
            };
        }
        let [row_step, col_step, tap_step] = tiling.sides().map(|id| self.step(nest, id));
        let cols = &nest.loops[tiling.cols];
        let is_elements = self.kind == ArrayKind::Elements;
        let are_row_weights =
            |product: Multiplying| product.has_row_weights && stream == product.sides[1];
        let is_one_per_row =
            usage.is_one_per_row || tiling.multiplying.is_some_and(are_row_weights);
        let (lanes, suits_lanes) =
            self.lanes_along(cols, col_step, Use { is_one_per_row, ..usage });
        let is_in_memory_as_seen = (self.strides.dtype, self.strides.format) == (dtype, None)
            && !matches!(self.stream.source, Source::Index(_));
        let has_known_taps =
            tap_step.is_some() || is_elements && !self.looked_up.meets(&nest.loops[tiling.taps]);
        let is_on_bytes = dtype.bits() > 4
            || col_step == Some(1)
                && usage.starts_on_chunks
                && self.starts_on_bytes(nest, tiling.cols);
        let crosses_borders =
            self.bordered.meets(&nest.loops[tiling.rows]) || self.bordered.meets(cols);
        let is_in_place = suits_lanes
            && !crosses_borders
            && is_in_memory_as_seen
            && (is_elements || self.picks.is_none())
            && self.strides.step(nest, tiling.rows).is_some()
            && has_known_taps
            && is_on_bytes;
        Class {
            dtype,
            lanes,
            is_staged: !is_in_place,
            moves_by_row: row_step != Some(0),
            moves_by_tap: tap_step != Some(0),
        }
    }
}
