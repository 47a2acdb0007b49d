//! Checks a run's inputs against what the model declares, and learns its lengths from them.

use super::memory::Memory;
use crate::types::Raw;
use crate::types::error::Listed;
use crate::{Dtype, Error, Tensor};
use alloc::vec::Vec;
use core::fmt;
use kernelsmith_common::limits::MAX_MODEL_LENGTH;

/// The length of an axis of a model's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dim {
    /// It is always this.
    Fixed(usize),
    /// Each run decides it, and it is below 2^31. Axes of one name have one length.
    Named(&'static str),
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(len) => len.fmt(f),
            Self::Named(name) => name.fmt(f),
        }
    }
}

/// An input of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// The name of its value in a [`Graph`](super::Graph), and in errors.
    pub name: &'static str,
    /// The type of its elements.
    pub dtype: Dtype,
    /// Its axes.
    pub dims: &'static [Dim],
}

/// The named lengths of a run, as far as they are known.
#[derive(Debug, Default)]
pub(super) struct Lengths {
    pub(super) lens: Vec<usize>,
    /// The name of each, and that of the first input or value that gave it.
    pub(super) names: Vec<[&'static str; 2]>,
}

impl Lengths {
    pub(super) fn clear(&mut self) {
        self.lens.clear();
        self.names.clear();
    }

    /// A length, and where it came from.
    pub(super) fn find(&self, name: &str) -> Option<(usize, &'static str)> {
        let place = self.names.iter().position(|[own, _]| *own == name)?;
        Some((self.lens[place], self.names[place][1]))
    }

    pub(super) fn add(
        &mut self,
        name: &'static str,
        source: &'static str,
        len: usize,
    ) -> Result<(), Error> {
        ensure!(
            len <= MAX_MODEL_LENGTH,
            Overflow,
            "a length is {}, and the limit is {}",
            len,
            MAX_MODEL_LENGTH
        );
        self.lens.push(len);
        self.names.push([name, source]);
        Ok(())
    }
}

/// Prints as ` (batch = 2 from `x`, ...)`, or as nothing.
impl fmt::Display for Lengths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (place, ([name, source], len)) in self.names.iter().zip(&self.lens).enumerate() {
            write!(f, "{}{name} = {len}", if place == 0 { " (" } else { ", " })?;
            // A length that a stage computes has the name of its value.
            if name == source {
                f.write_str(" as computed")
            } else {
                write!(f, " from `{source}`")
            }?;
        }
        f.write_str(if self.names.is_empty() { "" } else { ")" })
    }
}

impl Port {
    /// An input with this name, dtype and axes.
    #[must_use]
    pub const fn new(name: &'static str, dtype: Dtype, dims: &'static [Dim]) -> Self {
        Self { name, dtype, dims }
    }

    /// Checks a tensor, and adds the lengths that it is the first to give.
    pub(super) fn check(&self, tensor: &Tensor<'_>, lengths: &mut Lengths) -> Result<(), Error> {
        tensor.0.check_form()?;
        let is_plain = tensor.storage() == self.dtype.into() && tensor.0.packed.is_none();
        ensure!(is_plain, Unsupported, "it must be plain {}, not {}", self.dtype, tensor.storage());
        let shape = tensor.shape();
        let misfit = || {
            error!(Shape, "its shape must be")
                .adding(format_args!(" [{}], not {shape:?}", Listed(self.dims)))
        };
        if shape.len() != self.dims.len() {
            return Err(misfit());
        }
        for (dim, &len) in self.dims.iter().zip(shape) {
            match *dim {
                Dim::Fixed(fixed) if fixed != len => return Err(misfit()),
                Dim::Fixed(_) => {}
                Dim::Named(name) => match lengths.find(name) {
                    None => lengths.add(name, self.name, len)?,
                    Some((known, source)) if known != len => {
                        return Err(misfit()
                            .adding(format_args!(", since {name} is {known} in `{source}`")));
                    }
                    Some(_) => {}
                },
            }
        }
        Ok(())
    }
}

/// The tensor itself if a network can read it where it lies, or else a dense copy in `memory`.
pub(super) fn dense(tensor: &Tensor<'_>, memory: &mut Memory) -> Result<Raw, Error> {
    let Raw { dtype, layout, may_alias, .. } = tensor.0;
    if layout.is_dense && !may_alias {
        return Ok(tensor.0);
    }
    ensure!(dtype.bits() >= 8, Layout, "an input of {} must be dense", dtype);
    memory.resize(dtype.bytes_for(layout.elements))?;
    for (number, to) in memory.bytes_mut().chunks_exact_mut(dtype.bytes_for(1)).enumerate() {
        let from = tensor.0.address(layout.run_from(number, 1)?.offset);
        // SAFETY: the offset is that of an element of the tensor, which is alive.
        to.copy_from_slice(unsafe { core::slice::from_raw_parts(from, to.len()) });
    }
    memory.fitted(dtype, layout.shape)
}
