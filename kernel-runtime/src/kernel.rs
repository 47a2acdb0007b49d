//! A kernel as a value: its signature and its variants.

use crate::error::Listed;
use crate::plan::arrange::ViewLogic;
use crate::program::{Code, Node, Program};
use crate::{Backend, Configured, Error, Storage};
use core::fmt;

/// All that the compiler knows about a kernel.
pub struct Definition {
    /// What the planner runs.
    pub program: &'static Program,
    /// The signature, as written.
    pub signature: &'static str,
    /// The stages, printed.
    pub ir: &'static str,
    /// The body before any pass.
    pub body: &'static [Node],
    /// The node of each output.
    pub results: &'static [u16],
    /// Every combination of storages.
    pub variants: &'static [Compiled],
}

/// A storage for each input and each output, and the code for them.
pub struct Compiled(pub &'static [Storage], pub &'static Code);

/// The value of an attribute, for the dynamic call.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attribute<'a> {
    /// For an `f64` attribute, or an `f32` one, which takes it rounded.
    Float(f64),
    /// For an `i32`, `axis` or float attribute.
    Int(i64),
    /// For a `bool` attribute.
    Bool(bool),
    /// For the `shape` of `reshape` and the `perm` of `permute`.
    Ints(&'a [isize]),
}

/// A kernel with all its variants. `kernel!` makes one beside each function, named in capitals.
///
/// ```
/// use kernelsmith::{Dtype, Granularity, Storage, Tensor, TensorMut, affine, ops};
///
/// let codes = Storage::affine(Dtype::U8, Granularity::PerTensor);
/// let quantize = ops::QUANTIZE.configure(&[Dtype::F32.into()], &[codes], &[])?;
///
/// let mut y = [0_u8; 2];
/// quantize.run(&[Tensor::new(&[1.0_f32, 2.0])], &mut [TensorMut::new(affine(&mut y, 0.5, 10))])?;
/// assert_eq!(y, [12, 14]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Kernel {
    pub(crate) name: &'static &'static str,
    pub(crate) definition: &'static Definition,
    pub(crate) view_logic: Option<ViewLogic>,
}

impl Kernel {
    /// # Safety
    /// The code of each variant must touch only what the program and its storages say.
    #[doc(hidden)]
    #[must_use]
    pub const unsafe fn __new(
        name: &'static &'static str,
        definition: &'static Definition,
    ) -> Self {
        Self { name, definition, view_logic: None }
    }

    #[doc(hidden)]
    #[must_use]
    pub const fn __with_view_logic(self, name: &'static &'static str, logic: ViewLogic) -> Self {
        Self { name, view_logic: Some(logic), ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub const fn __definition(&self) -> &'static Definition {
        self.definition
    }

    pub(crate) fn program(&self) -> &'static Program {
        self.definition.program
    }

    /// The name of the function.
    #[must_use]
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The signature of the spec, with its `type` sets spelled out.
    #[must_use]
    pub fn signature(&self) -> &'static str {
        self.definition.signature
    }

    /// Each combination of storages that the spec allows.
    ///
    /// ```
    /// kernelsmith::kernel! { fn halve(x: f32 | f16) -> affine<i8> { x / 2.0 } }
    ///
    /// let last = HALVE.variants().last().unwrap();
    /// assert_eq!(last.inputs(), [kernelsmith::Dtype::F16.into()]);
    /// assert_eq!(last.to_string(), "(f16) -> affine<i8>");
    /// ```
    pub fn variants(&self) -> impl ExactSizeIterator<Item = Variant> + Clone + use<> {
        let kernel = *self;
        self.definition.variants.iter().map(move |compiled| kernel.describe(compiled))
    }

    pub(crate) fn describe(&self, compiled: &Compiled) -> Variant {
        let (inputs, outputs) = compiled.0.split_at(self.program().inputs);
        Variant { inputs, outputs }
    }

    /// The first of `backends` that can run this combination here. It needs no tensor data.
    ///
    /// # Errors
    /// If no variant takes the storages, listing the nearest; or this CPU runs none of `backends`.
    pub fn supports(
        &self,
        inputs: &[Storage],
        outputs: &[Storage],
        backends: &[Backend],
    ) -> Result<Backend, Error> {
        self.variant(inputs, outputs)?;
        let found = backends.iter().copied().find(|backend| backend.is_available());
        found.ok_or_else(|| {
            error!(Backend, "this CPU runs none of the listed backends")
                .adding(format_args!("; it runs {}", Listed(Backend::available())))
                .in_kernel(self.name)
        })
    }

    /// Picks the variant for these storages and fixes the attributes, which are given by name.
    ///
    /// # Errors
    /// If no variant takes the storages, or an attribute is missing, unknown or of the wrong type.
    pub fn configure(
        &self,
        inputs: &[Storage],
        outputs: &[Storage],
        attributes: &[(&str, Attribute<'_>)],
    ) -> Result<Configured, Error> {
        Configured::new(*self, self.variant(inputs, outputs)?, attributes)
            .map_err(|error| error.in_kernel(self.name))
    }

    /// The variants, the body after the passes, and the backend, for printing.
    ///
    /// ```
    /// kernelsmith::kernel! { fn halve(x: f32) -> f32 { x / (1.0 + 1.0) } }
    ///
    /// assert!(HALVE.explain().to_string().contains("mul"));
    /// ```
    #[must_use]
    pub fn explain(&self) -> impl fmt::Display + use<> {
        Explanation(*self)
    }

    /// The inputs that go to the spec: all but a shape tensor.
    pub(crate) fn spec_inputs<'a, T>(&self, inputs: &'a [T]) -> &'a [T] {
        if self.view_logic == Some(ViewLogic::ShapeInput) && inputs.len() == 1 {
            &[]
        } else {
            inputs
        }
    }

    pub(crate) fn check_counts(&self, inputs: usize, outputs: usize) -> Result<(), Error> {
        let program = self.program();
        ensure!(
            inputs == program.inputs,
            Unsupported,
            "it takes {} inputs, not {}",
            program.inputs,
            inputs
        );
        ensure!(
            outputs == program.operands.len() - inputs,
            Unsupported,
            "it has {} outputs, not {}",
            program.operands.len() - inputs,
            outputs
        );
        Ok(())
    }

    fn variant(&self, inputs: &[Storage], outputs: &[Storage]) -> Result<&'static Compiled, Error> {
        let taken = self.spec_inputs(inputs);
        if let Some(&shape) =
            inputs[taken.len()..].iter().find(|&&shape| shape != crate::Dtype::I32.into())
        {
            return Err(error!(Unsupported, "a shape is i32, not {}", shape).in_kernel(self.name));
        }
        self.check_counts(taken.len(), outputs.len())
            .map_err(|error| error.in_kernel(self.name))?;
        let distance = |variant: &Compiled| -> usize {
            let pairs = variant
                .0
                .iter()
                .zip(taken.iter().chain(outputs))
                .filter(|(own, given)| !own.accepts(**given));
            pairs
                .map(|(own, given)| {
                    2 + usize::from(own.dtype() != given.dtype())
                        + usize::from(own.quantization() != given.quantization())
                })
                .sum()
        };
        let variants = self.definition.variants;
        variants.iter().find(|variant| distance(variant) == 0).ok_or_else(|| {
            let least = variants.iter().map(distance).min();
            let nearest =
                variants.iter().filter(|variant| Some(distance(variant)) == least).take(4);
            let nearest = Listed(nearest.map(|variant| self.describe(variant)));
            error!(Unsupported, "no variant takes these operands")
                .adding(format_args!(": {}. The nearest: {nearest}", Combination(inputs, outputs)))
                .in_kernel(self.name)
        })
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(self.name).finish()
    }
}

/// One combination of storages that a [`Kernel`] takes. It prints as `(f32, f32) -> affine<i8>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    inputs: &'static [Storage],
    outputs: &'static [Storage],
}

impl Variant {
    /// The storage of each input.
    #[must_use]
    pub fn inputs(&self) -> &'static [Storage] {
        self.inputs
    }

    /// The storage of each output.
    #[must_use]
    pub fn outputs(&self) -> &'static [Storage] {
        self.outputs
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Combination(self.inputs, self.outputs).fmt(f)
    }
}

/// The storages of any inputs and outputs, for printing.
struct Combination<'a>(&'a [Storage], &'a [Storage]);

impl fmt::Display for Combination<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self(inputs, [output]) => write!(f, "({}) -> {output}", Listed(inputs)),
            Self(inputs, outputs) => write!(f, "({}) -> ({})", Listed(inputs), Listed(outputs)),
        }
    }
}

struct Explanation(Kernel);

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\nvariants:", self.0.signature())?;
        self.0.variants().try_for_each(|variant| writeln!(f, "  {variant}"))?;
        writeln!(f, "\n{}", self.0.definition.ir)?;
        match Backend::selected() {
            Ok(backend) => write!(f, "backend: {backend}"),
            Err(error) => write!(f, "backend: none ({error})"),
        }
    }
}
