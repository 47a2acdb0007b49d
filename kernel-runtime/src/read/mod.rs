//! The one reader: it finds, fills or writes back a tile of any array, for a tile function or a panel.
//!
//! It knows loops and arrays, and nothing of programs or plans.

mod area;
pub(crate) mod blocks;
pub(crate) mod copy;
pub(crate) mod formula;
mod gather;
pub(crate) mod lookups;
pub(crate) mod nest;
mod nibbles;
pub(crate) mod picking;
mod reader;
pub(crate) mod runs;
mod widen;

pub(crate) use reader::{Identity, LoopRange, Reader};
pub(crate) use widen::convert;
