//! The integration tests, in one binary so that they link once.

mod arrays;
mod codes;
mod conformance;
mod dot;
mod errors;
mod extremes;
mod faults;
mod guarded;
mod language;
mod layers;
mod layouts;
mod library;
mod limits;
mod long_rows;
mod math;
mod network;
mod op_table;
mod operands;
mod ops;
mod prepared;
mod registry;
mod rust;
mod sums;
mod threads;
mod verify;
