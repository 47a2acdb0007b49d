//! The integration tests, in one binary so that they link once.

mod arrays;
mod codes;
mod conformance;
mod dot;
mod errors;
mod faults;
mod guarded;
mod language;
mod layouts;
mod library;
mod limits;
mod long_rows;
mod math;
mod network;
mod op_table;
mod operands;
mod ops;
mod registry;
mod threads;
mod verify;
