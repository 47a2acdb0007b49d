//! The header of a GGUF file: its keys, and where its tensors lie.
//!
//! `gguf_rs_lib` parses each value and each tensor's entry. Its readers of whole files are not used, because they
//! refuse files that llama.cpp writes: those of version 2, and those with a hyphen or a capital in a key.

use crate::metadata::Metadata;
use anyhow::{Context, Result, bail, ensure};
use gguf_rs_lib::format::{GGUF_DEFAULT_ALIGNMENT, GGUFValueType, MetadataValue, TensorInfo};
use std::collections::{BTreeMap, HashMap};
use std::io::Read;

const DAMAGED: &str = "its header is cut off or damaged";

pub struct Header {
    pub keys: HashMap<String, MetadataValue>,
    pub tensors: BTreeMap<String, TensorInfo>,
    /// The place in the file from which the tensors' offsets count.
    pub data_start: u64,
}

impl Header {
    pub fn read(file: &[u8]) -> Result<Self> {
        let mut rest = file.strip_prefix(b"GGUF").context("it is not a GGUF file")?;
        let version = u32::from_le_bytes(take(&mut rest).context(DAMAGED)?);
        // Version 3 added big-endian files, and is otherwise version 2.
        ensure!(!matches!(version.swap_bytes(), 2 | 3), "big-endian files are not supported");
        ensure!(matches!(version, 2 | 3), "it is of GGUF version {version}, not 2 or 3");
        Self::read_entries(file, rest).context(DAMAGED)
    }

    /// `rest` is the part of `file` after the version.
    fn read_entries(file: &[u8], mut rest: &[u8]) -> Result<Self> {
        let tensor_count = u64::from_le_bytes(take(&mut rest)?);
        let key_count = u64::from_le_bytes(take(&mut rest)?);
        let mut keys = HashMap::new();
        for _ in 0..key_count {
            let key = MetadataValue::read_from(&mut rest, GGUFValueType::String)?;
            let key = key.as_str().context("a key is not a string")?;
            let value_type = GGUFValueType::from_u32(u32::from_le_bytes(take(&mut rest)?))?;
            let value = MetadataValue::read_from(&mut rest, value_type)
                .with_context(|| format!("cannot read `{key}`"))?;
            ensure!(keys.insert(key.into(), value).is_none(), "it has `{key}` twice");
        }
        let mut tensors = BTreeMap::new();
        for _ in 0..tensor_count {
            let tensor = TensorInfo::read_from(&mut rest)?;
            if let Some(twin) = tensors.insert(tensor.name.clone(), tensor) {
                bail!("it has `{}` twice", twin.name);
            }
        }
        let alignment: Option<u32> = Metadata(&keys).optional("general.alignment")?;
        let alignment = alignment.map_or(GGUF_DEFAULT_ALIGNMENT as u64, u64::from);
        ensure!(alignment.is_power_of_two(), "its alignment, {alignment}, is not a power of two");
        let data_start = ((file.len() - rest.len()) as u64).next_multiple_of(alignment);
        Ok(Self { keys, tensors, data_start })
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    rest.read_exact(&mut bytes)?;
    Ok(bytes)
}
