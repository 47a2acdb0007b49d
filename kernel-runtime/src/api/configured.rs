//! The dynamic call: a variant and its attributes, chosen once and run many times.

use super::kernel::{Compiled, Definition};
use super::view_logic::{Given, Known, Spec, ViewLogic, Work};
use crate::exec::{Call, Options, dense::try_dense};
use crate::plan::bind::bind;
use crate::types::Raw;
use crate::types::error::{Listed, Name};
use crate::types::operand::Dense;
use crate::types::program::{AttributeKind, AttributeSpec, MAX_ATTRIBUTES, MAX_OPERANDS, Program};
use crate::{Attribute, Backend, Error, MAX_RANK, Shape, Tensor, TensorMut};
use arrayvec::ArrayVec;
use core::fmt;

/// A kernel with its storages and attributes fixed. [`Kernel::configure`](crate::Kernel::configure) makes one.
///
/// Each run brings its own shapes, strides and scales. Many threads can run one `Configured` at once.
/// A run allocates only if it wants [more scratch](Self::scratch_bytes) than the stack should give, and
/// than its thread has kept.
#[derive(Clone)]
#[must_use]
pub struct Configured {
    pub(super) variant: Compiled,
    pub(super) attributes: ArrayVec<f64, MAX_ATTRIBUTES>,
    pub(super) view_logic: Option<&'static ViewLogic>,
    /// The attribute of the view logic.
    list: Option<ArrayVec<isize, { 2 * MAX_RANK }>>,
    backend: Option<Backend>,
    /// A typed call has none, so that it links no other variant.
    #[cfg_attr(not(feature = "alloc"), allow(dead_code))]
    pub(super) definition: Option<&'static Definition>,
}

impl Configured {
    /// # Errors
    /// If an attribute is missing, unknown or of the wrong type.
    #[doc(hidden)]
    pub fn __new(
        variant: Compiled,
        view_logic: Option<&'static ViewLogic>,
        given: &[(&str, Attribute<'_>)],
    ) -> Result<Self, Error> {
        let mut configured = Self { view_logic, ..Self::with_numbers(variant, &[]) };
        configured.set(given).map_err(|error| error.in_kernel(configured.name()))?;
        Ok(configured)
    }

    pub(super) fn with_numbers(variant: Compiled, attributes: &[f64]) -> Self {
        Self {
            variant,
            attributes: attributes.iter().copied().collect(),
            view_logic: None,
            list: None,
            backend: None,
            definition: None,
        }
    }

    fn set(&mut self, given: &[(&str, Attribute<'_>)]) -> Result<(), Error> {
        let (specs, list) =
            (self.program().attributes, self.view_logic.and_then(|logic| logic.list.as_ref()));
        let is_own = |spec: &AttributeSpec| list.is_none_or(|list| list.name != spec.name);
        let known =
            specs.iter().filter(|spec| is_own(spec) && spec.element.is_none_or(|(i, _)| i == 0));
        let known = known.map(|spec| spec.name).chain(list.map(|list| list.name));
        for (i, (name, _)) in given.iter().enumerate() {
            if !known.clone().any(|known| known == *name) {
                return Err(error!(Attribute, "unknown attribute")
                    .adding(format_args!(" `{name}`; the kernel takes [{}]", Listed(known))));
            }
            if given[..i].iter().any(|(earlier, _)| earlier == name) {
                return Err(
                    error!(Attribute, "repeated attribute").adding(format_args!(" `{name}`"))
                );
            }
        }
        let find =
            |name: &str| given.iter().find(|(given, _)| *given == name).map(|(_, value)| *value);
        for spec in specs {
            let value = if is_own(spec) { find(spec.name) } else { Some(Attribute::Int(0)) };
            let value = match (value, spec.element.filter(|_| is_own(spec))) {
                (None, _) => bail!(Attribute, "attribute `{}` is missing", &spec.name),
                (Some(Attribute::Ints(all)), Some((i, len))) if all.len() == len.into() => {
                    Attribute::Int(all[usize::from(i)] as i64)
                }
                (_, Some((_, len))) => bail!(
                    Attribute,
                    "attribute `{}` must be a list of {} integers",
                    &spec.name,
                    usize::from(len)
                ),
                (Some(value), None) if spec.choices.is_empty() => value,
                (Some(value), None) => {
                    let unknown = || {
                        error!(Attribute, "attribute `{}` must be a choice", &spec.name)
                            .adding(format_args!(" from [{}]", Listed(spec.choices)))
                    };
                    Attribute::Int(
                        spec.choices
                            .iter()
                            .position(|&choice| value == Attribute::Choice(choice))
                            .ok_or_else(unknown)? as i64,
                    )
                }
            };
            let wrong = |expected: Name| {
                error!(Attribute, "attribute `{}` must be {}", &spec.name, expected)
            };
            self.attributes.push(number(spec.kind, value).map_err(wrong)?);
        }
        let Some(spec) = list else { return Ok(()) };
        self.list = match (find(spec.name), spec.most) {
            (Some(Attribute::Int(one)), 1) if isize::try_from(one).is_ok() => {
                Some([one as isize].into_iter().collect())
            }
            (Some(Attribute::Ints(list)), most @ 2..) if list.len() <= most => {
                Some(list.iter().copied().collect())
            }
            (None, _) if !spec.is_required => None,
            (_, 1) => bail!(Attribute, "attribute `{}` must be an integer", &spec.name),
            (_, most) => bail!(
                Attribute,
                "attribute `{}` must be a list of at most {} integers",
                &spec.name,
                most
            ),
        };
        Ok(())
    }

    pub(super) fn given(&self) -> Given<'_> {
        Given { list: self.list.as_deref(), numbers: &self.attributes }
    }

    #[inline]
    pub(super) fn program(&self) -> &'static Program {
        self.variant.machine().program
    }

    pub(super) fn name(&self) -> Name {
        self.view_logic.map_or(&self.program().name, |logic| &logic.name)
    }

    /// Makes runs use `backend`, unless their output names another.
    ///
    /// # Errors
    /// If this CPU cannot run it.
    pub fn with_backend(self, backend: Backend) -> Result<Self, Error> {
        Ok(Self { backend: Some(backend.required()?), ..self })
    }

    /// The shape of an output, given the shapes of the inputs.
    ///
    /// # Errors
    /// If the shapes do not fit the kernel, or do not determine that output's.
    pub fn output_shape(&self, output: usize, inputs: &[&[usize]]) -> Result<Shape, Error> {
        self.infer(output, inputs, &[]).map_err(|error| error.in_kernel(self.name()))
    }

    /// As [`output_shape`](Self::output_shape), and also where a shape is the data of an input, as
    /// that of `fill` is.
    ///
    /// # Errors
    /// As there.
    pub fn output_shape_for(&self, output: usize, inputs: &[Tensor<'_>]) -> Result<Shape, Error> {
        let shapes: ArrayVec<_, { MAX_OPERANDS + 1 }> =
            inputs.iter().map(Tensor::shape).take(MAX_OPERANDS + 1).collect();
        self.infer(output, &shapes, inputs).map_err(|error| error.in_kernel(self.name()))
    }

    fn infer(
        &self,
        output: usize,
        shapes: &[&[usize]],
        tensors: &[Tensor<'_>],
    ) -> Result<Shape, Error> {
        let (program, shape_of) = (self.program(), |i: usize| shapes.get(i).copied());
        ensure!(output < program.outputs(), Name, "there is no output {}", output);
        let inferred =
            match self.view_logic {
                Some(logic) => (logic.shape)(Known { given: self.given(), shapes, tensors }),
                None => {
                    program.check_counts(shapes.len(), program.outputs())?;
                    bind(program, &shape_of, &self.attributes, self.variant.machine().wide)?
                        .shape_of(program.inputs + output, &shape_of, &self.attributes)
                }
            };
        inferred.map_err(|error| error.of(&program.operands[program.inputs + output].name))
    }

    /// Runs the kernel.
    ///
    /// # Errors
    /// If an operand is not of the configured storage, or the call is bad as a typed one would be.
    /// Nothing has then been written.
    #[inline]
    pub fn run(&self, inputs: &[Tensor<'_>], outputs: &mut [TensorMut<'_>]) -> Result<(), Error> {
        self.run_dense_or(inputs, outputs, None, |inputs, outputs| {
            self.each_call(inputs, outputs, &mut |call| call.run())
        })
    }

    /// The bytes of scratch that a run with these operands takes on each thread. With so many,
    /// [`in_scratch`](crate::in_scratch) is as fast as the plain call, and never allocates.
    ///
    /// ```
    /// use core::mem::MaybeUninit;
    /// use kernelsmith::{Dtype, Tensor, TensorMut, View, ViewMut, in_scratch, ops};
    ///
    /// let cast = ops::CAST.configure(&[Dtype::U8.into()], &[Dtype::F32.into()], &[])?;
    /// let (x, mut y) = ([7_u8; 64 * 48], [0.0_f32; 64 * 48]);
    /// let inputs = [Tensor::new(View::new(&x, &[64, 48])?.permute(&[1, 0])?)];
    /// let bytes = cast.scratch_bytes(&inputs, &[TensorMut::new(ViewMut::new(&mut y, &[48, 64])?)])?;
    ///
    /// let mut scratch = vec![MaybeUninit::uninit(); bytes];
    /// let output = in_scratch(&mut scratch, ViewMut::new(&mut y, &[48, 64])?);
    /// cast.run(&inputs, &mut [TensorMut::new(output)])?;
    /// assert_eq!(y[0], 7.0);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    ///
    /// # Errors
    /// If [`run`](Self::run) would refuse these operands, whatever their elements.
    pub fn scratch_bytes(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &[TensorMut<'_>],
    ) -> Result<usize, Error> {
        self.program()
            .check_counts(self.program().inputs, outputs.len())
            .map_err(|error| error.in_kernel(self.name()))?;
        // Nothing is written through these.
        let mut copies: ArrayVec<_, MAX_OPERANDS> =
            outputs.iter().map(|output| TensorMut(output.0, output.1)).collect();
        let mut most = 0;
        self.each_call(inputs, &mut copies, &mut |call| {
            call.inspect(&mut |_, _, bytes| most = most.max(bytes))
        })?;
        Ok(most)
    }

    #[inline(always)]
    pub(super) fn options<'a>(&self, outputs: &[TensorMut<'a>]) -> Options<'a> {
        let own = Options { backend: self.backend, ..Options::default() };
        outputs.iter().rev().fold(own, |options, output| output.1.or(options))
    }

    /// Runs one dense row, if that is the call and it has any `shape` that is given.
    ///
    /// The commonest calls have an arm each. A caller that has just made its tensors then keeps them
    /// in registers, and stores only the copies that go to `otherwise`.
    #[inline(always)]
    pub(super) fn run_dense_or(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
        shape: Option<&Shape>,
        otherwise: impl FnOnce(&[Tensor<'_>], &mut [TensorMut<'_>]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (machine, options) = (self.variant.machine(), self.options(outputs));
        macro_rules! unless_dense {
            ($($x:ident $of_x:ident),*; $y:ident) => {{
                let own = &$y.0.layout.shape;
                if let (true, &[$($of_x,)* of_y]) = (self.is_simple(inputs), self.variant.storages())
                    && match shape { Some(shape) => own.is(shape), None => true }
                    && let ($(Some($x),)* Some($y)) = ($($x.0.row(own, $of_x),)* $y.0.row(own, of_y))
                    // SAFETY: tensors are alive and apart, and these have the storages of the variant.
                    && unsafe { try_dense(machine, &[$($x,)* $y], &self.attributes, options) }
                {
                    return Ok(());
                }
                otherwise(&[$(*$x),*], &mut [TensorMut($y.0, $y.1)])
            }};
        }
        match (inputs, &*outputs) {
            ([x], [y]) => unless_dense!(x of_x; y),
            ([a, b], [y]) => unless_dense!(a of_a, b of_b; y),
            _ if self.try_dense(inputs, outputs, shape) => Ok(()),
            _ => otherwise(inputs, outputs),
        }
    }

    #[inline(always)]
    fn is_simple(&self, inputs: &[Tensor<'_>]) -> bool {
        self.program().is_simple
            & self.view_logic.is_none()
            & (inputs.len() == self.program().inputs)
    }

    /// Each operand as one row, if the program is simple and they have one shape.
    pub(super) fn rows(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &[TensorMut<'_>],
    ) -> Option<ArrayVec<Dense<'static>, MAX_OPERANDS>> {
        let is_simple = self.is_simple(inputs) && outputs.len() == self.program().outputs();
        let shape = &outputs.first().filter(|_| is_simple)?.0.layout.shape;
        raws(inputs, outputs)
            .zip(self.variant.storages())
            .map(|(raw, &storage)| raw.row(shape, storage))
            .collect()
    }

    #[inline(never)]
    fn try_dense(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &[TensorMut<'_>],
        shape: Option<&Shape>,
    ) -> bool {
        self.rows(inputs, outputs).is_some_and(|rows| {
            shape.is_none_or(|shape| *shape == outputs[0].0.layout.shape)
                // SAFETY: tensors are alive and apart, and these have the storages of the variant.
                && unsafe { try_dense(self.variant.machine(), &rows, &self.attributes, self.options(outputs)) }
        })
    }

    /// Gives `work` each call of the spec that the kernel makes.
    #[inline(never)]
    pub(super) fn each_call(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
        work: &mut Work<'_>,
    ) -> Result<(), Error> {
        let result = match self.view_logic {
            Some(logic) => (logic.run)(inputs, outputs, &mut Spec { configured: self, work }),
            None => self.with_call(inputs, outputs, &self.attributes, work),
        };
        result.map_err(|error| error.in_kernel(self.name()))
    }

    pub(super) fn with_call(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &[TensorMut<'_>],
        attributes: &[f64],
        work: &mut Work<'_>,
    ) -> Result<(), Error> {
        let mut operands = ArrayVec::new();
        self.gather(inputs, outputs, &mut operands)?;
        // SAFETY: tensors are alive and apart, and these have the storages of the variant.
        work(&unsafe {
            Call::new(self.variant.machine(), &operands, attributes, self.options(outputs))
        }?)
    }

    /// Collects the operands of the spec, and checks their storages.
    #[inline]
    pub(super) fn gather(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &[TensorMut<'_>],
        operands: &mut ArrayVec<Raw, MAX_OPERANDS>,
    ) -> Result<(), Error> {
        self.program().check_counts(inputs.len(), outputs.len())?;
        for ((raw, &storage), spec) in
            raws(inputs, outputs).zip(self.variant.storages()).zip(self.program().operands)
        {
            if !storage.accepts(raw.storage()) {
                return Err(error!(
                    Unsupported,
                    "it is {}, but the kernel was configured for {}",
                    raw.storage(),
                    storage
                )
                .of(&spec.name));
            }
            operands.push(*raw);
        }
        Ok(())
    }
}

#[inline(always)]
pub(super) fn raws<'a>(
    inputs: &'a [Tensor<'_>],
    outputs: &'a [TensorMut<'_>],
) -> impl Iterator<Item = &'a Raw> {
    (0..inputs.len() + outputs.len())
        .map(|i| inputs.get(i).map_or_else(|| &outputs[i - inputs.len()].0, |input| &input.0))
}

/// The value as a plan takes it, or what it should have been.
fn number(kind: AttributeKind, value: Attribute<'_>) -> Result<f64, Name> {
    match (kind, value) {
        (AttributeKind::F32, Attribute::Float(value)) => Ok(f64::from(value as f32)),
        (AttributeKind::F32, Attribute::Int(value)) => Ok(f64::from(value as f32)),
        (AttributeKind::F64, Attribute::Float(value)) => Ok(value),
        (AttributeKind::F64, Attribute::Int(value)) => Ok(value as f64),
        (AttributeKind::F32 | AttributeKind::F64, _) => Err(&"a number"),
        (AttributeKind::I32 | AttributeKind::Axis, Attribute::Int(value))
            if i32::try_from(value).is_ok() =>
        {
            Ok(value as f64)
        }
        (AttributeKind::I32 | AttributeKind::Axis, _) => Err(&"an integer that fits i32"),
        (AttributeKind::Bool, Attribute::Bool(value)) => Ok(f64::from(u8::from(value))),
        (AttributeKind::Bool, _) => Err(&"a bool"),
    }
}

impl fmt::Debug for Configured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name(), self.variant.describe())
    }
}
