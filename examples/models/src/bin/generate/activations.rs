//! Rows of numbers on their way from one kernel to the next.

use crate::calls::Calls;
use crate::kernels::{NORMALIZE, QUANTIZE};
use crate::model::Matrix;
use anyhow::Result;
use kernelsmith::Attribute::{Float, Int};
use kernelsmith::{InPlace, Tensor, TensorMut, View, ViewMut, symmetric_blocked};

/// A matrix whose memory is kept from one use to the next.
#[derive(Default)]
pub struct Rows<T = f32> {
    data: Vec<T>,
    shape: [usize; 2],
}

impl<T: kernelsmith::Element + Default + Clone> Rows<T> {
    pub fn write(&mut self, rows: usize, columns: usize) -> Result<ViewMut<'_, T>> {
        self.data.resize(self.data.len().max(rows * columns), T::default());
        self.shape = [rows, columns];
        Ok(ViewMut::new(&mut self.data[..rows * columns], &self.shape)?)
    }

    pub fn elements(&self) -> &[T] {
        &self.data[..self.shape[0] * self.shape[1]]
    }

    pub fn read(&self) -> Result<View<'_, T>> {
        Ok(View::new(self.elements(), &self.shape)?)
    }

    pub fn update(&mut self) -> Result<InPlace<'_, T>> {
        Ok(InPlace::new(&mut self.data[..self.shape[0] * self.shape[1]], &self.shape)?)
    }

    pub fn keep_last(&mut self, rows: usize) {
        let [all, columns] = self.shape;
        self.data.copy_within((all - rows) * columns..all * columns, 0);
        self.shape[0] = rows;
    }
}

/// The left side of some products: floats for float weights, and blocks of `i8` for the rest.
#[derive(Default)]
pub struct Activations {
    pub floats: Rows,
    codes: Rows<i8>,
    scales: Rows,
}

/// Activations take the shortest block among the weights that they meet.
fn block_for(weights: &[&Matrix]) -> usize {
    let blocks = weights.iter().filter_map(|weights| weights.storage().format());
    blocks.map(|format| format.block_len()).min().unwrap_or(weights[0].shape()[1])
}

impl Activations {
    /// Makes the blocks from the floats.
    pub fn quantize(&mut self, calls: &mut Calls<'_>, weights: &[&Matrix]) -> Result<()> {
        let ([rows, columns], block) = (self.floats.shape, block_for(weights));
        let outputs = &mut [
            TensorMut::new(calls.device.to(self.codes.write(rows, columns)?)),
            TensorMut::new(self.scales.write(rows, columns / block)?),
        ];
        calls.run_with(
            QUANTIZE,
            &[Tensor::new(self.floats.read()?)],
            outputs,
            &[("block", Int(block as i64))],
        )
    }

    pub fn normalize(
        &mut self,
        calls: &mut Calls<'_>,
        x: &Rows,
        gain: View<'_, f32>,
        epsilon: f32,
        weights: &[&Matrix],
    ) -> Result<()> {
        let ([rows, columns], block) = (x.shape, block_for(weights));
        let outputs = &mut [
            TensorMut::new(calls.device.to(self.floats.write(rows, columns)?)),
            TensorMut::new(self.codes.write(rows, columns)?),
            TensorMut::new(self.scales.write(rows, columns / block)?),
        ];
        let attributes = [("block", Int(block as i64)), ("epsilon", Float(epsilon.into()))];
        calls.run_with(
            NORMALIZE,
            &[Tensor::new(x.read()?), Tensor::new(gain)],
            outputs,
            &attributes,
        )
    }

    /// These rows, as they suit `weights`.
    pub fn meeting(&self, weights: &Matrix) -> Result<Tensor<'_>> {
        if weights.storage().format().is_none() {
            return Ok(Tensor::new(self.floats.read()?));
        }
        let block = self.codes.shape[1] / self.scales.shape[1];
        Ok(Tensor::new(symmetric_blocked(self.codes.read()?, 1, block, self.scales.elements())))
    }
}
