//! What is known, at some level of nesting in a plan's instructions, about the range of each loop.

use super::array::ArrayId;
use super::budgets::gcd;
use super::instruction::BodyId;
use crate::read::nest::{LoopId, Nest};
use crate::simd::CHUNK;

/// A body of instructions, and the chain of those around it.
#[derive(Clone, Copy)]
pub(super) struct Level<'a> {
    pub(super) outer: Option<&'a Level<'a>>,
    pub(super) body: BodyId,
    pub(super) kind: LevelKind,
}

/// The instruction that a body belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LevelKind {
    Call,
    /// Its ranges have at most `extent` positions, and move by multiples of `alignment`. A loop
    /// over blocks is one of the outermost, which all steps share. Any other cuts a step's tiles.
    Loop {
        id: LoopId,
        extent: usize,
        alignment: usize,
        is_over_blocks: bool,
    },
    Restart {
        id: LoopId,
        test: Option<ArrayId>,
    },
    If,
}

impl LevelKind {
    /// The loop whose range it changes.
    pub(super) fn moves(self) -> Option<LoopId> {
        match self {
            Self::Loop { id, .. } | Self::Restart { id, .. } => Some(id),
            Self::Call | Self::If => None,
        }
    }
}

impl<'a> Level<'a> {
    pub(super) const CALL: Self = Self { outer: None, body: BodyId(0), kind: LevelKind::Call };

    /// This level, and each one around it.
    pub(super) fn outwards(&'a self) -> impl Iterator<Item = &'a Self> {
        core::iter::successors(Some(self), |level| level.outer)
    }

    /// The outermost level that work can move out to, if it must stay within each one that `pins`
    /// it. Nothing leaves an `If`, since its work might then be wasted.
    #[inline(never)]
    pub(super) fn hoisted(&'a self, pins: impl Fn(LevelKind) -> bool) -> &'a Self {
        let stops = |level: &&Self| {
            matches!(level.kind, LevelKind::Call | LevelKind::If) || pins(level.kind)
        };
        self.outwards().find(stops).unwrap_or(self)
    }

    /// The body for which a buffer that is filled here stays valid. A `Restart` runs once, so that
    /// is the body around it.
    pub(super) fn home(&self) -> BodyId {
        match (self.kind, self.outer) {
            (LevelKind::Restart { .. }, Some(outer)) => outer.body,
            _ => self.body,
        }
    }

    /// The instruction that last changed the range of a loop.
    #[inline(never)]
    fn last_move(&self, id: LoopId) -> Option<LevelKind> {
        self.outwards().map(|level| level.kind).find(|kind| kind.moves() == Some(id))
    }

    /// The most positions in the range of a loop.
    #[inline(never)]
    pub(super) fn extent(&self, nest: Nest<'_>, id: LoopId) -> usize {
        match self.last_move(id) {
            Some(LevelKind::Loop { extent, .. }) => extent,
            _ => nest.loops[id].len,
        }
    }

    /// A number that the start of a loop's range is a multiple of. It is 0 if the start is.
    pub(super) fn alignment(&self, nest: Nest<'_>, id: LoopId) -> usize {
        match self.last_move(id) {
            Some(LevelKind::Loop { alignment, .. }) => alignment,
            Some(LevelKind::Restart { test: Some(_), .. }) => CHUNK,
            _ => nest.loops[id].part_grain,
        }
    }

    /// Whether the range of a loop is all that this thread has of it.
    pub(super) fn is_whole(&self, id: LoopId) -> bool {
        matches!(self.last_move(id), None | Some(LevelKind::Restart { test: None, .. }))
    }

    /// Whether `only` may have left nothing of a loop's range.
    pub(super) fn may_be_empty(&self, id: LoopId) -> bool {
        matches!(self.last_move(id), Some(LevelKind::Restart { test: Some(_), .. }))
    }

    /// What a loop here makes known, if it advances by at most `most`, in multiples of `grain`.
    #[inline(never)]
    pub(super) fn cut(
        &self,
        nest: Nest<'_>,
        id: LoopId,
        (most, grain): (usize, usize),
        is_over_blocks: bool,
    ) -> LevelKind {
        let extent = self.extent(nest, id).min(most);
        let alignment = gcd(self.alignment(nest, id), grain);
        LevelKind::Loop { id, extent, alignment, is_over_blocks }
    }
}
