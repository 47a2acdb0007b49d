//! Multiplies rows of the left side by panels, a *register tile* of results at a time.
//!
//! A register tile is `R` rows by `V` vectors of accumulators. Each *step* along `k` loads `V`
//! vectors of 32-bit words from the panels, broadcasts one word of each row, and adds their products.
//! Floats and integers differ only in what multiplies two words.
//!
//! Zero points stay out of that loop. Over a group of integers, in wrapping arithmetic,
//! `Σ (a - za)(b - zb) = Σ ab - zb Σ a - za Σ (b - zb)`. The last two terms are the *corrections*.
//!
//! | Module | Its part |
//! | --- | --- |
//! | [`job`] | The arguments of a microkernel |
//! | [`shapes`] | Covers a job with the register tiles that suit the backend |
//! | [`prefetch`] | What each of those tiles prefetches |
//! | [`tile`] | One register tile: its loads and stores, and the whole of a float one |
//! | [`integers`] | The corrections and the scaling of each group |
//! | [`steps`], [`pairs`] | The inner loops |
//!
//! Every function or closure that calls a primitive is `#[inline(always)]`. It would otherwise be
//! compiled without the backend's target features.

mod integers;
mod job;
mod pairs;
mod prefetch;
mod shapes;
mod steps;
mod tile;

pub(super) use job::{Groups, Job, Multipliers, RunTable, UnscaledSums};
pub(super) use shapes::multiply;

/// The most rows that a register tile has beyond those of its job: 8, where 2 are left. An integer
/// tile stores them all, so its results must have room for them.
pub(super) const SPARE_ROWS: usize = 6;

/// Rows of results with no padding between them have a multiple of so many columns: half a panel.
pub(crate) const DENSE_GRAIN: usize = super::PANEL / 2;

/// What the words of the right side hold. A microkernel is compiled for each kind.
pub(crate) trait Words {
    const IS_FLOAT: bool = false;
    /// Whether they are floats, of which [some columns](super::SideLayout::columns_per_run) meet each run.
    const ARE_GROUPED: bool = false;
    const ARE_NIBBLES: bool = false;
    /// Whether they are signed bytes. All other codes are unsigned.
    const ARE_SIGNED: bool = false;
    /// Whether neighbouring products are summed in `i16`, where their hazards allow.
    const ARE_PAIRS: bool = false;
    /// Whether the codes are below 128, so that some products can be summed in `i16` lanes.
    const ARE_SMALL: bool = Self::ARE_NIBBLES;
    /// Whether they are the unpacked [parts](crate::types::format::Parts) of a block format.
    const ARE_PARTS: bool = false;
    /// Whether the job [is plain](Job::is_plain).
    const IS_PLAIN: bool = false;
}

pub(super) enum Floats {}
pub(super) enum GroupedFloats {}
pub(super) enum Bytes {}
pub(super) enum Pairs {}
pub(super) enum Nibbles {}
/// The bytes of a block format.
pub(super) enum Unpacked<const ARE_SMALL: bool, const IS_PLAIN: bool> {}

impl Words for Floats {
    const IS_FLOAT: bool = true;
}

impl Words for GroupedFloats {
    const IS_FLOAT: bool = true;
    const ARE_GROUPED: bool = true;
}

impl Words for Bytes {
    const ARE_SIGNED: bool = true;
}

impl Words for Pairs {
    const ARE_SIGNED: bool = true;
    const ARE_PAIRS: bool = true;
}

impl Words for Nibbles {
    const ARE_NIBBLES: bool = true;
}

impl<const ARE_SMALL: bool, const IS_PLAIN: bool> Words for Unpacked<ARE_SMALL, IS_PLAIN> {
    const IS_PLAIN: bool = IS_PLAIN;
    const ARE_SMALL: bool = ARE_SMALL;
    const ARE_PARTS: bool = true;
}
