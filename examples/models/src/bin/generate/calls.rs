//! Calls the variants that the file's formats need, and keeps their plans for the next pass.

use anyhow::Result;
use kernelsmith::{Attribute, Kernel, Output, Prepared, Tensor, TensorMut};
use kernelsmith_models::Device;

type Attributes = [(&'static str, Attribute<'static>)];

struct Plan {
    kernel: &'static str,
    attributes: Box<Attributes>,
    prepared: Prepared,
}

pub struct Calls<'a> {
    pub device: &'a Device,
    /// Layers share them, so that they are few enough to stay in cache.
    plans: Vec<Plan>,
    /// The plan of each call of a pass. Passes of the same sizes make the same calls.
    order: Vec<usize>,
    made: usize,
    sizes: [usize; 2],
}

impl<'a> Calls<'a> {
    pub fn new(device: &'a Device) -> Self {
        Self { device, plans: Vec::new(), order: Vec::new(), made: 0, sizes: [0; 2] }
    }

    /// Starts a pass, whose shapes follow from these sizes.
    pub fn start(&mut self, sizes: [usize; 2]) {
        if std::mem::replace(&mut self.sizes, sizes) != sizes {
            self.plans.clear();
            self.order.clear();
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
        attributes: &Attributes,
    ) -> Result<()> {
        self.made += 1;
        if let Some(&plan) = self.order.get(self.made - 1) {
            return Ok(self.plans[plan].prepared.run(inputs, outputs)?);
        }
        // A plan refuses operands of other forms, and then writes nothing.
        let used = self.plans.iter().position(|plan| {
            (plan.kernel, &*plan.attributes) == (kernel.name(), attributes)
                && plan.prepared.run(inputs, outputs).is_ok()
        });
        self.order.push(used.unwrap_or(self.plans.len()));
        if used.is_none() {
            let prepared = prepare(kernel, inputs, outputs, attributes)?;
            prepared.run(inputs, outputs)?;
            self.plans.push(Plan {
                kernel: kernel.name(),
                attributes: attributes.into(),
                prepared,
            });
        }
        Ok(())
    }
}

fn prepare(
    kernel: Kernel,
    inputs: &[Tensor<'_>],
    outputs: &mut [TensorMut<'_>],
    attributes: &Attributes,
) -> Result<Prepared> {
    let from: Vec<_> = inputs.iter().map(Tensor::storage).collect();
    let to: Vec<_> = outputs.iter().map(TensorMut::storage).collect();
    Ok(kernel.configure(&from, &to, attributes)?.prepare(inputs, outputs)?)
}
