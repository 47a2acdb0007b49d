//! Finds out, once, what this CPU has. `with_features!` lists what each backend needs.

use super::Backend;
use core::sync::atomic::{AtomicU16, Ordering::Relaxed};

/// Instructions that a backend does without, and that some of its routines use where they can.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "each target has only some")]
pub(crate) enum Extension {
    // The first eight bits are those of the backends.
    AvxVnni = 1 << 8,
    Avx512Vnni = 1 << 9,
    Vbmi = 1 << 10,
    /// A `relaxed_madd` of WebAssembly that rounds once.
    FusedMadd = 1 << 11,
}

const fn bit(backend: Backend, is_present: bool) -> u16 {
    (is_present as u16) << backend as u16
}

#[inline]
fn found() -> u16 {
    static FOUND: AtomicU16 = AtomicU16::new(0);
    if FOUND.load(Relaxed) == 0 {
        FOUND.store(bit(Backend::Scalar, true) | detect(), Relaxed);
    }
    FOUND.load(Relaxed)
}

pub(super) fn runs(backend: Backend) -> bool {
    found() & bit(backend, true) != 0
}

/// Whether this CPU has an extension, and the backend that it extends.
#[inline]
pub(crate) fn has(extension: Extension) -> bool {
    found() & extension as u16 != 0
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
fn detect() -> u16 {
    #[cfg(feature = "std")]
    return usable(ask_std());
    #[cfg(not(feature = "std"))]
    usable(ask_cpuid())
}

/// The bits of the x86 features that are present with all that they build on.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
fn usable([avx2, avx512, avx_vnni, avx512_vnni, vbmi]: [bool; 5]) -> u16 {
    let avx512 = avx2 && avx512;
    let extension =
        |extension: Extension, is_present: bool| extension as u16 * u16::from(is_present);
    bit(Backend::Avx2, avx2)
        | bit(Backend::Avx512, avx512)
        | extension(Extension::AvxVnni, avx2 && avx_vnni)
        | extension(Extension::Avx512Vnni, avx512 && avx512_vnni)
        | extension(Extension::Vbmi, avx512 && vbmi)
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2", feature = "std"))]
fn ask_std() -> [bool; 5] {
    macro_rules! has {
        ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
    }
    [
        has!("avx2" "fma" "f16c"),
        has!("avx512f" "avx512bw" "avx512dq" "avx512vl"),
        has!("avxvnni"),
        has!("avx512vnni"),
        has!("avx512vbmi"),
    ]
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2", any(test, not(feature = "std"))))]
fn ask_cpuid() -> [bool; 5] {
    use core::arch::x86_64::{__cpuid_count, _xgetbv};
    if cfg!(any(target_env = "sgx", miri)) {
        return [false; 5];
    }
    let has = |register: u32, bits: &[u32]| bits.iter().all(|bit| register >> bit & 1 == 1);
    #[allow(unused_unsafe, reason = "safe in newer versions of Rust")]
    // SAFETY: every x86-64 CPU has the instruction.
    let [leaves, basic, extended, further] =
        [(0, 0), (1, 0), (7, 0), (7, 1)].map(|(leaf, part)| unsafe { __cpuid_count(leaf, part) });
    let (sse3, ssse3, fma, sse4_1, sse4_2, xsave, osxsave, avx, f16c) =
        (0, 9, 12, 19, 20, 26, 27, 28, 29);
    if leaves.eax < 7
        || !has(basic.ecx, &[sse3, ssse3, fma, sse4_1, sse4_2, xsave, osxsave, avx, f16c])
    {
        return [false; 5];
    }
    // SAFETY: OSXSAVE says that the instruction is enabled.
    let saved_by_system = unsafe { _xgetbv(0) } as u32;
    let (avx2, f, dq, bw, vl, vbmi, vnni, avx_vnni) = (5, 16, 17, 30, 31, 1, 11, 4);
    [
        has(saved_by_system, &[1, 2]) && has(extended.ebx, &[avx2]),
        has(saved_by_system, &[5, 6, 7]) && has(extended.ebx, &[f, dq, bw, vl]),
        extended.eax >= 1 && has(further.eax, &[avx_vnni]),
        has(extended.ecx, &[vnni]),
        has(extended.ecx, &[vbmi]),
    ]
}

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
fn detect() -> u16 {
    let backends = bit(Backend::Neon, cfg!(all(target_arch = "aarch64", target_feature = "neon")))
        | bit(Backend::Simd128, cfg!(target_feature = "simd128"));
    #[cfg(target_feature = "relaxed-simd")]
    if madd_is_fused() {
        return backends | Extension::FusedMadd as u16;
    }
    backends
}

/// `(1 + e)(1 - e) - 1` is 0 if the product is rounded first. An engine must keep to one way.
#[cfg(target_feature = "relaxed-simd")]
fn madd_is_fused() -> bool {
    use core::arch::wasm32::*;
    let (narrow, wide) = core::hint::black_box((f32::EPSILON, f64::EPSILON));
    let singles =
        f32x4_relaxed_madd(f32x4_splat(1.0 + narrow), f32x4_splat(1.0 - narrow), f32x4_splat(-1.0));
    let doubles =
        f64x2_relaxed_madd(f64x2_splat(1.0 + wide), f64x2_splat(1.0 - wide), f64x2_splat(-1.0));
    f32x4_extract_lane::<0>(singles) == -narrow * narrow
        && f64x2_extract_lane::<0>(doubles) == -wide * wide
}

#[cfg(all(test, feature = "std", target_os = "linux", target_arch = "x86_64"))]
#[test]
fn detection_without_std_agrees_with_std() {
    assert_eq!(usable(ask_cpuid()), usable(ask_std()));
}
