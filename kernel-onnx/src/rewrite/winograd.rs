//! Winograd's convolution, for 3 x 3 filters of `f32` where it pays.
//!
//! It is that of the op library's `winograd_filters`, whose documentation gives the points and the error. Here each
//! pass is a node, so the last takes the convolution's epilogue, and the filters are transformed when the model loads.

use super::Readers;
use crate::dtype::Dtype;
use crate::error::Result;
use crate::file::Tensor;
use crate::ir::{Graph, Id, Length, Role, Spec};

/// What reading one weight from memory costs, in multiply-adds. A core does about 45 G of those a second, and
/// reads about 3 G weights.
const WEIGHT_COST: f64 = 15.0;
/// What a transform costs for one point of one channel, in multiply-adds. It is two passes through the cache.
const TRANSFORM_COST: f64 = 20.0;
/// The share of the direct convolution's cost below which it is used, since the estimate is rough.
const WORTHWHILE: f64 = 0.9;
/// The side of an image whose size a run decides, as the estimate takes it.
const ASSUMED_SIDE: usize = 64;

/// F(side x side, 3 x 3).
struct Tiles {
    side: usize,
    /// What each point multiplies the three taps of a filter by.
    filter: &'static [[f64; 3]],
    /// The `let`s of a transform, and the formula of each of its results, from `x0`, `x1` and so on.
    input: (&'static str, &'static [&'static str]),
    output: (&'static str, &'static [&'static str]),
}

const TILES: [Tiles; 2] = [
    Tiles {
        side: 2,
        filter: &[[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]],
        input: ("", &["x0 - x2", "x1 + x2", "x2 - x1", "x3 - x1"]),
        output: ("", &["x0 + x1 + x2", "x1 - x2 + x3"]),
    },
    Tiles {
        side: 4,
        filter: &[
            [1.0 / 4.0, 0.0, 0.0],
            [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
            [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
            [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
            [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
            [0.0, 0.0, 1.0],
        ],
        input: (
            "let even_1 = fma(-4, x2, x4); let odd_1 = fma(-4, x1, x3); let even_2 = x4 - x2; let odd_2 = x3 - x1;",
            &[
                "fma(4, x0 - x2, even_2)",
                "even_1 + odd_1",
                "even_1 - odd_1",
                "fma(2, odd_2, even_2)",
                "fma(-2, odd_2, even_2)",
                "fma(-4, odd_2, x5 - x3)",
            ],
        ),
        output: (
            "let even_1 = x1 + x2; let odd_1 = x1 - x2; let even_2 = x3 + x4; let odd_2 = x3 - x4;",
            &[
                "x0 + even_1 + even_2",
                "fma(2, odd_2, odd_1)",
                "fma(4, even_2, even_1)",
                "fma(8, odd_2, odd_1) + x5",
            ],
        ),
    },
];

pub(super) fn transform(graph: &mut Graph, _: &Readers, id: Id) -> Result<Option<Id>> {
    let Some(compute) = graph[id].compute().filter(|_| graph[id].dtype == Dtype::F32) else {
        return Ok(None);
    };
    let (Role::Convolution3x3(pads), [x, weights, ..]) = (&compute.role, &graph[id].sources()[..])
    else {
        return Ok(None);
    };
    let (pads, x, weights, shape) = (pads.clone(), *x, *weights, graph[id].shape.clone());
    let Some(filters) = graph.bytes(weights).and(graph[weights].fixed_shape()) else {
        return Ok(None);
    };
    let Some(tiles) = best_tiles(&shape, filters[1], filters[0]) else { return Ok(None) };
    let (side, points) = (tiles.side, tiles.filter.len());

    let pass = |label, x, from: &str, to: &str| {
        Spec::new(label).operand("x", x, from).result(Dtype::F32, to).innermost("c")
    };
    let of_tiles = |axis: &str, tile: &str| {
        tiles.formula(tiles.input, "p", |place| {
            format!("x[{axis} = {side} * {tile} + {place} - pad, else 0]")
        })
    };
    let spec = pass("winograd_columns", x, "n c h w", "p n c h j")
        .axis("j", shape[3].quotient_up(side))
        .number("pad", &pads[1][0]);
    let lines =
        spec.unrolled_axis("p", points).role(Role::Stored).build(graph, &of_tiles("w", "j"))?;
    let spec = pass("winograd_rows", lines, "q n c h j", "p q n c i j")
        .axis("i", shape[2].quotient_up(side))
        .number("pad", &pads[0][0]);
    let transformed =
        spec.unrolled_axis("p", points).role(Role::Stored).build(graph, &of_tiles("h", "i"))?;

    let filters = tiles.transformed_filters(graph, weights)?;
    let spec = Spec::new("winograd_product")
        .operand("x", transformed, "p q n k i j")
        .operand("weights", filters, "p q c k")
        .role(Role::Stored);
    let products =
        spec.result(Dtype::F32, "p q n c i j").innermost("c").build(graph, "dot(k, x, weights)")?;

    let of_points = tiles.formula(tiles.output, "r", |place| format!("x[p = {place}]"));
    let spec = pass("winograd_output_rows", products, "p q n c i j", "q n c i*r j")
        .unrolled_axis("r", side)
        .role(Role::Stored);
    let lines = spec.build(graph, &of_points)?;
    let lines = graph.slice(lines, 3, 0.into(), shape[2].clone(), 1)?;
    let image = pass("winograd_output", lines, "p n c h j", "n c h j*r")
        .unrolled_axis("r", side)
        .build(graph, &of_points)?;
    graph.slice(image, 3, 0.into(), shape[3].clone(), 1).map(Some)
}

/// The tiles that cost least for an output of this shape, if those are well below the direct convolution.
fn best_tiles(shape: &[Length], channels: usize, outputs: usize) -> Option<&'static Tiles> {
    let [height, width] = [2, 3].map(|dim| shape[dim].fixed().unwrap_or(ASSUMED_SIDE));
    let batch = shape[0].fixed().unwrap_or(1) as f64;
    // Costs are for one pair of an input and an output channel.
    let transforms = TRANSFORM_COST * (1.0 / channels as f64 + 1.0 / outputs as f64);
    let cost = |tiles: &Tiles| {
        let count = batch * height.div_ceil(tiles.side) as f64 * width.div_ceil(tiles.side) as f64;
        tiles.filter.len().pow(2) as f64 * (count * (1.0 + transforms) + WEIGHT_COST)
    };
    let direct = 9.0 * (batch * height as f64 * width as f64 + WEIGHT_COST);
    TILES
        .iter()
        .min_by(|a, b| cost(a).total_cmp(&cost(b)))
        .filter(|best| cost(best) < WORTHWHILE * direct)
}

impl Tiles {
    /// A transform whose results lie along an axis, given the text of each of its inputs.
    fn formula(
        &self,
        (bindings, results): (&str, &[&str]),
        axis: &str,
        input: impl Fn(usize) -> String,
    ) -> String {
        let inputs: String = (0..self.filter.len())
            .map(|place| format!("let x{place} = {}; ", input(place)))
            .collect();
        let (last, others) = results.split_last().expect("a transform has results");
        let arms: String = others
            .iter()
            .enumerate()
            .map(|(place, result)| format!("if {axis} == {place} {{ {result} }} else "))
            .collect();
        format!("{{ {inputs} {bindings} {arms} {{ {last} }} }}")
    }

    fn transformed_filters(&self, graph: &mut Graph, weights: Id) -> Result<Id> {
        let pairs = self
            .filter
            .iter()
            .flat_map(|rows| self.filter.iter().map(move |columns| (rows, columns)));
        let factors = pairs.flat_map(|(rows, columns)| {
            rows.iter().flat_map(move |a| columns.iter().map(move |b| (a * b) as f32))
        });
        let bytes: Vec<u8> = factors.flat_map(f32::to_le_bytes).collect();
        let (points, name) = (self.filter.len(), graph.name.clone());
        graph.name = format!("Winograd's factors for tiles of {}", self.side).into();
        let factors = graph.constant(Tensor {
            dtype: Dtype::F32,
            shape: vec![points, points, 3, 3],
            bytes: bytes.into(),
        })?;
        graph.name = format!("{} (transformed)", graph[weights].name).into();
        let spec = Spec::new("winograd_filters")
            .operand("factors", factors, "p q r s")
            .operand("weights", weights, "o c r s");
        let filters =
            spec.result(Dtype::F32, "p q o c").build(graph, "dot([r, s], factors, weights)");
        graph.name = name;
        filters
    }
}
