//! What a call consists of: a compiled kernel, its operands, and the options that its outputs
//! bring.

use super::multiply::Multiplier;
use super::perform::Rewrite;
#[cfg(feature = "std")]
use super::reserve::Reserve;
use super::threads::Threads;
use crate::dot::{BlockKernels, Microkernels};
use crate::plan::{self, PositionCheck, ProductPlanner, Request};
use crate::tile::{SerialFns, TileFns};
use crate::types::binding::{Binding, Region};
use crate::types::exact::Extremes;
use crate::types::program::Program;
use crate::types::scratch::Buffer;
use crate::types::{Backend, Cpu, Dtype, Error, Raw};
#[cfg(feature = "alloc")]
use {super::cached::CachedCall, crate::plan::cached::Heap};

/// The machine code of a variant.
pub struct Machine {
    /// The steps and operands that the code was compiled from.
    pub program: &'static Program,
    /// Whether the working type is `f64`.
    pub wide: bool,
    /// The tile functions of each step. A map has one and a product none. A reduction has two: one
    /// that reduces along each row, and one that reduces across rows.
    pub steps: &'static [&'static [TileFns]],
    /// For the step of a scan or a scatter, which has no tile functions, its serial function.
    pub serial: Option<&'static SerialFns>,
    /// The planner and the microkernels of products, if any step is one.
    pub multiplier: Option<&'static Multiplier>,
    /// Chooses the microkernels for integers in a block format, if a product may have those.
    pub block_kernels: Option<fn(&Microkernels) -> &'static BlockKernels>,
    /// The ways in which a call may run as several calls, the best first.
    pub rewrites: &'static [&'static Rewrite],
    /// The code of each stage, if [`STAGES`](super::STAGES) or [`PIPELINE`](super::PIPELINE) is among
    /// the rewrites.
    pub stages: &'static [&'static Machine],
    /// The same variant in wider integer lanes, for a call that breaks the [limits](Program::limits)
    /// of these.
    pub wider: Option<&'static Machine>,
    /// The variant for plain integers, if [`ON_CODES`](super::ON_CODES) is among the rewrites.
    pub on_codes: Option<&'static Machine>,
}

type Products = (&'static ProductPlanner, &'static Microkernels);

impl Machine {
    /// What its products take on a CPU.
    #[inline]
    fn products_on(&self, cpu: Cpu) -> (Option<Products>, Option<&'static BlockKernels>) {
        let products = self.multiplier.map(|code| (&code.planner, code.microkernels.row_for(cpu)));
        (products, self.block_kernels.zip(products).map(|(choose, (_, row))| choose(row)))
    }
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
    pub(super) machine: &'static Machine,
    pub(super) request: Request<'a>,
    pub(super) cpu: Cpu,
    pub(super) pool: Option<Threads<'a>>,
    /// The caller's scratch. A call that has it runs on one thread, and its plan must fit in it.
    pub(super) scratch: Option<Buffer<'a>>,
    /// Memory that the executor of a stage can use in the place of the stack or the heap. Only a
    /// call that runs on one thread has it.
    pub(super) spare: Option<Buffer<'a>>,
    /// The plans that a prepared call brings.
    #[cfg(feature = "alloc")]
    pub(super) prepared: &'a [CachedCall<Heap>],
    /// The heap memory of a prepared call, for a plan that takes more scratch than the stack has.
    #[cfg(feature = "std")]
    pub(super) reserve: Option<&'a Reserve>,
    /// The least and the greatest element of each input that positions come from. It is empty until
    /// the call runs.
    pub(super) extremes: &'a [Option<Extremes>],
    /// Whether an output may be an input.
    pub(super) is_in_place: bool,
    /// Whether a product of a few rows takes its columns from the last to the first. Every other step of a scan does, and
    /// so starts on the weights that the step before has left in the cache.
    pub(super) runs_backward: bool,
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
        let is_in_place = operands.iter().any(|operand| operand.may_alias);
        let pool = match options.pool {
            _ if options.scratch.is_some() => None,
            Some(threads) if is_in_place => threads.for_in_place(),
            pool => pool,
        };
        let (products, block_kernels) = machine.products_on(cpu);
        let request = Request {
            program: machine.program,
            operands,
            attributes,
            working_type,
            cpu,
            region: Region::default(),
            stage_binding: None,
            products,
            block_kernels,
        };
        Ok(Self {
            machine,
            request,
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
            runs_backward: false,
        })
    }

    #[cfg(feature = "std")]
    pub(crate) fn with_reserve(&self, reserve: Option<&'a Reserve>) -> Self {
        Self { reserve, ..*self }
    }

    #[cfg(feature = "alloc")]
    pub(crate) fn with_plans(&self, prepared: &'a [CachedCall<Heap>]) -> Self {
        Self { prepared, ..*self }
    }

    /// The same call of other code, which has the same working type.
    pub(super) fn of_machine(&self, machine: &'static Machine) -> Self {
        let (products, block_kernels) = machine.products_on(self.cpu);
        let request = Request { program: machine.program, products, block_kernels, ..self.request };
        Self { machine, request, ..*self }
    }

    /// The call of one of its stages, whose executors take their buffers from `spare` if that is enough.
    pub(super) fn of_stage(
        &self,
        machine: &'static Machine,
        operands: &'a [Raw],
        binding: &'a Binding,
        spare: Option<Buffer<'a>>,
    ) -> Self {
        let mut stage =
            Self { scratch: self.scratch.and(spare), spare, ..self.of_machine(machine) };
        stage.request.operands = operands;
        stage.request.stage_binding = Some(binding);
        stage
    }

    /// The same call in the widest lanes that its variant has, which refuses only what they all do.
    pub(crate) fn widest(&self) -> Self {
        self.machine.wider.map_or(*self, |wider| self.of_machine(wider))
    }

    /// Refuses a bad call, without reading an element.
    pub(crate) fn check(&self) -> Result<Binding, Error> {
        self.check_with(PositionCheck::Now)
    }

    pub(super) fn check_with(&self, positions: PositionCheck) -> Result<Binding, Error> {
        let binding = plan::check(&self.request, positions)?;
        self.check_values(&binding)?;
        Ok(binding)
    }

    /// Refuses a bad call, and also one that its scratch cannot hold.
    pub(crate) fn check_room(&self) -> Result<(), Error> {
        if self.scratch.is_some() {
            self.inspect(&mut |_, _, _| {})
        } else {
            self.widest().check().map(drop)
        }
    }
}
