//! Runs a plan: checks what depends on values, splits it among threads, and walks its steps.

mod check;
mod codes;
pub(crate) mod dense;
mod feeding;
#[cfg(feature = "alloc")]
pub(crate) mod kept;
mod merge;
mod multiply;
pub(crate) mod pool;
#[cfg(feature = "rayon")]
pub(crate) mod rayon;
#[cfg(feature = "std")]
mod recent;
mod runner;
mod share;
mod shelves;
mod split;
mod streaming;
mod table;
mod turning;
mod way;
#[cfg(feature = "std")]
pub(crate) mod workers;

use crate::dot::{BlockKernels, Microkernels};
use crate::plan::{self, Plan, Planner, Request};
use crate::tile::TileFns;
use crate::words::binding::Binding;
use crate::words::error::ErrorKind;
use crate::words::exact::Scope;
use crate::words::program::Program;
use crate::words::scratch::{Buffer, LARGEST_SCRATCH, MAX_SCRATCH, SMALL_SCRATCH, with_scratch};
use crate::words::{Backend, Cpu, Dtype, Error, Raw};
#[cfg(feature = "alloc")]
pub(crate) use check::{check_parameters, common_zero_point, widened};
pub use multiply::MULTIPLIER;
use multiply::Multiplier;
use runner::Runner;
pub(crate) use split::Threads;

/// Far more than the smallest tiles of any spec within the compiler's limits take.
const MAX_HEAP_SCRATCH: usize = 128 << 20;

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
        let products = machine.multiplier.map(|own| (&own.planner, (own.microkernels)(cpu)));
        let pool = match options.pool {
            _ if options.scratch.is_some() => None,
            Some(threads) if operands.iter().any(|operand| operand.may_alias) => {
                threads.for_in_place()
            }
            pool => pool,
        };
        Ok(Self {
            machine,
            request: Request {
                program: machine.program,
                operands,
                attributes,
                working_type,
                products,
                block_kernels: machine
                    .block_kernels
                    .zip(products)
                    .map(|(choose, (_, row))| choose(row)),
            },
            cpu,
            pool,
            scratch: options.scratch,
        })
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
            self.with_plan(&mut |_| Ok(()))
        } else {
            self.check().map(drop)
        }
    }

    /// The amounts of scratch to try a plan in, in turn. The heap is for the rare kernel whose
    /// smallest tiles do not fit the stack.
    fn scratch_limits(&self) -> impl Iterator<Item = usize> + use<> {
        let first = self.scratch.map_or(MAX_SCRATCH, |own| own.len().min(MAX_SCRATCH));
        let more = match self.scratch {
            Some(own) => own.len(),
            None if cfg!(feature = "alloc") => MAX_HEAP_SCRATCH,
            None => MAX_SCRATCH,
        };
        core::iter::successors(Some(first), move |&limit| {
            (limit < more).then(|| more.min(4 * limit))
        })
    }

    fn lacks_scratch(&self) -> Error {
        let kind = if self.scratch.is_some() { ErrorKind::Scratch } else { ErrorKind::Unsupported };
        let most = self.scratch_limits().last().unwrap_or(0);
        error!(Unsupported, "the call needs more than {} bytes of scratch", most).with_kind(kind)
    }

    /// Checks and plans the call, and gives the plan to `work`.
    fn with_plan(&self, work: &mut dyn FnMut(&Plan<'_>) -> Result<(), Error>) -> Result<(), Error> {
        let (binding, feeds) = (self.check()?, self.request.count_feeds());
        let bytes = self.request.bytes_to_plan(feeds);
        let own = Runner::own_bytes(&self.request, feeds, self.request.count_picks());
        let is_spared = bytes <= SMALL_SCRATCH && self.scratch.is_none();
        let spare_room = if is_spared { LARGEST_SCRATCH - MAX_SCRATCH } else { 0 };
        ensure!(
            bytes <= LARGEST_SCRATCH || cfg!(feature = "alloc"),
            Unsupported,
            "the call has too many arrays to plan without the feature `alloc`"
        );
        for room in self.scratch_limits().filter_map(|limit| limit.checked_sub(own)) {
            let mut result = None;
            with_scratch(bytes, &mut |mut memory| {
                let mut planner = Planner::new(self.request, &binding, [room, spare_room]);
                result = planner.plan(&mut memory).transpose().map(|plan| work(&plan?));
            });
            if let Some(result) = result {
                return result;
            }
        }
        Err(self.lacks_scratch())
    }

    /// Checks, plans and runs the call.
    pub(crate) fn run(&self) -> Result<(), Error> {
        #[cfg(feature = "std")]
        return recent::run(self);
        #[cfg(not(feature = "std"))]
        self.with_plan(&mut |plan| self.follow(plan))
    }

    /// What formulas can use while the call is run.
    fn scope<'s>(&'s self, binding: &'s Binding) -> Scope<'s> {
        // SAFETY: a call that is run has live operands.
        unsafe { self.request.scope(binding).reading(self.request.operands) }
    }

    /// Refuses a position that comes from data. It is the first thing that a run does.
    pub(crate) fn check_data(&self, binding: &Binding) -> Result<(), Error> {
        if self.machine.program.in_positions == 0 {
            Ok(())
        } else {
            self.request.check_positions(&self.scope(binding), true)
        }
    }

    fn follow(&self, plan: &Plan<'_>) -> Result<(), Error> {
        self.check_data(plan.binding)?;
        match self.pool {
            _ if plan.outline.is_empty => {}
            Some(threads) => threads.split(self, plan),
            None => self.run_part(plan, self.moves_bits(plan), None),
        }
        Ok(())
    }

    fn moves_bits(&self, plan: &Plan<'_>) -> bool {
        plan.outline.may_move_bits && self.parameters_agree()
    }

    fn run_part(&self, plan: &Plan<'_>, moves_bits: bool, part: runner::Part) {
        Runner::with(self, plan, !moves_bits, &mut |runner| {
            if moves_bits { runner.move_bits(part) } else { runner.run(part) }
        });
    }
}
