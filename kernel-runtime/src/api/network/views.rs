//! Values that are other values' memory, seen in another shape or encoding.
//!
//! A view takes no node and no copy. Writing one must leave two things true: no element gets data
//! twice, so that a node's outputs are apart from all that it reads, and a value counts as written
//! only once all of its elements are.

use super::{Encoding, Network, Role, Value, ValueId};
use crate::types::layout::{Layout, resolve_axis};
use crate::{Dtype, Error, Shape, affine};
use alloc::vec::Vec;
use core::ops::Range;
use kernelsmith_common::limits::MAX_VIEW_DEPTH;

#[derive(Clone, Debug)]
pub(super) enum View {
    Reshape(Vec<usize>),
    Permute(Vec<isize>),
    Slice {
        axis: isize,
        range: Range<usize>,
        step: isize,
    },
    Broadcast(Vec<usize>),
    /// One of `siblings`, which are the numbers of values that cover an axis of length `total`.
    Part {
        axis: isize,
        range: Range<usize>,
        total: usize,
        siblings: Range<usize>,
    },
    /// Its own encoding, with the values that give its scale and zero point if any do.
    Encoded(Option<[ValueId; 2]>),
}

/// The one way in which a value gets its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Node,
    /// Through the view of this number, or the parts of which it is the first.
    Views(usize),
}

impl<'a> Network<'a> {
    /// Adds a view of `value` with another shape, and the same elements in row-major order. A node may
    /// write it, if `value` was declared with its shape.
    ///
    /// A view copies nothing. [`compile`](Self::compile) refuses one that strides cannot express, or
    /// that is of packed weights, of a format or of codes with several scales.
    ///
    /// ```
    /// use kernelsmith::{Backend, Dtype, Network, Tensor, TensorMut, kernel};
    ///
    /// kernel! { fn negate(x: f32) -> f32 { -x } }
    ///
    /// // Two nodes write the halves of `y`. They read the columns of `x` as a matrix, the first backwards.
    /// let mut network = Network::new();
    /// let (x, y) = (network.input(Dtype::F32, &[4]), network.value_with_shape(Dtype::F32, &[2, 2]));
    /// let matrix = network.reshape(x, &[2, 2]);
    /// let columns = network.permute(matrix, &[1, 0]);
    /// let (first, second) = (network.slice(columns, 0, 0..1, 1), network.slice(columns, 0, 1..2, 1));
    /// let backwards = network.slice(first, 1, 0..2, -1);
    /// let halves = network.parts(y, 0, &[1, 1]);
    /// network.node("top", NEGATE, &[backwards], &[halves[0]], &[]);
    /// network.node("bottom", NEGATE, &[second], &[halves[1]], &[]);
    /// network.output(y);
    ///
    /// let mut got = [0.0_f32; 4];
    /// let inputs = [(x, Tensor::new(&[1.0_f32, 2.0, 3.0, 4.0]))];
    /// network.compile(Backend::ALL)?.run(&inputs, &mut [(y, TensorMut::new(&mut got))])?;
    /// assert_eq!(got, [-3.0, -1.0, -2.0, -4.0]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn reshape(&mut self, value: ValueId, shape: &[usize]) -> ValueId {
        self.view(value, View::Reshape(shape.into()))
    }

    /// Adds a [view](Self::reshape) whose axis `i` is axis `order[i]` of `value`. A node may write it.
    pub fn permute(&mut self, value: ValueId, order: &[isize]) -> ValueId {
        self.view(value, View::Permute(order.into()))
    }

    /// Adds a [view](Self::reshape) of every `step`th position of a range, for nodes to read. A negative
    /// step starts from the range's last position.
    pub fn slice(
        &mut self,
        value: ValueId,
        axis: isize,
        range: Range<usize>,
        step: isize,
    ) -> ValueId {
        self.view(value, View::Slice { axis, range, step })
    }

    /// Adds a [view](Self::reshape) that repeats `value` to fill `shape` by NumPy's rules, for nodes to read.
    pub fn broadcast(&mut self, value: ValueId, shape: &[usize]) -> ValueId {
        self.view(value, View::Broadcast(shape.into()))
    }

    /// Cuts an axis of `value` into [views](Self::reshape) of these lengths. Once nodes have written all
    /// of them, `value` is their concatenation.
    pub fn parts(&mut self, value: ValueId, axis: isize, lens: &[usize]) -> Vec<ValueId> {
        let total = lens.iter().fold(0_usize, |total, &len| total.saturating_add(len));
        let siblings = self.values.len()..self.values.len() + lens.len();
        let mut end = 0_usize;
        let part = |&len: &usize| {
            let range = end..end.saturating_add(len);
            end = range.end;
            self.view(value, View::Part { axis, range, total, siblings: siblings.clone() })
        };
        lens.iter().map(part).collect()
    }

    /// Adds a [view](Self::reshape) of the same elements with another encoding of their dtype, such as
    /// plain bytes as codes. A node may write it.
    pub fn reinterpret(&mut self, value: ValueId, encoding: impl Into<Encoding<'a>>) -> ValueId {
        let id = self.view(value, View::Encoded(None));
        self.values[id.0].raw = encoding.into().0;
        id
    }

    /// Adds a [view](Self::reshape) of `codes` as `affine` ones, whose scale and zero point each run takes
    /// from two values of one element. Those are an `f32`, and a `u8`, an `i8` or an `i32`. A node may
    /// write the view.
    ///
    /// ```
    /// use kernelsmith::{Backend, Dtype, Network, Tensor, TensorMut, kernel, ops};
    ///
    /// kernel! { fn calibrate(x: f32[k]) -> (f32[], u8[]) { (max_over(k, x) / 255, 0) } }
    ///
    /// let mut network = Network::new();
    /// let (x, codes) = (network.input(Dtype::F32, &[2]), network.value_with_shape(Dtype::U8, &[2]));
    /// let (scale, zero_point) = (network.value(Dtype::F32), network.value(Dtype::U8));
    /// let quantized = network.affine_view(codes, scale, zero_point);
    /// network.node("calibrate", CALIBRATE, &[x], &[scale, zero_point], &[]);
    /// network.node("quantize", ops::QUANTIZE, &[x], &[quantized], &[]);
    /// network.output(codes);
    ///
    /// let mut got = [0_u8; 2];
    /// let inputs = [(x, Tensor::new(&[510.0_f32, 20.0]))];
    /// network.compile(Backend::ALL)?.run(&inputs, &mut [(codes, TensorMut::new(&mut got))])?;
    /// assert_eq!(got, [255, 10]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pub fn affine_view(&mut self, codes: ValueId, scale: ValueId, zero_point: ValueId) -> ValueId {
        let id = self.view(codes, View::Encoded(Some([scale, zero_point])));
        let raw = &mut self.values[id.0].raw;
        *raw = Encoding::from(affine(raw.dtype, 1.0, 0)).0;
        id
    }

    fn view(&mut self, of: ValueId, view: View) -> ValueId {
        // A value of another network is refused when a node uses the view.
        let raw = self.declared(of).map_or(Encoding::from(Dtype::F32).0, |declared| declared.raw);
        let id = self.declare(Role::View, raw, None);
        self.values[id.0].view = Some((of, view));
        id
    }

    /// A value, and then each that the one before is a view of.
    fn lineage(&self, id: ValueId) -> impl Iterator<Item = ValueId> {
        core::iter::successors(Some(id), |id| Some(self.values[id.0].view.as_ref()?.0))
    }
}

/// Gives a value that a node reads its layout, and checks that it has data.
pub(super) fn prepare_to_read(
    network: &Network<'_>,
    id: ValueId,
    values: &mut [Value],
) -> Result<(), Error> {
    if network.values[id.0].view.is_some() {
        lay_out(network, id, values, MAX_VIEW_DEPTH)?;
    }
    ensure!(
        has_data(network, id, values),
        Network,
        "it reads value {}, which no earlier node writes",
        id.0
    );
    check_parameters(network, id, values)
}

/// Gives a value that a node writes its layout, and claims its elements for that node.
pub(super) fn prepare_to_write(
    network: &Network<'_>,
    id: ValueId,
    values: &mut [Value],
) -> Result<(), Error> {
    lay_out(network, id, values, MAX_VIEW_DEPTH)?;
    let mut route = Route::Node;
    for own in network.lineage(id) {
        let value = &mut values[own.0];
        let is_free = !value.is_defined
            && value.route.is_none_or(|taken| taken == route && route != Route::Node);
        ensure!(is_free, Network, "it writes value {}, which already has its data", own.0);
        value.route = Some(route);
        route = match network.values[own.0].view.as_ref().map(|(_, view)| view) {
            Some(View::Slice { .. } | View::Broadcast(_)) => {
                bail!(Network, "it writes value {}, which is a slice or a broadcast", own.0)
            }
            Some(View::Part { siblings, .. }) => Route::Views(siblings.start),
            _ => Route::Views(own.0),
        };
    }
    check_parameters(network, id, values)
}

/// Notes that a value has its data, and with it each that it completes.
pub(super) fn mark_written(network: &Network<'_>, id: ValueId, values: &mut [Value]) {
    for own in network.lineage(id) {
        values[own.0].is_defined = true;
        if let Some((_, View::Part { siblings, .. })) = &network.values[own.0].view
            && !values[siblings.clone()].iter().all(|sibling| sibling.is_defined)
        {
            return;
        }
    }
}

fn has_data(network: &Network<'_>, id: ValueId, values: &[Value]) -> bool {
    network.lineage(id).any(|own| values[own.0].is_defined)
}

fn check_parameters(network: &Network<'_>, id: ValueId, values: &[Value]) -> Result<(), Error> {
    for number in values[id.0].parameters.into_iter().flatten() {
        let is_ready = has_data(network, values[number].id, values);
        ensure!(
            is_ready,
            Network,
            "a scale or a zero point is value {}, which no earlier node writes",
            number
        );
    }
    Ok(())
}

/// Gives a layout to a value and to those that it is a view of.
fn lay_out(
    network: &Network<'_>,
    id: ValueId,
    values: &mut [Value],
    depth: usize,
) -> Result<(), Error> {
    let declared = network.declared(id)?;
    if values[id.0].has_layout {
        return Ok(());
    }
    ensure!(depth > 0, Network, "views are nested more than {} deep", MAX_VIEW_DEPTH);
    let Some((of, view)) = &declared.view else {
        let Some(shape) = declared.shape.clone() else {
            bail!(Network, "no earlier node writes value {}, and it has no shape for a view", id.0)
        };
        return values[id.0].lay_out(shape?, declared.order.as_deref());
    };
    lay_out(network, *of, values, depth - 1)?;
    let source = values[of.0];
    source.raw.check_form()?;
    let is_simple =
        source.raw.packed.is_none() && source.raw.format.is_none() && source.raw.arrays().is_none();
    ensure!(
        is_simple,
        Unsupported,
        "value {} is packed or has several scales, so it has no views",
        of.0
    );
    let is_same_dtype = declared.raw.dtype == source.raw.dtype && declared.raw.format.is_none();
    ensure!(
        is_same_dtype,
        Unsupported,
        "a view of {} cannot be {}",
        source.raw.dtype,
        declared.raw.storage()
    );

    let parameters = match view {
        View::Encoded(None) => None,
        View::Encoded(Some([scale, zero_point])) => {
            for (&id, dtypes) in [scale, zero_point]
                .into_iter()
                .zip([&[Dtype::F32][..], &[Dtype::U8, Dtype::I8, Dtype::I32]])
            {
                lay_out(network, id, values, depth - 1)?;
                let raw = &values[id.0].raw;
                let is_plain = dtypes.iter().any(|&dtype| raw.storage() == dtype.into())
                    && raw.packed.is_none();
                ensure!(
                    is_plain && raw.layout.elements == 1,
                    Quantization,
                    "value {} is not one scale or one zero point",
                    id.0
                );
            }
            Some([scale.0, zero_point.0])
        }
        _ => source.parameters,
    };
    let value = &mut values[id.0];
    value.raw.layout = view.of(&source.raw.layout)?;
    (value.owner, value.parameters, value.has_layout) = (of.0, parameters, true);
    Ok(())
}

impl View {
    fn of(&self, layout: &Layout) -> Result<Layout, Error> {
        let place = |axis: isize| resolve_axis(axis, layout.shape.len());
        match self {
            Self::Reshape(shape) => layout.reshaped(Shape::new(shape)?),
            Self::Permute(order) => layout.permute(order),
            Self::Broadcast(shape) => layout.broadcast(shape),
            Self::Encoded(_) => Ok(*layout),
            Self::Slice { axis, range, step } => {
                let axis = place(*axis)?;
                let kept = layout.slice(axis, range.clone(), 1)?;
                let in_order = if *step < 0 { kept.reverse(axis) } else { kept };
                in_order.slice(axis, 0..range.len(), step.unsigned_abs())
            }
            Self::Part { axis, range, total, .. } => {
                let axis = place(*axis)?;
                let len = layout.shape[axis];
                ensure!(
                    *total == len,
                    Shape,
                    "the parts have {} positions, but their axis has {}",
                    *total,
                    len
                );
                layout.slice(axis, range.clone(), 1)
            }
        }
    }
}
