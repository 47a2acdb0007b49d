//! What users call: operands, kernels, networks and `verify`. It may use every other layer.

pub(crate) mod configured;
pub(crate) mod hygiene;
pub(crate) mod kernel;
pub(crate) mod operand;
pub(crate) mod view_logic;

#[cfg(feature = "alloc")]
pub mod model;
#[cfg(feature = "alloc")]
pub(crate) mod network;
#[cfg(feature = "alloc")]
pub(crate) mod packed;
#[cfg(feature = "alloc")]
pub(crate) mod prepared;
#[cfg(feature = "alloc")]
pub(crate) mod registry;
#[cfg(feature = "alloc")]
pub(crate) mod verify;
