//! Runs a call: checks what depends on values, finds a plan and scratch for it, splits it among
//! threads, and gives each part to an [`executor`].

#[cfg(feature = "alloc")]
pub(crate) mod cached;
mod check;
mod codes;
pub(crate) mod dense;
mod executor;
mod merge;
mod multiply;
pub(crate) mod pool;
#[cfg(feature = "rayon")]
pub(crate) mod rayon;
#[cfg(feature = "std")]
mod recent;
mod remainders;
#[cfg(feature = "std")]
pub(crate) mod reserve;
mod stages;
mod staging;
mod strategy;
mod streaming;
mod table;
mod threads;
mod tile;
#[cfg(feature = "std")]
pub(crate) mod workers;

use crate::dot::{BlockKernels, Microkernels};
use crate::plan::{self, Capacity, Failure, Plan, Request, Room};
use crate::read::formula::extremes_of;
use crate::tile::TileFns;
use crate::types::binding::{Binding, Region};
use crate::types::error::ErrorKind;
use crate::types::exact::{Extremes, Scope};
use crate::types::program::{MAX_OPERANDS, Program};
use crate::types::scratch::{Buffer, IS_SMALL, MAX_STACK_SCRATCH, Scratch, with_stack_scratch};
use crate::types::{Backend, Cpu, Dtype, Error, Raw};
#[cfg(feature = "alloc")]
pub(crate) use check::{check_parameters, common_zero_point, widened};
use executor::{Executor, Part, Registers, Role};
use multiply::Multiplier;
pub use multiply::{ALL_PRODUCTS, BYTE_PRODUCTS, FLOAT_PRODUCTS, INTEGER_PRODUCTS};
pub use remainders::REMAINDERS;
pub use stages::STAGES;
pub(crate) use threads::Threads;

/// The most scratch that a call takes from the heap. It holds the scores of 24 queries over a million
/// keys, and far more than the smallest tiles of any spec within the compiler's limits take.
const MAX_HEAP_SCRATCH: usize = 128 << 20;
/// The most that a plan takes of the stack, where there is a heap for a larger one. With the scratch
/// and the frames of a call, that leaves a thread of 128 KiB some room.
const MAX_STACK_PLAN: usize = if cfg!(feature = "alloc") { 32 << 10 } else { MAX_STACK_SCRATCH };

/// The machine code of a variant.
pub struct Machine {
    /// What it runs.
    pub program: &'static Program,
    /// Whether the working type is `f64`.
    pub wide: bool,
    /// For each step its tile functions: none for a product, and with a list one along and one across.
    pub steps: &'static [&'static [TileFns]],
    /// Present if a step is a product.
    pub multiplier: Option<&'static Multiplier>,
    /// Present if it may be of integers in a format.
    pub block_kernels: Option<fn(&Microkernels) -> &'static BlockKernels>,
    /// The ways in which a call of it may run as several, the best first.
    pub rewrites: &'static [&'static Rewrite],
    /// Its stages, if [`STAGES`] is among those.
    pub stages: &'static [&'static Machine],
}

/// Performs a call as several that give the same bits, unless that does not suit it. A program links
/// one only if it has a kernel that it may suit.
pub struct Rewrite(fn(&Call<'_>, &mut Task<'_>) -> Option<Result<(), Error>>);

/// Takes a call that has one plan, that plan, and the bytes of scratch that are in use while it runs.
pub(crate) type Inspector<'a> = &'a mut dyn FnMut(&Call<'_>, &Plan<'_>, usize);

/// What is done with each plan of a call.
enum Task<'a> {
    Run,
    /// No element is read or written.
    Inspect(Inspector<'a>),
}

/// What an output asks of its call.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub(crate) backend: Option<Backend>,
    pub(crate) pool: Option<Threads<'a>>,
    /// Memory that the output has borrowed for its calls, which run one at a time.
    pub(crate) scratch: Option<Buffer<'a>>,
}

impl Options<'_> {
    /// Each choice of `self`, or else that of `other`.
    #[inline]
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            backend: self.backend.or(other.backend),
            pool: self.pool.or(other.pool),
            scratch: self.scratch.or(other.scratch),
        }
    }
}

/// One call of one variant, whose operands are alive.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    machine: &'static Machine,
    request: Request<'a>,
    cpu: Cpu,
    pool: Option<Threads<'a>>,
    scratch: Option<Buffer<'a>>,
    /// Memory that its one executor can use in the place of the stack or the heap.
    spare: Option<Buffer<'a>>,
    /// The plans that a prepared call brings.
    #[cfg(feature = "alloc")]
    prepared: &'a [cached::CachedCall<plan::cached::Heap>],
    /// What a prepared call brings, in case its plan takes more scratch than the stack has.
    #[cfg(feature = "std")]
    reserve: Option<&'a reserve::Reserve>,
    /// For each input that positions come from, once the call is run.
    extremes: &'a [Option<Extremes>],
    /// Whether an output may be an input.
    is_in_place: bool,
}

impl<'a> Call<'a> {
    /// # Safety
    /// The operands must be of the storages that `machine` was compiled for, with arrays of
    /// parameters that are alive for `'a`. If the call is run, their elements must be too, and the
    /// outputs writable and apart from all others unless both say that they may alias.
    #[inline]
    pub(crate) unsafe fn new(
        machine: &'static Machine,
        operands: &'a [Raw],
        attributes: &'a [f64],
        options: Options<'a>,
    ) -> Result<Self, Error> {
        let cpu = Cpu::choose(options.backend)?;
        let working_type = if machine.wide { Dtype::F64 } else { Dtype::F32 };
        let products =
            machine.multiplier.map(|code| (&code.planner, code.microkernels.row_for(cpu)));
        let is_in_place = operands.iter().any(|operand| operand.may_alias);
        let pool = match options.pool {
            _ if options.scratch.is_some() => None,
            Some(threads) if is_in_place => threads.for_in_place(),
            pool => pool,
        };
        Ok(Self {
            machine,
            request: Request {
                program: machine.program,
                operands,
                attributes,
                working_type,
                cpu,
                region: Region::default(),
                stage_binding: None,
                products,
                block_kernels: machine
                    .block_kernels
                    .zip(products)
                    .map(|(choose, (_, row))| choose(row)),
            },
            cpu,
            pool,
            scratch: options.scratch,
            spare: None,
            #[cfg(feature = "alloc")]
            prepared: &[],
            #[cfg(feature = "std")]
            reserve: None,
            extremes: &[],
            is_in_place,
        })
    }

    #[cfg(feature = "std")]
    pub(crate) fn with_reserve(&self, reserve: Option<&'a reserve::Reserve>) -> Self {
        Self { reserve, ..*self }
    }

    #[cfg(feature = "alloc")]
    pub(crate) fn with_plans(
        &self,
        prepared: &'a [cached::CachedCall<plan::cached::Heap>],
    ) -> Self {
        Self { prepared, ..*self }
    }

    /// Refuses a bad call, without reading an element.
    pub(crate) fn check(&self) -> Result<Binding, Error> {
        let binding = plan::check(&self.request)?;
        self.check_values(&binding)?;
        Ok(binding)
    }

    /// Refuses a bad call, and also one that its scratch cannot hold.
    pub(crate) fn check_room(&self) -> Result<(), Error> {
        if self.scratch.is_some() {
            self.inspect(&mut |_, _, _| {})
        } else {
            self.check().map(drop)
        }
    }

    /// The scratch that a plan may take with its registers, unless even its smallest tiles take more.
    fn usual_room(&self) -> Room {
        match self.scratch {
            Some(given) => Room::new(given.len(), given.len()),
            // Only with `std` can a thread keep memory from call to call.
            None if cfg!(feature = "std") => Room::new(MAX_STACK_SCRATCH, MAX_HEAP_SCRATCH),
            None => Room::new(MAX_STACK_SCRATCH, MAX_STACK_SCRATCH),
        }
    }

    fn lacks_scratch(&self, bytes: usize) -> Error {
        let kind = if self.scratch.is_some() { ErrorKind::Scratch } else { ErrorKind::Unsupported };
        error!(Unsupported, "the call needs more than {} bytes of scratch", bytes).with_kind(kind)
    }

    /// Calls `work` with `bytes` of memory, from the stack if that is no more than `most_on_stack`.
    fn with_memory(&self, bytes: usize, most_on_stack: usize, work: &mut dyn FnMut(Scratch<'_>)) {
        if bytes <= most_on_stack {
            return with_stack_scratch(bytes, work);
        }
        #[cfg(feature = "std")]
        reserve::with_heap_scratch(self.reserve, bytes, work);
        #[cfg(all(feature = "alloc", not(feature = "std")))]
        work(Scratch::from(
            &mut alloc::boxed::Box::new_uninit_slice(bytes + crate::types::scratch::LINE)[..],
        ));
    }

    /// Checks the call, and gives `work` a plan for it as written: a prepared one, a recent one or a new one.
    fn with_plan(&self, work: &mut dyn FnMut(&Plan<'_>) -> Result<(), Error>) -> Result<(), Error> {
        #[cfg(feature = "alloc")]
        if let Some(result) = self.prepared.iter().find_map(|cached| cached.with_plan(self, work)) {
            return result;
        }
        #[cfg(feature = "std")]
        return recent::with_plan(self, work);
        #[cfg(not(feature = "std"))]
        self.with_new_plan(work)
    }

    fn with_new_plan(
        &self,
        work: &mut dyn FnMut(&Plan<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (request, binding) = (&self.request, self.check()?);
        let can_grow = cfg!(feature = "alloc");
        // The plan of a region or of a stage may lie on the stack beside others.
        let is_nested = can_grow && (request.program.is_stage || !request.region.is_whole());
        let most_on_stack = if is_nested { MAX_STACK_PLAN / 2 } else { MAX_STACK_PLAN };
        let mut room = self.usual_room();
        // Most plans have each step once. One that computes some again has longer lists.
        let mut copies = 1;
        loop {
            let capacity = Capacity::new(request, copies);
            let bytes = request.bytes_to_plan(capacity);
            ensure!(
                capacity.is_countable() && (bytes <= MAX_STACK_PLAN || can_grow),
                Unsupported,
                "the call has too many steps and arrays to plan"
            );
            let registers = Registers::at_most(request, capacity).bytes();
            let mut result = Err(Failure::NoRoom);
            if let Some(for_buffers) = room.beside(registers) {
                self.with_memory(bytes, most_on_stack, &mut |mut memory| {
                    result = plan::with_plan(
                        request,
                        &binding,
                        (for_buffers, capacity),
                        &mut memory,
                        work,
                    );
                });
            }
            match result {
                Ok(()) => return Ok(()),
                Err(Failure::Refused(error)) => return Err(error),
                Err(Failure::Full) => copies += copies.div_ceil(2),
                Err(Failure::NoRoom)
                    if can_grow && self.scratch.is_none() && room.usual < MAX_HEAP_SCRATCH =>
                {
                    room.usual *= 2;
                    room.to_save_work = room.to_save_work.max(room.usual);
                }
                Err(Failure::NoRoom) => return Err(self.lacks_scratch(room.usual)),
            }
        }
    }

    /// Checks and plans the call, and shows each of its plans to `inspect`.
    pub(crate) fn inspect(&self, inspect: Inspector<'_>) -> Result<(), Error> {
        self.perform(&mut Task::Inspect(inspect))
    }

    /// Checks, plans and runs the call.
    pub(crate) fn run(&self) -> Result<(), Error> {
        self.perform(&mut Task::Run)
    }

    fn perform(&self, task: &mut Task<'_>) -> Result<(), Error> {
        let rewritten = self.machine.rewrites.iter().find_map(|rewrite| (rewrite.0)(self, task));
        rewritten.unwrap_or_else(|| self.perform_as_written(task))
    }

    fn perform_as_written(&self, task: &mut Task<'_>) -> Result<(), Error> {
        self.with_plan(&mut |plan| {
            if !IS_SMALL
                && plan.crosses_borders()
                && let Some(regions) = plan.regions_apart_from_borders()
                && let Some(result) = self.perform_in_regions(regions, task)
            {
                return result;
            }
            match task {
                Task::Run => self.follow(plan),
                Task::Inspect(inspect) => {
                    inspect(self, plan, scratch_bytes(plan));
                    Ok(())
                }
            }
        })
    }

    /// Performs the call a region at a time, unless its scratch cannot hold the plan of each.
    fn perform_in_regions(
        &self,
        regions: impl Iterator<Item = Region> + Clone,
        task: &mut Task<'_>,
    ) -> Option<Result<(), Error>> {
        let each_region = |task: &mut Task<'_>| {
            regions.clone().try_for_each(|region| {
                Call { request: Request { region, ..self.request }, ..*self }
                    .perform_as_written(task)
            })
        };
        if self.scratch.is_some() {
            each_region(&mut Task::Inspect(&mut |_, _, _| {})).ok()?;
        }
        Some(each_region(task))
    }

    /// What formulas can use while the call is run.
    fn scope<'s>(&'s self, binding: &'s Binding) -> Scope<'s> {
        // SAFETY: a call that is run has live operands, and only those give it extremes.
        unsafe { self.request.scope(binding).reading(self.request.operands, self.extremes) }
    }

    /// Gives `work` the same call with the extremes of each input that positions come from.
    fn with_extremes<T>(&self, work: impl FnOnce(&Call<'_>) -> T) -> T {
        let Request { program, operands, .. } = self.request;
        let mut extremes = [None; MAX_OPERANDS];
        let is_missing = !IS_SMALL && program.in_positions != 0 && self.extremes.is_empty();
        for input in
            (0..program.inputs).filter(|i| is_missing && program.in_positions >> i & 1 == 1)
        {
            // SAFETY: a call that is run has live operands.
            extremes[input] = unsafe { extremes_of(self.cpu, &operands[input]) };
        }
        work(&Call { extremes: if is_missing { &extremes } else { self.extremes }, ..*self })
    }

    /// Refuses a position that comes from data. It is the first thing that a run does.
    pub(crate) fn check_data(&self, binding: &Binding) -> Result<(), Error> {
        if self.machine.program.in_positions == 0 {
            return Ok(());
        }
        let binding = Binding { region: Region::default(), ..*binding };
        self.request.check_positions(&self.scope(&binding), true)
    }

    fn follow(&self, plan: &Plan<'_>) -> Result<(), Error> {
        let run = |call: &Call<'_>| {
            call.check_data(plan.binding)?;
            match call.pool {
                Some(threads) => threads.split(call, plan),
                None => call.run_part(plan, call.moves_bits(plan), None),
            }
            Ok(())
        };
        match self.machine.program.in_positions {
            _ if plan.outline.is_empty => Ok(()),
            0 => run(self),
            _ => self.with_extremes(run),
        }
    }

    fn moves_bits(&self, plan: &Plan<'_>) -> bool {
        plan.outline.may_move_bits && self.parameters_agree()
    }

    fn run_part(&self, plan: &Plan<'_>, moves_bits: bool, part: Part) {
        let role = Role { part, has_buffers: !moves_bits, fork: None };
        self.with_executor(plan, role, &mut |executor| {
            if moves_bits { executor.move_bits() } else { executor.run() }
        });
    }

    /// Calls `work` with an executor, in scratch of its own.
    fn with_executor(
        &self,
        plan: &Plan<'_>,
        role: Role<'_>,
        work: &mut dyn FnMut(&mut Executor<'_>),
    ) {
        let scope = plan.has_picks().then(|| self.scope(plan.binding));
        let mut run = |mut memory: Scratch<'_>| {
            // SAFETY: a call follows only a plan that serves it, and gives each part to one executor.
            work(&mut unsafe { Executor::new(self, plan, scope.as_ref(), &mut memory, role) });
        };
        let bytes = role.buffer_bytes(plan) + Registers::of(plan).bytes();
        match self.scratch.or(self.spare.filter(|spare| spare.len() >= bytes)) {
            // SAFETY: a call that has either runs one executor at a time.
            Some(given) => run(unsafe { Scratch::new(given) }),
            None => self.with_memory(bytes, MAX_STACK_SCRATCH, &mut run),
        }
    }
}

/// The scratch that a plan takes on each thread. It is also enough to make that plan again.
fn scratch_bytes(plan: &Plan<'_>) -> usize {
    if plan.outline.is_empty { 0 } else { plan.outline.scratch + plan.outline.registers }
}
