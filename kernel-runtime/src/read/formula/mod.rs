//! Computes the positions that are not strides, many at a time.
//!
//! A [`Formula`](crate::types::program::Formula) has a function that gives one position, exactly.
//! Its nodes allow four faster readings. Each gives up where it might disagree with that function,
//! which then takes over.
//!
//! | Module | Gives |
//! | --- | --- |
//! | [`interval`] | The least and the greatest value over a box of positions |
//! | [`affine`] | The slopes at a position, and the limits within which they hold |
//! | [`routine`], [`lanes`] | The values along one axis, computed in vectors |
//! | [`quotient`] | The same without dividing, for a linear position over a constant |

pub(crate) mod affine;
mod extremes;
mod inside;
mod interval;
pub(crate) mod lanes;
mod quotient;
mod routine;
mod routines;

pub(crate) use extremes::extremes_of;
pub(crate) use inside::is_surely_inside;
pub(crate) use routine::Routine;
pub(crate) use routines::Routines;
