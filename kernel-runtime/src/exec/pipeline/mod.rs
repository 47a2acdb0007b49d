//! Runs a kernel that is a [pipeline](crate::types::pipeline).
//!
//! | Module | Job |
//! | --- | --- |
//! | This one | Checks the call, finds memory for its stored values, and gives batches to threads |
//! | [`stages`] | Runs the stages of one batch, and gives each its views of the operands |
//! | [`steps`] | Runs the stages of a step for each position of a scan |
//! | [`lanes`] | What the loops of a scan and of a scatter share |
//! | [`scan`], [`scatter`], [`top`] | Those loops, and the selection of `top_over` |

mod lanes;
mod scan;
mod scatter;
mod stages;
mod steps;
mod top;

pub use top::SELECT;

use super::Call;
use super::perform::{Rewrite, Task};
use super::pool::{parts_for, run_parts};
use crate::plan::pipeline::Arrangement;
use crate::types::Error;
use crate::types::binding::Binding;
use crate::types::pipeline::{Pipeline, Stage};
use crate::types::scratch::{Buffer, LINE, MAX_STACK_SCRATCH, Scratch};
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use stages::Runner;

/// The rewrite for a kernel whose program has a pipeline. It takes every call.
pub static PIPELINE: Rewrite =
    Rewrite(|call, task| Some(perform(call, call.machine.program.pipeline?, task)));

/// The most that stored values take of the stack, where there is a heap. The plans and the buffers of the
/// stages lie above them.
const MOST_ON_STACK: usize = MAX_STACK_SCRATCH / 16;

/// The most bytes of stored values for each thread. A call that needs more is refused before it allocates.
const MOST_ON_HEAP: usize = 1 << 30;

fn perform(call: &Call<'_>, pipeline: &'static Pipeline, task: &mut Task<'_>) -> Result<(), Error> {
    let binding = call.check()?;
    if call.request.is_empty() {
        return Ok(());
    }
    let room = match call.scratch {
        Some(given) => (given.len() - MAX_STACK_SCRATCH.min(given.len() / 2)).saturating_sub(LINE),
        None if cfg!(feature = "alloc") => MOST_ON_HEAP,
        None => MAX_STACK_SCRATCH,
    };
    let parts = call.pool.map_or(1, |threads| {
        parts_for(threads.pool, Arrangement::work(&call.request, &binding, pipeline))
    });
    let has_products = call.machine.stages.iter().any(|stage| stage.multiplier.is_some());
    let arrangement =
        Arrangement::new(&call.request, &binding, pipeline, has_products, (room, parts))?;
    let batches = Batches { call, binding: &binding, pipeline, arrangement: &arrangement };
    match task {
        Task::Inspect(inspect) => batches.inspect(&mut Task::Inspect(&mut |call, plan, bytes| {
            inspect(call, plan, LINE + arrangement.bytes + bytes.max(MAX_STACK_SCRATCH));
        })),
        Task::Run => {
            // A stage may refuse its operands or its scratch, so all are planned before any is run.
            batches.inspect(&mut Task::Inspect(&mut |_, _, _| {}))?;
            call.with_extremes(|call| call.check_data(&binding))?;
            batches.run(parts)
        }
    }
}

/// The ranges that a call is cut into along one axis. Without that axis, there is one.
struct Batches<'a> {
    call: &'a Call<'a>,
    binding: &'a Binding,
    pipeline: &'static Pipeline,
    arrangement: &'a Arrangement<'a>,
}

impl Batches<'_> {
    fn count(&self) -> usize {
        let extents = &self.arrangement.extents;
        self.arrangement
            .batched
            .map_or(1, |axis| self.binding.len(axis).div_ceil(extents[axis.index()]))
    }

    /// The bytes of a caller's scratch that the values take, with what is lost to align them.
    fn taken_of(&self, given: Buffer<'_>) -> usize {
        given.len().min(LINE + self.arrangement.bytes)
    }

    /// Shows the plans of the first batch, and those of the last, which may be shorter.
    fn inspect(&self, task: &mut Task<'_>) -> Result<(), Error> {
        let spare = self.call.scratch.map(|given| given.skip(self.taken_of(given)));
        let mut runner = Runner::new(self.call, self.binding, self.arrangement, None, spare);
        runner.perform_batch(0, self.pipeline.stages, task)?;
        let is_even = self.arrangement.batched.is_none_or(|axis| {
            self.binding.len(axis).is_multiple_of(self.arrangement.extents[axis.index()])
        });
        if is_even {
            Ok(())
        } else {
            runner.perform_batch(self.count() - 1, self.pipeline.stages, task)
        }
    }

    fn run(&self, parts: usize) -> Result<(), Error> {
        let (count, stages) = (self.count(), self.pipeline.stages);
        if count > 1 {
            self.run_some(self.call, 0..count, &stages[..self.pipeline.checking_stages])?;
        }
        let parts = parts.min(count);
        let Some(threads) = self.call.pool.filter(|_| parts > 1) else {
            return self.run_some(self.call, 0..count, stages);
        };
        let alone = Call { pool: None, ..*self.call };
        let run = |part: usize| {
            self.run_some(&alone, count * part / parts..count * (part + 1) / parts, stages)
        };
        let refused = AtomicUsize::new(usize::MAX);
        // SAFETY: batches have different bytes of the outputs, and each part has memory of its own.
        unsafe {
            run_parts(threads.pool, parts, &|part| {
                run(part).unwrap_or_else(|_| refused.store(part, Relaxed))
            })
        };
        // An error is too large to pass between threads without a lock, so it is found again.
        Some(refused.into_inner()).filter(|&part| part < parts).map_or(Ok(()), run)
    }

    /// Runs some stages for some batches, on this thread.
    fn run_some(
        &self,
        call: &Call<'_>,
        mut batches: Range<usize>,
        stages: &'static [Stage],
    ) -> Result<(), Error> {
        let mut result = Ok(());
        let mut run = |mut memory: Scratch<'_>| {
            let values: Buffer<'_> = memory.buffer(self.arrangement.bytes);
            let spare = call.scratch.map(|given| given.skip(self.taken_of(given)));
            let mut runner = Runner::new(call, self.binding, self.arrangement, Some(values), spare);
            result =
                batches.try_for_each(|batch| runner.perform_batch(batch, stages, &mut Task::Run));
        };
        let most_on_stack = if cfg!(feature = "alloc") { MOST_ON_STACK } else { MAX_STACK_SCRATCH };
        match call.scratch {
            // SAFETY: such a call has no pool, and its stages take only what follows the values.
            Some(given) => run(unsafe { Scratch::new(given.first(self.taken_of(given))) }),
            None => call.with_memory(self.arrangement.bytes, most_on_stack, &mut run),
        }
        result
    }
}
