//! The choice of backend. A process makes it once, so these tests start processes.
//!
//! `.ci/run` also runs them on emulated CPUs. It then sets `KERNELSMITH_TEST_BACKENDS` to the
//! backends that the CPU must be found to have, and `KERNELSMITH_TEST_RUNNER` to the emulator.

use kernelsmith::{Backend, ErrorKind, affine, on_backend, ops};
use std::{env, process::Command};

fn missing() -> impl Iterator<Item = Backend> {
    Backend::ALL.iter().copied().filter(|backend| !backend.is_available())
}

/// What the standard library finds, which does not share the runtime's detection.
fn detected() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! has {
            ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
        }
        if has!("avx2" "fma" "f16c") {
            let wide = has!("avx512f" "avx512bw" "avx512dq" "avx512vl");
            return if wide { "scalar avx2 avx512" } else { "scalar avx2" };
        }
    }
    if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
        "scalar neon"
    } else if cfg!(target_feature = "simd128") {
        "scalar simd128"
    } else {
        "scalar"
    }
}

#[test]
fn the_cpus_backends_are_found() {
    let mut found: Vec<_> = Backend::available().map(Backend::name).collect();
    found.reverse();
    let expected = env::var("KERNELSMITH_TEST_BACKENDS").unwrap_or(detected().into());
    assert_eq!(found.join(" "), expected);
}

#[test]
fn a_call_runs_on_each_available_backend_and_refuses_the_others() {
    let quantize = |backend| {
        let mut y = [0_u8; 100];
        (
            ops::quantize(&[63.5_f32; 100], on_backend(backend, affine(&mut y, 0.5, 127)))
                .map_err(|error| error.kind()),
            y,
        )
    };
    Backend::available().for_each(|backend| assert_eq!(quantize(backend), (Ok(()), [254; 100])));
    missing()
        .for_each(|backend| assert_eq!(quantize(backend), (Err(ErrorKind::Backend), [0; 100])));
}

/// Runs this test again with `KERNELSMITH_BACKEND` set, and there checks a call's outcome.
#[test]
#[cfg_attr(target_family = "wasm", ignore = "it starts processes")]
fn the_environment_overrides_the_default() {
    const OUTCOME: &str = "KERNELSMITH_TEST_OUTCOME";
    if let Ok(expected) = env::var(OUTCOME) {
        let call = ops::cast(&[1.5_f32; 100], &mut [0_u8; 100]);
        let outcome = call
            .map_or_else(|error| error.to_string(), |()| Backend::selected().unwrap().to_string());
        return assert_eq!(outcome, expected);
    }
    let check = |value: &str, outcome: &str| {
        let runner = env::var("KERNELSMITH_TEST_RUNNER").unwrap_or_default();
        let mut words =
            runner.split_whitespace().map(Into::into).chain([env::current_exe().unwrap()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(["--exact", "the_environment_overrides_the_default"]);
        let output =
            command.env("KERNELSMITH_BACKEND", value).env(OUTCOME, outcome).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && text.contains("1 passed"),
            "with `{value}`: {}\n{text}",
            output.status
        );
    };
    check("", Backend::available().next().unwrap().name());
    Backend::available().for_each(|backend| check(backend.name(), backend.name()));
    for backend in missing() {
        check(
            backend.name(),
            &format!("KERNELSMITH_BACKEND: this CPU cannot run the {backend} backend"),
        );
    }
    check("sse", "KERNELSMITH_BACKEND: a backend is scalar, avx2, avx512 or neon, not `sse`");
}
