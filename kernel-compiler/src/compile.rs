//! Takes a checked kernel to the programs that are written out for it.
//!
//! Which numbers are whole depends on the variant. Variants that come to the same body are a *class*, and
//! share their programs. Most kernels have one class.

use crate::check::{Checked, Kernel};
use crate::dtype::Storage;
use crate::ir::Body;
use crate::passes;
use crate::schedule::{Schedule, schedule};
use crate::stages::pipeline::{self, Pipeline};
use crate::stages::{self, Role, Unit, Use};
use crate::variants::Variant;
use crate::whole::{self, Translation, WholeOperands, Width};
use std::collections::BTreeMap;
use syn::Result;

pub(crate) struct Class<'a> {
    /// The numbers of its variants.
    pub(crate) variants: Vec<usize>,
    /// Its code in narrow lanes and then in wide ones, if lengths or attributes decide between those.
    pub(crate) tiers: Vec<Tier<'a>>,
}

pub(crate) struct Tier<'a> {
    /// The one program of the kernel. That of a pipeline has no steps.
    pub(crate) main: Program<'a>,
    /// Conditions on a call, which must all hold for its lanes to be wide enough.
    pub(crate) limits: Vec<Body>,
    pub(crate) stages: Vec<Stage<'a>>,
    /// Its units have become the stages.
    pub(crate) pipeline: Option<Pipeline<'a>>,
}

pub(crate) struct Program<'a> {
    pub(crate) checked: Checked<'a>,
    pub(crate) schedule: Schedule,
}

pub(crate) struct Stage<'a> {
    pub(crate) program: Program<'a>,
    pub(crate) uses: Vec<Use>,
    pub(crate) role: Role,
}

/// The translations of a kernel for one tier.
#[derive(PartialEq)]
struct Bodies {
    /// That of the one program, if there can be one.
    whole: Option<Translation>,
    /// That of the stages, if there are any.
    in_stages: Option<Translation>,
}

pub(crate) fn classes<'a>(kernel: &Kernel<'a>, variants: &[Variant]) -> Result<Vec<Class<'a>>> {
    let mut by_operands = BTreeMap::<WholeOperands, Vec<usize>>::new();
    for (number, variant) in variants.iter().enumerate() {
        let dtypes = variant.storages.iter().copied().map(Storage::whole_dtype).collect();
        by_operands.entry(WholeOperands { dtypes, wide: variant.wide }).or_default().push(number);
    }
    let mut classes: Vec<(Vec<Bodies>, Vec<usize>)> = Vec::new();
    for (operands, numbers) in by_operands {
        whole::check_bit_operations(kernel, &operands)?;
        let mut tiers = vec![bodies(kernel, &operands, Width::Narrow)?];
        if tiers[0].translations().any(|own| own.limit.is_some()) {
            tiers.push(bodies(kernel, &operands, Width::Wide)?);
            tiers.dedup();
        }
        match classes.iter_mut().find(|class| class.0 == tiers) {
            Some((_, all)) => all.extend(numbers),
            None => classes.push((tiers, numbers)),
        }
    }
    classes.iter_mut().for_each(|(_, numbers)| numbers.sort_unstable());
    classes.sort_by_key(|(_, numbers)| numbers[0]);

    let class = |(tiers, numbers): (Vec<Bodies>, Vec<usize>)| {
        let mut checked = kernel.as_written.clone();
        checked.signature = checked
            .signature
            .narrowed(numbers.iter().map(|&number| &variants[number].storages[..]));
        let tiers =
            tiers.into_iter().map(|bodies| tier(checked.clone(), bodies)).collect::<Result<_>>()?;
        Ok(Class { variants: numbers, tiers })
    };
    classes.into_iter().map(class).collect()
}

impl Bodies {
    fn translations(&self) -> impl Iterator<Item = &Translation> {
        self.whole.iter().chain(&self.in_stages)
    }
}

fn bodies(kernel: &Kernel<'_>, operands: &WholeOperands, width: Width) -> Result<Bodies> {
    let translate = |body| whole::translate(kernel, body, operands, width);
    let whole = (!kernel.needs_pipeline).then(|| translate(&kernel.as_written.body)).transpose()?;
    // An exact `dot` stores the bytes of a side that is computed.
    let whole = whole.filter(|own| own.body.used_producers().is_empty());
    let has_stages = whole.is_none() || !kernel.with_stored_values.used_producers().is_empty();
    Ok(Bodies {
        whole,
        in_stages: has_stages.then(|| translate(&kernel.with_stored_values)).transpose()?,
    })
}

fn tier(mut checked: Checked<'_>, bodies: Bodies) -> Result<Tier<'_>> {
    let limits: Vec<_> = bodies.translations().filter_map(|own| own.limit.clone()).collect();
    checked.is_limited = !limits.is_empty();
    let in_stages = bodies.in_stages.map(|own| own.body);
    let Some(Translation { body, .. }) = bodies.whole else {
        let mut pipeline = pipeline::build(&checked, &in_stages.expect("a kernel has some body"))?;
        let stages = pipeline.units.drain(..).map(stage).collect::<Result<_>>()?;
        let main = Program { checked, schedule: Schedule::without_steps() };
        return Ok(Tier { main, limits, stages, pipeline: Some(pipeline) });
    };
    let units = in_stages.map_or(Vec::new(), |body| stages::in_turn(&checked, &body));
    // A kernel whose stages break a limit still has its one program.
    let stages = units.into_iter().map(stage).collect::<Result<_>>().unwrap_or_default();
    checked.body = body;
    passes::unroll::choose_axis(&mut checked);
    Ok(Tier { main: program(checked)?, limits, stages, pipeline: None })
}

fn program(checked: Checked<'_>) -> Result<Program<'_>> {
    Ok(Program { schedule: schedule(&checked, passes::optimize(&checked))?, checked })
}

fn stage(Unit { checked, uses, role }: Unit<'_>) -> Result<Stage<'_>> {
    Ok(Stage { program: program(checked)?, uses, role })
}
