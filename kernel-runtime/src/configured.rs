//! The dynamic call: a variant and its attributes, chosen once and run many times.

use crate::error::Listed;
use crate::kernel::{Attribute, Compiled};
use crate::layout::Layout;
use crate::operand::Raw;
use crate::operand::options::Options;
use crate::plan::arrange::{Arrangement, ViewLogic, shape_in};
use crate::plan::{self, bind::bind};
use crate::program::{AttributeKind, MAX_ATTRIBUTES, MAX_STREAMS};
use crate::{Backend, Error, Kernel, MAX_RANK, Shape, Tensor, TensorMut};
use arrayvec::ArrayVec;
use core::fmt;

/// A kernel with its storages and attributes fixed. [`Kernel::configure`] makes one.
///
/// Each run brings its own shapes, strides and scales. It allocates nothing, and many threads can
/// run one `Configured` at once.
#[derive(Clone)]
#[must_use]
pub struct Configured {
    pub(crate) kernel: Kernel,
    pub(crate) variant: &'static Compiled,
    pub(crate) attributes: ArrayVec<f64, MAX_ATTRIBUTES>,
    /// The attribute of the view logic.
    list: Option<ArrayVec<isize, MAX_RANK>>,
    backend: Option<Backend>,
}

impl Configured {
    pub(crate) fn new(
        kernel: Kernel,
        variant: &'static Compiled,
        given: &[(&str, Attribute<'_>)],
    ) -> Result<Self, Error> {
        let specs = kernel.program().attributes;
        let list_name: Option<&'static &'static str> = match kernel.view_logic {
            Some(ViewLogic::Reshape) => Some(&"shape"),
            Some(ViewLogic::Permute) => Some(&"perm"),
            _ => None,
        };
        let known = specs.iter().map(|spec| spec.name).chain(list_name.copied());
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
        let mut attributes = ArrayVec::new();
        for spec in specs {
            let value = find(spec.name)
                .ok_or_else(|| error!(Attribute, "attribute `{}` is missing", &spec.name))?;
            attributes.push(number(spec.kind, value).map_err(|expected| {
                error!(Attribute, "attribute `{}` must be {}", &spec.name, expected)
            })?);
        }
        let list = match list_name.map(|name| (name, find(name))) {
            Some((_, Some(Attribute::Ints(list)))) if list.len() <= MAX_RANK => {
                Some(list.iter().copied().collect())
            }
            Some((name, value))
                if value.is_some() || kernel.view_logic == Some(ViewLogic::Permute) =>
            {
                return Err(error!(
                    Attribute,
                    "attribute `{}` must be a list of at most {} integers", name, MAX_RANK
                ));
            }
            _ => None,
        };
        Ok(Self { kernel, variant, attributes, list, backend: None })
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
        self.infer(output, inputs).map_err(|error| error.in_kernel(self.kernel.name))
    }

    /// As [`output_shape`](Self::output_shape), and also where a shape is the data of an input, as
    /// that of `fill` is.
    ///
    /// # Errors
    /// As there.
    pub fn output_shape_for(&self, output: usize, inputs: &[Tensor<'_>]) -> Result<Shape, Error> {
        if output == 0 && self.kernel.spec_inputs(inputs).len() < inputs.len() {
            // SAFETY: a `Tensor` is alive.
            return unsafe { shape_in(&inputs[0].0) }
                .map_err(|error| error.of(&"shape").in_kernel(self.kernel.name));
        }
        let shapes: ArrayVec<&[usize], { MAX_STREAMS + 1 }> =
            inputs.iter().map(Tensor::shape).take(MAX_STREAMS + 1).collect();
        self.output_shape(output, &shapes)
    }

    fn infer(&self, output: usize, inputs: &[&[usize]]) -> Result<Shape, Error> {
        let (program, inputs) = (self.kernel.program(), self.kernel.spec_inputs(inputs));
        let outputs = program.operands.len() - program.inputs;
        self.kernel.check_counts(inputs.len(), outputs)?;
        ensure!(output < outputs, Name, "there is no output {}", output);
        let (operand, shapes) = (program.inputs + output, |i: usize| inputs.get(i).copied());
        let inferred = match (self.kernel.view_logic, &self.list) {
            (Some(ViewLogic::Reshape), Some(lens)) => {
                Shape::inferred(lens, Shape::new(inputs[0])?.elements())
            }
            (Some(ViewLogic::Reshape), None) => Err(error!(
                Shape,
                "without the attribute `shape`, the input does not determine this shape"
            )),
            (Some(ViewLogic::Permute), Some(order)) => {
                Layout::dense(Shape::new(inputs[0])?).permute(order).map(|layout| layout.shape)
            }
            _ => bind(program, &shapes, &self.attributes)?.shape_of(
                program,
                operand,
                &shapes,
                &self.attributes,
            ),
        };
        inferred.map_err(|error| error.of(&program.operands[operand].name))
    }

    /// Runs the kernel.
    ///
    /// # Errors
    /// If an operand is not of the configured storage, or the call is bad as a typed one would be.
    /// Nothing has then been written.
    pub fn run(&self, inputs: &[Tensor<'_>], outputs: &mut [TensorMut<'_>]) -> Result<(), Error> {
        let mut options =
            outputs.iter().fold(Options::default(), |options, output| options.or(output.1));
        options.backend = options.backend.or(self.backend);
        if self.try_dense(inputs, outputs, &options) {
            Ok(())
        } else {
            self.run_planned(inputs, outputs, options)
        }
    }

    #[inline]
    fn try_dense(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &[TensorMut<'_>],
        options: &Options<'_>,
    ) -> bool {
        let (program, Compiled(storages, code)) = (self.kernel.program(), self.variant);
        let needs_view_logic =
            self.kernel.view_logic.is_some_and(|logic| logic != ViewLogic::ShapeInput);
        if needs_view_logic
            || !program.is_simple
            || (inputs.len(), outputs.len()) != (program.inputs, storages.len() - program.inputs)
        {
            return false;
        }
        let mut operands = ArrayVec::<_, MAX_STREAMS>::new();
        for (i, storage) in storages.iter().enumerate() {
            let raw = inputs.get(i).map_or_else(|| &outputs[i - inputs.len()].0, |input| &input.0);
            match raw.dense() {
                Some(dense) if storage.accepts(raw.storage()) => operands.push(dense),
                _ => return false,
            }
        }
        // SAFETY: tensors are alive, and these have the storages of the variant.
        unsafe { plan::dense::try_dense(program, code, &operands, &self.attributes, options) }
    }

    #[inline(never)]
    fn run_planned<'a>(
        &'a self,
        inputs: &[Tensor<'_>],
        outputs: &[TensorMut<'_>],
        mut options: Options<'a>,
    ) -> Result<(), Error> {
        let mut operands = ArrayVec::new();
        let result = self.gather(inputs, outputs, &mut operands).and_then(|()| {
            options.arrangement = self.arrangement(inputs, outputs)?;
            // SAFETY: tensors are alive, and these have the storages of the variant.
            unsafe {
                plan::call(
                    self.kernel.program(),
                    self.variant.1,
                    &operands,
                    &self.attributes,
                    &options,
                )
            }
        });
        result.map_err(|error| error.in_kernel(self.kernel.name))
    }

    /// Collects the operands of the spec, and checks their storages.
    #[inline]
    pub(crate) fn gather(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &[TensorMut<'_>],
        operands: &mut ArrayVec<Raw, MAX_STREAMS>,
    ) -> Result<(), Error> {
        let inputs = self.kernel.spec_inputs(inputs);
        self.kernel.check_counts(inputs.len(), outputs.len())?;
        let given =
            inputs.iter().map(|input| &input.0).chain(outputs.iter().map(|output| &output.0));
        for ((raw, &storage), spec) in given.zip(self.variant.0).zip(self.kernel.program().operands)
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

    #[inline]
    fn arrangement(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &[TensorMut<'_>],
    ) -> Result<Option<Arrangement<'_>>, Error> {
        let Some(logic) = self.kernel.view_logic else { return Ok(None) };
        let shape_is_given =
            if logic == ViewLogic::ShapeInput { !inputs.is_empty() } else { self.list.is_some() };
        if shape_is_given {
            let expected = self.output_shape_for(0, inputs)?;
            if *expected != *outputs[0].shape() {
                return Err(error!(Shape, "the shape is not the one asked for")
                    .adding(format_args!(", {expected:?}"))
                    .of(&"output"));
            }
        }
        Ok(match logic {
            ViewLogic::Reshape => Some(Arrangement::RESHAPE),
            ViewLogic::Permute => self.list.as_deref().map(Arrangement::permute),
            ViewLogic::ShapeInput => None,
        })
    }
}

/// The value as the planner takes it, or what it should have been.
fn number(kind: AttributeKind, value: Attribute<'_>) -> Result<f64, &'static &'static str> {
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
        write!(f, "{}{}", self.kernel.name, self.kernel.describe(self.variant))
    }
}
