//! A ResNet as a `Network`.

use crate::kernels::{
    ACTIVATE, ACTIVATE_ONTO, ARRANGE, AVERAGE, CALIBRATE, CONVOLVE, CONVOLVE_ONTO, MAX_POOL,
};
use crate::weights::{Layer, Tile, Weights};
use anyhow::Result;
use kernelsmith::{
    Attribute, CompiledNetwork, Dtype, Encoding, Kernel, Network, Tensor, TensorMut, ValueId,
    affine, ops,
};
use kernelsmith_models::Device;

pub const SIDE: usize = 224;
pub const IMAGE_LEN: usize = 3 * SIDE * SIDE;
const CHANNELS_LAST: [isize; 4] = [0, 2, 3, 1];

/// The scale and the zero point of each activation, in the order that they are computed.
pub struct Calibration(Vec<[f32; 2]>);

#[derive(Clone, Copy)]
pub enum Precision<'a> {
    Float,
    /// Floats, with an output for the best scale and zero point of each activation.
    Observing,
    Int8(&'a Calibration),
}

pub struct ResNet<'a> {
    network: CompiledNetwork<'a>,
    device: &'a Device,
    images: ValueId,
    logits: ValueId,
    observed: Vec<ValueId>,
}

struct Builder<'a> {
    network: Network<'a>,
    precision: Precision<'a>,
    activations: usize,
    observed: Vec<ValueId>,
}

impl<'a> ResNet<'a> {
    pub fn new(
        weights: &'a Weights,
        precision: Precision<'a>,
        batch: usize,
        device: &'a Device,
    ) -> Result<Self> {
        let mut net =
            Builder { network: Network::new(), precision, activations: 0, observed: Vec::new() };
        let images = net.network.input(Dtype::F32, &[batch, 3, SIDE, SIDE]);
        let x = net.activation("arrange", ARRANGE, &[images], &[]);
        let stem = net.convolve(&weights.stem, x, None, 2, 0.0);
        // With the scale of its input, the pool only compares codes.
        net.activations -= 1;
        net.observed.truncate(2 * net.activations);
        let mut x = net.activation("max pool", MAX_POOL, &[stem], &[]);
        for block in &weights.blocks {
            let residual = match &block.shortcut {
                Some(layer) => net.convolve(layer, x, None, block.stride, f64::NEG_INFINITY),
                None => x,
            };
            let inner = net.convolve(&block.first, x, None, block.stride, 0.0);
            x = net.convolve(&block.second, inner, Some(residual), 1, 0.0);
        }
        let features = net.activation("average", AVERAGE, &[x], &[]);

        let (inputs, Builder { mut network, observed, .. }) =
            (net.operands(&weights.classifier, features), net);
        let logits = network.value(Dtype::F32);
        network.node("fc", CONVOLVE, &inputs, &[logits], &attributes(1, f64::NEG_INFINITY));
        observed.iter().chain([&logits]).for_each(|&id| network.output(id));
        Ok(Self { network: network.compile(&[device.backend])?, device, images, logits, observed })
    }

    pub fn new_logits(&self) -> Vec<f32> {
        vec![0.0; self.network.shape(self.logits).map_or(0, |shape| shape.iter().product())]
    }

    pub fn run(&mut self, images: &[f32], logits: &mut [f32]) -> Result<()> {
        let outputs = &mut [(self.logits, TensorMut::new(self.device.to(logits)))];
        Ok(self.network.run(&[(self.images, Tensor::new(images))], outputs)?)
    }
}

impl Calibration {
    /// Runs float weights on some images, and notes the range of each activation.
    pub fn new(weights: &Weights, images: &[f32], device: &Device) -> Result<Self> {
        let mut net = ResNet::new(weights, Precision::Observing, images.len() / IMAGE_LEN, device)?;
        let (mut logits, mut parameters) =
            (net.new_logits(), vec![[0.0; 2]; net.observed.len() / 2]);
        let places = parameters.as_flattened_mut().chunks_mut(1).map(TensorMut::new);
        let mut outputs: Vec<_> = net.observed.iter().copied().zip(places).collect();
        outputs.push((net.logits, TensorMut::new(device.to(&mut logits))));
        net.network.run(&[(net.images, Tensor::new(images))], &mut outputs)?;
        Ok(Self(parameters))
    }
}

fn attributes(stride: i64, least: f64) -> [(&'static str, Attribute<'static>); 2] {
    [("stride", Attribute::Int(stride)), ("least", Attribute::Float(least))]
}

impl<'a> Builder<'a> {
    fn activation(
        &mut self,
        name: &str,
        kernel: Kernel,
        inputs: &[ValueId],
        attributes: &[(&str, Attribute<'_>)],
    ) -> ValueId {
        let encoding: Encoding<'_> = match self.precision {
            Precision::Int8(Calibration(all)) => {
                let [scale, zero_point] = all[self.activations];
                affine(Dtype::U8, scale, zero_point as i32).into()
            }
            _ => Dtype::F32.into(),
        };
        self.activations += 1;
        let y = self.network.value_in_order(encoding, &CHANNELS_LAST);
        self.network.node(name, kernel, inputs, &[y], attributes);
        if let Precision::Observing = self.precision {
            let parameters = [(); 2].map(|()| self.network.value(Dtype::F32));
            self.network.node("calibrate", CALIBRATE, &[y], &parameters, &[]);
            self.observed.extend(parameters);
        }
        y
    }

    fn operands(&mut self, layer: &'a Layer, x: ValueId) -> Vec<ValueId> {
        vec![x, self.network.constant(&layer.filters), self.network.constant(&layer.bias)]
    }

    /// The sums of a convolution with its bias. Each transform swaps the last two axes, so the values
    /// between two passes have their columns before their rows.
    fn winograd(&mut self, layer: &'a Layer, tile: Tile, x: ValueId) -> ValueId {
        const BETWEEN_PASSES: [isize; 5] = [0, 1, 4, 3, 2];
        const TILES: [isize; 6] = [0, 1, 2, 4, 5, 3];
        let (input, output) = match tile {
            Tile::Two => (ops::WINOGRAD2_INPUT, ops::WINOGRAD2_OUTPUT),
            Tile::Four => (ops::WINOGRAD4_INPUT, ops::WINOGRAD4_OUTPUT),
        };
        let [filters, bias] =
            [self.network.constant(&layer.filters), self.network.constant(&layer.bias)];
        let mut step = |kernel, inputs: &[ValueId], order: &[isize], attributes: &[_]| {
            let y = self.network.value_in_order(Dtype::F32, order);
            self.network.node(&layer.name, kernel, inputs, &[y], attributes);
            y
        };
        let pads = [("pads", Attribute::Ints(&[1, 1]))];
        let lines = step(input, &[x], &BETWEEN_PASSES, &pads);
        let tiles = step(input, &[lines], &TILES, &pads);
        let products = step(ops::WINOGRAD_PRODUCT, &[tiles, filters, bias], &TILES, &[]);
        let lines = step(output, &[products], &BETWEEN_PASSES, &[]);
        step(output, &[lines], &CHANNELS_LAST, &[])
    }

    fn convolve(
        &mut self,
        layer: &'a Layer,
        x: ValueId,
        residual: Option<ValueId>,
        stride: i64,
        least: f64,
    ) -> ValueId {
        if let Some(tile) = layer.winograd {
            let inputs =
                Vec::from_iter([self.winograd(layer, tile, x)].into_iter().chain(residual));
            let kernel = if residual.is_some() { ACTIVATE_ONTO } else { ACTIVATE };
            return self.activation(
                &layer.name,
                kernel,
                &inputs,
                &[("least", Attribute::Float(least))],
            );
        }
        let mut inputs = self.operands(layer, x);
        inputs.extend(residual);
        let kernel = if residual.is_some() { CONVOLVE_ONTO } else { CONVOLVE };
        self.activation(&layer.name, kernel, &inputs, &attributes(stride, least))
    }
}
