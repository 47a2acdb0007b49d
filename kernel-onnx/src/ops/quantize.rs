//! Quantized tensors. Each conversion is a formula, which fusion turns into a kernel's storage where it can.

use super::product::{matmul, matrix_dims};
use super::window::{CONVOLVE, convolution, convolving, with_bias};
use super::{Entry, Op, op, several};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::file::Tensor;
use crate::ir::{Graph, Id, Role, Sharing, Spec, axis_names};

pub(super) const OPS: &[Entry] = &[
    op("QuantizeLinear", "axis=1 block_size=0 output_dtype=0 saturate=1| precision=0|1", quantize),
    op("DequantizeLinear", "axis=1 block_size=0 output_dtype=0", dequantize),
    several("DynamicQuantizeLinear", "", quantize_dynamically),
    op("MatMulInteger", "", integer_product),
    op("ConvInteger", CONVOLVE, integer_convolution),
    op("QLinearMatMul", "", quantized_product),
    op("QLinearConv", CONVOLVE, quantized_convolution),
    op("com.microsoft.MatMulNBits", "K N bits=4|8 block_size accuracy_level?", blocked_product),
];

/// Scales and zero points, and how a tensor's elements share them.
#[derive(Clone, Copy)]
pub(crate) struct Parameters {
    pub(crate) scale: Id,
    pub(crate) zero_point: Option<Id>,
    /// It counts only if there are several of either.
    pub(crate) axis: i64,
    /// 0 for none.
    pub(crate) block: usize,
}

impl Parameters {
    fn of(op: &Op<'_>, place: usize, axis: i64) -> Result<Self> {
        Ok(Self { scale: op.input(place)?, zero_point: op.optional(place + 1), axis, block: 0 })
    }

    fn of_attributes(op: &Op<'_>) -> Result<Self> {
        Ok(Self { block: op.count("block_size", 0)?, ..Self::of(op, 1, op.int("axis")?)? })
    }

    /// A spec that reads `x` as `name` with these parameters, the text of the two, and how they are shared.
    fn spec(
        self,
        graph: &mut Graph,
        spec: Spec,
        name: &str,
        x: Id,
        codes: Dtype,
    ) -> Result<(Spec, [String; 2], Option<Sharing>)> {
        let zero_point = match self.zero_point {
            Some(zero_point) => zero_point,
            None => graph.scalar(
                if codes.is_float() || codes.bits() == 4 { Dtype::I8 } else { codes },
                0.0,
            )?,
        };
        let axes = axis_names(graph[x].rank());
        let (mut spec, mut sharing) = (spec.operand(name, x, &axes.join(" ")), None);
        let mut texts = ["scale", "zero_point"].map(String::from);
        for (text, id) in texts.iter_mut().zip([self.scale, zero_point]) {
            if graph[id].fixed_elements() == Some(1) {
                spec = spec.operand(text, graph.reshape(id, Vec::new())?, "");
                continue;
            }
            let dim = super::op::dimension(self.axis, axes.len())?;
            sharing = Some((dim, (self.block > 0).then_some(self.block)));
            if self.block == 0 {
                spec = spec.operand(text, id, &axes[dim]);
                continue;
            }
            let mut blocks = axes.clone();
            blocks[dim] = "block".into();
            spec = spec
                .operand(text, id, &blocks.join(" "))
                .axis("block", graph[x].shape[dim].quotient_up(self.block));
            *text = format!("{text}[block = floor({} / {})]", axes[dim], self.block);
        }
        Ok((spec, texts, sharing))
    }
}

pub(crate) fn dequantized(
    graph: &mut Graph,
    codes: Id,
    parameters: Parameters,
    dtype: Dtype,
) -> Result<Id> {
    let (spec, [scale, zero_point], sharing) =
        parameters.spec(graph, Spec::new("dequantize"), "codes", codes, graph[codes].dtype)?;
    let spec = spec
        .role(Role::Dequantize(sharing))
        .result(dtype, &axis_names(graph[codes].rank()).join(" "));
    spec.build(graph, &format!("(codes - {zero_point}) * {scale}"))
}

fn quantized(graph: &mut Graph, x: Id, parameters: Parameters, dtype: Dtype) -> Result<Id> {
    let (spec, [scale, zero_point], sharing) =
        parameters.spec(graph, Spec::new("quantize"), "x", x, dtype)?;
    let spec = spec.role(if sharing.is_none() { Role::Quantize } else { Role::Plain });
    let quotient =
        if dtype.is_float() { format!("x / {scale}") } else { format!("round(x / {scale})") };
    spec.result(dtype, &axis_names(graph[x].rank()).join(" "))
        .build(graph, &format!("({quotient} + {zero_point}) as {dtype}"))
}

fn output_dtype(op: &Op<'_>, default: Dtype) -> Result<Dtype> {
    if op.int("output_dtype")? == 0 { Ok(default) } else { Dtype::of_onnx(op.int("output_dtype")?) }
}

fn quantize(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let dtype =
        output_dtype(op, op.optional(2).map_or(Dtype::U8, |zero_point| graph[zero_point].dtype))?;
    quantized(graph, op.input(0)?, Parameters::of_attributes(op)?, dtype)
}

fn dequantize(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let dtype = output_dtype(op, graph[op.input(1)?].dtype)?;
    dequantized(graph, op.input(0)?, Parameters::of_attributes(op)?, dtype)
}

fn quantize_dynamically(graph: &mut Graph, op: &Op<'_>) -> Result<Vec<Id>> {
    let x = op.input(0)?;
    let axes = axis_names(graph[x].rank());
    let all = format!(
        "[{}]",
        graph[x]
            .order
            .iter()
            .map(|&dim| axes[dim].as_str())
            .chain(["one"])
            .collect::<Vec<_>>()
            .join(", ")
    );
    // A tensor of zeros gets a scale of 1, as in ONNX Runtime.
    let formula = format!(
        "{{ let least = min(min_over({all}, x), 0); let greatest = max(max_over({all}, x), 0);
            let scale = if least == greatest {{ 1 }} else {{ (greatest - least) / 255 }}; (scale, round(-least / scale)) }}"
    );
    let spec = Spec::new("calibrate")
        .operand("x", x, &axes.join(" "))
        .axis("one", 1)
        .result(Dtype::F32, "")
        .result(Dtype::U8, "");
    let found = spec.build_unfolded(graph, &formula)?;
    let parameters = Parameters { scale: found[0], zero_point: Some(found[1]), axis: 0, block: 0 };
    Ok(vec![quantized(graph, x, parameters, Dtype::U8)?, found[0], found[1]])
}

/// Adds the zero points of two factors, which are inputs 2 and 3. A vector has a number along the axis that is named.
fn with_zero_points(
    graph: &mut Graph,
    op: &Op<'_>,
    mut spec: Spec,
    axes: [&str; 2],
) -> Result<Spec> {
    for (place, name) in ["x_zero_point", "weights_zero_point"].into_iter().enumerate() {
        spec = match op.optional(2 + place) {
            Some(given) if graph[given].fixed_elements() == Some(1) => {
                spec.operand(name, graph.reshape(given, Vec::new())?, "")
            }
            Some(given) => spec.operand(name, given, axes[place]),
            None => spec.number(name, 0),
        };
    }
    Ok(spec)
}

fn integer_product(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [a, b] = op.first()?;
    let [left, right, result] = matrix_dims(graph, a, b);
    let spec = Spec::new("integer_matmul")
        .operand("x", a, left)
        .operand("weights", b, right)
        .innermost("n");
    let spec = with_zero_points(graph, op, spec, ["m", "n"])?;
    spec.result(Dtype::I32, result)
        .build(graph, "dot(k, x - x_zero_point, weights - weights_zero_point)")
}

fn integer_convolution(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let (spec, list, window) = convolving(graph, op, op.input(0)?, op.input(1)?, Dtype::I32)?;
    ensure!(
        op.optional(2).is_none_or(|given| graph[given].fixed_elements() == Some(1)),
        "its input must have one zero point"
    );
    let spec =
        with_zero_points(graph, op, spec.role(Role::Plain).labelled("integer_conv"), ["", "g*o"])?;
    spec.build(
        graph,
        &format!(
            "dot({list}, {}, weights - weights_zero_point)",
            window.replacen('x', "(x - x_zero_point)", 1)
        ),
    )
}

fn quantized_product(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let a = dequantized(graph, op.input(0)?, Parameters::of(op, 1, -2)?, Dtype::F32)?;
    let b = dequantized(graph, op.input(3)?, Parameters::of(op, 4, -1)?, Dtype::F32)?;
    let y = matmul(graph, a, b)?;
    quantized(graph, y, Parameters::of(op, 6, -2)?, graph[op.input(7)?].dtype)
}

fn quantized_convolution(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let x = dequantized(graph, op.input(0)?, Parameters::of(op, 1, 1)?, Dtype::F32)?;
    let weights = dequantized(graph, op.input(3)?, Parameters::of(op, 4, 0)?, Dtype::F32)?;
    let scale = graph.arithmetic("multiply", "a * b", op.input(1)?, op.input(4)?)?;
    let bias = op.optional(8).map(|bias| {
        dequantized(
            graph,
            bias,
            Parameters { scale, zero_point: None, axis: 0, block: 0 },
            Dtype::F32,
        )
    });
    let sums = convolution(graph, op, x, weights)?;
    let y = with_bias(graph, sums, bias.transpose()?)?;
    quantized(graph, y, Parameters::of(op, 6, 1)?, graph[op.input(7)?].dtype)
}

/// ONNX Runtime's product by weights `[N, K]` in blocks of 4 or 8 bits, each padded to whole blocks.
fn blocked_product(graph: &mut Graph, op: &Op<'_>) -> Result<Id> {
    let [x, codes, scales] = op.first()?;
    let [depth, columns, block] =
        [op.count("K", 1)?, op.count("N", 1)?, op.count("block_size", 2)?];
    ensure!(op.optional(4).is_none(), "`g_idx` is not supported");
    let (blocks, has_nibbles) = (depth.div_ceil(block), op.int("bits")? == 4);
    let [unsigned, signed] =
        if has_nibbles { [Dtype::U4, Dtype::I4] } else { [Dtype::U8, Dtype::I8] };
    let as_rows = |graph: &mut Graph, id: Id, dtype: Dtype, len: usize, flip: u8| {
        let bytes = graph.bytes(id).filter(|bytes| {
            graph[id].dtype == Dtype::U8
                && bytes.len() == dtype.bytes_for(columns.saturating_mul(len))
        });
        let bytes = bytes.ok_or_else(|| {
            error!("its codes and zero points must be constant bytes, as many as `N` and `K` say")
        })?;
        let bytes =
            if flip == 0 { bytes.clone() } else { bytes.iter().map(|byte| byte ^ flip).collect() };
        let rows = graph.constant(Tensor { dtype, shape: vec![columns, len], bytes })?;
        graph[rows].name = graph[id].name.clone();
        Ok(rows)
    };
    // Without zero points the middle code is 0, as it is in a signed code with its top bit flipped.
    let (codes, zero_point) = match op.optional(3) {
        None => (
            as_rows(graph, codes, signed, blocks * block, if has_nibbles { 0x88 } else { 0x80 })?,
            None,
        ),
        Some(given) => {
            let rows = as_rows(
                graph,
                given,
                unsigned,
                if has_nibbles { blocks.next_multiple_of(2) } else { blocks },
                0,
            )?;
            (
                as_rows(graph, codes, unsigned, blocks * block, 0)?,
                Some(unpadded_bytes(graph, rows, blocks)?),
            )
        }
    };
    let scale = graph.reshape(scales, vec![columns.into(), blocks.into()])?;
    let weights = dequantized(
        graph,
        codes,
        Parameters { scale, zero_point, axis: 1, block },
        graph[x].dtype,
    )?;
    let weights = graph.slice(weights, 1, 0.into(), depth.into(), 1)?;
    let weights = graph.permute(weights, &[1, 0])?;
    let y = matmul(graph, x, weights)?;
    op.optional(5).map_or(Ok(y), |bias| graph.arithmetic("add", "a + b", y, bias))
}

/// The first `len` numbers of each row of a constant, each in a byte.
fn unpadded_bytes(graph: &mut Graph, rows: Id, len: usize) -> Result<Id> {
    let shape = graph[rows].fixed_shape().expect("a constant has a fixed shape");
    let places = (0..shape[0]).flat_map(|row| row * shape[1]..row * shape[1] + len);
    let bytes = places
        .filter_map(|place| graph.element(rows, place)?.real())
        .map(|number| number as u8)
        .collect();
    graph.constant(Tensor { dtype: Dtype::U8, shape: vec![shape[0], len], bytes })
}
