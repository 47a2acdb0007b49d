//! Resizing. Each pixel's place in the input is an exact fraction, so no rounding moves it across a boundary.

use super::op::dimensions;
use super::{Entry, Op, op};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id, Length, Spec, axis_names};

pub(super) const OPS: &[Entry] = &[
    op(
        "Resize",
        "mode=nearest|linear|cubic axes antialias=0 exclude_outside=0 cubic_coeff_a=-0.75 extrapolation_value? \
         nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil keep_aspect_ratio_policy=stretch|not_larger|not_smaller \
         coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn",
        resize,
    ),
    op("Upsample", "mode=nearest|linear", resize),
];

/// The largest part of a scale's fraction. Twice that is an attribute, which is an `i32`.
const MAX_TERM: f64 = (1 << 29) as f64;

/// One axis that changes.
struct Resized {
    dim: usize,
    old: Length,
    new: Length,
    /// The numerator and the denominator of its scale.
    scale: [Length; 2],
}

/// The fraction that a scale stands for, such as 3 / 5 for 0.6 or 800 / 1333. It is the first convergent of the
/// scale's continued fraction that rounds to the same `f32`.
fn fraction(scale: f64) -> Result<[Length; 2]> {
    ensure!((1.0 / 16384.0..16384.0).contains(&scale), "a scale is {scale}");
    let (mut before, mut fraction, mut rest) = ([1.0, 0.0], [scale.floor(), 1.0], scale.fract());
    while (fraction[0] / fraction[1]) as f32 != scale as f32 {
        let next = [0, 1].map(|part| rest.recip().floor() * fraction[part] + before[part]);
        if next[0].max(next[1]) > MAX_TERM {
            break;
        }
        (before, fraction, rest) = (fraction, next, rest.recip().fract());
    }
    Ok(fraction.map(|part| (part as i64).into()))
}

fn resized_axes(graph: &mut Graph, op: &Op<'_>, is_early: bool) -> Result<Vec<Resized>> {
    let shape = graph[op.input(0)?].shape.clone();
    let dims = op
        .ints("axes")?
        .map_or(Ok((0..shape.len()).collect()), |axes| dimensions(&axes, shape.len()))?;
    let given = |graph: &Graph, place: usize| {
        op.optional(place).filter(|&list| graph[list].fixed_elements() != Some(0))
    };
    let resized =
        |dim: usize, new: Length, scale| Resized { dim, old: shape[dim].clone(), new, scale };
    if let Some(scales) = given(graph, if is_early { 1 } else { 2 }) {
        let scales = graph.reals(scales).ok_or_else(|| error!("its `scales` must be constant"))?;
        ensure!(
            scales.len() == dims.len(),
            "it has {} scales for {} axes",
            scales.len(),
            dims.len()
        );
        let of_scale = |(dim, scale)| {
            fraction(scale).map(|[over, under]| {
                resized(dim, (&shape[dim] * &over).quotient(&under), [over, under])
            })
        };
        return dims.into_iter().zip(scales).map(of_scale).collect();
    }
    let sizes = graph
        .lengths(given(graph, 3).ok_or_else(|| error!("it has neither `scales` nor `sizes`"))?)?;
    ensure!(sizes.len() == dims.len(), "it has {} sizes for {} axes", sizes.len(), dims.len());
    let scales = dims.iter().zip(&sizes).map(|(&dim, size)| [size.clone(), shape[dim].clone()]);
    let policy = op.text("keep_aspect_ratio_policy")?;
    if policy == "stretch" {
        let simplest = |[over, under]: [Length; 2]| match over.quotient(&under) {
            times if &times * &under == over => [times, 1.into()],
            _ => [over, under],
        };
        return Ok(dims
            .iter()
            .zip(scales)
            .map(|(&dim, scale)| resized(dim, scale[0].clone(), simplest(scale)))
            .collect());
    }
    let common = scales.reduce(|a, b| {
        let is_larger = (&a[0] * &b[1]).reaches(&b[0] * &a[1]);
        let (first, second) = if policy == "not_smaller" { (a, b) } else { (b, a) };
        [0, 1].map(|part| is_larger.selects(&first[part], &second[part]))
    });
    let [over, under] = common.ok_or_else(|| error!("it has no axes"))?;
    let rounded = |dim: usize| (&shape[dim] * &over * 2 + &under).quotient(&under * 2);
    Ok(dims
        .into_iter()
        .map(|dim| resized(dim, rounded(dim), [over.clone(), under.clone()]))
        .collect())
}

impl Resized {
    /// Pixel `o` of the result lies at `(o * slope + offset) / divisor` of the input.
    fn place(&self, coordinates: &str) -> [Length; 3] {
        let (Self { old, new, .. }, [over, under]) = (self, &self.scale);
        let half_pixel = [under * 2, under - over, over * 2];
        match coordinates {
            "asymmetric" => [under.clone(), 0.into(), over.clone()],
            "align_corners" => [old - 1, 0.into(), (new - 1).greatest(1)],
            "tf_half_pixel_for_nn" => [under * 2, under.clone(), over * 2],
            "half_pixel_symmetric" => {
                [under * 2, under - over + old * over - new * under, over * 2]
            }
            "pytorch_half_pixel" => {
                [half_pixel[0].clone(), new.reaches(2) * &half_pixel[1], half_pixel[2].clone()]
            }
            _ => half_pixel,
        }
    }

    /// A spec for this axis, along which `x` has `v` and the result `o`, and the numerator of a pixel's place.
    fn spec(&self, graph: &Graph, x: Id, dtype: Dtype, coordinates: &str) -> (Spec, &'static str) {
        let (mut axes, [slope, offset, divisor]) =
            (axis_names(graph[x].rank()), self.place(coordinates));
        axes[self.dim] = "v".into();
        let spec = Spec::new("resize").operand("x", x, &axes.join(" ")).axis("o", &self.new);
        axes[self.dim] = "o".into();
        let spec = spec.number("slope", slope).number("offset", offset).number("divisor", divisor);
        (spec.result(dtype, &axes.join(" ")), "(o * slope + offset)")
    }
}

fn resize(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let (mut x, mode) = (op.input(0)?, op.text("mode")?);
    let is_early = op.entry.name == "Upsample" || op.opset < 11;
    let coordinates =
        if is_early { "asymmetric".into() } else { op.text("coordinate_transformation_mode")? };
    let mut all = resized_axes(graph, op, is_early)?;
    all.retain(|own| own.scale[0] != own.scale[1]);
    // An axis that shrinks goes first, and of the others the innermost, so that the passes before the last are small.
    all.sort_by_key(|own| (!own.scale[0].is_at_most(&own.scale[1]), usize::MAX - own.dim));
    let dtype = graph[x].dtype;
    for own in &all {
        x = match mode.as_str() {
            "nearest" if is_early => nearest(
                graph,
                x,
                own,
                &coordinates,
                if own.scale[0].is_at_most(&own.scale[1]) { "ceil" } else { "floor" },
            )?,
            "nearest" => nearest(graph, x, own, &coordinates, &op.text("nearest_mode")?)?,
            "linear" if is_early || !op.flag("antialias")? && !op.flag("exclude_outside")? => {
                linear(graph, x, own, &coordinates)?
            }
            _ => filtered(graph, op, x, own, &coordinates)?,
        };
    }
    if graph[x].dtype == dtype {
        Ok(x)
    } else {
        graph.map(
            "cast",
            dtype,
            &format!("{} as {dtype}", if dtype.is_float() { "x" } else { "round(x)" }),
            &[("x", x)],
        )
    }
}

fn nearest(
    graph: &mut Graph,
    x: Id,
    own: &Resized,
    coordinates: &str,
    rounding: &str,
) -> Result<Id> {
    let dtype = graph[x].dtype;
    let repeats =
        matches!((coordinates, rounding), ("asymmetric" | "tf_half_pixel_for_nn", "floor"))
            || coordinates.contains("half_pixel")
                && !coordinates.starts_with("tf")
                && rounding.starts_with("round");
    // Repeating each pixel only splits an axis, which is a view.
    if repeats && own.scale[1].is(1) {
        let mut axes = axis_names(graph[x].rank());
        let spec = Spec::new("view").operand("x", x, &axes.join(" ")).axis("copy", &own.scale[0]);
        axes[own.dim] += "*copy";
        return spec.result(dtype, &axes.join(" ")).build(graph, "x");
    }
    let (spec, place) = own.spec(graph, x, dtype, coordinates);
    let position = match rounding {
        "round_prefer_floor" => format!("ceil((2 * {place} - divisor) / (2 * divisor))"),
        "round_prefer_ceil" => format!("floor((2 * {place} + divisor) / (2 * divisor))"),
        function => format!("{function}({place} / divisor)"),
    };
    spec.build(graph, &format!("x[v = clamp({position}, 0, len(v) - 1)]"))
}

/// The pixel at or before a place, and how far beyond that the place is.
fn split(place: &str) -> [String; 2] {
    let before = format!("floor({place} / divisor)");
    [before.clone(), format!("({place} - {before} * divisor) as f32 / divisor")]
}

fn linear(graph: &mut Graph, x: Id, own: &Resized, coordinates: &str) -> Result<Id> {
    let (spec, place) = own.spec(graph, x, graph[x].dtype.at_least_f32(), coordinates);
    let [before, weight] = split(place);
    let [first, second] = [before, format!("ceil({place} / divisor)")]
        .map(|at| format!("x[v = clamp({at}, 0, len(v) - 1)]"));
    let blend = "if first == second { first } else { fma(weight, second, (1 - weight) * first) }";
    spec.build(
        graph,
        &format!(
            "{{ let first = {first}; let second = {second}; let weight = {weight}; {blend} }}"
        ),
    )
}

/// The weight of a pixel at a distance `t`, in Keys's cubic with the slope `a` at a distance of 1.
pub(super) fn cubic_weight(a: f64, t: &str) -> String {
    let (near, far) = (
        format!("(({a} + 2) * {t} - ({a} + 3)) * {t} * {t} + 1"),
        format!("{a} * ((({t} - 5) * {t} + 8) * {t} - 4)"),
    );
    format!("if {t} <= 1 {{ {near} }} else if {t} < 2 {{ {far} }} else {{ 0 }}")
}

/// Cubic interpolation, and any with antialiasing: a weighted sum over as many taps as the filter is wide.
fn filtered(graph: &mut Graph, op: &Op<'_>, x: Id, own: &Resized, coordinates: &str) -> Result<Id> {
    let (is_cubic, a) = (op.text("mode")? == "cubic", op.float("cubic_coeff_a")?);
    ensure!(a.is_finite(), "its `cubic_coeff_a` is {a}");
    let [over, under] = &own.scale;
    // Antialiasing widens the filter as much as the axis shrinks.
    let (narrow, wide) = if op.flag("antialias")? {
        (over.least(under), under.clone())
    } else {
        (1.into(), 1.into())
    };
    let reach = (&wide * if is_cubic { 2 } else { 1 }).quotient_up(&narrow);
    let (spec, place) = own.spec(graph, x, graph[x].dtype.at_least_f32(), coordinates);
    let spec = spec
        .axis("r", &reach * 2)
        .number("reach", reach)
        .number("narrow", narrow)
        .number("wide", wide);

    let [before, beyond] = split(place);
    let mut weight = if is_cubic { cubic_weight(a, "t") } else { "max(1 - t, 0)".into() };
    if op.flag("exclude_outside")? {
        weight = format!("if at < 0 || at >= len(v) {{ 0 }} else {{ {weight} }}");
    }
    let bindings = format!(
        "let at = {before} + r + 1 - reach; let t = abs(r + 1 - reach - {beyond}) * (narrow / wide); let weight = {weight};"
    );
    spec.build(graph, &format!("{{ {bindings} sum_over(r, weight * x[v = clamp(at, 0, len(v) - 1)]) / sum_over(r, weight) }}"))
}

#[test]
fn a_scale_gives_the_size_that_it_was_computed_from() {
    for (new, old) in [(800, 1333), (640, 1333), (1024, 1333), (512, 1025), (3, 5), (7, 1), (1, 3)]
    {
        let scale = f64::from(new as f32 / old as f32);
        assert_eq!(fraction(scale).unwrap(), [new.into(), old.into()]);
    }
}
