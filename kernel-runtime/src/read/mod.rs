//! Finds, copies or writes back a tile of any array, for a tile function or a panel of a product.
//!
//! It knows loops and arrays, and nothing of programs or plans. A copy goes through these steps:
//!
//! 1. A [`Reader`] is given a [`LoopRange`] for each side of the tile.
//! 2. [`boxes`] cuts those into boxes with even strides, each an [`area`].
//! 3. For an array with [picks](picking), [`bounds`] cuts each box where it leaves the operand, and
//!    [`lookups`] follows the positions that are not strides, if it can only at the corners of [`patches`].
//! 4. [`transfer`] moves each box as rectangles, by [`copy`], [`shuffle`], [`widen`], [`gather`] or
//!    [`blocks`].
//!
//! A tile that is read in place gets [`masks`] instead, for its positions that are outside, and the
//! offsets of any [`rows`] that are looked up.

mod area;
pub(crate) mod blocks;
mod bounds;
mod boxes;
pub(crate) mod copy;
pub(crate) mod formula;
mod gather;
mod inline_list;
mod linear;
pub(crate) mod lookups;
mod masks;
pub(crate) mod nest;
mod nibbles;
mod patches;
pub(crate) mod picking;
mod reader;
mod rows;
pub(crate) mod runs;
mod shuffle;
pub(crate) mod span;
mod strides;
mod transfer;
mod widen;

pub(crate) use reader::{Identity, LoopRange, Reader};
pub(crate) use widen::convert;
