//! The layers of a ResNet from timm's safetensors file, with their batch norms folded in.

use crate::kernels::{WIDEN, fold_norm, quantize_filters};
use crate::resnet::SIDE;
use anyhow::{Context, Result, bail, ensure};
use kernelsmith::marker::Dyn;
use kernelsmith::{Dtype, Packed, Tensor, TensorMut, View, ViewMut, ops, symmetric_per_axis};
use safetensors::SafeTensors;
use std::cell::RefCell;
use std::collections::HashSet;

pub struct Weights {
    pub stem: Layer,
    pub blocks: Vec<Block>,
    pub classifier: Layer,
}

pub struct Block {
    pub stride: i64,
    pub first: Layer,
    pub second: Layer,
    pub shortcut: Option<Layer>,
}

pub struct Layer {
    pub name: String,
    pub filters: Packed<Dyn>,
    /// If present, the filters have been transformed for these tiles.
    pub winograd: Option<Tile>,
    pub bias: Vec<f32>,
}

/// The side of the tiles of a Winograd convolution.
#[derive(Clone, Copy)]
pub enum Tile {
    Two = 2,
    Four = 4,
}

impl Tile {
    /// The largest tiles that cover the images of a stage exactly. Those of the last are 7 x 7, where
    /// the time goes into reading the filters, and transformed ones are larger.
    fn for_stage(stage: u32) -> Option<Self> {
        let side = SIDE / (2 << stage);
        [Self::Four, Self::Two].into_iter().find(|&tile| side.is_multiple_of(tile as usize))
    }
}

struct Source<'a> {
    file: SafeTensors<'a>,
    in_int8: bool,
    used: RefCell<HashSet<String>>,
}

impl Weights {
    pub fn load(bytes: &[u8], in_int8: bool) -> Result<Self> {
        let file =
            SafeTensors::deserialize(bytes).context("it is cut off, or not a safetensors file")?;
        let source = Source { file, in_int8, used: RefCell::default() };
        ensure!(!source.has("layer1.0.conv3"), "ResNets with bottleneck blocks are not supported");
        let (stem, mut blocks) = (source.convolution("conv1", "bn1", None)?, Vec::new());
        for stage in 1..=4 {
            for number in (0..).take_while(|&number| {
                number == 0 || source.has(&format!("layer{stage}.{number}.conv1"))
            }) {
                let name = |part| format!("layer{stage}.{number}.{part}");
                let layer =
                    |filters, norm, tile| source.convolution(&name(filters), &name(norm), tile);
                let tile = Tile::for_stage(stage).filter(|_| !in_int8);
                let shrinks = stage > 1 && number == 0;
                blocks.push(Block {
                    stride: if shrinks { 2 } else { 1 },
                    first: layer("conv1", "bn1", tile.filter(|_| !shrinks))?,
                    second: layer("conv2", "bn2", tile)?,
                    shortcut: shrinks
                        .then(|| layer("downsample.0", "downsample.1", None))
                        .transpose()?,
                });
            }
        }
        let ((filters, shape), (bias, _)) =
            (source.floats("fc.weight")?, source.floats("fc.bias")?);
        let classifier = source.layer("fc", &filters, &[&shape[..], &[1, 1]].concat(), bias)?;
        source.check_all_used()?;
        Ok(Self { stem, blocks, classifier })
    }
}

impl Source<'_> {
    fn has(&self, layer: &str) -> bool {
        self.file.tensor(&format!("{layer}.weight")).is_ok()
    }

    /// Refuses a model with parts that would be ignored, such as biases or squeeze-and-excitation.
    fn check_all_used(&self) -> Result<()> {
        // A batch norm counts its batches for training alone.
        let matters = |name: &str| !name.ends_with(".num_batches_tracked");
        let (names, used) = (self.file.names(), self.used.borrow());
        match names.into_iter().filter(|&name| matters(name) && !used.contains(name)).min() {
            Some(name) => bail!("its tensor `{name}` is not supported"),
            None => Ok(()),
        }
    }

    fn floats(&self, name: &str) -> Result<(Vec<f32>, Vec<usize>)> {
        let Ok(tensor) = self.file.tensor(name) else {
            bail!("it has no `{name}`, so it is not a ResNet with timm's or torchvision's names");
        };
        self.used.borrow_mut().insert(name.into());
        let dtype = match tensor.dtype() {
            safetensors::Dtype::F32 => Dtype::F32,
            safetensors::Dtype::F16 => Dtype::F16,
            safetensors::Dtype::BF16 => Dtype::Bf16,
            other => bail!("`{name}` is {other}, not F32, F16 or BF16"),
        };
        let mut floats = vec![0.0; tensor.shape().iter().product()];
        ensure!(!floats.is_empty(), "`{name}` is empty");
        let stored = Tensor::new(View::from_dtype(dtype, tensor.data(), &[floats.len()])?);
        let widen = WIDEN.configure(&[dtype.into()], &[Dtype::F32.into()], &[])?;
        widen.run(&[stored], &mut [TensorMut::new(&mut floats)])?;
        Ok((floats, tensor.shape().into()))
    }

    fn convolution(&self, name: &str, norm: &str, tile: Option<Tile>) -> Result<Layer> {
        let (filters, shape) = self.floats(&format!("{name}.weight"))?;
        let [gain, shift, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
            .map(|part| self.floats(&format!("{norm}.{part}")).map(|(floats, _)| floats));
        let rows = as_rows(name, &shape)?;
        let (mut folded, mut bias) = (vec![0.0; filters.len()], vec![0.0; rows[0]]);
        let (filters, output) = (View::new(&filters, &rows)?, ViewMut::new(&mut folded, &rows)?);
        fold_norm(filters, &gain?, &shift?, &mean?, &variance?, output, &mut bias)
            .with_context(|| format!("`{norm}` does not fit `{name}`"))?;
        match (tile, &shape[..]) {
            (Some(tile), &[filters, channels, 3, 3]) => {
                let points = tile as usize + 2;
                let new_shape = [points, points, filters, channels];
                let mut transformed = vec![0.0; new_shape.iter().product()];
                let output = ViewMut::new(&mut transformed, &new_shape)?;
                ops::winograd_filters(View::new(&folded, &shape)?, output, tile as i32)?;
                let filters = Packed::new(Tensor::new(View::new(&transformed, &new_shape)?), -1)?;
                Ok(Layer { name: name.into(), filters, winograd: Some(tile), bias })
            }
            _ => self.layer(name, &folded, &shape, bias),
        }
    }

    fn layer(&self, name: &str, filters: &[f32], shape: &[usize], bias: Vec<f32>) -> Result<Layer> {
        let (rows, pack) = (as_rows(name, shape)?, |filters| Packed::over(filters, &[2, 3, 1]));
        let (mut codes, mut scales) = (Vec::new(), vec![0.0; rows[0]]);
        let filters = if self.in_int8 {
            codes.resize(filters.len(), 0);
            quantize_filters(
                View::new(filters, &rows)?,
                ViewMut::new(&mut codes, &rows)?,
                &mut scales,
            )?;
            pack(Tensor::new(symmetric_per_axis(View::new(&codes, shape)?, 0, &scales)))?
        } else {
            pack(Tensor::new(View::new(filters, shape)?))?
        };
        Ok(Layer { name: name.into(), filters, winograd: None, bias })
    }
}

/// The shape of some filters, with a row for each.
fn as_rows(name: &str, shape: &[usize]) -> Result<[usize; 2]> {
    match *shape {
        [filters, channels, height, width] => Ok([filters, channels * height * width]),
        _ => bail!("`{name}` has the shape {shape:?}, which is not that of filters"),
    }
}
