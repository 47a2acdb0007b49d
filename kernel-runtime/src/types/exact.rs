//! The arithmetic of positions and lengths: exact on whole numbers, and otherwise in the working type.

#![allow(missing_docs, reason = "hidden; each is the function of the language with its name")]

use super::binding::{AXES, Binding};
use super::line::{Line, Table};
use super::order::{RUN, SPAN, exceeds};
use super::program::{AttributeKind, AxisId, OperandId, Reduction};
use super::{Dtype, Error, Raw};
use core::cell::Cell;
use core::cmp::Ordering;
use half::{bf16, f16};
use kernelsmith_common::limits::MAX_SHIFT;

/// A number of a formula. A condition is a whole 0 or 1.
#[derive(Clone, Copy)]
pub enum Exact {
    Whole(i128),
    /// A quotient of whole numbers that is not whole: its floor, and its value in the working type.
    Between(i128, f64),
    Real(f64),
}

use Exact::{Between, Real, Whole};

/// Why a formula has no value.
#[derive(Clone, Copy)]
enum Fault {
    Overflow,
    Outside(OperandId, AxisId, Exact),
}

/// The least and the greatest element of an input.
pub(crate) type Extremes = (f64, f64);

/// What a formula can use.
pub struct Scope<'a> {
    pub(crate) binding: &'a Binding,
    attributes: &'a [f64],
    /// Empty if no formula that reads an input will run.
    operands: &'a [Raw],
    /// For each input, if they have been found.
    extremes: &'a [Option<Extremes>],
    wide: bool,
    /// The position along each axis.
    pub(crate) at: [Cell<usize>; AXES],
    fault: Cell<Option<Fault>>,
}

impl Exact {
    /// The number, if it is whole and fits.
    #[inline(always)]
    pub(crate) fn whole(self) -> Option<i128> {
        match self {
            Whole(whole) => Some(whole),
            Real(real) if real.abs() < 1e18 => {
                (real as i64 as f64 == real).then(|| (real as i64).into())
            }
            Real(real) if real.abs() < 1e38 => Some(huge_whole(real)),
            _ => None,
        }
    }

    /// The number, if it is a position along an axis of this length.
    #[inline(always)]
    pub(crate) fn inside(self, len: usize) -> Option<usize> {
        usize::try_from(self.whole()?).ok().filter(|&position| position < len)
    }

    #[inline(always)]
    fn is_true(self) -> bool {
        !matches!(self, Whole(0))
    }

    #[inline(always)]
    fn of(truth: bool) -> Self {
        Whole(truth.into())
    }
}

impl core::fmt::Display for Exact {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self {
            Whole(whole) => whole.fmt(f),
            Between(_, real) | Real(real) => real.fmt(f),
        }
    }
}

// Each of these is a call, which the optimizer would otherwise make whether or not it is needed.
#[cold]
#[inline(never)]
fn huge_whole(real: f64) -> i128 {
    real as i128
}

#[cold]
#[inline(never)]
fn huge_real(whole: i128, wide: bool) -> f64 {
    if wide { whole as f64 } else { (whole as f32).into() }
}

/// A whole number as an `f64`, rounded to odd. A second rounding to a narrower type then acts as the only one.
#[inline(always)]
pub(crate) fn to_odd(whole: i128) -> f64 {
    let bits = i128::BITS - whole.unsigned_abs().leading_zeros();
    let dropped = (1 << bits.saturating_sub(f64::MANTISSA_DIGITS)) - 1;
    let odd = if whole & dropped == 0 { whole } else { whole & !dropped | (dropped + 1) };
    i64::try_from(odd).map_or_else(|_| huge_real(odd, true), |odd| odd as f64)
}

/// Defines bit operations. The compiler has seen to it that their arguments are whole, but for a quotient
/// by 0, which counts as 0.
macro_rules! bit_operations {
    ($($name:ident($($argument:ident),*) = $whole:expr;)*) => {$(
        #[inline(always)]
        pub fn $name(&self, $($argument: Exact),*) -> Exact {
            $(let $argument = $argument.whole().unwrap_or(0);)*
            self.checked($whole)
        }
    )*};
}

/// Defines operations from what they do to whole numbers, and to any others.
macro_rules! operations {
    ($($name:ident($($argument:ident),*) = $whole:expr, $real:expr;)*) => {$(
        #[inline(always)]
        pub fn $name(&self, $($argument: Exact),*) -> Exact {
            if let ($(Whole($argument),)*) = ($($argument,)*) {
                return self.checked($whole);
            }
            $(let $argument = self.real($argument);)*
            self.rounded($real)
        }
    )*};
}

impl<'a> Scope<'a> {
    /// One for formulas that read no input.
    #[inline]
    pub(crate) fn new(binding: &'a Binding, attributes: &'a [f64], wide: bool) -> Self {
        let at = [const { Cell::new(0) }; AXES];
        binding.region.axes().for_each(|(axis, positions)| at[axis.index()].set(positions.first));
        Self { binding, attributes, operands: &[], extremes: &[], wide, at, fault: Cell::new(None) }
    }

    /// Moves to one of the positions of an axis that are in the binding's region.
    #[inline]
    pub(crate) fn move_to(&self, axis: AxisId, index: usize) {
        let positions = self.binding.positions(axis);
        self.at[axis.index()].set(positions.first + index * positions.step);
    }

    /// Whether the working type is `f64`.
    pub(crate) fn is_wide(&self) -> bool {
        self.wide
    }

    pub(crate) fn extremes_of(&self, input: OperandId) -> Option<(Extremes, Dtype)> {
        Some(((*self.extremes.get(input.index())?)?, self.operands[input.index()].dtype))
    }

    /// # Safety
    /// The operands must be those that were bound, with their elements alive for `'a`. Any extremes must
    /// be those of their elements.
    #[inline]
    pub(crate) unsafe fn reading(
        self,
        operands: &'a [Raw],
        extremes: &'a [Option<Extremes>],
    ) -> Self {
        Self { operands, extremes, ..self }
    }

    #[inline(always)]
    fn checked(&self, whole: Option<i128>) -> Exact {
        if whole.is_none() {
            self.fault.set(Some(Fault::Overflow));
        }
        Whole(whole.unwrap_or(0))
    }

    #[inline(always)]
    pub(crate) fn rounded(&self, real: f64) -> Exact {
        Real(if self.wide { real } else { (real as f32).into() })
    }

    /// The number in the working type.
    #[inline(always)]
    pub fn real(&self, number: Exact) -> f64 {
        match number {
            Whole(whole) => match (i32::try_from(whole), self.wide) {
                (Ok(small), true) => small.into(),
                (Ok(small), false) => (small as f32).into(),
                _ => huge_real(whole, self.wide),
            },
            Between(_, real) | Real(real) => real,
        }
    }

    #[inline(always)]
    pub fn constant(&self, narrow: f32, wide: f64) -> Exact {
        Real(wide)
            .whole()
            .filter(|_| wide != 0.0 || wide.is_sign_positive())
            .map_or(Real(if self.wide { wide } else { narrow.into() }), Whole)
    }

    #[inline(always)]
    pub fn attribute(&self, number: usize, kind: AttributeKind) -> Exact {
        let value = self.attributes[number];
        if matches!(kind, AttributeKind::F32 | AttributeKind::F64) {
            Real(value)
        } else {
            Whole((value as i32).into())
        }
    }

    #[inline(always)]
    pub fn len(&self, axis: AxisId) -> Exact {
        Whole(
            if axis.is_named() { self.binding.len(axis) } else { self.binding.volume_of(&[axis]) }
                as i128,
        )
    }

    #[inline(always)]
    pub fn index(&self, axis: AxisId) -> Exact {
        Whole(self.at[axis.index()].get() as i128)
    }

    operations! {
        add(a, b) = a.checked_add(b), a + b;
        sub(a, b) = a.checked_sub(b), a - b;
        mul(a, b) = a.checked_mul(b), a * b;
        neg(a) = a.checked_neg(), -a;
        abs(a) = a.checked_abs(), a.abs();
        min(a, b) = Some(a.min(b)), if a.is_nan() || b.is_nan() { f64::NAN } else { core::cmp::min_by(a, b, f64::total_cmp) };
        max(a, b) = Some(a.max(b)), if a.is_nan() || b.is_nan() { f64::NAN } else { core::cmp::max_by(a, b, f64::total_cmp) };
    }

    bit_operations! {
        bit_and(a, b) = Some(a & b);
        bit_or(a, b) = Some(a | b);
        bit_xor(a, b) = Some(a ^ b);
        shift_left(a, b) = a.checked_mul(1 << b.clamp(0, MAX_SHIFT.into()));
        shift_right(a, b) = Some(a >> b.clamp(0, MAX_SHIFT.into()));
        count_ones(a) = Some(a.count_ones().into());
        // A narrow division is several times as fast.
        remainder(a, b) = Some(match (i32::try_from(a), i32::try_from(b)) {
            (Ok(a), Ok(b)) => a.checked_rem(b).unwrap_or(0).into(),
            _ => a.checked_rem(b).unwrap_or(0),
        });
    }

    /// `a as dtype`, where `round_trip` is a store and a load of that dtype.
    #[inline(always)]
    pub fn cast(&self, a: Exact, dtype: Dtype, round_trip: fn([f64; 1]) -> f64) -> Exact {
        let real = match a {
            Whole(whole) if dtype.bits() < 64 => to_odd(whole),
            _ => self.real(a),
        };
        match (dtype.whole_range(), a) {
            (Some((low, high)), Whole(whole)) if dtype != Dtype::Bool => {
                Whole(whole.clamp(low, high))
            }
            (Some((_, high)), _) => Whole(i128::from(round_trip([real]) as i64).min(high)),
            (None, _) => self.rounded(round_trip([real])),
        }
    }

    #[inline(always)]
    pub fn div(&self, a: Exact, b: Exact) -> Exact {
        let real = || self.rounded(self.real(a) / self.real(b));
        let (Whole(a), Whole(b @ (..=-1 | 1..))) = (a, b) else { return real() };
        // A narrow division is several times as fast.
        let quotient = match (u32::try_from(a), u32::try_from(b)) {
            (Ok(a), Ok(b)) => i128::from(a / b),
            _ if b == -1 => return self.checked(a.checked_neg()),
            _ => a / b,
        };
        match quotient * b == a {
            true => Whole(quotient),
            false => Between(quotient - i128::from((a < 0) != (b < 0)), self.real(real())),
        }
    }

    /// Rounds a real number with `round`. A quotient of whole numbers gets `above` its floor, if given.
    #[inline(always)]
    pub fn round_with(&self, a: Exact, above: Option<i128>, round: fn([f64; 1]) -> f64) -> Exact {
        match (a, above) {
            (Whole(_), _) => a,
            (Between(floor, _), Some(above)) => Whole(floor + above),
            _ => {
                let real = Real(round([self.real(a)]));
                real.whole().map_or(real, Whole)
            }
        }
    }

    /// A function that is always computed in the working type.
    #[inline(always)]
    pub fn apply<const N: usize>(
        &self,
        arguments: [Exact; N],
        narrow: fn([f32; N]) -> f32,
        wide: fn([f64; N]) -> f64,
    ) -> Exact {
        let reals = arguments.map(|argument| self.real(argument));
        Real(if self.wide { wide(reals) } else { narrow(reals.map(|real| real as f32)).into() })
    }

    #[inline(always)]
    fn compare(&self, a: Exact, b: Exact) -> Option<Ordering> {
        match (a, b) {
            (Whole(a), Whole(b)) => Some(a.cmp(&b)),
            (Whole(a), Between(b, _)) => Some(a.cmp(&b).then(Ordering::Less)),
            (Between(a, _), Whole(b)) => Some(a.cmp(&b).then(Ordering::Greater)),
            _ => self.real(a).partial_cmp(&self.real(b)),
        }
    }

    #[inline(always)]
    pub fn less(&self, a: Exact, b: Exact) -> Exact {
        Exact::of(self.compare(a, b).is_some_and(Ordering::is_lt))
    }

    #[inline(always)]
    pub fn less_equal(&self, a: Exact, b: Exact) -> Exact {
        Exact::of(self.compare(a, b).is_some_and(Ordering::is_le))
    }

    #[inline(always)]
    pub fn equal(&self, a: Exact, b: Exact) -> Exact {
        Exact::of(self.compare(a, b).is_some_and(Ordering::is_eq))
    }

    #[inline(always)]
    pub fn is_nan(&self, a: Exact) -> Exact {
        Exact::of(self.real(a).is_nan())
    }

    #[inline(always)]
    pub fn not(&self, a: Exact) -> Exact {
        Exact::of(!a.is_true())
    }

    #[inline(always)]
    pub fn select(&self, condition: Exact, yes: Exact, no: Exact) -> Exact {
        if condition.is_true() { yes } else { no }
    }

    /// The position along a dimension of an operand, with `pick` giving that of any picked axis.
    /// Outside, it gives the axis and the position at fault.
    #[inline(always)]
    pub(crate) fn locate(
        &self,
        operand: usize,
        dimension: usize,
        pick: impl Fn(AxisId) -> Option<Exact>,
    ) -> Result<usize, (AxisId, Exact)> {
        let mut located = 0;
        for &axis in self.binding.axes_of(operand, dimension) {
            let (len, own) = (self.binding.len(axis), self.at[axis.index()].get());
            located = located * len
                + match pick(axis) {
                    Some(position) => position.inside(len).ok_or((axis, position))?,
                    None if own < len => own,
                    None => return Err((axis, self.index(axis))),
                };
        }
        Ok(located)
    }

    /// The offset of an input's element at the present position. Outside, it gives the axis and the
    /// position at fault.
    #[inline(always)]
    fn offset_of(
        &self,
        operand: OperandId,
        picks: &[(AxisId, Exact)],
    ) -> Result<isize, (AxisId, Exact)> {
        let raw = &self.operands[operand.index()];
        let pick = |axis| picks.iter().find(|pick| pick.0 == axis).map(|pick| pick.1);
        let mut offset = raw.layout.offset;
        for (dimension, &len) in raw.layout.shape.iter().enumerate() {
            if len == 1 && picks.is_empty() {
                continue;
            }
            let position = self.locate(operand.index(), dimension, pick)?;
            // A dimension of 1 may be broadcast.
            if position < len {
                offset += position as isize * raw.layout.strides[dimension];
            }
        }
        assert!(raw.layout.elements != 0 && raw.packed.is_none());
        Ok(offset)
    }

    /// The elements of an input at so many positions of some axes, from the present ones on and with the
    /// last axis fastest. They must be inside, have whole bytes and be evenly spaced.
    pub(crate) fn line_of(
        &self,
        operand: OperandId,
        picks: &[(AxisId, Exact)],
        extents: &[(AxisId, usize)],
    ) -> Option<Line<'a>> {
        let raw = &self.operands[operand.index()];
        let first = self.offset_of(operand, picks).ok()?;
        let (mut stride, mut len) = (0, 1);
        for &(axis, count) in extents.iter().rev().filter(|&&(_, count)| count > 1) {
            let at = &self.at[axis.index()];
            let start = at.replace(at.get() + (count - 1) * self.binding.positions(axis).step);
            let last = self.offset_of(operand, picks);
            at.set(start);
            let step = (last.ok()? - first) / (count as isize - 1);
            if len == 1 {
                stride = step;
            }
            (stride.checked_mul(len as isize) == Some(step)).then_some(())?;
            len *= count;
        }
        // SAFETY: an offset is linear in each position, and each axis has been seen to have its last one.
        unsafe { Line::new(raw, first, stride, len) }
    }

    /// The [line](Self::line_of) for each position of the pick at `place`.
    pub(crate) fn table_of(
        &self,
        operand: OperandId,
        (picks, place): (&mut [(AxisId, Exact)], usize),
        extents: &[(AxisId, usize)],
    ) -> Option<Table<'a>> {
        let lines = self.binding.len(picks[place].0);
        let mut line_at = |position: usize| {
            picks[place].1 = Whole(position as i128);
            self.line_of(operand, picks, extents)
        };
        // SAFETY: an offset is linear in each position, and both ends are inside.
        Some(unsafe { Table::new(line_at(0)?, line_at(lines.checked_sub(1)?)?, lines) })
    }

    /// An element of an input, which is plain.
    #[inline(always)]
    pub fn load(
        &self,
        operand: OperandId,
        picks: &[(AxisId, Exact)],
        otherwise: Option<Exact>,
    ) -> Exact {
        let raw = &self.operands[operand.index()];
        let offset = match self.offset_of(operand, picks) {
            Ok(offset) => offset,
            Err((axis, at)) => return otherwise.unwrap_or_else(|| self.outside(operand, axis, at)),
        };
        macro_rules! read {
            ($type:ty) => {
                // SAFETY: the element is one of the operand's, which is alive.
                unsafe { raw.address(offset).cast::<$type>().read_unaligned() }
            };
        }
        match raw.dtype {
            Dtype::I64 => Whole(read!(i64).into()),
            Dtype::I32 => Whole(read!(i32).into()),
            Dtype::U32 => Whole(read!(u32).into()),
            Dtype::I16 => Whole(read!(i16).into()),
            Dtype::U16 => Whole(read!(u16).into()),
            Dtype::I8 => Whole(read!(i8).into()),
            Dtype::U8 => Whole(read!(u8).into()),
            Dtype::I4 => Whole((read!(i8) << (4 - 4 * (offset & 1)) >> 4).into()),
            Dtype::U4 => Whole((read!(u8) >> (4 * (offset & 1)) & 15).into()),
            Dtype::Bool => Exact::of(read!(u8) != 0),
            Dtype::F16 => Real(read!(f16).to_f64()),
            Dtype::Bf16 => Real(read!(bf16).to_f64()),
            Dtype::F32 => Real(read!(f32).into()),
            Dtype::F64 => self.rounded(read!(f64)),
            dtype => unreachable!("the compiler refuses {dtype} in a position"),
        }
    }

    /// Calls `visit` at each position along some axes, row-major, and then goes back to the present one.
    pub(crate) fn each_position(
        &self,
        mut axes: impl Iterator<Item = AxisId> + Clone,
        visit: &mut impl FnMut(),
    ) {
        let Some(axis) = axes.next() else { return visit() };
        let (at, is_last) = (&self.at[axis.index()], axes.clone().next().is_none());
        let before = at.get();
        for position in 0..self.binding.len(axis) {
            at.set(position);
            if is_last { visit() } else { self.each_position(axes.clone(), visit) }
        }
        at.set(before);
    }

    /// Reduces exactly if all the terms are whole, and else in the working type. `term` gives whether a
    /// term counts, and the term.
    pub fn reduce(&self, kind: Reduction, list: &[AxisId], term: &dyn Fn() -> [Exact; 2]) -> Exact {
        let sign = if matches!(kind, Reduction::Min | Reduction::Argmin) { -1.0 } else { 1.0 };
        let (mut count, mut best, mut lanes, mut sums) = (0, None, [0.0; 32], [0.0; 2]);
        let mut exact_sum = Some(Whole(0)).filter(|_| kind == Reduction::Sum);
        let (add, len) =
            (|a: f64, b: f64| self.real(self.rounded(a + b)), self.binding.volume_of(list));
        let is_better = |later, earlier| match (later, earlier) {
            (Whole(later), Whole(earlier)) => f64::from(later.cmp(&earlier) as i8) == sign,
            _ => exceeds(sign * self.real(later), sign * self.real(earlier)),
        };
        self.each_position(self.binding.in_order(list), &mut || {
            let [counts, number] = term();
            if counts.is_true() {
                lanes[count % 32] = add(lanes[count % 32], self.real(number));
                exact_sum = exact_sum
                    .filter(|_| matches!(number, Whole(_)))
                    .map(|sum| self.add(sum, number));
                best = best.filter(|&(_, best)| !is_better(number, best)).or(Some((count, number)));
            }
            count += 1;
            if count % RUN == 0 || count == len {
                [16, 8, 4, 2, 1].into_iter().for_each(|half| {
                    (0..half).for_each(|i| lanes[i] = add(lanes[i], lanes[i + half]))
                });
                sums[1] += core::mem::take(&mut lanes)[0];
            }
            if count % SPAN == 0 {
                sums = [sums[0] + sums[1], 0.0];
            }
        });
        let (position, extreme) = best.unwrap_or((0, Real(-sign * f64::INFINITY)));
        match kind {
            Reduction::Sum => exact_sum.unwrap_or(self.rounded(sums[0] + sums[1])),
            Reduction::Max | Reduction::Min if matches!(extreme, Whole(_)) => extreme,
            Reduction::Max | Reduction::Min => Real(self.real(extreme)),
            Reduction::Argmax | Reduction::Argmin => Whole(position as i128),
        }
    }

    /// Whether a position is inside an axis, or from 0 up. With `is_required`, outside is a fault.
    #[inline(always)]
    pub fn test(&self, axis: Option<AxisId>, position: Exact, is_required: bool) -> Exact {
        let Some(axis) = axis else {
            return Exact::of(position.whole().is_some_and(|whole| whole >= 0));
        };
        let is_inside = position.inside(self.binding.len(axis)).is_some();
        if is_required && !is_inside {
            let operands = self.binding.program.operands.iter();
            let owner = operands
                .take_while(|spec| !core::ptr::eq(*spec, self.binding.program.owner(axis)))
                .count();
            return self.outside(OperandId(owner as u8), axis, position);
        }
        Exact::of(is_inside)
    }

    #[cold]
    pub(crate) fn outside(&self, operand: OperandId, axis: AxisId, position: Exact) -> Exact {
        self.fault.set(self.fault.get().or(Some(Fault::Outside(operand, axis, position))));
        Whole(0)
    }

    /// The error for the first fault since the last call of this.
    #[inline]
    pub(crate) fn take_fault(&self) -> Result<(), Error> {
        self.fault.take().map_or(Ok(()), |fault| Err(self.describe(fault)))
    }

    #[cold]
    fn describe(&self, fault: Fault) -> Error {
        let (program, Fault::Outside(operand, axis, position)) = (self.binding.program, fault)
        else {
            return error!(Overflow, "a position or a length overflows i128");
        };
        let (name, len) = (&program.axes[axis].name, self.binding.len(axis));
        let template = "axis `{}` has length {}, which does not fit a pick of position {}";
        let position = position
            .whole()
            .and_then(|whole| i64::try_from(whole).ok())
            .map_or_else(|| (self.real(position) as f32).into(), Into::into);
        Error::new(super::error::ErrorKind::Shape, template, &[name.into(), len.into(), position])
            .of(&program.operands[operand].name)
    }
}
