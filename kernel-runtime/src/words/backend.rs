//! Which instruction sets this CPU can run.

use super::Error;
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
            FOUND.store(detect().iter().fold(0, |set, &b| set | 1 << b as u8), Relaxed);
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
    fn remembered() -> Option<Self> {
        [Self::Scalar, Self::Avx2, Self::Avx512, Self::Neon]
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
        } else {
            usize::from(self.0 != Backend::Scalar)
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
            error!(Backend, "a backend is scalar, avx2, avx512 or neon")
                .adding(format_args!(", not `{name}`"))
        })
    }
}

/// The backends that this CPU runs. `with_features!` lists what each needs.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
fn detect() -> &'static [Backend] {
    #[cfg(feature = "std")]
    let (has_avx2, has_avx512) = {
        macro_rules! has {
            ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
        }
        (
            has!("avx2" "fma" "f16c"),
            has!("avx512f" "avx512bw" "avx512dq" "avx512vl" "avx512vbmi" "avx512vnni"),
        )
    };
    #[cfg(not(feature = "std"))]
    let (has_avx2, has_avx512) = ask_cpuid();
    &[Backend::Scalar, Backend::Avx2, Backend::Avx512]
        [..1 + usize::from(has_avx2) + usize::from(has_avx2 && has_avx512)]
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2", any(test, not(feature = "std"))))]
fn ask_cpuid() -> (bool, bool) {
    use core::arch::x86_64::{__cpuid_count, _xgetbv};
    if cfg!(any(target_env = "sgx", miri)) {
        return (false, false);
    }
    let has = |register: u32, bits: &[u32]| bits.iter().all(|bit| register >> bit & 1 == 1);
    #[allow(unused_unsafe, reason = "safe in newer versions of Rust")]
    // SAFETY: every x86-64 CPU has the instruction.
    let [leaves, basic, extended] = [0, 1, 7].map(|leaf| unsafe { __cpuid_count(leaf, 0) });
    let (sse3, ssse3, fma, sse4_1, sse4_2, xsave, osxsave, avx, f16c) =
        (0, 9, 12, 19, 20, 26, 27, 28, 29);
    if leaves.eax < 7
        || !has(basic.ecx, &[sse3, ssse3, fma, sse4_1, sse4_2, xsave, osxsave, avx, f16c])
    {
        return (false, false);
    }
    // SAFETY: OSXSAVE says that the instruction is enabled.
    let saved_by_system = unsafe { _xgetbv(0) } as u32;
    let (avx2, f, dq, bw, vl, vbmi, vnni) = (5, 16, 17, 30, 31, 1, 11);
    (
        has(saved_by_system, &[1, 2]) && has(extended.ebx, &[avx2]),
        has(saved_by_system, &[5, 6, 7])
            && has(extended.ebx, &[f, dq, bw, vl])
            && has(extended.ecx, &[vbmi, vnni]),
    )
}

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
fn detect() -> &'static [Backend] {
    let has_neon = cfg!(all(target_arch = "aarch64", target_feature = "neon"));
    &[Backend::Scalar, Backend::Neon][..1 + usize::from(has_neon)]
}

#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
#[test]
fn detection_without_std_agrees_with_std() {
    let (has_avx2, has_avx512) = ask_cpuid();
    assert_eq!(has_avx2, Backend::Avx2.is_available());
    assert_eq!(has_avx2 && has_avx512, Backend::Avx512.is_available());
}
