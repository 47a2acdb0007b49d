//! Computes a formula for a block of positions along one axis, a node at a time, in vectors of `f64`.
//!
//! The [intervals](super::interval) of the block come first. They prove that `f64` is exact, and they
//! often decide a clamp or an `if` for the whole block, whose nodes then cost nothing.

use super::interval::{self, Interval, Kind, Leaves};
use crate::simd::{self, Real, Simd};
use crate::types::exact::{Exact, Scope};
use crate::types::program::{AxisId, Function, MAX_FORMULA_NODES, Node, NodeId};
use crate::types::{Cpu, Dtype};
use arrayvec::ArrayVec;

/// The most positions in a block. Its intervals then take about as long as one node does.
pub(crate) const BLOCK: usize = 256;
/// The most values that are alive at once. They take 12 KiB, and so stay in the first-level cache.
const REGISTERS: usize = 6;
/// In a list of offsets, that of a position which is outside.
pub(crate) const OUTSIDE: i32 = i32::MIN;

/// The values of a node, for a block.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Register([f64; BLOCK]);

/// The positions of a block: so many along an axis, from the one that the scope is at.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) axis: AxisId,
    pub(crate) len: usize,
}

/// Where a node's values are.
#[derive(Clone, Copy)]
enum Place {
    Constant(f64),
    Register(usize),
}

pub(crate) struct Evaluator {
    cpu: Cpu,
    registers: [Register; REGISTERS],
}

impl Evaluator {
    #[inline(always)]
    pub(crate) fn new(cpu: Cpu) -> Self {
        Self { cpu, registers: [Register([0.0; BLOCK]); REGISTERS] }
    }

    /// Whether a formula has an exact value throughout a block, which is below any `len` that is given.
    pub(super) fn is_inside(
        &mut self,
        nodes: &[Node],
        scope: &Scope<'_>,
        block: Block,
        len: Option<usize>,
    ) -> Option<bool> {
        let mut pass = Pass::new(self, nodes, scope, block);
        let intervals = interval::evaluate(nodes, scope, &mut pass)?;
        let Some(len) = len.filter(|&len| !intervals[nodes.len() - 1].is_inside(len)) else {
            return Some(true);
        };
        let offsets = &mut [0; BLOCK][..block.len];
        pass.add_offsets(&intervals, (len.try_into().ok()?, 0), offsets)?;
        Some(offsets.iter().fold(0, |all, offset| all | offset) == 0)
    }

    /// Adds `stride` times each position of a block to its offset, or makes that [`OUTSIDE`] unless
    /// the position is whole and in `0..len`. If it gives up, the offsets are as they were.
    pub(crate) fn add_offsets(
        &mut self,
        nodes: &[Node],
        scope: &Scope<'_>,
        axis: AxisId,
        (len, stride): (i32, i32),
        offsets: &mut [i32],
    ) -> Option<()> {
        let mut pass = Pass::new(self, nodes, scope, Block { axis, len: offsets.len() });
        let intervals = interval::evaluate(nodes, scope, &mut pass)?;
        pass.add_offsets(&intervals, (len, stride), offsets)
    }
}

/// The evaluation of one formula for one block.
struct Pass<'a, 's> {
    evaluator: &'a mut Evaluator,
    nodes: &'a [Node],
    scope: &'a Scope<'s>,
    block: Block,
    /// The node whose values each register has.
    holders: [Option<usize>; REGISTERS],
}

impl Leaves for Pass<'_, '_> {
    fn index(&mut self, axis: AxisId) -> Interval {
        let first = self.scope.at[axis.index()].get();
        let steps = if axis == self.block.axis { self.block.len - 1 } else { 0 };
        let last = first + steps * self.scope.binding.positions(axis).step;
        Interval::whole(first as f64, last as f64)
    }

    /// The interval of a load is that of its elements, so it is read now.
    fn load(&mut self, node: &Node, earlier: &[Interval]) -> Option<Interval> {
        let &Node::Load(Some(operand), picks, None) = node else { return None };
        let mut positions = ArrayVec::<_, { crate::types::MAX_RANK }>::new();
        for &(axis, position) in picks {
            let position = Exact::Real(earlier[position.index()].constant()?);
            positions.try_push((axis?, position)).ok()?;
        }
        let Block { axis, len } = self.block;
        let (first, stride, dtype) = self.scope.line_of(operand, &positions, axis, len)?;
        let register = self.take_register(earlier.len())?;
        let mut line = Line { first, stride, dtype, interval: None };
        let values = &mut self.evaluator.registers[register].0[..len];
        load(self.evaluator.cpu, &mut line, values);
        line.interval
    }
}

impl<'a, 's> Pass<'a, 's> {
    fn new(
        evaluator: &'a mut Evaluator,
        nodes: &'a [Node],
        scope: &'a Scope<'s>,
        block: Block,
    ) -> Self {
        Self { evaluator, nodes, scope, block, holders: [None; REGISTERS] }
    }

    fn take_register(&mut self, node: usize) -> Option<usize> {
        let register = self.holders.iter().position(Option::is_none)?;
        self.holders[register] = Some(node);
        Some(register)
    }

    /// The node that has the values of another, once the intervals have decided what they can.
    fn source(&self, mut id: NodeId, intervals: &[Interval]) -> usize {
        while let Node::Apply(function, arguments) = self.nodes[id]
            && let Some(argument) = interval::passed_through(function, arguments, intervals)
        {
            id = argument;
        }
        id.index()
    }

    fn place(&self, id: NodeId, intervals: &[Interval]) -> Option<Place> {
        let source = self.source(id, intervals);
        let register = || self.holders.iter().position(|&holder| holder == Some(source));
        intervals[source]
            .constant()
            .map(Place::Constant)
            .or_else(|| register().map(Place::Register))
    }

    /// For each node that must be computed, the last one that reads it. The others have 0.
    fn last_readers(&self, root: NodeId, intervals: &[Interval]) -> [usize; MAX_FORMULA_NODES] {
        let mut readers = [0; MAX_FORMULA_NODES];
        readers[self.source(root, intervals)] = usize::MAX;
        for (number, node) in self.nodes.iter().enumerate().rev() {
            if intervals[number].constant().is_some() {
                readers[number] = 0;
            } else if let (Node::Apply(_, arguments), 1..) = (node, readers[number]) {
                for &argument in *arguments {
                    let reader = &mut readers[self.source(argument, intervals)];
                    *reader = number.max(*reader);
                }
            }
        }
        readers
    }

    fn add_offsets(
        &mut self,
        intervals: &[Interval],
        (len, stride): (i32, i32),
        offsets: &mut [i32],
    ) -> Option<()> {
        let root = super::affine::root(self.nodes)?;
        let readers = self.last_readers(root, intervals);
        for (number, node) in self.nodes.iter().enumerate().filter(|&(n, _)| readers[n] != 0) {
            for holder in &mut self.holders {
                holder.take_if(|held| readers[*held] < number);
            }
            self.compute(number, node, intervals)?;
        }
        let source = self.source(root, intervals);
        let register = self.holders.iter().position(|&holder| holder == Some(source));
        let Evaluator { cpu, registers } = &mut *self.evaluator;
        let values = &mut registers[register.unwrap_or(0)].0[..offsets.len()];
        if let Some(constant) = intervals[source].constant() {
            values.fill(constant);
        }
        add_positions(*cpu, values, len, stride, offsets);
        Some(())
    }

    fn compute(&mut self, number: usize, node: &Node, intervals: &[Interval]) -> Option<()> {
        let mut places = [Place::Constant(0.0); 3];
        let operation = match *node {
            Node::Apply(function, arguments) => {
                for (place, &argument) in places.iter_mut().zip(arguments) {
                    *place = self.place(argument, intervals)?;
                }
                Operation::Apply(function)
            }
            Node::Index(axis) => {
                let step = self.scope.binding.positions(axis).step as f64;
                Operation::Count { first: intervals[number].low, step }
            }
            _ => return Some(()),
        };
        let results = self.take_register(number)?;
        let rounds = intervals[number].kind == Kind::Real && !self.scope.is_wide();
        let instruction = Instruction { operation, places, results, len: self.block.len, rounds };
        execute(self.evaluator.cpu, &instruction, &mut self.evaluator.registers);
        Some(())
    }
}

#[derive(Clone, Copy)]
enum Operation {
    Count { first: f64, step: f64 },
    Apply(Function),
}

/// The work of one node.
struct Instruction {
    operation: Operation,
    places: [Place; 3],
    /// A register that is none of the places.
    results: usize,
    len: usize,
    /// Whether the results are rounded to `f32`.
    rounds: bool,
}

dispatch!(fn execute(instruction: &Instruction, registers: &mut [Register; REGISTERS]) = execute_with[];);
dispatch!(fn load(line: &mut Line, values: &mut [f64]) = load_with[];);
dispatch!(fn add_positions(values: &[f64], len: i32, stride: i32, offsets: &mut [i32]) = add_positions_with[];);

#[inline(always)]
fn execute_with<S: Simd>(s: S, instruction: &Instruction, registers: &mut [Register; REGISTERS]) {
    use Function::*;
    let &Instruction { operation, places, results, len, rounds } = instruction;
    assert!(len <= BLOCK && results < REGISTERS);
    let first = registers.as_mut_ptr();

    // Each argument is an address, and the vectors that it goes on by for each one of the results.
    let mut constants = [s.f64(0.0); 3];
    let mut arguments = [(first.cast::<u8>().cast_const(), 0); 3];
    each!(i < 3 => match places[i] {
        Place::Constant(value) => constants[i] = s.f64(value),
        Place::Register(register) => arguments[i] = (first.wrapping_add(register % REGISTERS).cast(), 1),
    });
    each!(i < 3 => if arguments[i].1 == 0 { arguments[i].0 = (&raw const constants[i]).cast() });

    macro_rules! each_vector_is {
        (|$a:pat_param, $b:pat_param, $c:pat_param| $value:expr) => {
            each!(nth < len.div_ceil(S::LANES) => {
                let mut vectors = [s.f64(0.0); 3];
                // SAFETY: a register has whole vectors for a block, and a constant is read only at 0.
                each!(i < 3 => vectors[i] = unsafe { simd::load(s, arguments[i].0, nth * arguments[i].1) });
                let [$a, $b, $c] = vectors;
                // SAFETY: the results are one of the registers.
                unsafe { simd::store::<S::F64>(first.add(results).cast(), nth, $value) }
            })
        };
    }
    let (zero, one) = (s.f64(0.0), s.f64(1.0));
    match operation {
        Operation::Count { first, step } => {
            let values = &mut registers[results].0;
            each!(i < len => values[i] = first + step * f64::from(i as i32));
        }
        Operation::Apply(Add) => each_vector_is!(|a, b, _| a + b),
        Operation::Apply(Sub) => each_vector_is!(|a, b, _| a - b),
        Operation::Apply(Mul) => each_vector_is!(|a, b, _| a * b),
        Operation::Apply(Div) => each_vector_is!(|a, b, _| a / b),
        Operation::Apply(Neg) => each_vector_is!(|a, _, _| a.negate()),
        Operation::Apply(Abs) => each_vector_is!(|a, _, _| a.abs()),
        Operation::Apply(Min | And) => each_vector_is!(|a, b, _| a.at_most(b)),
        Operation::Apply(Max | Or) => each_vector_is!(|a, b, _| a.at_least(b)),
        Operation::Apply(Floor) => each_vector_is!(|a, _, _| a.floor()),
        Operation::Apply(Ceil) => each_vector_is!(|a, _, _| a.ceil()),
        Operation::Apply(Trunc) => each_vector_is!(|a, _, _| a.trunc()),
        Operation::Apply(Round) => each_vector_is!(|a, _, _| a.round()),
        Operation::Apply(Not) => each_vector_is!(|a, _, _| one - a),
        Operation::Apply(Less) => each_vector_is!(|a, b, _| Real::select(a.less(b), one, zero)),
        Operation::Apply(LessEqual) => {
            each_vector_is!(|a, b, _| Real::select(a.less_equal(b), one, zero));
        }
        Operation::Apply(Equal) => each_vector_is!(|a, b, _| Real::select(a.equal(b), one, zero)),
        Operation::Apply(NotEqual) => {
            each_vector_is!(|a, b, _| Real::select(a.equal(b), zero, one))
        }
        Operation::Apply(Select) => each_vector_is!(|a, b, c| Real::select(a.equal(zero), c, b)),
        Operation::Apply(_) => unreachable!("only those functions have intervals"),
    }
    if rounds {
        let values = &mut registers[results].0;
        each!(i < len => values[i] = (values[i] as f32).into());
    }
}

/// Elements of an operand that are evenly spaced.
struct Line {
    /// It and the stride come from [`Scope::line_of`], which vouches for a block of elements.
    first: *const u8,
    stride: isize,
    dtype: Dtype,
    /// Once they have been read: what they lie within, unless some are too large.
    interval: Option<Interval>,
}

#[inline(always)]
fn load_with<S: Simd>(_: S, line: &mut Line, values: &mut [f64]) {
    /// Reads each element as `$element`, and runs `$each` with it and the place for its value.
    macro_rules! read {
        (|$element:ident: $type:ty, $value:ident| $each:expr) => {{
            let first = line.first.cast::<$type>();
            // The dense loop is apart from the other so that it vectorizes.
            match line.stride {
                1 => read!(@loop first, 1, $element: $type, $value, $each),
                stride => read!(@loop first, stride, $element: $type, $value, $each),
            }
        }};
        (@loop $first:ident, $stride:expr, $element:ident: $type:ty, $value:ident, $each:expr) => {
            for (i, $value) in values.iter_mut().enumerate() {
                // SAFETY: the line has an element for each value.
                let $element: $type = unsafe { $first.offset(i as isize * $stride).read_unaligned() };
                $each;
            }
        };
    }
    macro_rules! read_integers {
        ($type:ty) => {{
            let (mut low, mut high, mut lost_bits) = (i32::MAX, i32::MIN, 0);
            read!(|element: $type, value| {
                let narrow = element as i32;
                lost_bits |= element as i64 ^ i64::from(narrow);
                (low, high, *value) = (low.min(narrow), high.max(narrow), narrow.into());
            });
            (lost_bits == 0).then(|| Interval::whole(low.into(), high.into()))
        }};
    }
    line.interval = match line.dtype {
        Dtype::I64 => read_integers!(i64),
        Dtype::I32 => read_integers!(i32),
        Dtype::U32 => read_integers!(u32),
        Dtype::I16 => read_integers!(i16),
        Dtype::U16 => read_integers!(u16),
        Dtype::I8 => read_integers!(i8),
        Dtype::U8 => read_integers!(u8),
        Dtype::F32 => {
            // The bits of magnitudes are in their order, with NaN above them all.
            let mut greatest = 0_u32;
            read!(|element: f32, value| {
                (greatest, *value) = (element.abs().to_bits().max(greatest), element.into());
            });
            let high = f64::from(f32::from_bits(greatest));
            Some(Interval { low: -high, high, kind: Kind::Real })
        }
        _ => None,
    };
}

#[inline(always)]
fn add_positions_with<S: Simd>(_: S, values: &[f64], len: i32, stride: i32, offsets: &mut [i32]) {
    /// Adding this leaves a small whole number in the low bits of the sum. Unlike `as`, that vectorizes.
    const SHIFTER: f64 = (3_u64 << 51) as f64;
    for (offset, &value) in offsets.iter_mut().zip(values) {
        let position = (value + SHIFTER).to_bits() as i32;
        let is_inside = (f64::from(position) == value) & ((position as u32) < len as u32);
        let sum = offset.wrapping_add(position.wrapping_mul(stride));
        *offset = if is_inside & (*offset != OUTSIDE) { sum } else { OUTSIDE };
    }
}
