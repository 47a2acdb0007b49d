//! A small classifier as a `Network`: camera pixels in, class probabilities out.
//!
//! ```sh
//! cargo run --release --features activation,matmul,normalize --example network
//! ```

use kernelsmith::{
    Attribute, Backend, Dtype, Error, Network, Tensor, TensorMut, View, affine, kernel, ops,
    symmetric_per_axis,
};

kernel! {
    /// A kernel of our own: it normalizes, quantizes and turns NHWC into NCHW in one pass.
    fn camera(pixel: u8[n, h, w, c = 3], mean: f32[c], std: f32[c]) -> affine<u8>[n, c, h, w] {
        (pixel / 255.0 - mean) / std
    }
}

const SIDE: usize = 16;
const FEATURES: usize = 3 * SIDE * SIDE;
const CLASSES: [&str; 3] = ["red", "green", "blue"];

fn main() -> Result<(), Error> {
    // Class `c` takes the mean of colour plane `c`.
    let is_own_plane = |i: usize| i / FEATURES == i % FEATURES / (SIDE * SIDE);
    let weights: Vec<i8> = (0..3 * FEATURES).map(|i| i8::from(is_own_plane(i))).collect();
    let scales = [1.0 / (SIDE * SIDE) as f32; 3];

    let mut network = Network::new();
    let pixels = network.input(Dtype::U8, &[1, SIDE, SIDE, 3]);
    let mean = network.constant(&[0.485_f32, 0.456, 0.406]);
    let std = network.constant(&[0.229_f32, 0.224, 0.225]);
    let weights =
        network.constant(symmetric_per_axis(View::new(&weights, &[3, FEATURES])?, 0, &scales));
    let bias = network.constant(&[0.0_f32; 3]);
    let [planes, features] = [(); 2].map(|()| network.value(affine(Dtype::U8, 0.0187, 114)));
    let [sums, scores, probabilities] = [(); 3].map(|()| network.value(Dtype::F32));

    network.node("camera", CAMERA, &[pixels, mean, std], &[planes], &[]);
    network.node(
        "flatten",
        ops::RESHAPE,
        &[planes],
        &[features],
        &[("shape", Attribute::Ints(&[1, -1]))],
    );
    network.node("dense", ops::LINEAR, &[features, weights, bias], &[sums], &[]);
    network.node("gelu", ops::GELU, &[sums], &[scores], &[]);
    network.node(
        "softmax",
        ops::SOFTMAX,
        &[scores],
        &[probabilities],
        &[("axis", Attribute::Int(-1))],
    );
    network.output(probabilities);

    let mut compiled =
        network.compile(&[Backend::Avx512, Backend::Avx2, Backend::Neon, Backend::Scalar])?;
    compiled.nodes().for_each(|node| println!("{} runs on {}", node.name(), node.backend()));
    println!("flatten needs no copy, and the arena has {} bytes\n", compiled.arena_bytes());

    for colour in [[230_u8, 40, 30], [20, 200, 90], [90, 90, 250]] {
        let (image, mut result) = (colour.repeat(SIDE * SIDE), [0.0_f32; 3]);
        compiled.run(
            &[(pixels, Tensor::new(&image))],
            &mut [(probabilities, TensorMut::new(&mut result))],
        )?;
        let classes: Vec<_> =
            CLASSES.iter().zip(result).map(|(class, p)| format!("{class} {p:.2}")).collect();
        println!("{colour:3?}: {}", classes.join(", "));
    }
    Ok(())
}
