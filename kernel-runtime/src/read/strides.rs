//! How each array steps through the dims of a call. Nothing here reads an element.
//!
//! An operand has up to three arrays: its elements, its scales and its zero points.

use super::nest::{DimId, DimSet, Linear, LoopId, MAX_DIMS, Nest};
use crate::types::operand::{Parameters, Sharing};
use crate::types::scratch::IS_SMALL;
use crate::types::{Dtype, Format, Layout, MAX_RANK, Raw};

/// Along `dim`, an array takes one step for each `len` positions.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) dim: DimId,
    pub(crate) len: usize,
    /// How far into a block the dim starts.
    pub(crate) phase: usize,
}

/// The element of an array for each position in the loops, counted from the array's
/// [origin](ArrayKind::origin).
#[derive(Clone, Copy)]
pub(crate) struct Strides {
    pub(crate) offset: isize,
    pub(crate) by_dim: [isize; MAX_DIMS],
    pub(crate) block: Option<Block>,
    /// The dtype that the array is read as, which for a block format is `f32`.
    pub(crate) dtype: Dtype,
    pub(crate) format: Option<Format>,
    /// Whether it is sure that all that lies between two elements of a tile can be read too.
    pub(crate) has_no_gaps: bool,
}

/// How an array goes through a loop in *lines*, such as those of a part of an image.
#[derive(Clone, Copy)]
pub(crate) struct LineSteps {
    /// The step from each position to the next, and the positions in a line.
    pub(crate) step: isize,
    pub(crate) len: usize,
    /// What is added to the step from the end of a line to the start of the next.
    pub(crate) gap: isize,
}

/// How the elements of an array follow the dimensions of its operand.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spacing {
    /// The stride of each dimension. It is 0 for a dimension of length 1.
    pub(crate) strides: [isize; MAX_RANK],
    /// A dimension, and how many of its positions share an element.
    blocked: (usize, usize),
}

impl Spacing {
    /// The spacing of a layout whose strides are in units of `step` elements.
    #[inline]
    pub(crate) fn new(layout: &Layout, step: isize, blocked: (usize, usize)) -> Self {
        let stride = |i: usize| {
            if layout.shape.get(i).is_some_and(|&len| len > 1) {
                layout.strides[i] * step
            } else {
                0
            }
        };
        Self { strides: core::array::from_fn(stride), blocked }
    }

    #[inline]
    pub(crate) fn block(&self, dimension: usize) -> usize {
        if self.blocked.0 == dimension { self.blocked.1.max(1) } else { 1 }
    }
}

/// One of the arrays of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ArrayKind {
    Elements,
    Scales,
    Zeros,
}

impl ArrayKind {
    /// The arrays that an operand has. Packed weights hold theirs in their panels.
    #[inline]
    pub(crate) fn all_of(raw: &Raw) -> &'static [Self] {
        let arrays = raw.arrays().filter(|_| raw.packed.is_none());
        let count = arrays.map_or(1, |arrays| 2 + usize::from(arrays.zeros.is_some()));
        &[Self::Elements, Self::Scales, Self::Zeros][..count]
    }

    #[inline]
    pub(crate) fn parameters(self, raw: &Raw) -> Option<&Parameters> {
        match self {
            Self::Elements => None,
            Self::Scales => raw.arrays().map(|arrays| &arrays.scales),
            Self::Zeros => raw.arrays()?.zeros.as_ref(),
        }
    }

    /// The address that arrays count from: that of the byte with the first element.
    #[inline]
    pub(crate) fn origin(self, raw: &Raw) -> *mut u8 {
        match self.parameters(raw) {
            None => raw.address(raw.layout.offset),
            Some(parameters) => {
                parameters.base.wrapping_offset(parameters.dtype.byte_of(parameters.offset))
            }
        }
    }
}

impl Strides {
    /// The strides of an array that has the same element at each position.
    #[inline(always)]
    pub(crate) fn still(dtype: Dtype) -> Self {
        Self {
            offset: 0,
            by_dim: [0; MAX_DIMS],
            block: None,
            dtype,
            format: None,
            has_no_gaps: false,
        }
    }

    /// Sets the dtype and the offset for one of an operand's arrays, and gives its spacing. The
    /// operand's form must have been checked.
    #[inline]
    pub(crate) fn start(&mut self, raw: &Raw, array: ArrayKind) -> Spacing {
        let of_parameters = |parameters: &Parameters| {
            let Sharing { layout, dimension, block } =
                raw.arrays()?.sharing(&raw.layout.shape).ok()?;
            parameters.laid_out(layout).map(|(layout, step)| {
                (
                    parameters.dtype,
                    parameters.offset,
                    Spacing::new(&layout, step, (dimension, block)),
                )
            })
        };
        let (dtype, first, spacing) = match array.parameters(raw) {
            None => (raw.dtype_read(), raw.layout.offset, Spacing::new(&raw.layout, 1, (0, 1))),
            Some(parameters) => of_parameters(parameters).expect("the form has been checked"),
        };
        self.format = raw.format;
        self.dtype = dtype;
        self.has_no_gaps =
            !IS_SMALL && array == ArrayKind::Elements && !raw.may_alias && raw.layout.has_no_gaps();
        // The origin is a byte, so a 4-bit array may start one element after it.
        self.offset = if dtype.bits() == 4 { first & 1 } else { 0 };
        spacing
    }

    /// Makes the array take a `stride` for each `block` along a dim of its own.
    #[inline]
    pub(crate) fn step_along(&mut self, dim: DimId, stride: isize, block: usize) {
        self.by_dim[dim.index()] = stride;
        if block != 1 {
            self.block = Some(Block { dim, len: block, phase: 0 });
        }
    }

    /// Makes the array take a `stride` for each `block` of a position. It gives up, and changes
    /// nothing, if strides and one block cannot say that.
    #[inline]
    pub(crate) fn follow(&mut self, position: &Linear, stride: isize, block: usize) -> Option<()> {
        let len = isize::try_from(block).ok()?;
        let mut uneven = position.terms.iter().filter(|term| len != 1 && term.1 % len != 0);
        match (uneven.next(), uneven.next()) {
            (None, _) => {}
            (Some(&(dim, slope @ (-1 | 1))), None) if self.stride(dim) == 0 => {
                let within = position.offset.rem_euclid(len) as usize;
                self.block = Some(Block {
                    dim,
                    len: block,
                    phase: if slope < 0 { block - 1 - within } else { within },
                });
            }
            _ => return None,
        }
        // Outside, an offset is never used, and may be anything.
        let steps = |count: isize| if len == 1 { count } else { count.div_euclid(len) };
        self.offset = self.offset.wrapping_add(steps(position.offset).wrapping_mul(stride));
        for &(dim, slope) in position.terms.iter() {
            let slope = if slope.abs() == 1 { slope } else { steps(slope) };
            self.by_dim[dim.index()] = self.stride(dim).wrapping_add(slope.wrapping_mul(stride));
        }
        Some(())
    }

    #[inline(always)]
    pub(crate) fn stride(&self, dim: DimId) -> isize {
        self.by_dim[dim.index()]
    }

    #[inline(always)]
    pub(crate) fn block_on(&self, dim: DimId) -> Option<Block> {
        self.block.filter(|block| block.dim == dim)
    }

    /// The distance from position 0 to `position` along a dim.
    #[inline(always)]
    pub(crate) fn reach(&self, dim: DimId, position: usize) -> isize {
        let steps =
            self.block_on(dim).map_or(position, |block| (position + block.phase) / block.len);
        (steps as isize).wrapping_mul(self.stride(dim))
    }

    /// The offset at a position along each dim.
    #[inline(always)]
    pub(crate) fn offset_at(&self, indices: &[usize]) -> isize {
        self.offset_along(DimSet::first(indices.len()), indices)
    }

    /// The same, if the position is 0 along all but some dims.
    #[inline(always)]
    pub(crate) fn offset_along(&self, dims: DimSet, indices: &[usize]) -> isize {
        let mut offset = self.offset;
        for dim in dims.members() {
            offset =
                offset.wrapping_add(self.stride(dim).wrapping_mul(indices[dim.index()] as isize));
        }
        match self.block.and_then(|block| Some((block.dim, *indices.get(block.dim.index())?))) {
            Some((dim, index)) => offset
                .wrapping_sub(self.stride(dim).wrapping_mul(index as isize))
                .wrapping_add(self.reach(dim, index)),
            None => offset,
        }
    }

    /// Whether the array goes on along `outer` as it would along a longer `inner`.
    #[inline]
    pub(crate) fn continues(&self, outer: DimId, inner: DimId, inner_len: usize) -> bool {
        let steps = match self.block {
            Some(Block { dim, .. }) if dim == outer => None,
            Some(Block { dim, len, phase }) if dim == inner => {
                (phase == 0 && inner_len.is_multiple_of(len)).then(|| inner_len / len)
            }
            _ => Some(inner_len),
        };
        steps.and_then(|steps| self.stride(inner).checked_mul(steps as isize))
            == Some(self.stride(outer))
    }

    /// The step from each position of a loop to the next, if it is the same throughout.
    #[inline(never)]
    pub(crate) fn step(&self, nest: Nest<'_>, id: LoopId) -> Option<isize> {
        let dims = &*nest.loops[id].dims;
        let Some(&last) = dims.last() else { return Some(0) };
        let is_even = dims.len() == 1 || self.continues_through(dims, nest.lens);
        (is_even && self.block_on(last).is_none()).then(|| self.stride(last))
    }

    /// The lines of a loop, if the steps are even within each, and from each to the next.
    #[inline]
    pub(crate) fn lines(&self, nest: Nest<'_>, id: LoopId) -> Option<LineSteps> {
        if let Some(step) = self.step(nest, id) {
            return Some(LineSteps { step, len: nest.loops[id].len, gap: 0 });
        }
        let dims = &*nest.loops[id].dims;
        let is_even = |dims: &[DimId]| self.continues_through(dims, nest.lens);
        let mut splits = (1..dims.len()).map(|place| dims.split_at(place));
        let (outer, inner) = splits.find(|(outer, inner)| is_even(outer) && is_even(inner))?;
        let (line_step, step) = (self.stride(*outer.last()?), self.stride(*inner.last()?));
        let len: usize = inner.iter().map(|dim| nest.lens[dim.index()]).product();
        let gap = line_step.checked_sub(step.checked_mul(len as isize)?)?;
        self.block.is_none().then_some(LineSteps { step, len, gap })
    }

    #[inline(never)]
    fn continues_through(&self, dims: &[DimId], lens: &[usize]) -> bool {
        dims.windows(2).all(|pair| self.continues(pair[0], pair[1], lens[pair[1].index()]))
    }
}
