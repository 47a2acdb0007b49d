//! The one reader: it finds, fills or writes back a piece of any array, for a tile or a panel.
//!
//! It knows loops and walks, and nothing of programs or plans.

pub(crate) mod copy;
pub(crate) mod nest;
mod nibbles;
mod reader;
mod widen;

pub(crate) use reader::{Reader, Stretch};
pub(crate) use widen::convert;
