//! A product in which each lane has its own operands, as a depthwise convolution has. They come
//! through pointers, whose taps are the summed loop.
//!
//! Integers take all their taps at once, as `Σ (a - za) b = Σ ab - za Σ b`, once `b` is centered.

use super::{PANEL, Plane};
use crate::simd::{self, CHUNK, In, Real, RoutineSimd, Simd, Tail, Width};
use crate::tile::{Cursor, Inside, Picked, Pointer};
use crate::types::Dtype;
use crate::types::scratch::Buffer;
use core::mem::{self, MaybeUninit};
use core::ops::Range;

/// The most chunks of sums at a time.
const STRANDS: usize = 4;

/// A tile of such a product.
pub(crate) struct Lanewise<'a> {
    /// The left side, the right one and the results.
    pub(crate) pointers: [&'a Pointer; 3],
    /// The rows, the columns and the taps.
    pub(crate) extent: [usize; 3],
    /// Whether the results hold what this is added to.
    pub(crate) resumes: bool,
    /// The taps come in runs of this many, in which each finds what the one before it does in the next row.
    pub(crate) sliding: usize,
    /// What is prefetched for each row and panel.
    pub(crate) destination: Option<Plane>,
    /// Room for [`center`].
    pub(crate) centered: Buffer<'a>,
}

/// Whether it can multiply operands of these dtypes.
pub(crate) fn takes(dtypes: [Dtype; 2]) -> bool {
    dtypes.iter().all(|dtype| dtype.int_range().is_none())
        || dtypes.iter().all(|dtype| matches!(dtype, Dtype::U8 | Dtype::I8))
}

/// The dtype in which it reads a side.
pub(crate) fn dtype_read(dtype: Dtype, is_left: bool) -> Dtype {
    match dtype.int_range() {
        None => Dtype::F32,
        Some(_) if is_left => dtype,
        Some(_) => Dtype::I32,
    }
}

/// The rows that [`center`] writes.
pub(super) fn centered_rows(taps: usize) -> usize {
    taps + 2
}

/// The bytes from one element of a pointer's row to the next.
#[inline(always)]
fn step_of(cursor: &Cursor) -> isize {
    cursor.chunk >> CHUNK.ilog2()
}

/// A bit for each lane of the chunk at `col` that is in its row.
#[inline(always)]
fn present(col: usize, cols: usize) -> u32 {
    u32::MAX >> CHUNK.saturating_sub(cols - col)
}

/// Writes a row for each tap of the right side, less its zero points, then `-za Σ b`, and then the
/// scale of each result. The pointers must cover the tile.
#[inline(always)]
unsafe fn center<S: RoutineSimd>(s: S, tile: &Lanewise<'_>) -> Cursor {
    let ([left, right, _], [_, cols, taps]) = (tile.pointers, tile.extent);
    let (scales, zeros, by_element) = right
        .arrays
        .map_or((Cursor::fixed(&right.scale), Cursor::fixed(&right.zero), false), |arrays| {
            (arrays.scales, arrays.zeros, arrays.by_element)
        });
    let varies = right.data.chunk | scales.chunk | zeros.chunk != 0;
    let (chunks, mut spare) =
        (if varies { cols.div_ceil(CHUNK) } else { 1 }, MaybeUninit::<[i32; CHUNK]>::uninit());
    let to = tile.centered.items::<[i32; CHUNK]>(centered_rows(taps) * chunks);
    for chunk in 0..chunks {
        let at = |cursor: Cursor| cursor.at.wrapping_offset(cursor.chunk * chunk as isize);
        let (present, mut excess) = (present(chunk * CHUNK, cols), s.chunk(s.i32(0)));
        let (mut scale, mut zero) = (excess, excess);
        // SAFETY: the arrays of a pointer cover its tile in whole chunks, and the room has been checked.
        unsafe {
            each_vector!(nth of S {
                (scale[nth], zero[nth]) = match by_element {
                    true => (simd::load(s, at(scales), nth), simd::load(s, at(zeros), nth)),
                    false => (s.i32(at(scales).cast::<i32>().read_unaligned()), s.i32(at(zeros).cast::<i32>().read_unaligned())),
                };
                scale[nth] = s.bits(s.f32(left.scale) * s.with_bits(scale[nth]));
            });
            for tap in 0..taps {
                let mut from = at(right.data).wrapping_offset(*right.data.taps.add(tap));
                if present != u32::MAX && right.data.chunk != 0 {
                    let spare = spare.as_mut_ptr().cast();
                    s.load_tail(Tail::<i32>::new(mem::replace(&mut from, spare), present, spare));
                }
                each_vector!(nth of S {
                    let weights = s.short(simd::load::<S, S::I32>(s, from, nth) - zero[nth]);
                    excess[nth] = s.add_short_product(excess[nth], s.i32(-left.zero), weights);
                    simd::store(to.add(tap * chunks + chunk).cast(), nth, weights);
                });
            }
            simd::store(to.add(taps * chunks + chunk).cast(), 0, excess);
            simd::store(to.add((taps + 1) * chunks + chunk).cast(), 0, scale);
        }
    }
    let chunk = size_of::<[i32; CHUNK]>() as isize;
    Cursor {
        row: chunk * chunks as isize,
        chunk: if varies { chunk } else { 0 },
        ..Cursor::fixed(to)
    }
}

/// How many lanes of a chunk can be outside, or past the end of its row.
const NO_LANE: u8 = 0;
const ALL_OR_NONE: u8 = 1;
const ANY_LANES: u8 = 2;

/// A tile, as its loops read it. A *strand* is a chunk of sums in registers.
#[derive(Clone, Copy)]
struct Sweep {
    /// For integers the right one is centered, and its rows are the taps.
    cursors: [Cursor; 3],
    picked: Picked,
    extent: [usize; 3],
    resumes: bool,
    sliding: usize,
    destination: Option<Plane>,
    /// Where the last chunk of a row starts.
    last: usize,
    /// A chunk of the left side.
    outside: *const u8,
}

const fn count_strands<S: RoutineSimd>() -> usize {
    // The weights of a tap take one register at a time.
    if S::LANES == 8 { 3 } else { S::SIDE_BY_SIDE }
}

/// The pointers must cover the tile. `D` is the dtype of the left one.
#[inline(always)]
pub(super) unsafe fn multiply<S: RoutineSimd, D: Width>(s: S, tile: &Lanewise<'_>) {
    let &Lanewise { pointers: [left, right, results], extent, resumes, destination, .. } = tile;
    // SAFETY: the caller vouches for the pointers.
    let (picked, right) =
        unsafe { (*left.picked, if D::BITS == 8 { center(s, tile) } else { right.data }) };
    let ([rows, cols, taps], strands) = (extent, count_strands::<S>());
    // Doing some lanes twice is faster than masking a short chunk.
    let is_ragged = cols % CHUNK != 0 && (cols < CHUNK || picked.steps[2] != 0 || resumes);
    let (chunks, is_plain) = (cols.div_ceil(CHUNK), picked.steps[2] == 0 && !is_ragged);
    let outside = [if D::BITS == 8 {
        u32::from_ne_bytes([left.zero as u8; 4])
    } else {
        (picked.otherwise as f32).to_bits()
    }; CHUNK];
    let slides = strands == STRANDS && rows >= strands && !resumes;
    let sweep = &Sweep {
        cursors: [left.data, right, results.data],
        picked,
        extent,
        resumes,
        sliding: if slides { tile.sliding } else { 1 },
        destination,
        last: if is_ragged { (chunks - 1) * CHUNK } else { cols - CHUNK },
        outside: outside.as_ptr().cast(),
    };
    macro_rules! run {
        ($by_rows:literal, $masked:ident, $rows:expr, $chunks:expr) => {{
            let (rows, chunks) = ($rows, $chunks);
            s.out_of_line(
                #[inline(always)]
                // SAFETY: they lie in the tile.
                move || unsafe { sweep.run::<S, D, $by_rows, $masked>(s, rows, chunks) },
            )
        }};
    }
    if rows == 1 {
        run!(false, ANY_LANES, 0..1, 0..chunks);
        return;
    }
    // With many taps, only one chunk of them stays in the first-level cache from row to row.
    let (span, (start, end)) = (if taps > 16 { 1 } else { chunks }, picked.whole_rows);
    for first in (0..chunks).step_by(span) {
        let (mut row, chunks) = (0, || first..first + span);
        while row < rows {
            let whole = if row < start { 0 } else { end.min(rows).saturating_sub(row) };
            row = match if end < rows { whole - whole % strands } else { whole } {
                _ if !is_plain => run!(true, ANY_LANES, row..rows, chunks()),
                whole if whole >= strands => run!(true, NO_LANE, row..row + whole, chunks()),
                _ => run!(
                    true,
                    ALL_OR_NONE,
                    row..if row < start { start.min(rows) } else { rows },
                    chunks()
                ),
            };
        }
    }
}

/// A vector of codes, or the bits of one of floats.
#[inline(always)]
unsafe fn element<S: Simd, D: Width>(s: S, from: *const u8, nth: usize) -> S::I32 {
    // SAFETY: the caller vouches for the chunk.
    s.load_ints(unsafe { In::<D>::new(from) }, nth)
}

/// The start of a strand's row: on the left side, in its words, in the results and in the destination.
#[derive(Clone, Copy)]
struct Strand {
    left: *const u8,
    words: *const u32,
    results: *mut u8,
    destination: *const u8,
}

impl Sweep {
    /// Takes some chunks of at least some rows, and gives the row after them. Strands are neighbouring
    /// rows if `BY_ROWS`, and otherwise chunks. All must lie in the tile.
    #[inline(always)]
    unsafe fn run<S: RoutineSimd, D: Width, const BY_ROWS: bool, const MASKED: u8>(
        &self,
        s: S,
        mut rows: Range<usize>,
        chunks: Range<usize>,
    ) -> usize {
        // No store can change a copy, so nothing in it is read twice.
        let (own @ Self { cursors: [left, _, results], picked, extent: [count, ..], .. }, strands) =
            (*self, count_strands::<S>());
        while rows.start < rows.end {
            let first = if strands == STRANDS && own.sliding > 1 {
                rows.start.min(count - strands)
            } else {
                rows.start
            };
            let mut starts = [Strand {
                left: left.at,
                words: picked.words,
                results: results.at,
                destination: left.at,
            }; STRANDS];
            each!(i < strands => {
                let row = if BY_ROWS { (first + i).min(count - 1) } else { first };
                // SAFETY: there is an offset for each row, or none.
                let offset = if picked.row_offsets.is_null() { 0 } else { unsafe { *picked.row_offsets.add(row) } };
                starts[i] = Strand {
                    left: left.in_row(row).at.wrapping_offset(offset),
                    words: picked.words.wrapping_add(row * picked.steps[0]),
                    results: results.in_row(row).at,
                    destination: own.destination.map_or(left.at, |plane| plane.from(row, 0).at),
                };
            });
            let mut chunk = chunks.start;
            while chunk < chunks.end {
                let mut cols = [0; STRANDS];
                each!(i < strands => cols[i] = ((chunk + if BY_ROWS { 0 } else { i }) * CHUNK).min(own.last));
                // SAFETY: the strands lie in the tile.
                unsafe { own.add_taps::<S, D, BY_ROWS, MASKED>(s, &starts, cols) };
                chunk = s.opaque(chunk + if BY_ROWS { 1 } else { strands });
            }
            rows.start = s.opaque(rows.start + strands);
        }
        rows.start
    }

    #[inline(always)]
    unsafe fn add_taps<S: RoutineSimd, D: Width, const BY_ROWS: bool, const MASKED: u8>(
        &self,
        s: S,
        starts: &[Strand; STRANDS],
        cols: [usize; STRANDS],
    ) {
        let &Self { cursors: [left, right, _], picked, extent: [_, len, taps], outside, .. } = self;
        let (is_integer, strands, blank) = (D::BITS == 8, count_strands::<S>(), s.chunk(s.i32(0)));
        let mut spares = MaybeUninit::<[[[u32; CHUNK]; 2]; STRANDS]>::uninit();
        let spares = spares.as_mut_ptr().cast::<[u32; CHUNK]>();
        let (mut lefts, mut rights, mut sums) =
            ([outside; STRANDS], [outside; STRANDS], [blank; STRANDS]);
        let result = |i: usize| starts[i].results.wrapping_add(4 * cols[i]);
        // SAFETY: the caller vouches for the strands, and only lanes that are inside and in the row are read.
        unsafe {
            each!(i < strands => {
                lefts[i] = starts[i].left.wrapping_offset(step_of(&left) * cols[i] as isize);
                rights[i] = right.at.wrapping_offset(step_of(&right) * cols[i] as isize);
            });
            if is_integer {
                each!(i < strands => sums[i] = simd::load(s, rights[i].offset(right.row * taps as isize), 0));
            } else if self.resumes {
                each!(i < strands => sums[i] = simd::load(s, result(i), 0));
            }
            if let Some(plane) = self.destination {
                let ahead = *left.taps.add(taps - 1) + strands as isize * left.row;
                each!(i < strands, half < D::CHUNK_BYTES.div_ceil(64) => {
                    s.prefetch(lefts[i].wrapping_offset(ahead).wrapping_add(64 * half));
                    s.prefetch(starts[i].destination.wrapping_offset(plane.n_stride * (cols[i] / PANEL) as isize).wrapping_add(64 * half));
                });
            }
            let (mut tap, mut word, mut numbers) = (0, 0, [blank; STRANDS]);
            // Only the strands from `$first` read their left side. Any other has that of the next.
            macro_rules! add_tap {
                ($first:expr) => {{
                    let by = if is_integer { right.row * tap as isize } else { *right.taps.add(tap) };
                    let (from, mut these, mut weights) = (*left.taps.add(tap), lefts, rights);
                    each!(i < strands => {
                        let (present, spare) = (present(cols[i], len), |side: usize| spares.add(2 * i + side).cast::<u8>());
                        weights[i] = if BY_ROWS && i != 0 { weights[0] } else { rights[i].wrapping_offset(by) };
                        if MASKED == ANY_LANES && !is_integer && (i == 0 || !BY_ROWS) && present != u32::MAX && right.chunk != 0 {
                            s.load_tail(Tail::<f32>::new(mem::replace(&mut weights[i], spare(1)).cast_mut(), present, spare(1)));
                        }
                        let bits = match MASKED {
                            NO_LANE => u32::MAX,
                            ALL_OR_NONE => *starts[i].words.add(word),
                            _ => *starts[i].words.add(word + cols[i] / CHUNK * picked.steps[2]) & present,
                        };
                        these[i] = core::hint::select_unpredictable(bits == 0, outside, lefts[i].wrapping_offset(from));
                        if MASKED == ANY_LANES && bits != u32::MAX && bits != 0 {
                            s.load_tail(Tail::<D>::new(mem::replace(&mut these[i], spare(0)).cast_mut(), bits, spare(0)));
                            each_vector!(nth of S {
                                let [inside, otherwise] = [s.with_bits(element::<S, D>(s, these[i], nth)), s.with_bits(element::<S, D>(s, outside, nth))];
                                numbers[i][nth] = s.bits(Real::select(Inside::mask::<S, f32>(s, bits, nth), inside, otherwise));
                            });
                        } else if MASKED == ANY_LANES {
                            each_vector!(nth of S { numbers[i][nth] = element::<S, D>(s, these[i], nth) });
                        }
                        if MASKED == ANY_LANES {
                            each_vector!(nth of S { sums[i][nth] = add_product::<S, D>(s, sums[i][nth], numbers[i][nth], simd::load(s, weights[i], nth)) });
                        }
                    });
                    each!(nth < if MASKED == ANY_LANES { 0 } else { S::VECTORS }, i < strands => {
                        numbers[i][nth] = if (0..$first).contains(&i) { numbers[i + 1][nth] } else { element::<S, D>(s, these[i], nth) };
                        sums[i][nth] = add_product::<S, D>(s, sums[i][nth], numbers[i][nth], simd::load(s, weights[i], nth));
                    });
                    (tap, word) = (s.opaque(tap + 1), word + picked.steps[1]);
                }};
            }
            while {
                let end = tap + self.sliding;
                add_tap!(0);
                while const { count_strands::<S>() == STRANDS && MASKED != ANY_LANES } && tap < end
                {
                    add_tap!(strands - 1);
                }
                tap < taps
            } {}
            each!(nth < if is_integer { S::VECTORS } else { 0 }, i < strands => {
                let scales: S::F32 = simd::load(s, rights[i].offset(right.row * (taps + 1) as isize), nth);
                sums[i][nth] = s.bits(s.int_to_f32(sums[i][nth]) * scales);
            });
            each!(i < strands => simd::store(result(i), 0, sums[i]));
        }
    }
}

#[inline(always)]
fn add_product<S: RoutineSimd, D: Width>(s: S, sum: S::I32, left: S::I32, right: S::I32) -> S::I32 {
    match D::BITS {
        8 => s.add_short_product(sum, left, right),
        _ => s.bits(s.with_bits(left).fma(s.with_bits(right), s.with_bits(sum))),
    }
}
