//! Any shapes, strides, axes and blocks give what the reference gives, and touch nothing else.

use crate::operands::{Operand, Placement};
use kernelsmith::__private::run_reference;
use kernelsmith::{
    Attribute, Backend, Configured, Dtype, ErrorKind, Kernel, Storage, View, ViewMut, kernel, ops,
};
use proptest::array::{uniform4, uniform8};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use std::mem::MaybeUninit;

kernel! {
    fn blend(a: f32 | affine<i4, blocked>, b: f16 | affine<u8, per_axis>) -> (f32, affine<u4, per_tensor | blocked>) {
        (a * b, a - b)
    }

    fn planar(pixel: u8[n, h, w, c = 3], mean: f32[c]) -> affine<i8, per_tensor | per_axis>[n, c, h, w] {
        pixel[c = 2 - index(c)] / 16.0 - mean + index(w)
    }

    fn magnitude(z: f32 | i4[.., c = 2]) -> f16[..] {
        z[c = 0] * z[c = 0] + z[c = 1] * z[c = 1]
    }

    fn shifted(x: f32 | affine<i8, per_axis | blocked>[.., k]; k: axis) -> (f32 | i4[.., k], i32[..]) {
        (x - sum_over(k, x * index(k)) / len(k), argmax_over(k, x))
    }

    fn pooled(x: f32 | affine<u4, blocked>[n, h, w, c], weight: f16[w, h]) -> (f32[c, n], affine<i4, per_axis>[n, c]) {
        (sum_over([h, w], x * weight), max_over([h, w], x))
    }

    fn spread(x: f32 | affine<u8, blocked>[..]) -> (f32[..], f64[]) {
        let total = sum_over(.., x * x);
        (x - min_over(.., x), total)
    }
}

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Lengths whose product stays small.
fn shape(rank: std::ops::RangeInclusive<usize>) -> impl Strategy<Value = Vec<usize>> {
    let len = prop_oneof![1 => Just(0), 24 => 1..6_usize, 12 => 6..70_usize, 6 => select(&[16, 32, 64, 96][..]), 3 => 70..700_usize, 1 => 2000..9000_usize];
    prop::collection::vec(len, rank).prop_map(|mut lens| {
        while lens.iter().map(|&len| len.max(1)).product::<usize>() > 20_000 {
            *lens.iter_mut().max().unwrap() /= 2;
        }
        lens
    })
}

fn placement() -> impl Strategy<Value = Placement> {
    let ranks = prop_oneof![Just([0; 8]), uniform8(0..8_u8)];
    let gaps = prop_oneof![Just([0; 8]), uniform8(select(&[0, 0, 0, 1, 2, 3][..]))];
    let reversed = prop_oneof![2 => Just([false; 8]), 1 => uniform8(any::<bool>())];
    let block = prop_oneof![0..40_usize, select(&[15, 31, 63][..])];
    (
        ranks,
        gaps,
        reversed,
        select(&[0, 0, 1, 3][..]),
        any::<bool>(),
        0..12_usize,
        block,
        any::<u32>(),
    )
        .prop_map(|(ranks, gaps, reversed, offset, at_end, axis, block, seed)| Placement {
            ranks,
            gaps,
            reversed,
            offset,
            at_end,
            axis,
            block,
            seed,
        })
}

struct Chosen {
    configured: Configured,
    inputs: &'static [Storage],
    outputs: &'static [Storage],
}

fn choose(kernel: Kernel, variant: Index, attributes: &[(&str, Attribute<'_>)]) -> Chosen {
    let variant = kernel.variants().nth(variant.index(kernel.variants().len())).unwrap();
    let (inputs, outputs) = (variant.inputs(), variant.outputs());
    Chosen { configured: kernel.configure(inputs, outputs, attributes).unwrap(), inputs, outputs }
}

impl Chosen {
    /// Compares all the bytes of the outputs, those between elements too.
    fn check(&self, shapes: &[&[usize]], placements: &[Placement; 4]) -> Result<(), TestCaseError> {
        let inputs: Vec<_> = (0..shapes.len())
            .map(|i| Operand::new(self.inputs[i], shapes[i], &placements[i]))
            .collect();
        let inputs: Vec<_> = inputs.iter().map(Operand::input).collect();
        let run = |backend: Option<Backend>| {
            let output = |(i, &storage): (usize, &Storage)| {
                let shape = self.configured.output_shape(i, shapes).unwrap();
                Operand::new(storage, &shape, &placements[inputs.len() + i])
            };
            let mut operands: Vec<_> = self.outputs.iter().enumerate().map(output).collect();
            let mut outputs: Vec<_> = operands.iter_mut().map(Operand::output).collect();
            let result = match backend {
                Some(backend) => self.on(backend).run(&inputs, &mut outputs),
                None => run_reference(&self.configured, &inputs, &mut outputs),
            };
            let bytes: Vec<_> = operands.iter().map(|operand| operand.bytes.to_vec()).collect();
            (result.map_err(|error| error.kind()), bytes)
        };
        let expected = run(None);
        prop_assert!(matches!(expected.0, Ok(()) | Err(ErrorKind::Empty)), "{:?}", expected.0);
        for backend in Backend::available() {
            prop_assert!(run(Some(backend)) == expected, "{:?} on {backend}", self.configured);
        }
        Ok(())
    }

    fn on(&self, backend: Backend) -> Configured {
        self.configured.clone().with_backend(backend).unwrap()
    }
}

/// The elements of an `i16` operand, in row-major order, as the reference reads them.
fn row_major(operand: &Operand) -> Vec<i16> {
    let (x, storage) = (operand.input(), [Dtype::I16.into()]);
    let mut elements = vec![0; x.shape().iter().product()];
    let y = kernelsmith::TensorMut::new(ViewMut::new(&mut elements, x.shape()).unwrap());
    run_reference(&ops::CAST.configure(&storage, &storage, &[]).unwrap(), &[x], &mut [y]).unwrap();
    elements
}

proptest! {
    #![proptest_config(config(600))]

    #[test]
    fn conversions(
        kernel in select(&[ops::QUANTIZE, ops::DEQUANTIZE, ops::CAST, ops::COPY][..]),
        variant: Index, shape in shape(1..=5), placements in uniform4(placement()),
    ) {
        choose(kernel, variant, &[]).check(&[&shape], &placements)?;
    }
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn broadcasting_to_two_outputs(
        variant: Index, shape in shape(1..=4), kept in uniform8(any::<bool>()), dropped: Index,
        placements in uniform4(placement()),
    ) {
        let thinned = |side: usize| -> Vec<usize> {
            shape.iter().zip(&kept[4 * side..]).map(|(&len, &kept)| if kept { len } else { 1 }).collect()
        };
        let a = if kept[0] { shape.clone() } else { thinned(0) };
        choose(BLEND, variant, &[]).check(&[&a, &thinned(1)[dropped.index(shape.len())..]], &placements)?;
    }

    #[test]
    fn a_mirrored_pick_and_an_index_with_a_change_of_layout(
        variant: Index, shape in shape(3..=3), placements in uniform4(placement()),
    ) {
        choose(PLANAR, variant, &[]).check(&[&[&shape[..], &[3]].concat(), &[3]], &placements)?;
    }

    #[test]
    fn picks(variant: Index, shape in shape(0..=3), placements in uniform4(placement())) {
        choose(MAGNITUDE, variant, &[]).check(&[&[&shape[..], &[2]].concat()], &placements)?;
    }

    #[test]
    fn a_reduction_along_any_axis(
        variant: Index, shape in shape(1..=4), axis: Index, placements in uniform4(placement()),
    ) {
        let axis = axis.index(2 * shape.len()) as i64 - shape.len() as i64;
        choose(SHIFTED, variant, &[("k", Attribute::Int(axis))]).check(&[&shape], &placements)?;
    }

    #[test]
    fn a_reduction_over_two_axes(
        variant: Index, shape in shape(4..=4), placements in uniform4(placement()),
    ) {
        choose(POOLED, variant, &[]).check(&[&shape, &[shape[2], shape[1]]], &placements)?;
    }

    #[test]
    fn a_reduction_over_all_axes(
        variant: Index, shape in shape(1..=4), placements in uniform4(placement()),
    ) {
        choose(SPREAD, variant, &[]).check(&[&shape], &placements)?;
    }

    #[test]
    fn in_place_is_as_out_of_place(
        kernel in select(&[ops::NEG, ops::SOFTMAX][..]), variant: Index,
        shape in shape(1..=4), axis: Index, placement in placement(),
    ) {
        let axis = [("axis", Attribute::Int(axis.index(shape.len()) as i64))];
        let chosen = choose(kernel, variant, &axis[..usize::from(kernel.name() == "softmax")]);
        prop_assume!(chosen.inputs == chosen.outputs);
        let fresh = || Operand::new(chosen.inputs[0], &shape, &placement);
        let mut expected = fresh();
        run_reference(&chosen.configured, &[fresh().input()], &mut [expected.output()])?;
        for backend in Backend::available() {
            let mut operand = fresh();
            let (x, y) = operand.in_place();
            chosen.on(backend).run(&[x], &mut [y])?;
            prop_assert!(*operand.bytes == *expected.bytes, "{:?} on {backend}", chosen.configured);
        }
    }

    #[test]
    fn reshape_keeps_the_row_major_order(
        (from, to) in shape(1..=4).prop_flat_map(|lens| (Just(lens.clone()), Just(lens).prop_shuffle())),
        merges: bool, placements in uniform4(placement()),
    ) {
        let to = if merges && to.len() > 1 { [&[to[0] * to[1]], &to[2..]].concat() } else { to };
        let storage = Storage::from(Dtype::I16);
        let (x, mut y) = (Operand::new(storage, &from, &placements[0]), Operand::new(storage, &to, &placements[1]));
        ops::RESHAPE.configure(&[storage], &[storage], &[])?.run(&[x.input()], &mut [y.output()])?;
        prop_assert!(row_major(&x) == row_major(&y));
    }

    #[test]
    fn permute_is_numpys_transpose(
        (shape, order) in shape(1..=5).prop_flat_map(|lens| {
            let order: Vec<usize> = (0..lens.len()).collect();
            (Just(lens), Just(order).prop_shuffle())
        }),
        placements in uniform4(placement()),
    ) {
        let permuted: Vec<usize> = order.iter().map(|&axis| shape[axis]).collect();
        let (storage, perm) = (Storage::from(Dtype::I16), order.iter().map(|&axis| axis as isize).collect::<Vec<_>>());
        let (x, mut y) = (Operand::new(storage, &shape, &placements[0]), Operand::new(storage, &permuted, &placements[1]));
        let permute = ops::PERMUTE.configure(&[storage], &[storage], &[("perm", Attribute::Ints(&perm))])?;
        permute.run(&[x.input()], &mut [y.output()])?;
        let expected = ndarray::ArrayD::from_shape_vec(shape, row_major(&x))?.permuted_axes(order);
        prop_assert!(expected.iter().eq(&row_major(&y)));
    }
}

#[test]
fn views_slice_step_reverse_permute_and_broadcast_as_ndarray_does() -> Result<(), kernelsmith::Error>
{
    let data: Vec<i16> = (0..360).collect();
    let view = View::new(&data, &[4, 9, 10])?.slice(1, 2..=7)?.step_by(-1, 3)?.reverse(0)?;
    let view = view.permute(&[2, 0, 1])?.reshape(&[4, 4, 2, -1])?.broadcast(&[2, 4, 4, 2, 3])?;
    let mut y = vec![0_i16; 192];
    ops::copy(view, ViewMut::new(&mut y, view.shape())?)?;

    let array = ndarray::ArrayView::from_shape((4, 9, 10), &data).unwrap();
    let array = array.slice(ndarray::s![..;-1, 2..=7, ..;3]).permuted_axes([2, 0, 1]);
    assert!(array.iter().chain(&array).eq(&y));
    Ok(())
}

#[test]
fn a_reshape_is_a_view_only_where_strides_allow() -> Result<(), kernelsmith::Error> {
    let columns = View::new(&[0_u8; 24], &[4, 6])?.slice(1, ..4)?;
    assert_eq!(columns.reshape(&[2, 2, -1, 2])?.strides(), [12, 6, 2, 1]);
    assert_eq!(columns.reshape(&[16]).unwrap_err().kind(), ErrorKind::Layout);
    Ok(())
}

#[test]
fn an_uninitialized_output_is_wholly_written() -> Result<(), kernelsmith::Error> {
    let x: Vec<u8> = (0..185).collect();
    for backend in Backend::available() {
        let mut y = [MaybeUninit::new(f32::NAN); 185];
        let transposed = ViewMut::uninit(&mut y, &[37, 5])?.permute(&[1, 0])?;
        ops::cast(View::new(&x, &[5, 37])?, kernelsmith::on_backend(backend, transposed))?;
        // SAFETY: each element was given a value above.
        let y = y.map(|v| unsafe { v.assume_init() });
        assert!((0..185).all(|i| y[i] == f32::from(x[i % 5 * 37 + i / 5])), "{backend}");
    }
    Ok(())
}
