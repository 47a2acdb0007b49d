//! Runs a model's stages, each with the plan for the lengths that are known by then.

use super::graph::{Bindings, Form, Graph, Origin, Source};
use super::inputs::{self, Lengths};
use super::memory::Memory;
use super::{Destination, Weights};
use crate::exec::{Options, Threads};
use crate::types::{Layout, Raw};
use crate::{Backend, CompiledNode, Error, Plans, Pool, Tensor};
use alloc::vec::Vec;
use core::fmt;

/// The plans that a session keeps for each stage. Batches of text come in a few dozen padded lengths, and a
/// plan takes some kilobytes for each call.
const PLANS_PER_STAGE: usize = 32;

/// The memory and the plans with which one thread runs a model.
///
/// It plans when it meets new lengths, and keeps 32 times as many plans as the model has stages. While lengths repeat, a run
/// allocates nothing but what its outputs do.
pub struct Session<'a> {
    weights: &'a Weights,
    pool: Option<&'a (dyn Pool + Sync)>,
    backend: Option<Backend>,
    /// The seed, and the runs so far.
    random_state: [u32; 2],
    /// There are none until the first run, which settles the backend.
    plans: Option<Plans<'a, Bindings>>,
    lengths: Lengths,
    /// The dense form of each input of this run, and the memory for a copy if it had another.
    inputs: Vec<(Option<Raw>, Memory)>,
    /// The values that this run's stages have kept so far, and memory for them in that order.
    kept: Vec<(&'static str, Form, Raw)>,
    memory: Vec<Memory>,
    /// Whether a stage of this run has given each output.
    is_written: Vec<bool>,
}

// SAFETY: the addresses that it holds are those of its last run, which the next replaces before it uses any.
unsafe impl Send for Session<'_> {}

impl<'a> Session<'a> {
    /// A session on the calling thread, and on the backend that [`Backend::selected`] gives.
    #[must_use]
    pub fn new(weights: &'a Weights) -> Self {
        let inputs = weights.definition.inputs.iter().map(|_| (None, Memory::default())).collect();
        Self {
            weights,
            pool: None,
            backend: None,
            random_state: [0; 2],
            plans: None,
            lengths: Lengths::default(),
            inputs,
            kept: Vec::new(),
            memory: Vec::new(),
            is_written: alloc::vec![false; weights.definition.outputs.len()],
        }
    }

    /// Lets its calls split their work over `pool`. The bits stay the same.
    #[must_use]
    pub fn in_pool(self, pool: &'a (dyn Pool + Sync)) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// Makes its calls run on `backend`. The bits stay the same, and a run fails if this CPU lacks it.
    #[must_use]
    pub fn on_backend(self, backend: Backend) -> Self {
        Self { backend: Some(backend), plans: None, ..self }
    }

    /// Seeds the model's random ops, and counts runs from 0 again. The seed is 0 otherwise. Each run draws other
    /// numbers, and a seed gives the same runs on every CPU.
    #[must_use]
    pub fn with_seed(self, seed: u32) -> Self {
        Self { random_state: [seed, 0], ..self }
    }

    /// Runs the model on plain tensors with any strides. One that is not dense is copied first.
    ///
    /// # Errors
    /// If an input has the wrong dtype, rank or length, or holds a position that is out of range. The error
    /// names the input. The outputs may have been resized and partly written.
    pub fn run(
        &mut self,
        inputs: &[Tensor<'_>],
        outputs: &mut [&mut dyn Destination],
    ) -> Result<(), Error> {
        self.run_observed(inputs, outputs, &mut |_| {})
    }

    /// As [`run`](Self::run), and calls `observer` after each kernel call, which is how to time them.
    ///
    /// # Errors
    /// As there.
    pub fn run_observed(
        &mut self,
        inputs: &[Tensor<'_>],
        outputs: &mut [&mut dyn Destination],
        observer: &mut dyn FnMut(&CompiledNode),
    ) -> Result<(), Error> {
        let definition = self.weights.definition;
        let (ports, names) = (definition.inputs, definition.outputs);
        ensure!(
            inputs.len() == ports.len(),
            Unsupported,
            "the model takes {} inputs, not {}",
            ports.len(),
            inputs.len()
        );
        ensure!(
            outputs.len() == names.len(),
            Unsupported,
            "the model has {} outputs, not {}",
            names.len(),
            outputs.len()
        );
        self.lengths.clear();
        self.kept.clear();
        self.is_written.fill(false);
        for ((port, tensor), (raw, memory)) in ports.iter().zip(inputs).zip(&mut self.inputs) {
            let dense =
                port.check(tensor, &mut self.lengths).and_then(|()| inputs::dense(tensor, memory));
            *raw =
                Some(dense.map_err(|error| error.within(format_args!("input `{}`", port.name)))?);
        }
        for stage in 0..definition.stages.len() {
            // SAFETY: the inputs are this run's, and `inputs` keeps them alive.
            unsafe { self.run_stage(stage, outputs, observer) }?;
        }
        if let Some(place) = self.is_written.iter().position(|is_written| !is_written) {
            let error = error!(Network, "no stage gives it");
            return Err(error.within(format_args!("output `{}`", names[place])));
        }
        self.random_state[1] = self.random_state[1].wrapping_add(1);
        Ok(())
    }

    /// # Safety
    /// The addresses of the inputs, and of the values that are kept, must be those of this run.
    unsafe fn run_stage(
        &mut self,
        stage: usize,
        outputs: &mut [&mut dyn Destination],
        observer: &mut dyn FnMut(&CompiledNode),
    ) -> Result<(), Error> {
        let Self {
            weights,
            pool,
            backend,
            random_state,
            plans,
            lengths,
            inputs,
            kept,
            memory,
            is_written,
        } = self;
        let (weights, definition) = (*weights, weights.definition);
        let plans = match plans {
            Some(plans) => plans,
            None => {
                let backend = backend.map_or_else(Backend::selected, Ok)?;
                plans.insert(Plans::new(PLANS_PER_STAGE * definition.stages.len(), &[backend]))
            }
        };
        let input = |place: usize| inputs[place].0.expect("a run sets every input");

        // The number of the stage joins the lengths, for as long as they are a key.
        lengths.lens.push(stage);
        let planned = plans.get_or_build(&lengths.lens, || {
            let given = definition.inputs.iter().enumerate().map(|(place, port)| {
                let form = Form { encoding: port.dtype.into(), shape: input(place).layout.shape };
                (port.name, Source::Run(Origin::Input(place), form))
            });
            let earlier = (kept.iter().enumerate())
                .map(|(place, &(name, form, _))| (name, Source::Run(Origin::Kept(place), form)));
            Graph::build(
                definition.stages[stage],
                weights.sources().chain(given).chain(earlier),
                lengths,
            )
        });
        lengths.lens.pop();
        let (network, bindings) =
            planned.map_err(|error| error.adding(format_args!("{lengths}")))?;

        let first_new = kept.len();
        memory.resize_with(memory.len().max(first_new + bindings.kept.len()), Memory::default);
        for (value, memory) in bindings.kept.iter().zip(&mut memory[first_new..]) {
            kept.push((value.name, value.form, value.in_memory(memory)?.1));
        }
        let read = bindings.read.iter().map(|&(id, origin)| match origin {
            Origin::Input(place) => Ok((id, input(place))),
            Origin::Kept(place) => Ok((id, kept[place].2)),
            Origin::RandomState => Ok((id, Tensor::new(&*random_state).0)),
        });
        let newly_kept = bindings
            .kept
            .iter()
            .zip(&kept[first_new..])
            .map(|(value, kept)| Ok((value.id, kept.2)));
        let ports = definition.outputs.iter().zip(outputs).zip(is_written);
        let results = ports.filter_map(|((name, destination), is_written)| {
            let value = bindings.outputs.iter().find(|value| value.name == *name)?;
            *is_written = true;
            let tensor = destination.resize(value.form.dtype(), &value.form.shape);
            let flat = tensor.map(|tensor| (value.id, flattened(tensor.0)));
            Some(flat.map_err(|error| error.within(format_args!("output `{name}`"))))
        });
        let options = Options { pool: pool.map(|pool| Threads::new(pool)), ..Options::default() };
        // SAFETY: the caller vouches for what is read. Each kept value has memory of its own, and each
        // destination is borrowed uniquely, and used no further, until the run is over.
        unsafe { network.run_on(read, newly_kept.chain(results), options, observer) }?;

        for &name in &bindings.lengths {
            let place = kept.iter().rposition(|kept| kept.0 == name).expect("a length is kept");
            let len =
                memory[place].bytes().first_chunk().map_or(0, |bytes| i64::from_ne_bytes(*bytes));
            let added = usize::try_from(len)
                .map_err(|_| error!(Shape, "it gives a length of {}", len))
                .and_then(|len| lengths.add(name, name, len));
            added.map_err(|error| error.within(format_args!("`{name}`")))?;
        }
        Ok(())
    }
}

/// A dense tensor as one axis, which a network takes for a value of any shape.
fn flattened(raw: Raw) -> Raw {
    let line = Layout { offset: raw.layout.offset, ..Layout::line(raw.layout.elements) };
    if raw.layout.is_dense { Raw { layout: line, ..raw } } else { raw }
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plans = self.plans.as_ref().map_or(0, Plans::len);
        f.debug_struct("Session").field("plans", &plans).finish_non_exhaustive()
    }
}
