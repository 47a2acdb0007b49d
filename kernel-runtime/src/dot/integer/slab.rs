//! Cuts `k` into segments, and gathers those into slabs.
//!
//! A *segment* is a group, or a piece of a long one, so its sum fits an `i32`. The cuts depend only
//! on the length of a group. A *slab* is as many segments as the buffers hold at a time.
//!
//! A segment covers whole steps of a panel. If it shares its first or last step with a neighbour,
//! each has its own copy of that step's values, with zeros in the other's places.

use arrayvec::ArrayVec;
use core::ops::Range;

/// The most positions in a segment.
pub(super) const MAX_LEN: usize = 1024;
/// The bytes of values that are enough for any one segment.
pub(super) const LEAST_WIDTH: usize = MAX_LEN + 32;
/// The most segments in a slab.
pub(super) const MAX_SEGMENTS: usize = 128;

/// The number of segments along `k`.
pub(in crate::dot) fn count_segments(depth: usize, group: usize) -> usize {
    depth / group * group.div_ceil(MAX_LEN) + (depth % group).div_ceil(MAX_LEN)
}

/// Steps and groups count from the first of the slab.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub(super) first_step: u16,
    pub(super) steps: u16,
    /// The positions in the first step that come before the segment.
    pub(super) lead: u16,
    pub(super) len: u16,
    pub(super) group: u16,
    pub(super) opens_group: bool,
    pub(super) closes_group: bool,
}

/// How `k` is cut, and how much a slab holds.
#[derive(Clone, Copy)]
pub(super) struct Cuts {
    pub(super) depth: usize,
    pub(super) group: usize,
    /// The positions in a step of the weights.
    pub(super) step: usize,
    /// The most bytes of values in a row. It must hold any one segment, and be below 2^16.
    pub(super) width: usize,
    pub(super) segments: usize,
}

pub(super) struct Slab {
    pub(super) cuts: Cuts,
    pub(super) segments: ArrayVec<Segment, MAX_SEGMENTS>,
    /// The number of the first segment along `k`.
    pub(super) first: usize,
    /// The positions, from the start of the first step.
    pub(super) along: Range<usize>,
    pub(super) groups: Range<usize>,
    /// The bytes of values in a row.
    pub(super) width: usize,
}

impl Slab {
    /// The empty slab before the first.
    pub(super) fn new(cuts: Cuts) -> Self {
        Self { cuts, segments: ArrayVec::new(), first: 0, along: 0..0, groups: 0..0, width: 0 }
    }

    /// Whether this one slab is all of `k`.
    pub(super) fn is_whole(&self) -> bool {
        self.first == 0 && self.along.end == self.cuts.depth
    }

    /// Becomes the next slab, if there is one.
    pub(super) fn advance(&mut self) -> bool {
        let Cuts { depth, group: group_len, step, width, segments } = self.cuts;
        let (mut at, shift) = (self.along.end, step.ilog2());
        let (origin, mut group) = (at >> shift << shift, at / group_len);
        self.first += self.segments.len();
        self.segments.clear();
        (self.groups.start, self.width) = (group, 0);
        while at < depth && self.segments.len() < segments {
            let group_end = depth.min((group + 1) * group_len);
            let (lead, len) = (at & (step - 1), MAX_LEN.min(group_end - at));
            let steps = (lead + len + step - 1) >> shift;
            if self.width + steps * step > width {
                break;
            }
            self.segments.push(Segment {
                first_step: ((at - origin) >> shift) as u16,
                steps: steps as u16,
                lead: lead as u16,
                len: len as u16,
                group: (group - self.groups.start) as u16,
                opens_group: at == group * group_len,
                closes_group: at + len == group_end,
            });
            (at, self.width, self.groups.end) = (at + len, self.width + steps * step, group + 1);
            group += usize::from(at == group_end);
        }
        self.along = origin..at;
        !self.segments.is_empty()
    }
}
