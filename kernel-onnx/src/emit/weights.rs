//! The table of a model's weights, and the safetensors file that holds them.

use super::function::listed;
use crate::dtype::Dtype;
use crate::names::Names;
use kernelsmith_common::checksum;
use prost::bytes::Bytes;
use std::collections::BTreeMap;

/// The header is padded to this, so that the first tensor starts on a cache line of a mapped file.
const HEADER_ALIGNMENT: usize = 64;

/// What the header starts with.
pub(crate) const WEIGHTS_MARK: &str = r#"{"__metadata__":{"checksum":"#;

#[derive(Default)]
pub(super) struct Weights {
    pub(super) entries: Vec<Entry>,
    tensors: Vec<Stored>,
    /// The tensors that have each length and checksum.
    by_contents: BTreeMap<(usize, u64), Vec<usize>>,
    names: Names,
}

pub(super) struct Entry {
    pub(super) name: String,
    /// The place of its tensor in the file, unless it is computed.
    pub(super) tensor: Option<usize>,
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<usize>,
    /// Calls of the methods of `Weight` that quantize and pack it.
    pub(super) methods: String,
    /// Whether a run needs it, and not only loading.
    pub(super) is_kept: bool,
}

struct Stored {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Bytes,
}

impl Weights {
    /// Adds a tensor to the file unless that has the same bytes already, and returns its place.
    pub(super) fn store(
        &mut self,
        name: &str,
        dtype: Dtype,
        shape: &[usize],
        bytes: Bytes,
    ) -> usize {
        let alike = self.by_contents.entry((bytes.len(), checksum(&bytes))).or_default();
        if let Some(&place) = alike.iter().find(|&&place| {
            self.tensors[place].bytes == bytes && self.tensors[place].dtype == dtype
        }) {
            return place;
        }
        alike.push(self.tensors.len());
        self.names.reserve("__metadata__");
        let shape = if dtype.bits() < 8 { vec![bytes.len()] } else { shape.into() };
        self.tensors.push(Stored { name: self.names.unique(name), dtype, shape, bytes });
        self.tensors.len() - 1
    }

    /// The source of `WEIGHTS` and `WEIGHTS_FILE`, and the file.
    pub(super) fn finish(self) -> (String, Vec<u8>) {
        // The format allows no gaps, so the widest elements come first to keep each tensor aligned.
        let mut order: Vec<_> = (0..self.tensors.len()).collect();
        order.sort_by_key(|&place| std::cmp::Reverse(self.tensors[place].dtype.bits()));
        let (mut offsets, mut end, mut header) = (vec![0; order.len()], 0, String::new());
        for &place in &order {
            let Stored { name, dtype, shape, bytes } = &self.tensors[place];
            offsets[place] = end;
            end += bytes.len();
            let (name, dtype, start) = (json_string(name), dtype.in_safetensors(), offsets[place]);
            header += &format!(
                r#",{name}:{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":[{start},{end}]}}"#
            );
        }
        let checksums: Vec<_> =
            self.by_contents.keys().flat_map(|key| key.1.to_le_bytes()).collect();
        let mut header =
            format!(r#"{WEIGHTS_MARK}"{:016x}"}}{header}}}"#, checksum(&checksums)).into_bytes();
        let start = (size_of::<u64>() + header.len()).next_multiple_of(HEADER_ALIGNMENT);
        header.resize(start - size_of::<u64>(), b' ');
        let mut file = Vec::with_capacity(start + end);
        file.extend_from_slice(&(header.len() as u64).to_le_bytes());
        file.extend_from_slice(&header);
        order.iter().for_each(|&place| file.extend_from_slice(&self.tensors[place].bytes));

        let line = |Entry { name, tensor, dtype, shape, methods, is_kept }: &Entry| {
            let made = tensor
                .map_or("computed(".into(), |place| format!("at({}, ", start + offsets[place]));
            format!(
                "model::Weight::{made}{name:?}, Dtype::{dtype:?}, &{shape:?}){methods}{}",
                if *is_kept { "" } else { ".temporary()" }
            )
        };
        let source = format!(
            "/// Where each weight lies in the file, and how it is packed.\n#[rustfmt::skip]\n#[allow(clippy::approx_constant, clippy::unreadable_literal)]\n\
             const WEIGHTS: &[model::Weight] = {};\n\n\
             /// The length of the file, and the checksums of its header and of all of it.\n#[rustfmt::skip]\n#[allow(clippy::unreadable_literal)]\n\
             const WEIGHTS_FILE: model::WeightsFile = model::WeightsFile::new({}, {:#018x}, {:#018x});\n",
            listed(self.entries.iter().map(line)),
            file.len(),
            checksum(&header),
            checksum(&file),
        );
        (source, file)
    }
}

/// Text as a string of JSON, which is also one of TOML.
#[must_use]
pub fn json_string(text: &str) -> String {
    let escaped = |letter: char| {
        if letter.is_ascii_control() || matches!(letter, '"' | '\\') {
            format!("\\u{:04x}", letter as u32)
        } else {
            letter.into()
        }
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}
