//! The short way for the commonest call: dense operands of one shape, quantized per tensor.
//!
//! It finds no faults. A call that is anything else, a bad one included, goes the long way.

use super::check::{is_code, is_usable};
use super::{Call, table};
use crate::operand::Raw;
use crate::pool::parts_for;
use crate::program::{MAX_ATTRIBUTES, MAX_STREAMS, Slot, Stream};
use crate::routines::copy::{Grid, copy};
use crate::simd::CHUNK;
use crate::tile::{Cursor, Port};
use core::mem::MaybeUninit;

/// Runs a call of a simple program, or returns false having written nothing.
///
/// # Safety
/// As [`call`](super::call).
#[inline]
pub(super) unsafe fn try_run(call: &Call<'_>) -> bool {
    let (program, output) = (call.program, &call.operands[call.program.inputs]);
    let elements = output.layout.elements;
    let may_move_bits = program.copy_of.is_some_and(|input| {
        call.operands[usize::from(input)].dtype == output.dtype
            && !differ(&call.operands[usize::from(input)], output)
    });
    let suits = |(i, raw): (usize, &Raw)| {
        raw.layout.is_dense
            && raw.layout.shape.len() == output.layout.shape.len()
            && raw.layout.shape.iter().zip(&*output.layout.shape).all(|(a, b)| a == b)
            && raw.flaw.is_none()
            && raw.packed.is_none()
            && (raw.dtype.bits() > 4 || raw.layout.offset % 2 == 0)
            && (!raw.may_alias
                || i == program.inputs
                || i < program.inputs && takes_place(call, raw))
            && raw.quant.as_ref().is_none_or(|quant| {
                quant.scales.is_none() && is_code(raw.dtype, quant.zero) && is_usable(quant.scale)
            })
    };
    if may_move_bits
        || !call.operands.iter().enumerate().all(suits)
        || parts_for(call.pool, elements) > 1
    {
        return false;
    }

    let mut ports = [MaybeUninit::<Port>::uninit(); MAX_STREAMS + MAX_ATTRIBUTES];
    let mut numbers = [MaybeUninit::<[u8; 8]>::uninit(); MAX_STREAMS + MAX_ATTRIBUTES];
    let slots = program.stages[0].ports;
    for ((port, number), &slot) in ports.iter_mut().zip(&mut numbers).zip(slots) {
        port.write(match (slot, operand_in(call, slot)) {
            (_, Some((_, raw))) => {
                let data = Cursor {
                    at: raw.address(raw.layout.offset),
                    row: 0,
                    chunk: (raw.dtype.bits() * CHUNK / 8) as isize,
                };
                raw.port(data)
            }
            (Slot::Attribute(i), _) => Port::plain(Cursor::fixed(
                number.write(call.number(call.attributes[usize::from(i)])),
            )),
            _ => unreachable!("a simple program has only operands and attributes"),
        });
    }
    // SAFETY: a port was written for each slot. Each covers its operand's elements.
    unsafe {
        let ports = core::slice::from_raw_parts_mut(ports.as_mut_ptr().cast::<Port>(), slots.len());
        if elements < table::WORTH_IT || !table::try_run_row(call, ports, elements / CHUNK) {
            call.tile(0)(ports.as_ptr(), 1, elements / CHUNK);
        }
        if elements % CHUNK != 0 {
            run_tail(call, ports, elements);
        }
    }
    true
}

fn differ(a: &Raw, b: &Raw) -> bool {
    let parameters = |raw: &Raw| raw.quant.as_ref().map(|quant| (quant.scale, quant.zero));
    parameters(a) != parameters(b)
}

/// Whether an input that may alias is exactly the first output, or that output cannot alias.
fn takes_place(call: &Call<'_>, input: &Raw) -> bool {
    let output = &call.operands[call.program.inputs];
    !output.may_alias
        || (input.base, input.dtype, input.layout.offset)
            == (output.base, output.dtype, output.layout.offset)
}

#[inline]
pub(super) fn operand_in<'a>(call: &Call<'a>, slot: Slot) -> Option<(usize, &'a Raw)> {
    let Slot::Stream(stream) = slot else { return None };
    let Stream::Operand(i, _) = call.program.streams[usize::from(stream)] else { return None };
    Some((usize::from(i), &call.operands[usize::from(i)]))
}

/// Runs the last, partial chunk on copies.
#[inline(never)]
unsafe fn run_tail(call: &Call<'_>, ports: &mut [Port], elements: usize) {
    let (len, slots) = (elements % CHUNK, call.program.stages[0].ports);
    let mut chunks = [MaybeUninit::<[u64; CHUNK]>::uninit(); MAX_STREAMS];
    let chunks = chunks.as_mut_ptr().cast::<[u64; CHUNK]>();
    let operands = || {
        slots.iter().enumerate().filter_map(|(port, &slot)| Some((port, operand_in(call, slot)?)))
    };
    let tail = |raw: &Raw| Grid {
        base: raw.base,
        offset: raw.layout.offset + (elements - len) as isize,
        row: 0,
        col: 1,
    };
    // SAFETY: each operand has a zeroed chunk of its own, and its tail is within it.
    unsafe {
        for (port, (i, raw)) in operands() {
            chunks.add(i).write([0; CHUNK]);
            ports[port].data = Cursor::fixed(chunks.add(i));
            if i < call.program.inputs {
                copy(call.backend, raw.dtype, tail(raw), Grid::rows(chunks.add(i), len), 1, len);
            }
        }
        call.tile(0)(ports.as_ptr(), 1, 1);
        for (_, (i, raw)) in operands().filter(|(_, (i, _))| *i >= call.program.inputs) {
            copy(call.backend, raw.dtype, Grid::rows(chunks.add(i), len), tail(raw), 1, len);
        }
    }
}

impl Raw {
    /// A port with the per-tensor parameters, if there are any. It points into `self`.
    #[inline]
    pub(super) fn port(&self, data: Cursor) -> Port {
        match &self.quant {
            None => Port::plain(data),
            Some(quant) if quant.scales.is_some() => {
                Port { ties_away: quant.ties_away, ..Port::plain(data) }
            }
            Some(quant) => Port {
                data,
                scale: Cursor::fixed(&raw const quant.scale),
                zero: Cursor::fixed(&raw const quant.zero),
                varies: false,
                ties_away: quant.ties_away,
            },
        }
    }
}
