//! Checks a network's nodes, infers its shapes, and decides whose memory each value uses.

use super::arena::{self, Buffer, Line};
use super::run::{CompiledNetwork, CompiledNode};
use super::{Network, Node, Role, Value};
use crate::exec::Options;
use crate::types::Raw;
use crate::{Backend, Error, Prepared, Tensor, TensorMut};
use alloc::vec::Vec;
use core::marker::PhantomData;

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
    for i in 0..values.len() {
        values[i].owner = values[values[i].owner].owner;
    }
    let arena = place_in_arena(&steps, &mut values)?;
    Prepared::share_scratch(
        &mut steps.iter_mut().map(|step| &mut step.prepared).collect::<Vec<_>>(),
    );
    Ok(CompiledNetwork::new(values, steps, arena))
}

fn declare(network: &Network<'_>) -> Result<Vec<Value>, Error> {
    let mut values = Vec::new();
    for (owner, declared) in network.values.iter().enumerate() {
        let mut value = Value {
            id: declared.id,
            role: declared.role,
            raw: declared.raw,
            owner,
            is_defined: false,
        };
        if let (Role::Input | Role::Constant, Some(shape)) = (declared.role, declared.shape.clone())
        {
            value.define(shape.map_err(|error| error.within(format_args!("{}", declared.id)))?);
        }
        values.push(value);
    }
    for &id in &network.outputs {
        let is_computed = network.declared(id)?.role == Role::Intermediate;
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
    for id in &inputs {
        ensure!(
            values[id.0].is_defined,
            Network,
            "it reads value {}, which no earlier node writes",
            id.0
        );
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
    let read: Vec<_> = inputs.iter().map(|id| Tensor(values[id.0].raw, PhantomData)).collect();
    let mut written = Vec::new();
    for (i, id) in outputs.iter().enumerate() {
        ensure!(
            !values[id.0].is_defined,
            Network,
            "it writes value {}, which already has its data",
            id.0
        );
        let given = network.values[id.0].shape.clone();
        values[id.0].define(given.unwrap_or_else(|| configured.output_shape_for(i, &read))?);
        if let Some(order) = &network.values[id.0].order {
            ensure!(
                values[id.0].role == Role::Intermediate,
                Network,
                "value {} is an output, so it must be row-major",
                id.0
            );
            values[id.0].reorder(order)?;
        }
        let bytes = values[id.0].bytes();
        ensure!(
            bytes <= isize::MAX as usize,
            Overflow,
            "value {} is too large for any memory",
            id.0
        );
        written.push(TensorMut(values[id.0].raw, Options::default()));
    }
    let prepared = configured.with_backend(backend)?.prepare_without_scratch(&read, &written)?;
    Ok(CompiledNode { name, inputs, outputs, backend, prepared })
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
    // An owner hands its memory over at most once, to an output.
    let (raw, owner) = (values[x.0].raw, values[values[x.0].owner].owner);
    if !raw.layout.is_dense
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

/// Points the intermediate values into the memory that it returns.
fn place_in_arena(steps: &[CompiledNode], values: &mut [Value]) -> Result<Vec<Line>, Error> {
    let mut lifetimes = alloc::vec![None; values.len()];
    for (now, step) in steps.iter().enumerate() {
        for id in step.inputs.iter().chain(&step.outputs) {
            lifetimes[values[id.0].owner].get_or_insert((now, now)).1 = now;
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
    let mut memory = arena::zeroed(lines)?;
    for (owner, start) in owners.into_iter().zip(starts) {
        owner.raw.base = memory.as_mut_ptr().wrapping_add(start).cast();
    }
    Ok(memory)
}
