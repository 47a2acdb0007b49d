//! Runs the plan of one dense row. It is inlined into each call, whose types settle most of it.

use super::pool::parts_for;
use super::strategy::Shortcut;
use super::{Machine, Options};
use crate::plan::MapStrategy;
use crate::plan::dense::Row;
use crate::simd::CHUNK;
use crate::tile::{Cursor, Pointer, Tile};
use crate::types::Cpu;
use crate::types::operand::Dense;
use crate::types::program::MAX_OPERANDS;
use core::mem::MaybeUninit;

/// Runs a call of a simple program and returns true, or returns false having written nothing.
///
/// # Safety
/// The operands must be alive, and of the storages that `machine` was compiled for. Outputs must be
/// writable, and apart from all others unless both say that they may alias.
#[inline(always)]
pub unsafe fn try_dense(
    machine: &'static Machine,
    operands: &[Dense<'_>],
    numbers: &[f64],
    options: Options<'_>,
) -> bool {
    let Some(Row { len, strategy }) = Row::plan(machine.program, operands) else { return false };
    let Some(cpu) = Cpu::at_hand(options.backend) else { return false };
    if options.pool.is_some_and(|threads| parts_for(threads.pool, len) != 1) {
        return false;
    }
    let mut pointers = [const { MaybeUninit::<Pointer>::uninit() }; MAX_OPERANDS];
    for (pointer, &Dense { at, dtype, scale, zero, ties_away, .. }) in
        pointers.iter_mut().zip(operands)
    {
        let data = Cursor { chunk: (dtype.bits() * CHUNK / 8) as isize, ..Cursor::fixed(at) };
        pointer.write(Pointer { data, scale, zero, ties_away, ..Pointer::UNUSED });
    }
    // The last chunk may overlap the one before it only if writing an element twice changes
    // nothing.
    let may_overlap = len > CHUNK
        && operands.iter().all(|operand| !operand.may_alias && operand.dtype.bits() > 4);
    let function = machine.steps[0][0][cpu.slot()];
    let tile = Tile { may_overlap, ..Tile::of_map(1, len, numbers) };
    // SAFETY: the loop above has written a pointer for each operand.
    let pointers =
        unsafe { core::slice::from_raw_parts_mut(pointers.as_mut_ptr().cast(), operands.len()) };
    // SAFETY: each pointer covers the row of its operand, which the caller vouches for.
    unsafe {
        if strategy == MapStrategy::Tile {
            function(pointers, &tile);
        } else {
            Shortcut::new(cpu, strategy).run(function, pointers, &tile);
        }
    }
    true
}
