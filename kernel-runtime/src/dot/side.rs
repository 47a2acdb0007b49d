//! One side of a product: its layout, its readers, and its scales and zero points in planes.
//!
//! A *line* is a row of the left side or a column of the right one. Neighbours along a line that
//! share a scale and a zero point are a *group*. Scales and zero points are the *parameters*, and
//! any pair of things for them has that of the scales first.

use super::WORD_BYTES;
use super::packing::{self, PackedPosition, Packing};
use crate::read::runs::{MOST_RUNS, Runs};
use crate::read::span::Reach;
use crate::read::{Identity, LoopRange, Reader};
use crate::simd::Simd;
use crate::types::operand::Summed;
use crate::types::scratch::{Budget, Buffer, IS_SMALL, Region};
use crate::types::{Dtype, Format, Raw};

/// How an operand's scales vary along `k`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variation {
    Constant,
    /// Each block of so many positions has one scale.
    Blocks(usize),
    /// Any position may have its own: they are per axis along `k`, or blocked along another axis.
    Elements,
}

/// What a plan knows of one side.
#[derive(Clone, Copy)]
pub(crate) struct SideLayout {
    pub(crate) dtype: Dtype,
    /// With a format, the dtype is `f32`.
    pub(crate) format: Option<Format>,
    /// The length of a group: at least 1, and at most the length of `k` unless that is 0.
    pub(crate) group: usize,
    /// Whether the side has an array of scales, and an array of zero points.
    pub(crate) arrays: [bool; 2],
    /// Whether it has zero points at all.
    pub(crate) is_affine: bool,
    pub(crate) packing: Option<Packing>,
    /// See [`Raw::rarely_saturates`].
    pub(crate) rarely_saturates: bool,
    /// Whether a microkernel reads the elements where they lie.
    pub(crate) is_direct: bool,
    /// Whether one row reads it where it lies, with code for that case. It is then packed blocks that floats
    /// meet, of which each k block has whole ones, or else [columns that lie along `k`](super::lone_row).
    pub(crate) meets_lone_row: bool,
    /// Whether some positions may be outside the operand, as the padding of a convolution is.
    pub(crate) may_leave: bool,
    /// How a microkernel finds a window where it lies.
    pub(crate) runs: Option<Runs>,
    /// For runs of bytes that must be converted, their reach along the rows and along `k`. The
    /// [span](crate::read::span) of a tile is then staged, and the runs are found in that.
    pub(crate) spans: Option<[Reach; 2]>,
    /// Above 1, each so many neighbouring columns have runs of their own, of as many floats. Those of
    /// the next columns follow them, as the groups of a convolution do.
    pub(crate) columns_per_run: usize,
    /// See [`Raw::has_centered_bytes`].
    pub(crate) is_centered: bool,
    /// How a window of bytes is gathered, where a k block is whole runs.
    pub(crate) gathered_runs: Option<Runs>,
}

impl SideLayout {
    /// The layout of packed weights. It depends on nothing but the weights, and all code that writes
    /// or reads their panels takes it from here, so the two cannot disagree.
    pub(crate) fn of_packed(raw: &Raw, summed: Summed) -> Self {
        let shape = &raw.layout.shape;
        let k_len =
            summed.dimensions().map(|dimension| shape[dimension]).fold(1, usize::saturating_mul);
        let layout = Self::of(raw, packing::variation(raw, summed), k_len);
        let columns = packing::column_numbers(shape, summed).elements;
        let packing = Some(Packing::new(&layout, k_len, columns));
        Self { packing, rarely_saturates: raw.rarely_saturates, ..layout }
    }

    /// Whether [some columns](Self::columns_per_run) meet each run. A small target has no code for that.
    #[inline(always)]
    pub(crate) fn is_grouped(&self) -> bool {
        !IS_SMALL && self.columns_per_run > 1
    }

    /// The layout of an operand that is not packed.
    pub(crate) fn of(raw: &Raw, variation: Variation, k_len: usize) -> Self {
        let group = match (raw.format, variation) {
            (Some(format), _) => format.0.run,
            (None, Variation::Constant) => k_len,
            (None, Variation::Blocks(len)) => len.min(k_len),
            (None, Variation::Elements) => 1,
        };
        let arrays = raw.arrays().map_or([false; 2], |arrays| [true, arrays.zeros.is_some()]);
        Self {
            arrays,
            is_affine: raw.is_affine(),
            is_centered: raw.has_centered_bytes(),
            format: raw.format,
            ..Self::plain(raw.dtype_read(), group)
        }
    }

    /// The layout of a side that has no format, no arrays of parameters and no packing.
    pub(crate) fn plain(dtype: Dtype, group: usize) -> Self {
        Self {
            dtype,
            format: None,
            group: group.max(1),
            arrays: [false; 2],
            is_affine: false,
            packing: None,
            rarely_saturates: false,
            is_direct: false,
            meets_lone_row: false,
            may_leave: false,
            runs: None,
            spans: None,
            columns_per_run: 1,
            is_centered: false,
            gathered_runs: None,
        }
    }

    pub(crate) fn is_integer(&self) -> bool {
        self.format.map_or(self.dtype.int_range().is_some(), Format::is_integer)
    }

    /// Takes room for [`SideReaders::fill_numbers`] to give each of `len` elements its parameters.
    pub(super) fn take_element_parameters(&self, len: usize, budget: &mut Budget) -> [Region; 2] {
        self.arrays.map(|is_needed| budget.take_array::<f32>(if is_needed { len } else { 0 }))
    }

    /// Takes room for the parameters of each group of `lines` lines, over any k block.
    pub(super) fn take_group_parameters(
        &self,
        lines: usize,
        k_block: usize,
        budget: &mut Budget,
    ) -> [Region; 2] {
        // Packed weights hold their own. A k block that starts inside a group touches one more.
        let len =
            if self.packing.is_some() { 0 } else { lines * (k_block.div_ceil(self.group) + 1) };
        let [has_scales, has_zeros] = self.arrays;
        [has_scales || self.format.is_some(), has_zeros]
            .map(|is_needed| budget.take_array::<f32>(if is_needed { len } else { 0 }))
    }
}

/// The scratch in which a side is staged.
#[derive(Clone, Copy, Default)]
pub(super) struct Buffers {
    pub(super) elements: Region,
    pub(super) parameters: [Region; 2],
    /// For each group of each line, the sum of its codes.
    pub(super) sums: Region,
}

impl Buffers {
    #[inline]
    pub(super) fn parameters_in<'a>(&self, scratch: Buffer<'a>) -> [Buffer<'a>; 2] {
        self.parameters.map(|region| scratch.region(region))
    }
}

/// What a side's buffers hold, so that the next tile need not stage the same again.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct StagedRanges {
    elements: Identity,
    scales: Identity,
    /// The start and the length of each range.
    lines: [usize; 2],
    k: [usize; 2],
}

impl StagedRanges {
    /// Whether nothing has been staged, so that the buffers may be uninitialized.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether what has been staged is as large as some other ranges.
    #[inline]
    pub(super) fn has_lens(&self, lines: LoopRange, k: LoopRange) -> bool {
        (self.lines[1], self.k[1]) == (lines.len, k.len)
    }
}

/// The arrays of one side, at a position of the outer loops.
#[derive(Clone, Copy)]
pub(crate) struct SideReaders<'a> {
    /// For packed weights, its offsets are those of [`packing::places`].
    pub(crate) elements: Reader<'a>,
    pub(crate) scales: Option<Reader<'a>>,
    pub(crate) zeros: Option<Reader<'a>>,
    /// The scale and the zero point of all elements, where there is no array of them.
    pub(crate) shared_scale: f32,
    pub(crate) shared_zero: i32,
    /// The first panel, if the side is packed.
    pub(crate) packed: *const u8,
    /// The elements of the operand. An intermediate counts as having none.
    pub(crate) len: usize,
    /// The value of a position that is outside the operand.
    pub(crate) otherwise: Option<f32>,
}

/// A pointer and two strides: the elements, parameters or sums of a side, as a microkernel reads them.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    pub(crate) at: *const u8,
    /// The bytes to the next step of elements, or to the next group of parameters or sums.
    pub(crate) k_stride: isize,
    /// The bytes to the next row of the left side, or to the next panel of the right one. It is 0
    /// only if all lines share one number.
    pub(crate) n_stride: isize,
}

impl Plane {
    /// For a plane that is never read.
    pub(super) const NONE: Self = Self { at: core::ptr::null(), k_stride: 0, n_stride: 0 };

    /// A plane that has `value` at every index. It is valid only as long as `value` is.
    pub(super) fn fixed<T>(value: &T) -> Self {
        Self { at: core::ptr::from_ref(value).cast(), k_stride: 0, n_stride: 0 }
    }

    /// The part of the plane that starts at these indices.
    #[inline(always)]
    pub(super) fn from(self, k_index: usize, n_index: usize) -> Self {
        let offset = self.k_stride * k_index as isize + self.n_stride * n_index as isize;
        Self { at: self.at.wrapping_offset(offset), ..self }
    }
}

impl<'a> SideReaders<'a> {
    /// `raw` is the operand. A side that is an intermediate has none.
    #[inline]
    pub(crate) fn new(
        elements: Reader<'a>,
        [scales, zeros]: [Option<Reader<'a>>; 2],
        raw: Option<&Raw>,
    ) -> Self {
        let (shared_scale, shared_zero) = raw.map_or((1.0, 0), Raw::shared_parameters);
        let packed = raw.map_or(core::ptr::null(), |raw| raw.base.cast_const());
        let len = raw.map_or(0, |raw| raw.layout.elements);
        Self { elements, scales, zeros, shared_scale, shared_zero, packed, len, otherwise: None }
    }

    /// The bits that an integer side has outside the operand: its zero point, which stands for 0.
    pub(super) fn code_outside(&self) -> Option<u32> {
        self.otherwise.map(|_| self.shared_zero as u32 % (1 << self.elements.strides.dtype.bits()))
    }

    /// Fills `to` with a row of bytes for each line of an integer side.
    pub(super) fn fill_codes(
        &self,
        layout: &SideLayout,
        ranges @ [_, k]: [LoopRange; 2],
        to: Buffer<'_>,
    ) {
        let is_whole_runs = |runs: &Runs| {
            k.start.is_multiple_of(runs.len)
                && k.len.is_multiple_of(runs.len)
                && k.len / runs.len <= MOST_RUNS
        };
        match layout.gathered_runs.filter(|runs| !IS_SMALL && is_whole_runs(runs)) {
            Some(runs) => self.elements.gather_runs(ranges, runs, to, self.shared_zero as u8),
            None => self.elements.fill(&ranges, to, Dtype::U8, self.code_outside()),
        }
    }

    /// Fills `to` with a rectangle of the side as `f32`, dequantized if the side is codes. If the
    /// rows leave gaps, the caller must have initialized those, in `to` and in `parameters`.
    pub(super) fn fill_numbers(
        &self,
        ranges: [LoopRange; 2],
        to: Buffer<'_>,
        [scales, zeros]: [Buffer<'_>; 2],
    ) {
        if self.elements.strides.dtype.int_range().is_none() {
            return self.elements.fill(&ranges, to, Dtype::F32, self.otherwise.map(f32::to_bits));
        }
        // Any code will do outside the operand, because those numbers are replaced at the end.
        let outside = self.otherwise.map(|_| 0);
        let [outer, inner] = ranges;
        let len = (outer.len - 1) * outer.pitch + inner.len;
        self.elements.fill(&ranges, to, Dtype::I32, outside);
        let arrays = [(&self.scales, Dtype::F32, scales), (&self.zeros, Dtype::I32, zeros)].map(
            |(reader, dtype, buffer)| {
                reader.as_ref()?.fill(&ranges, buffer, dtype, outside);
                // SAFETY: the buffer has just been filled, and nothing else refers to it.
                Some(unsafe { core::slice::from_raw_parts(buffer.items::<u32>(len), len) })
            },
        );
        // SAFETY: `to` has just been filled, and nothing else refers to it.
        let codes = unsafe { core::slice::from_raw_parts_mut(to.items(len), len) };
        dequantize(self.elements.cpu, codes, arrays, (self.shared_scale, self.shared_zero));
        if let Some(number) = self.otherwise {
            self.elements.fill_outside(&ranges, to, number);
        }
    }

    /// Records that the side's buffers are to hold these ranges, and says whether the caller must
    /// fill them for that. An intermediate is always staged again, since a step may have rewritten it.
    pub(crate) fn needs_staging(
        &self,
        staged: &mut StagedRanges,
        lines: LoopRange,
        k: LoopRange,
    ) -> bool {
        self.shift_of_staged(staged, [lines, k], 0).is_none()
    }

    /// How many elements further into the operand these ranges are than those that have been staged, if
    /// that is at most `slack` and nothing else differs. Otherwise it records the ranges, and the
    /// caller must fill the buffers.
    #[inline]
    pub(super) fn shift_of_staged(
        &self,
        staged: &mut StagedRanges,
        ranges @ [lines, k]: [LoopRange; 2],
        slack: usize,
    ) -> Option<usize> {
        let wanted = StagedRanges {
            elements: self.elements.identity(&ranges),
            scales: self.scales.map(|scales| scales.identity(&ranges)).unwrap_or_default(),
            lines: [lines.start, lines.len],
            k: [k.start, k.len],
        };
        let has_same_ranges = StagedRanges { elements: staged.elements, ..wanted } == *staged;
        let shift = (wanted.elements.shift_from(staged.elements))
            .filter(|&shift| shift <= slack && has_same_ranges && !self.elements.is_intermediate);
        if shift.is_none() {
            *staged = wanted;
        }
        shift
    }

    /// Where the present tile starts in packed weights.
    #[inline]
    pub(crate) fn packed_position(&self, packing: &Packing) -> PackedPosition {
        packing.position_at(
            self.elements.present_offset().expect("packed weights have no bounds") as usize
        )
    }

    /// A plane in `buffers` for each array of parameters that the side has, with a row of `pitch`
    /// lines for each group that `k` touches.
    ///
    /// With `fill_with_bias` the planes are filled, and that bias is added to the zero points.
    /// Without it they keep what an earlier tile staged.
    pub(super) fn parameter_planes(
        &self,
        layout: &SideLayout,
        [lines, k]: [LoopRange; 2],
        buffers: [Buffer<'_>; 2],
        pitch: usize,
        fill_with_bias: Option<i32>,
    ) -> [Option<Plane>; 2] {
        const ZEROS: usize = 1;
        let mut groups = k.in_units(layout.group).pitch(pitch);
        if groups.len == 1 {
            // Any position of a lone group gives its parameters, whatever the array's own blocks are.
            groups = LoopRange { start: k.start, unit: 1, ..groups };
        }
        let len = groups.len * pitch;
        let k_stride = if groups.len > 1 { (WORD_BYTES * pitch) as isize } else { 0 };
        let arrays = [(&self.scales, Dtype::F32), (&self.zeros, Dtype::I32)];
        core::array::from_fn(|array| {
            let (reader, dtype) = arrays[array];
            let reader = reader.as_ref()?;
            let buffer = buffers[array];
            let at = buffer.items::<i32>(len);
            if let Some(bias) = fill_with_bias {
                if lines.len < pitch {
                    buffer.fill(len, 0_i32);
                }
                reader.fill(&[groups, lines], buffer, dtype, None);
                if array == ZEROS {
                    // SAFETY: the buffer has `len` numbers, which have just been written.
                    (0..len).for_each(|i| unsafe { *at.add(i) += bias });
                }
            }
            Some(Plane { at: at.cast(), k_stride, n_stride: WORD_BYTES as isize })
        })
    }
}

dispatch!(fn dequantize(codes: &mut [i32], arrays: [Option<&[u32]>; 2], shared: (f32, i32)) = dequantize_with[];);

/// Replaces each code with the bits of its number. `arrays` has the bits of each code's parameters.
#[inline(always)]
fn dequantize_with<S: Simd>(
    _: S,
    codes: &mut [i32],
    arrays: [Option<&[u32]>; 2],
    (scale, zero): (f32, i32),
) {
    let number = |code: i32, zero: i32, scale: f32| {
        (code.wrapping_sub(zero) as f32 * scale).to_bits() as i32
    };
    match arrays {
        [None, _] => codes.iter_mut().for_each(|code| *code = number(*code, zero, scale)),
        [Some(scales), None] => codes
            .iter_mut()
            .zip(scales)
            .for_each(|(code, &scale)| *code = number(*code, zero, f32::from_bits(scale))),
        [Some(scales), Some(zeros)] => {
            codes.iter_mut().zip(scales.iter().zip(zeros)).for_each(|(code, (&scale, &zero))| {
                *code = number(*code, zero as i32, f32::from_bits(scale))
            })
        }
    }
}
