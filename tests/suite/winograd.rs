//! Winograd's convolution beside `conv2d`, and the unrolled axes that its transforms are written with.

use crate::support::{noise, verified, view, view_mut};
use kernelsmith::{Error, ErrorKind, Packed, kernel, ops};

/// A dense tensor.
struct Numbers {
    data: Vec<f32>,
    shape: Vec<usize>,
}

impl Numbers {
    fn zeros(shape: &[usize]) -> Self {
        Self { data: vec![0.0; shape.iter().product()], shape: shape.to_vec() }
    }

    fn random(shape: &[usize], seed: u64) -> Self {
        Self { data: noise(shape.iter().product(), seed), shape: shape.to_vec() }
    }

    fn view(&self) -> kernelsmith::View<'_, f32> {
        view(&self.data, &self.shape)
    }

    fn view_mut(&mut self) -> kernelsmith::ViewMut<'_, f32> {
        view_mut(&mut self.data, &self.shape)
    }
}

/// The convolution with a padding of 1, as an image of whole tiles.
fn winograd(x: &Numbers, weights: &Numbers, bias: &[f32], tile: usize) -> Result<Numbers, Error> {
    let (&[n, c, h, w], o) = (&x.shape[..], bias.len()) else { panic!("an image has four axes") };
    let (p, i, j) = (tile + 2, h.div_ceil(tile), w.div_ceil(tile));
    let to_points = |from: &Numbers, shape: &[usize]| {
        let mut to = Numbers::zeros(shape);
        match tile {
            4 => ops::winograd4_input(from.view(), to.view_mut(), [1, 1]).map(|()| to),
            _ => ops::winograd2_input(from.view(), to.view_mut(), [1, 1]).map(|()| to),
        }
    };
    let to_pixels = |from: &Numbers, shape: &[usize]| {
        let mut to = Numbers::zeros(shape);
        match tile {
            4 => ops::winograd4_output(from.view(), to.view_mut()).map(|()| to),
            _ => ops::winograd2_output(from.view(), to.view_mut()).map(|()| to),
        }
    };
    let mut filters = Numbers::zeros(&[p, p, o, c]);
    ops::winograd_filters(weights.view(), filters.view_mut(), tile as i32)?;
    let tiles = to_points(&to_points(x, &[p, n, c, j, h])?, &[p, p, n, c, i, j])?;
    let mut products = Numbers::zeros(&[p, p, n, o, i, j]);
    let filters = Packed::new(filters.view(), -1)?;
    ops::winograd_product(tiles.view(), &filters, bias, products.view_mut())?;
    to_pixels(&to_pixels(&products, &[p, n, o, j, i * tile])?, &[n, o, i * tile, j * tile])
}

#[test]
fn the_error_is_within_the_stated_bound() -> Result<(), Error> {
    for (tile, bound) in [(4, 5e-6), (2, 2e-6)] {
        for (image, o) in [([2, 3, 9, 14], 5), ([1, 64, 14, 13], 40), ([1, 512, 7, 7], 32)] {
            let [n, c, h, w] = image;
            let (x, weights) = (Numbers::random(&image, 1), Numbers::random(&[o, c, 3, 3], 2));
            let (bias, mut direct) = (noise(o, 3), Numbers::zeros(&[n, o, h, w]));
            ops::conv2d(
                x.view(),
                weights.view(),
                &bias,
                direct.view_mut(),
                1,
                [1; 2],
                [1; 2],
                [1; 4],
            )?;

            let tiled = winograd(&x, &weights, &bias, tile)?;
            let mut difference = Numbers::zeros(&direct.shape);
            ops::sub(
                tiled.view().slice(2, ..h)?.slice(3, ..w)?,
                direct.view(),
                difference.view_mut(),
            )?;
            let norm = |x: &Numbers| x.data.iter().map(|x| x * x).sum::<f32>().sqrt();
            let error = norm(&difference) / norm(&direct);
            assert!(error < bound, "{error} with tiles of {tile} on {image:?}");
        }
    }
    Ok(())
}

#[test]
fn other_tiles_are_refused() {
    let (weights, mut filters) = (Numbers::zeros(&[1, 1, 3, 3]), Numbers::zeros(&[5, 5, 1, 1]));
    let error = ops::winograd_filters(weights.view(), filters.view_mut(), 3).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Shape);
}

#[test]
fn an_unrolled_axis_stores_each_of_its_positions() -> Result<(), Error> {
    kernel! {
        fn butterfly(a: f32[k], b: f32[k]) -> T[k, p = 2] where T: f32 | affine<i8, per_axis> | i4 {
            if p == 0 { a + b } else { a - b }
        }
        fn both(x: f32[k]) -> (f32[(p = 3, k)], i32[p, k]) { (if p < 2 { x * p } else { -x }, p + k) }
    }
    let mut pairs = [0.0_f32; 4];
    butterfly(&[5.0, 7.0], &[1.0, 2.0], view_mut(&mut pairs, &[2, 2]))?;
    assert_eq!(pairs, [6.0, 4.0, 9.0, 5.0]);
    let (mut numbers, mut positions) = ([9.0_f32; 6], [9; 6]);
    both(&[5.0, 7.0], &mut numbers, view_mut(&mut positions, &[3, 2]))?;
    assert_eq!((numbers, positions), ([0.0, 0.0, 5.0, 7.0, -5.0, -7.0], [0, 1, 1, 2, 2, 3]));
    verified(&[BUTTERFLY, BOTH]);
    Ok(())
}

/// With one store, a row of bytes this long would go through a table.
#[test]
fn an_unrolled_axis_of_bytes_stores_each_of_its_positions() -> Result<(), Error> {
    kernel! { fn with_negative(x: u8[k]) -> u8[p = 2, k] { if p == 0 { x } else { 255 - x } } }
    let (x, mut y): (Vec<_>, _) = ((0..5000).map(|i| i as u8).collect(), vec![7_u8; 10_000]);
    with_negative(&x, view_mut(&mut y, &[2, 5000]))?;
    assert!(y.into_iter().eq(x.iter().copied().chain(x.iter().map(|code| 255 - code))));
    Ok(())
}
