//! The loops of a call, and how each operand steps through them.
//!
//! Neighbouring axes merge when every operand steps through them evenly, so a dense
//! `[8, 3, 32, 32]` tensor is one row. A scale per channel makes it 24 rows of 1024, and blocks of
//! 32 make it 768 rows of 32. Nothing here reads an element.

use super::Call;
use super::bind::{AXES, Binding};
use crate::layout::{Layout, span};
use crate::operand::quantized::Parameters;
use crate::program::{MAX_STREAMS, Pick, Stream};
use crate::{Dtype, Error};
use arrayvec::ArrayVec;
use core::ops::Range;

/// Room for the two axes of length 1 that a driver may add.
pub(crate) const MAX_LOOPS: usize = AXES + 2;
pub(crate) const MAX_WALKS: usize = 3 * MAX_STREAMS;

/// A place in each loop.
pub(crate) type Position = [usize; MAX_LOOPS];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Input,
    Output,
    /// Offsets that stand for themselves.
    Index,
    Scale,
    Zero,
}

/// Along `axis`, a walk takes one step for each `len` positions.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) axis: usize,
    pub(crate) len: usize,
    /// How far into a block the axis starts.
    pub(crate) phase: usize,
}

/// The element of an array for each position in the loops.
#[derive(Clone, Copy)]
pub(crate) struct Walk {
    pub(crate) base: *mut u8,
    pub(crate) offset: isize,
    pub(crate) strides: [isize; MAX_LOOPS],
    pub(crate) block: Option<Block>,
    pub(crate) dtype: Dtype,
    pub(crate) role: Role,
    pub(crate) stream: u8,
}

impl Walk {
    pub(crate) fn block_on(&self, axis: usize) -> Option<Block> {
        self.block.filter(|block| block.axis == axis)
    }

    /// The distance from position 0 to `position` along an axis.
    #[inline]
    pub(crate) fn reach(&self, axis: usize, position: usize) -> isize {
        self.block_on(axis).map_or(position, |block| (position + block.phase) / block.len) as isize
            * self.strides[axis]
    }

    pub(crate) fn is_data(&self) -> bool {
        matches!(self.role, Role::Input | Role::Output)
    }
}

/// How the dimensions of a stream's operand meet the loops.
struct Placement<'a> {
    /// The axis of each loop.
    loops: &'a [u8],
    /// The axis of each dimension.
    own_axes: &'a [u8],
    picks: &'a [Pick],
}

impl Placement<'_> {
    /// Makes a walk follow a layout whose strides count `step`s. `blocked` gives a dimension, and
    /// how many positions along it share an element.
    fn lay_out(
        &self,
        walk: &mut Walk,
        layout: &Layout,
        step: isize,
        blocked: Option<(usize, usize)>,
    ) {
        for (dimension, &axis) in self.own_axes.iter().enumerate() {
            let stride = layout.strides[dimension] * step;
            if layout.shape[dimension] == 1 || stride == 0 {
                continue;
            }
            let len = blocked.filter(|&(along, _)| along == dimension).map_or(1, |(_, len)| len);
            let pick = self.picks.iter().find(|pick| pick.axis == axis);
            walk.offset += pick.map_or(0, |pick| (pick.position / len) as isize * stride);
            let place = self.loops.iter().position(|&other| other == axis);
            if let Some(axis) = place.filter(|_| pick.is_none_or(|pick| pick.mirrored)) {
                walk.strides[axis] = if pick.is_some() { -stride } else { stride };
                if len > 1 {
                    let phase = pick.map_or(0, |pick| len - 1 - pick.position % len);
                    walk.block = Some(Block { axis, len, phase });
                }
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct Nest {
    pub(crate) lens: ArrayVec<usize, MAX_LOOPS>,
    /// The axes from here on run along a row. The one before steps from row to row.
    pub(crate) inner: usize,
    /// Each stream's elements, then its scales and its zero points if they are arrays.
    pub(crate) walks: ArrayVec<Walk, MAX_WALKS>,
}

impl Nest {
    pub(crate) const fn new() -> Self {
        Self { lens: ArrayVec::new_const(), inner: 0, walks: ArrayVec::new_const() }
    }

    /// Fills an empty nest with a loop for each of `axes`, as they are numbered in the binding.
    pub(crate) fn build(
        &mut self,
        call: &Call<'_>,
        binding: &Binding,
        axes: &[u8],
    ) -> Result<(), Error> {
        self.lens.extend(axes.iter().map(|&axis| binding.len(axis)));
        self.inner = axes.len();
        for (stream, &source) in call.program.streams.iter().enumerate() {
            let (operand, picks) = match source {
                Stream::Operand(operand, picks) => (usize::from(operand), picks),
                Stream::Index(axis) => {
                    let walk = self.add(stream, Role::Index, Dtype::I32, core::ptr::null_mut(), 0);
                    for (stride, &own) in walk.strides.iter_mut().zip(axes) {
                        *stride = isize::from(own == axis);
                    }
                    continue;
                }
            };
            let raw = &call.operands[operand];
            let own_axes = &binding.axes[operand][..raw.layout.shape.len()];
            let placement = Placement { loops: axes, own_axes, picks };
            let role = if operand < call.program.inputs { Role::Input } else { Role::Output };
            let walk = self.add(stream, role, raw.dtype, raw.base, raw.layout.offset);
            placement.lay_out(walk, &raw.layout, 1, None);
            if let Some(quant) = raw.quant.as_ref().filter(|quant| quant.scales.is_some()) {
                let along = &quant.parameter_layout(&raw.layout.shape)?;
                for (parameters, role) in [(quant.scales, Role::Scale), (quant.zeros, Role::Zero)] {
                    if let Some(Parameters { base, offset, step, dtype, .. }) = parameters {
                        let walk = self.add(stream, role, dtype, base, offset);
                        placement.lay_out(
                            walk,
                            &along.layout,
                            step,
                            Some((along.axis, along.block)),
                        );
                    }
                }
            }
        }
        Ok(())
    }

    /// Adds a walk that does not move yet.
    #[inline]
    fn add(
        &mut self,
        stream: usize,
        role: Role,
        dtype: Dtype,
        base: *mut u8,
        offset: isize,
    ) -> &mut Walk {
        let (strides, stream, place) = ([0; MAX_LOOPS], stream as u8, self.walks.len());
        self.walks.push(Walk { base, offset, strides, block: None, dtype, role, stream });
        &mut self.walks[place]
    }

    /// The number of positions in some of the loops.
    pub(crate) fn volume(&self, axes: Range<usize>) -> usize {
        self.lens[axes].iter().product()
    }

    #[inline]
    pub(crate) fn row_len(&self) -> usize {
        match self.lens[self.inner..] {
            [len] => len,
            _ => self.volume(self.inner..self.lens.len()),
        }
    }

    /// The offsets that an unblocked walk covers.
    pub(crate) fn span(&self, walk: &Walk) -> Range<isize> {
        span(walk.offset, &self.lens, &walk.strides)
    }

    /// Moves the loop at `from` to `to`, shifting those between.
    pub(crate) fn move_axis(&mut self, from: usize, to: usize) {
        fn shift<T: Copy>(items: &mut [T], from: usize, to: usize) {
            (from..to).for_each(|i| items.swap(i, i + 1));
            (to..from).rev().for_each(|i| items.swap(i, i + 1));
        }
        shift(&mut self.lens, from, to);
        for walk in &mut self.walks {
            shift(&mut walk.strides, from, to);
            if let Some(Block { axis, .. }) = &mut walk.block {
                *axis = if *axis == from {
                    to
                } else {
                    *axis + usize::from((to..from).contains(axis))
                        - usize::from((from + 1..=to).contains(axis))
                };
            }
        }
    }

    /// Adds a loop that no walk moves along. `inner` is left for the caller to set.
    pub(crate) fn insert_axis(&mut self, at: usize, len: usize) {
        self.lens.push(len);
        self.walks.iter_mut().for_each(|walk| walk.strides[self.lens.len() - 1] = 0);
        self.move_axis(self.lens.len() - 1, at);
    }

    fn remove_axis(&mut self, axis: usize) {
        self.walks
            .iter_mut()
            .for_each(|walk| walk.block = walk.block.filter(|block| block.axis != axis));
        self.move_axis(axis, self.lens.len() - 1);
        self.lens.pop();
        self.inner -= usize::from(axis < self.inner);
    }

    /// Keeps a range of one loop.
    pub(crate) fn narrow(&mut self, axis: usize, range: Range<usize>) {
        self.lens[axis] = range.len();
        for walk in &mut self.walks {
            walk.offset += walk.reach(axis, range.start);
            if let Some(block) = walk.block.as_mut().filter(|block| block.axis == axis) {
                block.phase = (block.phase + range.start) % block.len;
            }
        }
    }

    /// Drops loops of length 1, orders the outer ones as the first output lies in memory, and merges.
    ///
    /// The inner loops keep their order, which is the order of sums.
    pub(crate) fn simplify(&mut self) {
        for axis in (0..self.lens.len()).rev() {
            if self.lens[axis] == 1 {
                self.remove_axis(axis);
            }
        }
        let output = self.walks.iter().position(|walk| walk.role == Role::Output).unwrap_or(0);
        for axis in 0..self.inner {
            if self.walks[output].strides[axis] < 0
                && self.walks.iter().all(|walk| walk.block_on(axis).is_none())
            {
                for walk in &mut self.walks {
                    walk.offset += walk.reach(axis, self.lens[axis] - 1);
                    walk.strides[axis] = -walk.strides[axis];
                }
            }
            let size = |axis: usize| self.walks[output].strides[axis].unsigned_abs();
            if let Some(to) = (0..axis).find(|&other| size(other) < size(axis)) {
                self.move_axis(axis, to);
            }
        }
        for axis in (1..self.lens.len()).rev() {
            let is_even = |walk: &Walk| {
                walk.strides[axis].checked_mul(self.lens[axis] as isize)
                    == Some(walk.strides[axis - 1])
                    && walk.block.is_none_or(|block| block.axis != axis && block.axis != axis - 1)
            };
            if axis != self.inner && self.walks.iter().all(is_even) {
                self.lens[axis] *= self.lens[axis - 1];
                self.remove_axis(axis - 1);
            }
        }
    }

    /// Calls `run` with nests that together cover this one, in which outer loops that have blocks
    /// of one length have become a loop over blocks and a loop within them.
    pub(crate) fn split_blocks(&mut self, run: &mut dyn FnMut(&mut Self)) {
        let agree = |block: &Block| {
            self.walks
                .iter()
                .filter_map(|walk| walk.block_on(block.axis))
                .all(|other| (other.len, other.phase) == (block.len, 0))
        };
        let mut blocks = self.walks.iter().filter_map(|walk| walk.block);
        let found =
            blocks.find(|block| block.axis < self.inner && self.lens.len() < AXES && agree(block));
        let Some(Block { axis, len, .. }) = found else { return run(self) };
        let (count, total) = (self.lens[axis] / len, self.lens[axis]);
        if count > 0 && total % len != 0 {
            self.split_short_block(axis, count * len..total, run);
        }
        self.lens[axis] = count.max(1);
        self.insert_axis(axis + 1, len.min(total));
        self.inner += 1;
        for walk in &mut self.walks {
            if walk.block.take_if(|block| block.axis == axis).is_none() {
                walk.strides[axis + 1] = walk.strides[axis];
                walk.strides[axis] = walk.strides[axis].wrapping_mul(len.min(total) as isize);
            }
        }
        self.split_blocks(run);
    }

    #[inline(never)]
    fn split_short_block(&self, axis: usize, range: Range<usize>, run: &mut dyn FnMut(&mut Self)) {
        let mut last = self.clone();
        last.narrow(axis, range);
        last.split_blocks(run);
    }

    /// The outer loop along which some operand is dense, though it is not along `axis`.
    pub(crate) fn crosswise_axis(&self, axis: usize) -> Option<usize> {
        let mut strided =
            self.walks.iter().filter(|walk| walk.is_data() && walk.strides[axis].abs() > 1);
        strided.find_map(|walk| (0..self.inner).find(|&other| walk.strides[other].abs() == 1))
    }

    /// Calls `visit` with each position in the loops before `end`.
    pub(crate) fn each_position(&self, end: usize, mut visit: impl FnMut(&Position)) {
        let mut position = [0; MAX_LOOPS];
        loop {
            visit(&position);
            let Some(axis) = (0..end).rfind(|&axis| position[axis] + 1 < self.lens[axis]) else {
                return;
            };
            position[axis] += 1;
            position[axis + 1..end].fill(0);
        }
    }
}
