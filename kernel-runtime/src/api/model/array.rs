//! Where a model's outputs go.

use crate::api::operand::Readable;
use crate::types::{Layout, Raw};
use crate::{Dtype, Element, Error, Input, Shape, TensorMut, View, ViewMut};
use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};

/// Memory for an output of a [`Session`](super::Session), whose shape is known only when it runs.
pub trait Destination {
    /// Makes room for a dense, row-major tensor, and lends it to be written.
    ///
    /// # Errors
    /// If it cannot hold such a tensor.
    fn resize(&mut self, dtype: Dtype, shape: &[usize]) -> Result<TensorMut<'_>, Error>;
}

/// A dense, row-major tensor that owns its elements. It dereferences to a slice of them, in which
/// each item of a 4-bit type holds two.
///
/// A reference to one is an [`Input`], so a model's output can be the next run's input. A run that is
/// given the same array again uses its memory again.
#[derive(Clone, Debug, PartialEq)]
pub struct Array<T> {
    elements: Vec<T>,
    shape: Shape,
}

/// It has one axis, of length 0.
impl<T> Default for Array<T> {
    fn default() -> Self {
        Self { elements: Vec::new(), shape: Layout::line(0).shape }
    }
}

impl<T: Element> Array<T> {
    /// An array of these elements, in row-major order, such as the first state of a model that carries one.
    ///
    /// ```
    /// let state = kernelsmith::model::Array::from_vec(vec![0.0_f32; 256], &[2, 1, 128])?;
    /// assert_eq!((state.shape(), state.len()), (&[2, 1, 128][..], 256));
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape does not cover exactly the elements.
    pub fn from_vec(elements: Vec<T>, shape: &[usize]) -> Result<Self, Error> {
        let shape = Shape::new(View::new(&elements, shape)?.shape())?;
        Ok(Self { elements, shape })
    }

    /// The lengths of the axes.
    #[must_use]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// A view of all of it, which can be sliced and permuted.
    pub fn view(&self) -> View<'_, T> {
        View::new(&self.elements, &self.shape).expect("an array has the elements of its shape")
    }

    /// The elements, in row-major order.
    #[must_use]
    pub fn into_vec(self) -> Vec<T> {
        self.elements
    }

    /// The same elements as an ndarray, without a copy.
    ///
    /// # Panics
    /// If two elements share a byte, which an ndarray cannot express.
    #[cfg(feature = "ndarray-0_17")]
    #[must_use]
    pub fn into_ndarray(self) -> ndarray::ArrayD<T> {
        ndarray::ArrayD::from_shape_vec(&self.shape[..], self.elements)
            .expect("elements are whole bytes")
    }
}

impl<T: Element + Default> Destination for Array<T> {
    fn resize(&mut self, dtype: Dtype, shape: &[usize]) -> Result<TensorMut<'_>, Error> {
        ensure!(
            dtype == T::DTYPE,
            Unsupported,
            "it is {}, but the array holds {}",
            dtype,
            T::DTYPE
        );
        let shape = Shape::new(shape)?;
        let len = dtype.bytes_for(shape.elements()) / size_of::<T>();
        let has_room =
            self.elements.try_reserve_exact(len.saturating_sub(self.elements.len())).is_ok();
        ensure!(has_room, Overflow, "{} elements cannot be allocated", shape.elements());
        self.elements.resize(len, T::default());
        self.shape = shape;
        Ok(TensorMut::new(ViewMut::new(&mut self.elements, &shape)?))
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.elements
    }
}

impl<T> DerefMut for Array<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.elements
    }
}

// SAFETY: the reference keeps the elements alive and in place.
unsafe impl<T: Element> Readable for &Array<T> {
    fn __raw(&self) -> Raw {
        self.view().__raw()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Element> Input for &Array<T> {
    type Storage = T;
}
