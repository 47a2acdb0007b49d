//! Loops that every kernel shares, compiled once for each backend.
//!
//! Each requires that the CPU can run the backend that it is given.

pub(crate) mod copy;
pub(crate) mod fold;
pub(crate) mod nibbles;
pub(crate) mod widen;
