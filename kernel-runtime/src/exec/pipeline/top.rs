//! Finds the greatest elements of each row, in order.
//!
//! An element and its position are one integer *entry*, so that the best entry is the least. Once there are
//! enough candidates, an element must beat the worst of them. Few do, and vectors skip those that do not.

use super::lanes::{Array, each_position};
use super::stages::Runner;
use crate::simd::{CHUNK, Simd};
use crate::types::pipeline::{Selector, Slot, When};
use crate::types::program::{AxisId, AxisSet};
use crate::types::ranking::{Ranking, Rows};
use crate::types::{Cpu, Dtype};
use core::slice;

/// The code that sorts.
pub static SELECT: Selector = Selector(select);

/// Up to this many ranks are kept in order as elements come. More are cut down only when their room is full.
const MOST_INSERTED: usize = 16;

impl Runner<'_> {
    #[inline(never)]
    pub(super) fn top(
        &self,
        list: &'static [AxisId],
        rank: AxisId,
        operands: [Slot; 3],
        select: &Selector,
    ) {
        let [ranked, values, positions] =
            operands.map(|slot| self.array(slot, When::Present, AxisSet(0)));
        let ranges = || self.binding.in_order(list).map(|axis| &self.ranges[axis.index()]);
        let mut outer = self.extents(values.axes & !(1 << rank.0));
        let (row_axis, rows) = outer.pop().map_or((None, 1), |(axis, len)| (Some(axis), len));
        let memory = self.memory.expect("a stage that is run has memory");
        each_position(&outer, |at| {
            let rows_of = |array: &Array, element: isize| Rows {
                at: array.raw.address(array.offset_at(at)),
                row: array.raw.dtype.byte_of(array.stride(row_axis)),
                element: array.raw.dtype.byte_of(element),
            };
            let ranking = Ranking {
                cpu: self.call.cpu,
                dtype: ranked.raw.dtype,
                rows,
                ranked: rows_of(&ranked, 1),
                len: ranges().map(ExactSizeIterator::len).product(),
                // Only a list of one axis is cut into bands.
                first: ranges().map(|range| range.start).sum(),
                values: rows_of(&values, values.stride(Some(rank))),
                positions: rows_of(&positions, positions.stride(Some(rank))),
                ranks: self.binding.len(rank),
                candidates: memory.skip(self.arrangement.candidates),
            };
            // SAFETY: each array has the present ranges, and what is ranked is dense along its list.
            unsafe { (select.0)(&ranking) }
        });
    }
}

/// A type of element.
trait Ranked: Copy {
    /// An integer of its size, in the order of `argmax_over`.
    type Key: Copy + Ord;
    /// An integer of twice that.
    type Entry: Copy + Ord;

    fn key(self) -> Self::Key;
    fn entry(self, position: usize) -> Self::Entry;
    fn of_entry(entry: Self::Entry) -> (Self, i32);
    fn key_of_entry(entry: Self::Entry) -> Self::Key;
    /// Leaves in `skipped` the number of whole chunks at the start of some elements with no key above `key`.
    fn skip(cpu: Cpu, elements: &[Unaligned<Self>], key: Self::Key, skipped: &mut usize);
}

/// An element of an operand, which may come from a file's bytes.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

macro_rules! ranked {
    ($($type:ty: $key:ty, $entry:ty, $skip:ident, |$element:ident| $to_key:expr, |$of:ident| $from_key:expr;)*) => {$(
        dispatch!(fn $skip(elements: &[Unaligned<$type>], key: $key, skipped: &mut usize) = skip_with[$type];);

        impl Ranked for $type {
            type Key = $key;
            type Entry = $entry;

            #[inline(always)]
            fn key(self) -> $key {
                let $element = self;
                $to_key
            }

            #[inline(always)]
            fn entry(self, position: usize) -> $entry {
                <$entry>::from(!self.key()) << <$key>::BITS | position as $entry
            }

            #[inline(always)]
            fn of_entry(entry: $entry) -> (Self, i32) {
                let $of = Self::key_of_entry(entry);
                ($from_key, entry as i32)
            }

            #[inline(always)]
            fn key_of_entry(entry: $entry) -> $key {
                !((entry >> <$key>::BITS) as $key)
            }

            fn skip(cpu: Cpu, elements: &[Unaligned<Self>], key: $key, skipped: &mut usize) {
                $skip(cpu, elements, key, skipped);
            }
        }
    )*};
}

/// Turns the bits of a float into an integer in the same order, or back.
macro_rules! in_order {
    ($bits:expr, $integer:ty) => {{
        let bits = $bits as $integer;
        bits ^ (bits >> (<$integer>::BITS - 1) & <$integer>::MAX)
    }};
}

ranked! {
    f32: i32, i64, skip_f32, |x| if x.is_nan() { i32::MAX } else { in_order!(x.to_bits(), i32) }, |key| f32::from_bits(in_order!(key, i32) as u32);
    f64: i64, i128, skip_f64, |x| if x.is_nan() { i64::MAX } else { in_order!(x.to_bits(), i64) }, |key| f64::from_bits(in_order!(key, i64) as u64);
    i32: i32, i64, skip_i32, |x| x, |key| key;
    i64: i64, i128, skip_i64, |x| x, |key| key;
}

#[inline(always)]
fn skip_with<S: Simd, T: Ranked>(
    _: S,
    elements: &[Unaligned<T>],
    key: T::Key,
    skipped: &mut usize,
) {
    *skipped = 0;
    for chunk in elements.as_chunks::<CHUNK>().0 {
        // Without an early exit, this vectorizes.
        let mut greatest = key;
        each!(i < CHUNK => greatest = greatest.max({ chunk[i].0 }.key()));
        if greatest > key {
            return;
        }
        *skipped += 1;
    }
}

/// # Safety
/// The arrays must have the rows and the dtypes that the ranking says. The values and the positions must be
/// aligned, as stored values are.
unsafe fn select(ranking: &Ranking<'_>) {
    // SAFETY: the contract is the same.
    unsafe {
        match ranking.dtype {
            Dtype::F32 => select_as::<f32>(ranking),
            Dtype::F64 => select_as::<f64>(ranking),
            Dtype::I32 => select_as::<i32>(ranking),
            Dtype::I64 => select_as::<i64>(ranking),
            _ => unreachable!("the compiler stores what is ranked in one of these"),
        }
    }
}

/// # Safety
/// As for [`select`], with `T` as the dtype.
unsafe fn select_as<T: Ranked>(ranking: &Ranking<'_>) {
    let &Ranking { rows, ranked, len, first, values, positions, ranks, candidates, .. } = ranking;
    if ranks == 0 || rows == 0 || len == 0 {
        return;
    }
    let capacity = candidates.len() / size_of::<T::Entry>();
    candidates.clear();
    // SAFETY: the buffer starts on a cache line, is this stage's alone, and has just been initialized.
    let room =
        unsafe { slice::from_raw_parts_mut(candidates.items::<T::Entry>(capacity), capacity) };
    let address = |array: Rows, row: usize, i: usize| {
        array.at.wrapping_offset(row as isize * array.row + i as isize * array.element)
    };
    for row in 0..rows {
        let mut best = Candidates::<T> { room, count: ranks.min(first), ranks, worst: None };
        // SAFETY: the results hold the best of the earlier bands, and the row has `len` elements.
        let elements = unsafe {
            for (i, entry) in best.room[..best.count].iter_mut().enumerate() {
                *entry = address(values, row, i)
                    .cast::<T>()
                    .read()
                    .entry(address(positions, row, i).cast::<i32>().read() as usize);
            }
            slice::from_raw_parts(address(ranked, row, 0).cast::<Unaligned<T>>(), len)
        };
        best.take_in(ranking.cpu, elements, first);
        for (i, &entry) in best.in_order().iter().enumerate() {
            let (value, position) = T::of_entry(entry);
            // SAFETY: the results have `ranks` elements in each row.
            unsafe {
                address(values, row, i).cast::<T>().write(value);
                address(positions, row, i).cast::<i32>().write(position);
            }
        }
    }
}

/// The entries that may still be among the best. Those that it starts with are in order.
struct Candidates<'a, T: Ranked> {
    room: &'a mut [T::Entry],
    count: usize,
    ranks: usize,
    /// The key that an element must exceed, once there are `ranks` candidates that have at least that.
    worst: Option<T::Key>,
}

impl<T: Ranked> Candidates<'_, T> {
    /// Takes in some elements, whose positions start at `first`.
    fn take_in(&mut self, cpu: Cpu, elements: &[Unaligned<T>], first: usize) {
        self.note_worst();
        let mut done = 0;
        while done < elements.len() {
            if let Some(worst) = self.worst.filter(|_| elements.len() - done >= CHUNK) {
                let mut skipped = 0;
                T::skip(cpu, &elements[done..], worst, &mut skipped);
                done += CHUNK * skipped;
            }
            let chunk = done..elements.len().min(done + CHUNK);
            done = chunk.end;
            for i in chunk {
                let Unaligned(element) = elements[i];
                if self.worst.is_none_or(|worst| element.key() > worst) {
                    self.add(element.entry(first + i));
                }
            }
        }
    }

    /// The worst candidate must be the last.
    fn note_worst(&mut self) {
        self.worst = (self.count == self.ranks).then(|| T::key_of_entry(self.room[self.ranks - 1]));
    }

    #[inline(always)]
    fn add(&mut self, mut entry: T::Entry) {
        if self.ranks <= MOST_INSERTED {
            // The entry sinks to its place with no branch, and the one that it displaces goes on.
            for other in &mut self.room[..self.count] {
                (*other, entry) = (entry.min(*other), entry.max(*other));
            }
            self.room[self.count] = entry;
            self.count = self.ranks.min(self.count + 1);
            return self.note_worst();
        }
        self.room[self.count] = entry;
        self.count += 1;
        if self.count == self.room.len() {
            self.drop_worse();
        }
    }

    fn drop_worse(&mut self) {
        if self.count > self.ranks {
            self.room[..self.count].select_nth_unstable(self.ranks - 1);
            self.count = self.ranks;
            self.note_worst();
        }
    }

    fn in_order(&mut self) -> &[T::Entry] {
        if self.ranks > MOST_INSERTED {
            self.drop_worse();
            self.room[..self.count].sort_unstable();
        }
        &self.room[..self.count]
    }
}
