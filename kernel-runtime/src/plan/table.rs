//! A kernel from one 8-bit input to one 8-bit output is a table of 256 entries.
//!
//! The kernel's own tile function fills the table, so no bit can differ.

use crate::program::TileFn;
use crate::simd::{CHUNK, Ramp, RoutineSimd};
use crate::tile::{Cursor, Port};
use crate::{Backend, Dtype};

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
    /// The ports of the input and of the output.
    ports: [usize; 2],
    entries: [[u8; 256]; MAX_TABLES],
    ramps: [Option<Ramp>; MAX_TABLES],
    rows: usize,
}

impl Tables {
    /// Tables for `rows` rows, if only one input and one output move along a row. `dtype` gives
    /// that of a port's operand, and the one output is the last port.
    ///
    /// # Safety
    /// `ports` must be valid for `tile` over that many rows.
    #[inline]
    pub(super) unsafe fn new(
        backend: Backend,
        tile: TileFn,
        ports: &mut [Port],
        dtype: &dyn Fn(usize) -> Option<Dtype>,
        rows: usize,
    ) -> Option<Self> {
        let mut moving = (0..ports.len()).filter(|&port| ports[port].data.chunk != 0);
        let (Some(input), Some(output), None) = (moving.next(), moving.next(), moving.next())
        else {
            return None;
        };
        if dtype(input)?.bits() != 8
            || dtype(output)?.bits() != 8
            || ports.iter().any(|port| port.varies)
        {
            return None;
        }
        let mut tables = Self {
            ports: [input, output],
            entries: [[0; 256]; MAX_TABLES],
            ramps: [None; MAX_TABLES],
            rows,
        };
        let own = tables.ports.map(|port| ports[port].data);
        ports[input].data =
            Cursor { chunk: CHUNK as isize, ..Cursor::fixed(&raw const EVERY_BYTE) };
        ports[output].data = Cursor {
            at: tables.entries[..rows].as_mut_ptr().cast(),
            row: 256,
            chunk: CHUNK as isize,
        };
        // SAFETY: the two moving ports now cover 256 bytes a row, and the others do not move.
        unsafe {
            tile(ports, rows, 256 / CHUNK);
            for (entries, ramp) in tables.entries[..rows].iter().zip(&mut tables.ramps) {
                fit_ramp(backend, entries, dtype(input) == Some(Dtype::I8), ramp);
            }
        }
        [ports[input].data, ports[output].data] = own;
        Some(tables)
    }

    /// Does what the tile function would.
    ///
    /// # Safety
    /// As for the tile function.
    pub(super) unsafe fn run(&self, backend: Backend, ports: &[Port], rows: usize, chunks: usize) {
        for row in 0..rows {
            let ([from, to], table) =
                (self.ports.map(|port| ports[port].data.in_row(row).at), row.min(self.rows - 1));
            // SAFETY: both ports cover the chunks, which are dense.
            unsafe {
                look_up(backend, &self.entries[table], self.ramps[table].as_ref(), from, to, chunks)
            }
        }
    }
}

dispatch!(unsafe fn fit_ramp(table: &[u8; 256], is_signed: bool, ramp: &mut Option<Ramp>) = fit_ramp_with[];);
dispatch!(unsafe fn look_up(table: &[u8; 256], ramp: Option<&Ramp>, from: *const u8, to: *mut u8, chunks: usize) = look_up_with[];);

#[inline(always)]
unsafe fn fit_ramp_with<S: RoutineSimd>(
    _: S,
    table: &[u8; 256],
    is_signed: bool,
    ramp: &mut Option<Ramp>,
) {
    if S::PREFERS_RAMPS {
        *ramp = Ramp::fit(table, is_signed);
    }
}

#[inline(always)]
unsafe fn look_up_with<S: RoutineSimd>(
    s: S,
    table: &[u8; 256],
    ramp: Option<&Ramp>,
    from: *const u8,
    to: *mut u8,
    chunks: usize,
) {
    // SAFETY: the contract is the same.
    unsafe {
        match ramp {
            Some(ramp) if S::PREFERS_RAMPS => s.follow_ramp(ramp, from, to, chunks),
            _ => s.look_up(table, from, to, chunks),
        }
    }
}
