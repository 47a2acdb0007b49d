//! Lets a product do the work of the program's simple epilogue, and write the output.
//!
//! The plan has shown that it can reach the operands. Whether it takes a tile depends on that tile's
//! columns, so the `Epilogue` instruction runs the last step for any other.

use super::executor::Executor;
use crate::dot::{Epilogue, Gaps, Matrix, PANEL};
use crate::plan::Tiling;
use crate::plan::array::ArrayId;
use crate::types::program::{
    EpilogueArgument, EpilogueFunction, FrameId, MAX_EPILOGUE_OPS, StreamId,
};
use crate::types::scratch::IS_SMALL;
use arrayvec::ArrayVec;

/// What an [`Epilogue`] refers to.
#[derive(Default)]
pub(super) struct EpilogueRoom {
    /// Copies of each constant. A panel is as long as any vector.
    constants: ArrayVec<[f32; PANEL], MAX_EPILOGUE_OPS>,
    ops: ArrayVec<(EpilogueFunction, Matrix), MAX_EPILOGUE_OPS>,
}

impl Executor<'_> {
    /// Whether the epilogue is fused with the step of a frame.
    #[inline]
    pub(super) fn fuses_epilogue_with(&self, frame: FrameId) -> bool {
        let steps = self.call.request.program.steps;
        !IS_SMALL && self.plan.outline.fuses_epilogue && steps[steps.len() - 2].frame == frame
    }

    /// Where the present tile of a product lies in an operand of the epilogue.
    #[inline(always)]
    fn matrix_of(&self, stream: StreamId, tiling: &Tiling) -> (Matrix, Option<Gaps>) {
        const FLOAT: isize = size_of::<f32>() as isize;
        let id = ArrayId(self.plan.arrays_of(stream).start);
        let lines = self.plan.array(id).strides.lines(self.plan.nest, tiling.rows);
        let lines = lines.expect("the plan has been validated");
        let gaps = (lines.gap != 0).then(|| Gaps {
            rows_before: self.range(tiling.rows).start % lines.len,
            line_len: lines.len,
            bytes: lines.gap * FLOAT,
        });
        (
            Matrix {
                at: self.address(id, 0),
                row_bytes: lines.step * FLOAT,
                column_bytes: FLOAT as usize,
            },
            gaps,
        )
    }

    /// The epilogue for the present tile of a product.
    pub(super) fn epilogue<'e>(&self, tiling: &Tiling, room: &'e mut EpilogueRoom) -> Epilogue<'e> {
        let epilogue = self.call.request.program.epilogue.expect("the plan fuses an epilogue");
        let EpilogueRoom { constants, ops } = room;
        constants.extend(epilogue.ops.iter().map(|&(_, argument)| match argument {
            EpilogueArgument::Constant(number) => [number; PANEL],
            EpilogueArgument::Stream(_) => [0.0; PANEL],
        }));
        for (&(function, argument), copies) in epilogue.ops.iter().zip(&*constants) {
            let matrix = match argument {
                EpilogueArgument::Stream(stream) => self.matrix_of(stream, tiling).0,
                EpilogueArgument::Constant(_) => {
                    Matrix { at: copies.as_ptr().cast_mut().cast(), row_bytes: 0, column_bytes: 0 }
                }
            };
            ops.push((function, matrix));
        }
        let (output, gaps) = self.matrix_of(epilogue.output, tiling);
        Epilogue::new(ops, output, gaps, self.range(tiling.cols).len)
    }
}
