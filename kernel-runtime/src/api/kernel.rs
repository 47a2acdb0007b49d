//! A kernel as a value: its signature and its variants.

use super::view_logic::ViewLogic;
use crate::exec::{Call, Machine, Options};
use crate::types::Raw;
use crate::types::error::{Listed, Name};
use crate::types::program::{Node, NodeId, Producer, Program};
use crate::{Backend, Configured, Error, Storage};
use core::fmt;

/// All that the compiler knows about a kernel.
pub struct Definition {
    /// What the planner runs.
    pub program: &'static Program,
    /// The signature, as written.
    pub signature: &'static str,
    /// The steps, printed.
    pub ir: &'static str,
    /// The body before any pass.
    pub body: &'static [Node],
    /// The node of each output.
    pub results: &'static [NodeId],
    /// Its scans, scatters and selections.
    pub producers: &'static [Producer],
    /// The node of each axis's length, if it has a formula.
    pub lengths: &'static [Option<NodeId>],
    /// Every combination of storages.
    pub variants: &'static [Compiled],
}

/// A storage for each input and each output, and the machine code for them.
#[derive(Clone, Copy)]
pub struct Compiled(&'static [Storage], &'static Machine);

impl Compiled {
    /// # Safety
    /// The code must touch only what its program and the storages say.
    #[must_use]
    pub const unsafe fn new(storages: &'static [Storage], machine: &'static Machine) -> Self {
        Self(storages, machine)
    }

    /// Those of the inputs, then those of the outputs.
    #[inline(always)]
    #[must_use]
    pub const fn storages(self) -> &'static [Storage] {
        self.0
    }

    /// The code.
    #[inline(always)]
    #[must_use]
    pub const fn machine(self) -> &'static Machine {
        self.1
    }

    pub(super) fn describe(self) -> Variant {
        let (inputs, outputs) = self.0.split_at(self.1.program.inputs);
        Variant { inputs, outputs }
    }
}

/// A type that stands for a kernel, which has a variant for the tuple of storages `T`.
///
/// # Safety
/// The variant must have those storages.
pub unsafe trait Takes<T> {
    /// That variant.
    const VARIANT: Compiled;
}

/// [`Takes`] from the other side. Generated code cannot count on a prelude, which these attributes need.
///
/// # Safety
/// As there.
#[diagnostic::on_unimplemented(
    message = "`{Kernel}` has no variant for the operands `{Self}`",
    label = "this operand or a later one does not fit the spec",
    note = "a quantized operand needs its scale, as in `affine(codes, scale, zero_point)`, and a float literal is `f64` without a suffix"
)]
pub unsafe trait VariantOf<Kernel> {
    /// The variant.
    const __VARIANT: Compiled;
}

// SAFETY: the contract is the same.
#[diagnostic::do_not_recommend]
unsafe impl<Kernel: Takes<T>, T> VariantOf<Kernel> for T {
    const __VARIANT: Compiled = Kernel::VARIANT;
}

/// Runs a variant.
///
/// # Safety
/// The operands must be alive, and of the storages that `machine` was compiled for. Outputs must be
/// writable, and apart from all others unless both say that they may alias.
///
/// # Errors
/// If the call is bad. Nothing has then been written.
pub unsafe fn call(
    machine: &'static Machine,
    operands: &[Raw],
    attributes: &[f64],
    options: Options<'_>,
) -> Result<(), Error> {
    // SAFETY: the contract is the same.
    unsafe { Call::new(machine, operands, attributes, options) }?
        .run()
        .map_err(|error| error.in_kernel(&machine.program.name))
}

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
    /// For an array, or a list such as the `shape` of `reshape`.
    Ints(&'a [isize]),
    /// For an `enum`: the name of a choice in lower case, such as `half_pixel` for `HalfPixel`.
    Choice(&'a str),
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
    pub(super) definition: &'static Definition,
    pub(super) view_logic: Option<&'static ViewLogic>,
}

impl Kernel {
    #[doc(hidden)]
    #[must_use]
    pub const fn __new(definition: &'static Definition) -> Self {
        Self { definition, view_logic: None }
    }

    #[doc(hidden)]
    #[must_use]
    pub const fn __with_view_logic(self, logic: &'static ViewLogic) -> Self {
        Self { view_logic: Some(logic), ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub const fn __definition(&self) -> &'static Definition {
        self.definition
    }

    pub(crate) fn program(&self) -> &'static Program {
        self.definition.program
    }

    pub(super) fn name_in_errors(&self) -> Name {
        self.view_logic.map_or(&self.program().name, |logic| &logic.name)
    }

    /// The name of the function.
    #[must_use]
    pub fn name(&self) -> &'static str {
        self.name_in_errors()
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
        self.definition.variants.iter().map(|compiled| compiled.describe())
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
                .in_kernel(self.name_in_errors())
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
        let mut configured =
            Configured::__new(self.variant(inputs, outputs)?, self.view_logic, attributes)?;
        configured.definition = Some(self.definition);
        Ok(configured)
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

    fn variant(&self, inputs: &[Storage], outputs: &[Storage]) -> Result<Compiled, Error> {
        let taken = self.view_logic.map_or(Ok(inputs), |logic| (logic.storages)(inputs));
        let counted = taken.and_then(|taken| {
            self.program().check_counts(taken.len(), outputs.len()).map(|()| taken)
        });
        let taken = counted.map_err(|error| error.in_kernel(self.name_in_errors()))?;
        let distance = |variant: &Compiled| -> usize {
            let pairs = variant
                .0
                .iter()
                .zip(taken.iter().chain(outputs))
                .filter(|(own, given)| !own.accepts(**given));
            pairs
                .map(|(own, given)| {
                    2 + usize::from(own.dtype() != given.dtype())
                        + usize::from(
                            (own.quantization(), own.format())
                                != (given.quantization(), given.format()),
                        )
                })
                .sum()
        };
        let variants = self.definition.variants;
        variants.iter().find(|variant| distance(variant) == 0).copied().ok_or_else(|| {
            let least = variants.iter().map(distance).min();
            let nearest =
                variants.iter().filter(|variant| Some(distance(variant)) == least).take(4);
            let nearest = Listed(nearest.map(|variant| variant.describe()));
            error!(Unsupported, "no variant takes these operands")
                .adding(format_args!(": {}. The nearest: {nearest}", Combination(inputs, outputs)))
                .in_kernel(self.name_in_errors())
        })
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(self.name_in_errors()).finish()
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
