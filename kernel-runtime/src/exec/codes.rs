//! Finds the extremes of 8-bit codes without decoding them, where only a map to 8 bits follows.
//!
//! A positive scale keeps the order of codes. The map's own tile function says what each becomes.

use super::runner::Runner;
use crate::plan::OnCodes;
use crate::simd::{CHUNK, RoutineSimd};
use crate::tile::{Cursor, Port, Tile};
use crate::words::Dtype;
use crate::words::program::Reduction;

/// What an output makes of each code, by its rank.
pub(super) struct Ranked {
    table: [u8; 256],
    /// What turns a code into its rank, and a rank into the output if the table is no more than that.
    flips: (u8, Option<u8>),
}

/// A tile of a fold across rows, whose words do not change along a row.
struct Extremes<'a> {
    ranked: &'a Ranked,
    ports: [&'a Port; 2],
    extent: [usize; 3],
}

impl Runner<'_> {
    /// The table for a plan that may run on codes, if the parameters allow that.
    #[inline(never)]
    pub(super) fn rank_codes(
        &mut self,
        OnCodes { terms, result, output, kind }: OnCodes,
    ) -> Option<Ranked> {
        let (Port { scale, zero, .. }, is_signed) = (
            self.ports[terms.index()],
            self.plan.feeds[self.plan.feeds_of(terms).start].dtype == Dtype::I8,
        );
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
        let own = [result, output].map(|stream| self.ports[stream.index()].data);
        self.ports[result.index()].data =
            Cursor { chunk: 4 * CHUNK as isize, ..Cursor::fixed(&raw const numbers) };
        self.ports[output.index()].data =
            Cursor { chunk: CHUNK as isize, ..Cursor::fixed(&raw mut entries) };
        let tile = Tile {
            rows: 1,
            cols: numbers.len(),
            taps: &[],
            numbers: self.plan.numbers,
            ahead: 0,
            may_overlap: false,
        };
        // SAFETY: the map has these two streams, whose ports now cover the row.
        unsafe { self.call.machine.steps[1][0][self.call.cpu.slot()](self.ports, &tile) };
        [self.ports[result.index()].data, self.ports[output.index()].data] = own;

        let table: [u8; 256] = core::array::from_fn(|rank| entries[rank]);
        let is_flip =
            (0..=255).zip(table).fold(true, |all, (rank, entry)| all & (entry == rank ^ table[0]));
        // The lowest rank stands in for a position outside.
        (scale > 0.0 && scale.is_finite() && entries[256] == table[0])
            .then(|| Ranked { table, flips: (flip, is_flip.then_some(table[0])) })
    }

    /// Does the fold and the map, for the present pieces.
    pub(super) fn run_on_codes(&mut self, ranked: &Ranked) {
        let Some(OnCodes { terms, output, .. }) = self.plan.outline.on_codes else { return };
        let geometry = self.plan.geometry(self.program.steps[0].frame);
        self.move_to(geometry.list, (0, self.plan.nest.loops[geometry.list].len));
        [terms, output].into_iter().for_each(|stream| self.point(stream, true));
        let ports = [terms, output].map(|stream| &self.ports[stream.index()]);
        find_extremes(self.call.cpu, &Extremes { ranked, ports, extent: self.extent_of(geometry) });
        self.write_back(output);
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
        ports: [terms, output],
        extent: [rows, cols, taps],
    } = tile;
    assert!(cols >= LEN);
    // SAFETY: the ports have just been pointed at the tile, and only taps that are inside are read.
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
