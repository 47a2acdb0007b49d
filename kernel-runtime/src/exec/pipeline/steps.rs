//! Runs a scan whose step is some stages, once for each position of the present range of its axis.
//!
//! A small step takes less time than its views take to make. So those are made once where that is possible, and
//! are then moved from step to step.

use super::stages::{Held, Runner, StageViews};
use crate::exec::perform::Task;
use crate::types::Error;
use crate::types::pipeline::{Slot, Stage, Unit, When};
use crate::types::program::{AxisId, AxisSet, MAX_OPERANDS};
use crate::types::scratch::IS_SMALL;
use arrayvec::ArrayVec;
use core::ops::Range;

/// The most stages of a step whose views are kept. Each takes about 5 KiB of the stack, and an LSTM has two.
const MOST_KEPT_STAGES: usize = 3;

/// How a view moves from one step to the next.
#[derive(Clone, Copy)]
struct Motion {
    stride: isize,
    /// A stored value is a ring of so many positions. An operand has `usize::MAX`.
    capacity: usize,
    /// The position in that ring.
    position: usize,
}

impl Motion {
    /// Goes on to the next step, and gives the elements that the view moves by.
    fn advance(&mut self) -> isize {
        let next = if self.position + 1 < self.capacity { self.position + 1 } else { 0 };
        (next as isize - core::mem::replace(&mut self.position, next) as isize) * self.stride
    }
}

/// A tiled stage of a step, and the motion of each of its views.
struct KeptStage {
    unit: Unit,
    views: StageViews,
    motions: ArrayVec<Motion, MAX_OPERANDS>,
}

impl Runner<'_> {
    /// To inspect, it takes only the first step.
    pub(super) fn perform_steps(
        &mut self,
        axis: AxisId,
        stages: &'static [Stage],
        task: &mut Task<'_>,
    ) -> Result<(), Error> {
        let mut steps = self.ranges[axis.index()].clone();
        let before = (steps.clone(), self.stepping, self.is_odd_step);
        self.stepping.0 |= 1 << axis.0;
        if matches!(task, Task::Inspect(_)) {
            steps.end = steps.end.min(steps.start + 1);
        }
        let units = stages.iter().map(|stage| match *stage {
            Stage::Tiled(unit) if self.omitted_by(unit) == 0 && !self.is_needless_copy(unit) => {
                Some(unit)
            }
            _ => None,
        });
        let keeps_views = !IS_SMALL && steps.len() > 1 && stages.len() <= MOST_KEPT_STAGES;
        if keeps_views && let Some(units) = units.collect::<Option<ArrayVec<_, MOST_KEPT_STAGES>>>()
        {
            self.run_with_kept_views(axis, steps, &units)?;
        } else {
            for step in steps {
                self.move_to_step(axis, step);
                self.perform(stages, task)?;
            }
        }
        (self.ranges[axis.index()], self.stepping, self.is_odd_step) = before;
        Ok(())
    }

    fn move_to_step(&mut self, axis: AxisId, step: usize) {
        self.ranges[axis.index()] = step..step + 1;
        self.is_odd_step = step % 2 == 1;
    }

    /// It is not inlined, so that only the innermost of some nested scans has its large frame.
    #[inline(never)]
    fn run_with_kept_views(
        &mut self,
        axis: AxisId,
        steps: Range<usize>,
        units: &[Unit],
    ) -> Result<(), Error> {
        self.move_to_step(axis, steps.start);
        let mut stages = ArrayVec::<_, MOST_KEPT_STAGES>::new();
        for &unit in units {
            let uses =
                unit.uses.iter().zip(self.call.machine.stages[unit.machine].program.operands);
            let motions =
                uses.map(|(&used, spec)| self.motion(used, AxisSet::of(spec.axes), axis)).collect();
            stages.push(KeptStage { unit, views: self.views_of(unit)?, motions });
        }
        for step in steps {
            self.move_to_step(axis, step);
            for KeptStage { unit, views, motions } in &mut stages {
                debug_assert!(self.are_present(views, *unit));
                self.perform_on(views, &mut Task::Run)?;
                for (view, motion) in views.operands.iter_mut().zip(motions) {
                    // An empty view always has the offset 0.
                    if view.layout.elements != 0 {
                        view.layout.offset += motion.advance();
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether some views that have been moved are those that would now be made.
    fn are_present(&self, moved: &StageViews, unit: Unit) -> bool {
        self.views_of(unit).is_ok_and(|new| {
            let mut pairs = new.operands.iter().zip(&moved.operands);
            pairs.all(|(new, moved)| {
                (new.base, new.layout.offset) == (moved.base, moved.layout.offset)
            })
        })
    }

    /// The motion along the axis of a scan, from the present step on, of a view that has some `axes`.
    fn motion(&self, (slot, when): (Slot, When), axes: AxisSet, axis: AxisId) -> Motion {
        let stride = self.array(slot, when, AxisSet(0)).stride(Some(axis));
        let straight = Motion { stride, capacity: usize::MAX, position: 0 };
        let still = Motion { stride: 0, ..straight };
        let Held::Stored(value, placement) = self.held(slot) else {
            return if axes.has(axis) { still } else { straight };
        };
        let when = if value.scanned == Some(axis) { when } else { When::Present };
        let ring = self.arrangement.layout_of(value, placement).find(|&(own, ..)| own == axis);
        match ring {
            _ if axes.has(axis) || matches!(when, When::Start | When::Last) => still,
            Some((_, capacity, _)) if !placement.is_in_output => {
                let position = self.first_position(axis, when).rem_euclid(capacity.max(1) as isize);
                Motion { stride, capacity, position: position as usize }
            }
            _ => straight,
        }
    }
}
