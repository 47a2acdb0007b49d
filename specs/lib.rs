// The first definition of a link wins, so `links.md` turns those between files into links to pages.
#![doc = include_str!("links.md")]
#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unsafe_code)]

pub use kernelsmith_runtime::*;

#[doc(hidden)]
pub use kernelsmith_macros::compile as __compile;

/// Declares kernels.
///
/// Each `fn` with types gives a function, which takes each input, each output and each attribute,
/// and a [`Kernel`] constant with its name in capitals.
///
#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/language.md")]
#[macro_export]
macro_rules! kernel {
    ($($specs:tt)*) => { $crate::__compile! { $crate; $($specs)* } };
}

/// `kernel!` with the sets that the op library shares.
#[allow(unused_macros, reason = "every family can be turned off")]
macro_rules! library {
    (@with [$($wide:tt)*] [$($narrow:tt)*] [$($scale:tt)*] $($specs:tt)*) => {
        $crate::__compile! {
            $crate;
            type Float = f32 | f16 | bf16;
            type Real = Float | affine<u8 | i8 | i16>;
            type AnyFloat = Float $($wide)*;
            type Code = u8 | i8 | u4 | i4 | u16 | i16 | i32 $($narrow)*;
            type Plain = AnyFloat | Code | bool $($scale)*;
            type Bytes = affine<u8 | i8, per_tensor | per_axis | blocked>;
            type Table = affine<u8 | i8 | u4 | i4, per_tensor | per_axis | blocked>;
            type Position = i32 | i64 | u32;

            /// What takes any finite number to one whose square is finite too: 2^-80.
            fn shrink() { 8.271806125530277e-25 }
            fn is_finite(v) { abs(v) < INF }

            /// A negative position counts from the end.
            fn wrapped(axis, at) { if at < 0 && at >= -len(axis) { at + len(axis) } else { at } }

            $($specs)*
        }
    };
    ($($specs:tt)*) => {
        #[cfg(feature = "all-dtypes")]
        library! { @with [| f64] [| f8e4m3 | f8e5m2 | f4e2m1] [| e8m0 | i64 | u32] $($specs)* }
        #[cfg(not(feature = "all-dtypes"))]
        library! { @with [] [] [] $($specs)* }
    };
}

#[cfg(any(feature = "shape", feature = "indexing", feature = "window"))]
mod arranged;
pub mod formats;
pub mod ops;

/// The manual. Start with the [`guide`](manual::guide).
#[cfg(all(doc, any(not(doctest), all(feature = "std", feature = "convert", feature = "shape"))))]
pub mod manual {
    macro_rules! pages {
        ($($page:ident),*) => {$(
            #[doc = include_str!("links.md")]
            #[doc = include_str!(concat!("../docs/", stringify!($page), ".md"))]
            pub mod $page {}
        )*};
    }
    pages!(
        guide,
        calling,
        ops,
        numbers,
        dot,
        formats,
        engines,
        onnx,
        onnx_ops,
        platforms,
        edge,
        models,
        performance,
        stability,
        architecture
    );
}
