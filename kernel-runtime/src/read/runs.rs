//! Finds a window where it lies, as *runs* of neighbouring `f32`: one for each tap, or row of taps.

use super::nest::{DimId, LoopId, MAX_DIMS, Nest, Strides};
use super::picking::{MOST_BOUNDS, Picking};
use super::{LoopRange, Reader};
use crate::types::scratch::{Buffer, IS_SMALL};
use core::ops::Range;

/// The most runs in a piece of a row.
pub(crate) const MOST_RUNS: usize = 64;
/// A shorter run is not worth its address.
const LEAST_LEN: usize = 16;

/// How a loop falls into runs.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub(crate) len: usize,
    /// The dim along which a run may be partly outside, which is its first.
    pub(crate) crossed: Option<DimId>,
}

impl Runs {
    /// The shortest that are worth it, if an array has any along a loop.
    pub(crate) fn of(
        strides: &Strides,
        picking: &Picking,
        nest: Nest<'_>,
        id: LoopId,
    ) -> Option<Self> {
        let mut runs = Self { len: 1, crossed: None };
        for &dim in nest.loops[id].dims.iter().rev() {
            let is_bounded = picking.bounded_dims().has(dim);
            if runs.crossed.is_some()
                || strides.stride(dim) != runs.len as isize
                || is_bounded && runs.len >= LEAST_LEN
            {
                break;
            }
            runs =
                Self { len: runs.len * nest.lens[dim.index()], crossed: is_bounded.then_some(dim) };
        }
        Some(runs).filter(|runs| runs.len >= LEAST_LEN && picking.lookups.is_empty())
    }

    /// The numbers that [`Reader::find_runs`] may have to write out for a piece.
    pub(crate) fn room(self, rows: usize, depth: usize) -> usize {
        self.len + if self.crossed.is_some() { rows * depth } else { 0 }
    }
}

/// What some positions add to an array's offset, and to the position of each bound.
#[derive(Clone, Copy, Default)]
struct Reach(isize, [isize; MOST_BOUNDS]);

impl Reach {
    #[inline(always)]
    fn plus(self, other: Self, times: isize) -> Self {
        Self(self.0 + other.0 * times, core::array::from_fn(|i| self.1[i] + other.1[i] * times))
    }
}

impl Reader<'_> {
    /// Cuts each `step`th position of a range into lines. It calls `visit` with the numbers of each,
    /// the reach of its first and that from one to the next.
    #[inline(always)]
    fn each_line(
        &self,
        picking: &Picking,
        range: LoopRange,
        step: usize,
        mut visit: impl FnMut(Range<usize>, Reach, Reach),
    ) {
        let along = |dim: DimId| {
            Reach(
                self.strides.stride(dim),
                core::array::from_fn(|i| {
                    picking.bounds.get(i).map_or(0, |bound| bound.position.slope(dim))
                }),
            )
        };
        let (mut done, count) = (0, range.len / step);
        while done < count {
            let (mut reach, mut inner, mut line) = (Reach::default(), 1, (Reach::default(), 1));
            for (dim, index) in self.nest.indices(range.id, range.start + done * step) {
                let len = self.nest.lens[dim.index()];
                reach = reach.plus(along(dim), index as isize);
                if inner == step {
                    line = (along(dim), len - index);
                }
                inner *= len;
            }
            let end = count.min(done + line.1);
            visit(core::mem::replace(&mut done, end)..end, reach, line.0);
        }
    }

    /// The offset of the element at a position of each of two loops, which may lie in borders.
    fn offset_with_borders(&self, positions: [(LoopId, usize); 2]) -> isize {
        let mut indices =
            arrayvec::ArrayVec::<_, MAX_DIMS>::from_iter(self.indices.iter().copied());
        for (id, position) in positions {
            self.nest.indices(id, position).for_each(|(dim, index)| indices[dim.index()] = index);
        }
        let corrections = self.picking.into_iter().flat_map(|(picking, scope)| {
            picking.borders().map(|bound| picking.correction(bound, scope, *self.nest, &indices))
        });
        self.strides.offset_at(&indices) + corrections.sum::<isize>()
    }

    /// Lists the address of each run of each row, which `depth` must be a whole number of. One that is
    /// not all inside is written out in `spare`.
    pub(crate) fn find_runs(
        &self,
        [rows, depth]: [LoopRange; 2],
        runs: Runs,
        (table, spare): (Buffer<'_>, Buffer<'_>),
        outside: f32,
    ) {
        let (picking, _) = self.picking.expect("a window has bounds");
        let (count, mut indices) = (depth.len / runs.len, [0; MAX_DIMS]);
        assert!(count * runs.len == depth.len && depth.start % runs.len == 0);
        indices[..self.indices.len()].copy_from_slice(self.indices);
        [rows.id, depth.id]
            .iter()
            .flat_map(|&id| self.nest.loops[id].dims.iter())
            .for_each(|dim| indices[dim.index()] = 0);
        let bound = |i: usize| picking.bounds.get(i);
        let corner = Reach(
            self.offset_outside(&[rows, depth]),
            core::array::from_fn(|i| bound(i).map_or(0, |bound| bound.position.at(&indices))),
        );
        let lens: [isize; MOST_BOUNDS] =
            core::array::from_fn(|i| bound(i).map_or(1, |bound| bound.len));
        let slopes: [isize; MOST_BOUNDS] = core::array::from_fn(|i| {
            bound(i).zip(runs.crossed).map_or(0, |(bound, dim)| bound.position.slope(dim))
        });
        let parts = runs.crossed.map_or(1, |dim| self.nest.lens[dim.index()]);
        let is_inside = |reach: Reach, part: usize| {
            (0..MOST_BOUNDS).fold(true, |all, i| {
                all & (((reach.1[i] + slopes[i] * part as isize) as usize) < lens[i] as usize)
            })
        };

        let mut firsts = arrayvec::ArrayVec::<_, MOST_RUNS>::new();
        self.each_line(picking, depth, runs.len, |line, reach, step| {
            firsts.extend((0..line.len() as isize).map(|i| corner.plus(reach, 1).plus(step, i)));
        });
        // An array with borders has no `else`, and so none of its positions is outside.
        let has_borders = !IS_SMALL && picking.borders().next().is_some();
        spare.fill(runs.len, outside);
        let (table, spare) = (
            table.items::<*const f32>(count * rows.len),
            spare.items::<f32>(runs.room(rows.len, depth.len)),
        );
        let (origin, part_len, mut unused) =
            (self.origin.cast::<f32>(), runs.len / parts, spare.wrapping_add(runs.len));
        self.each_line(picking, rows, 1, |line, reach, step| {
            for (run, first) in firsts.iter().enumerate() {
                let (first, len) = (first.plus(reach, 1), line.len());
                let places = table.wrapping_add(run * rows.len + line.start);
                let own = |i: usize| origin.wrapping_offset(first.0 + step.0 * i as isize);
                let is_inside = |i: usize, part| is_inside(first.plus(step, i as isize), part);
                // Positions are linear, so the runs between two whole ones are whole.
                let mut whole = (0..len).filter(|&i| is_inside(i, 0) & is_inside(i, parts - 1));
                let start = whole.next().unwrap_or(len);
                let end = whole.next_back().unwrap_or(start) + 1;
                // SAFETY: the table has an aligned place for each run of each row.
                let list = |i: usize, at: *const f32| unsafe { places.add(i).write(at) };
                (0..len).for_each(|i| list(i, own(i)));
                for i in (0..start).chain(end..len).filter(|_| has_borders) {
                    let row = rows.start + line.start + i;
                    let part = |part: usize| {
                        let k = depth.start + run * runs.len + part * part_len;
                        origin.wrapping_offset(
                            self.offset_with_borders([(rows.id, row), (depth.id, k)]),
                        )
                    };
                    if parts == 1 {
                        list(i, part(0));
                        continue;
                    }
                    // SAFETY: there is room for each run that is not whole, and no part is outside.
                    (0..parts).for_each(|nth| unsafe {
                        unused
                            .add(nth * part_len)
                            .cast::<u8>()
                            .copy_from_nonoverlapping(part(nth).cast(), 4 * part_len);
                    });
                    list(i, unused);
                    unused = unused.wrapping_add(runs.len);
                }
                for i in (0..start).chain(end..len).filter(|_| !has_borders) {
                    let mut inside = (0..parts).filter(|&part| is_inside(i, part));
                    let Some(start) = inside.next() else {
                        list(i, spare);
                        continue;
                    };
                    let end = inside.next_back().unwrap_or(start) + 1;
                    // SAFETY: there is room for each run that is partly outside, and these parts are inside.
                    unsafe {
                        unused.copy_from_nonoverlapping(spare, runs.len);
                        unused.add(start * part_len).cast::<u8>().copy_from_nonoverlapping(
                            own(i).wrapping_add(start * part_len).cast(),
                            4 * (end - start) * part_len,
                        );
                    }
                    list(i, unused);
                    unused = unused.wrapping_add(runs.len);
                }
            }
        });
    }
}
