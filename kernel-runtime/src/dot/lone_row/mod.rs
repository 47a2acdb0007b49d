//! One row by weights that are not packed, and whose columns each lie along `k`, as in a table of vectors.
//!
//! Each weight is used once, so staging the weights as panels would take longer than multiplying them.

pub(super) mod bytes;
mod floats;

pub(super) use floats::{Columns, multiply, multiply_halves};
pub(crate) use {bytes::LEAST_GROUP, floats::LEAST_COLUMN_BYTES};
