//! Shapes and strides, and the ways to rearrange them. Nothing here touches an element.
//!
//! Every layout reaches only elements of the one that it was made from, and no product of its
//! lengths overflows `isize`. The planner's unchecked arithmetic relies on both.

use super::Error;
use core::fmt;
use core::ops::{Deref, Range};

/// The most axes that a tensor can have. A later release may raise it.
pub const MAX_RANK: usize = kernelsmith_common::limits::MAX_RANK;

/// The lengths of a tensor's axes. It dereferences to a slice.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    rank: usize,
    /// Zero beyond `rank`.
    lens: [usize; MAX_RANK],
}

impl Shape {
    #[inline]
    pub(crate) fn new(lens: &[usize]) -> Result<Self, Error> {
        check_rank(lens.len())?;
        let product =
            lens.iter().try_fold(1_usize, |product, &len| product.checked_mul(len.max(1)));
        ensure!(
            product.is_some_and(|product| product <= isize::MAX as usize),
            Overflow,
            "the number of elements overflows"
        );
        let padded = core::array::from_fn(|axis| lens.get(axis).copied().unwrap_or(0));
        Ok(Self { rank: lens.len(), lens: padded })
    }

    /// The shape of `elements` elements with these lengths, one of which may be -1.
    pub(crate) fn inferred(lens: &[isize], elements: usize) -> Result<Self, Error> {
        check_rank(lens.len())?;
        let mut known = [1; MAX_RANK];
        let mut open = None;
        for (axis, &len) in lens.iter().enumerate() {
            ensure!(len >= -1, Shape, "length {} is negative", len);
            match usize::try_from(len) {
                Ok(len) => known[axis] = len,
                Err(_) => {
                    ensure!(open.replace(axis).is_none(), Shape, "only one length can be inferred")
                }
            }
        }
        let mut shape = Self::new(&known[..lens.len()])?;
        let given = shape.elements();
        if let Some(axis) = open {
            ensure!(given != 0, Shape, "a length cannot be inferred beside a length of 0");
            shape.lens[axis] = elements / given;
        }
        ensure!(
            shape.elements() == elements,
            Shape,
            "{} elements do not fit lengths whose product is {}",
            elements,
            given
        );
        Ok(shape)
    }

    /// As `==`, in a form that vanishes where the rank is known.
    #[inline(always)]
    pub(crate) fn is(&self, other: &Self) -> bool {
        let (mut all, mut i) = (self.rank == other.rank, 0);
        while i < MAX_RANK {
            all &= i >= self.rank || self.lens[i] == other.lens[i];
            i += 1;
        }
        all
    }

    /// The shape with an axis shortened, or made 1.
    pub(crate) fn with_len(mut self, axis: usize, len: usize) -> Self {
        assert!(axis < self.rank && len <= self.lens[axis].max(1));
        self.lens[axis] = len;
        self
    }

    /// The product of the lengths.
    #[must_use]
    pub fn elements(&self) -> usize {
        self.iter().product()
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.lens[..self.rank]
    }
}

impl AsRef<[usize]> for Shape {
    fn as_ref(&self) -> &[usize] {
        self
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

#[inline]
pub(crate) fn check_rank(rank: usize) -> Result<(), Error> {
    ensure!(rank <= MAX_RANK, Shape, "rank {} is above the limit of {}", rank, MAX_RANK);
    Ok(())
}

/// The place of an axis that may count from the end.
pub(crate) fn resolve_axis(axis: isize, rank: usize) -> Result<usize, Error> {
    let place = if axis < 0 { axis + rank as isize } else { axis };
    ensure!(
        (0..rank as isize).contains(&place),
        Axis,
        "axis {} is out of range for rank {}",
        axis,
        rank
    );
    Ok(place as usize)
}

/// Where each element lies, counted in elements.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) shape: Shape,
    pub(crate) strides: [isize; MAX_RANK],
    pub(crate) offset: isize,
    pub(crate) elements: usize,
    /// Whether the elements follow one another in row-major order.
    pub(crate) is_dense: bool,
}

impl Layout {
    #[inline]
    pub(crate) fn line(len: usize) -> Self {
        let shape = Shape { rank: 1, lens: [len, 0, 0, 0, 0, 0, 0, 0] };
        Self { shape, strides: [1, 0, 0, 0, 0, 0, 0, 0], offset: 0, elements: len, is_dense: true }
    }

    #[inline]
    pub(crate) fn dense(shape: Shape) -> Self {
        let (mut strides, mut elements) = ([0; MAX_RANK], 1);
        for axis in (0..shape.rank).rev() {
            strides[axis] = elements as isize;
            elements *= shape[axis];
        }
        Self { shape, strides, offset: 0, elements, is_dense: true }
    }

    /// Strides that are never used become those of a dense layout, so that none is huge.
    #[inline(never)]
    pub(crate) fn strided(shape: Shape, strides: &[isize], offset: isize) -> Self {
        let mut layout = Self::dense(shape);
        if layout.elements != 0 {
            layout.offset = offset;
            for axis in (0..shape.rank).filter(|&axis| shape[axis] > 1) {
                layout.is_dense &= layout.strides[axis] == strides[axis];
                layout.strides[axis] = strides[axis];
            }
        }
        layout
    }

    /// Lays any strides over the elements of a dense layout.
    pub(crate) fn restride(
        &self,
        offset: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self, Error> {
        ensure!(self.is_dense, Layout, "strides can be laid only over a dense view");
        ensure!(
            shape.len() == strides.len(),
            Layout,
            "{} lengths but {} strides",
            shape.len(),
            strides.len()
        );
        let shape = Shape::new(shape)?;
        if shape.elements() == 0 {
            return Ok(Self::dense(shape));
        }
        let reaches =
            shape.iter().zip(strides).map(|(&len, &stride)| (len as i128 - 1) * stride as i128);
        let first = offset as i128 + reaches.clone().filter(|&reach| reach < 0).sum::<i128>();
        let last = offset as i128 + reaches.filter(|&reach| reach > 0).sum::<i128>();
        ensure!(
            first >= 0 && last < self.elements as i128,
            Layout,
            "the strides reach outside the {} elements of the data",
            self.elements
        );
        Ok(Self::strided(shape, strides, self.offset + offset as isize))
    }

    /// The offsets from the lowest element to just past the highest.
    pub(crate) fn span(&self) -> Range<isize> {
        span(self.offset, &self.shape, &self.strides)
    }

    /// Whether there are elements, and they are all the places from the first one on.
    pub(crate) fn has_no_gaps(&self) -> bool {
        self.elements != 0
            && self.is_nested()
            && self.span() == (self.offset..self.offset + self.elements as isize)
    }

    /// Whether each axis steps over all the smaller ones, so that no two elements coincide.
    pub(crate) fn is_nested(&self) -> bool {
        let long = || (0..self.shape.rank).filter(|&axis| self.shape[axis] > 1);
        let size = |axis: usize| self.strides[axis].unsigned_abs();
        self.elements == 0
            || long().all(|axis| {
                let inner = long().filter(|&other| other != axis && size(other) <= size(axis));
                size(axis) > inner.map(|other| (self.shape[other] - 1) * size(other)).sum()
            })
    }

    pub(crate) fn slice(
        &self,
        axis: usize,
        range: Range<usize>,
        step: usize,
    ) -> Result<Self, Error> {
        let len = self.shape[axis];
        ensure!(
            range.start <= range.end && range.end <= len,
            Shape,
            "the range {}..{} is outside an axis of length {}",
            range.start,
            range.end,
            len
        );
        ensure!(step != 0, Shape, "a step cannot be 0");
        let (mut shape, mut strides) = (self.shape, self.strides);
        shape.lens[axis] = range.len().div_ceil(step);
        let offset = self.offset.wrapping_add(strides[axis].wrapping_mul(range.start as isize));
        strides[axis] = strides[axis].wrapping_mul(step as isize);
        Ok(Self::strided(shape, &strides, offset))
    }

    pub(crate) fn reverse(&self, axis: usize) -> Self {
        let mut strides = self.strides;
        strides[axis] = -strides[axis];
        let last = self.shape[axis].saturating_sub(1) as isize;
        Self::strided(self.shape, &strides, self.offset + last * self.strides[axis])
    }

    pub(crate) fn permute(&self, order: &[isize]) -> Result<Self, Error> {
        let rank = self.shape.rank;
        ensure!(
            order.len() == rank,
            Axis,
            "the order lists {} axes, but the rank is {}",
            order.len(),
            rank
        );
        let (mut shape, mut strides, mut seen) = (self.shape, self.strides, [false; MAX_RANK]);
        for (to, &axis) in order.iter().enumerate() {
            let from = resolve_axis(axis, rank)?;
            ensure!(
                !core::mem::replace(&mut seen[from], true),
                Axis,
                "the order lists axis {} twice",
                from
            );
            (shape.lens[to], strides[to]) = (self.shape[from], self.strides[from]);
        }
        Ok(Self::strided(shape, &strides, self.offset))
    }

    pub(crate) fn broadcast(&self, shape: &[usize]) -> Result<Self, Error> {
        let shape = Shape::new(shape)?;
        ensure!(
            shape.rank >= self.shape.rank,
            Shape,
            "rank {} cannot broadcast to rank {}",
            self.shape.rank,
            shape.rank
        );
        let mut strides = [0; MAX_RANK];
        for (from, to) in (shape.rank - self.shape.rank..shape.rank).enumerate() {
            if self.shape[from] != 1 {
                ensure!(
                    self.shape[from] == shape[to],
                    Shape,
                    "length {} cannot broadcast to {}",
                    self.shape[from],
                    shape[to]
                );
                strides[to] = self.strides[from];
            }
        }
        Ok(Self::strided(shape, &strides, self.offset))
    }

    pub(crate) fn reshaped(&self, shape: Shape) -> Result<Self, Error> {
        let count = shape.elements();
        ensure!(
            count == self.elements,
            Shape,
            "it has {} elements, but must have {}",
            self.elements,
            count
        );
        self.reshape(shape)
            .ok_or_else(|| error!(Layout, "these strides cannot be reshaped without a copy"))
    }

    /// The same elements in row-major order under a shape of as many, if strides can say so.
    pub(crate) fn reshape(&self, shape: Shape) -> Option<Self> {
        if self.is_dense {
            return Some(Self { offset: self.offset, ..Self::dense(shape) });
        }
        let mut old = (0..self.shape.rank).rev().filter(|&axis| self.shape[axis] > 1);
        let mut strides = [0; MAX_RANK];
        // An evenly spaced run of elements that no new axis has taken yet.
        let (mut run, mut step) = (1, 0_isize);
        for axis in (0..shape.rank).rev() {
            while run % shape[axis] != 0 {
                let next = old.next()?;
                if run == 1 {
                    step = self.strides[next];
                } else if step.checked_mul(run as isize)? != self.strides[next] {
                    return None;
                }
                run *= self.shape[next];
            }
            strides[axis] = step;
            (run, step) = (run / shape[axis], step.wrapping_mul(shape[axis] as isize));
        }
        Some(Self::strided(shape, &strides, self.offset))
    }

    /// The most elements from a row-major position, up to `most`, that strides can describe.
    pub(crate) fn run_from(&self, mut position: usize, most: usize) -> Result<Self, Error> {
        ensure!(position < self.elements && most != 0, Shape, "there is no element {}", position);
        let (mut shape, mut offset, mut taken, mut is_whole) = (self.shape, self.offset, 1, true);
        for axis in (0..self.shape.rank).rev() {
            let (len, index) = (self.shape[axis], position % self.shape[axis]);
            shape.lens[axis] = if is_whole { (len - index).min(most / taken) } else { 1 };
            (taken, is_whole) = (taken * shape[axis], is_whole && shape[axis] == len);
            (position, offset) = (position / len, offset + index as isize * self.strides[axis]);
        }
        Ok(Self::strided(shape, &self.strides, offset))
    }
}

/// The offsets from the lowest element to just past the highest, for lengths above zero.
pub(crate) fn span(offset: isize, lens: &[usize], strides: &[isize]) -> Range<isize> {
    lens.iter().zip(strides).fold(offset..offset + 1, |span, (&len, &stride)| {
        let reach = (len as isize - 1) * stride;
        span.start + reach.min(0)..span.end + reach.max(0)
    })
}
