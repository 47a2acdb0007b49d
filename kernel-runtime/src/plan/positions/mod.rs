//! The positions of picks, such as the `i * stride + r - pad` of a convolution.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`linear`] | Finds the offset and the slopes of a position, where it has them |
//! | [`check`] | Refuses a call with a position that overflows, or is outside and has no `else` |
//! | [`access`] | Gives an array the strides, bounds and lookups that reach its positions |
//! | [`tables`] | Lists the offsets of short lookups once, for all the calls that a plan serves |

mod access;
mod check;
mod linear;
mod tables;

use crate::read::nest::DimId;
use crate::types::binding::AXES;

/// No linear position, and no offset of one, is further from 0. The 8 spare bits let sums of many
/// of them be computed in `isize` without overflow.
const FAR: i128 = isize::MAX as i128 >> 8;

/// The dim of each axis in a frame.
pub(super) type Dims = [Option<DimId>; AXES];
