//! A kernel from one 8-bit input to one 8-bit output is a table of 256 entries.
//!
//! The kernel's own tile function fills the table, so no bit can differ. Where a lookup is slow
//! and the table is a straight line, one `fma` replaces it, once that has matched on every input.

use super::Call;
use super::dense::operand_in;
use crate::codec::each_part;
use crate::program::{MAX_ATTRIBUTES, MAX_STREAMS, Slot};
use crate::simd::{CHUNK, Real, Simd};
use crate::tile::{Cursor, Port};
use crate::{Backend, Dtype};
use arrayvec::ArrayVec;

/// Fewer elements than this do not repay filling a table.
pub(super) const WORTH_IT: usize = 2048;
/// The most rows that get a table each.
pub(super) const MAX_TABLES: usize = 4;

static EVERY_BYTE: [u8; 256] = {
    let (mut bytes, mut i) = ([0; 256], 0);
    while i < 256 {
        bytes[i] = i as u8;
        i += 1;
    }
    bytes
};

pub(super) struct Tables {
    input: usize,
    output: usize,
    entries: [[u8; 256]; MAX_TABLES],
    rows: usize,
    line: Option<Line>,
}

/// `saturate(round(code * slope + intercept))`.
struct Line {
    slope: f32,
    intercept: f32,
    signed: (bool, bool),
}

impl Tables {
    /// Tables for `rows` rows, if only one input and one output move along a row.
    ///
    /// # Safety
    /// `ports` must be valid for the first stage over that many rows.
    pub(super) unsafe fn new(call: &Call<'_>, ports: &[Port], rows: usize) -> Option<Self> {
        let slots = call.program.stages[0].ports;
        let byte_dtype = |slot: Slot| {
            operand_in(call, slot).map(|(_, raw)| raw.dtype).filter(|dtype| dtype.bits() == 8)
        };
        let mut moving = (0..ports.len()).filter(|&port| ports[port].data.chunk != 0);
        let (Some(input), Some(output), None) = (moving.next(), moving.next(), moving.next())
        else {
            return None;
        };
        let dtypes = (byte_dtype(slots[input])?, byte_dtype(slots[output])?);
        if call.operands.len() != call.program.inputs + 1 || ports.iter().any(|port| port.varies) {
            return None;
        }
        let mut tables = Self { input, output, entries: [[0; 256]; MAX_TABLES], rows, line: None };
        let mut filling: ArrayVec<Port, { 2 * (MAX_STREAMS + MAX_ATTRIBUTES) }> =
            ports.iter().copied().collect();
        filling[input].data =
            Cursor { chunk: CHUNK as isize, ..Cursor::fixed(&raw const EVERY_BYTE) };
        filling[output].data = Cursor {
            at: tables.entries[..rows].as_mut_ptr().cast(),
            row: 256,
            chunk: CHUNK as isize,
        };
        // SAFETY: the two moving ports now cover 256 bytes a row, and the others do not move.
        unsafe {
            call.tile(0)(filling.as_ptr(), rows, 256 / CHUNK);
            if call.backend == Backend::Avx2 && rows == 1 {
                tables.line = Line::through(
                    call.backend,
                    &tables.entries[0],
                    [&ports[input], &ports[output]],
                    dtypes,
                );
            }
        }
        Some(tables)
    }

    /// Does what the tile function would.
    ///
    /// # Safety
    /// As for the tile function.
    pub(super) unsafe fn run(&self, backend: Backend, ports: &[Port], rows: usize, chunks: usize) {
        for row in 0..rows {
            let [from, to] = [self.input, self.output].map(|port| ports[port].data.in_row(row).at);
            // SAFETY: both ports cover the chunks, which are dense.
            unsafe {
                match &self.line {
                    Some(line) => apply_line(backend, line, from, to, chunks),
                    None => {
                        look_up(backend, &self.entries[row.min(self.rows - 1)], from, to, chunks)
                    }
                }
            }
        }
    }
}

/// Runs one row through a table, or returns false.
///
/// # Safety
/// As for the tile function.
#[inline(never)]
pub(super) unsafe fn try_run_row(call: &Call<'_>, ports: &[Port], chunks: usize) -> bool {
    // SAFETY: the contract is the same.
    unsafe {
        Tables::new(call, ports, 1)
            .map(|tables| tables.run(call.backend, ports, 1, chunks))
            .is_some()
    }
}

impl Line {
    /// The line that the parameters of the two ports suggest, if it gives every entry.
    unsafe fn through(
        backend: Backend,
        entries: &[u8; 256],
        ports: [&Port; 2],
        dtypes: (Dtype, Dtype),
    ) -> Option<Self> {
        // SAFETY: a port's parameters are readable, and are zeros if it is plain.
        let [(from_scale, from_zero), (to_scale, to_zero)] = ports.map(|port| unsafe {
            (
                f64::from(port.scale.at.cast::<f32>().read_unaligned()),
                f64::from(port.zero.at.cast::<i32>().read_unaligned()),
            )
        });
        let slope = if to_scale == 0.0 { 1.0 } else { from_scale / to_scale };
        let signed = (dtypes.0 == Dtype::I8, dtypes.1 == Dtype::I8);
        let line =
            Self { slope: slope as f32, intercept: (to_zero - from_zero * slope) as f32, signed };
        let mut results = [0; 256];
        // SAFETY: both arrays hold the chunks.
        unsafe {
            apply_line(backend, &line, EVERY_BYTE.as_ptr(), results.as_mut_ptr(), 256 / CHUNK)
        };
        (results == *entries).then_some(line)
    }
}

dispatch!(unsafe fn look_up(table: &[u8; 256], from: *const u8, to: *mut u8, chunks: usize) = look_up_with[];);
dispatch!(unsafe fn apply_line(line: &Line, from: *const u8, to: *mut u8, chunks: usize) = apply_line_with[];);

#[inline(always)]
unsafe fn look_up_with<S: Simd>(
    s: S,
    table: &[u8; 256],
    from: *const u8,
    to: *mut u8,
    chunks: usize,
) {
    // SAFETY: the contract is the same.
    unsafe { s.look_up(table, from, to, chunks) }
}

#[inline(always)]
unsafe fn apply_line_with<S: Simd>(s: S, line: &Line, from: *const u8, to: *mut u8, chunks: usize) {
    let (slope, intercept) = (s.f32(line.slope), s.f32(line.intercept));
    macro_rules! apply {
        ($from_signed:literal, $to_signed:literal) => {
            for chunk in 0..chunks {
                let mut codes = s.chunk(s.i32(0));
                // SAFETY: the caller vouches for the chunks.
                unsafe {
                    each_part!(part of S {
                        let code = s.load_ints::<8, $from_signed>(from.add(chunk * CHUNK), part);
                        codes[part] = s.round_f32(s.int_to_f32(code).fma(slope, intercept));
                    });
                    s.store_ints::<8, $to_signed>(to.add(chunk * CHUNK), codes);
                }
            }
        };
    }
    match line.signed {
        (false, false) => apply!(false, false),
        (false, true) => apply!(false, true),
        (true, false) => apply!(true, false),
        (true, true) => apply!(true, true),
    }
}
