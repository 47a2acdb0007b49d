//! View logic around a spec: reshaping or permuting its input, or taking a shape from a tensor.

use super::Call;
use crate::layout::Layout;
use crate::operand::Raw;
use crate::{Dtype, Error, MAX_RANK, Shape};

/// What a dynamic kernel does with views before it runs its spec.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ViewLogic {
    /// The input takes the output's shape. The attribute `shape` is optional.
    Reshape,
    /// The input's axes take the order in the attribute `perm`.
    Permute,
    /// The spec has no input. An optional `i32` tensor gives the output's shape.
    ShapeInput,
}

/// How a call with one input and one output, both quantized per tensor if at all, sees its input.
#[derive(Clone, Copy)]
pub struct Arrangement<'a> {
    pub(super) run: unsafe fn(&Call<'_>, &[isize]) -> Result<(), Error>,
    pub(super) order: &'a [isize],
}

impl<'a> Arrangement<'a> {
    /// In the output's shape.
    pub const RESHAPE: Self = Self { run: reshape, order: &[] };

    /// With its axes in this order.
    #[must_use]
    pub fn permute(order: &'a [isize]) -> Self {
        Self { run: permute, order }
    }
}

fn pair<'a>(call: &Call<'a>) -> Result<&'a [Raw; 2], Error> {
    let is_whole =
        |raw: &Raw| raw.packed.is_none() && raw.quant.is_none_or(|quant| quant.scales.is_none());
    let pair = call
        .operands
        .try_into()
        .ok()
        .filter(|pair: &&[Raw; 2]| call.program.inputs == 1 && pair.iter().all(is_whole));
    pair.ok_or_else(|| error!(Unsupported, "only one plain or per-tensor input can be rearranged"))
}

unsafe fn run_with(call: &Call<'_>, input: Layout, output: Layout) -> Result<(), Error> {
    let operands =
        [Raw { layout: input, ..call.operands[0] }, Raw { layout: output, ..call.operands[1] }];
    // SAFETY: the layouts reach only elements of the operands.
    unsafe { (call.program.driver)(&Call { operands: &operands, ..*call }) }
}

unsafe fn permute(call: &Call<'_>, order: &[isize]) -> Result<(), Error> {
    let [x, y] = pair(call)?;
    let permuted =
        x.layout.permute(order).map_err(|error| error.of(&call.program.operands[0].name))?;
    // SAFETY: these are the same elements.
    unsafe { run_with(call, permuted, y.layout) }
}

unsafe fn reshape(call: &Call<'_>, _: &[isize]) -> Result<(), Error> {
    let [x, y] = pair(call)?;
    let (from, to, output) = (x.layout, y.layout, &call.program.operands[1].name);
    if from.elements != to.elements {
        return Err(error!(
            Shape,
            "it has {} elements, but the input has {}", to.elements, from.elements
        )
        .of(output));
    }
    // SAFETY: each layout reaches only elements of the one that it comes from.
    unsafe {
        if let Some(from) = from.reshape(to.shape) {
            return run_with(call, from, to);
        }
        if let Some(to) = to.reshape(from.shape) {
            return run_with(call, from, to);
        }
        if x.may_alias && y.may_alias {
            return Err(error!(Overlap, "these strides cannot be reshaped in place").of(output));
        }
        // Neither can take the other's shape, so copy runs that lie within a row of both.
        let last = |layout: &Layout| layout.shape.len() - 1;
        let (mut run, mut other) = (from.shape[last(&from)], to.shape[last(&to)]);
        while other != 0 {
            (run, other) = (other, run % other);
        }
        (0..from.elements).step_by(run).try_for_each(|first| {
            let [from, to] = [from, to].map(|layout| {
                Layout::strided(
                    Layout::line(run).shape,
                    &[layout.strides[last(&layout)]],
                    layout.offset_of(first),
                )
            });
            run_with(call, from, to)
        })
    }
}

/// The shape that a tensor of `i32` holds.
///
/// # Safety
/// The operand must be alive.
pub(crate) unsafe fn shape_in(raw: &Raw) -> Result<Shape, Error> {
    raw.check_flaw()?;
    let is_list =
        raw.storage() == Dtype::I32.into() && raw.packed.is_none() && raw.layout.shape.len() == 1;
    ensure!(
        is_list && raw.layout.elements <= MAX_RANK,
        Shape,
        "a shape is a list of at most {} plain i32",
        MAX_RANK
    );
    let mut lens = [0; MAX_RANK];
    for (i, len) in lens[..raw.layout.elements].iter_mut().enumerate() {
        // SAFETY: the element is one of the operand's.
        let given = unsafe { raw.address(raw.layout.offset_of(i)).cast::<i32>().read_unaligned() };
        *len = usize::try_from(given).map_err(|_| error!(Shape, "length {} is negative", given))?;
    }
    Shape::new(&lens[..raw.layout.elements])
}
