//! The rules for the two operands of a `dot`: how they may be packed, and how their scales may
//! vary.

use crate::dot::{Variation, packing};
use crate::plan::Request;
use crate::types::binding::Binding;
use crate::types::error::Listed;
use crate::types::program::{Access, AxisId, FrameId, StreamId};
use crate::types::{Error, MAX_RANK, Raw};
use arrayvec::ArrayVec;

/// How the scales of a `dot`'s two operands vary along `k`. It refuses operands that the product
/// cannot take, and blames the first of them that breaks a rule.
pub(super) fn variations(
    request: &Request<'_>,
    binding: &Binding,
    sides: [StreamId; 2],
    frame: FrameId,
) -> Result<[Variation; 2], Error> {
    let program = request.program;
    let list = program.frames[frame].list.map_or(&[][..], |list| program.lists[list].0);
    // A side that is computed, and not read from an operand, is `None`.
    let [left, right] = sides.map(|stream| {
        let access = program.access(stream)?;
        let operand = access.operand?.index();
        Some(Summed { raw: &request.operands[operand], operand, access, list, binding })
    });
    let integers = match (&left, &right) {
        (Some(left), Some(right)) if left.raw.is_integer() && right.raw.is_integer() => {
            Some(IntegerProduct {
                left_has_format: left.raw.format.is_some(),
                right_has_format: right.raw.format.is_some(),
            })
        }
        _ => None,
    };
    let check_side = |side: Option<Summed<'_>>, other: Variation| match side {
        Some(side) => side
            .checked_variation(integers, other)
            .map_err(|error| error.of(&program.operands[side.operand].name)),
        None => Ok(Variation::Constant),
    };
    let of_left = check_side(left, Variation::Constant)?;
    let of_right = check_side(right, of_left)?;
    Ok([of_left, of_right])
}

/// A `dot` of two integer operands. It sums codes first and scales the sums afterwards, so both
/// scales must be constant over each group of steps that is summed.
#[derive(Clone, Copy)]
struct IntegerProduct {
    left_has_format: bool,
    right_has_format: bool,
}

impl IntegerProduct {
    /// Checks one side, whose scales vary as `variation` says, against those of the `other` side.
    fn check_side(
        self,
        side: &Summed<'_>,
        variation: Variation,
        other: Variation,
    ) -> Result<(), Error> {
        if side.raw.packed.is_some() && self.left_has_format && !self.right_has_format {
            bail!(
                Unsupported,
                "packed integers cannot be multiplied by a format; \
                 make the format the last argument of `dot`"
            );
        }
        let has_many_scales = side.raw.arrays().is_some() || side.raw.format.is_some();
        if side.access.otherwise.is_some() && has_many_scales {
            bail!(
                Quantization,
                "in a `dot` of two integer operands, one with `else` can have only one scale"
            );
        }
        match (variation, other) {
            (Variation::Elements, _) => bail!(
                Quantization,
                "in a `dot` of two integer operands, \
                 scales can vary along the summed axis only in blocks"
            ),
            (Variation::Blocks(len), Variation::Blocks(other_len)) => {
                self.check_blocks(len, other_len)
            }
            _ => Ok(()),
        }
    }

    /// Checks that the blocks of the two sides line up. Only the kernels for formats take two
    /// lengths.
    fn check_blocks(self, len: usize, other_len: usize) -> Result<(), Error> {
        if self.left_has_format || self.right_has_format {
            ensure!(
                len.max(other_len).is_multiple_of(len.min(other_len)),
                Quantization,
                "its blocks have length {} and those of the other operand of `dot` {}, \
                 but one must divide the other",
                len,
                other_len
            );
        } else {
            ensure!(
                len == other_len,
                Quantization,
                "its blocks have length {}, but those of the other operand of `dot` have {}",
                len,
                other_len
            );
        }
        Ok(())
    }
}

/// An operand of a `dot`, with the list of axes that the `dot` sums over.
struct Summed<'a> {
    raw: &'a Raw,
    operand: usize,
    access: Access,
    list: &'a [AxisId],
    binding: &'a Binding,
}

impl Summed<'_> {
    /// The operand's [`variation`](Self::variation), if the operand meets every rule.
    fn checked_variation(
        &self,
        integers: Option<IntegerProduct>,
        other: Variation,
    ) -> Result<Variation, Error> {
        self.check_packing()?;
        let variation = self.variation()?;
        if let Some(product) = integers {
            product.check_side(self, variation, other)?;
        }
        Ok(variation)
    }

    fn axes(&self, dimension: usize) -> &[AxisId] {
        self.binding.axes_of(self.operand, dimension)
    }

    fn is_picked(&self, axis: AxisId) -> bool {
        self.access.picks.iter().any(|pick| pick.axis == Some(axis))
    }

    /// Whether the pick of an axis, or of any, varies along the list.
    fn is_picked_along_list(&self, axis: Option<AxisId>) -> bool {
        let mut picks = self.access.picks.iter().filter(|pick| axis.is_none() || pick.axis == axis);
        picks.any(|pick| self.list.iter().any(|&axis| pick.position.axes.has(axis)))
    }

    /// How the operand's scales vary along the list.
    fn variation(&self) -> Result<Variation, Error> {
        if let Some(summed) = self.raw.packed {
            return Ok(packing::variation(self.raw, summed));
        }
        let (dimension, block) =
            match (self.raw.format.zip(self.raw.blocked_dimension()), self.raw.arrays()) {
                (Some((format, dimension)), _) => (dimension, Some(format.block_len())),
                (_, Some(arrays)) => {
                    (arrays.sharing(&self.raw.layout.shape)?.dimension, arrays.block)
                }
                _ => return Ok(Variation::Constant),
            };
        let axes = self.axes(dimension);
        let varies = |&axis: &AxisId| match self.is_picked(axis) {
            true => self.is_picked_along_list(Some(axis)),
            false => self.binding.in_order(self.list).any(|summed| summed == axis),
        };
        let is_list = matches!(axes, [axis] if !self.is_picked(*axis))
            && self.binding.in_order(self.list).eq(axes.iter().copied());
        Ok(match block {
            None if !axes.iter().any(varies) => Variation::Constant,
            Some(len) if is_list && !self.is_picked_along_list(None) => Variation::Blocks(len),
            _ => Variation::Elements,
        })
    }

    /// Refuses an operand that was packed for a different sum than this one.
    fn check_packing(&self) -> Result<(), Error> {
        let Some(packed) = self.raw.packed else { return Ok(()) };
        let list = self.binding.in_order(self.list);
        let shape = &self.raw.layout.shape;
        let mut summed = ArrayVec::<usize, MAX_RANK>::new();
        for axis in list.clone() {
            let dimension = self.binding.dimension_of(self.operand, shape.len(), axis);
            summed.extend(dimension.filter(|dimension| !summed.contains(dimension)));
        }
        if !packed.dimensions().eq(summed.iter().copied()) {
            return Err(match (&summed[..], packed.dimensions().count()) {
                (&[summed], 1) => error!(
                    Axis,
                    "it is packed along axis {}, but summed along axis {}",
                    packed.dimensions().sum::<usize>(),
                    summed
                ),
                _ => error!(Axis, "it is not packed over the axes that are summed, in their order")
                    .adding(format_args!(
                        ": [{}] against [{}]",
                        Listed(packed.dimensions()),
                        Listed(&summed)
                    )),
            });
        }
        // Codes are packed in words, with the sum of each whole column.
        let is_long = |axis: &AxisId| self.binding.len(*axis) != 1;
        let packed_axes = summed.iter().flat_map(|&dimension| self.axes(dimension)).copied();
        let packed_k =
            summed.iter().fold(1, |len, &dimension| usize::saturating_mul(len, shape[dimension]));
        let takes_whole_columns = packed_axes.filter(is_long).eq(list.clone().filter(is_long))
            && packed_k == self.binding.volume_of(self.list);
        ensure!(
            takes_whole_columns || self.raw.format.is_none() && !self.raw.is_integer(),
            Axis,
            "packed codes must be summed over all of their packed axes, \
             in order and with no broadcast"
        );
        ensure!(
            self.access.otherwise.is_none()
                && !self.is_picked_along_list(None)
                && !list.clone().any(|axis| self.is_picked(axis)),
            Unsupported,
            "a packed operand cannot have `else`, or a pick along the summed axes"
        );
        Ok(())
    }
}
