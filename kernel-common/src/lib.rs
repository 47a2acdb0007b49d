//! What the compiler and the runtime of [kernelsmith](https://docs.rs/kernelsmith) must agree on.
//! Depend on that crate: nothing here is stable.
//!
//! Both wait for this crate to build, so it has no dependencies and next to no code.

#![no_std]

mod checksum;
pub mod limits;
mod program;
mod tables;

pub use checksum::checksum;
pub use program::{AttributeKind, EpilogueFunction, Function, Reduction, StepKind};
