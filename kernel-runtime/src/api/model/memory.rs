//! Dense tensors that a model owns: its weights, and the values that outlive a stage.

use crate::api::network::{Line, lines_for, zeroed};
use crate::types::{Layout, Raw};
use crate::{Dtype, Error, Shape};
use alloc::vec::Vec;

/// Bytes that start on a cache line. They can grow, and never shrink.
#[derive(Default)]
pub(super) struct Memory {
    lines: Vec<Line>,
    len: usize,
}

impl Memory {
    pub(super) fn copy_of(bytes: &[u8]) -> Result<Self, Error> {
        let mut memory = Self::default();
        memory.resize(bytes.len())?;
        memory.bytes_mut().copy_from_slice(bytes);
        Ok(memory)
    }

    /// The contents are unspecified afterwards.
    pub(super) fn resize(&mut self, len: usize) -> Result<(), Error> {
        if self.lines.len() < lines_for(len) {
            self.lines = zeroed(lines_for(len))?;
        }
        self.len = len;
        Ok(())
    }

    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the lines are initialized bytes, and there are at least `len` of those.
        unsafe { core::slice::from_raw_parts(self.lines.as_ptr().cast(), self.len) }
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the borrow is unique.
        unsafe { core::slice::from_raw_parts_mut(self.lines.as_mut_ptr().cast(), self.len) }
    }

    /// Makes room for a dense tensor, and describes it.
    pub(super) fn fitted(&mut self, dtype: Dtype, shape: Shape) -> Result<Raw, Error> {
        self.resize(dtype.bytes_for(shape.elements()))?;
        Ok(Raw::new(self.lines.as_mut_ptr().cast(), dtype, Layout::dense(shape)))
    }
}
