//! Runs a scan whose step is elementwise, for the present range of its axis.

use super::lanes::{Lanes, each_position, pointers};
use super::stages::Runner;
use crate::tile::Tile;
use crate::types::pipeline::Unit;
use crate::types::program::{AxisId, AxisSet, MAX_OPERANDS};
use arrayvec::ArrayVec;

impl Runner<'_> {
    #[inline(never)]
    pub(super) fn scan(&self, axis: AxisId, unit: Unit) {
        let machine = self.call.machine.stages[unit.machine];
        let (inputs, parts) = (machine.program.inputs, machine.program.outputs());
        let arrays = unit.uses.iter().map(|&(slot, when)| self.array(slot, when, AxisSet(0)));
        let arrays: ArrayVec<_, MAX_OPERANDS> = arrays.collect();
        let mut outer = self.extents(arrays[0].axes & !(1 << axis.0));
        let lanes = Lanes::take(&mut outer, &arrays);
        let steps = self.ranges[axis.index()].len();
        if steps == 0 || lanes.len == 0 {
            return;
        }
        let function = lanes.function(machine, self.call.cpu);
        let numbers = self.numbers(machine);
        each_position(&outer, |at| {
            let pointer = |operand: usize| {
                arrays[operand].pointer(at, Some(axis), lanes.step(&arrays[operand]))
            };
            // The serial function carries the state itself. The tile function reads it from the results of the
            // step before, which for the first step may lie anywhere in their ring.
            let first_steps = if lanes.are_vectors { 1 } else { steps };
            // SAFETY: each array has the present ranges, and the storage that the step was compiled for.
            unsafe {
                function(
                    &pointers(machine, pointer),
                    &Tile::of_map(first_steps, lanes.len, &numbers),
                )
            };
            if first_steps < steps {
                let later = pointers(machine, |operand| {
                    let is_state = operand < parts;
                    let mut pointer = pointer(if is_state { inputs + operand } else { operand });
                    pointer.skip((!is_state).into(), 0);
                    pointer
                });
                // SAFETY: as above. A map takes its rows in order.
                unsafe { function(&later, &Tile::of_map(steps - 1, lanes.len, &numbers)) };
            }
        });
    }
}
