//! Views between the nodes of a network, and networks for changing lengths.

use kernelsmith::{
    Backend, Dtype, Error, ErrorKind, Network, Plans, Tensor, TensorMut, ValueId, affine, kernel,
    ops,
};

kernel! { fn add(a: f32, b: f32) -> f32 { a + b } }

fn run(network: &Network<'_>, (x, data): (ValueId, &[f32]), y: ValueId) -> Result<Vec<f32>, Error> {
    let mut compiled = network.compile(Backend::ALL)?;
    let mut got = vec![0.0; compiled.shape(y).unwrap().iter().product()];
    compiled.run(&[(x, Tensor::new(data))], &mut [(y, TensorMut::new(&mut got))])?;
    Ok(got)
}

#[test]
fn parts_of_parts_are_written_in_place_and_read_before_the_rest() -> Result<(), Error> {
    let mut network = Network::new();
    let (x, whole) =
        (network.input(Dtype::F32, &[2]), network.value_with_shape(Dtype::F32, &[2, 3]));
    let (ten, y) = (network.constant(&[0.0_f32, 10.0]), network.value(Dtype::F32));
    let ten = network.slice(ten, 0, 1..2, 1);
    let outer = network.parts(whole, -1, &[2, 1]);
    let inner = network.parts(outer[0], 1, &[1, 1]);
    let [first, second, third] =
        [inner[0], inner[1], outer[1]].map(|part| network.reshape(part, &[2]));
    network.node("first", ADD, &[x, x], &[first], &[]);
    network.node("second", ADD, &[first, ten], &[second], &[]);
    network.node("third", ADD, &[first, second], &[third], &[]);
    let tens = network.broadcast(ten, &[2, 3]);
    network.node("all", ADD, &[whole, tens], &[y], &[]);
    network.output(y);
    assert_eq!(run(&network, (x, &[1.0, 2.0]), y)?, [12.0, 22.0, 24.0, 14.0, 24.0, 28.0]);
    Ok(())
}

#[test]
fn no_element_is_written_twice_or_read_before_it_is_written() {
    type Mistake = fn(&mut Network<'_>, ValueId, ValueId) -> [ValueId; 2];
    // Each gives what a last node reads and writes, from an input and a value of 2 elements with no data yet.
    let mistakes: [(Mistake, &str); 7] = [
        (|network, x, _| [x, network.reshape(x, &[2])], "already has its data"),
        (|network, x, y| [x, network.slice(y, 0, 0..2, 1)], "a slice or a broadcast"),
        (|network, x, y| [x, network.parts(y, 0, &[2, 1])[0]], "the parts have 3 positions"),
        (|network, x, y| [x, network.reinterpret(y, Dtype::I32)], "no variant"),
        (|network, x, y| [x, network.affine_view(y, x, x)], "no variant"),
        (
            |network, x, y| {
                let parts = network.parts(y, 0, &[2, 0]);
                network.node("half", ADD, &[x, x], &[parts[0]], &[]);
                [y, network.value(Dtype::F32)]
            },
            "no earlier node writes",
        ),
        (
            |network, x, y| {
                let [parts, others] = [(); 2].map(|()| network.parts(y, 0, &[2, 0]));
                network.node("half", ADD, &[x, x], &[parts[0]], &[]);
                [parts[0], others[0]]
            },
            "already has its data",
        ),
    ];
    for (mistake, cause) in mistakes {
        let mut network = Network::new();
        let (x, y) = (network.input(Dtype::F32, &[2]), network.value_with_shape(Dtype::F32, &[2]));
        let [read, written] = mistake(&mut network, x, y);
        network.node("last", ADD, &[read, read], &[written], &[]);
        let error = network.compile(Backend::ALL).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_computed_scale_must_be_one_number_that_exists_by_then() {
    for (shape, is_written, kind) in
        [(&[2][..], true, ErrorKind::Quantization), (&[], false, ErrorKind::Network)]
    {
        let mut network = Network::new();
        let (codes, zero_point) =
            (network.input(affine(Dtype::U8, 1.0, 0), &[2]), network.input(Dtype::U8, &[]));
        let scale = if is_written {
            network.input(Dtype::F32, shape)
        } else {
            network.value_with_shape(Dtype::F32, shape)
        };
        let (quantized, y) =
            (network.affine_view(codes, scale, zero_point), network.value(Dtype::F32));
        network.node("dequantize", ops::DEQUANTIZE, &[quantized], &[y], &[]);
        assert_eq!(network.compile(Backend::ALL).unwrap_err().kind(), kind);
    }
}

#[test]
fn plans_forget_the_oldest_and_share_an_arena_that_grows() -> Result<(), Error> {
    let (mut plans, mut built) = (Plans::new(2, Backend::ALL), Vec::new());
    for len in [1, 500, 1, 9000, 1, 500] {
        let (compiled, &[x, y]) = plans.get_or_build(&[len], || {
            let mut network = Network::new();
            let (x, [twice, y]) =
                (network.input(Dtype::F32, &[len]), [(); 2].map(|()| network.value(Dtype::F32)));
            network.node("twice", ADD, &[x, x], &[twice], &[]);
            network.node("thrice", ADD, &[twice, x], &[y], &[]);
            network.output(y);
            built.push(len);
            Ok((network, [x, y]))
        })?;
        let mut got = vec![0.0_f32; len];
        compiled.run(
            &[(x, Tensor::new(&vec![len as f32; len]))],
            &mut [(y, TensorMut::new(&mut got))],
        )?;
        assert_eq!(got, vec![3.0 * len as f32; len]);
    }
    assert_eq!(built, [1, 500, 9000, 500]);
    Ok(())
}

#[test]
fn another_encoding_does_not_hide_a_bad_constant() {
    let too_many_axes = ndarray::ArrayD::<f32>::ones(&[1; 9][..]);
    let mut network = Network::new();
    let (constant, y) = (network.constant(&too_many_axes), network.value(Dtype::F32));
    let view = network.reinterpret(constant, Dtype::F32);
    network.node("add", ADD, &[view, view], &[y], &[]);
    assert_eq!(network.compile(Backend::ALL).unwrap_err().kind(), ErrorKind::Shape);
}

#[test]
fn parts_that_meet_inside_a_byte_are_not_written_by_several_threads() -> Result<(), Error> {
    use kernelsmith::{Pool, U4, ViewMut, in_pool};
    use std::cell::Cell;

    kernel! { fn twice(x: f32) -> (u4, u4) { (x, x + 1.0) } }

    struct Counting(Cell<usize>);

    impl Pool for Counting {
        fn max_parts(&self) -> usize {
            2
        }

        fn run(&self, parts: usize, task: &(dyn Fn(usize) + Sync)) {
            self.0.set(self.0.get() + 1);
            (0..parts).for_each(task);
        }
    }

    const LEN: usize = 1 << 19;
    let mut network = Network::new();
    let (x, y) =
        (network.input(Dtype::F32, &[LEN]), network.value_with_shape(Dtype::U4, &[2 * LEN + 2]));
    let parts = network.parts(y, 0, &[1, LEN, LEN, 1]);
    let five = network.constant(&[5.0_f32]);
    network.node("ends", TWICE, &[five], &[parts[0], parts[3]], &[]);
    network.node("middle", TWICE, &[x], &[parts[1], parts[2]], &[]);
    network.output(y);

    let (pool, mut bytes) = (Counting(Cell::new(0)), vec![U4(0); LEN + 1]);
    let output = TensorMut::new(in_pool(&pool, ViewMut::new(&mut bytes, &[2 * LEN + 2])?));
    network
        .compile(Backend::ALL)?
        .run(&[(x, Tensor::new(&vec![1.0_f32; LEN]))], &mut [(y, output)])?;
    assert_eq!([bytes[0], bytes[LEN / 2], bytes[LEN]], [U4(0x15), U4(0x21), U4(0x62)]);
    assert_eq!(pool.0.get(), 0);
    Ok(())
}
