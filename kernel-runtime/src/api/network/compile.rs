//! Checks a network's nodes, infers its shapes, and decides whose memory each value uses.

use super::arena::{self, Buffer};
use super::run::{CompiledNetwork, CompiledNode};
use super::{Network, Node, Role, Value, views};
use crate::exec::Options;
use crate::types::Raw;
use crate::{Backend, Error, Prepared, Tensor, TensorMut};
use alloc::vec::Vec;
use core::marker::PhantomData;

/// The result has no arena yet.
pub(super) fn compile<'a>(
    network: &Network<'a>,
    backends: &[Backend],
) -> Result<CompiledNetwork<'a>, Error> {
    let mut values = declare(network)?;
    let mut steps = Vec::new();
    for node in &network.nodes {
        let step = check(network, node, backends, &mut values)
            .map_err(|error| error.within(format_args!("node `{}`", node.name)))?;
        if !share_memory(&step, &mut values) {
            steps.push(step);
        }
    }
    for id in &network.outputs {
        ensure!(
            values[id.0].is_defined,
            Network,
            "value {} is an output, but no node writes it",
            id.0
        );
    }
    for number in 0..values.len() {
        values[number].owner = final_owner(&values, number);
    }
    for step in &mut steps {
        step.may_split = !may_share_a_byte(step, &values);
    }
    let arena_lines = place_in_arena(&steps, &mut values);
    Prepared::share_scratch(
        &mut steps.iter_mut().map(|step| &mut step.prepared).collect::<Vec<_>>(),
    );
    Ok(CompiledNetwork::new(values, steps, arena_lines))
}

/// The value that has memory of its own, at the end of a chain of views and reshapes.
fn final_owner(values: &[Value], mut number: usize) -> usize {
    while values[number].owner != number {
        number = values[number].owner;
    }
    number
}

/// Whether a 4-bit output is a view of the same memory as another operand. The two could then meet inside a
/// byte, which different threads would touch.
fn may_share_a_byte(step: &CompiledNode, values: &[Value]) -> bool {
    let owners = || step.inputs.iter().chain(&step.outputs).map(|id| values[id.0].owner);
    step.outputs.iter().map(|id| &values[id.0]).any(|output| {
        output.raw.dtype.bits() < 8 && owners().filter(|&owner| owner == output.owner).count() > 1
    })
}

fn declare(network: &Network<'_>) -> Result<Vec<Value>, Error> {
    let mut values = Vec::new();
    for (owner, declared) in network.values.iter().enumerate() {
        let mut value = Value {
            id: declared.id,
            role: declared.role,
            raw: declared.raw,
            owner,
            origin: 0,
            first_line: 0,
            has_layout: declared.role == Role::Constant,
            is_defined: matches!(declared.role, Role::Input | Role::Constant),
            route: None,
            parameters: None,
        };
        if let (Role::Input, Some(shape)) = (declared.role, declared.shape.clone()) {
            let shape = shape.map_err(|error| error.within(format_args!("{}", declared.id)))?;
            value.lay_out(shape, None)?;
        }
        // So every dense value has an offset of 0 from its owner's origin, until a view moves it.
        value.origin = core::mem::take(&mut value.raw.layout.offset);
        values.push(value);
    }
    for &id in &network.outputs {
        let role = network.declared(id)?.role;
        ensure!(role != Role::View, Network, "value {} is a view, so it cannot be an output", id.0);
        let is_computed = role == Role::Intermediate;
        ensure!(
            is_computed,
            Network,
            "value {} is an input or a constant, so it cannot be an output",
            id.0
        );
        values[id.0].role = Role::Output;
    }
    Ok(values)
}

/// Checks a node, and defines its outputs.
fn check(
    network: &Network<'_>,
    node: &Node,
    backends: &[Backend],
    values: &mut [Value],
) -> Result<CompiledNode, Error> {
    let Node { name, kernel, inputs, outputs, configured } = node.clone();
    let configured = configured?;
    let backend =
        kernel.supports(&network.storages(&inputs)?, &network.storages(&outputs)?, backends)?;
    for &id in &inputs {
        views::prepare_to_read(network, id, values)?;
    }
    let shapes = inputs
        .iter()
        .skip(configured.program().inputs)
        .filter(|_| configured.view_logic.is_some_and(|logic| logic.reads_shape));
    for id in shapes {
        ensure!(
            values[id.0].role == Role::Constant,
            Shape,
            "value {} gives a shape, so it must be a constant",
            id.0
        );
    }
    // Only constants have addresses yet, and a plan needs none.
    let read: Vec<_> = (inputs.iter())
        .map(|id| Tensor(values[id.0].within(&values[final_owner(values, id.0)]), PhantomData))
        .collect();
    let mut written = Vec::new();
    for (i, &id) in outputs.iter().enumerate() {
        let declared = &network.values[id.0];
        if declared.view.is_none() && !values[id.0].has_layout {
            let shape =
                declared.shape.clone().unwrap_or_else(|| configured.output_shape_for(i, &read));
            values[id.0].lay_out(shape?, declared.order.as_deref())?;
        }
        views::prepare_to_write(network, id, values)?;
        written.push(TensorMut(values[id.0].raw, Options::default()));
    }
    // Only now, so that no output can hold the scale of another.
    for &id in &outputs {
        views::mark_written(network, id, values);
    }
    let prepared = configured.with_backend(backend)?.prepare_without_scratch(&read, &written)?;
    Ok(CompiledNode { name, inputs, outputs, backend, prepared, may_split: false })
}

/// If the step only reshapes dense data, gives both its values one owner, so that it need not run.
fn share_memory(step: &CompiledNode, values: &mut [Value]) -> bool {
    let (Some(true), [x], [y]) = (
        step.prepared.configured.view_logic.map(|logic| logic.keeps_order),
        &step.inputs[..],
        &step.outputs[..],
    ) else {
        return false;
    };
    let encoding = |raw: &Raw| (raw.dtype, raw.quant.map(|quant| (quant.scale, quant.zero)));
    let (raw, owner) = (values[x.0].raw, final_owner(values, x.0));
    // A view is not all of its owner's memory, so it cannot hand that over.
    if [x, y].iter().any(|id| values[id.0].role == Role::View)
        || !raw.layout.is_dense
        || !values[y.0].raw.layout.is_dense
        || encoding(&raw) != encoding(&values[y.0].raw)
    {
        return false;
    }
    match (values[owner].role, values[y.0].role) {
        // The node that computes the data can write it straight to the caller's tensor.
        (Role::Intermediate, Role::Output) => values[owner].owner = y.0,
        (_, Role::Output) => return false,
        _ => values[y.0].owner = owner,
    }
    true
}

/// Gives the intermediate values their places in an arena, and returns its lines.
fn place_in_arena(steps: &[CompiledNode], values: &mut [Value]) -> usize {
    let mut lifetimes = alloc::vec![None; values.len()];
    for (now, step) in steps.iter().enumerate() {
        for id in step.inputs.iter().chain(&step.outputs) {
            for used in values[id.0].parameters.into_iter().flatten().chain([id.0]) {
                lifetimes[values[used].owner].get_or_insert((now, now)).1 = now;
            }
        }
    }
    let (owners, buffers): (Vec<_>, Vec<_>) = (values.iter_mut().zip(lifetimes))
        .filter_map(|(value, lifetime)| {
            let (first, last) = lifetime.filter(|_| value.role == Role::Intermediate)?;
            let lines = arena::lines_for(value.bytes());
            Some((value, Buffer { lines, steps: first..=last }))
        })
        .unzip();
    let (starts, lines) = arena::pack(&buffers);
    for (owner, start) in owners.into_iter().zip(starts) {
        owner.first_line = start;
    }
    lines
}
