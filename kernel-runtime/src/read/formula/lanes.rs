//! Runs a [`Routine`] along one axis, an instruction at a time for a block of positions.

use super::interval::{Kind, shift_factor};
use super::routine::{Instruction, Location, Operation, REGISTERS, Routine};
use crate::math::Work;
use crate::simd::{self, Real, Simd};
use crate::tile::fold::lane_numbers;
use crate::types::exact::Scope;
use crate::types::line::{Line, Table};
use crate::types::program::{AxisId, Function};
use crate::types::{Cpu, Dtype};
use core::mem::MaybeUninit;
use core::ops::Range;

/// The bytes of a block of values. All the registers then take 8 KiB, and stay in the first-level cache.
const BLOCK_BYTES: usize = 1024;
/// In a list of offsets, that of a position which is outside.
pub(crate) const OUTSIDE: i32 = i32::MIN;

/// Room for the values of a node, for a block.
#[repr(align(64))]
struct Register {
    _values: MaybeUninit<[u8; BLOCK_BYTES]>,
}

/// A type of the lanes that routines run in.
trait Lane: Work + PartialEq + Into<f64> {
    fn of_int(number: i32) -> Self;
    fn of_f64(number: f64) -> Self;
    /// The nearest whole number, if that is small. Unlike `as`, this vectorizes: an addition leaves the
    /// number in the low bits of the sum.
    fn nearest(self) -> i32;
    fn truncate<S: Simd>(s: S, v: Self::Vector<S>) -> S::I32;
}

macro_rules! lanes {
    ($($type:ty: $truncate:ident),*) => {$(
        impl Lane for $type {
            #[inline(always)]
            fn of_int(number: i32) -> Self {
                number as Self
            }
            #[inline(always)]
            fn of_f64(number: f64) -> Self {
                number as Self
            }
            #[inline(always)]
            fn nearest(self) -> i32 {
                const SHIFTER: $type = (3_u64 << (<$type>::MANTISSA_DIGITS - 2)) as $type;
                (self + SHIFTER).to_bits().wrapping_sub(SHIFTER.to_bits()) as i32
            }
            #[inline(always)]
            fn truncate<S: Simd>(s: S, v: Self::Vector<S>) -> S::I32 {
                s.$truncate(v)
            }
        }
    )*};
}
lanes!(f32: truncate_f32, f64: truncate_f64);

/// The `len` positions from `first` that are inside, and the stride that a position is multiplied by.
#[derive(Clone, Copy)]
pub(crate) struct PickedAxis {
    pub(crate) first: i32,
    pub(crate) len: i32,
    pub(crate) stride: i32,
}

/// A routine, and the positions that it is run for.
struct Job<'a> {
    routine: &'a Routine,
    scope: &'a Scope<'a>,
    axis: AxisId,
    /// One for each load, with an element for each offset.
    tables: &'a [Table<'a>],
    picked: PickedAxis,
}

impl Routine {
    /// Adds its positions, times their stride, to some offsets along an axis from the position that
    /// the scope is at. An offset becomes [`OUTSIDE`] unless its position is whole and inside.
    pub(crate) fn add_offsets(
        &self,
        cpu: Cpu,
        scope: &Scope<'_>,
        axis: AxisId,
        picked: PickedAxis,
        offsets: &mut [i32],
    ) -> Option<()> {
        let tables = &self.tables(scope, &[(axis, offsets.len())])?;
        run(cpu, &Job { routine: self, scope, axis, tables, picked }, offsets);
        Some(())
    }
}

dispatch!(narrow fn run(job: &Job<'_>, offsets: &mut [i32]) = run_with[];);

#[inline(always)]
fn run_with<S: Simd>(s: S, job: &Job<'_>, offsets: &mut [i32]) {
    let mut registers = [const { Register { _values: MaybeUninit::uninit() } }; REGISTERS];
    // Without vectors, narrower lanes would gain nothing.
    if const { S::LANES > 1 } && job.routine.fits_f32 {
        run_in::<S, f32>(s, job, &mut registers, offsets);
    } else {
        run_in::<S, f64>(s, job, &mut registers, offsets);
    }
}

#[inline(always)]
fn run_in<S: Simd, W: Lane>(
    s: S,
    job: &Job<'_>,
    registers: &mut [Register; REGISTERS],
    offsets: &mut [i32],
) {
    let block_len = BLOCK_BYTES / size_of::<W>();
    let mut block = Block {
        s,
        job,
        registers: registers.as_mut_ptr(),
        vary: [false; REGISTERS],
        positions: 0..0,
    };
    for offsets in offsets.chunks_mut(block_len) {
        block.positions = block.positions.end..block.positions.end + offsets.len();
        for instruction in &job.routine.instructions {
            block.execute::<W>(instruction);
        }
        match block.source::<W>(job.routine.result) {
            Source::Uniform(value) => {
                let added = offset_of(value.first(), job.picked);
                offsets.iter_mut().for_each(|offset| *offset = sum_of(*offset, added));
            }
            Source::Varying(values) => {
                // SAFETY: an instruction has written a value for each position.
                let values =
                    unsafe { core::slice::from_raw_parts(values.cast::<W>(), offsets.len()) };
                for (offset, &value) in offsets.iter_mut().zip(values) {
                    *offset = sum_of(*offset, offset_of(value, job.picked));
                }
            }
        }
    }
}

/// The registers of a routine, as it runs for some of a job's positions.
struct Block<'a, S> {
    s: S,
    job: &'a Job<'a>,
    /// There are [`REGISTERS`]. Results may take the register of an argument, so this is no reference.
    registers: *mut Register,
    /// Whether each register has vectors that cover the positions. Otherwise it has one, which serves them all.
    vary: [bool; REGISTERS],
    positions: Range<usize>,
}

/// The values of an argument.
#[derive(Clone, Copy)]
enum Source<V> {
    Uniform(V),
    Varying(*const u8),
}

impl<S: Simd> Block<'_, S> {
    /// The vectors that cover the positions.
    #[inline(always)]
    fn vectors(&self) -> usize {
        self.positions.len().div_ceil(S::LANES)
    }

    #[inline(always)]
    fn address_of(&self, register: u8) -> *mut u8 {
        assert!(usize::from(register) < REGISTERS);
        self.registers.wrapping_add(register.into()).cast()
    }

    /// The values at a location of the routine, which its instructions so far have written.
    #[inline(always)]
    fn source<W: Lane>(&self, location: Location) -> Source<W::Vector<S>> {
        match location {
            Location::Constant(number) => {
                let constant = self.job.routine.constants[usize::from(number)];
                Source::Uniform(W::constant(self.s, constant as f32, constant))
            }
            Location::Register(number) => {
                let values = self.address_of(number);
                match self.vary[usize::from(number)] {
                    true => Source::Varying(values),
                    // SAFETY: a routine reads only registers that it has written.
                    false => Source::Uniform(unsafe { simd::load(self.s, values, 0) }),
                }
            }
        }
    }

    /// Writes an instruction's register.
    #[inline(always)]
    fn execute<W: Lane>(&mut self, instruction: &Instruction) {
        let Self { s, job, .. } = *self;
        self.vary[usize::from(instruction.register)] = match instruction.operation {
            Operation::Apply(function) => self.apply::<W>(function, instruction),
            Operation::Load(number)
                if matches!(instruction.arguments[0], Location::Register(_)) =>
            {
                self.load_picked::<W>(&job.tables[usize::from(number)], instruction)
            }
            Operation::Load(number) => {
                let line = &job.tables[usize::from(number)].first;
                let varies = !line.is_uniform();
                let positions = if varies { self.positions.clone() } else { 0..1 };
                let room = positions.len().next_multiple_of(S::LANES);
                let values = self.address_of(instruction.register).cast();
                // SAFETY: a register has room for whole vectors that cover a block.
                load::<W>(line, positions, unsafe {
                    core::slice::from_raw_parts_mut(values, room)
                });
                varies
            }
            Operation::Index(axis) => {
                let step =
                    if axis == job.axis { job.scope.binding.positions(axis).step } else { 0 };
                let first = job.scope.at[axis.index()].get() + self.positions.start * step;
                let [first, step_by_lane, step_by_vector] =
                    [first, step, step * S::LANES].map(|number| number as f64);
                let splat = W::constant(s, 0.0, 0.0);
                let mut values =
                    splat.with(first) + splat.with(step_by_lane) * lane_numbers::<S, W>(s, 0);
                let (results, mut nth) = (self.address_of(instruction.register), 0);
                while nth < if step == 0 { 1 } else { self.vectors() } {
                    // SAFETY: as for a load.
                    unsafe { simd::store(results, nth, values) };
                    (values, nth) = (values + splat.with(step_by_vector), s.opaque(nth + 1));
                }
                step != 0
            }
        };
    }

    /// Loads an element from the line of a table that each value of an instruction's argument picks.
    #[inline(always)]
    fn load_picked<W: Lane>(&mut self, table: &Table<'_>, instruction: &Instruction) -> bool {
        let Location::Register(argument) = instruction.arguments[0] else {
            unreachable!("a pick varies")
        };
        let step = usize::from(self.vary[usize::from(argument)]);
        let [lines, values] =
            [argument, instruction.register].map(|number| self.address_of(number).cast());
        // SAFETY: the argument has been written, and a register has room for whole vectors that cover a block.
        unsafe {
            pick_each::<W>(
                table,
                (lines, step),
                self.positions.clone(),
                values,
                self.vectors() * S::LANES,
            )
        };
        true
    }

    /// Applies a function to an instruction's arguments, and says whether the results vary.
    #[inline(always)]
    fn apply<W: Lane>(&mut self, function: Function, instruction: &Instruction) -> bool {
        use Function::*;
        let s = self.s;
        let (zero, one) = (W::constant(s, 0.0, 0.0), W::constant(s, 1.0, 1.0));
        // Each argument is an address and a step in vectors. A uniform one has a step of 0, so that one
        // loop serves both kinds.
        let mut uniform = [zero; 3];
        let mut arguments = [(core::ptr::null::<u8>(), 0); 3];
        each!(i < 3 => arguments[i] = match self.source::<W>(instruction.arguments[i]) {
            Source::Varying(values) => (values, 1),
            Source::Uniform(value) => {
                uniform[i] = value;
                ((&raw const uniform[i]).cast(), 0)
            }
        });
        let vary = arguments[0].1 | arguments[1].1 | arguments[2].1 != 0;
        let vectors = if vary { self.vectors() } else { 1 };
        let results = self.address_of(instruction.register);

        macro_rules! each_vector_is {
            (|$a:pat_param, $b:pat_param, $c:pat_param| $value:expr) => {{
                let mut nth = 0;
                while nth < vectors {
                    let mut loaded = [zero; 3];
                    // SAFETY: an argument that varies has all the vectors, and any other has a step of 0.
                    each!(i < 3 => loaded[i] = unsafe { simd::load(s, arguments[i].0, nth * arguments[i].1) });
                    let [$a, $b, $c] = loaded;
                    // SAFETY: a register has room for whole vectors that cover a block.
                    unsafe { simd::store::<W::Vector<S>>(results, nth, $value) }
                    // Unrolled, the loops of all the functions would take 10 KiB more on each backend.
                    nth = s.opaque(nth + 1);
                }
            }};
        }
        macro_rules! each_int_is {
            ($a:ident $operator:tt $b:ident) => {
                each_vector_is!(|$a, $b, _| W::from_int(s, W::truncate(s, $a) $operator W::truncate(s, $b)))
            };
        }
        match function {
            Add => each_vector_is!(|a, b, _| a + b),
            Sub => each_vector_is!(|a, b, _| a - b),
            Mul => each_vector_is!(|a, b, _| a * b),
            Div => each_vector_is!(|a, b, _| a / b),
            Neg => each_vector_is!(|a, _, _| a.negate()),
            Abs => each_vector_is!(|a, _, _| a.abs()),
            Min | And => each_vector_is!(|a, b, _| a.at_most(b)),
            Max | Or => each_vector_is!(|a, b, _| a.at_least(b)),
            Floor => each_vector_is!(|a, _, _| a.floor()),
            Ceil => each_vector_is!(|a, _, _| a.ceil()),
            Trunc => each_vector_is!(|a, _, _| a.trunc()),
            Round => each_vector_is!(|a, _, _| a.round()),
            Not => each_vector_is!(|a, _, _| one - a),
            Less => each_vector_is!(|a, b, _| Real::select(a.less(b), one, zero)),
            LessEqual => each_vector_is!(|a, b, _| Real::select(a.less_equal(b), one, zero)),
            Equal => each_vector_is!(|a, b, _| Real::select(a.equal(b), one, zero)),
            NotEqual => each_vector_is!(|a, b, _| Real::select(a.equal(b), zero, one)),
            Select => each_vector_is!(|a, b, c| Real::select(a.equal(zero), c, b)),
            Remainder => each_vector_is!(|a, b, _| a - b * (a / b).trunc()),
            ShiftLeft => each_vector_is!(|a, b, _| a * b.with(shift_factor(b.first().into()))),
            ShiftRight => {
                each_vector_is!(|a, b, _| (a / b.with(shift_factor(b.first().into()))).floor())
            }
            BitAnd => each_int_is!(a & b),
            BitOr => each_int_is!(a | b),
            BitXor => each_int_is!(a ^ b),
            _ => unreachable!("only those functions have intervals"),
        }
        if const { size_of::<W>() > size_of::<f32>() }
            && instruction.kind == Kind::Real
            && !self.job.scope.is_wide()
        {
            let mut nth = 0;
            while nth < vectors {
                // SAFETY: these vectors have just been written.
                unsafe {
                    simd::store(
                        results,
                        nth,
                        W::from_f32(s, W::to_f32(s, simd::load(s, results, nth))),
                    )
                };
                nth = s.opaque(nth + 1);
            }
        }
        vary
    }
}

/// Writes `room` values: for each position the element of the line that it picks, and then zeros. It has no
/// use for vectors, so all backends share it.
///
/// # Safety
/// `lines` must have a number at each `step` for each position, and `values` that room. They may be the same.
#[inline(never)]
unsafe fn pick_each<W: Lane>(
    table: &Table<'_>,
    (lines, step): (*const W, usize),
    positions: Range<usize>,
    values: *mut W,
    room: usize,
) {
    // From the last to the first, so that a line which serves them all is the last to be replaced.
    for i in (0..room).rev() {
        // SAFETY: the caller vouches for both.
        unsafe {
            let picked =
                (i < positions.len()).then(|| lines.add(i * step).read().nearest() as usize);
            let value = picked.map_or(0.0, |line| table.get(line, positions.start + i));
            values.add(i).write(W::of_f64(value));
        }
    }
}

/// Writes some elements of a line, and then copies of the first. Its interval has shown that integers fit `i32`.
#[inline(always)]
fn load<W: Lane>(line: &Line<'_>, positions: Range<usize>, values: &mut [MaybeUninit<W>]) {
    let (values, rest) = values.split_at_mut(positions.len());
    macro_rules! read {
        ($type:ty as $narrow:ty, $convert:ident) => {
            line.each::<$type>(
                positions,
                #[inline(always)]
                |i, element| _ = values[i].write(W::$convert(element as $narrow)),
            )
        };
    }
    match line.dtype() {
        Dtype::I64 => read!(i64 as i32, of_int),
        Dtype::I32 | Dtype::U32 => read!(i32 as i32, of_int),
        Dtype::I16 => read!(i16 as i32, of_int),
        Dtype::U16 => read!(u16 as i32, of_int),
        Dtype::I8 => read!(i8 as i32, of_int),
        Dtype::U8 => read!(u8 as i32, of_int),
        Dtype::F32 => read!(f32 as f64, of_f64),
        _ => unreachable!("only those dtypes have intervals"),
    }
    rest.fill(values[0]);
}

/// A position times the stride of its axis, or [`OUTSIDE`] unless it is whole and inside.
#[inline(always)]
fn offset_of<W: Lane>(value: W, PickedAxis { first, len, stride }: PickedAxis) -> i32 {
    let position = value.nearest();
    let is_inside =
        (W::of_int(position) == value) & ((position.wrapping_sub(first) as u32) < len as u32);
    if is_inside { position.wrapping_mul(stride) } else { OUTSIDE }
}

/// The sum of two offsets, which is outside if either is.
#[inline(always)]
fn sum_of(a: i32, b: i32) -> i32 {
    if (a == OUTSIDE) | (b == OUTSIDE) { OUTSIDE } else { a.wrapping_add(b) }
}
