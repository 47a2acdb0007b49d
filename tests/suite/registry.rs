//! Finding kernels by name, and asking what they support.

use kernelsmith::{Backend, Dtype, ErrorKind, Granularity, Registry, Storage, kernel, ops};

kernel! {
    fn square(x: f32) -> f32 { x * x }
    fn floor(x: f32) -> f32 { x }
}

#[test]
fn it_holds_the_library_and_the_users_kernels() {
    let mut registry = ops::registry();
    registry.register(SQUARE).unwrap();
    assert_eq!(registry.iter().len(), ops::all().count() + 1);
    assert!(registry.iter().map(|kernel| kernel.name()).is_sorted());
    for kernel in ops::all().chain([SQUARE]) {
        assert_eq!(registry.find(kernel.name()).unwrap().signature(), kernel.signature());
    }
}

#[test]
fn a_users_kernel_replaces_an_op_but_not_another_of_the_users() {
    let mut registry = ops::registry();
    registry.register(FLOOR).unwrap();
    let error = registry.register(ops::FLOOR).unwrap_err();
    assert_eq!(error.to_string(), "a kernel named `floor` is already registered");
    assert_eq!(registry.find("floor").unwrap().signature(), FLOOR.signature());
}

#[test]
fn an_unknown_name_gets_the_nearest() {
    for (name, nearest) in [("quantise", "quantize"), ("LayerNorm", "layer_norm"), ("gélu", "gelu")]
    {
        let error = ops::registry().find(name).unwrap_err();
        let start = format!("no kernel is named `{name}`. The nearest: {nearest}, ");
        assert!(
            error.kind() == ErrorKind::Name && error.to_string().starts_with(&start),
            "{error}"
        );
    }
    let error = Registry::new().find("add").unwrap_err();
    assert_eq!(error.to_string(), "no kernel is named `add`: the registry is empty");
}

#[test]
fn support_is_known_without_data() {
    let (floats, codes) =
        ([Dtype::F32.into()], [Storage::affine(Dtype::U8, Granularity::PerTensor)]);
    let missing = *Backend::ALL.iter().find(|backend| !backend.is_available()).unwrap();
    let found = ops::QUANTIZE.supports(&floats, &codes, &[missing, Backend::Scalar]);
    assert_eq!(found.unwrap(), Backend::Scalar);
    let error = ops::QUANTIZE.supports(&floats, &codes, &[missing]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Backend);
    let error = SQUARE.supports(&floats, &codes, Backend::ALL).unwrap_err();
    assert!(error.to_string().ends_with("The nearest: (f32) -> f32"), "{error}");
}
