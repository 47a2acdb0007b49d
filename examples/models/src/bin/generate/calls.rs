//! Calls the variants that the file's formats need, and keeps their plans for the next pass.

use anyhow::Result;
use kernelsmith::{Attribute, Kernel, Output, Prepared, Tensor, TensorMut};
use kernelsmith_models::Device;

pub struct Calls<'a> {
    pub device: &'a Device,
    /// One for each call of a pass. Passes of the same sizes make the same calls.
    plans: Vec<Prepared>,
    made: usize,
    sizes: [usize; 2],
}

impl<'a> Calls<'a> {
    pub fn new(device: &'a Device) -> Self {
        Self { device, plans: Vec::new(), made: 0, sizes: [0; 2] }
    }

    /// Starts a pass, whose shapes follow from these sizes.
    pub fn start(&mut self, sizes: [usize; 2]) {
        if std::mem::replace(&mut self.sizes, sizes) != sizes {
            self.plans.clear();
        }
        self.made = 0;
    }

    pub fn run(
        &mut self,
        kernel: Kernel,
        inputs: &[Tensor<'_>],
        output: impl Output,
    ) -> Result<()> {
        self.run_with(kernel, inputs, &mut [TensorMut::new(self.device.to(output))], &[])
    }

    /// For a call that not every pass makes.
    pub fn run_once(
        &self,
        kernel: Kernel,
        inputs: &[Tensor<'_>],
        output: impl Output,
    ) -> Result<()> {
        let outputs = &mut [TensorMut::new(self.device.to(output))];
        Ok(prepare(kernel, inputs, outputs, &[])?.run(inputs, outputs)?)
    }

    pub fn run_with(
        &mut self,
        kernel: Kernel,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
        attributes: &[(&str, Attribute<'_>)],
    ) -> Result<()> {
        if self.made == self.plans.len() {
            self.plans.push(prepare(kernel, inputs, outputs, attributes)?);
        }
        self.made += 1;
        Ok(self.plans[self.made - 1].run(inputs, outputs)?)
    }
}

fn prepare(
    kernel: Kernel,
    inputs: &[Tensor<'_>],
    outputs: &mut [TensorMut<'_>],
    attributes: &[(&str, Attribute<'_>)],
) -> Result<Prepared> {
    let from: Vec<_> = inputs.iter().map(Tensor::storage).collect();
    let to: Vec<_> = outputs.iter().map(TensorMut::storage).collect();
    Ok(kernel.configure(&from, &to, attributes)?.prepare(inputs, outputs)?)
}
