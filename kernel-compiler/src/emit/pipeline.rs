//! Writes the runtime's `Pipeline`, and prints one for `explain`.

use super::data::{debug_tokens, dtype};
use super::text;
use crate::compile::Tier;
use crate::ir::{AxisId, Lane, OperandId};
use crate::stages::pipeline::{Order, Pipeline, Stage, Value};
use crate::stages::stored_name;
use proc_macro2::TokenStream;
use quote::quote;

struct Writer<'a> {
    tier: &'a Tier<'a>,
    pipeline: &'a Pipeline<'a>,
}

pub(super) fn pipeline(tier: &Tier<'_>) -> Option<TokenStream> {
    let pipeline = tier.pipeline.as_ref()?;
    let writer = Writer { tier, pipeline };
    let values = pipeline.values.values().map(value);
    let stages = writer.stages(&pipeline.stages);
    let Pipeline { checking_stages, replaceable, .. } = pipeline;
    let independent = debug_tokens(pipeline.independent);
    Some(quote! {
        &Pipeline {
            values: &[#(#values),*],
            stages: #stages,
            checking_stages: #checking_stages,
            independent: #independent,
            replaceable: &[#(#replaceable),*],
        }
    })
}

fn value(value: &Value) -> TokenStream {
    let Value { axes, scanned, keeps, banded, copy_of, copied_to, .. } = value;
    let order = match &value.order {
        Order::Like(axes) => format!("Like({axes:?})"),
        Order::Outermost(list, axes) => format!("Outermost(&{list:?}, {axes:?})"),
        Order::Innermost(list) => format!("Innermost(&{list:?})"),
    };
    let dtype = dtype(value.lane.and_then(Lane::dtype));
    let fields = debug_tokens(format_args!(
        "axes: {axes:?}, scanned: {scanned:?}, keeps: Keeps::{keeps:?}, banded: {banded:?}, order: Order::{order}, copy_of: {copy_of:?}, copied_to: {copied_to:?}"
    ));
    quote!(StoredValue { dtype: #dtype, #fields })
}

impl Writer<'_> {
    /// The runtime numbers the stored values after the kernel's operands, with no gaps.
    fn slot(&self, operand: OperandId) -> String {
        let operands = self.tier.main.checked.signature.operands.len();
        let value = self.pipeline.values.keys().position(|&own| own == operand);
        format!("Slot({})", value.map_or(operand.0, |value| operands + value))
    }

    fn unit(&self, number: usize) -> String {
        let uses = self.tier.stages[number].uses.iter();
        let uses: Vec<_> =
            uses.map(|own| format!("({}, When::{:?})", self.slot(own.operand), own.when)).collect();
        format!("Unit {{ machine: {number}, uses: &[{}] }}", uses.join(", "))
    }

    fn stages(&self, stages: &[Stage]) -> TokenStream {
        let stages = stages.iter().map(|stage| debug_tokens(format_args!("{}", self.stage(stage))));
        quote!(&[#(Stage::#stages),*])
    }

    fn stage(&self, stage: &Stage) -> String {
        match stage {
            Stage::Tiled(unit) => format!("Tiled({})", self.unit(*unit)),
            Stage::Scan { axis, summed, unit } => {
                format!("Scan {{ axis: {axis:?}, summed: {summed:?}, unit: {} }}", self.unit(*unit))
            }
            Stage::Check { place, axis, may_drop } => {
                format!(
                    "Check {{ place: {}, axis: {axis:?}, may_drop: {may_drop} }}",
                    self.slot(*place)
                )
            }
            Stage::Scatter { list, places, unit } => {
                let places: Vec<_> = places
                    .iter()
                    .map(|&(axis, place)| format!("({axis:?}, {})", self.slot(place)))
                    .collect();
                format!(
                    "Scatter {{ list: &{list:?}, places: &[{}], unit: {} }}",
                    places.join(", "),
                    self.unit(*unit)
                )
            }
            Stage::Top { list, rank, operands } => {
                let operands = operands.map(|operand| self.slot(operand)).join(", ");
                format!(
                    "Top {{ list: &{list:?}, rank: {rank:?}, operands: [{operands}], select: &SELECT }}"
                )
            }
            Stage::Steps(axis, stages) => format!("Steps({axis:?}, {})", self.stages(stages)),
            Stage::Bands(axis, stages) => format!("Bands({axis:?}, {})", self.stages(stages)),
        }
    }
}

/// Some stages as text, each with its steps or its own stages indented under it.
pub(super) fn printed(tier: &Tier<'_>, stages: &[Stage]) -> String {
    let kernel = &tier.main.checked;
    let axis = |axis: &AxisId| kernel.signature.axis_name(*axis);
    let list = |axes: &[AxisId]| axes.iter().map(axis).collect::<Vec<_>>().join(", ");
    let steps = |unit: usize| {
        let program = &tier.stages[unit].program;
        text::steps(&program.checked, &program.schedule)
    };
    let mut printed = String::new();
    for stage in stages {
        let (heading, within) = match stage {
            Stage::Tiled(unit) => ("a tiled stage:".into(), steps(*unit)),
            Stage::Scan { axis: own, summed, unit } => {
                let sum = summed
                    .map(|summed| format!(" that sums its last result over {}", axis(&summed)));
                (
                    format!(
                        "a scan along {}{}, whose step is:",
                        axis(own),
                        sum.unwrap_or_default()
                    ),
                    steps(*unit),
                )
            }
            Stage::Check { place, axis: own, .. } => (
                format!("a check that {} is inside {}", stored_name(kernel, *place), axis(own)),
                String::new(),
            ),
            Stage::Scatter { list: own, unit, .. } => {
                (format!("a scatter of [{}], whose update is:", list(own)), steps(*unit))
            }
            Stage::Top { list: own, operands, .. } => {
                let [ranked, values, positions] =
                    operands.map(|operand| stored_name(kernel, operand));
                (
                    format!(
                        "the top of {ranked} over [{}], to {values} and {positions}",
                        list(own)
                    ),
                    String::new(),
                )
            }
            Stage::Steps(own, stages) => {
                (format!("for each step of {}:", axis(own)), self::printed(tier, stages))
            }
            Stage::Bands(own, stages) => {
                (format!("for each band of {}:", axis(own)), self::printed(tier, stages))
            }
        };
        printed += &(heading + "\n");
        printed.extend(within.lines().map(|line| format!("  {line}\n")));
    }
    printed
}
