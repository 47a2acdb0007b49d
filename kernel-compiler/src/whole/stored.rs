//! Translates the loads of stored values, and the producers of those.
//!
//! A producer gets a part for each form in which one of its own is wanted. The stored values of a part
//! exist as soon as it is first loaded. Its step may load them too, so that is translated later.

use super::analysis::Whole;
use super::bounds::Bounds;
use super::translate::{Form, Stop, Translated, Translator};
use crate::ir::{
    Access, Carried, Function, Lane, NodeId, Op, OperandId, Part, Producer, ProducerId,
    ProducerKind, Scatter, StoredValue,
};
use crate::limits::{DROPPED_PLACE, UNWHOLE_PLACE};
use std::collections::BTreeMap;
use syn::Error;

/// What is left to translate of a producer as written.
#[derive(Clone, Copy)]
pub(super) enum Job {
    /// The places of a scatter.
    Places(ProducerId),
    /// A scatter that is an output. It keeps its stored values, which stand for that output.
    Output(ProducerId, OperandId),
    /// A part, in the working type or exactly.
    Part(ProducerId, Part, bool),
}

/// The stored values that hold one part in one form.
#[derive(Clone)]
struct Held {
    /// One of each, or two halves. A selection has no states.
    states: Vec<OperandId>,
    results: Vec<OperandId>,
    lane: Option<Lane>,
    bounds: Bounds,
}

#[derive(Default)]
pub(super) struct Producers {
    pub(super) pending: Vec<Job>,
    /// The translation of each producer as written.
    new: BTreeMap<ProducerId, ProducerId>,
    /// By the result of the part as written, and by whether it is exact.
    held: BTreeMap<(OperandId, bool), Held>,
}

impl<'a> Translator<'a> {
    fn producer_of(&self, access: &Access) -> (OperandId, ProducerId, &'a Producer) {
        let body = self.analysis.body;
        let operand = access.operand.expect("the access is to a stored value");
        let id = body.stored(operand).expect("the access is to a stored value").producer;
        (operand, id, &body.producers[id])
    }

    pub(super) fn float_of_stored(&mut self, access: &Access) -> Translated {
        let (operand, producer_id, producer) = self.producer_of(access);
        let stored = match &producer.kind {
            ProducerKind::Expression => {
                let value = self.float(producer.parts[0].value)?;
                self.out.store_along(value, self.out.axes_of_operand(operand))
            }
            ProducerKind::Scatter(Scatter { output: Some(_), .. }) => {
                self.new_producer(producer_id);
                operand
            }
            // What is ranked exactly is rounded only afterwards.
            ProducerKind::Top { .. } if self.analysis.of_stored(operand).is_some() => {
                return self.rounded_with_any_else(access);
            }
            _ => self.held(operand, false)?.1[0],
        };
        Ok(self.out.intern(Op::Load(Access { operand: Some(stored), ..access.clone() })))
    }

    /// A load of whole numbers in the working type. Its `else` need not be whole.
    fn rounded_with_any_else(&mut self, access: &Access) -> Translated {
        let (operand, ..) = self.producer_of(access);
        let whole = self.analysis.of_stored(operand).expect("the stored value is whole");
        let zero = self.out.number(0.0);
        let padded = Access { otherwise: access.otherwise.and(Some(zero)), ..access.clone() };
        let exact = self.exact_of_stored(&padded, whole.sentinels())?;
        let inside = self.float_of_exact(exact, whole, Function::ToFloat);
        let Some(otherwise) = access.otherwise else { return Ok(inside) };
        let otherwise = self.float(otherwise)?;
        let is_inside = self.out.intern(Op::Load(Access { operand: None, ..padded }));
        Ok(self.out.apply(Function::Select, &[is_inside, inside, otherwise]))
    }

    /// Any `else` of the access is 0.
    pub(super) fn exact_of_stored(&mut self, access: &Access, infinities: [i128; 2]) -> Translated {
        let (operand, producer_id, producer) = self.producer_of(access);
        let whole = self.analysis.of_stored(operand).expect("only whole nodes are exact");
        let (sentinels, stored, bounds) = match &producer.kind {
            ProducerKind::Expression => {
                let value = self.exact(producer.parts[0].value, infinities)?;
                let axes = self.out.axes_of_operand(operand);
                let stored =
                    self.pieces(value).into_iter().map(|piece| self.out.store_along(piece, axes));
                (infinities, stored.collect(), self.bounds[&value])
            }
            ProducerKind::Scatter(Scatter { output: Some(output), .. }) => {
                self.new_producer(producer_id);
                return Ok(self.load_integers(access, *output));
            }
            ProducerKind::Top { positions, .. } if *positions == operand => {
                let part = producer.parts[0];
                self.held(part.result, self.analysis.of(part.value).is_some())?;
                let new = self.new_producer(producer_id);
                let ProducerKind::Top { positions, .. } = self.out.producers[new].kind else {
                    unreachable!("a translation is of the same kind")
                };
                (infinities, vec![positions], whole.bounds)
            }
            _ => {
                let (held, stored) = self.held(operand, true)?;
                (self.of_part(producer, operand).sentinels(), stored, held.bounds)
            }
        };

        let bounds = bounds.union(Bounds::point(0));
        let load = |this: &mut Self, stored: OperandId, bounds| {
            let lane = this.out.stored(stored).and_then(|own| own.lane).expect("it is exact");
            this.node(lane, Op::Load(Access { operand: Some(stored), ..access.clone() }), bounds)
        };
        let loaded = match stored[..] {
            [low, high] => {
                let halves =
                    [low, high].map(|half| load(self, half, Bounds::new(Lane::I64.range())));
                self.joined(halves, bounds)
            }
            _ => load(self, stored[0], bounds),
        };
        let mut value = loaded;
        for side in
            (0..2).filter(|&side| whole.infinities[side] && sentinels[side] != infinities[side])
        {
            let is_infinite = self.equals(loaded, sentinels[side]);
            let infinity = self.constant(infinities[side]);
            value = self.select(is_infinite, infinity, value);
        }
        Ok(value)
    }

    pub(super) fn undefined_of_stored(&mut self, access: &Access) -> Result<Option<NodeId>, Stop> {
        let inside = match access.operand.and_then(|operand| self.analysis.body.stored(operand)) {
            Some(stored)
                if self.analysis.body.producers[stored.producer].kind
                    == ProducerKind::Expression =>
            {
                let value = self.analysis.body.producers[stored.producer].parts[0].value;
                self.undefined(value)?.map(|undefined| (undefined, stored.axes))
            }
            _ => None,
        };
        let zero = self.out.number(0.0);
        let padded = Access { otherwise: access.otherwise.and(Some(zero)), ..access.clone() };
        let mut any = inside.map(|(undefined, axes)| {
            let flags = self.wrap(undefined, Lane::U8);
            let operand = Some(self.out.store_along(flags, axes));
            let flag = self.node(
                Lane::U8,
                Op::Load(Access { operand, ..padded.clone() }),
                Bounds::CONDITION,
            );
            self.equals(flag, 1)
        });
        if let Some(outside) = access.otherwise.map(|id| self.undefined(id)).transpose()?.flatten()
        {
            let is_inside = self.out.intern(Op::Load(Access { operand: None, ..padded }));
            let is_inside = self.logic(Function::FromMask, &[is_inside]);
            let is_outside = self.logic(Function::Not, &[is_inside]);
            let outside = self.logic(Function::And, &[is_outside, outside]);
            any = Some(any.map_or(outside, |inside| self.logic(Function::Or, &[inside, outside])));
        }
        Ok(any)
    }

    /// A number as one array can hold it, or as two.
    fn pieces(&mut self, value: NodeId) -> Vec<NodeId> {
        if self.lane(value) == Lane::I128 { self.halves(value).into() } else { vec![value] }
    }

    /// All the values that a part can have, which include its start.
    fn of_part(&self, producer: &Producer, operand: OperandId) -> Whole {
        let part = producer.part_of(operand).expect("each stored value is of a part");
        let all = part.carried.map_or(part.result, |carried| carried.state);
        self.analysis.of_stored(all).expect("only whole nodes are exact")
    }

    fn new_producer(&mut self, id: ProducerId) -> ProducerId {
        if let Some(&new) = self.producers.new.get(&id) {
            return new;
        }
        let mut kind = self.analysis.body.producers[id].kind.clone();
        let new = match kind {
            ProducerKind::Scatter(Scatter { output: Some(output), .. }) => {
                self.producers.pending.push(Job::Output(id, output));
                id
            }
            _ => self.out.add_producer(kind.clone()),
        };
        match &mut kind {
            ProducerKind::Scatter(_) => self.producers.pending.push(Job::Places(id)),
            ProducerKind::Top { positions, .. } => {
                *positions = self.stored_like(*positions, new, Some(Lane::I32));
                self.out.producers[new.0].kind = kind;
            }
            _ => {}
        }
        self.producers.new.insert(id, new);
        new
    }

    fn stored_like(
        &mut self,
        model: OperandId,
        producer: ProducerId,
        lane: Option<Lane>,
    ) -> OperandId {
        let model = self.analysis.body.stored(model).expect("it is a stored value");
        self.out.add_stored(StoredValue { lane, producer, ..model.clone() })
    }

    /// How the part of a stored value is held, and the new stored values that stand for that one.
    fn held(&mut self, operand: OperandId, is_exact: bool) -> Result<(Held, Vec<OperandId>), Stop> {
        let (_, id, producer) = self.producer_of(&Access::whole(operand.0));
        let part = *producer.part_of(operand).expect("each stored value is of a part");
        if !self.producers.held.contains_key(&(part.result, is_exact)) {
            let (lane, bounds) = match is_exact {
                true => self.lanes_of_part(id, part).map(|(lane, bounds)| (Some(lane), bounds))?,
                false => (None, Bounds::EMPTY),
            };
            let new = self.new_producer(id);
            let lanes =
                if lane == Some(Lane::I128) { vec![Some(Lane::I64); 2] } else { vec![lane] };
            let mut like =
                |model| lanes.iter().map(|&lane| self.stored_like(model, new, lane)).collect();
            let states = part.carried.map_or(Vec::new(), |carried| like(carried.state));
            let held = Held { states, results: like(part.result), lane, bounds };
            self.producers.held.insert((part.result, is_exact), held);
            self.producers.pending.push(Job::Part(id, part, is_exact));
        }
        let held = self.producers.held[&(part.result, is_exact)].clone();
        let stored =
            if operand == part.result { held.results.clone() } else { held.states.clone() };
        Ok((held, stored))
    }

    fn lanes_of_part(&mut self, id: ProducerId, part: Part) -> Result<(Lane, Bounds), Stop> {
        let whole = self.of_part(&self.analysis.body.producers[id], part.result);
        if part.carried.is_some() {
            let mut bounds = whole.bounds;
            if self.magnitudes.grows(part.result) {
                let formula = self.magnitudes.of_state(id).ok_or_else(|| {
                    let message = "this state must be exact, but a step can multiply it, so it could pass any bound; keep it in range with `&`, `%` or `as`";
                    Error::new(self.kernel.draft.producer_spans[id.0], message)
                })?;
                (_, bounds) = self.lanes_by(formula, bounds, true)?;
            }
            let infinities =
                whole.sentinels().into_iter().zip(whole.infinities).filter(|side| side.1);
            let bounds =
                infinities.fold(bounds, |bounds, (end, _)| bounds.union(Bounds::point(end)));
            return Ok((bounds.lane(), bounds));
        }
        // The runtime ranks keys of 32 or 64 bits.
        let ranked = self.exact(part.value, whole.sentinels())?;
        match self.bounds[&ranked].lane() {
            Lane::I128 => {
                let message = "`top_over` ranks whole numbers of up to 64 bits, and these could be longer; limit them with `as i64`";
                Err(Error::new(self.kernel.draft.producer_spans[id.0], message).into())
            }
            lane => {
                Ok((if lane <= Lane::I32 { Lane::I32 } else { Lane::I64 }, self.bounds[&ranked]))
            }
        }
    }

    pub(super) fn fill_producer(&mut self, job: Job) -> Result<(), Stop> {
        let body = self.analysis.body;
        match job {
            Job::Places(id) => {
                let mut scatter =
                    body.producers[id].scatter().expect("only a scatter has places").clone();
                scatter.kept =
                    scatter.kept.map(|kept| self.get(kept, Form::Condition)).transpose()?;
                for (_, place) in &mut scatter.places {
                    *place = self.place(*place, scatter.kept)?;
                }
                self.out.producers[self.producers.new[&id].0].kind = ProducerKind::Scatter(scatter);
            }
            Job::Output(id, output) => {
                let mut part = body.producers[id].parts[0];
                part.value = match self.unsaturated_sum(id, output)? {
                    Some(sum) => sum,
                    None => self.stored_in(output, part.value)?,
                };
                if let Some(carried) = &mut part.carried {
                    carried.start = self.stored_in(output, carried.start)?;
                }
                self.out.producers[id.0].parts = vec![part];
            }
            Job::Part(id, part, is_exact) => {
                let held = self.producers.held[&(part.result, is_exact)].clone();
                let mut pieces_of = |node: NodeId| -> Result<Vec<NodeId>, Stop> {
                    let Some(lane) = held.lane else { return Ok(vec![self.float(node)?]) };
                    let exact = self
                        .exact(node, self.of_part(&body.producers[id], part.result).sentinels())?;
                    let exact = self.wrap(exact, lane);
                    Ok(self.pieces(exact))
                };
                let values = pieces_of(part.value)?;
                let starts = part.carried.map(|carried| pieces_of(carried.start)).transpose()?;
                for (piece, &result) in held.results.iter().enumerate() {
                    let carried = starts
                        .as_ref()
                        .map(|starts| Carried { state: held.states[piece], start: starts[piece] });
                    let new = &mut self.out.producers[self.producers.new[&id].0];
                    new.parts.push(Part { result, value: values[piece], carried });
                }
            }
        }
        Ok(())
    }

    /// The update of a scatter into an integer output, without the clamp of its store. That needs an update which
    /// adds a bounded number, as a histogram's does, and limits the translation to calls with few enough updates.
    fn unsaturated_sum(
        &mut self,
        id: ProducerId,
        output: OperandId,
    ) -> Result<Option<NodeId>, Stop> {
        let body = self.analysis.body;
        let Part { value, carried: Some(Carried { state, start }), .. } =
            body.producers[id].parts[0]
        else {
            return Ok(None);
        };
        let Op::Apply(Function::Add, sides) = body.op(value) else { return Ok(None) };
        let is_state = |side: &NodeId| *body.op(*side) == Op::Load(Access::whole(state.0));
        let (Some(old), Some(range)) = (
            sides.iter().position(is_state),
            self.analysis.operands.dtypes[output.0]
                .filter(|dtype| dtype.is_integer())
                .and_then(|dtype| dtype.whole_range()),
        ) else {
            return Ok(None);
        };
        let greatest = [start, sides[1 - old]].map(|node| {
            let whole = self
                .analysis
                .of(node)
                .filter(|whole| whole.is_finite() && !whole.may_be_undefined)?;
            (range.0 < 0 || whole.bounds.low >= 0).then(|| whole.bounds.magnitude())
        });
        let [Some(first), Some(each)] = greatest else { return Ok(None) };
        let total = self.magnitudes.of_repeated_sum(first, each, body.producers[id].list());
        if !self.limit_if_likely(total, range.1) {
            return Ok(None);
        }
        self.whole_dtype(output);
        let sides = [self.finite(sides[0])?, self.finite(sides[1])?];
        Ok(Some(self.wrapping(Lane::holding(range.0, range.1), Function::Add, &sides)))
    }

    /// The place of a scatter along one axis, as an integer of up to 64 bits. Two negative numbers stand
    /// for a place that is not whole, and for an update that is not `kept`.
    fn place(&mut self, id: NodeId, kept: Option<NodeId>) -> Translated {
        let unwhole = self.constant(UNWHOLE_PLACE.into());
        let mut place = match self.analysis.of(id) {
            Some(whole) if whole.is_finite() => {
                let exact = self.finite(id)?;
                let exact = if self.lane(exact) == Lane::I128 {
                    self.clamp(exact, Lane::I64.range())
                } else {
                    exact
                };
                self.undefined(id)?
                    .map_or(exact, |undefined| self.select(undefined, unwhole, exact))
            }
            _ => {
                let float = self.float(id)?;
                let floor = self.out.apply(Function::Floor, &[float]);
                let is_whole = self.out.apply(Function::Equal, &[floor, float]);
                let is_whole = self.logic(Function::FromMask, &[is_whole]);
                let lane = if self.analysis.operands.wide { Lane::I64 } else { Lane::I32 };
                let whole = self.truncated(float, lane.range());
                self.select(is_whole, whole, unwhole)
            }
        };
        if let Some(kept) = kept {
            if self.bounds[&place].has(DROPPED_PLACE.into()) {
                let looks_dropped = self.equals(place, DROPPED_PLACE.into());
                place = self.select(looks_dropped, unwhole, place);
            }
            let dropped = self.constant(DROPPED_PLACE.into());
            place = self.select(kept, place, dropped);
        }
        Ok(place)
    }
}
