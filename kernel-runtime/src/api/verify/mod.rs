//! Checks a kernel's machine code against a plain interpreter of its body, bit for bit.
//!
//! For each variant, [`case`] makes up seeded calls from the signature. The [`reference`] runs
//! them, the kernel does so by each [`route`], and [`compare`] looks at every byte of the outputs, gaps included.
//!
//! The reference has its own codecs, axes, indexing and sums. It shares with the kernels the parser,
//! the checks that refuse a call, and the scalar math functions, which are tested on their own.

mod axes;
mod blocks;
mod buffer;
mod case;
mod compare;
mod dot;
mod elements;
mod exact;
mod forms;
mod functions;
mod interpreter;
mod numbers;
mod producers;
mod reference;
mod route;
mod shapes;
mod values;
mod whole;

pub use reference::run_reference;

use crate::api::kernel::Compiled;
use crate::types::error::Listed;
use crate::types::random::Random;
use crate::{Backend, Error, Kernel};
use alloc::{format, vec::Vec};
use case::Case;
use core::fmt;
use route::Route;
use shapes::Shapes;

/// What [`verify`] checked. It prints as one line.
#[derive(Clone, Debug)]
pub struct Verified {
    kernel: Kernel,
    variants: usize,
    calls: usize,
}

impl Verified {
    /// The number of variants that were checked.
    #[must_use]
    pub fn variant_count(&self) -> usize {
        self.variants
    }

    /// The number of calls whose results were compared, over all backends.
    #[must_use]
    pub fn call_count(&self) -> usize {
        self.calls
    }

    /// The backends that ran.
    pub fn backends(&self) -> impl Iterator<Item = Backend> + Clone + use<> {
        Backend::available()
    }

    /// The backends that this CPU cannot run, and about which nothing is known.
    pub fn skipped(&self) -> impl Iterator<Item = Backend> + Clone + use<> {
        Backend::ALL.iter().copied().filter(|backend| !backend.is_available())
    }
}

impl fmt::Display for Verified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {} of {} variants match the reference in {} calls on {}; skipped: {}",
            self.kernel.name(),
            self.variants,
            self.kernel.variants().len(),
            self.calls,
            Listed(self.backends()),
            Listed(self.skipped()),
        )
    }
}

/// Runs every variant on every backend that this CPU has, and compares the bits with those from a
/// plain interpreter of the body as written. Any NaN may stand for any NaN.
///
/// The calls are the same each time. They cover ties, NaN, infinities, subnormals, saturation,
/// extreme scales, every tail length, long rows, broadcasting, odd strides, axes of length 0 and 1,
/// an empty `..`, and NaN where `only` hides it. Each is also made in a pool and in a small scratch,
/// and some with packed weights or as a prepared call. Attributes, lengths and positions that make
/// good calls are searched for among small numbers.
///
/// ```
/// kernelsmith::kernel! {
///     fn halve(x: f32 | f16) -> affine<i8> { x / 2.0 }
/// }
///
/// let verified = kernelsmith::verify(HALVE)?;
/// assert_eq!(verified.variant_count(), 2);
/// println!("{verified}");
/// # Ok::<(), kernelsmith::Error>(())
/// ```
///
/// # Errors
/// [`Mismatch`](crate::ErrorKind::Mismatch), with the variant, the backend, the input and both
/// results, at the first difference. If no good call of a variant is found, the error of a bad one.
/// [`Overflow`](crate::ErrorKind::Overflow) if the fixed axes make every call too large to interpret.
pub fn verify(kernel: Kernel) -> Result<Verified, Error> {
    verify_sample(kernel, 0, usize::MAX)
}

/// As [`verify`], for at most `variants` variants. `seed` picks them, and their calls.
///
/// ```
/// use kernelsmith::{ops, verify_sample};
///
/// assert_eq!(verify_sample(ops::QUANTIZE, 7, 2)?.variant_count(), 2);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
///
/// # Errors
/// As there.
pub fn verify_sample(kernel: Kernel, seed: u64, variants: usize) -> Result<Verified, Error> {
    let (spec, random) = (Kernel { view_logic: None, ..kernel }, &mut Random(seed));
    let mut chosen: Vec<_> =
        kernel.definition.variants.iter().map(|&v| (v, random.bits())).collect();
    if variants < chosen.len() {
        random.shuffle(&mut chosen);
        chosen.truncate(variants);
    }
    let mut verified = Verified { kernel, variants: chosen.len(), calls: 0 };
    let calls = shapes::most_calls(kernel.definition, chosen.len())
        .map_err(|error| error.in_kernel(kernel.name_in_errors()))?;
    for (variant, seed) in chosen {
        verified.calls += verify_variant(spec, variant, calls, &mut Random(seed))?;
    }
    Ok(verified)
}

/// Gives the number of calls whose results were compared.
fn verify_variant(
    kernel: Kernel,
    variant: Compiled,
    most: usize,
    random: &mut Random,
) -> Result<usize, Error> {
    let (mut calls, mut has_written, mut refusal) = (0, false, None);
    let requests = shapes::requests(kernel.program(), random);
    for request in requests.iter().step_by(requests.len().div_ceil(most)) {
        let Some(shapes) = Shapes::search(kernel.definition, variant, request, random) else {
            continue;
        };
        let cautions = if shapes::inputs_in_positions(kernel.definition) == 0 {
            0..1
        } else {
            random.below(3)..6
        };
        for caution in cautions {
            let case = Case::new(kernel, variant, (request, &shapes), caution, random);
            let routes = Route::draw(random);
            match compare_case(kernel, &case, &routes)? {
                Ok(()) => {
                    calls += routes.len();
                    has_written |= shapes.operands[kernel.program().inputs..]
                        .iter()
                        .any(|shape| shape.iter().all(|own| own.1 != 0));
                    break;
                }
                Err(error) => refusal = Some(error),
            }
        }
    }
    match refusal {
        Some(error) if !has_written => Err(error),
        _ if calls == 0 => {
            Err(error!(Shape, "no valid call was found that is small enough to verify; verify it with shorter lengths in its `where`")
                .in_kernel(kernel.name_in_errors()))
        }
        _ => Ok(calls),
    }
}

/// Gives what the reference and each route all give, or else a mismatch.
fn compare_case(kernel: Kernel, case: &Case, routes: &[Route]) -> Result<Result<(), Error>, Error> {
    let mut expected = case.blank_outputs();
    let (inputs, mut outputs) = case.tensors(&mut expected)?;
    let reference = run_reference(&case.configured, &inputs, &mut outputs);
    for route in routes {
        let (mut actual, mut unused) = (case.blank_outputs(), case.blank_outputs());
        let (inputs, outputs) = case.tensors(&mut actual)?;
        let call = format!("{inputs:?} to {outputs:?}");
        let outputs = [outputs, case.tensors(&mut unused)?.1];
        let result = route.run(&case.configured, &case.dimensions, &inputs, outputs);
        let difference = match (&result, &reference) {
            (Ok(()), Ok(())) => compare::difference(case, &actual, &expected)?,
            (Err(error), _) if reference.is_err() || route.may_refuse(error) => {
                (actual != unused).then(|| format!("it wrote, and then gave {error:?}"))
            }
            _ => Some(format!("{call} gives {result:?}, but the reference {reference:?}")),
        };
        if let Some(difference) = difference {
            let storages = case.configured.variant.describe();
            return Err(error!(Mismatch, "")
                .adding(format_args!("{storages} {route}: {difference}"))
                .in_kernel(kernel.name_in_errors()));
        }
    }
    Ok(reference)
}
