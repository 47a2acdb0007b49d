//! Runs a scan whose step is elementwise, for the present range of its axis.

use super::lanes::{Lanes, Pointers, each_position, run_steps, streamed_operands};
use super::stages::Runner;
use crate::plan::budgets::L1_ELEMENTS;
use crate::tile::{LaneLayout, Pointer, SerialTile};
use crate::types::pipeline::Unit;
use crate::types::program::{AxisId, AxisSet, MAX_OPERANDS};
use arrayvec::ArrayVec;

/// The fewest steps that a group of dense lanes takes before the next group does. With long rows each step is a
/// stream of its own in each array, and prefetchers follow only a few dozen.
const LEAST_STEPS_AT_ONCE: usize = 4;

impl Runner<'_> {
    #[inline(never)]
    pub(super) fn scan(&self, axis: AxisId, summed: Option<AxisId>, unit: Unit) {
        let machine = self.call.machine.stages[unit.machine];
        let program = machine.program;
        // The parts of the state, the terms, the parts of the next state, and any readout.
        let arrays = unit.uses.iter().map(|&(slot, when)| self.array(slot, when, AxisSet(0)));
        let arrays: ArrayVec<_, MAX_OPERANDS> = arrays.collect();
        let mut outer = self.extents(arrays[0].axes);
        outer.retain(|&mut (own, _)| own != axis && Some(own) != summed);
        let lanes = Lanes::take(&mut outer, &arrays);
        let count = self.ranges[axis.index()].len();
        if count == 0 || lanes.len == 0 {
            return;
        }
        // The steps of a tile should stay in the first-level cache while its groups of lanes pass over them.
        let at_once = match lanes.layout {
            LaneLayout::Dense => (L1_ELEMENTS / lanes.len).max(LEAST_STEPS_AT_ONCE),
            _ => count,
        };
        let (numbers, parts) =
            (self.numbers(machine), program.outputs() - usize::from(summed.is_some()));
        let streamed = streamed_operands(machine).map(|operand| &arrays[operand]);
        let summed_strides: ArrayVec<_, { 2 * MAX_OPERANDS }> =
            streamed.map(|array| array.raw.dtype.byte_of(array.stride(summed))).collect();
        let tile = SerialTile {
            summed_len: summed.map_or(0, |summed| self.binding.len(summed)),
            summed_strides: &summed_strides,
            ..lanes.tile(0, &numbers)
        };
        let mut pointers = Pointers::new();
        pointers.extend(streamed_operands(machine).map(|_| Pointer::UNUSED));
        each_position(&outer, |at| {
            for first in (0..count).step_by(at_once) {
                for (operand, pointer) in streamed_operands(machine).zip(&mut pointers) {
                    // After the first step, the state is the result of the step before.
                    let (array, row) = match operand < parts && first > 0 {
                        true => (&arrays[program.inputs + operand], first - 1),
                        false => (&arrays[operand], first),
                    };
                    pointer.data = array.cursor(at, Some(axis), lanes.axis).in_row(row);
                }
                let tile = SerialTile { rows: at_once.min(count - first), ..tile };
                // SAFETY: each array has the present ranges, and the storage that the step was compiled for.
                unsafe { run_steps(machine, self.call.cpu, &pointers, &tile) }
            }
        });
    }
}
