//! Compiles a formula to a short list of instructions on vectors of floats, once for all of a call.
//!
//! Its [intervals](super::interval) come first. They prove that `f64` or even `f32` is exact, and they often
//! decide a clamp or an `if` for the whole call, whose nodes then cost nothing.
//! [`lanes`](super::lanes) runs it.

use super::interval::{self, Interval, Kind};
use super::quotient::Quotient;
use crate::types::MAX_RANK;
use crate::types::exact::{Exact, Scope};
use crate::types::line::{Line, Table};
use crate::types::program::{AxisId, Function, MAX_FORMULA_NODES, Node, NodeId};
use arrayvec::ArrayVec;

/// The most values that are alive at once.
pub(super) const REGISTERS: usize = 8;
/// The most constants in a routine, and the most loads.
const MOST_CONSTANTS: usize = 16;
pub(super) const MOST_LOADS: usize = 4;

/// Where a node's values are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Location {
    Constant(u8),
    Register(u8),
}

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Index(AxisId),
    /// The load with this number. If one of its picks varies, that position is its argument.
    Load(u8),
    Apply(Function),
}

/// The work of one node. It reads only registers that earlier instructions have written.
#[derive(Clone, Copy)]
pub(super) struct Instruction {
    pub(super) operation: Operation,
    pub(super) arguments: [Location; 3],
    pub(super) register: u8,
    pub(super) kind: Kind,
}

/// An input that a routine reads.
#[derive(Clone, Copy)]
struct Load {
    node: u8,
    /// The constant that is the position of each of its picks.
    positions: [u8; MAX_RANK],
    /// The place of a pick whose position is computed instead.
    varying: Option<u8>,
}

pub(crate) struct Routine {
    nodes: &'static [Node],
    pub(super) instructions: ArrayVec<Instruction, MAX_FORMULA_NODES>,
    pub(super) constants: ArrayVec<f64, MOST_CONSTANTS>,
    loads: ArrayVec<Load, MOST_LOADS>,
    pub(super) result: Location,
    pub(super) interval: Interval,
    /// Whether lanes of `f32` give the same values as those of `f64`.
    pub(super) fits_f32: bool,
    /// The formula as a quotient, if it has that form.
    pub(super) quotient: Option<Quotient>,
}

impl Routine {
    /// The routine of a formula, unless it may not be exact or is too large.
    pub(crate) fn new(nodes: &'static [Node], scope: &Scope<'_>) -> Option<Self> {
        let intervals = interval::evaluate(nodes, scope, &|axis| (0, scope.binding.len(axis)))?;
        let routine = Self {
            nodes,
            instructions: ArrayVec::new(),
            constants: ArrayVec::from_iter([0.0]),
            loads: ArrayVec::new(),
            result: Location::Constant(0),
            interval: *intervals.last()?,
            fits_f32: intervals.iter().all(|interval| interval.fits_f32(scope.is_wide())),
            quotient: Quotient::of(nodes, &intervals, scope),
        };
        let compiler = Compiler { routine, intervals: &intervals, holders: [None; REGISTERS] };
        compiler.compile(scope)
    }

    pub(crate) fn is_of(&self, nodes: &'static [Node]) -> bool {
        core::ptr::eq(self.nodes, nodes)
    }

    /// What each step along an axis adds to the formula, if that is the same at every position.
    pub(crate) fn slope(&self, scope: &Scope<'_>, axis: AxisId) -> Option<i32> {
        let mut slopes = [None; REGISTERS];
        let slope_at = |slopes: &[Option<i32>], location: Location| match location {
            Location::Constant(_) => Some(0),
            Location::Register(number) => slopes[usize::from(number)],
        };
        for instruction in &self.instructions {
            let of_arguments = instruction.arguments.map(|argument| slope_at(&slopes, argument));
            slopes[usize::from(instruction.register)] =
                self.slope_of(instruction, of_arguments, scope, axis);
        }
        slope_at(&slopes, self.result)
    }

    /// The same for one instruction, from the slopes of its arguments.
    #[inline]
    fn slope_of(
        &self,
        &Instruction { operation, arguments, kind, .. }: &Instruction,
        [a, b, c]: [Option<i32>; 3],
        scope: &Scope<'_>,
        axis: AxisId,
    ) -> Option<i32> {
        let factor = |location: Location| match location {
            Location::Constant(number) => {
                i32::try_from(self.constants[usize::from(number)] as i64).ok()
            }
            Location::Register(_) => None,
        };
        match operation {
            Operation::Index(own) if own == axis => {
                scope.binding.positions(axis).step.try_into().ok()
            }
            Operation::Index(_) => Some(0),
            Operation::Load(number) => {
                a.filter(|&slope| slope == 0 && !self.loads_along(number, scope, axis))
            }
            Operation::Apply(_) if [a, b, c] == [Some(0); 3] => Some(0),
            Operation::Apply(_) if kind != Kind::Whole => None,
            Operation::Apply(Function::Add) => a?.checked_add(b?),
            Operation::Apply(Function::Sub) => a?.checked_sub(b?),
            Operation::Apply(Function::Neg) => a?.checked_neg(),
            Operation::Apply(Function::Mul) => match factor(arguments[0]) {
                Some(factor) => b?.checked_mul(factor),
                None => a?.checked_mul(factor(arguments[1])?),
            },
            Operation::Apply(_) => None,
        }
    }

    /// Whether a load may read other elements at other positions of an axis.
    fn loads_along(&self, load: u8, scope: &Scope<'_>, axis: AxisId) -> bool {
        let Load { node, .. } = self.loads[usize::from(load)];
        let Node::Load(Some(operand), ..) = self.nodes[usize::from(node)] else { return true };
        !axis.is_named() || scope.binding.program.operands[operand].axes.contains(&axis)
    }

    /// The elements of each load, at so many positions of some axes from those that the scope is
    /// at.
    pub(super) fn tables<'s>(
        &self,
        scope: &Scope<'s>,
        extents: &[(AxisId, usize)],
    ) -> Option<ArrayVec<Table<'s>, MOST_LOADS>> {
        let mut tables = ArrayVec::new();
        for &Load { node, positions, varying } in &self.loads {
            let Node::Load(Some(operand), written, _) = self.nodes[usize::from(node)] else {
                return None;
            };
            let mut picks = ArrayVec::<_, MAX_RANK>::new();
            for (&(axis, _), constant) in written.iter().zip(positions) {
                picks.push((axis?, Exact::Real(self.constants[usize::from(constant)])));
            }
            tables.push(match varying {
                Some(place) => scope.table_of(operand, (&mut picks, place.into()), extents)?,
                None => Table::of(scope.line_of(operand, &picks, extents)?),
            });
        }
        Some(tables)
    }

    /// The elements of the input, if the formula is just one load and all of them are positions
    /// below `limit`.
    pub(crate) fn as_line<'s>(
        &self,
        scope: &Scope<'s>,
        extents: &[(AxisId, usize)],
        limit: usize,
    ) -> Option<Line<'s>> {
        let is_load =
            matches!(self.instructions[..], [Instruction { operation: Operation::Load(_), .. }]);
        (is_load && self.interval.is_inside(limit))
            .then(|| Some(self.tables(scope, extents)?.pop()?.first))?
    }
}

struct Compiler<'a> {
    routine: Routine,
    intervals: &'a [Interval],
    /// The node whose values each register has.
    holders: [Option<usize>; REGISTERS],
}

impl Compiler<'_> {
    /// Emits an instruction for each node that is needed, and gives it the first register whose
    /// value is dead.
    fn compile(mut self, scope: &Scope<'_>) -> Option<Routine> {
        let nodes = self.routine.nodes;
        let root = super::affine::root(nodes)?;
        let last_readers = self.last_readers(root);
        let is_needed = |&(number, _): &(usize, _)| last_readers[number] != 0;
        for (number, node) in nodes.iter().enumerate().filter(is_needed) {
            let mut arguments = [Location::Constant(0); 3];
            let operation = match *node {
                Node::Index(axis) => Operation::Index(axis),
                Node::Load(_, picks, _) => self.load(number, picks, scope, &mut arguments[0])?,
                Node::Apply(function, ids) => {
                    for (argument, &id) in arguments.iter_mut().zip(ids) {
                        *argument = self.location_of(id)?;
                    }
                    Operation::Apply(function)
                }
                _ => return None,
            };
            let is_free =
                |holder: &Option<usize>| holder.is_none_or(|held| last_readers[held] <= number);
            let register = self.holders.iter().position(is_free)?;
            self.holders[register] = Some(number);
            let kind = self.intervals[number].kind;
            let register = register as u8;
            self.routine.instructions.push(Instruction { operation, arguments, register, kind });
        }
        self.routine.result = self.location_of(root)?;
        Some(self.routine)
    }

    /// Compiles a load, whose picks must be constants but for one. That one must surely be inside, and
    /// becomes the `argument`.
    fn load(
        &mut self,
        number: usize,
        picks: &[(Option<AxisId>, NodeId)],
        scope: &Scope<'_>,
        argument: &mut Location,
    ) -> Option<Operation> {
        let mut load = Load { node: number as u8, positions: [0; MAX_RANK], varying: None };
        for (place, &(axis, position)) in picks.iter().enumerate() {
            let len = scope.binding.len(axis?).min(i32::MAX as usize);
            let is_inside = self.intervals[position.index()].is_inside(len);
            match self.location_of(position)? {
                Location::Constant(constant) => *load.positions.get_mut(place)? = constant,
                _ if !is_inside || load.varying.is_some() => return None,
                register => (load.varying, *argument) = (Some(place as u8), register),
            }
        }
        self.routine.loads.try_push(load).ok()?;
        Some(Operation::Load(self.routine.loads.len() as u8 - 1))
    }

    /// The node that has the values of another, once the intervals have decided what they can.
    fn source_of(&self, mut id: NodeId) -> usize {
        while let Node::Apply(function, arguments) = self.routine.nodes[id]
            && let Some(argument) = interval::passed_through(function, arguments, self.intervals)
        {
            id = argument;
        }
        id.index()
    }

    fn location_of(&mut self, id: NodeId) -> Option<Location> {
        let source = self.source_of(id);
        let Some(value) = self.intervals[source].constant() else {
            let register = self.holders.iter().position(|&holder| holder == Some(source))?;
            return Some(Location::Register(register as u8));
        };
        let constants = &mut self.routine.constants;
        if !constants.contains(&value) {
            constants.try_push(value).ok()?;
        }
        Some(Location::Constant(constants.iter().position(|&other| other == value)? as u8))
    }

    /// For each node that must be computed, the last one that reads it. The others have 0.
    fn last_readers(&self, root: NodeId) -> [usize; MAX_FORMULA_NODES] {
        let mut readers = [0; MAX_FORMULA_NODES];
        readers[self.source_of(root)] = usize::MAX;
        for (number, node) in self.routine.nodes.iter().enumerate().rev() {
            if self.intervals[number].constant().is_some() {
                readers[number] = 0;
            }
            let (arguments, picks) = match *node {
                _ if readers[number] == 0 => continue,
                Node::Apply(_, arguments) => (arguments, &[][..]),
                Node::Load(_, picks, _) => (&[][..], picks),
                _ => continue,
            };
            for &read in arguments.iter().chain(picks.iter().map(|(_, position)| position)) {
                let reader = &mut readers[self.source_of(read)];
                *reader = number.max(*reader);
            }
        }
        readers
    }
}
