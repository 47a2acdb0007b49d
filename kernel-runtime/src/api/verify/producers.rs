//! The reference's `scan`, `scatter` and `top_over`: plain loops, which compute a step's nodes again each time.

use super::axes::Position;
use super::elements::Elements;
use super::forms::places_of;
use super::functions::beats;
use super::interpreter::{Interpreter, Number, Table};
use super::whole::Whole;
use crate::Error;
use crate::types::program::{AxisId, List, Node, NodeId, OperandId, Part, Producer, ProducerKind};
use alloc::{collections::BTreeSet, vec, vec::Vec};
use core::cmp::Ordering;

impl Interpreter<'_> {
    /// Gives the results of a producer their tables.
    pub(super) fn produce(&mut self, number: usize) -> Result<(), Error> {
        let producer = &self.reference.definition.producers[number];
        match producer.kind {
            ProducerKind::Scan(axis) => self.scan(number, axis, producer.parts),
            ProducerKind::Scatter { .. } => self.scatter(number, producer),
            ProducerKind::Top { list, rank, positions } => {
                self.top(list, rank, &producer.parts[0], positions);
                Ok(())
            }
            ProducerKind::Unused => Ok(()),
        }
    }

    /// A table for a stored value, from a node. What a producer keeps of a quotient by 0 counts as 0.
    fn kept(&self, operand: OperandId, node: NodeId) -> Table {
        let form = self.forms.of_operand(operand);
        self.tabulate(form, |at| self.number(node, at).defined())
    }

    fn scan(&mut self, number: usize, axis: AxisId, parts: &[Part]) -> Result<(), Error> {
        let carried = |part: &Part| part.carried.expect("a scan has a state");
        let mut results: Vec<_> = parts
            .iter()
            .map(|part| self.tabulate(self.forms.of_operand(part.result), |_| Number::default()))
            .collect();
        let mut states: Vec<_> =
            parts.iter().map(carried).map(|(state, start)| self.kept(state, start)).collect();
        let outer = self.enter(number, 1 << axis.0);
        for step in 0..self.reference.axes.lens[axis.index()] {
            self.at[axis.index()] = step;
            self.stored.extend(parts.iter().map(|part| carried(part).0.0).zip(states));
            self.evaluate(Some(number))?;
            states = parts.iter().map(|part| self.kept(carried(part).0, part.value)).collect();
            for (result, state) in results.iter_mut().zip(&states) {
                let axes = &self.reference.axes;
                axes.each(&state.axes, self.at, &mut |at| {
                    result.set(axes, at, state.get(axes, at))
                });
            }
        }
        self.leave(outer);
        self.stored.extend(parts.iter().map(|part| part.result.0).zip(results));
        Ok(())
    }

    /// Where an update goes, unless it is dropped. It fails if that is outside.
    fn place(&self, producer: &Producer, at: &Position) -> Result<Option<Position>, Error> {
        let ProducerKind::Scatter { kept, places, .. } = producer.kind else { return Ok(None) };
        if kept.is_some_and(|kept| self.number(kept, at).real == 0.0) {
            return Ok(None);
        }
        let mut place = *at;
        for &(axis, position) in places {
            let Number { real, whole } = self.number(position, at);
            let position = whole.unwrap_or(if real == libm::trunc(real) {
                Whole::of_real(real)
            } else {
                Whole::new(-1)
            });
            let inside = position.finite().and_then(|own| usize::try_from(own).ok());
            let inside = inside.filter(|&own| own < self.reference.axes.lens[axis.index()]);
            place[axis.index()] =
                inside.ok_or_else(|| error!(Position, "a place is outside its axis"))?;
        }
        Ok(Some(place))
    }

    fn scatter(&mut self, number: usize, producer: &Producer) -> Result<(), Error> {
        let (ProducerKind::Scatter { list, places, output, .. }, [part]) =
            (producer.kind, producer.parts)
        else {
            unreachable!("a scatter has one part")
        };
        let (state, start) = part.carried.expect("a scatter has a state");
        let (axes, form) = (&self.reference.axes, self.forms.of_operand(part.result));
        // A place is checked even if some other axis leaves it no update.
        let of_places = places_of(producer)
            .into_iter()
            .flat_map(|id| self.forms.of(id).axes_without(self.fixed));
        let of_places = Vec::from_iter(BTreeSet::from_iter(of_places));
        self.positions(&of_places).iter().try_for_each(|at| self.place(producer, at).map(drop))?;

        let output = output.map(|output| &self.reference.operands[output.index()]);
        let mut result = self.kept(part.result, start);
        let mut bits = Vec::new();
        if let Some(output) = output {
            for at in self.positions(&result.axes) {
                bits.push(
                    self.copied_bits(start, output, &at)
                        .unwrap_or_else(|| self.stored_bits(start, output, &at)),
                );
                result.set(axes, &at, self.decoded(output, &at, bits[bits.len() - 1]));
            }
        }
        let picked = places.iter().fold(0, |bits, place| bits | 1 << place.0.0);
        let updates = [form.axes_without(self.fixed | picked), axes.members(list.0)].concat();
        let positions = self.positions(&updates);
        let outer = self.enter(number, u32::MAX);
        for at in positions {
            let Some(place) = self.place(producer, &at)? else { continue };
            self.at = at;
            self.stored.insert(
                state.0,
                Table { axes: Vec::new(), numbers: vec![result.get(axes, &place)] },
            );
            self.evaluate(Some(number))?;
            let mut new = self.number(part.value, &at).defined();
            new.whole = new.whole.filter(|_| form.is_whole());
            if let Some(output) = output {
                let own = &mut bits[axes.number(&result.axes, &place)];
                *own = output.stored(&place, self.number(part.value, &at), self.reference.wide);
                new = self.decoded(output, &place, *own);
            }
            result.set(axes, &place, new);
        }
        self.leave(outer);
        if let ProducerKind::Scatter { output: Some(output), .. } = producer.kind {
            self.scattered.insert(output.0, (result.axes.clone(), bits));
        }
        self.stored.insert(part.result.0, result);
        Ok(())
    }

    fn top(&mut self, list: List, rank: AxisId, part: &Part, positions: OperandId) {
        let (axes, wide) = (&self.reference.axes, self.reference.wide);
        let form = self.forms.of_operand(part.result);
        let [mut values, mut places] = [(); 2].map(|()| self.tabulate(form, |_| Number::default()));
        for row in self.positions(&form.axes_without(self.fixed | 1 << rank.0)) {
            let mut ranked = Vec::new();
            axes.each(&axes.members(list.0), row, &mut |at| {
                ranked.push((self.number(part.value, at).defined(), ranked.len()))
            });
            // The sort is stable, so of equals the earlier comes first.
            ranked.sort_by(|(a, _), (b, _)| match a.whole.zip(b.whole) {
                Some((a, b)) => b.cmp(&a),
                None if beats(a.real, b.real) => Ordering::Less,
                None => beats(b.real, a.real).cmp(&false),
            });
            for (number, &(value, position)) in
                ranked.iter().enumerate().take(axes.lens[rank.index()])
            {
                let mut at = row;
                at[rank.index()] = number;
                values.set(
                    axes,
                    &at,
                    value.whole.map_or(value, |whole| Number::of_whole(whole, wide)),
                );
                places.set(axes, &at, Number::of_whole(Whole::new(position as i128), wide));
            }
        }
        self.stored.extend([(part.result.0, values), (positions.0, places)]);
    }

    /// The bits of the input that a node only copies, if that is stored as an output is.
    pub(super) fn copied_bits(
        &self,
        node: NodeId,
        output: &Elements<'_>,
        at: &Position,
    ) -> Option<u64> {
        let input = self.reference.copied_to(node, output)?;
        let Node::Load(_, picks, _) = self.reference.definition.body[node] else { return None };
        Some(input.bits(&self.formulas.picked(picks, at).expect("the call has been checked")))
    }
}
