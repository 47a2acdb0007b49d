//! The plain evaluation: tensors of `f64`, computed an element at a time.

#[derive(Clone)]
pub struct Array {
    pub shape: Vec<usize>,
    pub numbers: Vec<f64>,
}

/// Each position of a shape, in row-major order.
pub fn positions(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![Vec::new()], |all, &len| {
        all.iter().flat_map(|outer| (0..len).map(move |at| [outer, &[at][..]].concat())).collect()
    })
}

/// A shape or a position, with another number along one axis.
pub fn with(numbers: &[usize], axis: usize, number: usize) -> Vec<usize> {
    [&numbers[..axis], &[number], &numbers[axis + 1..]].concat()
}

impl Array {
    pub fn new(shape: &[usize], mut element: impl FnMut(&[usize]) -> f64) -> Self {
        Self {
            shape: shape.into(),
            numbers: positions(shape).iter().map(|at| element(at)).collect(),
        }
    }

    /// The element at the last numbers of a position. An axis of length 1 broadcasts.
    pub fn at(&self, position: &[usize]) -> f64 {
        let own = self.shape.iter().zip(&position[position.len() - self.shape.len()..]);
        self.numbers
            [own.fold(0, |number, (&len, &at)| number * len + if len == 1 { 0 } else { at })]
    }

    /// The elements along an axis that pass through a position.
    pub fn line(&self, position: &[usize], axis: usize) -> impl Iterator<Item = f64> {
        (0..self.shape[axis]).map(move |at| self.at(&with(position, axis, at)))
    }
}

/// Square windows over the last two axes of an image.
#[derive(Clone, Copy)]
pub struct Windows {
    pub taps: usize,
    pub stride: usize,
    pub pad: usize,
}

impl Windows {
    /// The shape of the result. It has no pixels if no window fits.
    pub fn shape(self, image: &[usize], channels: usize) -> Vec<usize> {
        let count = |len: usize| {
            (len + 2 * self.pad).checked_sub(self.taps).map_or(0, |room| room / self.stride + 1)
        };
        vec![image[0], channels, count(image[2]), count(image[3])]
    }

    /// Each tap of the window at a position that is inside the image, with what it reads in a channel.
    pub fn inside(self, image: &Array, at: &[usize], channel: usize) -> Vec<(Vec<usize>, f64)> {
        let read = |tap: Vec<usize>| {
            let [row, column] = [2, 3].map(|axis| {
                (at[axis] * self.stride + tap[axis - 2])
                    .checked_sub(self.pad)
                    .filter(|&own| own < image.shape[axis])
            });
            Some((tap, image.at(&[at[0], channel, row?, column?])))
        };
        positions(&[self.taps; 2]).into_iter().filter_map(read).collect()
    }
}
