//! A list of kernel calls that is checked once and then run many times.
//!
//! A [`Network`] only records. [`compile`] checks the nodes in order and decides whose memory each
//! value uses, [`views`] lets several values use the same, [`arena`] packs the intermediate values,
//! and [`run`] binds the caller's tensors. [`plans`] keeps a network for each set of lengths.

mod arena;
mod compile;
mod encoding;
mod plans;
mod run;
mod views;

pub(super) use arena::{Line, lines_for, zeroed};
pub use encoding::Encoding;
pub use plans::Plans;
pub use run::{CompiledNetwork, CompiledNode};

use crate::types::Raw;
use crate::types::layout::{Layout, resolve_axis};
use crate::{Attribute, Backend, Configured, Error, Input, Kernel, Shape, Storage, Tensor};
use alloc::{string::String, vec::Vec};
use core::fmt;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A tensor of the [`Network`] that made the id. Any other network refuses it, but for the
/// clones that were made of that one since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueId(usize, Stamp);

/// What tells a value from those of other networks that have its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Stamp(usize);

impl Stamp {
    fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        #[cfg(target_has_atomic = "ptr")]
        return Self(COUNT.fetch_add(1, Relaxed));
        #[cfg(not(target_has_atomic = "ptr"))]
        {
            COUNT.store(COUNT.load(Relaxed).wrapping_add(1), Relaxed);
            Self(COUNT.load(Relaxed))
        }
    }
}

impl fmt::Display for ValueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "value {}", self.0)
    }
}

/// Values, and the kernels that compute them. It borrows constants and scales for `'a`.
///
/// Building never fails: [`compile`](Self::compile) reports the first mistake.
///
/// ```
/// use kernelsmith::{Backend, Dtype, Network, Tensor, TensorMut, affine, ops};
///
/// let mut network = Network::new();
/// let x = network.input(Dtype::F32, &[3]);
/// let y = network.value(affine(Dtype::U8, 0.5, 127));
/// network.node("first", ops::QUANTIZE, &[x], &[y], &[]);
/// network.output(y);
/// let mut compiled = network.compile(&[Backend::Avx2, Backend::Neon, Backend::Scalar])?;
///
/// let mut codes = [0_u8; 3];
/// compiled.run(&[(x, Tensor::new(&[63.5_f32, 49.5, 14.0]))], &mut [(y, TensorMut::new(&mut codes))])?;
/// assert_eq!(codes, [254, 226, 155]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Network<'a> {
    values: Vec<Declared>,
    nodes: Vec<Node>,
    outputs: Vec<ValueId>,
    borrow: PhantomData<&'a ()>,
}

// SAFETY: its pointers are shared borrows of plain data, from operands that are `Send`.
unsafe impl Send for Network<'_> {}
// SAFETY: as above.
unsafe impl Sync for Network<'_> {}

#[derive(Clone, Debug)]
struct Declared {
    id: ValueId,
    role: Role,
    /// Only a constant has its memory and layout yet.
    raw: Raw,
    shape: Option<Result<Shape, Error>>,
    /// The axes in memory, the slowest first, unless it is row-major.
    order: Option<Vec<isize>>,
    /// The value that it is a view of.
    view: Option<(ValueId, views::View)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Input,
    Constant,
    Intermediate,
    Output,
    View,
}

#[derive(Clone, Debug)]
struct Node {
    name: String,
    kernel: Kernel,
    inputs: Vec<ValueId>,
    outputs: Vec<ValueId>,
    configured: Result<Configured, Error>,
}

impl<'a> Network<'a> {
    /// An empty network.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a value that each run supplies.
    pub fn input(&mut self, encoding: impl Into<Encoding<'a>>, shape: &[usize]) -> ValueId {
        self.declare(Role::Input, encoding.into().0, Some(shape))
    }

    /// Adds a value that every run shares. It is borrowed, not copied.
    pub fn constant(&mut self, constant: impl Input + Send + 'a) -> ValueId {
        self.shared_constant(Tensor::new(constant))
    }

    /// As [`constant`](Self::constant), for a tensor that was made from an operand which is `Send`.
    pub(super) fn shared_constant(&mut self, Tensor(raw, _): Tensor<'a>) -> ValueId {
        self.declare(Role::Constant, raw, Some(&raw.layout.shape))
    }

    /// Adds a value for a node to write. Its shape follows from that node's inputs.
    pub fn value(&mut self, encoding: impl Into<Encoding<'a>>) -> ValueId {
        self.declare(Role::Intermediate, encoding.into().0, None)
    }

    /// As [`value`](Self::value), where the node's inputs do not determine the shape.
    pub fn value_with_shape(
        &mut self,
        encoding: impl Into<Encoding<'a>>,
        shape: &[usize],
    ) -> ValueId {
        self.declare(Role::Intermediate, encoding.into().0, Some(shape))
    }

    /// As [`value`](Self::value), with its axes in memory in the order given, the last fastest. With
    /// `[0, 2, 3, 1]` an image is channels-last. It cannot be an output.
    pub fn value_in_order(
        &mut self,
        encoding: impl Into<Encoding<'a>>,
        order: &[isize],
    ) -> ValueId {
        let id = self.value(encoding);
        self.values[id.0].order = Some(order.into());
        id
    }

    /// Adds a call of `kernel`. Nodes run in the order they are added, and errors give their `name`.
    pub fn node(
        &mut self,
        name: &str,
        kernel: Kernel,
        inputs: &[ValueId],
        outputs: &[ValueId],
        attributes: &[(&str, Attribute<'_>)],
    ) {
        let configure =
            || kernel.configure(&self.storages(inputs)?, &self.storages(outputs)?, attributes);
        let configured = configure();
        self.nodes.push(Node {
            name: name.into(),
            kernel,
            inputs: inputs.into(),
            outputs: outputs.into(),
            configured,
        });
    }

    /// Makes a value that a node writes a result of each run. Later nodes can still read it.
    pub fn output(&mut self, value: ValueId) {
        self.outputs.push(value);
    }

    /// Checks every node, plans it for the first of `backends` that can run it here, and allocates
    /// the arena for intermediate values.
    ///
    /// # Errors
    /// If a node is a bad call, reads a value that no earlier node wrote or writes one that already
    /// has its data; if no node writes an output; or if this CPU runs none of `backends`.
    pub fn compile(&self, backends: &[Backend]) -> Result<CompiledNetwork<'a>, Error> {
        let mut compiled = compile::compile(self, backends)?;
        compiled.take_arena(Vec::new())?;
        Ok(compiled)
    }

    fn declare(&mut self, role: Role, raw: Raw, shape: Option<&[usize]>) -> ValueId {
        let id = ValueId(self.values.len(), Stamp::new());
        self.values.push(Declared {
            id,
            role,
            raw,
            shape: shape.map(Shape::new),
            order: None,
            view: None,
        });
        id
    }

    fn declared(&self, id: ValueId) -> Result<&Declared, Error> {
        self.values
            .get(id.0)
            .filter(|declared| declared.id == id)
            .ok_or_else(|| error!(Network, "value {} is not of this network", id.0))
    }

    fn storages(&self, ids: &[ValueId]) -> Result<Vec<Storage>, Error> {
        ids.iter().map(|&id| Ok(self.declared(id)?.raw.storage())).collect()
    }
}

/// A value of a compiled network.
#[derive(Clone, Copy, Debug)]
struct Value {
    id: ValueId,
    role: Role,
    /// Its `base` counts only if the value is its own `owner`. Its offset is from the owner's origin.
    raw: Raw,
    /// The value whose memory this one uses. Reshaping and views make it another.
    owner: usize,
    /// For an owner, the element of its `base` at which it starts.
    origin: isize,
    /// For an intermediate owner, the line of the arena at which it starts.
    first_line: usize,
    /// Whether its shape and strides are known yet.
    has_layout: bool,
    /// Whether an input, a constant or a node gives it data.
    is_defined: bool,
    /// How nodes have begun to give it data.
    route: Option<views::Route>,
    /// The values that hold its scale and its zero point, if each run computes those.
    parameters: Option<[usize; 2]>,
}

impl Value {
    /// Gives it memory of a shape, with the axes in any `order` that was declared.
    fn lay_out(&mut self, shape: Shape, order: Option<&[isize]>) -> Result<(), Error> {
        self.raw.layout = Layout::dense(shape);
        self.has_layout = true;
        let number = self.id.0;
        ensure!(
            self.bytes() <= isize::MAX as usize,
            Overflow,
            "value {} is too large for any memory",
            number
        );
        let Some(order) = order else { return Ok(()) };
        ensure!(
            self.role == Role::Intermediate,
            Network,
            "value {} is an output, so it must be row-major",
            number
        );
        self.reorder(order)
    }

    fn reorder(&mut self, order: &[isize]) -> Result<(), Error> {
        let (own, mut strides) = (&mut self.raw.layout, [0; crate::MAX_RANK]);
        for (&axis, stride) in order.iter().zip(Layout::dense(own.permute(order)?.shape).strides) {
            strides[resolve_axis(axis, order.len())?] = stride;
        }
        *own = Layout::strided(own.shape, &strides, 0);
        Ok(())
    }

    /// The operand, in the memory of its `owner`.
    fn within(&self, owner: &Self) -> Raw {
        let layout = Layout { offset: self.raw.layout.offset + owner.origin, ..self.raw.layout };
        Raw { base: owner.raw.base, layout, ..self.raw }
    }

    fn bytes(&self) -> usize {
        self.raw.bytes()
    }
}
