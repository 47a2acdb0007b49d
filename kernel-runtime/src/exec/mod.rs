//! Runs a call: checks what depends on values, finds a plan and scratch for it, splits it among
//! threads, and gives each part to an executor.
//!
//! A call passes through these modules, in order:
//!
//! | Module | Job |
//! | --- | --- |
//! | [`call`] | Gathers the compiled kernel, its operands and its options |
//! | [`perform`] | Splits the call into several where that is faster, as [`stages`] does, or into those of a [`pipeline`] |
//! | [`planning`] | Has the call checked, and finds a cached plan or makes a new one |
//! | [`launch`] | Checks positions that come from data, and starts executors, on [`threads`] if any |
//! | [`executor`] | Interprets the plan's instructions, which call tile functions and microkernels |
//!
//! An elementwise call on dense operands skips all of that, through [`dense`].

#[cfg(feature = "alloc")]
pub(crate) mod cached;
mod call;
mod check;
mod codes;
pub(crate) mod dense;
mod epilogue;
mod executor;
mod joined;
mod launch;
mod lines;
mod memory;
mod merge;
mod multiply;
mod padded;
mod perform;
mod pipeline;
mod plain_rows;
mod planning;
pub(crate) mod pool;
#[cfg(feature = "rayon")]
pub(crate) mod rayon;
#[cfg(feature = "std")]
mod recent;
mod remainders;
#[cfg(feature = "std")]
pub(crate) mod reserve;
mod stages;
mod staging;
mod strategy;
mod streaming;
mod table;
mod threads;
mod tile;
mod transposed;
#[cfg(feature = "std")]
pub(crate) mod workers;

pub(crate) use call::Call;
pub use call::{Machine, Options};
#[cfg(feature = "alloc")]
pub(crate) use check::{check_parameters, common_zero_point, widened};
pub use codes::ON_CODES;
pub use multiply::{ALL_PRODUCTS, BYTE_PRODUCTS, F32_PRODUCTS, FLOAT_PRODUCTS, INTEGER_PRODUCTS};
pub use pipeline::{PIPELINE, SELECT};
pub use remainders::REMAINDERS;
pub use stages::{CHECKED_STAGES, STAGES};
pub(crate) use threads::Threads;
