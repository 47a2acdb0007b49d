//! The hook for ops that arrange views around a spec. The op library has the logic itself.

use crate::exec::Call;
use crate::types::error::Name;
use crate::types::layout::{check_rank, resolve_axis};
use crate::types::{Layout, Raw};
use crate::{
    Configured, Dtype, Error, ErrorKind, MAX_RANK, Shape, Storage, Tensor, TensorMut, View,
    ViewMut, marker::Dyn,
};
use arrayvec::ArrayVec;

/// What is done with a call of a spec, and its operands.
pub(super) type Work<'a> = dyn FnMut(&Call<'_>) -> Result<(), Error> + 'a;

/// The spec of a configured kernel, for its view logic to call.
pub struct Spec<'a, 'b> {
    pub(super) configured: &'a Configured,
    pub(super) work: &'a mut Work<'b>,
}

impl Spec<'_, '_> {
    /// The attributes.
    #[must_use]
    pub fn given(&self) -> Given<'_> {
        self.configured.given()
    }

    /// Runs the spec, or only plans that.
    pub fn call(
        &mut self,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), Error> {
        self.configured.with_call(inputs, outputs, &self.configured.attributes, self.work)
    }

    /// The same, with these numbers as its first attributes.
    pub fn call_with(
        &mut self,
        first: &[isize],
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), Error> {
        let mut attributes = self.configured.attributes.clone();
        attributes
            .iter_mut()
            .zip(first)
            .for_each(|(attribute, &number)| *attribute = number as f64);
        self.configured.with_call(inputs, outputs, &attributes, self.work)
    }

    /// Refuses a bad call.
    pub fn check(&self, inputs: &[Tensor<'_>], outputs: &[TensorMut<'_>]) -> Result<(), Error> {
        self.configured
            .with_call(inputs, outputs, &self.configured.attributes, &mut |call| call.check_room())
    }
}

/// The attributes of a kernel.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    /// That of the view logic.
    pub list: Option<&'a [isize]>,
    /// Those of the spec.
    pub numbers: &'a [f64],
}

/// What is known of a kernel's inputs.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    /// The attributes.
    pub given: Given<'a>,
    /// The shape of each.
    pub shapes: &'a [&'a [usize]],
    /// Empty if only their shapes are.
    pub tensors: &'a [Tensor<'a>],
}

/// An attribute of view logic. If the spec has one of its name, the logic gives that its value.
pub struct ListSpec {
    /// Its name.
    pub name: &'static str,
    /// Whether it must be given.
    pub is_required: bool,
    /// The most integers that it has. With one, it is not given as a list.
    pub most: usize,
}

/// What a kernel does in the place of calling its spec once.
#[allow(clippy::type_complexity)]
pub struct ViewLogic {
    /// The name of the kernel.
    pub name: &'static str,
    /// Its own attribute.
    pub list: Option<ListSpec>,
    /// Whether the output is the one input's elements in row-major order, and so can share its memory.
    pub keeps_order: bool,
    /// Whether an input past those of the spec gives a shape.
    pub reads_shape: bool,
    /// The storages that the spec gets, of those of the inputs.
    pub storages: fn(&[Storage]) -> Result<&[Storage], Error>,
    /// The shape of the output.
    pub shape: fn(Known<'_>) -> Result<Shape, Error>,
    /// Makes the calls. None may be able to fail once one has written an output.
    pub run: fn(&[Tensor<'_>], &mut [TensorMut<'_>], &mut Spec<'_, '_>) -> Result<(), Error>,
}

/// An error whose message has a `{}` for each count.
#[must_use]
pub fn refusal(kind: ErrorKind, operand: Name, message: &'static str, counts: &[usize]) -> Error {
    let counts: ArrayVec<_, 3> = counts.iter().map(|&count| count.into()).collect();
    Error::new(kind, message, &counts).of(operand)
}

/// A way to see some or all elements of a tensor, each once.
#[derive(Clone, Copy)]
pub enum Rearrangement<'a> {
    /// As `View::permute`.
    Permute(&'a [isize]),
    /// As `View::reshape`.
    Reshape(&'a [usize]),
    /// The most elements from a row-major position, up to a number, that strides can describe.
    Run(usize, usize),
    /// An axis, and the start and the length of what is kept of it.
    Slice(usize, usize, usize),
    /// A place, and how many axes of length 1 are put there. It keeps any scales.
    Insert(usize, usize),
}

impl Rearrangement<'_> {
    fn of(self, raw: &Raw, name: Name) -> Result<Raw, Error> {
        let mut quant = raw.quant;
        let mut layout = || {
            raw.check_form()?;
            ensure!(
                raw.packed.is_none()
                    && (raw.arrays().is_none() && raw.format.is_none()
                        || matches!(self, Self::Insert(..))),
                Unsupported,
                "only a plain or per-tensor operand can be rearranged"
            );
            match self {
                Self::Permute(order) => raw.layout.permute(order),
                Self::Reshape(lens) => raw.layout.reshaped(Shape::new(lens)?),
                Self::Run(first, most) => raw.layout.run_from(first, most),
                Self::Slice(axis, start, len) => raw.layout.slice(
                    resolve_axis(axis as isize, raw.layout.shape.len())?,
                    start..start + len,
                    1,
                ),
                Self::Insert(place, count) => {
                    let (before, after) = raw.layout.shape.split_at(place);
                    check_rank(before.len() + count + after.len())?;
                    for arrays in quant.iter_mut().flat_map(|quant| &mut quant.arrays) {
                        let axis = resolve_axis(arrays.axis, raw.layout.shape.len())?;
                        arrays.axis = (axis + if axis >= place { count } else { 0 }) as isize;
                    }
                    let lens: ArrayVec<_, MAX_RANK> = before
                        .iter()
                        .chain(&[1; MAX_RANK][..count])
                        .chain(after)
                        .copied()
                        .collect();
                    raw.layout.reshaped(Shape::new(&lens)?)
                }
            }
        };
        let layout = layout().map_err(|error| error.of(name))?;
        Ok(Raw { layout, quant, ..*raw })
    }
}

#[doc(hidden)]
impl Shape {
    pub fn __new(lens: &[usize]) -> Result<Self, Error> {
        Self::new(lens)
    }

    pub fn __place_of(&self, axis: isize) -> Result<usize, Error> {
        resolve_axis(axis, self.len())
    }

    pub fn __inferred(&self, lens: &[isize]) -> Result<Self, Error> {
        Self::inferred(lens, self.elements())
    }

    pub fn __permuted(&self, order: &[isize]) -> Result<Self, Error> {
        Ok(Layout::dense(*self).permute(order)?.shape)
    }
}

#[doc(hidden)]
impl Tensor<'_> {
    pub fn __rearranged(&self, name: Name, how: Rearrangement<'_>) -> Result<Self, Error> {
        Ok(Self(how.of(&self.0, name)?, self.1))
    }

    #[must_use]
    pub fn __may_overlap(&self, output: &TensorMut<'_>) -> bool {
        self.0.may_alias && output.0.may_alias
    }

    /// A view, with this tensor's scale and zero point.
    pub fn __encoding_on<'a>(&self, view: View<'a, Dyn>) -> Tensor<'a> {
        let mut tensor = Tensor::new(view);
        tensor.0.quant = self.0.quant.filter(|quant| quant.arrays.is_none());
        tensor
    }

    /// The same for an output, which runs where `like` does.
    pub fn __encoding_on_mut<'a>(
        &self,
        view: ViewMut<'a, Dyn>,
        like: &'a mut TensorMut<'_>,
    ) -> TensorMut<'a> {
        let mut tensor = TensorMut(TensorMut::new(view).0, like.1);
        tensor.0.quant = self.0.quant.filter(|quant| quant.arrays.is_none());
        tensor
    }

    /// The shape that a list of `i32` holds.
    pub fn __as_shape(&self, name: Name) -> Result<Shape, Error> {
        let (raw, mut lens) = (&self.0, [0; MAX_RANK]);
        let mut read = || {
            raw.check_form()?;
            let is_list = raw.storage() == Dtype::I32.into()
                && raw.packed.is_none()
                && raw.layout.shape.len() == 1;
            ensure!(
                is_list && raw.layout.elements <= MAX_RANK,
                Shape,
                "a shape is a list of at most {} plain i32",
                MAX_RANK
            );
            ensure!(!raw.base.is_null(), Shape, "it gives a shape, so it must be a constant");
            for (i, len) in (0..).zip(&mut lens[..raw.layout.elements]) {
                // SAFETY: the element is one of the tensor's, which is alive unless its address is null.
                let given = unsafe {
                    raw.address(raw.layout.offset + i * raw.layout.strides[0])
                        .cast::<i32>()
                        .read_unaligned()
                };
                *len = usize::try_from(given)
                    .map_err(|_| error!(Shape, "length {} is negative", given))?;
            }
            Shape::new(&lens[..raw.layout.elements])
        };
        read().map_err(|error| error.of(name))
    }
}

#[doc(hidden)]
impl TensorMut<'_> {
    pub fn __rearranged(
        &mut self,
        name: Name,
        how: Rearrangement<'_>,
    ) -> Result<TensorMut<'_>, Error> {
        Ok(TensorMut(how.of(&self.0, name)?, self.1))
    }
}
