//! Runs a [`Routine`] along one axis, an instruction at a time for a block of positions.

use super::interval::shift_factor;
use super::routine::{Instruction, Location, Operation, REGISTERS, Routine};
use crate::simd::{self, Real, Simd};
use crate::types::exact::Scope;
use crate::types::line::Line;
use crate::types::program::{AxisId, Function};
use crate::types::{Cpu, Dtype};
use core::mem::MaybeUninit;

/// The positions in a block. All the registers then take 8 KiB, and stay in the first-level cache.
const BLOCK: usize = 128;
/// In a list of offsets, that of a position which is outside.
pub(crate) const OUTSIDE: i32 = i32::MIN;

/// The values of a node, for a block.
#[repr(align(64))]
struct Register([f64; BLOCK]);

/// The length of the axis that positions are along, and what each step along it adds to an offset.
#[derive(Clone, Copy)]
pub(crate) struct PickedAxis {
    pub(crate) len: i32,
    pub(crate) stride: i32,
}

/// A routine, and the positions that it is run for.
struct Job<'a> {
    routine: &'a Routine,
    scope: &'a Scope<'a>,
    axis: AxisId,
    /// One for each load, with an element for each offset.
    lines: &'a [Line<'a>],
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
        let lines = &self.lines(scope, &[(axis, offsets.len())])?;
        run(cpu, &Job { routine: self, scope, axis, lines, picked }, offsets);
        Some(())
    }
}

dispatch!(fn run(job: &Job<'_>, offsets: &mut [i32]) = run_with[];);

#[inline(always)]
fn run_with<S: Simd>(s: S, job: &Job<'_>, offsets: &mut [i32]) {
    let mut registers = MaybeUninit::<[Register; REGISTERS]>::uninit();
    let registers = registers.as_mut_ptr().cast::<Register>();
    for (block, offsets) in offsets.chunks_mut(BLOCK).enumerate() {
        let positions = block * BLOCK..block * BLOCK + offsets.len();
        for instruction in &job.routine.instructions {
            // SAFETY: there are `REGISTERS` registers, and the instructions run on them in order.
            unsafe { execute(s, job, instruction, registers, positions.clone()) }
        }
        let constant;
        let values = match job.routine.result {
            Location::Constant(number) => {
                constant = Register([job.routine.constants[usize::from(number)]; BLOCK]);
                &constant
            }
            // SAFETY: an instruction has written all of the register.
            Location::Register(number) => unsafe { &*registers.add(number.into()) },
        };
        add_positions(&values.0, job.picked, offsets);
    }
}

/// Writes all of an instruction's register, whose first values are for some `positions` of the job.
///
/// # Safety
/// There must be [`REGISTERS`] registers, which the routine's earlier instructions have run on.
#[inline(always)]
unsafe fn execute<S: Simd>(
    s: S,
    job: &Job<'_>,
    instruction: &Instruction,
    registers: *mut Register,
    positions: core::ops::Range<usize>,
) {
    let results = registers.wrapping_add(instruction.register.into());
    let values = results.cast::<[MaybeUninit<f64>; BLOCK]>();
    match instruction.operation {
        // SAFETY: the caller vouches for the registers.
        Operation::Apply(function) => unsafe {
            apply(s, job.routine, instruction, function, registers)
        },
        Operation::Load(number) => {
            // SAFETY: the register is one of the caller's, and nothing else refers to it.
            let values = unsafe { &mut *values };
            load(&job.lines[usize::from(number)], positions, values);
        }
        Operation::Index(axis) => {
            let step = if axis == job.axis { job.scope.binding.positions(axis).step } else { 0 };
            let first = (job.scope.at[axis.index()].get() + positions.start * step) as f64;
            // SAFETY: the register is one of the caller's, and nothing else refers to it.
            let values = unsafe { &mut *values };
            each!(i < BLOCK => _ = values[i].write(first + step as f64 * f64::from(i as i32)));
        }
    }
    if instruction.rounds {
        // SAFETY: the register has just been written.
        unsafe { &mut (*results).0 }.iter_mut().for_each(|value| *value = (*value as f32).into());
    }
}

/// Applies a function to whole registers.
///
/// # Safety
/// As for [`execute`].
#[inline(always)]
unsafe fn apply<S: Simd>(
    s: S,
    routine: &Routine,
    instruction: &Instruction,
    function: Function,
    registers: *mut Register,
) {
    use Function::*;
    let zero = s.f64(0.0);
    let one = s.f64(1.0);
    // Each argument is an address and a step in vectors. A constant has a step of 0, so that one
    // loop serves registers and constants alike.
    let mut constants = [zero; 3];
    let mut arguments = [(core::ptr::null::<u8>(), 0); 3];
    each!(i < 3 => if let Location::Constant(number) = instruction.arguments[i] {
        constants[i] = s.f64(routine.constants[usize::from(number)]);
    });
    each!(i < 3 => arguments[i] = match instruction.arguments[i] {
        Location::Constant(_) => ((&raw const constants[i]).cast(), 0),
        Location::Register(number) => {
            (registers.wrapping_add(number.into()).cast_const().cast(), 1)
        }
    });
    let results = registers.wrapping_add(instruction.register.into()).cast();

    macro_rules! each_vector_is {
        (|$a:pat_param, $b:pat_param, $c:pat_param| $value:expr) => {
            {
                let mut nth = 0;
                while nth < BLOCK / S::LANES {
                let mut vectors = [zero; 3];
                each!(i < 3 => {
                    let (address, step) = arguments[i];
                    // SAFETY: a register that is read has been written, and a constant has step 0.
                    vectors[i] = unsafe { simd::load(s, address, nth * step) };
                });
                let [$a, $b, $c] = vectors;
                // SAFETY: the results are one of the registers.
                unsafe { simd::store::<S::F64>(results, nth, $value) }
                // Unrolled, the loops of all the functions would take 10 KiB more on each backend.
                nth = s.opaque(nth + 1);
            }}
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
        ShiftLeft => each_vector_is!(|a, b, _| a * s.f64(shift_factor(b.first()))),
        ShiftRight => each_vector_is!(|a, b, _| (a / s.f64(shift_factor(b.first()))).floor()),
        BitAnd => each_vector_is!(|a, b, _| s.int_to_f64(s.truncate_f64(a) & s.truncate_f64(b))),
        BitOr => each_vector_is!(|a, b, _| s.int_to_f64(s.truncate_f64(a) | s.truncate_f64(b))),
        BitXor => each_vector_is!(|a, b, _| s.int_to_f64(s.truncate_f64(a) ^ s.truncate_f64(b))),
        _ => unreachable!("only those functions have intervals"),
    }
}

/// Writes some elements of a line, and then zeros. Its interval has shown that integers fit `i32`.
#[inline(always)]
fn load(
    line: &Line<'_>,
    positions: core::ops::Range<usize>,
    values: &mut [MaybeUninit<f64>; BLOCK],
) {
    let (values, rest) = values.split_at_mut(positions.len());
    rest.fill(MaybeUninit::new(0.0));
    macro_rules! read {
        ($type:ty as $narrow:ty) => {
            line.each::<$type>(
                positions,
                #[inline(always)]
                |i, element| _ = values[i].write((element as $narrow).into()),
            )
        };
    }
    match line.dtype() {
        Dtype::I64 => read!(i64 as i32),
        Dtype::I32 | Dtype::U32 => read!(i32 as i32),
        Dtype::I16 => read!(i16 as i32),
        Dtype::U16 => read!(u16 as i32),
        Dtype::I8 => read!(i8 as i32),
        Dtype::U8 => read!(u8 as i32),
        Dtype::F32 => read!(f32 as f32),
        _ => unreachable!("only those dtypes have intervals"),
    }
}

/// Adds each value times the stride to its offset, or makes that [`OUTSIDE`].
#[inline(always)]
fn add_positions(values: &[f64], PickedAxis { len, stride }: PickedAxis, offsets: &mut [i32]) {
    /// Adding this leaves a small whole number in the low bits of the sum. Unlike `as`, that
    /// vectorizes.
    const SHIFTER: f64 = (3_u64 << 51) as f64;
    for (offset, &value) in offsets.iter_mut().zip(values) {
        let position = (value + SHIFTER).to_bits() as i32;
        let is_inside = (f64::from(position) == value) & ((position as u32) < len as u32);
        let sum = offset.wrapping_add(position.wrapping_mul(stride));
        *offset = if is_inside & (*offset != OUTSIDE) { sum } else { OUTSIDE };
    }
}
