//! The instruction sets that kernels are compiled for, and the choice among them.

use super::Error;
use super::cpu::{self, Extension};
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
    /// x86-64 with AVX-512 F, BW, DQ and VL. It uses VBMI and VNNI if the CPU has them.
    Avx512,
    /// AArch64.
    Neon,
    /// WebAssembly that is built with the target feature `simd128`.
    Simd128,
}

static SELECTED: AtomicU8 = AtomicU8::new(u8::MAX);

impl Backend {
    /// Every backend, whether or not this CPU runs it, in order of preference: the fastest first.
    pub const ALL: &'static [Self] =
        &[Self::Avx512, Self::Avx2, Self::Neon, Self::Simd128, Self::Scalar];

    /// The name that `KERNELSMITH_BACKEND` and `parse` take.
    #[must_use]
    pub const fn name(self) -> &'static str {
        ["scalar", "avx2", "avx512", "neon", "simd128"][self as usize]
    }

    /// Whether this CPU can run the backend.
    #[must_use]
    pub fn is_available(self) -> bool {
        cpu::runs(self)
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
    fn remembered() -> Option<Self> {
        [Self::Scalar, Self::Avx2, Self::Avx512, Self::Neon, Self::Simd128]
            .get(usize::from(SELECTED.load(Relaxed)))
            .copied()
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
}

/// A backend that this CPU is known to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cpu(Backend);

impl Cpu {
    /// The backend that a call names, or else the selected one.
    #[inline]
    pub(crate) fn choose(named: Option<Backend>) -> Result<Self, Error> {
        named.map_or_else(Backend::selected, Backend::required).map(Self)
    }

    /// As [`choose`](Self::choose), if that would succeed at once.
    #[inline(always)]
    pub(crate) fn at_hand(named: Option<Backend>) -> Option<Self> {
        named
            .map_or_else(Backend::remembered, |named| named.is_available().then_some(named))
            .map(Self)
    }

    pub(crate) fn backend(self) -> Backend {
        self.0
    }

    /// Its place in an array with an item for each backend of the target.
    #[inline(always)]
    pub(crate) fn slot(self) -> usize {
        if cfg!(target_arch = "x86_64") {
            self.0 as usize
        } else if self.0 == Backend::Scalar {
            0
        } else {
            1 + usize::from(cfg!(target_feature = "relaxed-simd") && cpu::has(Extension::FusedMadd))
        }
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
            let names = if cfg!(target_family = "wasm") {
                &"scalar or simd128"
            } else {
                &"scalar, avx2, avx512 or neon"
            };
            error!(Backend, "a backend is {}", names).adding(format_args!(", not `{name}`"))
        })
    }
}
