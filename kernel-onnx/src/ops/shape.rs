//! Ops that make constants, read shapes or rearrange elements.

use super::op::dimensions;
use super::{Entry, Op, op, several};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::file::Tensor;
use crate::ir::{Graph, Id, Length, Spec};

pub(super) const OPS: &[Entry] = &[
    op("Constant", "value value_float value_floats value_int value_ints", constant),
    op("ConstantOfShape", "value", constant_of_shape),
    op("Range", "stash_type?", range),
    op("EyeLike", "dtype k=0", eye),
    op("Shape", "start=0 end=9223372036854775807", shape),
    op("Size", "", |graph, op| {
        graph.length_value(Dtype::I64, Length::product(&graph[op.input(0)?].shape))
    }),
    op("Reshape", "allowzero=0", reshape),
    op("Flatten", "axis=1", flatten),
    op("Squeeze", "axes", squeeze),
    op("Unsqueeze", "axes", unsqueeze),
    op("Transpose", "perm", transpose),
    op("Expand", "", |graph, op| {
        let shape = graph.lengths(op.input(1)?)?;
        graph.expand(op.input(0)?, &shape)
    }),
    op("Tile", "", tile),
    op("Concat", "axis", |graph, op| {
        graph.concat(&op.all()?, op.axis(graph[op.input(0)?].rank())?)
    }),
    op("Slice", "starts ends axes", slice),
    several("Split", "axis=0 split num_outputs", split),
    op("DepthToSpace", "blocksize mode=DCR|CRD", |graph, op| move_blocks(graph, op, true)),
    op("SpaceToDepth", "blocksize mode=DCR|CRD", |graph, op| move_blocks(graph, op, false)),
];

fn constant(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    ensure!(op.attributes.len() == 1, "it must have one value");
    let (dtype, shape, bytes): (_, _, Vec<u8>) = if let Some(&tensor) = op.tensors.get("value") {
        return Ok(tensor);
    } else if let Some(all) = op.floats("value_floats")? {
        (Dtype::F32, vec![all.len()], all.iter().flat_map(|own| own.to_le_bytes()).collect())
    } else if let Some(all) = op.ints("value_ints")? {
        (Dtype::I64, vec![all.len()], all.iter().flat_map(|own| own.to_le_bytes()).collect())
    } else if op.has("value_int") {
        (Dtype::I64, Vec::new(), op.int("value_int")?.to_le_bytes().into())
    } else {
        return graph.scalar(Dtype::F32, op.float("value_float")?);
    };
    graph.constant(Tensor { dtype, shape, bytes: bytes.into() })
}

fn constant_of_shape(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let value = match op.tensors.get("value") {
        Some(&tensor) => graph.reshape(tensor, Vec::new())?,
        None => graph.scalar(Dtype::F32, 0.0)?,
    };
    let shape = graph.lengths(op.input(0)?)?;
    graph.expand(value, &shape)
}

fn range(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let mut numbers = op.first::<3>()?;
    for number in &mut numbers {
        *number = graph.reshape(*number, Vec::new())?;
    }
    let [start, limit, step] = numbers;
    let operands = [("start", start), ("limit", limit), ("step", step)];
    let count =
        graph.map("count", Dtype::I64, "max(ceil((limit - start) / step), 0)", &operands)?;
    let spec = Spec::new("range")
        .operand("start", start, "")
        .operand("step", step, "")
        .axis("i", graph.lengths(count)?.remove(0));
    spec.result(graph[start].dtype, "i").build(graph, "start + i * step")
}

fn eye(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let like = &graph[op.input(0)?];
    let [rows, columns] = &like.shape[..] else { bail!("its input must be a matrix") };
    let dtype = if op.has("dtype") { Dtype::of_onnx(op.int("dtype")?)? } else { like.dtype };
    let spec = Spec::new("eye").axis("i", rows).axis("j", columns).number("offset", op.int("k")?);
    spec.result(dtype, "i j").build(graph, &format!("(j == i + offset) as {dtype}"))
}

fn shape(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let shape = graph[op.input(0)?].shape.clone();
    let rank = shape.len() as i64;
    let [start, end] = [op.int("start")?, op.int("end")?]
        .map(|at| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize);
    graph.length_list(&shape[start..end.max(start)])
}

fn reshape(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = op.input(0)?;
    let (mut old, mut shape) = (graph[x].shape.clone(), graph.integers(op.input(1)?)?);
    // A length that is read from data may turn out to be 0 or -1.
    let read: Vec<_> = (0..shape.len()).filter(|&dim| shape[dim].is_read_from_data()).collect();
    let copies_zeros = !op.flag("allowzero")?;
    for (dim, length) in shape.iter_mut().enumerate().filter(|_| copies_zeros) {
        if length.is(0) {
            *length = old
                .get(dim)
                .ok_or_else(|| error!("it copies the length of axis {dim}, which its input lacks"))?
                .clone();
        } else if let Some(copied) = old.get(dim).filter(|_| read.contains(&dim)) {
            *length = (length.equals(0) * copied + &*length).unexpanded();
        }
    }
    if !read.is_empty() && !shape.iter().any(|length| length.is(-1)) {
        // With a -1 among the lengths, their product is that of the others, negated.
        let inferred = Length::product(&old).quotient(Length::product(&shape) * -1);
        for &dim in &read {
            shape[dim] = (shape[dim].equals(-1) * (&inferred + 1) + &shape[dim]).unexpanded();
        }
    }
    for dim in read {
        shape[dim] = graph.abbreviated(shape[dim].clone())?;
    }
    if let Some(open) = shape.iter().position(|length| length.is(-1)) {
        // Lengths on both sides cancel first, since a quotient of polynomials seldom simplifies.
        let mut others = Vec::new();
        for (_, length) in shape.iter().enumerate().filter(|&(dim, _)| dim != open) {
            match old.iter().position(|own| own == length) {
                Some(place) => _ = old.remove(place),
                None => others.push(length),
            }
        }
        shape[open] = Length::product(&old).quotient(Length::product(others));
    }
    graph.reshape(x, shape)
}

fn flatten(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = op.input(0)?;
    let rank = graph[x].rank();
    let (rows, columns) =
        graph[x].shape.split_at(if op.int("axis")? == rank as i64 { rank } else { op.axis(rank)? });
    graph.reshape(x, vec![Length::product(rows), Length::product(columns)])
}

fn squeeze(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = op.input(0)?;
    let shape = graph[x].shape.clone();
    if let Some(dims) = op.axes(graph, 1, shape.len())?.filter(|dims| !dims.is_empty()) {
        return graph.squeeze(x, &dims);
    }
    // The rank is settled at import, so a length that a run decides must not turn out to be 1.
    for length in shape.iter().filter(|length| !length.is(1)) {
        graph.require_equal(&length.equals(1), &0.into())?;
    }
    graph.squeeze(x, &Vec::from_iter((0..shape.len()).filter(|&dim| shape[dim].is(1))))
}

fn unsqueeze(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = op.input(0)?;
    let axes =
        op.constant_list(graph, "axes", 1)?.ok_or_else(|| error!("its `axes` are missing"))?;
    graph.unsqueeze(x, &dimensions(&axes, graph[x].rank() + axes.len())?)
}

fn transpose(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = op.input(0)?;
    let rank = graph[x].rank();
    let order =
        op.ints("perm")?.map_or(Ok((0..rank).rev().collect()), |order| dimensions(&order, rank))?;
    ensure!(order.len() == rank, "its `perm` has {} axes, but its input has {rank}", order.len());
    graph.permute(x, &order)
}

fn tile(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let (x, repeats) = (op.input(0)?, graph.lengths(op.input(1)?)?);
    ensure!(repeats.len() == graph[x].rank(), "it needs a count for each axis");
    let axes = crate::ir::axis_names(repeats.len());
    let spec = axes
        .iter()
        .zip(repeats)
        .fold(Spec::new("view"), |spec, (axis, count)| spec.axis(&format!("{axis}_copy"), count));
    let tiled: Vec<_> = axes.iter().map(|axis| format!("{axis}_copy*{axis}")).collect();
    spec.operand("x", x, &axes.join(" ")).result(graph[x].dtype, &tiled.join(" ")).build(graph, "x")
}

fn slice(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let mut x = op.input(0)?;
    let (Some(starts), Some(ends)) = (op.list(graph, "starts", 1)?, op.list(graph, "ends", 2)?)
    else {
        bail!("its `starts` or `ends` are missing")
    };
    let dims = op
        .axes(graph, 3, graph[x].rank())?
        .unwrap_or((0..starts.len().min(graph[x].rank())).collect());
    let steps = op.constant_list(graph, "steps", 4)?.unwrap_or(vec![1; starts.len()]);
    ensure!(
        [ends.len(), dims.len(), steps.len()] == [starts.len(); 3],
        "its lists differ in length"
    );
    for (((start, end), dim), step) in starts.iter().zip(&ends).zip(dims).zip(steps) {
        ensure!(step != 0, "a step is 0");
        // A longer step takes one element of any axis all the same.
        let (len, step) =
            (graph[x].shape[dim].clone(), step.clamp(-i64::from(i32::MAX), i32::MAX.into()));
        let from_start = |at: &Length| at.reaches(0).selects(at, &(at + &len));
        let (start, count) = if step > 0 {
            let start = from_start(start).greatest(0);
            (start.clone(), from_start(end).least(&len) - start)
        } else {
            let start = from_start(start).greatest(0).least(&len - 1);
            (start.clone(), start - from_start(end).greatest(-1))
        };
        x = graph.slice(x, dim, start, count.greatest(0).quotient_up(step.abs()), step)?;
    }
    Ok(x)
}

fn split(graph: &mut Graph, op: &Op<'_>) -> Result<Vec<Id>> {
    let (x, count) = (op.input(0)?, op.outputs.len());
    let dim = op.axis(graph[x].rank())?;
    ensure!(
        !op.has("num_outputs") || op.count("num_outputs", 1)? == count,
        "its `num_outputs` is not the number of its outputs"
    );
    let total = graph[x].shape[dim].clone();
    let lens = op.list(graph, "split", 1)?.unwrap_or_else(|| {
        let each = total.quotient_up(count);
        let last = &total - &each * count.saturating_sub(1);
        std::iter::repeat_n(each, count.saturating_sub(1)).chain([last]).collect()
    });
    let (mut start, mut parts) = (Length::default(), Vec::new());
    for len in &lens {
        graph.require_at_least(len, &0.into())?;
    }
    graph.require_equal(&lens.iter().fold(Length::default(), |sum, len| sum + len), &total)?;
    for len in lens {
        parts.push(graph.slice(x, dim, start.clone(), len.clone(), 1)?);
        start = start + len;
    }
    Ok(parts)
}

fn move_blocks(graph: &mut Graph, op: &Op<'_>, to_space: bool) -> Result<Id> {
    let (x, size) = (op.input(0)?, op.count("blocksize", 1)?);
    let deep = if op.text("mode")? == "DCR" { "n r*s*c h w" } else { "n c*r*s h w" };
    let (from, to) = if to_space { (deep, "n c h*r w*s") } else { ("n c h*r w*s", deep) };
    Spec::new("view")
        .operand("x", x, from)
        .axis("r", size)
        .axis("s", size)
        .result(graph[x].dtype, to)
        .build(graph, "x")
}
