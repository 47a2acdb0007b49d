//! Copies rows of a few elements by shuffling bytes, several rows at a time.
//!
//! Such rows are the pairs of a rotary embedding, complex numbers and the channels of a pixel. A spec
//! swaps, repeats or reverses them, and each of those is one fixed shuffle of the same 16 bytes.

use super::copy::Move;
use crate::simd::{self, CHUNK, RoutineSimd};
use crate::types::{Backend, Cpu};

/// The bytes that every vector backend can shuffle freely.
const WINDOW: usize = 16;
/// Fewer rows do not repay working out the shuffle, which takes about as long as copying so many.
const LEAST_ROWS: usize = 2 * WINDOW;

/// Some steps, each of which loads a window, shuffles it and stores it. All distances are in bytes.
struct Shuffle {
    from: *const u8,
    to: *mut u8,
    from_step: isize,
    to_step: usize,
    steps: usize,
    /// For each byte that is stored, its place in the window that is loaded.
    places: [u8; WINDOW],
}

impl Move {
    /// Copies the first rows if they suit a shuffle, and gives what is left. The elements have `size` bytes.
    ///
    /// # Safety
    /// All that lies between two elements of the source must be readable.
    #[inline]
    pub(super) unsafe fn shuffle_short_rows(self, cpu: Cpu, size: usize) -> Self {
        let Self { from, to, rows, cols } = self;
        let suits = rows >= LEAST_ROWS
            && cols > 1
            && cols <= WINDOW / size
            && (to.row, to.col) == (cols as isize, 1)
            && cpu.backend() != Backend::Scalar;
        let Some(shuffle) = suits.then(|| self.as_shuffle(size)).flatten() else { return self };
        run(cpu, &shuffle);
        let done = shuffle.steps * shuffle.to_step / (cols * size);
        Self { from: from.from(done, 0), to: to.from(done, 0), rows: rows - done, cols }
    }

    /// The shuffle for a dense target, if the source of a row fits a window and is not that of a plain copy.
    /// It leaves out the last rows, whose windows would pass the end of either side.
    #[inline(never)]
    fn as_shuffle(self, size: usize) -> Option<Shuffle> {
        let Self { from, to, rows, cols } = self;
        let [row, col] = [from.row, from.col].map(|step| step.saturating_mul(size as isize));
        let row_bytes = cols * size;
        let source_bytes = col.unsigned_abs().saturating_mul(cols - 1).saturating_add(size);
        let spare = WINDOW.checked_sub(source_bytes)?;
        let is_plain = (from.row, from.col) == (to.row, to.col);
        let rows_per_step = (1 + spare.checked_div(row.unsigned_abs()).filter(|_| !is_plain)?)
            .min(WINDOW / row_bytes);
        let rows_left = WINDOW.div_ceil(row.unsigned_abs().min(row_bytes));

        // A window has the first row at one end, and extends toward the later rows.
        let lowest = (col * (cols as isize - 1)).min(0);
        let start = if row > 0 { lowest } else { lowest - spare as isize };
        let mut places = [0; WINDOW];
        let mut stored = places.iter_mut();
        each!(r < rows_per_step, c < cols => {
            let first = (r as isize * row + c as isize * col - start) as usize;
            (first..first + size).zip(&mut stored).for_each(|(byte, place)| *place = byte as u8);
        });
        Some(Shuffle {
            from: from.base.wrapping_offset(from.offset.wrapping_mul(size as isize) + start),
            to: to.base.wrapping_offset(to.offset * size as isize),
            from_step: row.wrapping_mul(rows_per_step as isize),
            to_step: row_bytes * rows_per_step,
            steps: (rows - rows_left) / rows_per_step,
            places,
        })
    }
}

dispatch!(narrow fn run(shuffle: &Shuffle) = run_with[];);

/// Each store also writes the start of the next rows, which the next step or the caller puts right.
#[inline(always)]
fn run_with<S: RoutineSimd>(s: S, shuffle: &Shuffle) {
    let &Shuffle { mut from, mut to, from_step, to_step, steps, places } = shuffle;
    assert!(size_of::<S::I32>() >= WINDOW);
    let copies = [places; size_of::<[i32; CHUNK]>() / WINDOW];
    // SAFETY: a chunk is as long as any vector.
    let places = unsafe { simd::load(s, copies.as_ptr().cast(), 0) };
    for _ in 0..steps {
        // SAFETY: `as_shuffle` has left enough rows after the last step for both windows, and a vector has
        // at least the bytes of one.
        unsafe {
            let shuffled = s.look_up_nibbles(from.cast::<[u8; WINDOW]>().read(), places);
            to.copy_from_nonoverlapping((&raw const shuffled).cast(), WINDOW);
        }
        (from, to) = (from.wrapping_offset(from_step), to.wrapping_add(to_step));
    }
}
