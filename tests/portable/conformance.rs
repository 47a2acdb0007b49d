//! The cases in `tests/cases`, on every backend: against their expected values and each other.

#[path = "../../examples/support/cases.rs"]
mod cases;

use kernelsmith::{Backend, Dtype, Registry, formats, ops};
use serde_json::{Value, json};

/// The number that an element of `data` stands for, worked out without the library.
fn decode(dtype: Dtype, element: &Value) -> f64 {
    let code = cases::operand::bits(element).unwrap();
    // The bits of the mantissa, the largest finite code, and whether the next is infinity.
    let (mantissa, top, has_infinity) = match dtype {
        Dtype::F64 => return f64::from_bits(code),
        Dtype::F32 => return f32::from_bits(code as u32).into(),
        Dtype::F16 => (10, 0x7bff, true),
        Dtype::Bf16 => (7, 0x7f7f, true),
        Dtype::F8E4M3 => (3, 0x7e, false),
        Dtype::F8E5M2 => (2, 0x7b, true),
        Dtype::F4E2M1 => (1, 0x7, false),
        _ => return code.cast_signed() as f64,
    };
    let (code, sign) = (code as i32, dtype.bits() as i32 - 1);
    let (magnitude, bias) = (code & !(1 << sign), (1 << (sign - mantissa - 1)) - 1);
    let exponent = (magnitude >> mantissa).max(1);
    let significand = magnitude - ((exponent - 1) << mantissa);
    let value = match magnitude - top {
        ..=0 => f64::from(significand) * 2_f64.powi(exponent - bias - mantissa),
        1 if has_infinity => f64::INFINITY,
        _ => f64::NAN,
    };
    if code >> sign == 1 { -value } else { value }
}

fn compare(dtype: Dtype, got: &Value, want: &Value, tolerance: &Value) -> Result<(), String> {
    let (got, want) = (got["data"].as_array().unwrap(), want["data"].as_array().unwrap());
    if got.len() != want.len() {
        return Err(format!("{} elements, not {}", got.len(), want.len()));
    }
    let allowed = |key: &str| tolerance[key].as_f64().unwrap_or(0.0);
    for (i, (got, want)) in got.iter().zip(want).enumerate().filter(|(_, (a, b))| a != b) {
        let (got, want) = (decode(dtype, got), decode(dtype, want));
        let room = allowed("codes") + allowed("abs") + allowed("rel") * want.abs();
        let is_near = !tolerance.is_null() && want.is_finite() && (got - want).abs() <= room;
        if !(is_near || got.is_nan() && want.is_nan()) {
            return Err(format!("element {i} is {got:?}, not {want:?}"));
        }
    }
    Ok(())
}

fn parameters(tensor: &Value) -> (Option<f32>, &Value) {
    let quant = &tensor["quant"];
    (quant["scale"][0].as_f64().map(|scale| scale as f32), &quant["zero_point"])
}

fn check(registry: &Registry, case: &Value) -> Result<(), String> {
    let want = &case["outputs"][0];
    let name = want["dtype"].as_str().unwrap();
    let dtype = formats::find(name).map_or_else(|| name.parse().unwrap(), |_| Dtype::U8);
    let mut question = case.clone();
    question["outputs"][0].as_object_mut().unwrap().remove("data");
    let mut first = None;
    Backend::available().try_for_each(|backend| {
        let answer = cases::answer(registry, backend, cases::Task::Run, &question).unwrap();
        let got = &answer["outputs"][0];
        let verdict = if case["error"] == true {
            answer.get("error").map(drop).ok_or(format!("a bad call gave {answer}"))
        } else if got.is_null() {
            Err(answer.to_string())
        } else if got.get("quant").is_some() && parameters(got) != parameters(want) {
            Err(format!("the parameters are {}, not {}", got["quant"], want["quant"]))
        } else {
            compare(dtype, got, want, &case["tolerance"]).and_then(|()| {
                compare(dtype, got, first.get_or_insert_with(|| got.clone()), &Value::Null)
                    .map_err(|difference| format!("backends disagree: {difference}"))
            })
        };
        verdict.map_err(|fault| format!("{} on {backend}: {fault}", case["name"]))
    })
}

macro_rules! files {
    ($($test:ident: $file:literal has $count:literal,)*) => {$(
        #[test]
        fn $test() {
            let (registry, lines) = (ops::registry(), include_str!(concat!("../cases/", $file)).lines());
            assert_eq!(lines.clone().count(), $count);
            let cases = lines.map(|line| serde_json::from_str(line).unwrap());
            let faults: Vec<_> = cases.filter_map(|case| check(&registry, &case).err()).collect();
            assert!(faults.is_empty(), "{} cases fail:\n{}", faults.len(), faults.join("\n"));
        }
    )*};
}

files! {
    arm_test_vectors: "arm-tests.jsonl" has 20,
    arm_nn: "armnn.jsonl" has 348,
    attention: "attention.jsonl" has 60,
    corners: "corners.jsonl" has 7,
    elementwise: "elementwise.jsonl" has 76,
    gguf: "gguf.jsonl" has 92,
    indexing: "indexing.jsonl" has 84,
    windows: "windows.jsonl" has 211,
    faults_of_other_libraries: "faults.jsonl" has 21,
    faults_at_extremes: "more-faults.jsonl" has 5,
    ml_dtypes: "ml_dtypes.jsonl" has 265,
    onnx_runtime: "onnxruntime.jsonl" has 370,
    pytorch: "torch.jsonl" has 94,
}

#[test]
fn a_wrong_expectation_is_caught() {
    let verdict = |expected: u16, tolerance: Value| {
        let case = json!({
            "name": "two", "op": "cast", "attrs": {}, "tolerance": tolerance,
            "inputs": [{ "dtype": "i8", "shape": [1], "data": [-2] }],
            "outputs": [{ "dtype": "f16", "shape": [1], "data": [expected] }],
        });
        check(&ops::registry(), &case)
    };
    assert_eq!(verdict(0xc000, Value::Null), Ok(()));
    assert_eq!(verdict(0xc001, json!({ "abs": 0.0, "rel": 1e-3 })), Ok(()));
    assert!(verdict(0xc002, json!({ "abs": 0.0, "rel": 1e-3 })).is_err());
    let fault = verdict(0xc001, Value::Null).unwrap_err();
    assert!(fault.ends_with("element 0 is -2.0, not -2.001953125"), "{fault}");
}

#[test]
fn a_gather_from_blocks_can_be_timed() {
    let case = json!({
        "name": "rows", "op": "gather", "attrs": { "axis": 0 },
        "inputs": [{ "dtype": "q4_0", "shape": [9, 32] }, { "dtype": "i32", "shape": [4] }],
        "outputs": [{ "dtype": "f32", "shape": [4, 32] }],
    });
    let answer =
        cases::answer(&ops::registry(), Backend::Scalar, cases::Task::Time, &case).unwrap();
    assert!(answer["ns"].as_f64().is_some_and(|ns| ns > 0.0), "{answer}");
}
