//! `bench`: times a model on its test data or on made-up inputs, and says where the time goes.

use crate::build::Cache;
use crate::test::{data_sets, tensors};
use crate::{Options, Result};
use kernelsmith_onnx::__private::{Dtype, Port, Tensor};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

/// What a made-up input has for a length that nothing settles. Its first axis is taken for a batch, and has 1.
const DEFAULT_LENGTH: usize = 128;
/// The bytes of a made-up input.
const MAX_INPUT_BYTES: usize = 1 << 31;
/// The calls that are listed by name.
const SLOWEST_CALLS: usize = 12;

pub fn bench(path: &Path, options: &Options, out: &mut dyn Write) -> Result<()> {
    let model = options
        .import(&if path.is_dir() { path.join("model.onnx") } else { path.into() })
        .compile()?;
    let ports = Port::all_of(&model);
    let sets = match path.is_dir() {
        true => data_sets(path)?
            .iter()
            .map(|data_set| tensors(data_set, "input_"))
            .collect::<Result<_>>()?,
        false => vec![made_up(&ports, options)?],
    };
    let cache = Cache::open()?;
    let (runner, workspace) = (cache.build(&[&model], true)?.remove(0)?, cache.workspace()?);
    for inputs in sets {
        let (printed, _) = workspace.run(
            &runner,
            if options.json { "time" } else { "profile" },
            &inputs,
            options,
        )?;
        let (total, calls) = printed.split_once('\n').ok_or("the runner gave no time")?;
        if options.json {
            writeln!(out, "{{\"ns\":{total}}}")?;
            continue;
        }
        for (port, input) in ports.iter().zip(&inputs) {
            writeln!(out, "{}: {}{:?}", port.name.escape_debug(), input.dtype, input.shape)?;
        }
        print_profile(total.parse()?, calls, out)?;
    }
    Ok(())
}

/// Floats from -1 to 1, and ones for anything else, which suit ids, masks and lengths alike.
fn made_up(ports: &[Port], options: &Options) -> Result<Vec<Tensor>> {
    let mut lengths: BTreeMap<_, _> = options.lengths.iter().cloned().collect();
    if let Some(name) = lengths
        .keys()
        .find(|&name| !ports.iter().any(|port| port.shape.contains(&Err(name.clone()))))
    {
        return Err(format!("no input has a length named {name:?}").into());
    }
    let input = |port: &Port| {
        let length = |(dim, length): (usize, &std::result::Result<usize, String>)| {
            length.clone().unwrap_or_else(|name| {
                *lengths.entry(name).or_insert(if dim == 0 { 1 } else { DEFAULT_LENGTH })
            })
        };
        let (dtype, shape) =
            (port.dtype, Vec::from_iter(port.shape.iter().enumerate().map(length)));
        let elements = shape.iter().fold(1_usize, |elements, &len| elements.saturating_mul(len));
        if dtype.bytes_for(elements) > MAX_INPUT_BYTES {
            return Err(format!(
                "the input {:?} of {shape:?} would take over {MAX_INPUT_BYTES} bytes",
                port.name
            )
            .into());
        }
        let element = |number: usize| {
            let real = (number * 7919 % 2001) as f32 / 1000.0 - 1.0;
            let bits = match dtype {
                Dtype::F64 => f64::from(real).to_bits(),
                Dtype::F32 => real.to_bits().into(),
                Dtype::F16 => half::f16::from_f32(real).to_bits().into(),
                Dtype::Bf16 => half::bf16::from_f32(real).to_bits().into(),
                _ => 1,
            };
            bits.to_le_bytes().into_iter().take(dtype.bytes_for(1))
        };
        Ok(Tensor {
            dtype,
            shape,
            bytes: (0..elements).flat_map(element).take(dtype.bytes_for(elements)).collect(),
        })
    };
    ports.iter().map(input).collect()
}

/// Each line of `calls` has nanoseconds, a kernel's name and a node's.
fn print_profile(total: f64, calls: &str, out: &mut dyn Write) -> Result<()> {
    let (mut nodes, mut kernels) = (Vec::new(), BTreeMap::<_, (f64, usize)>::new());
    for line in calls.lines() {
        let [ns, kernel, node] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else {
            return Err("the runner gave no profile".into());
        };
        let (ns, sum) = (ns.parse::<f64>()?, kernels.entry(kernel).or_default());
        *sum = (sum.0 + ns, sum.1 + 1);
        nodes.push((ns, format!("{kernel}: {node}")));
    }
    let mut kernels: Vec<_> = kernels
        .into_iter()
        .map(|(kernel, (ns, count))| (ns, format!("{kernel} ({count})")))
        .collect();
    writeln!(out, "A run takes {:.3} ms, in {} calls.", total / 1e6, nodes.len())?;
    for (title, rows, most) in
        [("Kernel (calls)", &mut kernels, usize::MAX), ("Slowest calls", &mut nodes, SLOWEST_CALLS)]
    {
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));
        writeln!(out, "\n{:>10} {:>6}  {title}", "ms", "share")?;
        for (ns, name) in rows.iter().take(most) {
            writeln!(out, "{:10.3} {:5.1}%  {name}", ns / 1e6, 100.0 * ns / total)?;
        }
    }
    Ok(writeln!(out)?)
}
