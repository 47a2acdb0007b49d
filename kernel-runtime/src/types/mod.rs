//! The words that all layers share. Nothing here uses another layer.

#[macro_use]
pub(crate) mod error;

pub(crate) mod backend;
pub(crate) mod binding;
pub(crate) mod cpu;
pub(crate) mod dtype;
pub(crate) mod exact;
pub(crate) mod format;
pub(crate) mod layout;
pub(crate) mod line;
pub(crate) mod operand;
pub(crate) mod order;
pub(crate) mod pipeline;
pub(crate) mod program;
#[cfg(feature = "alloc")]
pub(crate) mod random;
pub(crate) mod ranking;
pub(crate) mod scratch;
pub(crate) mod sort;
pub(crate) mod storage;

pub(crate) use backend::{Backend, Cpu};
pub(crate) use dtype::{Dtype, Element};
pub(crate) use error::Error;
pub(crate) use format::Format;
pub(crate) use layout::{Layout, MAX_RANK, Shape};
pub(crate) use operand::Raw;
pub(crate) use storage::{Granularity, Scheme, Storage};
