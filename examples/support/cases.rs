//! Turns a case, in the format of `tests/cases/README.md`, into a dynamic call.
//!
//! It only translates: all arithmetic and all checks of the call are the library's.

#[path = "names.rs"]
mod names;
#[path = "operand.rs"]
pub mod operand;

use kernelsmith::marker::Dyn;
use kernelsmith::{Attribute, Backend, Dtype, ErrorKind, Packed, Registry, Tensor, TensorMut};
use operand::Operand;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How long a layer is timed for, and the least time between two readings of the clock.
const TIMED: Duration = Duration::from_millis(250);
const BATCH: Duration = Duration::from_micros(50);

/// What to do with a case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Task {
    /// Run it once, and give its `outputs`.
    Run,
    /// Make up its data, and give the median time of a call as `ns`.
    Time,
}

/// The answer to a case: its `name`, and what the task gives, or else `error` or `unsupported`.
///
/// Fails if the case is not in the format.
pub fn answer(registry: &Registry, backend: Backend, task: Task, case: &Value) -> Result<Value> {
    let (key, value) = match run(registry, backend, task, case) {
        Ok(value) => (if task == Task::Run { "outputs" } else { "ns" }, value),
        Err(error) => {
            let refusal = error.downcast::<kernelsmith::Error>()?;
            let is_missing = matches!(refusal.kind(), ErrorKind::Name | ErrorKind::Unsupported);
            (if is_missing { "unsupported" } else { "error" }, refusal.to_string().into())
        }
    };
    Ok(json!({ "name": case["name"], key: value }))
}

fn run(registry: &Registry, backend: Backend, task: Task, case: &Value) -> Result<Value> {
    let mut attrs = case["attrs"].as_object().ok_or("`attrs` must be an object")?.clone();
    let op = &names::choose(case["op"].as_str().ok_or("`op` must be a string")?, case, &mut attrs);
    let kernel = registry.find(op)?;
    let operands = |key| -> Result<Vec<_>> {
        list(case, key, Some)?.into_iter().map(Operand::parse).collect()
    };
    let (mut inputs, mut outputs) = (operands("inputs")?, operands("outputs")?);
    if task == Task::Time {
        inputs.iter_mut().try_for_each(Operand::make_up)?;
        if let ([table, positions], true) = (&mut inputs[..], op.starts_with("gather")) {
            let (shape, axis) =
                (table.shape(), attrs.get("axis").and_then(integer::<isize>).unwrap_or(0));
            positions.make_up_positions(
                *shape
                    .get(axis.rem_euclid(shape.len().max(1) as isize) as usize)
                    .ok_or("a table has an axis")?,
            );
        }
    }
    if let ([q, k, _, mask], true) = (&mut inputs[..], op.starts_with("attention")) {
        mask.broadcast =
            q.shape().iter().take(3).chain(k.shape().get(2)).copied().map(Some).collect();
    }

    // The format puts computed parameters in `quant`. To a kernel they are further outputs.
    let computes_parameters = op == "dynamic_quantize" && outputs.len() == 1;
    if computes_parameters {
        outputs[0].quant = None;
        outputs.extend([Dtype::F32, outputs[0].dtype].map(Operand::scalar));
    }

    let lists: Vec<_> = attrs.keys().map(|key| list(&case["attrs"], key, integer).ok()).collect();
    let attributes = attrs.iter().zip(&lists).map(|((name, value), list)| {
        let attribute = (list.as_deref().map(Attribute::Ints))
            .or(value.as_bool().map(Attribute::Bool))
            .or(value.as_str().map(Attribute::Choice))
            .or(value.as_i64().map(Attribute::Int))
            .or(value.as_f64().map(Attribute::Float));
        Ok((name.as_str(), attribute.ok_or(format!("attribute `{name}` has no usable value"))?))
    });
    let attributes = attributes.collect::<Result<Vec<_>>>()?;

    let mut read = inputs.iter().map(Operand::tensor).collect::<Result<Vec<_>>>()?;
    let weights = packed_weights(op, &inputs)?;
    if let Some(weights) = &weights {
        read[1] = Tensor::new(weights);
    }
    let mut written = outputs.iter_mut().map(Operand::tensor_mut).collect::<Result<Vec<_>>>()?;
    let from: Vec<_> = read.iter().map(Tensor::storage).collect();
    let to: Vec<_> = written.iter().map(TensorMut::storage).collect();
    let configured = kernel.configure(&from, &to, &attributes)?.with_backend(backend)?;
    if task == Task::Time {
        let prepared = configured.prepare(&read, &written)?;
        return Ok(median_ns(|| prepared.run(&read, &mut written))?.into());
    }
    configured.run(&read, &mut written)?;

    Ok(match &outputs[..] {
        [codes, scale, zero_point] if computes_parameters => {
            let scale = f32::from_ne_bytes(scale.bytes().try_into()?);
            let quant = json!({ "scale": [scale], "zero_point": zero_point.data() });
            json!([{ "data": codes.data(), "quant": quant }])
        }
        outputs => outputs.iter().map(|output| json!({ "data": output.data() })).collect(),
    })
}

/// The second input in packed form, if it is a constant that a product reads.
fn packed_weights(op: &str, inputs: &[Operand]) -> Result<Option<Packed<Dyn>>> {
    let weights = inputs.get(1).filter(|weights| weights.is_constant).zip(names::summed_axes(op));
    weights.map(|(weights, axes)| Ok(Packed::over(weights.tensor()?, axes)?)).transpose()
}

fn median_ns(mut call: impl FnMut() -> std::result::Result<(), kernelsmith::Error>) -> Result<f64> {
    let (began, mut repeats, mut times) = (Instant::now(), 1, Vec::new());
    while times.len() < 3 || began.elapsed() < TIMED {
        let start = Instant::now();
        (0..repeats).try_for_each(|_| call())?;
        match start.elapsed() {
            time if time < BATCH => repeats *= 2,
            time => times.push(time.as_secs_f64() * 1e9 / f64::from(repeats)),
        }
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

fn list<'a, T>(object: &'a Value, key: &str, item: fn(&'a Value) -> Option<T>) -> Result<Vec<T>> {
    let items = object[key].as_array().and_then(|items| items.iter().map(item).collect());
    Ok(items.ok_or(format!("`{key}` is missing, or holds something that it cannot"))?)
}

fn integer<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    value.as_i64()?.try_into().ok()
}
