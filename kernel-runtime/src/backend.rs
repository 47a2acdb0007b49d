//! Which instruction sets this CPU can run, and functions compiled once for each.

use crate::Error;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use core::{fmt, str::FromStr};

/// An instruction set that kernels are compiled for. All of them give the same bits.
///
/// ```
/// use kernelsmith::Backend;
///
/// assert_eq!("scalar".parse::<Backend>()?, Backend::Scalar);
/// assert!(Backend::available().any(|backend| backend == Backend::Scalar));
/// println!("calls run on {}", Backend::selected()?);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Any CPU.
    Scalar,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// x86-64 with AVX-512 F, BW, DQ, VL, VBMI and VNNI.
    Avx512,
    /// AArch64.
    Neon,
}

static SELECTED: AtomicU8 = AtomicU8::new(u8::MAX);

impl Backend {
    /// Every backend, whether or not this CPU runs it, in order of preference: the fastest first.
    pub const ALL: &'static [Self] = &[Self::Avx512, Self::Avx2, Self::Neon, Self::Scalar];

    /// The name that `KERNELSMITH_BACKEND` and `parse` take.
    #[must_use]
    pub const fn name(self) -> &'static str {
        ["scalar", "avx2", "avx512", "neon"][self as usize]
    }

    /// Whether this CPU can run the backend.
    #[must_use]
    pub fn is_available(self) -> bool {
        static FOUND: AtomicU8 = AtomicU8::new(0);
        if FOUND.load(Relaxed) == 0 {
            FOUND.store(tokens::detect().iter().fold(0, |set, &b| set | 1 << b as u8), Relaxed);
        }
        FOUND.load(Relaxed) >> self as u8 & 1 == 1
    }

    /// The backends that this CPU can run, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> + Clone {
        Self::ALL.iter().copied().filter(|backend| backend.is_available())
    }

    /// The backend of calls that name none: the one in `KERNELSMITH_BACKEND`, else the fastest.
    ///
    /// # Errors
    /// If the variable names no backend, or one that this CPU cannot run.
    #[inline]
    pub fn selected() -> Result<Self, Error> {
        let select = || Self::select().inspect(|&backend| SELECTED.store(backend as u8, Relaxed));
        Self::remembered().map_or_else(select, Ok)
    }

    /// What [`selected`](Self::selected) gave, if it has succeeded.
    #[inline]
    pub(crate) fn remembered() -> Option<Self> {
        let selected = SELECTED.load(Relaxed);
        Self::ALL.iter().copied().find(|&backend| backend as u8 == selected)
    }

    #[cold]
    fn select() -> Result<Self, Error> {
        #[cfg(feature = "std")]
        if let Some(name) = std::env::var_os("KERNELSMITH_BACKEND").filter(|name| !name.is_empty())
        {
            let named = name.to_string_lossy().parse().and_then(Self::required);
            return named.map_err(|error| error.within(format_args!("KERNELSMITH_BACKEND")));
        }
        Ok(Self::available().next().unwrap_or(Self::Scalar))
    }

    pub(crate) fn required(self) -> Result<Self, Error> {
        ensure!(self.is_available(), Backend, "this CPU cannot run the {} backend", self);
        Ok(self)
    }

    /// The place of an available backend in what `per_backend!` gives.
    pub(crate) fn slot(self) -> usize {
        [0, 1, 2, 1][self as usize]
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().copied().find(|backend| backend.name() == name);
        found.ok_or_else(|| {
            error!(Backend, "a backend is scalar, avx2, avx512 or neon")
                .adding(format_args!(", not `{name}`"))
        })
    }
}

/// Lets a function use the instructions of the backend of this name. `detect` checks for each.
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
                unsafe { $function::<$token $(, $type)*>(<$token as $crate::__private::Simd>::assume(), $($argument),*) }
            }
        }
        $name
    }};
}

/// One stage of one variant, for each backend.
#[doc(hidden)]
#[macro_export]
macro_rules! __tiles {
    ($function:ident $types:tt) => {
        $crate::__per_backend!(@tile $function $types (ports: &[$crate::__private::Port], rows: usize, chunks: usize))
    };
}

/// Defines `unsafe fn $name(backend, ..)`, which runs `$function` compiled for that backend.
macro_rules! dispatch {
    ($(#[$meta:meta])* $visibility:vis unsafe fn $name:ident($($argument:ident: $type:ty),* $(,)?) = $function:ident $types:tt;) => {
        $(#[$meta])*
        $visibility unsafe fn $name(backend: $crate::Backend, $($argument: $type),*) {
            #[allow(clippy::type_complexity)]
            static COMPILED: [unsafe fn($($type),*); $crate::backend::tokens::BACKENDS] =
                $crate::__private::per_backend!($function $types ($($argument: $type),*));
            // SAFETY: the caller has checked for the backend, and meets the function's contract.
            unsafe { COMPILED[backend.slot()]($($argument),*) }
        }
    };
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(crate) mod tokens {
    use super::Backend;
    use crate::simd::twice::Twice;
    pub use crate::simd::{avx2::Avx2, avx512::Avx512, scalar::Scalar};
    use core::arch::x86_64::{__cpuid_count, _xgetbv};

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

    /// Asks the CPU directly, which works without `std`.
    pub(super) fn detect() -> &'static [Backend] {
        let has = |register: u32, bits: &[u32]| bits.iter().all(|bit| register >> bit & 1 == 1);
        #[allow(unused_unsafe, reason = "safe in newer versions of Rust")]
        // SAFETY: every x86-64 CPU has the instruction.
        let [leaves, basic, extended] = [0, 1, 7].map(|leaf| unsafe { __cpuid_count(leaf, 0) });
        let (sse3, ssse3, fma, sse4_1, sse4_2, xsave, osxsave, avx, f16c) =
            (0, 9, 12, 19, 20, 26, 27, 28, 29);
        if leaves.eax < 7
            || !has(basic.ecx, &[sse3, ssse3, fma, sse4_1, sse4_2, xsave, osxsave, avx, f16c])
        {
            return &[Backend::Scalar];
        }
        // SAFETY: OSXSAVE says that the instruction is enabled.
        let saved_by_system = unsafe { _xgetbv(0) } as u32;
        let (avx2, f, dq, bw, vl, vbmi, vnni) = (5, 16, 17, 30, 31, 1, 11);
        if !has(saved_by_system, &[1, 2]) || !has(extended.ebx, &[avx2]) {
            &[Backend::Scalar]
        } else if has(saved_by_system, &[5, 6, 7])
            && has(extended.ebx, &[f, dq, bw, vl])
            && has(extended.ecx, &[vbmi, vnni])
        {
            &[Backend::Scalar, Backend::Avx2, Backend::Avx512]
        } else {
            &[Backend::Scalar, Backend::Avx2]
        }
    }
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
pub(crate) mod tokens {
    use super::Backend;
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

    pub(super) fn detect() -> &'static [Backend] {
        &[Backend::Scalar, Backend::Neon]
    }

    /// Whether `Neon<true>` may be used.
    pub(crate) fn has_sdot() -> bool {
        #[cfg(feature = "std")]
        return std::arch::is_aarch64_feature_detected!("dotprod");
        #[cfg(not(feature = "std"))]
        return cfg!(target_feature = "dotprod");
    }
}

#[cfg(not(any(
    all(target_arch = "x86_64", target_feature = "sse2"),
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little")
)))]
pub(crate) mod tokens {
    use super::Backend;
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

    pub(super) fn detect() -> &'static [Backend] {
        &[Backend::Scalar]
    }
}
