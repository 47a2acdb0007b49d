//! The short way for the commonest call: dense operands of one shape, quantized per tensor.
//!
//! It finds no faults. A call that is anything else, a bad one included, goes the long way.

use super::check::{is_code, is_usable};
use super::{number, streaming, table};
use crate::operand::{Dense, options::Options};
use crate::pool::parts_for;
use crate::program::{Code, MAX_ATTRIBUTES, MAX_STREAMS, Program, Slot, Stream, TileFn};
use crate::routines::copy::{Grid, copy};
use crate::simd::CHUNK;
use crate::tile::{Cursor, Port};
use crate::{Backend, Dtype};
use core::mem::MaybeUninit;

/// Runs a call and returns true, or returns false having written nothing.
///
/// # Safety
/// As [`call`](super::call).
pub unsafe fn try_dense(
    program: &'static Program,
    code: &'static Code,
    operands: &[Dense<'_>],
    attributes: &[f64],
    options: &Options<'_>,
) -> bool {
    let output = &operands[program.inputs];
    let suits = |(i, operand): (usize, &Dense<'_>)| {
        let takes_place = || {
            i == program.inputs
                || i < program.inputs
                    && (!output.may_alias
                        || (operand.at, operand.dtype) == (output.at, output.dtype))
        };
        operand.has_shape_of(output)
            && (!operand.may_alias || takes_place())
            && is_usable(operand.scale)
            && (operand.zero == 0 || is_code(operand.dtype, operand.zero))
    };
    let storage = |operand: &Dense<'_>| (operand.dtype, operand.scale, operand.zero);
    let may_move_bits = program
        .copy_of
        .is_some_and(|input| storage(&operands[usize::from(input)]) == storage(output));
    let is_plain_call = program.is_simple
        && options.arrangement.is_none()
        && parts_for(options.pool, output.elements) == 1;
    if !is_plain_call || may_move_bits || !operands.iter().enumerate().all(suits) {
        return false;
    }
    let Some(backend) = options.backend.map_or_else(Backend::remembered, |backend| {
        Some(backend).filter(|backend| backend.is_available())
    }) else {
        return false;
    };

    let mut ports = [const { MaybeUninit::<Port>::uninit() }; MAX_STREAMS + MAX_ATTRIBUTES];
    let mut numbers = [const { MaybeUninit::<[u8; 8]>::uninit() }; MAX_STREAMS + MAX_ATTRIBUTES];
    let (slots, tile) = (program.stages[0].ports, code.stages[0][backend.slot()]);
    for ((port, own_number), &slot) in ports.iter_mut().zip(&mut numbers).zip(slots) {
        port.write(match (slot, operand_of(program, slot)) {
            (_, Some(i)) => {
                let Dense { at, dtype, scale, zero, ties_away, .. } = &operands[i];
                let data = Cursor { at: *at, row: 0, chunk: (dtype.bits() * CHUNK / 8) as isize };
                Port {
                    data,
                    scale: Cursor::fixed(scale),
                    zero: Cursor::fixed(zero),
                    varies: false,
                    ties_away: *ties_away,
                }
            }
            (Slot::Attribute(i), _) => Port::plain(Cursor::fixed(
                own_number.write(number(code, attributes[usize::from(i)])),
            )),
            _ => unreachable!("a simple program has only operands and attributes"),
        });
    }
    // SAFETY: a port was written for each slot. Each covers its operand's elements.
    unsafe {
        let ports = core::slice::from_raw_parts_mut(ports.as_mut_ptr().cast::<Port>(), slots.len());
        let row = Row { program, backend, tile, operands, len: output.elements };
        if row.len < table::WORTH_IT || !row.try_long(ports) {
            tile(ports, 1, row.len / CHUNK);
        }
        if !row.len.is_multiple_of(CHUNK) {
            row.run_tail(ports);
        }
    }
    true
}

#[inline]
pub(super) fn operand_of(program: &Program, slot: Slot) -> Option<usize> {
    let Slot::Stream(stream) = slot else { return None };
    let Stream::Operand(operand, _) = program.streams[usize::from(stream)] else { return None };
    Some(usize::from(operand))
}

struct Row<'a> {
    program: &'static Program,
    backend: Backend,
    tile: TileFn,
    operands: &'a [Dense<'a>],
    len: usize,
}

impl Row<'_> {
    fn dtype_of(&self, port: usize) -> Option<Dtype> {
        operand_of(self.program, self.program.stages[0].ports[port]).map(|i| self.operands[i].dtype)
    }

    /// Runs the whole chunks in a way that pays only for long rows, or returns false.
    #[inline(never)]
    unsafe fn try_long(&self, ports: &mut [Port]) -> bool {
        let [output] = &self.operands[self.program.inputs..] else { return false };
        let (backend, chunks) = (self.backend, self.len / CHUNK);
        // SAFETY: the ports cover the row, and the one output is the last.
        unsafe {
            if let Some(tables) =
                &table::Tables::new(backend, self.tile, ports, &|port| self.dtype_of(port), 1)
            {
                tables.run(backend, ports, 1, chunks);
            } else if output.dtype.bytes_for(self.len) >= streaming::WORTH_IT && !output.may_alias {
                streaming::run(backend, self.tile, ports, chunks);
            } else {
                return false;
            }
        }
        true
    }

    /// Runs the last, partial chunk on copies.
    #[inline(never)]
    unsafe fn run_tail(&self, ports: &mut [Port]) {
        let (program, len) = (self.program, self.len % CHUNK);
        let mut chunks = [const { MaybeUninit::<[u64; CHUNK]>::uninit() }; MAX_STREAMS];
        let chunks = chunks.as_mut_ptr().cast::<[u64; CHUNK]>();
        let used = || {
            program.stages[0]
                .ports
                .iter()
                .enumerate()
                .filter_map(|(port, &slot)| Some((port, operand_of(program, slot)?)))
        };
        let tail = |i: usize| Grid::rows(self.operands[i].at, len).from(0, self.len - len);
        // SAFETY: each operand has a zeroed chunk of its own, and its tail is within it.
        unsafe {
            for (port, i) in used() {
                chunks.add(i).write([0; CHUNK]);
                ports[port].data = Cursor::fixed(chunks.add(i));
                if i < program.inputs {
                    copy(
                        self.backend,
                        self.operands[i].dtype,
                        tail(i),
                        Grid::rows(chunks.add(i), len),
                        1,
                        len,
                    );
                }
            }
            (self.tile)(ports, 1, 1);
            for (_, i) in used().filter(|(_, i)| *i >= program.inputs) {
                copy(
                    self.backend,
                    self.operands[i].dtype,
                    Grid::rows(chunks.add(i), len),
                    tail(i),
                    1,
                    len,
                );
            }
        }
    }
}
