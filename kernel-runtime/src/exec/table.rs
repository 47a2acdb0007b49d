//! A map from one 8-bit stream to another is a table of 256 entries.
//!
//! The map's own tile function fills the table, so no bit can differ.

use crate::plan::dense::MAX_TABLES;
use crate::simd::{CHUNK, Ramp, RoutineSimd};
use crate::tile::{Cursor, Pointer, Tile, TileFn};
use crate::types::Cpu;

static EVERY_BYTE: [u8; 256] = {
    let mut bytes = [0; 256];
    let mut i = 0;
    while i < 256 {
        bytes[i] = i as u8;
        i += 1;
    }
    bytes
};

/// A table for each row that has parameters of its own, or one for all rows.
pub(super) struct Tables {
    entries: [[u8; 256]; MAX_TABLES],
    /// For each table, any arithmetic that gives its entries, on backends where that is faster.
    ramps: [Option<Ramp>; MAX_TABLES],
    count: usize,
}

impl Tables {
    /// A table for each row of a tile.
    ///
    /// # Safety
    /// As for the function. Only the pointers `input` and `output` may move along a row.
    #[inline]
    pub(super) unsafe fn new(
        cpu: Cpu,
        function: TileFn,
        pointers: &mut [Pointer],
        tile: &Tile<'_>,
        [input, output]: [usize; 2],
        is_signed: bool,
    ) -> Self {
        let mut tables =
            Self { entries: [[0; 256]; MAX_TABLES], ramps: [None; MAX_TABLES], count: tile.rows };
        let saved = [pointers[input].data, pointers[output].data];
        let chunk = CHUNK as isize;
        pointers[input].data = Cursor { chunk, ..Cursor::fixed(&raw const EVERY_BYTE) };
        pointers[output].data =
            Cursor { row: 256, chunk, ..Cursor::fixed(tables.entries[..tile.rows].as_mut_ptr()) };
        // SAFETY: the two moving pointers now cover 256 bytes a row.
        unsafe { function(pointers, &Tile { cols: 256, ..*tile }) };
        [pointers[input].data, pointers[output].data] = saved;
        for (entries, ramp) in tables.entries[..tile.rows].iter().zip(&mut tables.ramps) {
            fit_ramp(cpu, entries, is_signed, ramp);
        }
        tables
    }

    /// # Safety
    /// Both cursors must cover the rows of dense chunks.
    pub(super) unsafe fn run(&self, cpu: Cpu, cursors: [Cursor; 2], rows: usize, chunks: usize) {
        for row in 0..rows {
            let table = row.min(self.count - 1);
            let [from, to] = cursors.map(|cursor| cursor.in_row(row).at);
            // SAFETY: the caller vouches for the chunks of each row.
            let row = unsafe { Row::new(from, to, chunks) };
            look_up(cpu, &self.entries[table], self.ramps[table].as_ref(), &row);
        }
    }
}

/// A row of bytes to look up.
struct Row {
    from: *mut u8,
    to: *mut u8,
    chunks: usize,
}

impl Row {
    /// # Safety
    /// While the row is in use, `from` must be readable and `to` writable for `chunks` chunks.
    #[inline]
    unsafe fn new(from: *mut u8, to: *mut u8, chunks: usize) -> Self {
        Self { from, to, chunks }
    }
}

dispatch!(
    fn fit_ramp(table: &[u8; 256], is_signed: bool, ramp: &mut Option<Ramp>) = fit_ramp_with[];
);
dispatch!(fn look_up(table: &[u8; 256], ramp: Option<&Ramp>, row: &Row) = look_up_with[];);

#[inline(always)]
fn fit_ramp_with<S: RoutineSimd>(
    s: S,
    table: &[u8; 256],
    is_signed: bool,
    ramp: &mut Option<Ramp>,
) {
    if s.prefers_ramps() {
        *ramp = Ramp::fit(table, is_signed);
    }
}

#[inline(always)]
fn look_up_with<S: RoutineSimd>(
    s: S,
    table: &[u8; 256],
    ramp: Option<&Ramp>,
    &Row { from, to, chunks }: &Row,
) {
    // SAFETY: `Row::new` vouches for these chunks.
    unsafe {
        match ramp {
            Some(ramp) if s.prefers_ramps() => s.follow_ramp(ramp, from, to, chunks),
            _ => s.look_up(table, from, to, chunks),
        }
    }
}
