//! A GGUF file in a memory map.

use crate::header::Header;
use crate::metadata::Metadata;
use anyhow::{Context, Result, bail, ensure};
use gguf_rs_lib::format::{GGUFTensorType, TensorInfo};
use kernelsmith::marker::Dyn;
use kernelsmith::{Blocks, Dtype, Packed, Tensor, View, formats};
use memmap2::Mmap;
use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;

pub fn map(path: &Path) -> Result<Mmap> {
    let file = std::fs::File::open(path)?;
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    // SAFETY: as any engine does, this trusts that the model is not rewritten while it runs.
    Ok(unsafe { Mmap::map(&file)? })
}

pub struct Gguf<'a> {
    map: &'a Mmap,
    header: Header,
    used: RefCell<HashSet<String>>,
}

impl<'a> Gguf<'a> {
    pub fn new(map: &'a Mmap) -> Result<Self> {
        let header = Header::read(map)?;
        let parts: u32 = Metadata(&header.keys).optional("split.count")?.unwrap_or(1);
        ensure!(
            parts <= 1,
            "it is one of the {parts} files of a split model; join them with `llama-gguf-split --merge`"
        );
        Ok(Self { map, header, used: RefCell::default() })
    }

    pub fn metadata(&self) -> Metadata<'_> {
        Metadata(&self.header.keys)
    }

    pub fn has(&self, name: &str) -> bool {
        self.header.tensors.contains_key(name)
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        self.header.tensors.get(name).with_context(|| format!("it has no `{name}`"))
    }

    /// The lengths of a tensor's axes, the last fastest.
    pub fn shape(&self, name: &str) -> Result<Vec<usize>> {
        self.info(name)?.dimensions.iter().rev().map(|&len| Ok(len.try_into()?)).collect()
    }

    fn bytes(&self, name: &str, shape: &[usize]) -> Result<(&'static str, &'a [u8])> {
        let own = self.shape(name)?;
        ensure!(own == shape, "`{name}` has the shape {own:?}, not {shape:?}");
        let info = self.info(name)?;
        let kind = GGUFTensorType::from_u32(info.tensor_type)
            .with_context(|| format!("`{name}` is in a format that is not supported"))?;
        let len = info.checked_element_count().and_then(|count| kind.checked_calculate_size(count));
        let len = len.with_context(|| format!("`{name}` has no valid size in {}", kind.name()))?;
        let start = self.header.data_start.saturating_add(info.offset);
        let range = start.try_into()?..start.saturating_add(len).try_into()?;
        let bytes =
            self.map.get(range).with_context(|| format!("it is cut off within `{name}`"))?;
        self.used.borrow_mut().insert(name.into());
        Ok((kind.name(), bytes))
    }

    /// A tensor where it lies in the file.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor<'a>> {
        let (kind, bytes) = self.bytes(name, shape)?;
        Ok(match (formats::find(kind), kind.to_lowercase().parse()) {
            (Some(format), _) => Tensor::new(Blocks::from_format(format, bytes, shape)?),
            (_, Ok(dtype @ (Dtype::F32 | Dtype::F16 | Dtype::Bf16))) => {
                Tensor::new(View::from_dtype(dtype, bytes, shape)?)
            }
            _ => bail!("`{name}` is in the format {kind}, which is not supported"),
        })
    }

    pub fn vector(&self, name: &str, len: usize) -> Result<View<'a, f32>> {
        let (kind, bytes) = self.bytes(name, &[len])?;
        ensure!(kind == "F32", "`{name}` is in the format {kind}, not F32");
        Ok(View::from_bytes(bytes, &[len])?)
    }

    /// A packed copy of a matrix. The file's pages are then given back, so it is in memory once.
    pub fn matrix(&self, name: &str, rows: usize, columns: usize) -> Result<Packed<Dyn>> {
        let packed = Packed::new(self.tensor(name, &[rows, columns])?, 1)?;
        #[cfg(unix)]
        // SAFETY: the map is read-only, so its pages come back from the file as they were.
        unsafe {
            self.map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed)?;
        }
        Ok(packed)
    }

    /// Refuses a model with parts that would be ignored, such as biases.
    pub fn check_all_used(&self) -> Result<()> {
        match self.header.tensors.keys().find(|&name| !self.used.borrow().contains(name)) {
            Some(name) => bail!("its tensor `{name}` is not supported"),
            None => Ok(()),
        }
    }
}
