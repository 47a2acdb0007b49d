//! Keeps the copy of a turned feed, and transposes only the offsets that it does not hold yet.

use super::runner::Runner;
use crate::plan::turning::Turned;
use crate::read::convert;
use crate::read::copy::{Grid, Move};

/// The start and the end of the offsets that a copy holds, and its lanes.
#[derive(Clone, Copy)]
pub(super) struct Copied(isize, isize, usize);

impl Copied {
    pub(super) const NOTHING: Self = Self(0, 0, 0);
}

impl Runner<'_> {
    /// Makes a feed's copy hold the present piece, and gives the address that this has there.
    #[inline(never)]
    pub(super) fn turn(
        &mut self,
        i: usize,
        Turned { reach, pitch }: Turned,
        looked_up: isize,
    ) -> *mut u8 {
        let (feed, state) = (&self.plan.feeds[i], self.feeds[i]);
        let [rows, cols, taps] =
            self.plan.geometry(feed.stream.frame).sides().map(|id| self.piece(id));
        let (Some(operand), Some(step)) =
            (feed.source.operand(), feed.walk.step(self.plan.nest, cols.id))
        else {
            unreachable!("it is turned");
        };
        let elements = self.call.request.operands[operand.index()].layout.elements as isize;
        let limit = elements - step * (cols.len as isize - 1);
        let (corner, across) = (
            self.reader(i).offset_outside(&[taps]) + looked_up,
            feed.steps[0] * (rows.len as isize - 1),
        );
        let start = (corner + reach[0] as isize + across.min(0)).clamp(0, limit);
        let end = (corner + reach[1] as isize + across.max(0) + 1).clamp(start, limit);

        let (buffer, line) =
            (self.scratch.region(feed.buffer), feed.dtype.bytes_for(pitch as usize));
        let lines =
            |from: isize, count: isize| buffer.at(from as usize * line, count as usize * line);
        let Copied(mut first, last, lanes) = state.turned;
        if lanes != cols.len || start < first || end > last {
            let kept =
                if lanes == cols.len && (first..last).contains(&start) { last - start } else { 0 };
            if kept != 0 {
                // SAFETY: the buffer has both ranges.
                unsafe {
                    lines(0, kept).copy_from(lines(start - first, kept), kept as usize * line)
                }
            }
            let (fresh, base) = (end - start - kept, state.origin);
            let from = Grid { base, offset: start + kept, row: 1, col: step };
            assert!(cols.len <= pitch as usize);
            // SAFETY: the operand has each offset below `elements`, and the buffer has the lines.
            let elements = unsafe {
                Move::new(
                    from,
                    Grid::rows(lines(kept, fresh), pitch as usize),
                    fresh as usize,
                    cols.len,
                )
            };
            if fresh != 0 {
                convert(self.call.cpu, [feed.walk.dtype, feed.dtype], elements);
            }
            (first, self.feeds[i].turned) = (start, Copied(start, end, cols.len));
        }
        lines(0, 0)
            .wrapping_offset(feed.bytes_to(feed.walk.offset_at(self.digits) + looked_up - first))
    }
}
