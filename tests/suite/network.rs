//! Building, compiling and running networks.

use kernelsmith::{
    Attribute, Backend, CompiledNetwork, Dtype, Encoding, Error, ErrorKind, InPlace, Network, Pool,
    Tensor, TensorMut, ValueId, View, ViewMut, affine, f16, in_pool, kernel, ops,
    symmetric_per_axis,
};
use serde_json::Value;
use std::cell::Cell;

kernel! {
    fn sum_and_difference(a: f32, b: f32) -> (f32, f32) { (a + b, a - b) }
}

const SCALAR: &[Backend] = &[Backend::Scalar];

/// Adds a node with one output, of inferred shape.
fn apply(network: &mut Network<'_>, kernel: kernelsmith::Kernel, inputs: &[ValueId]) -> ValueId {
    let output = network.value(Dtype::F32);
    network.node(kernel.name(), kernel, inputs, &[output], &[]);
    output
}

fn reshape<'a>(
    network: &mut Network<'a>,
    x: ValueId,
    to: impl Into<Encoding<'a>>,
    shape: &[isize],
) -> ValueId {
    let y = network.value(to);
    network.node("reshape", ops::RESHAPE, &[x], &[y], &[("shape", Attribute::Ints(shape))]);
    y
}

fn run_floats(
    compiled: &mut CompiledNetwork<'_>,
    x: ValueId,
    data: &[f32],
    y: ValueId,
) -> Vec<f32> {
    let mut result = vec![f32::NAN; compiled.shape(y).unwrap().iter().product()];
    compiled.run(&[(x, Tensor::new(data))], &mut [(y, TensorMut::new(&mut result))]).unwrap();
    result
}

fn names<'a>(compiled: &'a CompiledNetwork<'_>) -> Vec<&'a str> {
    compiled.nodes().map(|node| node.name()).collect()
}

/// A tensor of `arm-tests.jsonl`: its encoding, shape and bytes.
fn parse(tensor: &Value) -> (Encoding<'static>, Vec<usize>, Vec<u8>) {
    let (dtype, quant): (Dtype, _) =
        (tensor["dtype"].as_str().unwrap().parse().unwrap(), &tensor["quant"]);
    let integers = |key: &str| tensor[key].as_array().unwrap().iter().map(|v| v.as_i64().unwrap());
    let encoding = quant["scale"][0].as_f64().map_or(dtype.into(), |scale| {
        let codes = affine(dtype, scale as f32, quant["zero_point"][0].as_i64().unwrap() as i32);
        if quant["rounding"] == "half_away" { codes.ties_away() } else { codes }.into()
    });
    let bytes = integers("data").flat_map(|v| v.to_le_bytes().into_iter().take(dtype.bits() / 8));
    (encoding, integers("shape").map(|len| len as usize).collect(), bytes.collect())
}

#[test]
fn arm_nn_quantizes_end_to_end() -> Result<(), Error> {
    let cases = include_str!("../cases/arm-tests.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    let mut dtypes = Vec::new();
    for case in cases.filter(|case: &Value| case["op"] == "quantize") {
        let ((from, shape, data), (to, _, expected)) =
            (parse(&case["inputs"][0]), parse(&case["outputs"][0]));
        dtypes.push(from.storage().dtype());

        let mut network = Network::new();
        let (x, y) = (network.input(from, &shape), network.value(to));
        network.node("quantize", ops::QUANTIZE, &[x], &[y], &[]);
        network.output(y);

        for &preferred in Backend::ALL {
            let mut compiled = network.compile(&[preferred, Backend::Scalar])?;
            let chosen = if preferred.is_available() { preferred } else { Backend::Scalar };
            assert!(
                compiled
                    .nodes()
                    .map(|node| (node.name(), node.backend()))
                    .eq([("quantize", chosen)])
            );
            let mut codes = vec![0; expected.len()];
            let input = View::from_dtype(from.storage().dtype(), &data, &shape)?;
            let output = ViewMut::from_dtype(to.storage().dtype(), &mut codes, &shape)?;
            compiled.run(&[(x, Tensor::new(input))], &mut [(y, TensorMut::new(output))])?;
            assert_eq!(codes, expected, "{} on {chosen}", case["name"]);
        }
    }
    assert!([Dtype::F32, Dtype::F16, Dtype::I8].iter().all(|dtype| dtypes.contains(dtype)));
    Ok(())
}

#[test]
fn a_chain_reuses_two_buffers() {
    let mut network = Network::new();
    let (x, one) = (network.input(Dtype::F32, &[4, 64]), network.constant(&[1.0_f32]));
    let y = (0..10).fold(x, |value, _| apply(&mut network, ops::ADD, &[value, one]));
    network.output(y);
    let mut compiled = network.compile(SCALAR).unwrap();
    assert_eq!((compiled.arena_bytes(), compiled.shape(y)), (2 * 1024, Some(&[4, 64][..])));
    for start in [0.0, 5.0] {
        assert_eq!(run_floats(&mut compiled, x, &[start; 256], y), [start + 10.0; 256]);
    }
}

#[test]
fn a_value_lives_until_its_last_reshape_is_read() {
    let mut network = Network::new();
    let x = network.input(Dtype::F32, &[2, 2]);
    let doubled = apply(&mut network, ops::ADD, &[x, x]);
    let kept = reshape(&mut network, doubled, Dtype::F32, &[-1]);
    let negated = (0..3).fold(x, |value, _| apply(&mut network, ops::NEG, &[value]));
    let flat = reshape(&mut network, negated, Dtype::F32, &[4]);
    let y = apply(&mut network, ops::MUL, &[kept, flat]);
    network.output(y);
    let mut compiled = network.compile(SCALAR).unwrap();
    assert_eq!(run_floats(&mut compiled, x, &[1.0, 2.0, 3.0, 4.0], y), [-2.0, -8.0, -18.0, -32.0]);
}

#[test]
fn reshaping_dense_data_copies_nothing() {
    let mut network = Network::new();
    let x = network.input(Dtype::F32, &[6]);
    let rows = reshape(&mut network, x, Dtype::F32, &[2, 3]);
    let negated = apply(&mut network, ops::NEG, &[rows]);
    let columns = reshape(&mut network, negated, Dtype::F32, &[3, 2]);
    let y = reshape(&mut network, columns, Dtype::F32, &[1, -1]);
    network.output(y);
    let mut compiled = network.compile(SCALAR).unwrap();
    assert_eq!((names(&compiled), compiled.arena_bytes()), (vec!["neg"], 0));
    let padded = View::from(&[9.0_f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0][..]).slice(0, 1..).unwrap();
    let mut result = [0.0_f32; 8];
    let middle = ViewMut::from(&mut result[..]).slice(0, 1..7).unwrap();
    compiled.run(&[(x, Tensor::new(padded))], &mut [(y, TensorMut::new(middle))]).unwrap();
    assert_eq!(result, [0.0, -1.0, -2.0, -3.0, -4.0, -5.0, -6.0, 0.0]);
}

#[test]
fn a_reshape_runs_where_it_must() -> Result<(), Error> {
    let mut network = Network::new();
    let x = network.input(affine(Dtype::U8, 1.0, 0), &[4]);
    let rescaled = reshape(&mut network, x, affine(Dtype::U8, 0.5, 1), &[2, 2]);
    let second = reshape(&mut network, rescaled, affine(Dtype::U8, 0.5, 1), &[4]);
    let transposed =
        network.constant(View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?.permute(&[1, 0])?);
    let flat = reshape(&mut network, transposed, Dtype::F32, &[4]);
    let negated = apply(&mut network, ops::NEG, &[flat]);
    [rescaled, second, negated].into_iter().for_each(|value| network.output(value));
    let mut compiled = network.compile(SCALAR)?;
    assert_eq!(names(&compiled), ["reshape", "reshape", "reshape", "neg"]);

    let (mut a, mut b, mut c) = ([0_u8; 4], [0_u8; 4], [0.0_f32; 4]);
    let mut outputs = [
        (negated, TensorMut::new(&mut c)),
        (rescaled, TensorMut::new(&mut a)),
        (second, TensorMut::new(&mut b)),
    ];
    compiled.run(&[(x, Tensor::new(&[1_u8, 2, 3, 4]))], &mut outputs)?;
    assert_eq!((a, b, c), ([3, 5, 7, 9], [3, 5, 7, 9], [-1.0, -3.0, -2.0, -4.0]));
    Ok(())
}

#[test]
fn nodes_take_shapes_scales_and_several_outputs() {
    let scales = [0.5_f32, 2.0];
    let mut network = Network::new();
    let (x, shape) = (network.input(Dtype::F32, &[2, 1]), network.constant(&[2, 2]));
    let [filled, sum, difference, y] = [(); 4].map(|()| network.value(Dtype::F32));
    let codes = network.value(symmetric_per_axis(Dtype::I8, 0, &scales));
    network.node("fill", ops::FILL, &[shape], &[filled], &[("value", Attribute::Float(1.2))]);
    network.node("both", SUM_AND_DIFFERENCE, &[x, filled], &[sum, difference], &[]);
    let product = apply(&mut network, ops::MUL, &[sum, difference]);
    network.node("quantize", ops::QUANTIZE, &[product], &[codes], &[]);
    network.node("dequantize", ops::DEQUANTIZE, &[codes], &[y], &[]);
    network.output(y);
    let mut compiled = network.compile(SCALAR).unwrap();
    let run = || run_floats(&mut compiled, x, &[2.0, 3.0], y);
    assert_eq!(std::thread::scope(|scope| scope.spawn(run).join().unwrap()), [2.5, 2.5, 8.0, 8.0]);
}

#[test]
fn a_pool_on_an_output_serves_every_node() {
    struct Counting(Cell<usize>);
    impl Pool for Counting {
        fn max_parts(&self) -> usize {
            2
        }
        fn run(&self, parts: usize, task: &(dyn Fn(usize) + Sync)) {
            self.0.set(self.0.get() + 1);
            (0..parts).rev().for_each(task);
        }
    }
    let mut network = Network::new();
    let x = network.input(Dtype::F32, &[1 << 18]);
    let y = (0..3).fold(x, |value, _| apply(&mut network, ops::NEG, &[value]));
    network.output(y);
    let (pool, data, mut result) =
        (Counting(Cell::new(0)), vec![2.0_f32; 1 << 18], vec![0.0_f32; 1 << 18]);
    let mut outputs = [(y, TensorMut::new(in_pool(&pool, &mut result)))];
    network.compile(SCALAR).unwrap().run(&[(x, Tensor::new(&data))], &mut outputs).unwrap();
    assert_eq!(pool.0.get(), 3);
    assert!(result.iter().all(|&y| y == -2.0));
}

#[test]
fn compiling_names_the_node_at_fault() {
    #[track_caller]
    fn refused(kind: ErrorKind, start: &str, build: fn(&mut Network<'static>, ValueId, ValueId)) {
        let mut network = Network::new();
        let (x, y) = (network.input(Dtype::F32, &[2, 0]), network.value(Dtype::F32));
        build(&mut network, x, y);
        let error = network.compile(SCALAR).unwrap_err();
        assert!(error.kind() == kind && error.to_string().starts_with(start), "{error:?}");
    }
    use ErrorKind::{Empty, Overflow, Quantization, Shape, Unsupported};

    refused(Unsupported, "node `n`: quantize: no variant", |n, x, y| {
        n.node("n", ops::QUANTIZE, &[x], &[y], &[])
    });
    refused(ErrorKind::Attribute, "node `n`: softmax: ", |n, x, y| {
        n.node("n", ops::SOFTMAX, &[x], &[y], &[])
    });
    refused(Empty, "node `n`: reduce_max: ", |n, x, y| {
        n.node("n", ops::REDUCE_MAX, &[x], &[y], &[("axis", Attribute::Int(1))]);
    });
    refused(Shape, "node `n`: add: ", |n, x, y| {
        let other = n.constant(&[0.0_f32; 3]);
        n.node("n", ops::ADD, &[x, other], &[y], &[]);
    });
    refused(Shape, "node `n`: reshape: ", |n, x, _| {
        let y = n.value_with_shape(Dtype::F32, &[3]);
        n.node("n", ops::RESHAPE, &[x], &[y], &[]);
    });
    refused(Shape, "node `n`: value 2 gives a shape, so it must be a constant", |n, _, y| {
        let shape = n.input(Dtype::I32, &[2]);
        n.node("n", ops::FILL, &[shape], &[y], &[("value", Attribute::Int(0))]);
    });
    refused(Quantization, "node `n`: quantize: `output`: zero point 300", |n, x, _| {
        let y = n.value(affine(Dtype::U8, 1.0, 300));
        n.node("n", ops::QUANTIZE, &[x], &[y], &[]);
    });
    refused(Overflow, "node `n`: value 1 is too large", |n, _, y| {
        let one = n.constant(&[1.0_f32]);
        let huge = n.broadcast(one, &[usize::MAX / 4]);
        n.node("n", ops::NEG, &[huge], &[y], &[]);
    });
    refused(Overflow, "value 2 is too large", |n, _, y| {
        let huge = n.input(Dtype::F32, &[usize::MAX / 2]);
        n.node("n", ops::NEG, &[huge], &[y], &[]);
    });
    refused(ErrorKind::Network, "node `n`: it reads value 1, which no", |n, _, y| {
        n.node("n", ops::NEG, &[y], &[y], &[])
    });
    refused(ErrorKind::Network, "node `n`: it writes value 0, which already", |n, x, _| {
        n.node("n", ops::NEG, &[x], &[x], &[])
    });
    refused(ErrorKind::Network, "node `n`: it writes value 1, which already", |n, x, y| {
        n.node("n", SUM_AND_DIFFERENCE, &[x, x], &[y, y], &[]);
    });
    refused(ErrorKind::Network, "node `n`: value 2 is not of this network", |n, x, _| {
        let foreign = n.clone().value(Dtype::F32);
        n.node("n", ops::NEG, &[x], &[foreign], &[]);
    });
    refused(ErrorKind::Network, "value 1 is an output, but no node writes it", |n, _, y| {
        n.output(y)
    });
    refused(ErrorKind::Network, "value 0 is an input or a constant", |n, x, _| n.output(x));
    refused(Shape, "value 2: rank 9", |n, _, _| _ = n.input(Dtype::F32, &[1; 9]));
}

#[test]
fn a_bad_run_writes_nothing() -> Result<(), Error> {
    let mut network = Network::new();
    let x = network.input(Dtype::F32, &[2, 2]);
    let first = apply(&mut network, ops::NEG, &[x]);
    let second = apply(&mut network, ops::NEG, &[first]);
    [first, second].into_iter().for_each(|value| network.output(value));
    let missing = Backend::ALL.iter().copied().find(|backend| !backend.is_available());
    let error = network.compile(missing.as_slice()).unwrap_err();
    assert!(error.to_string().starts_with("node `neg`: neg: this CPU runs none"), "{error}");

    let mut compiled = network.compile(SCALAR)?;
    let data = [1.0_f32; 4];
    let mut refused = |inputs: &[(ValueId, Tensor<'_>)], last: Option<TensorMut<'_>>| {
        let mut untouched = [7.0_f32; 4];
        let mut outputs = vec![(first, TensorMut::new(&mut untouched))];
        outputs.extend(last.map(|tensor| (second, tensor)));
        let error = compiled.run(inputs, &mut outputs).unwrap_err();
        assert_eq!(untouched, [7.0; 4]);
        error.to_string()
    };
    let (good, mut y) = ((x, Tensor::new(&data)), [0.0_f32; 4]);
    assert_eq!(refused(&[good], None), "value 2: no tensor is given for it");
    assert_eq!(refused(&[], Some(TensorMut::new(&mut y))), "value 0: no tensor is given for it");
    assert_eq!(refused(&[good, good], None), "value 0: it is given twice");
    assert_eq!(refused(&[(second, good.1)], None), "value 2: it is not an input of this network");
    let mut last = |tensor: TensorMut<'_>| refused(&[good], Some(tensor));
    assert_eq!(last(TensorMut::new(&mut y[..3])), "value 2: its shape is [2, 2], not [3]");
    assert_eq!(
        last(TensorMut::new(&mut [f16::ZERO; 4])),
        "value 2: it takes bare f32 elements, not f16"
    );
    assert_eq!(
        last(TensorMut::new(affine(&mut y, 1.0, 0))),
        "value 2: it takes bare f32 elements, not affine<f32>"
    );
    assert_eq!(
        last(TensorMut::new(ViewMut::from(&mut y[..]).reverse(0)?)),
        "value 2: its tensor must be dense"
    );
    assert_eq!(
        last(TensorMut::new(InPlace::from(&mut y[..]))),
        "value 2: a network does not run in place"
    );
    Ok(())
}

#[test]
fn packed_weights_are_a_constant() -> Result<(), Error> {
    let packed = kernelsmith::Packed::new(View::new(&[1.0_f32, 2.0, 3.0, -4.0], &[2, 2])?, 1)?;
    let mut network = Network::new();
    let x = network.input(Dtype::F32, &[1, 2]);
    let (weights, bias) = (network.constant(&packed), network.constant(&[0.5_f32; 2]));
    let y = apply(&mut network, ops::LINEAR, &[x, weights, bias]);
    network.output(y);
    assert_eq!(run_floats(&mut network.compile(SCALAR)?, x, &[10.0, 1.0], y), [12.5, 26.5]);

    reshape(&mut network, weights, Dtype::F32, &[4]);
    assert_eq!(network.compile(SCALAR).unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}

#[test]
fn an_id_of_another_network_is_refused() {
    let build = || {
        let mut network = Network::new();
        let x = network.input(Dtype::F32, &[1]);
        let y = apply(&mut network, ops::NEG, &[x]);
        network.output(y);
        (network, x, y)
    };
    let ((mut network, x, y), (_, foreign, _)) = (build(), build());
    let mut compiled = network.clone().compile(SCALAR).unwrap();
    assert_eq!(run_floats(&mut compiled, x, &[2.0], y), [-2.0]);
    assert_eq!(compiled.shape(foreign), None);
    let run = compiled
        .run(&[(foreign, Tensor::new(&[2.0_f32]))], &mut [(y, TensorMut::new(&mut [0.0_f32]))]);
    assert_eq!(run.unwrap_err().kind(), ErrorKind::Network);

    let mut twin = network.clone();
    let of_twin = twin.input(Dtype::F32, &[1]);
    network.input(Dtype::F32, &[1]);
    apply(&mut network, ops::NEG, &[of_twin]);
    assert_eq!(network.compile(SCALAR).unwrap_err().kind(), ErrorKind::Network);
}

#[test]
fn a_long_chain_takes_two_buffers() {
    let mut network = Network::new();
    let x = network.input(Dtype::F32, &[16]);
    let y = (0..40_001).fold(x, |value, _| apply(&mut network, ops::NEG, &[value]));
    network.output(y);
    let mut compiled = network.compile(SCALAR).unwrap();
    assert_eq!(compiled.arena_bytes(), 128);
    assert_eq!(run_floats(&mut compiled, x, &[3.0; 16], y), [-3.0; 16]);
}

#[test]
fn a_network_chains_a_scan_and_a_selection() -> Result<(), Error> {
    let mut network = Network::new();
    let x = network.input(Dtype::F32, &[5]);
    let (sums, best, places) =
        (network.value(Dtype::F32), network.value(Dtype::F32), network.value(Dtype::I32));
    network.node("sums", ops::CUMSUM, &[x], &[sums], &[("axis", Attribute::Int(0))]);
    network.node("best", ops::TOP_K, &[sums], &[best, places], &[("k", Attribute::Int(2))]);
    network.output(best);
    network.output(places);
    let (mut values, mut positions) = ([0.0_f32; 2], [0; 2]);
    network.compile(SCALAR)?.run(
        &[(x, Tensor::new(&[1.0_f32, 4.0, -3.0, 5.0, -9.0]))],
        &mut [(best, TensorMut::new(&mut values)), (places, TensorMut::new(&mut positions))],
    )?;
    assert_eq!((values, positions), ([7.0, 5.0], [3, 1]));
    Ok(())
}
