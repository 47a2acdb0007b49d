//! Two convolutions, a pool and a classifier, with made-up weights in flash.

use core::mem::MaybeUninit;
use kernelsmith::{Error, View, ViewMut, affine, in_scratch, kernel, symmetric};

kernel! {
    /// A ReLU follows, since the output's zero point is its least code.
    fn convolve(x: affine<i8>[h, w, c], filters: symmetric<i8>[o, r, s, c], bias: f32[o]; stride: i32, pad: i32)
        -> affine<i8>[i, j, o]
    {
        dot([r, s, c], x[h = i * stride + r - pad, w = j * stride + s - pad, else 0.0], filters) + bias
    }

    fn max_pool(x: affine<i8>[h, w, c]) -> affine<i8>[i, j, c] where r = 2, s = 2 {
        max_over([r, s], x[h = 2 * i + r, w = 2 * j + s])
    }
}

pub const CLASSES: usize = 10;
pub type Scratch = [MaybeUninit<u8>; 8 << 10];

/// The activations of each layer.
pub struct Activations([i8; 16 * 16 * 8], [i8; 8 * 8 * 8], [i8; 4 * 4 * 16]);

impl Activations {
    pub const fn new() -> Self {
        Self([0; _], [0; _], [0; _])
    }
}

const fn noise<const LEN: usize>(mut seed: u32) -> [i8; LEN] {
    let (mut codes, mut i) = ([0; LEN], 0);
    while i < LEN {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        codes[i] = (seed >> 24) as i8;
        i += 1;
    }
    codes
}

static PICTURE: [i8; 16 * 16 * 3] = noise(1);
static FIRST: [i8; 8 * 3 * 3 * 3] = noise(2);
static SECOND: [i8; 16 * 3 * 3 * 8] = noise(3);
static LAST: [i8; CLASSES * 4 * 4 * 16] = noise(4);
static BIAS: [f32; 16] = [0.125; 16];

/// Codes, their shape, their scale and their zero point.
struct Image<T>(T, [usize; 3], f32, i32);

fn layer(
    x: Image<&[i8]>,
    filters: View<'_, i8>,
    y: Image<&mut [i8]>,
    [stride, pad]: [i32; 2],
    scratch: &mut Scratch,
) -> Result<(), Error> {
    let (bias, output) = (&BIAS[..y.1[2]], affine(ViewMut::new(y.0, &y.1)?, y.2, y.3));
    convolve(
        affine(View::new(x.0, &x.1)?, x.2, x.3),
        symmetric(filters, 0.004),
        bias,
        in_scratch(scratch, output),
        stride,
        pad,
    )
}

/// The operands of a call take stack, which other layers need not pay for.
#[inline(never)]
fn pool(
    Image(x, shape, scale, zero): Image<&[i8]>,
    y: &mut [i8],
    scratch: &mut Scratch,
) -> Result<(), Error> {
    let output = affine(ViewMut::new(y, &[shape[0] / 2, shape[1] / 2, shape[2]])?, scale, zero);
    max_pool(affine(View::new(x, &shape)?, scale, zero), in_scratch(scratch, output))
}

/// The score of each class.
pub fn classify(
    Activations(first, pooled, second): &mut Activations,
    scratch: &mut Scratch,
) -> Result<[i8; CLASSES], Error> {
    let filters = View::new(&FIRST, &[8, 3, 3, 3])?;
    layer(
        Image(&PICTURE, [16, 16, 3], 0.01, 0),
        filters,
        Image(first, [16, 16, 8], 0.015, -128),
        [1, 1],
        scratch,
    )?;

    pool(Image(first, [16, 16, 8], 0.015, -128), pooled, scratch)?;

    let filters = View::new(&SECOND, &[16, 3, 3, 8])?;
    layer(
        Image(pooled, [8, 8, 8], 0.015, -128),
        filters,
        Image(second, [4, 4, 16], 0.04, -128),
        [2, 1],
        scratch,
    )?;

    let (filters, mut scores) = (View::new(&LAST, &[CLASSES, 4, 4, 16])?, [0; CLASSES]);
    layer(
        Image(second, [4, 4, 16], 0.04, -128),
        filters,
        Image(&mut scores, [1, 1, CLASSES], 0.25, 0),
        [1, 0],
        scratch,
    )?;
    Ok(scores)
}
