//! Cuts a nest into parts for threads. No two parts write to the same byte.

use super::Call;
use super::nest::{Nest, Role, Walk};
use crate::pool::{MAX_PARTS, parts_for, run_parts};
use arrayvec::ArrayVec;

/// Runs `run` on nests that together cover `nest`, cut along one of the loops before `end`.
///
/// # Safety
/// `run` must write only to the output elements of the nest that it is given.
pub(crate) unsafe fn in_parts(call: &Call<'_>, nest: &Nest, end: usize, run: &dyn Fn(&Nest)) {
    let parts = parts_for(call.pool, nest.volume(0..nest.lens.len()));
    if parts == 1 {
        return run(nest);
    }
    let (axis, cuts) = cut(nest, end, parts);
    // SAFETY: parts have different elements, and `cut` has kept their bytes apart.
    unsafe {
        run_parts(call.pool, cuts.len() - 1, &|part| {
            let mut own = nest.clone();
            own.narrow(axis, cuts[part]..cuts[part + 1]);
            run(&own);
        });
    }
}

/// An axis, and the positions where up to `parts` parts start and the last one ends.
pub(crate) fn cut(
    nest: &Nest,
    end: usize,
    parts: usize,
) -> (usize, ArrayVec<usize, { MAX_PARTS + 1 }>) {
    let nibbles =
        || nest.walks.iter().filter(|walk| walk.role == Role::Output && walk.dtype.bits() == 4);
    let axis = match nibbles().next() {
        Some(walk) => (0..end)
            .filter(|&axis| nest.lens[axis] > 1)
            .max_by_key(|&axis| walk.strides[axis].abs()),
        None => (0..end)
            .find(|&axis| nest.lens[axis] >= 4 * parts)
            .or((0..end).max_by_key(|&axis| nest.lens[axis])),
    };
    let axis = axis.unwrap_or(0);
    let len = nest.lens[axis];
    let grain = if len >= 256 * parts { 64 } else { 1 };
    let mut cuts = ArrayVec::from_iter([0]);
    for part in 1..parts {
        let even = (len as u128 * part as u128 / parts as u128) as usize / grain * grain;
        let is_new = |at: usize| at > cuts[cuts.len() - 1] && at < len;
        let found = [even, even + 1]
            .into_iter()
            .find(|&at| is_new(at) && nibbles().all(|walk| parts_bytes(nest, walk, axis, at)));
        cuts.extend(found);
    }
    cuts.push(len);
    (axis, cuts)
}

/// Whether no byte of a 4-bit walk has elements on both sides of a cut.
fn parts_bytes(nest: &Nest, walk: &Walk, axis: usize, at: usize) -> bool {
    let (whole, stride) = (nest.span(walk), walk.strides[axis]);
    let (before, after) =
        (at as isize * stride.abs(), (nest.lens[axis] - at) as isize * stride.abs());
    let (below, above) = if stride > 0 { (before, after) } else { (after, before) };
    (whole.end - 1 - above) >> 1 < (whole.start + below) >> 1
}
