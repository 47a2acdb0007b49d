//! Finds the extremes of 8-bit codes without decoding them, where only a map to 8 bits follows.
//!
//! This is the fast path of a quantized max pool. A positive scale keeps the order of codes, so the
//! extreme of the codes is the code of the extreme. Each code gets a *rank*, an unsigned byte that
//! is greatest for the code that wins. The map's own tile function then fills a table from ranks to
//! outputs.

use super::executor::Executor;
use crate::plan::instruction::TileCall;
use crate::simd::{CHUNK, RoutineSimd};
use crate::tile::{Cursor, Pointer, Tile};
use crate::types::Dtype;
use crate::types::program::Reduction;
use crate::types::scratch::IS_SMALL;

/// The number of 8-bit codes.
const CODES: usize = 256;
/// The fewest columns that are compared as codes: those of the shortest block.
const LEAST_COLS: usize = 8;
/// The rows that take each tap together where none is masked, and so share the cost of the loop.
const ROWS_TOGETHER: usize = 4;

/// How codes become ranks, and ranks become outputs.
pub(super) struct Ranked {
    /// A code XOR this is its rank.
    code_to_rank: u8,
    /// The output for each rank.
    table: [u8; CODES],
    /// A rank XOR this is its output, if the table is no more than that.
    rank_to_output: Option<u8>,
}

/// A tile of a reduction across rows, whose masks do not change along a row.
struct CodeTile<'a> {
    ranked: &'a Ranked,
    terms: &'a Pointer,
    output: &'a Pointer,
    /// The rows, the columns and the taps.
    extent: [usize; 3],
}

impl<'a> CodeTile<'a> {
    /// # Safety
    /// For all of `extent`, `terms` must have masks, tap offsets, and dense bytes at each tap that
    /// is inside. `output` must be writable for as many dense bytes.
    #[inline]
    unsafe fn new(
        ranked: &'a Ranked,
        [terms, output]: [&'a Pointer; 2],
        extent: [usize; 3],
    ) -> Self {
        Self { ranked, terms, output, extent }
    }
}

impl Executor<'_> {
    /// Does the work of a reduction and a map for the present tile on codes, and says whether it could.
    #[inline(never)]
    pub(super) fn compare_codes(&mut self, reduction: &TileCall, map: &TileCall) -> bool {
        let tiling = self.plan.tiling(self.call.request.program.steps[reduction.step].frame);
        let extent @ [_, cols, _] = self.extent_of(tiling);
        self.point(reduction.operands);
        self.point(map.operands);
        if self.ranked.is_none() {
            self.ranked = Some(self.rank_codes(reduction, map));
        }
        let Some(Some(ranked)) = self.ranked.as_ref().filter(|_| cols >= LEAST_COLS) else {
            return false;
        };
        let pointers = [reduction.operands.start, map.operands.end - 1]
            .map(|operand| &self.pointers[self.plan.operands[usize::from(operand)].stream.index()]);
        // SAFETY: both pointers have just been set, and validation has shown that they cover the
        // tile. `can_compare_codes` has found them to be dense bytes with no lookup.
        let tile = unsafe { CodeTile::new(ranked, pointers, extent) };
        find_extremes(self.call.cpu, &tile);
        true
    }

    /// What the map makes of each code, unless the parameters do not keep the order of codes.
    fn rank_codes(&mut self, reduction: &TileCall, map: &TileCall) -> Option<Ranked> {
        let codes = &self.plan.operands[usize::from(reduction.operands.start)];
        let [result, output] = [map.operands.start, map.operands.end - 1]
            .map(|operand| self.plan.operands[usize::from(operand)].stream);
        let kind = self.call.request.program.steps[reduction.step].folds()[0].kind;
        let Pointer { scale, zero, .. } = self.pointers[codes.stream.index()];
        let is_signed = codes.dtype == Dtype::I8;
        // Flipping the sign bit sorts signed codes as unsigned, and flipping all bits reverses
        // them.
        let sign_flip = if is_signed { 0x80 } else { 0 };
        let code_to_rank = if kind == Reduction::Min { !sign_flip } else { sign_flip };
        let identity = if kind == Reduction::Min { f32::INFINITY } else { f32::NEG_INFINITY };
        let number_of_rank = |rank: usize| {
            let Ok(rank) = u8::try_from(rank) else { return identity };
            let code = rank ^ code_to_rank;
            let code = if is_signed { i32::from(code as i8) } else { code.into() };
            (code - zero) as f32 * scale
        };
        // One more chunk shows what the map makes of a position outside.
        let numbers: [f32; CODES + CHUNK] = core::array::from_fn(number_of_rank);
        let mut entries = [0_u8; CODES + CHUNK];
        let saved = [result, output].map(|stream| self.pointers[stream.index()].data);
        self.pointers[result.index()].data = Cursor {
            chunk: size_of::<[f32; CHUNK]>() as isize,
            ..Cursor::fixed(&raw const numbers)
        };
        self.pointers[output.index()].data =
            Cursor { chunk: CHUNK as isize, ..Cursor::fixed(&raw mut entries) };
        let tile = Tile::of_map(1, numbers.len(), self.plan.numbers);
        // SAFETY: the map has these two streams, whose pointers now cover the row.
        unsafe { self.call.machine.steps[1][0][self.call.cpu.slot()](self.pointers, &tile) };
        [self.pointers[result.index()].data, self.pointers[output.index()].data] = saved;

        let table: [u8; CODES] = core::array::from_fn(|rank| entries[rank]);
        let is_flip =
            (0..=255).zip(table).fold(true, |all, (rank, entry)| all & (entry == rank ^ table[0]));
        // A position outside counts as the lowest rank, so the two must give the same output.
        (scale > 0.0 && scale.is_finite() && entries[CODES] == table[0]).then(|| Ranked {
            code_to_rank,
            table,
            rank_to_output: is_flip.then_some(table[0]),
        })
    }
}

dispatch!(fn find_extremes(tile: &CodeTile<'_>) = find_extremes_with[];);

#[inline(always)]
fn find_extremes_with<S: RoutineSimd>(s: S, tile: &CodeTile<'_>) {
    match tile.extent[1] {
        _ if IS_SMALL => in_blocks::<S, LEAST_COLS>(s, tile),
        64.. => in_blocks::<S, 64>(s, tile),
        32.. => in_blocks::<S, 32>(s, tile),
        16.. => in_blocks::<S, 16>(s, tile),
        _ => in_blocks::<S, LEAST_COLS>(s, tile),
    }
}

/// Reduces `LEN` columns at a time, of several rows where they are inside throughout.
#[inline(always)]
fn in_blocks<S: RoutineSimd, const LEN: usize>(s: S, tile: &CodeTile<'_>) {
    let [rows, cols, _] = tile.extent;
    assert!(cols >= LEN);
    // SAFETY: `CodeTile::new` vouches for the masks.
    let (whole_start, whole_end) = unsafe { (*tile.terms.picked).whole_rows };
    let mut row = 0;
    while row < rows {
        let are_whole = row >= whole_start && row + ROWS_TOGETHER <= whole_end.min(rows);
        // SAFETY: the tile has these rows and a block of columns. Several rows are inside throughout.
        unsafe {
            row += match are_whole {
                true => reduce_rows::<S, LEN, ROWS_TOGETHER>(s, tile, row),
                false => reduce_rows::<S, LEN, 1>(s, tile, row),
            };
        }
    }
}

/// Reduces `ROWS` rows, and returns that number. The last block of a row overlaps the one before it.
///
/// # Safety
/// The tile must have the rows, and `LEN` columns. Only a single row may have taps that are outside.
#[inline(always)]
unsafe fn reduce_rows<S: RoutineSimd, const LEN: usize, const ROWS: usize>(
    s: S,
    tile: &CodeTile<'_>,
    first_row: usize,
) -> usize {
    let &CodeTile { ranked, terms, output, extent: [_, cols, taps] } = tile;
    // SAFETY: `CodeTile::new` vouches for the masks.
    let masks = unsafe { *terms.picked };
    // SAFETY: `CodeTile::new` vouches for an offset for each tap.
    let tap_offsets = unsafe { core::slice::from_raw_parts(terms.data.taps, taps) };
    let flip = ranked.code_to_rank;
    let mut col = 0;
    while col < cols {
        let start = col.min(cols - LEN);
        let mut from = [core::ptr::null(); ROWS];
        each!(r < ROWS => from[r] = terms.data.in_row(first_row + r).at.wrapping_add(start));
        let mut ranks = [[0_u8; LEN]; ROWS];
        let mut mask = masks.words.wrapping_add(first_row * masks.steps[0]);
        for &offset in tap_offsets {
            // SAFETY: the masks cover each tap of each row.
            if ROWS > 1 || unsafe { *mask } != 0 {
                each!(r < ROWS => {
                    // SAFETY: the tap is inside, and the block ends within the row.
                    let codes = unsafe { from[r].wrapping_offset(offset).cast::<[u8; LEN]>().read_unaligned() };
                    each!(i < LEN => ranks[r][i] = ranks[r][i].max(codes[i] ^ flip));
                });
            }
            mask = mask.wrapping_add(s.opaque(masks.steps[1]));
        }
        each!(r < ROWS => {
            let to = output.data.in_row(first_row + r).at.wrapping_add(start);
            // SAFETY: the block ends within the row of the output.
            unsafe { to.cast::<[u8; LEN]>().write_unaligned(ranked.outputs(s, ranks[r])) };
        });
        col = s.opaque(col + LEN);
    }
    ROWS
}

impl Ranked {
    #[inline(always)]
    fn outputs<S: RoutineSimd, const LEN: usize>(&self, s: S, mut ranks: [u8; LEN]) -> [u8; LEN] {
        if let Some(flip) = self.rank_to_output {
            each!(i < LEN => ranks[i] ^= flip);
            return ranks;
        }
        let mut chunks = [0; 2 * CHUNK];
        chunks[..LEN].copy_from_slice(&{ ranks });
        let at = chunks.as_mut_ptr();
        // SAFETY: the array has these chunks.
        unsafe { s.look_up(&self.table, at, at, LEN.div_ceil(CHUNK)) };
        core::array::from_fn(|i| chunks[i])
    }
}
