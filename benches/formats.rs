//! Products of `i8` activations with each block format. An argument picks the formats by name.

mod support;

use kernelsmith::{
    Backend, BlockFormat, Blocks, Error, Format, I4, Packed, Tensor, TensorMut, formats, kernel,
    symmetric_blocked,
};
use std::hint::black_box;
use support::{Data, Random, best};

kernel! {
    /// As `q4_0`, with the scale last, neighbours in one byte, and another offset.
    format own[j = 32] { q: u4[j], d: f16 } => d * (q - 7);

    type Weights = q8_0 | q4_0 | q4_1 | q5_0 | q5_1 | q2_k | q3_k | q4_k | q5_k | q6_k | iq4_nl | iq4_xs | mxfp4;

    fn project(x: symmetric<i8, blocked>[m, k], w: Weights | own | symmetric<i4, blocked>[n, k]) -> f32[m, n] {
        dot(k, x, w)
    }
}

/// The copies of the weights together are larger than any cache.
const ALL_COPIES: usize = 256 << 20;

/// A call that multiplies by each of some weights in turn.
fn product<'a>(
    rows: usize,
    block: usize,
    weights: Vec<Tensor<'a>>,
) -> impl FnMut() -> Result<(), Error> {
    let (mut random, columns, depth) =
        (Random::default(), weights[0].shape()[0], weights[0].shape()[1]);
    let (codes, scales) = (
        random.bytes(&[rows, depth], u8::cast_signed),
        random.uniform(&[rows, depth / block], 0.01, 0.02),
    );
    let (mut y, mut weights) = (Data::<f32>::zeros(&[rows, columns]), weights.into_iter().cycle());
    move || {
        let inputs = [
            Tensor::new(symmetric_blocked(codes.view(), 1, block, scales.slice())),
            weights.next().unwrap(),
        ];
        let output = TensorMut::new(y.view_mut());
        PROJECT
            .configure(&inputs.each_ref().map(Tensor::storage), &[output.storage()], &[])?
            .run(&inputs, &mut [output])
    }
}

/// Random blocks, in which every float is finite and normal.
fn blocks(format: Format, side: usize, copies: usize) -> Data<u8> {
    let make = if format.name() == "mxfp4" {
        |byte| byte & 0x0f | 0x70
    } else {
        |byte| byte & 0xbb | 0x08
    };
    Random::default()
        .bytes(&[copies * side * side / format.block_len() * format.block_bytes()], make)
}

/// Reads every byte, with the widest loads.
fn read(bytes: &[u8]) -> Result<(), Error> {
    kernel! { fn greatest(x: f32[k]) -> f32[] { max_over(k, x) } }
    let (floats, mut y) =
        (kernelsmith::View::<f32>::from_bytes(bytes, &[bytes.len() / 4])?, [0.0_f32]);
    greatest(floats, kernelsmith::ViewMut::new(black_box(&mut y), &[])?)
}

fn row(format: Format) -> Result<(), Error> {
    let (size, block) =
        (4096 * 4096 / format.block_len() * format.block_bytes(), format.block_len());
    let bytes = blocks(format, 4096, ALL_COPIES.div_ceil(size));
    let in_place = |bytes, side| Blocks::from_format(format, bytes, &[side; 2]).map(Tensor::new);
    let copies = bytes
        .slice()
        .chunks(size)
        .map(|bytes| in_place(bytes, 4096))
        .collect::<Result<Vec<_>, _>>()?;
    let packed = copies.iter().map(|&copy| Packed::new(copy, 1)).collect::<Result<Vec<_>, _>>()?;
    let mut unread = bytes.slice().chunks(size).cycle().skip(copies.len() / 2);
    let [reading, one, one_in_place] = best([
        &mut || read(unread.next().unwrap()),
        &mut product(1, block, packed.iter().map(Tensor::new).collect()),
        &mut product(1, block, copies),
    ])?;

    let small = in_place(&bytes.slice()[..size / 4], 2048)?;
    let small_packed = Packed::new(small, 1)?;
    let [many, many_in_place] = best([
        &mut product(128, block, vec![Tensor::new(&small_packed)]),
        &mut product(128, block, vec![small]),
    ])?;
    println!(
        "| `{}` | {:.1} | {:.2} | {:.2} | {:.0} | {:.0} | {:.2} |",
        format.name(),
        size as f64 / one,
        reading / one,
        one / one_in_place,
        MULTIPLY_ADDS / many,
        MULTIPLY_ADDS / many_in_place,
        packed[0].size_in_bytes() as f64 / size as f64,
    );
    Ok(())
}

const MULTIPLY_ADDS: f64 = 128.0 * 2048.0 * 2048.0;

fn blocked() -> Result<(), Error> {
    let mut random = Random::default();
    let (codes, scales) = (random.bytes(&[2048; 2], I4), random.uniform(&[2048, 64], 0.01, 0.02));
    let packed = Packed::new(symmetric_blocked(codes.view(), 1, 32, scales.slice()), 1)?;
    let [many] = best([&mut product(128, 32, vec![Tensor::new(&packed)])])?;
    println!("| `symmetric<i4, blocked>` | | | | {:.0} | | |", MULTIPLY_ADDS / many);
    Ok(())
}

fn main() -> Result<(), Error> {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    println!("Backend: {}", Backend::selected()?);
    println!(
        "| Format | One row, GB/s | Of a plain read | In place, of packed | 128 rows, G multiply-adds/s | In place | Packed size |"
    );
    println!("| --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    let is_wanted = |format: &Format| {
        filter.as_ref().is_none_or(|filter| filter.split(',').any(|name| name == format.name()))
    };
    formats::ALL.iter().copied().chain([OWN::FORMAT]).filter(is_wanted).try_for_each(row)?;
    blocked()
}
