//! The ways to run a map, and the plan for the commonest call: dense operands of one shape.

use crate::types::Dtype;
use crate::types::operand::Dense;
use crate::types::program::{Program, StreamId};
use crate::types::scratch::IS_SMALL;

/// The fewest elements that repay filling a table. As a rule of thumb that is eight for each of its
/// 256 entries.
pub(crate) const LEAST_FOR_TABLE: usize = 2048;
/// The most rows that get a table each.
pub(crate) const MAX_TABLES: usize = if IS_SMALL { 1 } else { 4 };
/// The fewest bytes of an output that is stored past the caches. A smaller one may still be in the
/// last-level cache when it is next read. The size is a rule of thumb.
const LEAST_TO_STREAM: usize = 48 << 20;
/// The fewest bytes in a row of such an output. The cache lines at a row's ends are only partly
/// written, and as a rule of thumb they are few enough among the 64 lines of this size.
const LEAST_ROW_TO_STREAM: usize = 4096;

/// What runs the whole chunks of a map's tiles.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum MapStrategy {
    /// The tile function.
    #[default]
    Tile,
    /// Tables of 256 entries from one 8-bit stream to another, which the tile function fills: one
    /// for each row, or one for all.
    Tables { input: StreamId, is_signed: bool, output: StreamId, count: usize },
    /// The tile function, into a buffer from which lines go to this output past the caches.
    Streamed(StreamId),
}

impl MapStrategy {
    /// For a map with one output. `input` is its only stream that moves along a row, with the
    /// tables that it would take, and `row` the elements that are written side by side.
    #[inline]
    pub(crate) fn choose(
        input: Option<(StreamId, Dtype, usize)>,
        (output, dtype): (StreamId, Dtype),
        elements: usize,
        row: usize,
    ) -> Self {
        match input {
            Some((input, from, count))
                if (from.bits(), dtype.bits()) == (8, 8) && elements >= count * LEAST_FOR_TABLE =>
            {
                Self::Tables { input, is_signed: from == Dtype::I8, output, count }
            }
            _ if dtype.bytes_for(elements) >= LEAST_TO_STREAM
                && dtype.bytes_for(row) >= LEAST_ROW_TO_STREAM =>
            {
                Self::Streamed(output)
            }
            _ => Self::Tile,
        }
    }
}

/// The plan of a simple program whose operands are one row each. It needs no loops and no scratch.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub(crate) len: usize,
    pub(crate) strategy: MapStrategy,
}

impl Row {
    /// The plan of a call whose operands all have the output's shape. It reports no errors: any
    /// other call, a bad one included, gets `None` and goes to the full planner.
    #[inline(always)]
    pub(crate) fn plan(program: &Program, operands: &[Dense<'_>]) -> Option<Self> {
        let inputs = program.inputs;
        let output = &operands[inputs];
        let mut suits = true;
        for (i, operand) in operands.iter().enumerate() {
            let takes_place = || {
                operands.len() == inputs + 1
                    && (!output.may_alias
                        || (operand.at, operand.dtype) == (output.at, output.dtype))
            };
            suits &= (i == inputs || operand.has_shape_of(output))
                && (!operand.may_alias || takes_place())
                && operand.has_usable_parameters(i >= inputs);
        }
        if !suits || output.elements == 0 || Self::may_move_bits(program, operands, output) {
            return None;
        }
        let len = output.elements;
        let mut strategy = MapStrategy::Tile;
        if len >= LEAST_FOR_TABLE && operands.len() == inputs + 1 {
            let input = (inputs == 1).then_some((StreamId(0), operands[0].dtype, 1));
            strategy = MapStrategy::choose(
                input,
                (StreamId(inputs as u8), output.dtype),
                len,
                if output.may_alias { 0 } else { len },
            );
        }
        Some(Self { len, strategy })
    }

    #[inline(always)]
    fn may_move_bits(program: &Program, operands: &[Dense<'_>], output: &Dense<'_>) -> bool {
        let storage = |operand: &Dense<'_>| (operand.dtype, operand.scale, operand.zero);
        let mut found = false;
        each!(i < operands.len() => {
            let is_copied = program.copy_of == Some(StreamId(i as u8));
            found |= is_copied && storage(&operands[i]) == storage(output);
        });
        found
    }
}
