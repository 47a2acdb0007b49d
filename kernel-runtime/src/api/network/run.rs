//! Binds the caller's tensors to a compiled network, and runs its steps.

use super::arena::{self, Line};
use super::{Role, Value, ValueId};
use crate::exec::Options;
use crate::types::Raw;
use crate::types::program::MAX_OPERANDS;
use crate::{Backend, Dtype, Error, Prepared, Tensor, TensorMut};
use alloc::{string::String, vec::Vec};
use arrayvec::ArrayVec;
use core::fmt;
use core::marker::PhantomData;

/// A checked [`Network`](crate::Network), with the memory for its intermediate values.
///
/// To run a network on several threads at once, compile it for each: they share the constants.
pub struct CompiledNetwork<'a> {
    values: Vec<Value>,
    steps: Vec<CompiledNode>,
    arena: Vec<Line>,
    /// The lines that the arena must have for a run.
    arena_lines: usize,
    /// The inputs and outputs in order, each with whether this run has been given it.
    pointers: Vec<(usize, bool)>,
    borrow: PhantomData<&'a ()>,
}

// SAFETY: it points to its own arena, to shared borrows of plain data, and to the tensors of the
// last run, which the next replaces before it uses any.
unsafe impl Send for CompiledNetwork<'_> {}
// SAFETY: nothing follows a pointer through `&self`.
unsafe impl Sync for CompiledNetwork<'_> {}

/// A node that has passed its checks. [`CompiledNetwork::nodes`] lists them.
#[derive(Debug)]
pub struct CompiledNode {
    pub(super) name: String,
    pub(super) inputs: Vec<ValueId>,
    pub(super) outputs: Vec<ValueId>,
    pub(super) backend: Backend,
    pub(super) prepared: Prepared,
    /// Whether it may use a pool.
    pub(super) may_split: bool,
}

impl CompiledNode {
    /// The name that the node was given.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the kernel that it calls.
    #[must_use]
    pub fn kernel_name(&self) -> &'static str {
        self.prepared.configured.name()
    }

    /// The backend that it runs on.
    #[must_use]
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// What it does, as [`Prepared::explain`] prints it.
    #[must_use]
    pub fn explain(&self) -> impl fmt::Display + use<'_> {
        self.prepared.explain()
    }

    /// # Safety
    /// The operands must be alive, and the outputs writable and apart from all others.
    pub(super) unsafe fn run(
        &self,
        inputs: impl Iterator<Item = Raw>,
        outputs: impl Iterator<Item = Raw>,
        options: Options<'_>,
    ) -> Result<(), Error> {
        let options = Options { pool: options.pool.filter(|_| self.may_split), ..options };
        let inputs: ArrayVec<_, MAX_OPERANDS> =
            inputs.map(|raw| Tensor(raw, PhantomData)).collect();
        let mut outputs: ArrayVec<_, MAX_OPERANDS> =
            outputs.map(|raw| TensorMut(raw, options)).collect();
        self.prepared.run_any(&inputs, &mut outputs)
    }
}

impl CompiledNetwork<'_> {
    pub(super) fn new(values: Vec<Value>, steps: Vec<CompiledNode>, arena_lines: usize) -> Self {
        let is_port = |&i: &usize| matches!(values[i].role, Role::Input | Role::Output);
        let pointers = (0..values.len()).filter(is_port).map(|i| (i, false)).collect();
        Self { values, steps, arena: Vec::new(), arena_lines, pointers, borrow: PhantomData }
    }

    /// Makes `spare` its arena, or a new one if that is too small.
    pub(super) fn take_arena(&mut self, spare: Vec<Line>) -> Result<(), Error> {
        self.arena = if spare.len() >= self.arena_lines {
            spare
        } else {
            drop(spare);
            arena::zeroed(self.arena_lines)?
        };
        for value in self.values.iter_mut().filter(|value| value.role == Role::Intermediate) {
            value.raw.base = self.arena.as_mut_ptr().wrapping_add(value.first_line).cast();
        }
        Ok(())
    }

    /// Gives up its arena. It cannot run again until it has taken one.
    pub(super) fn give_arena(&mut self) -> Vec<Line> {
        core::mem::take(&mut self.arena)
    }

    /// The shape of a value, unless it is unknown or nothing gives it data.
    #[must_use]
    pub fn shape(&self, value: ValueId) -> Option<&[usize]> {
        self.values
            .get(value.0)
            .filter(|own| own.id == value && own.is_defined)
            .map(|value| &*value.raw.layout.shape)
    }

    /// The nodes that run, in order. A reshape that needs no copy is not one.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &CompiledNode> + Clone {
        self.steps.iter()
    }

    /// The memory that the intermediate values share.
    #[must_use]
    pub fn arena_bytes(&self) -> usize {
        self.arena_lines * size_of::<Line>()
    }

    /// Runs the nodes, without allocating.
    ///
    /// Each tensor is dense, and has either its value's shape or one axis with as many elements.
    /// Codes are passed bare: the network holds their scales. An output wrapped by
    /// [`in_pool`](crate::in_pool), [`on_backend`](crate::on_backend) or [`in_scratch`](crate::in_scratch)
    /// directs every node.
    ///
    /// # Errors
    /// Unless each input and each output is given once, with a tensor that fits it and is not
    /// [`InPlace`](crate::InPlace). Nothing has then been written. A position that comes from data,
    /// and the size of a scratch, are checked when their node runs, so earlier nodes may have written by then.
    pub fn run(
        &mut self,
        inputs: &[(ValueId, Tensor<'_>)],
        outputs: &mut [(ValueId, TensorMut<'_>)],
    ) -> Result<(), Error> {
        let options = outputs.iter().fold(Options::default(), |options, (_, y)| options.or(y.1));
        let read = inputs.iter().map(|(id, tensor)| Ok((*id, tensor.0)));
        let written = outputs.iter().map(|(id, tensor)| Ok((*id, tensor.0)));
        // SAFETY: the tensors are borrowed, and the outputs uniquely unless they say that they may alias.
        unsafe { self.run_on(read, written, options, &mut |_| {}) }
    }

    /// As [`run`](Self::run). It calls `observer` after each node.
    ///
    /// # Safety
    /// The operands must stay alive until it returns. The outputs must be writable, and apart from
    /// all others unless they say that they may alias.
    pub(in crate::api) unsafe fn run_on(
        &mut self,
        inputs: impl Iterator<Item = Result<(ValueId, Raw), Error>>,
        outputs: impl Iterator<Item = Result<(ValueId, Raw), Error>>,
        options: Options<'_>,
        observer: &mut dyn FnMut(&CompiledNode),
    ) -> Result<(), Error> {
        assert!(
            self.arena.len() >= self.arena_lines,
            "a network has its arena while it can be run"
        );
        self.pointers.iter_mut().for_each(|(_, is_given)| *is_given = false);
        let read = inputs.map(|operand| (Role::Input, operand));
        for (role, operand) in read.chain(outputs.map(|operand| (Role::Output, operand))) {
            let (id, given) = operand?;
            self.bind(id, role, &given).map_err(|error| error.within(format_args!("{id}")))?;
        }
        if let Some(&(missing, _)) = self.pointers.iter().find(|(_, is_given)| !is_given) {
            return Err(error!(Network, "value {}: no tensor is given for it", missing));
        }

        // SAFETY: every input and output has been bound above.
        let operand = |id: &ValueId| unsafe { self.operand(id.0) };
        self.steps.iter().try_for_each(|step| {
            // SAFETY: every owner is a constant, a tensor bound above or a buffer in the arena. A
            // step's outputs had no data before it, so they share no element with what it reads.
            // If they may share a byte, it runs on one thread.
            unsafe {
                step.run(step.inputs.iter().map(operand), step.outputs.iter().map(operand), options)
            }
            .map_err(|error| error.within(format_args!("node `{}`", step.name)))?;
            observer(step);
            Ok(())
        })
    }

    /// A value with its address, and with any scale and zero point that this run has computed.
    ///
    /// # Safety
    /// The inputs and outputs must be bound, and the nodes before the one that uses it must have run.
    unsafe fn operand(&self, number: usize) -> Raw {
        let mut raw = self.located(number);
        if let (Some(parameters), Some(quant)) = (self.values[number].parameters, &mut raw.quant) {
            let [scale, zero] = parameters.map(|number| self.located(number));
            let [scale_at, zero_at] = [scale, zero].map(|raw| raw.address(raw.layout.offset));
            // SAFETY: compiling checked that each is one element of these dtypes, which has its data by now.
            unsafe {
                quant.scale = scale_at.cast::<f32>().read_unaligned();
                quant.zero = match zero.dtype {
                    Dtype::U8 => zero_at.read().into(),
                    Dtype::I8 => zero_at.cast::<i8>().read().into(),
                    _ => zero_at.cast::<i32>().read_unaligned(),
                };
            }
        }
        raw
    }

    fn located(&self, number: usize) -> Raw {
        let value = &self.values[number];
        value.within(&self.values[value.owner])
    }

    fn bind(&mut self, id: ValueId, role: Role, given: &Raw) -> Result<(), Error> {
        let pointer = self.pointers.binary_search_by_key(&id.0, |&(value, _)| value);
        let Some(pointer) =
            pointer.ok().filter(|_| (self.values[id.0].id, self.values[id.0].role) == (id, role))
        else {
            let side = if role == Role::Input { &"input" } else { &"output" };
            return Err(error!(Network, "it is not an {} of this network", side));
        };
        ensure!(
            !core::mem::replace(&mut self.pointers[pointer].1, true),
            Network,
            "it is given twice"
        );
        given.check_form()?;
        let own = &mut self.values[id.0].raw;
        let bare = Raw { quant: None, ..*own }.storage();
        let is_bare = given.storage() == bare && given.packed.is_none();
        ensure!(is_bare, Unsupported, "it takes bare {} elements, not {}", bare, given.storage());
        let (shape, expected) = (given.layout.shape, own.layout.shape);
        if shape != expected && *shape != [own.layout.elements] {
            return Err(
                error!(Shape, "its shape is").adding(format_args!(" {expected:?}, not {shape:?}"))
            );
        }
        ensure!(given.layout.is_dense, Layout, "its tensor must be dense");
        ensure!(!given.may_alias, Overlap, "a network does not run in place");
        own.base = given.base;
        self.values[id.0].origin = given.layout.offset;
        Ok(())
    }
}

impl fmt::Debug for CompiledNetwork<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompiledNetwork")
            .field("nodes", &self.steps)
            .field("arena_bytes", &self.arena_bytes())
            .finish_non_exhaustive()
    }
}
