//! Reading an image at places that come from data.

use super::resize::cubic_weight;
use super::{Entry, Op, op};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id, Role, Spec};

pub(super) const OPS: &[Entry] = &[
    op(
        "GridSample",
        "mode=linear|nearest|cubic|bilinear|bicubic padding_mode=zeros|border|reflection align_corners=0",
        sample,
    ),
    op("AffineGrid", "align_corners=0", affine_grid),
];

/// The names of an image's axis, of the result's and of the taps, in the order of a grid's coordinates.
const AXES: [[&str; 3]; 3] = [["w", "j", "s"], ["h", "i", "r"], ["d", "l", "q"]];
/// The slope of the cubic at its ends, which ONNX fixes for this op.
const CUBIC_SLOPE: f64 = -0.75;

/// One of the names of the first so many axes, from the outermost.
fn listed(count: usize, which: usize, separator: &str) -> String {
    AXES[..count].iter().rev().map(|names| names[which]).collect::<Vec<_>>().join(separator)
}

fn sample(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let ([x, grid], aligns) = (op.first()?, op.flag("align_corners")?);
    let (dtype, count) = (graph[x].dtype, graph[x].rank().saturating_sub(2));
    ensure!(
        (1..=AXES.len()).contains(&count) && dtype.is_float(),
        "it takes floats with 1 to 3 spatial axes"
    );
    let (mode, padding, outer) =
        (op.text("mode")?, op.text("padding_mode")?, listed(count, 1, " "));
    let taps = if mode == "nearest" {
        1
    } else if mode.ends_with("linear") {
        2
    } else {
        4
    };
    let mut spec = Spec::new("sample")
        .operand("x", x, &format!("n c {}", listed(count, 0, " ")))
        .result(dtype, &format!("n c {outer}"));
    let (mut weights, mut picks) = (Vec::new(), Vec::new());
    for (number, [axis, _, tap]) in AXES[..count].iter().enumerate() {
        let pixel = if aligns {
            "(grid[u = NUMBER] + 1) / 2 * (size - 1)"
        } else {
            "((grid[u = NUMBER] + 1) * size - 1) / 2"
        };
        let place = Spec::new("place")
            .operand("grid", grid, &format!("n {outer} u"))
            .axis("u", count)
            .number("size", &graph[x].shape[count + 1 - number]);
        let place = place
            .role(Role::Stored)
            .result(Dtype::F32, &format!("n {outer}"))
            .build(graph, &pixel.replace("NUMBER", &number.to_string()))?;
        let (name, first) = (format!("place_{axis}"), 1 - taps / 2);
        spec = spec.operand(&name, place, &format!("n {outer}")).axis(tap, taps);
        let at = if taps == 1 {
            format!("(round({name}) as i32)")
        } else {
            format!("(floor({name}) as i32 + {tap} + ({first}))")
        };
        let distance = format!("abs({name} - floor({name}) - ({tap} + ({first})))");
        weights.extend((taps > 1).then(|| {
            if taps == 2 {
                format!("(1 - {distance})")
            } else {
                format!("({})", cubic_weight(CUBIC_SLOPE, &distance))
            }
        }));
        // A mirror at the centres of the edge pixels does not repeat them, and one at their outer sides does.
        let position = match (padding.as_str(), aligns) {
            ("zeros", _) => at,
            ("border", _) => format!("clamp({at}, 0, len({axis}) - 1)"),
            (_, true) => format!(
                "len({axis}) - 1 - abs(len({axis}) - 1 - abs({at}) % (2 * len({axis}) - 2))"
            ),
            (_, false) => format!(
                "floor((2 * len({axis}) - abs(2 * len({axis}) - abs(2 * {at} + 1) % (4 * len({axis})))) / 2)"
            ),
        };
        picks.push(format!("{axis} = {position}"));
    }
    weights.push(format!("x[{}, else 0]", picks.join(", ")));
    spec.build(graph, &format!("sum_over([{}], {})", listed(count, 2, ", "), weights.join(" * ")))
}

fn affine_grid(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let (theta, sizes) = (op.input(0)?, graph.lengths(op.input(1)?)?);
    let count = sizes.len().saturating_sub(2);
    ensure!((2..=AXES.len()).contains(&count), "it takes 2 or 3 spatial axes");
    let (mut spec, mut terms) = (
        Spec::new("affine_grid").operand("theta", theta, "n u v").axis("v", count + 1),
        Vec::new(),
    );
    for (number, [_, axis, _]) in AXES[..count].iter().enumerate() {
        spec = spec.axis(axis, &sizes[count + 1 - number]);
        let place = if op.flag("align_corners")? {
            format!("2 * {axis} / max(len({axis}) - 1, 1) - 1")
        } else {
            format!("(2 * {axis} + 1) / len({axis}) - 1")
        };
        terms.push(format!("theta[v = {number}] * ({place})"));
    }
    spec.result(graph[theta].dtype, &format!("n {} u", listed(count, 1, " ")))
        .build(graph, &format!("{} + theta[v = {count}]", terms.join(" + ")))
}
