//! The dynamic call: a variant and its attributes, chosen once and run many times.

use super::kernel::{Compiled, Definition};
use super::view_logic::{Known, ViewLogic};
use crate::exec::{Call, Options, dense::try_dense};
use crate::plan::bind::bind;
use crate::words::Raw;
use crate::words::error::{Listed, Name};
use crate::words::program::{AttributeKind, MAX_ATTRIBUTES, MAX_OPERANDS, Program};
use crate::{Attribute, Backend, Error, MAX_RANK, Shape, Tensor, TensorMut};
use arrayvec::ArrayVec;
use core::fmt;

/// What is done with a call of the spec, and its operands.
type Work<'a> = dyn FnMut(&Call<'_>, &[Raw]) -> Result<(), Error> + 'a;

/// A kernel with its storages and attributes fixed. [`Kernel::configure`](crate::Kernel::configure) makes one.
///
/// Each run brings its own shapes, strides and scales. It allocates nothing, and many threads can
/// run one `Configured` at once.
#[derive(Clone)]
#[must_use]
pub struct Configured {
    pub(super) variant: Compiled,
    pub(super) attributes: ArrayVec<f64, MAX_ATTRIBUTES>,
    pub(super) view_logic: Option<&'static ViewLogic>,
    /// The attribute of the view logic.
    list: Option<ArrayVec<isize, MAX_RANK>>,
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
        let mut configured = Self {
            variant,
            attributes: ArrayVec::new(),
            view_logic,
            list: None,
            backend: None,
            definition: None,
        };
        configured.set(given).map_err(|error| error.in_kernel(configured.name()))?;
        Ok(configured)
    }

    fn set(&mut self, given: &[(&str, Attribute<'_>)]) -> Result<(), Error> {
        let (specs, list) =
            (self.program().attributes, self.view_logic.and_then(|logic| logic.list.as_ref()));
        let known = specs.iter().map(|spec| spec.name).chain(list.map(|(name, _)| *name));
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
            let value = find(spec.name)
                .ok_or_else(|| error!(Attribute, "attribute `{}` is missing", &spec.name))?;
            let wrong = |expected: Name| {
                error!(Attribute, "attribute `{}` must be {}", &spec.name, expected)
            };
            self.attributes.push(number(spec.kind, value).map_err(wrong)?);
        }
        let Some((name, is_required)) = list else { return Ok(()) };
        self.list = match find(name) {
            Some(Attribute::Ints(list)) if list.len() <= MAX_RANK => {
                Some(list.iter().copied().collect())
            }
            None if !is_required => None,
            _ => bail!(
                Attribute,
                "attribute `{}` must be a list of at most {} integers",
                name,
                MAX_RANK
            ),
        };
        Ok(())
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
        let inferred = match self.view_logic {
            Some(logic) => (logic.shape)(Known { list: self.list.as_deref(), shapes, tensors }),
            None => {
                program.check_counts(shapes.len(), program.outputs())?;
                bind(program, &shape_of, &self.attributes)?.shape_of(
                    program,
                    program.inputs + output,
                    &shape_of,
                    &self.attributes,
                )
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
        if self.view_logic.is_none() && self.try_dense(inputs, outputs) {
            return Ok(());
        }
        self.each_call(inputs, outputs, &mut |call, _| call.run())
    }

    #[inline(always)]
    pub(super) fn options<'a>(&self, outputs: &[TensorMut<'a>]) -> Options<'a> {
        let own = Options { backend: self.backend, pool: None };
        outputs.iter().rev().fold(own, |options, output| output.1.or(options))
    }

    #[inline(always)]
    fn try_dense(&self, inputs: &[Tensor<'_>], outputs: &[TensorMut<'_>]) -> bool {
        let (program, mut operands) = (self.program(), ArrayVec::<_, MAX_OPERANDS>::new());
        if !program.is_simple
            || (inputs.len(), outputs.len()) != (program.inputs, program.outputs())
        {
            return false;
        }
        for (raw, storage) in raws(inputs, outputs).zip(self.variant.storages()) {
            match raw.dense() {
                Some(dense) if storage.accepts(raw.storage()) => operands.push(dense),
                _ => return false,
            }
        }
        // SAFETY: tensors are alive and apart, and these have the storages of the variant.
        unsafe {
            try_dense(self.variant.machine(), &operands, &self.attributes, self.options(outputs))
        }
    }

    /// Gives `work` each call of the spec that the kernel makes, with its operands.
    #[inline(never)]
    pub(super) fn each_call(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
        work: &mut Work<'_>,
    ) -> Result<(), Error> {
        let mut spec = |inputs: &[Tensor<'_>], outputs: &mut [TensorMut<'_>]| {
            let mut operands = ArrayVec::new();
            self.gather(inputs, outputs, &mut operands)?;
            // SAFETY: tensors are alive and apart, and these have the storages of the variant.
            work(
                &unsafe {
                    Call::new(
                        self.variant.machine(),
                        &operands,
                        &self.attributes,
                        self.options(outputs),
                    )
                }?,
                &operands,
            )
        };
        let result = match self.view_logic {
            Some(logic) => (logic.run)(self.list.as_deref(), inputs, outputs, &mut spec),
            None => spec(inputs, outputs),
        };
        result.map_err(|error| error.in_kernel(self.name()))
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
