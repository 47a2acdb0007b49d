//! The operands of a `dot`, seen as matrices whose lines run along `k`.
//!
//! A line is a row of the values or a column of the weights. Neighbours along `k` that share a
//! scale and a zero point are a *group*.

use super::fill;
use super::panel::PANEL;
use super::weights::Weights;
use crate::layout::Layout;
use crate::operand::Raw;
use crate::operand::quantized::Parameters;
use crate::plan::nest::{Block, MAX_LOOPS, Nest, Role, Walk};
use crate::routines::{copy::Grid, widen};
use crate::{Backend, Dtype, Error, Granularity};
use core::ops::Range;

/// The two operands of a `dot`.
pub(super) struct Product<'a> {
    pub(super) values: Factor<'a>,
    pub(super) weights: Factor<'a>,
}

impl Product<'_> {
    pub(super) fn is_integer(&self) -> bool {
        self.values.matrix.is_integer() && self.weights.matrix.is_integer()
    }
}

/// How an operand's scales vary along `k`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Variation {
    Constant,
    Blocks(usize),
    /// Per axis along `k`, or blocked along another axis.
    Elements,
}

/// An operand that walks through a nest.
pub(super) struct Factor<'a> {
    /// Its steps along `k`. Offsets and the steps from line to line come from the nest.
    pub(super) matrix: Matrix<'a>,
    pub(super) variation: Variation,
    /// Its places in the nest. Packed weights have one walk, whose offsets are column numbers.
    pub(super) walks: Range<usize>,
}

/// An operand at one position of the outer loops. The rows of its grids are lines.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    pub(super) dtype: Dtype,
    pub(super) codes: Grid,
    /// The length of `k`.
    pub(super) depth: usize,
    /// The length of a group: at least 1, and at most `depth` unless that is 0.
    pub(super) group: usize,
    pub(super) packed: Option<&'a Weights>,
    scales: Option<Table>,
    zeros: Option<Table>,
    /// Used where there is no table.
    scale: f32,
    zero: i32,
}

/// A parameter for each group of each line, or of each block of lines.
#[derive(Clone, Copy)]
struct Table {
    dtype: Dtype,
    grid: Grid,
    block: Option<Block>,
}

/// Scales and zero points, widened, with those of neighbouring lines side by side.
#[derive(Clone, Copy)]
pub(super) struct Planes {
    pub(super) scales: *mut f32,
    pub(super) zeros: *mut i32,
    /// The elements from group to group, or 0 where all groups share one row.
    pub(super) scale_step: usize,
    pub(super) zero_step: usize,
}

impl Planes {
    /// The planes from a group onward.
    #[inline(always)]
    pub(super) fn skip(self, groups: usize) -> Self {
        Self {
            scales: self.scales.wrapping_add(groups * self.scale_step),
            zeros: self.zeros.wrapping_add(groups * self.zero_step),
            ..self
        }
    }
}

impl<'a> Factor<'a> {
    /// The most walks that an operand adds to a nest.
    pub(super) const WALKS: usize = 3;

    /// Adds an operand's walks to a nest. `loop_of` gives the loop of each dimension but `k`.
    ///
    /// # Safety
    /// The operand must have been checked, and stay alive for `'a`.
    pub(super) unsafe fn new(
        raw: &Raw,
        k: usize,
        nest: &mut Nest,
        loop_of: &dyn Fn(usize) -> usize,
    ) -> Result<Self, Error> {
        let (shape, first) = (&raw.layout.shape, nest.walks.len());
        // SAFETY: the operand borrows its weights.
        let packed = raw.packed.map(|weights| unsafe { &*weights });
        if let Some(&Weights { axis, .. }) = packed {
            ensure!(
                axis == k,
                Axis,
                "it is packed along axis {}, but summed along axis {}",
                axis,
                k
            );
        }
        let tabled = raw.quant.filter(|quant| quant.scales.is_some());
        let along = tabled.map(|quant| quant.parameter_layout(shape)).transpose()?;
        let is_blocked = tabled.is_some_and(|quant| quant.granularity == Granularity::Blocked);
        let variation = match &along {
            Some(along) if along.axis == k && is_blocked => Variation::Blocks(along.block),
            Some(along) if along.axis == k || is_blocked => Variation::Elements,
            _ => Variation::Constant,
        };

        let mut add = |array: Parameters, layout: &Layout, blocked: Option<(usize, usize)>| {
            let Parameters { base, offset, step, dtype, .. } = array;
            let stride = |axis: usize| match layout.shape[axis] {
                0 | 1 => 0,
                _ => layout.strides[axis].wrapping_mul(step),
            };
            let mut strides = [0; MAX_LOOPS];
            for axis in (0..shape.len()).filter(|&axis| axis != k) {
                strides[loop_of(axis)] = stride(axis);
            }
            let block = blocked
                .filter(|&(axis, len)| axis != k && len > 1 && stride(axis) != 0)
                .map(|(axis, len)| Block { axis: loop_of(axis), len, phase: 0 });
            let (role, stream) = (Role::Input, u8::MAX);
            nest.walks.push(Walk { base, offset, strides, block, dtype, role, stream });
            Table { dtype, grid: Grid { base, offset, row: 0, col: stride(k) }, block: None }
        };
        let layout = packed.map_or(raw.layout, |weights| weights.column_numbers);
        let (base, dtype) = (raw.base, raw.dtype);
        let elements = Parameters { base, offset: layout.offset, step: 1, len: 0, dtype };
        let codes = add(elements, &layout, None).grid;
        let [scales, zeros] = match (tabled, &along, packed) {
            (Some(quant), Some(along), None) => [quant.scales, quant.zeros].map(|array| {
                array.map(|array| add(array, &along.layout, Some((along.axis, along.block))))
            }),
            _ => [None; 2],
        };

        let depth = shape[k];
        let group = match variation {
            Variation::Constant => depth,
            Variation::Blocks(len) => len.min(depth),
            Variation::Elements => 1,
        };
        let (scale, zero) = raw.quant.map_or((1.0, 0), |quant| (quant.scale, quant.zero));
        let group = group.max(1);
        let matrix = Matrix { dtype, codes, depth, group, packed, scales, zeros, scale, zero };
        Ok(Self { matrix, variation, walks: first..nest.walks.len() })
    }

    /// The matrix whose line 0 is at a position, and whose lines follow the loop `lines`.
    pub(super) fn at(&self, nest: &Nest, at: &[usize; MAX_LOOPS], lines: usize) -> Matrix<'a> {
        let place = |grid: &mut Grid, walk: &Walk| {
            let reaches = (0..nest.lens.len()).map(|axis| walk.reach(axis, at[axis]));
            (grid.offset, grid.row) = (walk.offset + reaches.sum::<isize>(), walk.strides[lines]);
        };
        let (mut matrix, walks) = (self.matrix, &nest.walks[self.walks.clone()]);
        place(&mut matrix.codes, &walks[0]);
        for (table, walk) in matrix.scales.iter_mut().chain(&mut matrix.zeros).zip(&walks[1..]) {
            place(&mut table.grid, walk);
            table.block = walk
                .block_on(lines)
                .map(|block| Block { phase: (block.phase + at[lines]) % block.len, ..block });
        }
        matrix
    }
}

impl Matrix<'_> {
    pub(super) fn is_integer(&self) -> bool {
        self.dtype.int_range().is_some()
    }

    /// Whether any zero point may be other than `zero`.
    pub(super) fn has_zeros_but(&self, zero: i32) -> bool {
        self.zeros.is_some() || self.zero != zero
    }

    /// How many of `groups` groups have scales of their own, and how many have zero points.
    pub(super) fn plane_rows(&self, groups: usize) -> [usize; 2] {
        let varies = |table: Option<Table>| table.is_some() && self.group < self.depth;
        [self.scales, self.zeros].map(|table| if varies(table) { groups } else { 1 })
    }

    /// Moves line 0 of packed weights back to the start of its panel, and says how far.
    pub(super) fn back_to_panel(&mut self) -> usize {
        let lanes = self.packed.map_or(0, |_| self.codes.offset as usize % PANEL);
        self.codes.offset -= lanes as isize;
        lanes
    }

    /// Writes the parameters of some lines and groups to `to`, with `bias` added to zero points.
    ///
    /// # Safety
    /// The lines and groups must exist, and `to` must have room for [`plane_rows`](Self::plane_rows)
    /// rows of `pitch`, which all of them fill. The matrix must not be packed.
    pub(super) unsafe fn planes(
        &self,
        backend: Backend,
        lines: Range<usize>,
        groups: Range<usize>,
        bias: i32,
        to: (*mut f32, *mut i32),
        pitch: usize,
    ) -> Planes {
        let groups = if self.group < self.depth { groups } else { 0..1 };
        let [scale_rows, zero_rows] = self.plane_rows(groups.len());
        // SAFETY: the contract is the same.
        unsafe {
            if self.scales.is_none() || lines.len() < pitch {
                fill(to.0, scale_rows * pitch, self.scale);
            }
            if self.zeros.is_none() || lines.len() < pitch {
                fill(to.1, zero_rows * pitch, self.zero);
            }
            if let Some(scales) = self.scales {
                scales.gather(backend, &lines, &groups, Grid::rows(to.0, pitch));
            }
            if let Some(zeros) = self.zeros {
                zeros.gather(backend, &lines, &groups, Grid::rows(to.1, pitch));
            }
            (0..zero_rows * pitch).for_each(|i| *to.1.add(i) += bias);
        }
        let step = |rows: usize| if rows > 1 { pitch } else { 0 };
        Planes {
            scales: to.0,
            zeros: to.1,
            scale_step: step(scale_rows),
            zero_step: step(zero_rows),
        }
    }
}

impl Table {
    /// Widens parameters into a grid whose rows are groups.
    unsafe fn gather(
        &self,
        backend: Backend,
        lines: &Range<usize>,
        groups: &Range<usize>,
        to: Grid,
    ) {
        let mut line = lines.start;
        while line < lines.end {
            let (row, run, stride) = match self.block {
                Some(Block { len, phase, .. }) => {
                    ((line + phase) / len, len - (line + phase) % len, 0)
                }
                None => (line, usize::MAX, self.grid.row),
            };
            let run = run.min(lines.end - line);
            let from = Grid { row: stride, ..self.grid.from(row, groups.start) }.transposed();
            let to = to.from(0, line - lines.start);
            // SAFETY: the caller vouches for the lines and groups on both sides.
            unsafe { widen::gather(backend, self.dtype, from, to, groups.len(), run) };
            line += run;
        }
    }
}
