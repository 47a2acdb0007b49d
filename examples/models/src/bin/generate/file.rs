//! A GGUF file in a memory map.

use anyhow::{Context, Result, bail, ensure};
use gguf_rs_lib::format::metadata::Metadata;
use gguf_rs_lib::reader::file_reader::{GGUFFileReader, GGUFReaderConfig};
use kernelsmith::marker::Dyn;
use kernelsmith::{Blocks, Dtype, Packed, Tensor, View, formats};
use memmap2::Mmap;
use std::cell::RefCell;
use std::collections::HashSet;
use std::io::Cursor;
use std::path::Path;

pub fn map(path: &Path) -> Result<Mmap> {
    // SAFETY: as any engine does, this trusts that the model is not rewritten while it runs.
    Ok(unsafe { Mmap::map(&std::fs::File::open(path)?)? })
}

pub struct Gguf<'a> {
    map: &'a Mmap,
    header: GGUFFileReader<Cursor<&'a [u8]>>,
    used: RefCell<HashSet<String>>,
}

impl<'a> Gguf<'a> {
    pub fn new(map: &'a Mmap) -> Result<Self> {
        ensure!(map.starts_with(b"GGUF"), "it is not a GGUF file");
        let config = GGUFReaderConfig { validate_integrity: false, ..Default::default() };
        let header = GGUFFileReader::with_config(Cursor::new(&map[..]), config)
            .context("its header is cut off or damaged")?;
        Ok(Self { map, header, used: RefCell::default() })
    }

    pub fn metadata(&self) -> &Metadata {
        self.header.metadata()
    }

    pub fn has(&self, name: &str) -> bool {
        self.header.get_tensor_info(name).is_some()
    }

    /// The lengths of a tensor's axes, the last fastest.
    pub fn shape(&self, name: &str) -> Result<Vec<usize>> {
        let info =
            self.header.get_tensor_info(name).with_context(|| format!("it has no `{name}`"))?;
        info.shape().dims().iter().rev().map(|&len| Ok(len.try_into()?)).collect()
    }

    fn bytes(&self, name: &str, shape: &[usize]) -> Result<(&'static str, &'a [u8])> {
        let own = self.shape(name)?;
        ensure!(own == shape, "`{name}` has the shape {own:?}, not {shape:?}");
        let info = self.header.get_tensor_info(name).context("no such tensor")?;
        let start = self.header.tensor_data_offset().saturating_add(info.data_offset());
        let range = start.try_into()?
            ..start.saturating_add(info.checked_expected_data_size()?).try_into()?;
        let bytes =
            self.map.get(range).with_context(|| format!("it is cut off within `{name}`"))?;
        self.used.borrow_mut().insert(name.into());
        Ok((info.tensor_type().name(), bytes))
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
        match self
            .header
            .tensor_names()
            .into_iter()
            .find(|&name| !self.used.borrow().contains(name))
        {
            Some(name) => bail!("its tensor `{name}` is not supported"),
            None => Ok(()),
        }
    }
}
