//! Finds a model's weights in their file, computes those that follow from others, and packs them.

use super::Definition;
use super::graph::{Form, Graph, Source, Written};
use super::inputs::Lengths;
use super::memory::Memory;
use crate::exec::Options;
use crate::marker::Dyn;
use crate::{
    Backend, Dtype, Error, Packed, Tensor, View, affine, affine_blocked, affine_per_axis,
    symmetric, symmetric_blocked, symmetric_per_axis,
};
use alloc::{collections::BTreeMap, vec::Vec};
use core::fmt;
use kernelsmith_common::checksum;

/// What tells the file of a model's weights from any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WeightsFile(Option<Fingerprint>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Fingerprint {
    len: usize,
    header: u64,
    whole: u64,
}

impl WeightsFile {
    /// A safetensors file of `len` bytes, with these checksums of its header and of all of it.
    /// `kernelsmith-onnx` writes them, and puts a checksum of the tensors in the header.
    #[must_use]
    pub const fn new(len: usize, header: u64, whole: u64) -> Self {
        Self(Some(Fingerprint { len, header, whole }))
    }

    /// Any file that is long enough.
    #[must_use]
    pub const fn unchecked() -> Self {
        Self(None)
    }

    /// Checks the length and the header, which does not make the system read the rest.
    fn check_header(self, file: &[u8]) -> Result<(), Error> {
        let Some(expected) = self.0 else { return Ok(()) };
        ensure!(
            file.len() == expected.len,
            Weights,
            "the weights have {} bytes, but this model's have {}",
            file.len(),
            expected.len
        );
        let header = file
            .split_first_chunk()
            .and_then(|(len, rest)| rest.get(..usize::try_from(u64::from_le_bytes(*len)).ok()?));
        ensure!(
            header.map(checksum) == Some(expected.header),
            Weights,
            "the weights were not generated with this model's source"
        );
        Ok(())
    }

    fn check_all(self, file: &[u8]) -> Result<(), Error> {
        self.check_header(file)?;
        ensure!(
            self.0.is_none_or(|expected| expected.whole == checksum(file)),
            Weights,
            "the weights are damaged"
        );
        Ok(())
    }
}

/// A tensor that every run of a model shares.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Weight {
    name: &'static str,
    /// A computed weight has none.
    offset: Option<usize>,
    dtype: Dtype,
    shape: &'static [usize],
    packed_over: &'static [isize],
    scales: Scales,
    is_temporary: bool,
}

#[derive(Clone, Copy, Debug)]
enum Scales {
    None,
    PerTensor(f32, i32),
    Several {
        axis: isize,
        block: Option<usize>,
        scales: &'static str,
        zero_points: Option<&'static str>,
    },
}

impl Weight {
    /// The dense, little-endian elements that start at this byte of the file.
    pub const fn at(
        offset: usize,
        name: &'static str,
        dtype: Dtype,
        shape: &'static [usize],
    ) -> Self {
        Self { offset: Some(offset), ..Self::computed(name, dtype, shape) }
    }

    /// The value of this name that the [preparation](Definition::with_preparation) keeps.
    pub const fn computed(name: &'static str, dtype: Dtype, shape: &'static [usize]) -> Self {
        Self {
            name,
            offset: None,
            dtype,
            shape,
            packed_over: &[],
            scales: Scales::None,
            is_temporary: false,
        }
    }

    /// Packs it for a `dot` over these axes, as [`Packed::over`] does.
    pub const fn packed(self, axes: &'static [isize]) -> Self {
        Self { packed_over: axes, ..self }
    }

    /// Makes it codes with this scale and zero point. With a zero point of 0 they are symmetric.
    pub const fn per_tensor(self, scale: f32, zero_point: i32) -> Self {
        Self { scales: Scales::PerTensor(scale, zero_point), ..self }
    }

    /// Makes it codes, with the weights of these names as their scales and zero points along an axis.
    pub const fn per_axis(
        self,
        axis: isize,
        scales: &'static str,
        zero_points: Option<&'static str>,
    ) -> Self {
        Self { scales: Scales::Several { axis, block: None, scales, zero_points }, ..self }
    }

    /// The same, for blocks of `block` codes along an axis.
    pub const fn blocked(
        self,
        axis: isize,
        block: usize,
        scales: &'static str,
        zero_points: Option<&'static str>,
    ) -> Self {
        Self { scales: Scales::Several { axis, block: Some(block), scales, zero_points }, ..self }
    }

    /// Drops it once the other weights are computed and packed.
    pub const fn temporary(self) -> Self {
        Self { is_temporary: true, ..self }
    }

    fn bytes_in<'f>(&self, file: &'f [u8], offset: usize) -> Result<&'f [u8], Error> {
        let elements =
            self.shape.iter().fold(1_usize, |elements, &len| elements.saturating_mul(len));
        let bytes = file.get(offset..).and_then(|rest| rest.get(..self.dtype.bytes_for(elements)));
        bytes.ok_or_else(|| error!(Weights, "it lies outside the file"))
    }

    /// Checks that a value which the preparation kept is what the table says. Axes of length 1 do not count.
    fn check_computed(&self, form: &Form) -> Result<(), Error> {
        let is_long = |&&len: &&usize| len != 1;
        let has_shape = form.shape.iter().filter(is_long).eq(self.shape.iter().filter(is_long));
        if form.dtype() == self.dtype && has_shape {
            return Ok(());
        }
        Err(error!(Weights, "it is declared as").adding(format_args!(
            " {} {:?}, but computed as {} {:?}",
            self.dtype,
            self.shape,
            form.dtype(),
            form.shape
        )))
    }

    fn with_scales<'t>(
        &self,
        codes: View<'t, Dyn>,
        find: impl Fn(&str) -> Result<View<'t, Dyn>, Error>,
    ) -> Result<Tensor<'t>, Error> {
        Ok(match self.scales {
            Scales::None => Tensor::new(codes),
            Scales::PerTensor(scale, 0) => Tensor::new(symmetric(codes, scale)),
            Scales::PerTensor(scale, zero_point) => Tensor::new(affine(codes, scale, zero_point)),
            Scales::Several { axis, block, scales, zero_points } => {
                match (block, find(scales)?, zero_points.map(find).transpose()?) {
                    (None, scales, None) => Tensor::new(symmetric_per_axis(codes, axis, scales)),
                    (None, scales, Some(zeros)) => {
                        Tensor::new(affine_per_axis(codes, axis, scales, zeros))
                    }
                    (Some(block), scales, None) => {
                        Tensor::new(symmetric_blocked(codes, axis, block, scales))
                    }
                    (Some(block), scales, Some(zeros)) => {
                        Tensor::new(affine_blocked(codes, axis, block, scales, zeros))
                    }
                }
            }
        })
    }
}

/// A weight, as far as it has been loaded.
enum Held<'f> {
    Nothing,
    InFile(&'f [u8]),
    Owned(Memory),
    Packed(alloc::boxed::Box<Packed<Dyn>>),
}

impl Held<'_> {
    fn view(&self, weight: &Weight) -> Result<View<'_, Dyn>, Error> {
        let bytes = match self {
            Self::InFile(bytes) => bytes,
            Self::Owned(memory) => memory.bytes(),
            Self::Nothing | Self::Packed(_) => {
                bail!(Weights, "it is packed, or nothing gives it data")
            }
        };
        View::from_dtype(weight.dtype, bytes, weight.shape)
    }
}

/// The weights of a model, ready for its calls. Any number of [`Session`](super::Session)s can share them.
pub struct Weights {
    pub(super) definition: &'static Definition,
    held: Vec<Held<'static>>,
}

impl Weights {
    /// Loads weights that are part of the program, as `include_bytes!` gives them. Those that are not packed
    /// are read where they lie.
    ///
    /// # Errors
    /// If the file is not the one that the definition names, or the definition has a mistake.
    pub fn embedded(definition: &'static Definition, file: &'static [u8]) -> Result<Self, Error> {
        definition.file.check_header(file)?;
        Ok(Self { definition, held: load(definition, file)? })
    }

    /// Loads weights from the bytes of their file, and copies what it keeps.
    ///
    /// # Errors
    /// As [`embedded`](Self::embedded), or if any byte of the file has changed.
    pub fn from_bytes(definition: &'static Definition, file: &[u8]) -> Result<Self, Error> {
        definition.file.check_all(file)?;
        let owned = |held| match held {
            Held::InFile(bytes) => Memory::copy_of(bytes).map(Held::Owned),
            Held::Owned(memory) => Ok(Held::Owned(memory)),
            Held::Packed(packed) => Ok(Held::Packed(packed)),
            Held::Nothing => Ok(Held::Nothing),
        };
        Ok(Self {
            definition,
            held: load(definition, file)?.into_iter().map(owned).collect::<Result<_, _>>()?,
        })
    }

    /// The model that they belong to.
    #[must_use]
    pub fn definition(&self) -> &'static Definition {
        self.definition
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = (&'static str, Source<'_>)> {
        sources(self.definition.weights, &self.held)
    }
}

fn sources<'a>(
    weights: &'static [Weight],
    held: &'a [Held<'_>],
) -> impl Iterator<Item = (&'static str, Source<'a>)> {
    (0..weights.len()).filter_map(move |place| {
        Some((weights[place].name, Source::Weight(tensor(weights, held, place).ok()?)))
    })
}

/// A weight as calls take it.
fn tensor<'a>(weights: &[Weight], held: &'a [Held<'_>], place: usize) -> Result<Tensor<'a>, Error> {
    if let Held::Packed(packed) = &held[place] {
        return Ok(Tensor::new(&**packed));
    }
    let view = |place: usize| held[place].view(&weights[place]);
    weights[place].with_scales(view(place)?, |name| view(place_of(weights, name)?))
}

fn place_of(weights: &[Weight], name: &str) -> Result<usize, Error> {
    let unknown = || error!(Name, "no weight has the name").adding(format_args!(" `{name}`"));
    weights.iter().position(|weight| weight.name == name).ok_or_else(unknown)
}

/// Calls find inputs and weights by name, so no two may have the same.
fn check_names(definition: &Definition) -> Result<(), Error> {
    let inputs = definition.inputs.iter().map(|port| port.name);
    let mut seen = BTreeMap::new();
    for (place, name) in
        inputs.chain(definition.weights.iter().map(|weight| weight.name)).enumerate()
    {
        if seen.insert(name, place).is_some() {
            let error = error!(Name, "two inputs or weights have the name");
            return Err(error.adding(format_args!(" `{name}`")));
        }
    }
    Ok(())
}

fn load<'f>(definition: &Definition, file: &'f [u8]) -> Result<Vec<Held<'f>>, Error> {
    ensure!(cfg!(target_endian = "little"), Unsupported, "a model needs a little-endian CPU");
    check_names(definition)?;
    let weights = definition.weights;
    let blame =
        |weight: &Weight, error: Error| error.within(format_args!("weight `{}`", weight.name));
    let in_file = |weight: &Weight| match weight.offset {
        Some(offset) => {
            weight.bytes_in(file, offset).map(Held::InFile).map_err(|error| blame(weight, error))
        }
        None => Ok(Held::Nothing),
    };
    let mut held = weights.iter().map(in_file).collect::<Result<Vec<_>, _>>()?;
    if let Some(preparation) = definition.preparation {
        for (value, memory) in prepare(preparation, sources(weights, &held))? {
            let place = place_of(weights, value.name)?;
            weights[place]
                .check_computed(&value.form)
                .map_err(|error| blame(&weights[place], error))?;
            held[place] = Held::Owned(memory);
        }
    }
    for (place, weight) in weights.iter().enumerate() {
        let tensor = tensor(weights, &held, place).map_err(|error| blame(weight, error))?;
        if !weight.packed_over.is_empty() {
            let packed =
                Packed::over(tensor, weight.packed_over).map_err(|error| blame(weight, error))?;
            held[place] = Held::Packed(packed.into());
        }
    }
    for (held, _) in held.iter_mut().zip(weights).filter(|(_, weight)| weight.is_temporary) {
        *held = Held::Nothing;
    }
    Ok(held)
}

/// Runs the calls that compute weights, and returns the values that they keep.
fn prepare<'a>(
    preparation: super::Stage,
    sources: impl Iterator<Item = (&'static str, Source<'a>)>,
) -> Result<Vec<(Written, Memory)>, Error> {
    let (network, bindings) = Graph::build(preparation, sources, &Lengths::default())?;
    let mut kept: Vec<_> = bindings.kept.iter().map(|&value| (value, Memory::default())).collect();
    let outputs =
        bindings.kept.iter().zip(&mut kept).map(|(value, (_, memory))| value.in_memory(memory));
    let mut compiled = network.compile(&[Backend::selected()?])?;
    // SAFETY: each output has memory of its own, which outlives the run.
    unsafe { compiled.run_on(core::iter::empty(), outputs, Options::default(), &mut |_| {}) }?;
    Ok(kept)
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weights").field("tensors", &self.held.len()).finish_non_exhaustive()
    }
}
