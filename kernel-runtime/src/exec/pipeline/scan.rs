//! Runs a scan whose step is elementwise, for the present range of its axis.

use super::lanes::{Array, Lanes, Pointers, each_position, streamed_operands};
use super::stages::Runner;
use crate::exec::Machine;
use crate::read::copy::{Grid, Move};
use crate::simd::CHUNK;
use crate::tile::{Cursor, Pointer, Tile};
use crate::types::Cpu;
use crate::types::pipeline::Unit;
use crate::types::program::{AxisId, AxisSet, MAX_OPERANDS};
use arrayvec::ArrayVec;
use core::mem::MaybeUninit;
use core::ops::Range;

/// The room for the terms that all lanes share, each as a chunk. It holds at least one step of any scan.
type Splats = MaybeUninit<[[u64; CHUNK]; MAX_OPERANDS]>;

/// The steps of one call of a scan.
struct Steps<'a> {
    cpu: Cpu,
    machine: &'static Machine,
    axis: AxisId,
    /// The parts of the state, the terms, and the parts of the next state.
    arrays: &'a [Array],
    numbers: &'a [f64],
    lanes: Lanes,
}

impl Runner<'_> {
    #[inline(never)]
    pub(super) fn scan(&self, axis: AxisId, unit: Unit) {
        let machine = self.call.machine.stages[unit.machine];
        let arrays = unit.uses.iter().map(|&(slot, when)| self.array(slot, when, AxisSet(0)));
        let arrays: ArrayVec<_, MAX_OPERANDS> = arrays.collect();
        let mut outer = self.extents(arrays[0].axes & !(1 << axis.0));
        let lanes = Lanes::take(&mut outer, &arrays, &[0, 1]);
        let count = self.ranges[axis.index()].len();
        if count == 0 || lanes.len == 0 {
            return;
        }
        let numbers = &self.numbers(machine);
        let steps = Steps { cpu: self.call.cpu, machine, axis, arrays: &arrays, numbers, lanes };
        let splatted = arrays.iter().filter(|array| steps.is_splatted(array));
        let splat_bytes = splatted.map(|array| array.raw.dtype.bytes_for(CHUNK)).sum();
        let at_once = size_of::<Splats>().checked_div(splat_bytes).unwrap_or(count);
        // The serial function carries the state itself. The tile function reads it from the results of the
        // step before, which for the first step may lie anywhere in their ring.
        let first = if lanes.are_vectors { 1 } else { count };
        let mut pointers = Pointers::new();
        pointers.extend(streamed_operands(machine).map(|_| Pointer::UNUSED));
        each_position(&outer, |at| {
            let later =
                (first..count).step_by(at_once).map(|start| start..count.min(start + at_once));
            // SAFETY: these are positions of the present ranges, and the steps are in order.
            core::iter::once(0..first)
                .chain(later)
                .for_each(|some| unsafe { steps.run(at, some, &mut pointers) });
        });
    }
}

impl Steps<'_> {
    /// Whether an array is a term that vectors of lanes share.
    fn is_splatted(&self, array: &Array) -> bool {
        self.lanes.are_vectors && array.stride(self.lanes.axis) == 0
    }

    /// # Safety
    /// `at` must be a position of the axes that are not lanes. It and the steps must be in the present ranges,
    /// and the earlier steps must have run. There must be a pointer for each stream.
    unsafe fn run(&self, at: &[(AxisId, usize)], steps: Range<usize>, pointers: &mut [Pointer]) {
        let program = self.machine.program;
        let (mut splats, mut taken) = (Splats::uninit(), 0);
        let splats = splats.as_mut_ptr().cast::<u8>();
        for (operand, Pointer { data, .. }) in streamed_operands(self.machine).zip(&mut *pointers) {
            let (array, first_row) = match operand < program.outputs() && steps.start > 0 {
                true => (&self.arrays[program.inputs + operand], steps.start - 1),
                false => (&self.arrays[operand], steps.start),
            };
            *data = array.cursor(at, Some(self.axis), self.lanes.step(array)).in_row(first_row);
            if self.is_splatted(array) {
                let (to, row_bytes) =
                    (splats.wrapping_add(taken), array.raw.dtype.bytes_for(CHUNK));
                taken += steps.len() * row_bytes;
                assert!(taken <= size_of::<Splats>());
                let from =
                    Grid { base: data.at, offset: 0, row: array.stride(Some(self.axis)), col: 0 };
                // SAFETY: the term has these steps, and the buffer has a chunk for each.
                unsafe { Move::new(from, Grid::rows(to, CHUNK), steps.len(), CHUNK) }
                    .copy(self.cpu, array.raw.dtype);
                *data = Cursor { row: row_bytes as isize, ..Cursor::fixed(to) };
            }
        }
        let tile = Tile::of_map(steps.len(), self.lanes.len, self.numbers);
        // SAFETY: each array has the storage that the step was compiled for, and a map takes its rows in order.
        unsafe { self.lanes.function(self.machine, self.cpu)(pointers, &tile) }
    }
}
