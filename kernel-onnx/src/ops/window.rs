//! Convolutions and pools, along one to three axes. Their images have the channels innermost in memory.

use super::normalize::per_channel;
use super::product::sum_of_products;
use super::{Entry, Op, op, several};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::ir::{Graph, Id, Length, Role, Spec};

pub(super) const CONVOLVE: &str =
    "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER kernel_shape strides dilations pads group=1";

pub(super) const OPS: &[Entry] = &[
    op("Conv", CONVOLVE, |graph, op| {
        let y = convolution(graph, op, op.input(0)?, op.input(1)?)?;
        with_bias(graph, y, op.optional(2))
    }),
    op(
        "ConvTranspose",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER kernel_shape strides dilations pads group=1 output_padding output_shape",
        transposed_convolution,
    ),
    several(
        "MaxPool",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER kernel_shape strides dilations pads ceil_mode=0 storage_order=0",
        max_pool,
    ),
    op(
        "AveragePool",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER kernel_shape strides dilations pads ceil_mode=0 count_include_pad=0",
        average_pool,
    ),
    op(
        "LpPool",
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER kernel_shape strides dilations pads ceil_mode=0 p=2",
        |graph, op| {
            let (spec, windows) = pool(graph, op, "lp_pool")?;
            spec.build(
                graph,
                &super::reduce::norm(
                    op.count("p", 1)?,
                    &taps(&windows, &[]),
                    &window(&windows, "0"),
                ),
            )
        },
    ),
];

/// The names of an image's axis, of the result's and of the taps. The last spatial axis takes the last of these.
const AXES: [[&str; 3]; 3] = [["d", "l", "q"], ["h", "i", "r"], ["w", "j", "s"]];

/// The windows along one axis.
#[derive(Clone)]
pub(super) struct Windows {
    pub(super) inner: &'static str,
    pub(super) outer: &'static str,
    pub(super) tap: &'static str,
    pub(super) size: Length,
    pub(super) taps: usize,
    pub(super) stride: i64,
    pub(super) dilation: i64,
    pub(super) pads: [Length; 2],
    pub(super) count: Length,
}

impl Windows {
    fn span(&self) -> Length {
        (Length::from(self.taps) - 1) * self.dilation + 1
    }

    /// Whether each window is just the element in its place.
    fn is_pointwise(&self) -> bool {
        (self.taps, self.stride) == (1, 1) && self.pads.iter().all(|pad| pad.is(0))
    }

    fn stays_inside(&self) -> bool {
        let whole = (&self.size - self.span()).quotient(self.stride) + 1;
        self.pads.iter().all(|pad| pad.is(0)) && self.count.is_at_most(whole)
    }

    /// How far a tap is from the start of its window.
    fn offset(&self) -> String {
        if self.dilation == 1 || self.taps == 1 {
            self.tap.into()
        } else {
            format!("{} * dilation_{}", self.tap, self.inner)
        }
    }

    /// The position that a tap reads.
    pub(super) fn position(&self) -> String {
        format!(
            "{} * stride_{inner} + {} - pad_{inner}",
            self.outer,
            self.offset(),
            inner = self.inner
        )
    }

    pub(super) fn declare(&self, spec: Spec) -> Spec {
        let spec = spec
            .axis(self.outer, &self.count)
            .axis(self.tap, self.taps)
            .number(&format!("pad_{}", self.inner), &self.pads[0]);
        spec.number(&format!("stride_{}", self.inner), self.stride)
            .number(&format!("dilation_{}", self.inner), self.dilation)
    }
}

/// A list with a number for each spatial axis, or else `default` for each.
pub(super) fn per_axis(op: &Op<'_>, name: &str, count: usize, default: i64) -> Result<Vec<i64>> {
    let all = op.ints(name)?.filter(|all| !all.is_empty()).unwrap_or(vec![default; count]);
    let fits =
        all.len() == count && all.iter().all(|own| (default..=i32::MAX.into()).contains(own));
    ensure!(fits, "its `{name}` must be {count} numbers from {default} up, not {all:?}");
    Ok(all)
}

/// What the attributes say of windows over these sizes. Their count is not settled yet.
pub(super) fn described(op: &Op<'_>, sizes: &[Length], taps: &[usize]) -> Result<Vec<Windows>> {
    let rank = sizes.len();
    ensure!(
        (1..=AXES.len()).contains(&rank) && taps.len() == rank,
        "it takes 1 to 3 spatial axes, and a window along each"
    );
    ensure!(!taps.contains(&0), "its window is empty");
    let (strides, dilations) =
        (per_axis(op, "strides", rank, 1)?, per_axis(op, "dilations", rank, 1)?);
    let pads = per_axis(op, "pads", 2 * rank, 0)?;
    let windows = |(place, &[inner, outer, tap]): (usize, &[&'static str; 3])| Windows {
        inner,
        outer,
        tap,
        size: sizes[place].clone(),
        taps: taps[place],
        stride: strides[place],
        dilation: dilations[place],
        pads: [pads[place].into(), pads[rank + place].into()],
        count: 0.into(),
    };
    Ok(AXES[AXES.len() - rank..].iter().enumerate().map(windows).collect())
}

/// Shares padding between the two ends. The odd one goes last if `is_upper`.
fn shared(total: Length, is_upper: bool) -> [Length; 2] {
    let half = total.quotient(2);
    if is_upper { [half.clone(), total - half] } else { [total - &half, half] }
}

fn sliding(graph: &mut Graph, op: &Op<'_>, x: Id, taps: &[usize]) -> Result<Vec<Windows>> {
    let mut all = described(op, graph[x].shape.get(2..).unwrap_or_default(), taps)?;
    let (padding, rounds_up) = (op.text("auto_pad")?, op.has("ceil_mode") && op.flag("ceil_mode")?);
    for own in &mut all {
        if padding.starts_with("SAME") {
            own.count = own.size.quotient_up(own.stride);
            let total = ((&own.count - 1) * own.stride + own.span() - &own.size).greatest(0);
            own.pads = shared(total, padding == "SAME_UPPER");
            continue;
        }
        if padding == "VALID" {
            own.pads = Default::default();
        }
        let room = &own.size + &own.pads[0] + &own.pads[1] - own.span();
        own.count = room.quotient(own.stride) + 1;
        if rounds_up {
            // A partial window counts only if it starts before the padding at the end.
            own.count = (room.quotient_up(own.stride) + 1)
                .least((&own.size + &own.pads[0]).quotient_up(own.stride).greatest(&own.count));
        }
        graph.require_at_least(&own.count, &1.into())?;
    }
    Ok(all)
}

fn joined(all: &[Windows], name: impl Fn(&Windows) -> &'static str) -> String {
    all.iter().map(name).collect::<Vec<_>>().join(" ")
}

/// The spatial axes of the image that the windows read.
fn image_axes(all: &[Windows]) -> String {
    joined(all, |own| if own.is_pointwise() { own.outer } else { own.inner })
}

/// The list of the taps, and then of any further axes.
fn taps(all: &[Windows], further: &[&str]) -> String {
    format!(
        "[{}]",
        all.iter().map(|own| own.tap).chain(further.iter().copied()).collect::<Vec<_>>().join(", ")
    )
}

/// The element of `x` that each tap reads, or `outside`.
fn window(all: &[Windows], outside: &str) -> String {
    let picked = all.iter().filter(|own| !own.is_pointwise());
    let mut parts: Vec<_> =
        picked.map(|own| format!("{} = {}", own.inner, own.position())).collect();
    if !all.iter().all(Windows::stays_inside) {
        parts.push(format!("else {outside}"));
    }
    if parts.is_empty() { "x".into() } else { format!("x[{}]", parts.join(", ")) }
}

fn filter_taps(graph: &Graph, op: &Op<'_>, weights: Id) -> Result<Vec<usize>> {
    let taps: Option<Vec<_>> = graph[weights].shape.iter().skip(2).map(Length::fixed).collect();
    let taps = taps.ok_or_else(|| error!("the size of its filters must be fixed"))?;
    let agrees = op
        .ints("kernel_shape")?
        .is_none_or(|given| given.iter().map(|&len| len as usize).eq(taps.iter().copied()));
    ensure!(agrees, "its `kernel_shape` is not that of its filters");
    Ok(taps)
}

pub(super) fn with_bias(graph: &mut Graph, y: Id, bias: Option<Id>) -> Result<Id> {
    let Some(bias) = bias else { return Ok(y) };
    let bias = per_channel(graph, bias, graph[y].rank())?;
    graph.arithmetic("add", "a + b", y, bias)
}

/// A spec with the windows of a convolution, which gives `dtype`, and the list and the window of its `dot`.
pub(super) fn convolving(
    graph: &mut Graph,
    op: &Op<'_>,
    x: Id,
    weights: Id,
    dtype: Dtype,
) -> Result<(Spec, String, String)> {
    let (groups, filter) = (op.count("group", 1)?, filter_taps(graph, op, weights)?);
    let (mut x, mut all) = (x, sliding(graph, op, x, &filter)?);
    // Zeros that an earlier node puts around the image are padding too.
    if let Some(pad) = graph[x].compute()
        && let Role::ZeroPad(pads) = &pad.role
        && pads[..2].as_flattened().iter().all(|amount| amount.is(0))
        && pads.as_flattened().iter().all(|amount| amount.bounds().0 >= 0)
        && dtype.is_float()
    {
        for (own, [before, after]) in all.iter_mut().zip(&pads[2..]) {
            (own.size, own.pads) =
                (&own.size - before - after, [&own.pads[0] + before, &own.pads[1] + after]);
        }
        x = pad.operands[0].source;
    }
    let x = graph.with_innermost(x, 1)?;

    let is_depthwise = groups > 1 && graph[weights].shape[1].is(1);
    let label = if is_depthwise {
        "depthwise"
    } else if all.iter().all(Windows::is_pointwise) {
        "pointwise"
    } else {
        "conv"
    };
    let role = match &all[..] {
        [rows, columns]
            if groups == 1
                && all.iter().all(|own| (own.taps, own.stride, own.dilation) == (3, 1, 1)) =>
        {
            Role::Convolution3x3([rows.pads.clone(), columns.pads.clone()])
        }
        _ => Role::Plain,
    };
    let spec = all
        .iter()
        .fold(Spec::new(label), |spec, own| own.declare(spec))
        .axis("g", groups)
        .role(role);
    let spec = spec.operand("x", x, &format!("n g*c {}", image_axes(&all)));
    let spec = spec.operand("weights", weights, &format!("g*o c {}", joined(&all, |own| own.tap)));
    let spec =
        spec.result(dtype, &format!("n g*o {}", joined(&all, |own| own.outer))).innermost("o");
    Ok((spec, taps(&all, &["c"]), window(&all, "0")))
}

pub(super) fn convolution(graph: &mut Graph, op: &Op<'_>, x: Id, weights: Id) -> Result<Id> {
    let dtype = graph[x].dtype;
    let (spec, list, window) = convolving(graph, op, x, weights, dtype)?;
    spec.build(graph, &sum_of_products(dtype, &list, &window))
}

fn transposed_convolution(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [x, weights] = op.first()?;
    let mut all = described(
        op,
        graph[x].shape.get(2..).unwrap_or_default(),
        &filter_taps(graph, op, weights)?,
    )?;
    let (padding, extra) = (op.text("auto_pad")?, per_axis(op, "output_padding", all.len(), 0)?);
    let wanted = op.ints("output_shape")?.filter(|all| !all.is_empty());
    ensure!(
        wanted.as_ref().is_none_or(|wanted| wanted.len() >= all.len()),
        "its `output_shape` is too short"
    );
    let rank = all.len();
    for (place, own) in all.iter_mut().enumerate() {
        let full = (&own.size - 1) * own.stride + own.span() + extra[place];
        let given = wanted.as_ref().map(|wanted| Length::from(wanted[wanted.len() - rank + place]));
        own.count = match given.or(padding.starts_with("SAME").then(|| &own.size * own.stride)) {
            Some(count) => {
                own.pads = shared((full - &count).greatest(0), padding == "SAME_UPPER");
                count
            }
            None => full - &own.pads[0] - &own.pads[1],
        };
    }
    let (x, dtype) = (graph.with_innermost(x, 1)?, graph[x].dtype);
    let spec = Spec::new("conv_transpose").axis("g", op.count("group", 1)?).innermost("o");
    let spec = spec.operand("x", x, &format!("n g*c {}", joined(&all, |own| own.inner)));
    let spec = spec.operand("weights", weights, &format!("g*c o {}", joined(&all, |own| own.tap)));
    let fills_a_block = |own: &Windows| {
        (own.stride, own.dilation) == (own.taps as i64, 1)
            && own.pads[0].is(0)
            && own.count == &own.size * own.taps
    };
    let y = if all.iter().all(fills_a_block) {
        // Each pixel has outputs of its own, so the taps are only more columns.
        let blocks: Vec<_> = all.iter().map(|own| format!("{}*{}", own.inner, own.tap)).collect();
        spec.result(dtype, &format!("n g*o {}", blocks.join(" ")))
            .build(graph, &sum_of_products(dtype, "c", "x"))?
    } else {
        let position = |own: &Windows| {
            format!(
                "{inner} = ({} + pad_{inner} - {}) / stride_{inner}",
                own.outer,
                own.offset(),
                inner = own.inner
            )
        };
        let window =
            format!("x[{}, else 0]", all.iter().map(position).collect::<Vec<_>>().join(", "));
        let spec = all.iter().fold(spec, |spec, own| own.declare(spec));
        spec.result(dtype, &format!("n g*o {}", joined(&all, |own| own.outer)))
            .build(graph, &sum_of_products(dtype, &taps(&all, &["c"]), &window))?
    };
    with_bias(graph, y, op.optional(2))
}

pub(super) fn kernel_shape(op: &Op<'_>) -> Result<Vec<usize>> {
    let rank = op
        .ints("kernel_shape")?
        .ok_or_else(|| error!("its attribute `kernel_shape` is missing"))?
        .len();
    Ok(per_axis(op, "kernel_shape", rank, 1)?.into_iter().map(|len| len as usize).collect())
}

fn pool_of(
    graph: &mut Graph,
    op: &Op<'_>,
    label: &'static str,
    dtype: Dtype,
) -> Result<(Spec, Vec<Windows>)> {
    let all = sliding(graph, op, op.input(0)?, &kernel_shape(op)?)?;
    let x = graph.with_innermost(op.input(0)?, 1)?;
    let spec = all.iter().fold(Spec::new(label), |spec, own| own.declare(spec)).operand(
        "x",
        x,
        &format!("n c {}", image_axes(&all)),
    );
    Ok((spec.result(dtype, &format!("n c {}", joined(&all, |own| own.outer))).innermost("c"), all))
}

fn pool(graph: &mut Graph, op: &Op<'_>, label: &'static str) -> Result<(Spec, Vec<Windows>)> {
    pool_of(graph, op, label, graph[op.input(0)?].dtype)
}

fn max_pool(graph: &mut Graph, op: &Op<'_>) -> Result<Vec<Id>> {
    let (spec, all) = pool(graph, op, "max_pool")?;
    let (list, element) = (taps(&all, &[]), window(&all, "-INF"));
    let mut results = vec![spec.build(graph, &format!("max_over({list}, {element})"))?];
    if op.wants(1) {
        // The number of the greatest tap becomes a position along each axis, and those one in the flat input.
        let (mut spec, _) = pool_of(graph, op, "find", Dtype::I64)?;
        let (mut terms, mut later_taps) = (Vec::new(), 1);
        for own in all.iter().rev() {
            let tap = format!("floor(found / {later_taps}) % {} * {}", own.taps, own.dilation);
            terms.insert(
                0,
                (
                    own.inner,
                    format!(
                        "{} * stride_{inner} + {tap} - pad_{inner}",
                        own.outer,
                        inner = own.inner
                    ),
                ),
            );
            spec = spec.number(&format!("size_{}", own.inner), &own.size);
            later_taps *= own.taps;
        }
        if op.flag("storage_order")? {
            terms.reverse();
        }
        let flat = terms.iter().fold("n * len(c) + c".to_string(), |outer, (axis, at)| {
            format!("({outer}) * size_{axis} + {at}")
        });
        results.push(
            spec.build(
                graph,
                &format!("{{ let found = argmax_over({list}, {element}); {flat} }}"),
            )?,
        );
    }
    Ok(results)
}

fn average_pool(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let (mut spec, all) = pool(graph, op, "average_pool")?;
    let (mut counts, with_pads) = (Vec::new(), op.flag("count_include_pad")?);
    for own in &all {
        let (low, high) = if with_pads {
            (&own.pads[0] * -1, &own.size + &own.pads[1])
        } else {
            (0.into(), own.size.clone())
        };
        let whole = (&high + &own.pads[0] - own.span()).quotient(own.stride) + 1;
        if own.stays_inside() || with_pads && own.count.is_at_most(whole) {
            counts.push(own.taps.to_string());
            continue;
        }
        ensure!(
            !with_pads || own.dilation == 1,
            "ONNX's tests and its runtime disagree on dilated windows that count pads and pass them"
        );
        // The taps from the first that is not below `low` to the last that is below `high`.
        let Windows { inner, outer, taps, dilation, .. } = own;
        let start = format!("({outer} * stride_{inner} - pad_{inner})");
        let [first, end] =
            ["low", "high"].map(|limit| format!("ceil(({limit}_{inner} - {start}) / {dilation})"));
        counts.push(format!("max(min({end}, {taps}) - max({first}, 0), 1) as f32"));
        spec = spec.number(&format!("low_{inner}"), low).number(&format!("high_{inner}"), high);
    }
    spec.build(
        graph,
        &format!(
            "sum_over({}, {}) * (1 / ({}))",
            taps(&all, &[]),
            window(&all, "0"),
            counts.join(" * ")
        ),
    )
}
