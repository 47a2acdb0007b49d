//! Follows a position such as `clamp(floor((a * j + b) / d), 0, n - 1)` along `j`, without dividing.
//!
//! Resizing has such positions. Each lane keeps a quotient and a remainder, as Bresenham's algorithm
//! does, so a vector takes a few additions of `i32`.

use super::interval::{self, Interval, Kind};
use super::{Routine, affine};
use crate::read::picking::Term;
use crate::simd::{self, CHUNK, Int, Simd};
use crate::types::Cpu;
use crate::types::exact::Scope;
use crate::types::program::{AxisId, Function, Node, NodeId};

/// Divisors and quotients stay below this, so that the sum of two fits an `i32`.
const LIMIT: i64 = 1 << 30;

/// The vectors that are computed side by side, since each step of one waits for the step before.
const VECTORS: usize = 4;

/// A whole number that is linear in one axis, over a constant, rounded down and then clamped.
#[derive(Clone, Copy)]
pub(super) struct Quotient {
    axis: AxisId,
    /// The dividend at position 0 of the axis, and what each position adds.
    offset: i64,
    slope: i64,
    divisor: i32,
    least: i32,
    most: i32,
}

impl Quotient {
    /// A formula as a quotient, if it has that form once its intervals have decided what they can.
    pub(super) fn of(nodes: &[Node], intervals: &[Interval], scope: &Scope<'_>) -> Option<Self> {
        let operation = |mut id: NodeId| loop {
            let Node::Apply(function, arguments) = nodes[id] else { return None };
            match interval::passed_through(function, arguments, intervals) {
                Some(argument) => id = argument,
                None => return Some((function, arguments)),
            }
        };
        let whole = |id: NodeId| {
            let value = intervals[id.index()].constant()?;
            (intervals[id.index()].kind == Kind::Whole && value.abs() < LIMIT as f64)
                .then_some(value as i32)
        };
        let (mut least, mut most) = (i32::MIN, i32::MAX);
        let mut id = affine::root(nodes)?;
        // An inner clamp acts first, so the limits of the outer ones apply to its own.
        while let (function @ (Function::Min | Function::Max), &[value, limit]) = operation(id)? {
            let limit = whole(limit)?.clamp(least, most);
            if function == Function::Min {
                most = limit
            } else {
                least = limit
            }
            id = value;
        }
        let (rounding @ (Function::Floor | Function::Ceil), &[division]) = operation(id)? else {
            return None;
        };
        let (Function::Div, &[dividend, divisor]) = operation(division)? else { return None };
        let divisor = whole(divisor).filter(|&divisor| divisor > 0)?;

        let mut axes = nodes.iter().filter_map(|node| match *node {
            Node::Index(axis) => Some(axis),
            _ => None,
        });
        let axis = axes.next().filter(|_| axes.next().is_none())?;
        let mut is_linear = true;
        let constrain = &mut |limit: affine::Affine| is_linear &= limit.as_constant().is_some();
        let here = affine::piece_at(nodes, dividend, scope, &[axis], constrain)?;
        let slope = here.slopes[0];
        let rounding = if rounding == Function::Ceil { i64::from(divisor - 1) } else { 0 };
        let to_here = slope.checked_mul(scope.at[axis.index()].get() as i64)?;
        let offset = here.value.checked_sub(to_here)?.checked_add(rounding)?;
        let has_each_position = scope.binding.positions(axis).step == 1;
        (is_linear && has_each_position).then_some(Self {
            axis,
            offset,
            slope,
            divisor,
            least,
            most,
        })
    }
}

/// A quotient at some position, and what each step adds to it.
struct Walk {
    quotient: Quotient,
    /// Each is a whole part and a remainder.
    first: (i32, i32),
    step: (i32, i32),
    stride: i32,
}

impl Routine {
    /// Writes the offsets of a term along an axis, from the position that the scope is at, and says
    /// whether it could. The formula must be a quotient that is linear and inside throughout.
    pub(in crate::read) fn write_quotients(
        &self,
        cpu: Cpu,
        scope: &Scope<'_>,
        axis: AxisId,
        term: &Term,
        offsets: &mut [i32],
    ) -> bool {
        let walk = self.walk(scope, axis, term, offsets.len());
        walk.inspect(|walk| write_walk(cpu, walk, offsets)).is_some()
    }

    fn walk(&self, scope: &Scope<'_>, axis: AxisId, term: &Term, len: usize) -> Option<Walk> {
        let quotient =
            self.quotient.filter(|own| own.axis == axis && self.interval.is_inside(term.len))?;
        let Quotient { offset, slope, .. } = quotient;
        let divisor = i64::from(quotient.divisor);
        let first = offset.checked_add(slope.checked_mul(scope.at[axis.index()].get() as i64)?)?;
        // The lanes run on past the last offset.
        let last = first.checked_add(slope.checked_mul((len + 2 * VECTORS * CHUNK) as i64)?)?;
        let divided = |number: i64| {
            let whole = number.div_euclid(divisor);
            (-LIMIT..LIMIT)
                .contains(&whole)
                .then(|| (whole as i32, number.rem_euclid(divisor) as i32))
        };
        divided(last)?;
        let stride = term.stride.try_into().ok()?;
        Some(Walk { quotient, first: divided(first)?, step: divided(slope)?, stride })
    }
}

dispatch!(fn write_walk(walk: &Walk, offsets: &mut [i32]) = write_walk_with[];);

#[inline(always)]
fn write_walk_with<S: Simd>(s: S, walk: &Walk, offsets: &mut [i32]) {
    let &Walk { quotient: Quotient { divisor, least, most, .. }, first, step, stride } = walk;
    let plus = |(whole, remainder): (i32, i32), (more, rest): (i32, i32)| {
        let carry = i32::from(remainder + rest >= divisor);
        (whole + more + carry, remainder + rest - carry * divisor)
    };
    // Each lane starts at its own position, and `leap` takes it to the next vector.
    let mut lanes = [[0; CHUNK]; 2];
    let mut leap = (0, 0);
    each!(lane < S::LANES => {
        (lanes[0][lane], lanes[1][lane]) = plus(first, leap);
        leap = plus(leap, step);
    });
    // SAFETY: a chunk is as long as any vector.
    let first_vector = unsafe {
        (simd::load(s, lanes[0].as_ptr().cast(), 0), simd::load(s, lanes[1].as_ptr().cast(), 0))
    };
    let mut vectors = [first_vector; VECTORS];
    let mut long_leap = leap;
    each!(v < VECTORS - 1 => {
        vectors[v + 1] = advanced(s, first_vector, long_leap, divisor);
        long_leap = plus(long_leap, leap);
    });
    for offsets in offsets.chunks_mut(VECTORS * S::LANES) {
        let mut written = [s.i32(0); VECTORS];
        each!(v < VECTORS => {
            written[v] = vectors[v].0.max(s.i32(least)).min(s.i32(most)) * s.i32(stride);
            vectors[v] = advanced(s, vectors[v], long_leap, divisor);
        });
        // SAFETY: the vectors are so many `i32`.
        let written: &[i32] =
            unsafe { core::slice::from_raw_parts((&raw const written).cast(), VECTORS * S::LANES) };
        match offsets.len() == written.len() {
            // With a constant length, this is a few stores and no call.
            true => offsets[..written.len()].copy_from_slice(written),
            false => offsets.copy_from_slice(&written[..offsets.len()]),
        }
    }
}

/// Adds a whole part and a remainder to those of each lane.
#[inline(always)]
fn advanced<S: Simd>(
    s: S,
    (wholes, remainders): (S::I32, S::I32),
    (more, rest): (i32, i32),
    divisor: i32,
) -> (S::I32, S::I32) {
    let excess = remainders + s.i32(rest - divisor);
    let borrows = excess.shift_right(31);
    (wholes + s.i32(more + 1) - borrows, excess + ((s.i32(0) - borrows) & s.i32(divisor)))
}
