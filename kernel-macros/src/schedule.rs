//! Splits a body into stages, each an elementwise function.
//!
//! Reductions that do not depend on each other share a stage, so softmax has three: the maximum,
//! the sum, and the output. A costly value that an earlier stage stored is read, not recomputed.
//! Within a stage, whatever is the same along a row is computed before the row's loop.

use crate::check::Checked;
use crate::ir::{Body, Id, MATH, Op};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) struct Schedule {
    pub(crate) body: Body,
    /// Each a `Load` or an `Index`. The outputs come after them.
    pub(crate) streams: Vec<Op>,
    pub(crate) stages: Vec<Stage>,
    /// The node that each temp holds.
    pub(crate) temps: Vec<Id>,
    pub(crate) values: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    Stream(usize),
    Temp(usize),
    Value(usize),
    Attribute(usize),
    Len(usize),
    Ahead,
}

pub(crate) struct Stage {
    pub(crate) over_rows: bool,
    /// Whether the stage is slow enough to prefetch for those that only wait for memory.
    pub(crate) looks_ahead: bool,
    pub(crate) steps: Vec<Step>,
    pub(crate) stores: Vec<(Slot, Id)>,
    /// A bit for each earlier stage whose temps this one reads, or they do.
    pub(crate) needs: u16,
    pub(crate) folds: Vec<Fold>,
    /// A stream that the one fold can read instead, and how.
    pub(crate) bypass: Option<(usize, FoldKind)>,
}

pub(crate) struct Step {
    pub(crate) id: Id,
    /// Where the value is read from, if it is not computed.
    pub(crate) source: Option<Slot>,
    pub(crate) is_hoisted: bool,
}

impl Step {
    /// Whether the step computes `exp` or one of its kin for each element.
    pub(crate) fn runs_math(&self, body: &Body) -> bool {
        !self.is_hoisted
            && self.source.is_none()
            && matches!(body.op(self.id), Op::Apply(name, _) if MATH.contains(name))
    }
}

pub(crate) struct Fold {
    pub(crate) kind: FoldKind,
    pub(crate) temp: usize,
    pub(crate) value: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FoldKind {
    Sum,
    SumOfSquares,
    Extremes,
    Argmin,
    Argmax,
}

impl Stage {
    /// The steps that `roots` need, if the value of `given` is at hand.
    pub(crate) fn needed_by(&self, body: &Body, roots: &[Id], given: Option<Id>) -> BTreeSet<Id> {
        let read = self.steps.iter().filter(|step| step.source.is_some()).map(|step| step.id);
        let given: BTreeSet<_> = read.chain(given).collect();
        body.needed_by(roots, |id| given.contains(&id)).into_iter().collect()
    }

    /// What the stage reads, then what it writes.
    pub(crate) fn ports(&self) -> Vec<Slot> {
        self.steps
            .iter()
            .filter_map(|step| step.source)
            .chain(self.stores.iter().map(|(slot, _)| *slot))
            .chain(self.looks_ahead.then_some(Slot::Ahead))
            .collect()
    }
}

struct Scheduler<'a> {
    checked: &'a Checked<'a>,
    schedule: Schedule,
    /// The nodes that later stages read, each with a bit for the stages that must have run.
    stored: BTreeMap<Id, (Slot, u16)>,
}

pub(crate) fn schedule(checked: &Checked<'_>, body: Body) -> Schedule {
    let streams = body
        .ops()
        .filter(|(_, op)| matches!(op, Op::Load(..) | Op::Index(_)))
        .map(|(_, op)| op.clone())
        .collect();
    let temps: Vec<_> =
        body.ops().filter(|(_, op)| matches!(op, Op::Dot(..))).map(|(id, _)| id).collect();
    let stored = temps.iter().enumerate().map(|(temp, &id)| (id, (Slot::Temp(temp), 0))).collect();
    let has_dots = !temps.is_empty();

    let (mut depths, mut levels) = (Vec::new(), Vec::<Vec<_>>::new());
    for (id, op) in body.ops() {
        let depth = op.arguments().iter().map(|argument| depths[argument.0]).max().unwrap_or(0);
        depths.push(depth + usize::from(matches!(op, Op::Reduce(..))));
        if let &Op::Reduce(kind, source) = op {
            levels.resize(levels.len().max(depth + 1), Vec::new());
            levels[depth].push((id, kind, source));
        }
    }
    let mut scheduler = Scheduler {
        checked,
        schedule: Schedule { body, streams, stages: Vec::new(), temps, values: 0 },
        stored,
    };
    levels.iter().for_each(|reductions| scheduler.add_folds(reductions));

    let outputs = &checked.signature.operands[checked.signature.inputs..];
    for over_rows in [false, true] {
        let Schedule { body, streams, .. } = &scheduler.schedule;
        let own = (0..outputs.len())
            .filter(|&i| over_rows == (!has_dots && checked.inner & !outputs[i].axis_set() != 0));
        let stores: Vec<_> =
            own.map(|i| (Slot::Stream(streams.len() + i), body.results[i])).collect();
        if !stores.is_empty() {
            let stage = scheduler.stage(stores, over_rows, has_dots);
            scheduler.schedule.stages.push(stage);
        }
    }
    let Schedule { body, stages, .. } = &mut scheduler.schedule;
    let is_math = |step: &Step| step.runs_math(body);
    if let Some(slow) =
        stages.iter_mut().find(|stage| !stage.over_rows && stage.steps.iter().any(is_math))
    {
        slow.looks_ahead = !levels.is_empty();
    }
    scheduler.schedule
}

impl Scheduler<'_> {
    fn source(&self, id: Id) -> Option<Slot> {
        match self.schedule.body.op(id) {
            Op::Attribute(attribute) => Some(Slot::Attribute(usize::from(*attribute))),
            Op::Len(axis) => Some(Slot::Len(usize::from(*axis))),
            op => self
                .schedule
                .streams
                .iter()
                .position(|stream| stream == op)
                .map(Slot::Stream)
                .or(self.stored.get(&id).map(|(slot, _)| *slot)),
        }
    }

    fn stage(&self, stores: Vec<(Slot, Id)>, over_rows: bool, has_dots: bool) -> Stage {
        let body = &self.schedule.body;
        let along_row = if over_rows || has_dots || self.checked.inner == 0 {
            self.checked.iterated
        } else {
            self.checked.inner
        };
        let roots: Vec<_> = stores.iter().map(|(_, id)| *id).collect();
        let (mut steps, mut needs, mut hoisted) = (Vec::new(), 0, vec![false; body.len()]);
        for id in body.needed_by(&roots, |id| self.stored.contains_key(&id)) {
            let source = self.source(id);
            hoisted[id.0] = match source {
                Some(Slot::Temp(_)) => false,
                Some(Slot::Value(_)) => !over_rows,
                Some(_) => body.axes(id) & along_row == 0,
                None => body.op(id).arguments().iter().all(|argument| hoisted[argument.0]),
            };
            needs |= self.stored.get(&id).map_or(0, |(_, stages)| *stages);
            steps.push(Step { id, source, is_hoisted: hoisted[id.0] });
        }
        Stage {
            over_rows,
            looks_ahead: false,
            steps,
            stores,
            needs,
            folds: Vec::new(),
            bypass: None,
        }
    }

    fn add_folds(&mut self, reductions: &[(Id, &str, Id)]) {
        let (mut stores, mut folds, mut results) = (Vec::new(), Vec::<Fold>::new(), Vec::new());
        let Schedule { temps, values, .. } = &mut self.schedule;
        for &(id, name, source) in reductions {
            let temp = temps.iter().position(|&held| held == source).unwrap_or(temps.len());
            if temp == temps.len() {
                temps.push(source);
                stores.push((Slot::Temp(temp), source));
            }
            let kind = match name {
                "sum" => FoldKind::Sum,
                "argmin" => FoldKind::Argmin,
                "argmax" => FoldKind::Argmax,
                _ => FoldKind::Extremes,
            };
            let value = folds
                .iter()
                .find(|fold| (fold.kind, fold.temp) == (kind, temp))
                .map_or(*values, |fold| fold.value);
            if value == *values {
                folds.push(Fold { kind, temp, value });
                *values += 1 + usize::from(kind == FoldKind::Extremes);
            }
            results.push((id, (Slot::Value(value + usize::from(name == "max")), 0)));
        }
        let mut stage = Stage { folds, ..self.stage(stores, false, false) };
        stage.bypass = self.bypass(&stage);

        let body = &self.schedule.body;
        let is_costly = |id: &Id| matches!(body.op(*id), Op::Apply(name, _) if MATH.contains(name) || ["div", "sqrt"].contains(name));
        for &(slot, root) in &stage.stores {
            let is_free =
                |id: Id| self.stored.contains_key(&id) || body.axes(id) & self.checked.inner == 0;
            if body.needed_by(&[root], is_free).iter().any(|id| !is_free(*id) && is_costly(id)) {
                results.push((root, (slot, stage.needs | 1 << self.schedule.stages.len())));
            }
        }
        self.stored.extend(results);
        self.schedule.stages.push(stage);
    }

    fn bypass(&self, stage: &Stage) -> Option<(usize, FoldKind)> {
        let [fold] = &stage.folds[..] else { return None };
        let (body, source) = (&self.schedule.body, self.schedule.temps[fold.temp]);
        let (read, kind) = match body.op(source) {
            Op::Apply("mul", factors) if factors[0] == factors[1] && fold.kind == FoldKind::Sum => {
                (factors[0], FoldKind::SumOfSquares)
            }
            _ => (source, fold.kind),
        };
        if let (Op::Load(..), Some(Slot::Stream(stream))) = (body.op(read), self.source(read)) {
            Some((stream, kind))
        } else {
            None
        }
    }
}
