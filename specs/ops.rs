//! The op library. Each family has a cargo feature of its name, and `all-ops` turns on them all.
//!
//! Every op is a spec, written as yours would be. Its page shows the spec and its variants.

use crate::Kernel;

macro_rules! families {
    ($($family:ident $feature:literal $file:literal,)*) => {
        $(
            #[cfg(feature = $feature)]
            #[path = $file]
            mod $family;
            #[cfg(feature = $feature)]
            pub use $family::*;
        )*

        const FAMILIES: &[&[Kernel]] = &[$(#[cfg(feature = $feature)] $family::KERNELS),*];
    };
}

families! {
    convert "convert" "convert.rs",
    shape "shape" "shape.rs",
    arithmetic "arithmetic" "arithmetic.rs",
    compare "compare" "compare.rs",
    math "math" "math.rs",
    activation "activation" "activation.rs",
    normalize "normalize" "normalize.rs",
    reduce "reduce" "reduce.rs",
    calibrate "calibrate" "calibrate.rs",
    matmul "matmul" "matmul.rs",
    window "window" "window.rs",
    pad "window" "pad.rs",
    winograd "winograd" "winograd.rs",
    indexing "indexing" "indexing.rs",
    scatter "indexing" "scatter.rs",
    sort "sort" "sort.rs",
    recurrent "recurrent" "recurrent.rs",
    bits "bits" "bits.rs",
    attention "attention" "attention.rs",
    gguf "gguf" "gguf.rs",
}

/// Every op of the enabled families. Using it links all their variants.
///
/// ```
/// assert!(kernelsmith::ops::all().any(|kernel| kernel.name() == "quantize"));
/// ```
pub fn all() -> impl Iterator<Item = Kernel> {
    FAMILIES.iter().copied().flatten().copied()
}

/// A registry that holds [`all`] the ops, to which you can add your own kernels.
#[cfg(feature = "alloc")]
#[must_use]
pub fn registry() -> crate::Registry {
    crate::Registry::__with_built_in(all())
}
