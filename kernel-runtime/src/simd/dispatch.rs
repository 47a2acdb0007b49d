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
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vnni")]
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

/// Compiles `$function::<Token, ..>(token, ..)` for each listed backend, as an array of pointers.
#[doc(hidden)]
#[macro_export]
macro_rules! __compile_for {
    ([$($name:ident $token:ty),*] $function:ident $types:tt $parameters:tt) => {
        [$($crate::__compile_for!(@one $name $token, $function $types $parameters)),*]
    };
    (@one $name:ident $token:ty, $function:ident [$($type:ty),*] ($($argument:ident: $argument_type:ty),*)) => {{
        $crate::__with_features! { $name
            unsafe fn $name($($argument: $argument_type),*) {
                // SAFETY: the caller has checked for the backend, and meets the function's contract.
                unsafe { $function::<$token $(, $type)*>($crate::__private::assume(), $($argument),*) }
            }
        }
        $name
    }};
}

/// Defines `fn $name(cpu, ..)`, which runs the safe `$function` compiled for that backend.
macro_rules! dispatch {
    ($(#[$meta:meta])* $visibility:vis fn $name:ident($($argument:ident: $type:ty),* $(,)?) = $function:ident $types:tt;) => {
        $(#[$meta])*
        $visibility fn $name(cpu: $crate::words::Cpu, $($argument: $type),*) {
            #[allow(clippy::type_complexity)]
            static COMPILED: [unsafe fn($($type),*); $crate::simd::BACKENDS] =
                $crate::__private::per_backend!($function $types ($($argument: $type),*));
            // SAFETY: `cpu` proves that the backend is available.
            unsafe { COMPILED[cpu.slot()]($($argument),*) }
        }
    };
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(crate) mod tokens {
    use crate::simd::twice::Twice;
    pub use crate::simd::{avx2::Avx2, avx512::Avx512, scalar::Scalar};

    /// `avx2` for tile functions, with a whole chunk as one vector.
    pub type Avx2Chunks = Twice<Twice<Avx2, 2>, 1>;

    /// How many backends this target has.
    pub const BACKENDS: usize = 3;

    /// Compiles a function for each backend of this target.
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __per_backend {
        (@tile $($function:tt)*) => {
            $crate::__per_backend!(@with $crate::__private::Avx2Chunks, $($function)*)
        };
        ($function:ident $($rest:tt)*) => {
            $crate::__per_backend!(@with $crate::__private::Avx2, $function $($rest)*)
        };
        (@with $avx2:ty, $($function:tt)*) => {
            $crate::__compile_for!([
                scalar $crate::__private::Scalar,
                avx2 $avx2,
                avx512 $crate::__private::Avx512
            ] $($function)*)
        };
    }
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
pub(crate) mod tokens {
    pub use crate::simd::{neon::Neon, scalar::Scalar};

    /// How many backends this target has.
    pub const BACKENDS: usize = 2;

    /// Compiles a function for each backend of this target.
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __per_backend {
        ($(@tile)? $function:ident $($rest:tt)*) => {
            $crate::__compile_for!([scalar $crate::__private::Scalar, neon $crate::__private::Neon] $function $($rest)*)
        };
    }
}

#[cfg(not(any(
    all(target_arch = "x86_64", target_feature = "sse2"),
    all(target_arch = "aarch64", target_feature = "neon")
)))]
pub(crate) mod tokens {
    pub use crate::simd::scalar::Scalar;

    /// How many backends this target has.
    pub const BACKENDS: usize = 1;

    /// Compiles a function for each backend of this target.
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __per_backend {
        ($(@tile)? $function:ident $($rest:tt)*) => {
            $crate::__compile_for!([scalar $crate::__private::Scalar] $function $($rest)*)
        };
    }
}
