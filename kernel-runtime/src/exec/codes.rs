//! Finds the extremes of 8-bit codes without decoding them, where only a map to 8 bits follows.
//!
//! A positive scale keeps the order of codes. The map's own tile function says what each becomes.

use super::executor::Executor;
use crate::plan::instruction::TileCall;
use crate::simd::{CHUNK, RoutineSimd};
use crate::tile::{Cursor, Pointer, Tile};
use crate::types::Dtype;
use crate::types::program::Reduction;

/// What an output makes of each code, by its rank.
pub(super) struct Ranked {
    table: [u8; 256],
    /// What turns a code into its rank, and a rank into the output if the table is no more than that.
    flips: (u8, Option<u8>),
}

/// A tile of a fold across rows, whose words do not change along a row.
struct Extremes<'a> {
    ranked: &'a Ranked,
    pointers: [&'a Pointer; 2],
    extent: [usize; 3],
}

impl Executor<'_> {
    /// Does the work of a reduction and a map for the present tile, on codes if it can.
    #[inline(never)]
    pub(super) fn compare_codes(&mut self, reduction: TileCall, map: TileCall) {
        let tiling = self.plan.tiling(self.call.request.program.steps[reduction.step].frame);
        let extent @ [_, cols, _] = self.extent_of(tiling);
        self.point(reduction.operands);
        self.point(map.operands);
        if self.ranked.is_none() {
            self.ranked = Some(self.rank_codes(reduction, map));
        }
        let Some(Some(ranked)) = self.ranked.as_ref().filter(|_| cols >= CHUNK) else {
            self.call_tile(reduction);
            return self.call_tile(map);
        };
        let [terms, output] = [reduction.operands.start, map.operands.end - 1]
            .map(|operand| &self.pointers[self.plan.operands[usize::from(operand)].stream.index()]);
        find_extremes(self.call.cpu, &Extremes { ranked, pointers: [terms, output], extent });
    }

    /// What the map makes of each code, unless the parameters do not keep the order of codes.
    fn rank_codes(&mut self, reduction: TileCall, map: TileCall) -> Option<Ranked> {
        let codes = &self.plan.operands[usize::from(reduction.operands.start)];
        let [result, output] = [map.operands.start, map.operands.end - 1]
            .map(|operand| self.plan.operands[usize::from(operand)].stream);
        let kind = self.call.request.program.steps[reduction.step].folds()[0].kind;
        let Pointer { scale, zero, .. } = self.pointers[codes.stream.index()];
        let is_signed = codes.dtype == Dtype::I8;
        let flip = if is_signed { 128 } else { 0 } ^ if kind == Reduction::Min { 255 } else { 0 };
        let number = |rank: usize| match (u8::try_from(rank).map(|rank| rank ^ flip), kind) {
            (Ok(code), _) => {
                (if is_signed { i32::from(code as i8) } else { code.into() } - zero) as f32 * scale
            }
            (_, Reduction::Min) => f32::INFINITY,
            _ => f32::NEG_INFINITY,
        };
        let (numbers, mut entries): ([f32; 256 + CHUNK], _) =
            (core::array::from_fn(number), [0_u8; 256 + CHUNK]);
        let own = [result, output].map(|stream| self.pointers[stream.index()].data);
        self.pointers[result.index()].data =
            Cursor { chunk: 4 * CHUNK as isize, ..Cursor::fixed(&raw const numbers) };
        self.pointers[output.index()].data =
            Cursor { chunk: CHUNK as isize, ..Cursor::fixed(&raw mut entries) };
        let tile = Tile {
            rows: 1,
            cols: numbers.len(),
            taps: &[],
            numbers: self.plan.numbers,
            ahead: 0,
            may_overlap: false,
        };
        // SAFETY: the map has these two streams, whose pointers now cover the row.
        unsafe { self.call.machine.steps[1][0][self.call.cpu.slot()](self.pointers, &tile) };
        [self.pointers[result.index()].data, self.pointers[output.index()].data] = own;

        let table: [u8; 256] = core::array::from_fn(|rank| entries[rank]);
        let is_flip =
            (0..=255).zip(table).fold(true, |all, (rank, entry)| all & (entry == rank ^ table[0]));
        // The lowest rank stands in for a position outside.
        (scale > 0.0 && scale.is_finite() && entries[256] == table[0])
            .then(|| Ranked { table, flips: (flip, is_flip.then_some(table[0])) })
    }
}

dispatch!(fn find_extremes(tile: &Extremes<'_>) = find_extremes_with[];);

#[inline(always)]
fn find_extremes_with<S: RoutineSimd>(s: S, tile: &Extremes<'_>) {
    if tile.extent[1] >= 2 * CHUNK {
        in_blocks::<S, { 2 * CHUNK }>(s, tile)
    } else {
        in_blocks::<S, CHUNK>(s, tile)
    }
}

/// The last block of a row overlaps the one before it.
#[inline(always)]
fn in_blocks<S: RoutineSimd, const LEN: usize>(s: S, tile: &Extremes<'_>) {
    let &Extremes {
        ranked: &Ranked { ref table, flips },
        pointers: [terms, output],
        extent: [rows, cols, taps],
    } = tile;
    assert!(cols >= LEN);
    // SAFETY: the pointers have just been pointed at the tile, and only taps that are inside are read.
    unsafe {
        let (picked, offsets) = (*terms.picked, core::slice::from_raw_parts(terms.data.taps, taps));
        for row in 0..rows {
            let (from, to, words) = (
                terms.data.in_row(row).at,
                output.data.in_row(row).at,
                picked.words.add(row * picked.steps[0]),
            );
            let mut col = 0;
            while col < cols {
                let (start, mut ranks, mut word) = (col.min(cols - LEN), [0_u8; LEN], words);
                for &offset in offsets {
                    if *word != 0 {
                        let codes = from
                            .wrapping_offset(offset)
                            .add(start)
                            .cast::<[u8; LEN]>()
                            .read_unaligned();
                        each!(i < LEN => ranks[i] = ranks[i].max(codes[i] ^ flips.0));
                    }
                    word = word.wrapping_add(s.opaque(picked.steps[1]));
                }
                match flips.1 {
                    Some(flip) => {
                        each!(i < LEN => ranks[i] ^= flip);
                        to.add(start).cast::<[u8; LEN]>().write_unaligned(ranks);
                    }
                    None => s.look_up(table, { ranks }.as_ptr(), to.add(start), LEN / CHUNK),
                }
                col = s.opaque(col + LEN);
            }
        }
    }
}
