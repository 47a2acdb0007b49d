//! Compiles a function once for each backend of the target.

/// Lets a function use the instructions of this name. `Backend::is_available` checks for each.
#[doc(hidden)]
#[macro_export]
macro_rules! __with_features {
    (avx2 $function:item) => {
        #[target_feature(enable = "avx2,fma,f16c")]
        $function
    };
    (avx512 $function:item) => {
        #[target_feature(enable = "avx2,fma,f16c")]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        $function
    };
    (avx512vnni $function:item) => {
        #[target_feature(enable = "avx2,fma,f16c")]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        $function
    };
    (avxvnni $function:item) => {
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        $function
    };
    (i8mm $function:item) => {
        #[target_feature(enable = "dotprod,i8mm")]
        $function
    };
    (sdot $function:item) => {
        #[target_feature(enable = "dotprod")]
        $function
    };
    ($baseline:ident $function:item) => {
        $function
    };
}

/// Compiles `$function::<Token, ..>(token, ..)` for a backend, and gives a pointer to that.
macro_rules! compile_for {
    ($name:ident $token:ty, $function:ident <$generic:ident: $bound:path> ($($argument:ident: $argument_type:ty),*)) => {{
        crate::__with_features! { $name
            unsafe fn $name<$generic: $bound>($($argument: $argument_type),*) {
                // SAFETY: as below.
                unsafe { $function::<$token, $generic>(crate::simd::assume(), $($argument),*) }
            }
        }
        $name::<$generic>
    }};
    ($name:ident $token:ty, $function:ident [$($type:ty),*] ($($argument:ident: $argument_type:ty),*)) => {{
        crate::__with_features! { $name
            unsafe fn $name($($argument: $argument_type),*) {
                // SAFETY: the caller has checked for the backend, and meets the function's contract.
                unsafe { $function::<$token $(, $type)*>(crate::simd::assume(), $($argument),*) }
            }
        }
        $name
    }};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __routines {
    ([$($name:ident $token:ty, $_tiles:ty;)*] $function:ident <$generic:ident: $bound:path> $parameters:tt) => {
        [
            compile_for!(scalar $crate::simd::scalar::Scalar, $function <$generic: $bound> $parameters),
            $(compile_for!($name $token, $function <$generic: $bound> $parameters)),*
        ]
    };
    ([$($name:ident $token:ty, $_tiles:ty;)*] $function:ident $types:tt $parameters:tt) => {
        [
            compile_for!(scalar $crate::simd::scalar::Scalar, $function $types $parameters),
            $(compile_for!($name $token, $function $types $parameters)),*
        ]
    };
}

/// As `__routines`, for `scalar` and the narrowest vector backend alone.
#[doc(hidden)]
#[macro_export]
macro_rules! __narrow_routines {
    ([$($name:ident $token:ty, $tiles:ty; $($wider:tt)*)?] $($rest:tt)*) => {
        $crate::__routines!([$($name $token, $tiles;)?] $($rest)*)
    };
}

/// Defines `fn $name(cpu, ..)`, which runs the safe `$function` compiled for that backend.
///
/// With `narrow`, wider backends share the code of the narrowest vector one, since a copy of their own would
/// not repay its size. A module of WebAssembly should be small, so there all backends share one, unless it is
/// `for_each`.
macro_rules! dispatch {
    (@by $routines:ident, $count:expr, $(#[$meta:meta])* $visibility:vis fn $name:ident($($argument:ident: $type:ty),* $(,)?) = $function:ident $types:tt;) => {
        $(#[$meta])*
        $visibility fn $name(cpu: $crate::types::Cpu, $($argument: $type),*) {
            #[allow(clippy::type_complexity)]
            static COMPILED: [unsafe fn($($type),*); $count] =
                $crate::__with_vector_backends!($routines $function $types ($($argument: $type),*));
            // SAFETY: `cpu` proves that the backend is available, and so are the narrower ones.
            unsafe { COMPILED[cpu.slot().min(COMPILED.len() - 1)]($($argument),*) }
        }
    };
    (for_each $($function:tt)*) => {
        dispatch!(@by __routines, $crate::simd::BACKENDS, $($function)*);
    };
    (narrow $($function:tt)*) => {
        #[cfg(not(all(target_arch = "wasm32", target_feature = "simd128")))]
        dispatch!(@by __narrow_routines, if $crate::simd::BACKENDS > 1 { 2 } else { 1 }, $($function)*);

        #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
        dispatch!($($function)*);
    };
    ($(#[$meta:meta])* $visibility:vis fn $name:ident($($argument:ident: $type:ty),* $(,)?) = $function:ident [$($generic:ty),*];) => {
        #[cfg(not(all(target_arch = "wasm32", target_feature = "simd128")))]
        dispatch!(for_each $(#[$meta])* $visibility fn $name($($argument: $type),*) = $function [$($generic),*];);

        #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
        $(#[$meta])*
        #[inline(never)]
        $visibility fn $name(_: $crate::types::Cpu, $($argument: $type),*) {
            $function::<_ $(, $generic)*>($crate::simd::tokens::Simd128::EXACT, $($argument),*)
        }
    };
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(crate) mod tokens {
    use crate::simd::twice::Twice;
    pub use crate::simd::{avx2::Avx2, avx512::Avx512, scalar::Scalar};

    /// `avx2` for tile functions, with a whole chunk as one vector.
    pub type Avx2Chunks = Twice<Twice<Avx2, 2>, 1>;

    /// The same for `avx512`.
    pub type Avx512Chunks = Twice<Avx512, 1>;

    /// How many backends this target has.
    pub const BACKENDS: usize = 3;

    /// Gives a macro each backend but `scalar`, with its tokens for routines and for tile functions.
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __with_vector_backends {
        ($then:ident $($rest:tt)*) => {
            $crate::$then!([
                avx2 $crate::__private::Avx2, $crate::__private::Avx2Chunks;
                avx512 $crate::__private::Avx512, $crate::__private::Avx512Chunks;
            ] $($rest)*)
        };
    }
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
pub(crate) mod tokens {
    use crate::simd::twice::Twice;
    pub use crate::simd::{neon::Neon, scalar::Scalar};

    /// `neon` for tile functions, with a whole chunk as one vector.
    pub type NeonChunks = Twice<Twice<Twice<Neon, 4>, 2>, 1>;

    /// How many backends this target has.
    pub const BACKENDS: usize = 2;

    /// As for x86-64.
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __with_vector_backends {
        ($then:ident $($rest:tt)*) => {
            $crate::$then!([neon $crate::__private::Neon, $crate::__private::NeonChunks;] $($rest)*)
        };
    }
}

#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub(crate) mod tokens {
    pub use crate::simd::{scalar::Scalar, simd128::Simd128};

    /// How many backends this target has. With relaxed SIMD, `simd128` counts twice: exact, and fused.
    pub const BACKENDS: usize = 2 + cfg!(target_feature = "relaxed-simd") as usize;

    /// As for x86-64.
    #[cfg(not(target_feature = "relaxed-simd"))]
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __with_vector_backends {
        ($then:ident $($rest:tt)*) => {
            $crate::$then!([simd128 $crate::__private::Simd128, $crate::__private::Simd128;] $($rest)*)
        };
    }

    /// As for x86-64.
    #[cfg(target_feature = "relaxed-simd")]
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __with_vector_backends {
        ($then:ident $($rest:tt)*) => {
            $crate::$then!([
                simd128 $crate::__private::Simd128, $crate::__private::Simd128;
                relaxed $crate::__private::Simd128<true>, $crate::__private::Simd128<true>;
            ] $($rest)*)
        };
    }
}

#[cfg(not(any(
    all(target_arch = "wasm32", target_feature = "simd128"),
    all(target_arch = "x86_64", target_feature = "sse2"),
    all(target_arch = "aarch64", target_feature = "neon")
)))]
pub(crate) mod tokens {
    pub use crate::simd::scalar::Scalar;

    /// How many backends this target has.
    pub const BACKENDS: usize = 1;

    /// As for x86-64.
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __with_vector_backends {
        ($then:ident $($rest:tt)*) => { $crate::$then!([] $($rest)*) };
    }
}
