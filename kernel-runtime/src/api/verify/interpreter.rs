//! Computes the nodes of a body as written, each as a table of its numbers.

use super::axes::{AXES, Axes, Position};
use super::dot::{Side, of_floats, of_integers};
use super::elements::Elements;
use super::exact::{self, Formulas};
use super::forms::{Form, Forms, arguments, masked, needed_by, producer_of, quotient, unchecked};
use super::functions::{function, reduce, rounded};
use super::numbers::{self, whole_of};
use super::reference::Reference;
use super::whole::Whole;
use crate::types::program::{AxisId, Function, List, Node, NodeId, OperandId, Reduction};
use crate::{Dtype, Error, Granularity};
use alloc::{collections::BTreeMap, vec, vec::Vec};
use arrayvec::ArrayVec;

/// A node at one position.
#[derive(Clone, Copy, Default)]
pub(super) struct Number {
    /// What the working type gives.
    pub(super) real: f64,
    /// The exact number, if the node is whole.
    pub(super) whole: Option<Whole>,
}

impl Number {
    pub(super) fn of_whole(whole: Whole, wide: bool) -> Self {
        Self { real: whole.real(wide), whole: Some(whole) }
    }

    fn of_real(real: f64) -> Self {
        Self { real, whole: None }
    }

    /// The same where a quotient by 0 counts as 0 in the exact number.
    pub(super) fn defined(self) -> Self {
        Self { whole: self.whole.map(Whole::defined), ..self }
    }

    /// The exact number, unless the working type is to give it.
    pub(super) fn exact(self) -> Option<Whole> {
        self.whole.filter(|whole| !whole.is_undefined)
    }
}

/// A number for each position along the axes that a node varies with, but for those of the present steps.
#[derive(Default)]
pub(super) struct Table {
    pub(super) axes: Vec<usize>,
    pub(super) numbers: Vec<Number>,
}

impl Table {
    pub(super) fn get(&self, axes: &Axes, at: &Position) -> Number {
        self.numbers[axes.number(&self.axes, at)]
    }

    pub(super) fn set(&mut self, axes: &Axes, at: &Position, number: Number) {
        self.numbers[axes.number(&self.axes, at)] = number;
    }
}

pub(super) struct Interpreter<'a> {
    pub(super) reference: &'a Reference<'a>,
    pub(super) formulas: Formulas<'a>,
    pub(super) forms: Forms<'a>,
    /// A node that only positions need has no table.
    is_needed: Vec<bool>,
    tables: Vec<Table>,
    /// The tables of the states and of the results of producers.
    pub(super) stored: BTreeMap<u8, Table>,
    /// For each output that is a scatter, its axes and its bits.
    pub(super) scattered: BTreeMap<u8, (Vec<usize>, Vec<u64>)>,
    /// A bit for each producer whose step is being computed.
    open: u32,
    /// A bit for each axis of those steps, and the position of each.
    pub(super) fixed: u32,
    pub(super) at: Position,
}

impl<'a> Interpreter<'a> {
    pub(super) fn new(reference: &'a Reference<'a>) -> Self {
        let definition = reference.definition;
        Self {
            reference,
            formulas: reference.formulas(),
            forms: Forms::new(definition, &reference.axes, &reference.operands),
            is_needed: needed_by(definition, definition.results),
            tables: definition.body.iter().map(|_| Table::default()).collect(),
            stored: BTreeMap::new(),
            scattered: BTreeMap::new(),
            open: 0,
            fixed: 0,
            at: [0; AXES],
        }
    }

    /// Starts the steps of a producer along some axes, and gives what [`leave`](Self::leave) takes.
    pub(super) fn enter(&mut self, producer: usize, axes: u32) -> (u32, u32, Position) {
        let outer = (self.open, self.fixed, self.at);
        self.open |= 1 << producer;
        self.fixed |= axes;
        outer
    }

    pub(super) fn leave(&mut self, outer: (u32, u32, Position)) {
        (self.open, self.fixed, self.at) = outer;
    }

    /// Computes the nodes that depend on no state, or else those that depend on the state of one producer
    /// and on none that is further in.
    pub(super) fn evaluate(&mut self, step_of: Option<usize>) -> Result<(), Error> {
        let definition = self.reference.definition;
        let mut produced = 0_u32;
        for (id, node) in (0..).map(NodeId).zip(definition.body) {
            let states = self.forms.of(id).states;
            let is_due =
                states & !self.open == 0 && step_of.is_none_or(|own| states >> own & 1 == 1);
            if !is_due || !self.is_needed[id.index()] {
                continue;
            }
            if let Node::Load(Some(operand), ..) = *node
                && let Some(producer) =
                    producer_of(definition, operand).filter(|own| produced >> own & 1 == 0)
            {
                produced |= 1 << producer;
                self.produce(producer)?;
            }
            self.tables[id.index()] = self.table(node, self.forms.of(id))?;
        }
        Ok(())
    }

    pub(super) fn number(&self, id: NodeId, at: &Position) -> Number {
        self.tables[id.index()].get(&self.reference.axes, at)
    }

    /// Each position along some axes, within the present steps.
    pub(super) fn positions(&self, axes: &[usize]) -> Vec<Position> {
        let mut positions = Vec::new();
        self.reference.axes.each(axes, self.at, &mut |at| positions.push(*at));
        positions
    }

    pub(super) fn tabulate(
        &self,
        form: Form,
        mut number: impl FnMut(&Position) -> Number,
    ) -> Table {
        let axes = form.axes_without(self.fixed);
        let mut numbers = Vec::with_capacity(self.reference.axes.volume(&axes));
        self.reference.axes.each(&axes, self.at, &mut |at| {
            let Number { real, whole } = number(at);
            numbers.push(Number {
                real: rounded(self.reference.wide, real),
                whole: whole.filter(|_| form.is_whole()),
            });
        });
        Table { axes, numbers }
    }

    /// The bits that an output gets for a node.
    pub(super) fn stored_bits(&self, id: NodeId, output: &Elements<'_>, at: &Position) -> u64 {
        output.stored(at, self.number(id, at), self.reference.wide)
    }

    fn table(&self, node: &Node, form: Form) -> Result<Table, Error> {
        let Reference { wide, axes, attributes, .. } = self.reference;
        let whole = |value: i128| Number::of_whole(Whole::new(value), *wide);
        let literal = |real: f64, exact: f64| Number { real, whole: Some(Whole::of_real(exact)) };
        Ok(match *node {
            Node::Constant(narrow, exact) => {
                self.tabulate(form, |_| literal(if *wide { exact } else { narrow.into() }, exact))
            }
            Node::Integer(&value) => self.tabulate(form, |_| whole(value)),
            Node::Attribute(id) => {
                self.tabulate(form, |_| literal(attributes[id.index()], attributes[id.index()]))
            }
            Node::Len(axis) => {
                self.tabulate(form, |_| whole(axes.volume(&axes.members(&[axis])) as i128))
            }
            Node::Index(axis) => self.tabulate(form, |at| whole(at[axis.index()] as i128)),
            Node::Load(operand, picks, otherwise) => {
                self.tabulate(form, |at| self.load(operand, picks, otherwise, at))
            }
            Node::Apply(own, _) => self.tabulate(form, |at| self.apply(node, own, form, at)),
            Node::As(dtype, value) => self.tabulate(form, |at| {
                let number = self.number(value, at);
                let bits = number.exact().map_or_else(
                    || numbers::encode(dtype, number.real),
                    |own| own.encode(dtype, *wide),
                );
                whole_of(dtype, bits)
                    .map_or(Number::of_real(numbers::decode(dtype, bits)), |own| whole(own.into()))
            }),
            Node::Reduce(kind, list, term) => {
                let (condition, term) = masked(self.reference.definition.body, term);
                let is_filled = condition.is_some()
                    || kind == Reduction::Sum
                    || axes.volume(&axes.members(list.0)) != 0;
                ensure!(is_filled, Empty, "a maximum or a minimum needs at least one element");
                self.tabulate(form, |at| {
                    self.reduce(kind, &self.terms(list, condition, at, |at| self.number(term, at)))
                })
            }
            Node::Dot(list, sides) => {
                let mut table = self.dot(list, sides, form);
                let (condition, left) = masked(self.reference.definition.body, sides[0]);
                for at in if form.is_whole() { self.positions(&table.axes) } else { Vec::new() } {
                    let product = |at: &Position| {
                        let sides = [left, sides[1]]
                            .map(|side| self.number(side, at).whole.unwrap_or_default());
                        Number { real: 0.0, whole: Some(Whole::apply(Function::Mul, &sides)) }
                    };
                    let whole = self
                        .reduce(Reduction::Sum, &self.terms(list, condition, &at, product))
                        .whole;
                    table.set(axes, &at, Number { whole, ..table.get(axes, &at) });
                }
                table
            }
        })
    }

    fn load(
        &self,
        operand: Option<OperandId>,
        picks: &[(Option<AxisId>, NodeId)],
        otherwise: Option<NodeId>,
        at: &Position,
    ) -> Number {
        let Some(at) = self.formulas.picked(picks, at) else {
            let outside = self.formulas.value(otherwise.expect("the call has been checked"), at);
            let real = self.formulas.real(outside);
            let whole = if let exact::Number::Whole(whole) = outside {
                Whole::new(whole)
            } else {
                Whole::of_real(real)
            };
            return Number { real, whole: Some(whole) };
        };
        match operand.map(|operand| (operand, self.reference.operands.get(operand.index()))) {
            None => Number::of_whole(Whole::new(1), true),
            Some((stored, None)) => self.stored[&stored.0].get(&self.reference.axes, &at),
            Some((_, Some(input))) if input.raw.format.is_some() => {
                Number::of_real(input.load(&at))
            }
            Some((_, Some(input))) => self.decoded(input, &at, input.bits(&at)),
        }
    }

    /// What some bits of an operand stand for. An `i64` is rounded to odd, unless an output could hold all
    /// the digits of the nearest `f64`.
    pub(super) fn decoded(&self, operand: &Elements<'_>, at: &Position, bits: u64) -> Number {
        let mut outputs =
            self.reference.operands[self.reference.definition.program.inputs..].iter();
        let real = match operand.raw.dtype {
            Dtype::I64 if !outputs.any(|output| output.raw.dtype == Dtype::F64) => {
                numbers::to_odd((bits as i64).into())
            }
            _ => operand.decode(at, bits),
        };
        let whole = whole_of(operand.raw.dtype, bits).filter(|_| operand.is_whole());
        Number {
            real: rounded(self.reference.wide, real),
            whole: whole.map(|own| Whole::new(own.into())),
        }
    }

    fn apply(&self, node: &Node, own: Function, form: Form, at: &Position) -> Number {
        let (body, wide) = (self.reference.definition.body, self.reference.wide);
        let numbers: ArrayVec<_, 3> =
            arguments(node).iter().map(|&id| self.number(id, at)).collect();
        let wholes = |numbers: &[Number]| {
            numbers.iter().map(|number| number.whole).collect::<Option<ArrayVec<_, 3>>>()
        };
        let real = || {
            function(own, wide)([0, 1, 2].map(|i| numbers.get(i).map_or(0.0, |number| number.real)))
        };
        match (own, wholes(&numbers)) {
            (Function::Checked | Function::Only, _) => numbers[numbers.len() - 1],
            (Function::Select, _) => numbers[if numbers[0].real != 0.0 { 1 } else { 2 }],
            (_, Some(wholes)) if own.is_bit_operation() => {
                Number::of_whole(Whole::apply(own, &wholes), wide)
            }
            (_, Some(wholes))
                if own.is_comparison() && wholes.iter().all(|own| !own.is_undefined) =>
            {
                Number::of_whole(Whole::apply(own, &wholes), wide)
            }
            _ if own.gives_condition() => Number::of_whole(Whole::of_real(real()), wide),
            (_, of_arguments) => {
                let of_quotient = || wholes(&quotient(body, node)?.map(|id| self.number(id, at)));
                let whole = of_arguments.or_else(of_quotient).filter(|_| form.is_whole());
                Number { real: real(), whole: whole.map(|wholes| Whole::apply(own, &wholes)) }
            }
        }
    }

    /// The terms along a list, with `None` for those that a condition drops.
    fn terms(
        &self,
        list: List,
        condition: Option<NodeId>,
        at: &Position,
        term: impl Fn(&Position) -> Number,
    ) -> Vec<Option<Number>> {
        let (axes, mut terms) = (&self.reference.axes, Vec::new());
        axes.each(&axes.members(list.0), *at, &mut |at| {
            terms
                .push(condition.is_none_or(|id| self.number(id, at).real != 0.0).then(|| term(at)));
        });
        terms
    }

    fn reduce(&self, kind: Reduction, terms: &[Option<Number>]) -> Number {
        let wide = self.reference.wide;
        let real =
            reduce(kind, wide, &terms.iter().map(|term| Some((*term)?.real)).collect::<Vec<_>>());
        let wholes: Option<Vec<_>> = terms.iter().flatten().map(|term| term.whole).collect();
        let (function, nothing) = match kind {
            Reduction::Sum => (Function::Add, 0.0),
            Reduction::Min | Reduction::Argmin => (Function::Min, f64::INFINITY),
            Reduction::Max | Reduction::Argmax => (Function::Max, f64::NEG_INFINITY),
        };
        let fold = |all: &Vec<Whole>| {
            all.iter().fold(Whole::of_real(nothing), |a, &b| Whole::apply(function, &[a, b]))
        };
        let whole = wholes.as_ref().map(fold);
        if !kind.gives_position() {
            return Number { real, whole };
        }
        let first = whole
            .filter(|best| !best.is_undefined)
            .and_then(|best| wholes?.iter().position(|&own| own == best));
        Number::of_whole(Whole::new(first.map_or(real as i128, |first| first as i128)), wide)
    }

    /// A `dot` in the working type.
    fn dot(&self, list: List, sides: [NodeId; 2], form: Form) -> Table {
        let Reference { definition, axes, operands, .. } = self.reference;
        let summed = axes.members(list.0);
        let (condition, left) = masked(definition.body, sides[0]);
        let own_axes = |id: NodeId| self.forms.of(id).axes_without(self.fixed);
        let codes =
            [left, sides[1]].map(|side| match definition.body[unchecked(definition.body, side)] {
                Node::Load(Some(operand), picks, _) => operands
                    .get(operand.index())
                    .filter(|own| own.raw.is_integer())
                    .map(|own| (own, picks)),
                _ => None,
            });
        let ([Some(a), Some(b)], None, 1..) = (codes, condition, axes.volume(&summed)) else {
            let [a, b] = [left, sides[1]].map(|id| {
                Side::new(axes, &own_axes(id), (&summed, self.at), |at| {
                    (self.number(id, at).real, 1.0)
                })
            });
            let kept = condition.map(|id| {
                Side::new(axes, &own_axes(id), (&summed, self.at), |at| {
                    self.number(id, at).real != 0.0
                })
            });
            return self.tabulate(form, |at| {
                let kept = kept.as_ref().map(|kept| kept.line(axes, at));
                Number::of_real(of_floats(a.line(axes, at), b.line(axes, at), kept).into())
            });
        };
        let runs = [a, b].map(|(operand, _)| match (operand.raw.format, operand.sharing()) {
            (Some(format), _) => format.0.run,
            (_, Some((Granularity::Blocked, _, block))) => block,
            _ => usize::MAX,
        });
        let [a, b] = [(a, left), (b, sides[1])].map(|((operand, picks), id)| {
            Side::new(axes, &own_axes(id), (&summed, self.at), |at| {
                let outside = || vec![(0.0, operand.raw.shared_parameters().0)];
                self.formulas.picked(picks, at).map_or_else(outside, |at| operand.terms(&at))
            })
        });
        self.tabulate(form, |at| {
            Number::of_real(of_integers(a.line(axes, at), b.line(axes, at), runs).into())
        })
    }
}
