//! Tensors as files hold them: raw, in a list of numbers, or in another file.

use super::proto;
use crate::dtype::Dtype;
use crate::error::{Result, quoted};
use prost::Message;
use prost::bytes::Bytes;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

/// A dense, row-major tensor of little-endian elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// The type of the elements.
    pub dtype: Dtype,
    /// The lengths of the axes.
    pub shape: Vec<usize>,
    /// Exactly the bytes of the elements.
    pub bytes: Bytes,
}

impl Tensor {
    /// Reads a file of one tensor, such as `input_0.pb`.
    ///
    /// # Errors
    /// If the file cannot be read, or holds no tensor of numbers.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let bytes = std::fs::read(path).map_err(|error| error!("{error}"))?;
            let tensor = proto::Tensor::decode(Bytes::from(bytes))
                .map_err(|_| error!("it is not a tensor"))?;
            Self::of(&tensor, &mut ExternalData::beside(path))
        };
        read().map_err(|error| error.within(path.display()))
    }

    /// The tensor as a message.
    pub fn to_proto(&self) -> proto::Tensor {
        proto::Tensor {
            dims: self.shape.iter().map(|&len| len as i64).collect(),
            data_type: self.dtype.to_onnx(),
            raw_data: self.bytes.clone(),
            ..proto::Tensor::default()
        }
    }

    /// The elements as numbers, unless they are floats of 8 bits or fewer.
    pub fn numbers(&self) -> Option<Vec<f64>> {
        let element = |number| crate::ir::Scalar::read(self.dtype, &self.bytes, number)?.real();
        (0..self.shape.iter().product()).map(element).collect()
    }

    pub(crate) fn of(tensor: &proto::Tensor, external: &mut ExternalData) -> Result<Self> {
        let dtype = Dtype::of_onnx(tensor.data_type.into())?;
        let shape = tensor
            .dims
            .iter()
            .map(|&len| usize::try_from(len))
            .collect::<std::result::Result<Vec<_>, _>>();
        let shape =
            shape.map_err(|_| error!("its shape {:?} has a negative length", tensor.dims))?;
        let size = dtype
            .bytes_for(shape.iter().fold(1, |elements: usize, &len| elements.saturating_mul(len)));
        let bytes = if tensor.data_location == 1 {
            external.read(&tensor.external_data, size)?
        } else if tensor.raw_data.is_empty() {
            listed_bytes(tensor, dtype).into()
        } else {
            tensor.raw_data.clone()
        };
        ensure!(
            bytes.len() == size,
            "it has {} bytes, which are not those of {dtype}{shape:?}",
            bytes.len()
        );
        Ok(Self { dtype, shape, bytes })
    }
}

/// The bytes of a tensor that lists its numbers.
fn listed_bytes(tensor: &proto::Tensor, dtype: Dtype) -> Vec<u8> {
    match dtype {
        Dtype::F32 => tensor.float_data.iter().flat_map(|number| number.to_le_bytes()).collect(),
        Dtype::F64 => tensor.double_data.iter().flat_map(|number| number.to_le_bytes()).collect(),
        Dtype::I64 => tensor.int64_data.iter().flat_map(|number| number.to_le_bytes()).collect(),
        Dtype::U32 => {
            tensor.uint64_data.iter().flat_map(|&number| (number as u32).to_le_bytes()).collect()
        }
        // Each number holds the bits of one element, or of two of 4 bits.
        _ => {
            let low_bytes =
                |number: &i32| number.to_le_bytes().into_iter().take(dtype.bytes_for(1));
            tensor.int32_data.iter().flat_map(low_bytes).collect()
        }
    }
}

/// How often tensors may use each byte of external data, on average. Tied weights use some twice.
const MAX_REUSE: usize = 16;

/// The files beside a model that hold its tensors. Each is read once.
pub(crate) struct ExternalData {
    model: PathBuf,
    /// By their real paths, so that no other spelling reads one again.
    files: BTreeMap<PathBuf, Bytes>,
    /// By the paths that the model names.
    named: BTreeMap<PathBuf, Bytes>,
    /// The bytes of all the files.
    held: usize,
    /// The bytes of all the tensors so far.
    taken: usize,
}

impl ExternalData {
    pub(crate) fn beside(model: &Path) -> Self {
        Self {
            model: model.into(),
            files: BTreeMap::new(),
            named: BTreeMap::new(),
            held: 0,
            taken: 0,
        }
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.named.keys()
    }

    fn read(&mut self, entries: &[proto::Entry], size: usize) -> Result<Bytes> {
        let entry = |key: &str| {
            entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
        };
        let number = |key: &str, default: usize| {
            entry(key)
                .map_or(Ok(default), str::parse)
                .map_err(|_| error!("the {key} of its external data is not a number"))
        };
        let location =
            entry("location").ok_or_else(|| error!("its external data has no location"))?;
        let (offset, len) = (number("offset", 0)?, number("length", size)?);
        let file = self
            .file(location)
            .map_err(|error| error.within(format!("its external data {}", quoted(location))))?;
        let end = offset.checked_add(len).filter(|&end| end <= file.len());
        let end = end.ok_or_else(|| error!("its external data {} is cut off", quoted(location)))?;
        self.taken += len;
        ensure!(
            self.taken / MAX_REUSE <= self.held,
            "its tensors are over {MAX_REUSE} times as large as its external data"
        );
        Ok(file.slice(offset..end))
    }

    fn file(&mut self, location: &str) -> Result<Bytes> {
        let is_below = Path::new(location)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_below, "it lies outside the model's folder");
        let path = self.model.with_file_name(location);
        if let Some(bytes) = self.named.get(&path) {
            return Ok(bytes.clone());
        }
        let real =
            |path: &Path| path.canonicalize().map_err(|error| error!("it cannot be read: {error}"));
        // A download cache makes both files links into one folder, so the model's real folder counts too.
        let (file, folder, model) =
            (real(&path)?, real(&self.model.with_file_name("."))?, real(&self.model)?);
        ensure!(
            file.starts_with(folder) || file.parent() == model.parent(),
            "it is a link that leaves the model's folder"
        );
        ensure!(file.is_file(), "it is not a regular file");
        if !self.files.contains_key(&file) {
            let bytes =
                std::fs::read(&file).map_err(|error| error!("it cannot be read: {error}"))?;
            self.held += bytes.len();
            self.files.insert(file.clone(), bytes.into());
        }
        self.named.insert(path, self.files[&file].clone());
        Ok(self.files[&file].clone())
    }
}
