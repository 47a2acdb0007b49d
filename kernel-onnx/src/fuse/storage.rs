//! Finds where a conversion to or from codes can be an operand's storage, and so take no formula.

use crate::dtype::Dtype;
use crate::ir::{Compute, Graph, Id, Role, Sharing};

/// The scales and the zero points of an operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Quantization {
    Fixed {
        scale: f32,
        zero_point: i32,
    },
    /// Each run computes them.
    Computed {
        scale: Id,
        zero_point: Id,
    },
    /// They are constants. The codes are the same in every run too.
    Several {
        sharing: Sharing,
        scales: Id,
        zero_points: Option<Id>,
    },
}

impl Quantization {
    /// That of the codes which a node reads or writes, if a storage can stand for the node.
    pub(super) fn of(graph: &Graph, compute: &Compute) -> Option<Self> {
        let (dtype, sharing) = match compute.role {
            Role::Quantize => (compute.results[0].0, None),
            Role::Dequantize(sharing) => (graph[compute.operand("codes")?.source].dtype, sharing),
            _ => return None,
        };
        let (scale, zero_point) =
            (compute.operand("scale")?.source, compute.operand("zero_point")?.source);
        let (low, high) = dtype.whole_range().unwrap_or((0, 0));
        let zero_points = graph.reals(zero_point);
        let are_codes =
            zero_points.iter().flatten().all(|own| (low as f64..=high as f64).contains(own));
        let is_scale = matches!(graph[scale].dtype, Dtype::F32 | Dtype::F16 | Dtype::Bf16);
        (dtype.holds_codes() && are_codes && is_scale).then_some(())?;

        if let Some(sharing) = sharing {
            let is_symmetric = graph.bytes(zero_point)?.iter().all(|&byte| byte == 0);
            let are_lists = graph[scale].fixed_elements() > Some(1)
                && (is_symmetric || graph[zero_point].shape == graph[scale].shape);
            let zero_points = (!is_symmetric).then_some(zero_point);
            return (graph.bytes(scale).is_some() && are_lists).then_some(Self::Several {
                sharing,
                scales: scale,
                zero_points,
            });
        }
        if let (Some(scale), Some([zero_point])) = (graph.lone_real(scale), zero_points.as_deref())
        {
            // An output's scale must be finite and not 0.
            return (scale.is_finite() && scale != 0.0)
                .then_some(Self::Fixed { scale: scale as f32, zero_point: *zero_point as i32 });
        }
        let is_readable = graph[scale].dtype == Dtype::F32
            && matches!(graph[zero_point].dtype, Dtype::U8 | Dtype::I8);
        (is_readable && dtype.is_integer()).then_some(Self::Computed { scale, zero_point })
    }

    /// The nodes that a run must have stored.
    pub(crate) fn computed(self) -> Vec<Id> {
        if let Self::Computed { scale, zero_point } = self {
            vec![scale, zero_point]
        } else {
            Vec::new()
        }
    }

    /// The storage in a spec. Zero points of 0 are promised only of weights, so that other tensors share their specs.
    pub(super) fn storage(self, dtype: Dtype, is_weight: bool) -> String {
        match self {
            Self::Fixed { zero_point: 0, .. } if is_weight => format!("symmetric<{dtype}>"),
            Self::Fixed { .. } | Self::Computed { .. } => format!("affine<{dtype}>"),
            Self::Several { sharing: (_, block), zero_points, .. } => {
                let scheme = if zero_points.is_some() { "affine" } else { "symmetric" };
                format!(
                    "{scheme}<{dtype}, {}>",
                    if block.is_some() { "blocked" } else { "per_axis" }
                )
            }
        }
    }
}
