//! Runs a kernel as its [stages](crate::plan::stages).
//!
//! Each stage but the last stores a value that later ones read. Small values are computed whole,
//! one stage after another. Large ones are computed in [bands](crate::plan::bands), through line
//! buffers.

use super::executor::Part;
use super::memory::{MAX_HEAP_SCRATCH, scratch_bytes};
use super::perform::{Rewrite, Task};
use super::pool::{parts_for, run_parts};
use super::{Call, Machine};
use crate::plan::bands::{Bands, EachValue, Slide};
use crate::plan::{Plan, PositionCheck, stages};
use crate::types::binding::Binding;
use crate::types::program::{MAX_OPERANDS, MAX_STORED_VALUES};
use crate::types::scratch::{Buffer, LINE, MAX_STACK_SCRATCH, Scratch};
use crate::types::{Error, Raw};
use arrayvec::ArrayVec;
use core::ops::Range;

/// The rewrite for a kernel that the compiler has also cut into stages.
pub static STAGES: Rewrite = Rewrite(|call, task| perform(call, task, PositionCheck::LeftToStages));

/// The same for one with a pick that must be inside, though no load of any stage follows it.
pub static CHECKED_STAGES: Rewrite = Rewrite(|call, task| perform(call, task, PositionCheck::Now));

const MOST_STAGES: usize = MAX_STORED_VALUES + 1;

/// A call with the caller's scratch allocates nothing, so its plans are on the stack. This many take at
/// most 48 KiB.
const MOST_PLANS_ON_STACK: usize = 3;

/// The kernel's inputs, the stored values and the kernel's outputs. Each stage has the first few.
type Operands = ArrayVec<Raw, MAX_OPERANDS>;

/// A stage may refuse what its kernel does not, since it computes positions that no pick reaches.
/// It does so before any output is written, and the kernel then runs as one program.
fn perform(
    call: &Call<'_>,
    task: &mut Task<'_>,
    positions: PositionCheck,
) -> Option<Result<(), Error>> {
    let binding = call.check_with(positions).ok()?;
    match task {
        Task::Run => call.with_extremes(|call| {
            call.check_data(&binding).ok()?;
            perform_checked(call, &binding, task)
        }),
        Task::Inspect(_) => perform_checked(call, &binding, task),
    }
}

/// It is not inlined, so that the stack holds its large frame only once.
#[inline(never)]
fn perform_checked(
    call: &Call<'_>,
    binding: &Binding,
    task: &mut Task<'_>,
) -> Option<Result<(), Error>> {
    Stages::new(call, binding).as_ref()?.perform(task).map(Ok)
}

/// The stages of one call of a kernel.
struct Stages<'a> {
    kernel: &'a Call<'a>,
    machines: &'static [&'static Machine],
    bindings: ArrayVec<Binding, MOST_STAGES>,
    /// The operands of the last stage. The stored values among them have null pointers, which a run
    /// replaces in a copy of this list.
    operands: Operands,
    /// The most bytes that the stored values may take.
    room: usize,
    /// The bytes of a caller's scratch that are set aside for the executors of the stages.
    spare: usize,
}

impl<'a> Stages<'a> {
    /// Gives the stages their operands, unless the call is better run as one program.
    fn new(kernel: &'a Call<'a>, binding: &Binding) -> Option<Self> {
        let request = &kernel.request;
        let machines = kernel.machine.stages;
        let programs = || machines.iter().map(|machine| machine.program);
        let (inputs, outputs) = request.operands.split_at(request.program.inputs);
        // A last stage with nothing to write has an empty plan, with no loops to cut into bands.
        if outputs.iter().all(|output| output.layout.elements == 0) {
            return None;
        }
        // An output that is written in bands would change what a later band of an earlier stage
        // reads.
        let mut earlier_reads = programs().take(machines.len() - 1).flat_map(stages::accesses);
        let reads_an_output =
            earlier_reads.any(|(_, read)| inputs.get(read).is_some_and(|raw| raw.may_alias));
        if reads_an_output || !stages::are_worth_it(request, binding, programs()) {
            return None;
        }

        let mut operands: Operands = inputs.iter().copied().collect();
        let mut bindings = ArrayVec::new();
        for (stage, program) in programs().enumerate() {
            let is_last = stage + 1 == machines.len();
            bindings.push(stages::bind(binding, program, is_last)?);
            if !is_last {
                let later = programs().skip(stage + 1);
                operands.push(stages::stored_value(request, &bindings[stage], &operands, later)?);
            }
        }
        operands.extend(outputs.iter().copied());

        let bytes = match kernel.scratch {
            Some(given) => given.len(),
            None if cfg!(feature = "alloc") => MAX_HEAP_SCRATCH,
            None => return None,
        };
        let spare = MAX_STACK_SCRATCH.min(bytes / 2);
        let room = (bytes - spare).checked_sub(MOST_STAGES * LINE)?;
        Some(Self { kernel, machines, bindings, operands, room, spare })
    }

    /// The places of the stored values among the operands.
    fn values(&self) -> Range<usize> {
        let inputs = self.kernel.request.program.inputs;
        inputs..inputs + self.machines.len() - 1
    }

    /// The call of a stage. Its executors take their buffers from `spare`, if that is enough.
    fn call<'c>(
        &'c self,
        stage: usize,
        operands: &'c Operands,
        spare: Option<Buffer<'c>>,
    ) -> Call<'c> {
        let machine = self.machines[stage];
        let operands = &operands[..machine.program.operands.len()];
        self.kernel.of_stage(machine, operands, &self.bindings[stage], spare)
    }

    /// The call of a stage for planning alone, which needs only the length of any scratch.
    fn call_to_plan(&self, stage: usize) -> Call<'_> {
        let spare = self.kernel.scratch.map(|given| given.skip(given.len() - self.spare));
        self.call(stage, &self.operands, spare)
    }

    /// Performs the stages in bands if that is possible and worth it, and else whole. It gives
    /// `None` if a stage refuses, or the values do not fit.
    fn perform(&self, task: &mut Task<'_>) -> Option<()> {
        let values = &self.operands[self.values()];
        let whole_bytes: usize = values.iter().map(Raw::bytes).sum();
        // A stage with a rewrite of its own has several plans, and so cannot be cut.
        let can_cut = self.machines.iter().all(|machine| machine.rewrites.is_empty())
            && (self.kernel.scratch.is_none() || self.machines.len() <= MOST_PLANS_ON_STACK);
        if can_cut && Bands::are_wanted(values, self.room) {
            let mut outcome = None;
            let planned = self.with_plans(&[], &mut |plans| {
                outcome = Bands::new(plans, values, self.room)
                    .map(|bands| self.in_bands(plans, &bands, task));
            });
            planned.ok()?;
            if let Some(result) = outcome {
                return result.ok();
            }
        }
        (whole_bytes <= self.room).then(|| self.one_after_another(whole_bytes, task).ok())?
    }

    /// Gives `work` the plans of all the stages, of which `earlier` are made already. It recurses
    /// because each plan lives only within a callback.
    fn with_plans(
        &self,
        earlier: &[&Plan<'_>],
        work: &mut dyn FnMut(&[&Plan<'_>]),
    ) -> Result<(), Error> {
        if earlier.len() == self.machines.len() {
            work(earlier);
            return Ok(());
        }
        self.call_to_plan(earlier.len()).with_plan(&mut |plan| {
            let plans: ArrayVec<_, MOST_STAGES> = earlier.iter().copied().chain([plan]).collect();
            self.with_plans(&plans, work)
        })
    }

    /// The scratch that a run takes, if the stored values and one stage's executor take these
    /// bytes.
    fn scratch_bytes(&self, of_values: usize, of_stage: usize) -> usize {
        let of_stages = of_stage.max(MAX_STACK_SCRATCH);
        MOST_STAGES * LINE + of_values + of_stages
    }

    /// Calls `work` with a buffer of some bytes for each stored value, and with the rest of the
    /// scratch.
    fn with_buffers(&self, bytes: &[usize], work: &mut dyn FnMut(&[Buffer<'_>], Buffer<'_>)) {
        let mut divide = |mut memory: Scratch<'_>| {
            let buffers: EachValue<_> = bytes.iter().map(|&bytes| memory.buffer(bytes)).collect();
            let rest = memory.rest();
            let unused = self.kernel.scratch.map_or(0, |_| rest.len() - self.spare);
            work(&buffers, rest.skip(unused));
        };
        match self.kernel.scratch {
            // SAFETY: such a call has no pool, so this is the one use of its scratch.
            Some(given) => divide(unsafe { Scratch::new(given) }),
            None => {
                self.kernel.with_memory(self.scratch_bytes(bytes.iter().sum(), 0), 0, &mut divide)
            }
        }
    }

    /// Runs each stage to its end before the next. The stored values take `whole_bytes` together.
    fn one_after_another(&self, whole_bytes: usize, task: &mut Task<'_>) -> Result<(), Error> {
        let mut stages = 0..self.machines.len();
        if let Task::Inspect(inspect) = task {
            return stages.try_for_each(|stage| {
                self.call_to_plan(stage).perform(&mut Task::Inspect(&mut |call, plan, bytes| {
                    inspect(call, plan, self.scratch_bytes(whole_bytes, bytes));
                }))
            });
        }
        let bytes: EachValue<_> = self.operands[self.values()].iter().map(Raw::bytes).collect();
        let mut result = Ok(());
        self.with_buffers(&bytes, &mut |buffers, spare| {
            let mut operands = self.operands.clone();
            for (value, buffer) in operands[self.values()].iter_mut().zip(buffers) {
                value.base = buffer.at(0, value.bytes());
            }
            // The threads of a pool cannot share one buffer.
            let spare = Some(spare).filter(|_| self.kernel.pool.is_none());
            result = stages.try_for_each(|stage| self.call(stage, &operands, spare).run());
        });
        result
    }

    /// Runs all the stages a band at a time. Each thread takes some neighbouring bands.
    fn in_bands(
        &self,
        plans: &[&Plan<'_>],
        bands: &Bands<'_>,
        task: &mut Task<'_>,
    ) -> Result<(), Error> {
        for (stage, plan) in plans.iter().enumerate() {
            let call = self.call_to_plan(stage);
            match task {
                Task::Run => call.check_data(plan.binding)?,
                Task::Inspect(inspect) => {
                    inspect(&call, plan, self.scratch_bytes(bands.bytes(), scratch_bytes(plan)));
                }
            }
        }
        match (task, self.kernel.pool) {
            (Task::Inspect(_), _) => {}
            (Task::Run, None) => self.run_bands(plans, bands, 0..bands.count()),
            (Task::Run, Some(threads)) => {
                let work = plans.iter().map(|plan| plan.work()).fold(0, usize::saturating_add);
                let parts = parts_for(threads.pool, work).min(bands.count());
                let first_of = |part: usize| bands.count() * part / parts;
                let run =
                    |part: usize| self.run_bands(plans, bands, first_of(part)..first_of(part + 1));
                debug_assert!(
                    plans[plans.len() - 1].cuts_between_blocks(bands.along, bands.positions(0).end)
                );
                // SAFETY: bands have different bytes of the outputs, since none cuts a block or a byte. Each
                // part has buffers of its own.
                unsafe { run_parts(threads.pool, parts, &run) }
            }
        }
        Ok(())
    }

    /// Runs some bands in order on this thread, in line buffers that start empty.
    fn run_bands(&self, plans: &[&Plan<'_>], bands: &Bands<'_>, numbers: Range<usize>) {
        let last = self.machines.len() - 1;
        let bytes_of = |value: usize| bands.capacities[value] * bands.bytes_of_line(value);
        let bytes: EachValue<_> = (0..last).map(bytes_of).collect();
        self.with_buffers(&bytes, &mut |buffers, spare| {
            let mut operands = self.operands.clone();
            let mut before = bands.empty_buffers();
            let run = |stage: usize, operands: &Operands, id, positions: Range<usize>| {
                let part: Part = Some((id, (positions.start, positions.len())));
                if !positions.is_empty() {
                    self.call(stage, operands, Some(spare)).run_part(plans[stage], false, part);
                }
            };
            for band in numbers.clone() {
                let slides = bands.slides(band, &before);
                for (value, slide) in slides.iter().enumerate() {
                    let line_bytes = bands.bytes_of_line(value);
                    operands[self.values().start + value].base =
                        slide_buffer(buffers[value], line_bytes, &before[value], slide);
                    run(value, &operands, bands.lines[value].0, slide.fresh.clone());
                }
                run(last, &operands, bands.along, bands.positions(band));
                before = slides;
            }
        });
    }
}

/// Moves the lines that a buffer reuses to its front, and gives the address that line 0 would have.
///
/// It panics unless the buffer has room for the lines that it is to hold. Those are all that the
/// stages read or write of the value, as the bounds of their validation show.
fn slide_buffer(buffer: Buffer<'_>, line_bytes: usize, before: &Slide, slide: &Slide) -> *mut u8 {
    let front = buffer.at(0, slide.held().len() * line_bytes);
    if !slide.reused.is_empty() {
        let bytes = slide.reused.len() * line_bytes;
        let from = buffer.at((slide.reused.start - before.held().start) * line_bytes, bytes);
        // SAFETY: both ranges lie in the buffer.
        unsafe { front.copy_from(from, bytes) }
    }
    front.wrapping_sub(slide.held().start * line_bytes)
}
