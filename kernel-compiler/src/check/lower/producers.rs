//! Lowers `scan`, `scatter` and `top_over`, each to a [producer](crate::ir::Producer) and loads of
//! its results.

use super::{Lowerer, Spanned, Value, counted};
use crate::check::builtins::one_axis;
use crate::check::suggest::quoted;
use crate::check::{at_most, pick};
use crate::ir::{
    Access, AxisId, AxisSet, Carried, NodeId, Op, OperandId, Part, ProducerId, ProducerKind,
    Scatter, StoredValue,
};
use crate::limits;
use crate::syntax::{Expr, Pattern};
use proc_macro2::Span;
use syn::{Error, Result};

/// The closure of a `scan` or a `scatter`.
#[derive(Clone, Copy)]
struct Step<'a> {
    state: &'a Pattern,
    next: &'a Expr,
}

impl<'a> Step<'a> {
    fn of(expr: &'a Expr, example: &str) -> Result<Self> {
        match expr {
            Expr::Closure(_, state, next) => Ok(Self { state, next }),
            _ => Err(Error::new(expr.span(), format!("expected a closure, as in `{example}`"))),
        }
    }
}

/// The parts of a tuple, or else the one value.
fn parts_of(value: &Spanned) -> Vec<Spanned> {
    if let Value::Tuple(parts) = &value.0 { parts.clone() } else { vec![value.clone()] }
}

impl<'a> Lowerer<'a> {
    pub(in crate::check) fn scan(&mut self, span: Span, arguments: &'a [Expr]) -> Result<Value> {
        let (list, kept) = self.reduced_axes(&arguments[0])?;
        if kept.is_some() {
            let message = "`scan` takes no `only`; to skip a step, give the state back, as in `if skipped { state } else { next }`";
            return Err(Error::new(arguments[0].span(), message));
        }
        let axis = one_axis(&list, "`scan`", arguments[0].span())?;
        let start = self.expression(&arguments[1])?;
        let step = Step::of(&arguments[2], "scan(t, 0.0, |sum| sum + x)")?;
        let starts = parts_of(&start);
        at_most(starts.len(), limits::MAX_STATE_PARTS, "parts in a state", start.1)?;
        if starts.is_empty() {
            return Err(Error::new(start.1, "a state has at least one part"));
        }
        let mut first = Vec::new();
        for part in &starts {
            let id = self.number(part)?;
            if self.body.axes(id).has(axis) {
                let name = self.signature.axis_name(axis);
                let message = format!(
                    "the start comes before every step, so it cannot vary along `{name}`; pick one position, as in `x[{name} = 0]`"
                );
                return Err(Error::new(part.1, message));
            }
            first.push(id);
        }

        let axes = self.axes_of_state(axis, &start, &first, step)?;
        let producer = self.add_producer(ProducerKind::Scan(axis), span)?;
        let (states, next) = self.step(producer, &start, &axes, step)?;
        self.check_lacks_states(&[&first[..], &next].concat(), &list, span, Some(producer))?;
        let mut results = Vec::new();
        for (part, &axes) in axes.iter().enumerate() {
            let result = self.add_stored(producer, axes | AxisSet::of(&list), false);
            let carried = Some(Carried { state: states[part], start: first[part] });
            self.body.producers[producer.0].parts.push(Part { result, value: next[part], carried });
            results.push(result);
        }
        Ok(self.loads_like(&start, &results))
    }

    /// The axes of each part of a state. A part gets those of its next value, which depend on those
    /// of the state. So the step is lowered, and then forgotten, until they stop growing.
    fn axes_of_state(
        &mut self,
        axis: AxisId,
        start: &Spanned,
        first: &[NodeId],
        step: Step<'a>,
    ) -> Result<Vec<AxisSet>> {
        let mut axes: Vec<_> = first.iter().map(|&id| self.body.axes(id)).collect();
        let was_finding_axes = std::mem::replace(&mut self.is_finding_axes, true);
        loop {
            let body = self.body.clone();
            let (picked, bit_operands) = (self.picked.len(), self.bit_operands.len());
            let producer = self.add_producer(ProducerKind::Scan(axis), start.1)?;
            let (_, next) = self.step(producer, start, &axes, step)?;
            let grow = |(&axes, &next)| axes | (self.body.axes(next) - AxisSet::of(&[axis]));
            let grown: Vec<_> = axes.iter().zip(&next).map(grow).collect();
            self.body = body;
            self.picked.truncate(picked);
            self.bit_operands.truncate(bit_operands);
            self.producer_spans.truncate(self.body.producers.len());
            if grown == axes {
                self.is_finding_axes = was_finding_axes;
                return Ok(axes);
            }
            axes = grown;
        }
    }

    /// Lowers a closure, whose state is like `start` and has these axes. It gives the stored value
    /// and the next value of each part.
    fn step(
        &mut self,
        producer: ProducerId,
        start: &Spanned,
        axes: &[AxisSet],
        step: Step<'a>,
    ) -> Result<(Vec<OperandId>, Vec<NodeId>)> {
        let states: Vec<_> =
            axes.iter().map(|&axes| self.add_stored(producer, axes, true)).collect();
        let state = self.loads_like(start, &states);
        let outer = self.names.len();
        self.bind(step.state, state)?;
        self.open.push(producer);
        let next = self.expression(step.next)?;
        self.open.pop();
        self.names.truncate(outer);

        let parts = parts_of(&next);
        if parts.len() != states.len() {
            let [has, gives] = [states.len(), parts.len()].map(|count| counted(count, "value"));
            return Err(Error::new(
                next.1,
                format!("the state is {has}, but this step gives {gives}"),
            ));
        }
        for (part, (first, _)) in parts.iter().zip(parts_of(start)) {
            if matches!(first, Value::Condition(_)) && !matches!(part.0, Value::Condition(_)) {
                let message = "the state starts as a condition, so a step must give one; for a number, start from `0`";
                return Err(Error::new(part.1, message));
            }
        }
        Ok((states, parts.iter().map(|part| self.number(part)).collect::<Result<_>>()?))
    }

    /// The loads of some stored values, as a tuple and as conditions where `model` has those.
    fn loads_like(&mut self, model: &Spanned, stored: &[OperandId]) -> Value {
        let mut loads = Vec::new();
        for ((part, span), operand) in parts_of(model).into_iter().zip(stored) {
            let is_condition = matches!(part, Value::Condition(_));
            loads.push((self.leaf(Op::Load(Access::whole(operand.0)), is_condition), span));
        }
        if matches!(model.0, Value::Tuple(_)) { Value::Tuple(loads) } else { loads.remove(0).0 }
    }

    pub(in crate::check) fn scatter(&mut self, span: Span, arguments: &'a [Expr]) -> Result<Value> {
        const EXAMPLE: &str = "scatter(i, bin = x, 0, |count| count + 1)";
        let (mut list, kept) = self.reduced_axes(&arguments[0])?;
        let kept = kept.map(|kept| kept.as_written);
        let places = self.places(&arguments[1], EXAMPLE)?;
        let start = self.expression(&arguments[2])?;
        let first = self.number(&start)?;
        let step = Step::of(&arguments[3], EXAMPLE)?;
        let producer = self.add_producer(ProducerKind::Expression, span)?;
        let picked = AxisSet::of(&places.iter().map(|&(axis, _)| axis).collect::<Vec<_>>());
        // An update that shares an axis with the start goes to its own position along that.
        list.retain(|&axis| picked.has(axis) || !self.body.axes(first).has(axis));
        let scatter = Scatter { list: list.clone(), kept, places, output: None };
        self.body.producers[producer.0].kind = ProducerKind::Scatter(scatter);
        let (states, new) = self.step(producer, &start, &[AxisSet::default()], step)?;

        let mut nodes = [self.body.producers[producer].nodes(), new.clone()].concat();
        let of_updates = nodes.iter().fold(AxisSet::default(), |all, &id| all | self.body.axes(id));
        let others = of_updates - AxisSet::of(&list);
        if others.meets(picked) {
            let names = quoted(self.signature.axis_names(others & picked));
            let message = format!(
                "an update goes to one position of {names}, so it cannot vary along that; pick it at the place"
            );
            return Err(Error::new(span, message));
        }
        nodes.push(first);
        let across: Vec<_> = (picked | AxisSet::of(&list)).members().collect();
        self.check_lacks_states(&nodes, &across, span, Some(producer))?;
        let result = self.add_stored(producer, self.body.axes(first) | picked | others, false);
        let carried = Some(Carried { state: states[0], start: first });
        self.body.producers[producer.0].parts.push(Part { result, value: new[0], carried });
        Ok(self.loads_like(&start, &[result]))
    }

    fn places(&mut self, written: &'a Expr, example: &str) -> Result<Vec<(AxisId, NodeId)>> {
        let Expr::Place(_, written) = written else {
            let message = format!("expected a place, as the second argument of `{example}` is");
            return Err(Error::new(written.span(), message));
        };
        let mut places: Vec<(AxisId, NodeId)> = Vec::new();
        for (name, position) in written {
            let axis = one_axis(&self.axes_named(name)?, "a place", name.span())?;
            if places.iter().any(|&(other, _)| other == axis) {
                return Err(Error::new(name.span(), format!("the place has `{name}` twice")));
            }
            let value = self.expression(position)?;
            let id = self.number(&value)?;
            pick::check_literal(self, name, axis, id, false)?;
            let body = &self.body;
            let mut producers =
                body.reached_from(&[id]).into_iter().filter_map(|id| body.stored_read_by(id));
            if producers.any(|stored| body.producers[stored.producer].scatter().is_some()) {
                let message = "a place cannot depend on a `scatter`, since places are checked before anything is written; use two kernels";
                return Err(Error::new(value.1, message));
            }
            places.push((axis, id));
        }
        Ok(places)
    }

    /// Lets a scatter keep its state in an output, if that is just its result.
    pub(super) fn note_scatter_to(&mut self, output: OperandId, result: NodeId) {
        let Op::Load(Access { operand: Some(operand), picks, .. }) = self.body.op(result) else {
            return;
        };
        let has_same_axes = self.body.axes(result) == self.signature.operands[output].axis_set();
        let is_in_format = self.signature.storages(output).iter().any(|own| own.format.is_some());
        if let Some(stored) = self.body.stored(*operand).filter(|_| picks.is_empty()).cloned()
            && let ProducerKind::Scatter(scatter) = &mut self.body.producers[stored.producer.0].kind
            && has_same_axes
            && !is_in_format
        {
            scatter.output.get_or_insert(output);
        }
    }

    pub(in crate::check) fn top(&mut self, span: Span, arguments: &'a [Expr]) -> Result<Value> {
        let (list, kept) = self.reduced_axes(&arguments[0])?;
        if kept.is_some() {
            let message = "`only` may keep too few positions to rank; select instead, as in `if seen { x } else { -INF }`";
            return Err(Error::new(arguments[0].span(), message));
        }
        let rank =
            one_axis(&self.axes(&arguments[1])?, "the rank of `top_over`", arguments[1].span())?;
        let ranked = self.expression(&arguments[2])?;
        let value = self.number(&ranked)?;
        if self.body.axes(value).has(rank) || list.contains(&rank) {
            let name = self.signature.axis_name(rank);
            let message = format!(
                "`{name}` counts the ranks, so it must be a new axis, which the value lacks; for a whole sort, add one with `where`, as in `where j = len(v)`"
            );
            return Err(Error::new(arguments[1].span(), message));
        }
        self.check_varies(value, &list, ranked.1, "so there is nothing to rank")?;
        self.check_lacks_states(&[value], &[&list[..], &[rank]].concat(), span, None)?;

        let axes = (self.body.axes(value) - AxisSet::of(&list)) | AxisSet::of(&[rank]);
        let producer = self.add_producer(ProducerKind::Expression, span)?;
        let [result, positions] = [(); 2].map(|()| self.add_stored(producer, axes, false));
        let top = &mut self.body.producers[producer.0];
        top.kind = ProducerKind::Top { list, rank, positions };
        top.parts.push(Part { result, value, carried: None });
        let pair = [result, positions].map(|stored| (Value::Number(self.body.load(stored)), span));
        Ok(Value::Tuple(pair.into()))
    }

    fn add_producer(&mut self, kind: ProducerKind, span: Span) -> Result<ProducerId> {
        let what = "uses of `scan`, `scatter` and `top_over`";
        at_most(self.body.producers.len() + 1, limits::MAX_PRODUCERS, what, span)?;
        self.producer_spans.push(span);
        Ok(self.body.add_producer(kind))
    }

    fn add_stored(&mut self, producer: ProducerId, axes: AxisSet, is_state: bool) -> OperandId {
        self.body.add_stored(StoredValue { axes, lane: None, producer, is_state })
    }

    /// Refuses a value that varies along none of the axes that are to be reduced.
    pub(in crate::check) fn check_varies(
        &self,
        value: NodeId,
        list: &[AxisId],
        span: Span,
        consequence: &str,
    ) -> Result<()> {
        let axes = AxisSet::of(list);
        if self.body.axes(value).meets(axes) || self.is_finding_axes {
            return Ok(());
        }
        let names = quoted(self.signature.axis_names(axes));
        Err(Error::new(span, format!("this does not vary along {names}, {consequence}")))
    }

    /// Refuses work across some axes, on values that exist for only one step at a time. `own` is the
    /// producer that does the work, whose own state does not count.
    pub(in crate::check) fn check_lacks_states(
        &self,
        values: &[NodeId],
        axes: &[AxisId],
        span: Span,
        own: Option<ProducerId>,
    ) -> Result<()> {
        if self.open.is_empty() {
            return Ok(());
        }
        let mut states = self.body.states_under(values);
        states.retain(|&producer| Some(producer) != own);
        if states.iter().any(|&id| self.body.producers[id].scatter().is_some()) {
            let message =
                "the old value of a `scatter` is one element, so this cannot depend on it";
            return Err(Error::new(span, message));
        }
        let scanned = self.open.iter().filter_map(|&id| match self.body.producers[id].kind {
            ProducerKind::Scan(axis) => Some(axis),
            _ => None,
        });
        match scanned.into_iter().find(|axis| axes.contains(axis)).filter(|_| !states.is_empty()) {
            Some(axis) => {
                let name = self.signature.axis_name(axis);
                let message = format!(
                    "a step knows its state only at its own position of `{name}`, so this cannot reach along that axis; keep earlier values as more parts of the state"
                );
                Err(Error::new(span, message))
            }
            None => Ok(()),
        }
    }
}
