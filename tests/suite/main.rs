//! The integration tests, in one binary so that they link once. Those in `portable` also run on
//! emulated CPUs.

mod arrays;
mod borders;
mod chains;
mod codes;
mod corners;
mod errors;
mod extremes;
mod images;
mod language;
mod large_shapes;
mod layers;
mod layouts;
mod limits;
mod lookups;
mod math;
mod model;
mod nesting;
mod network;
mod network_views;
mod op_table;
mod operands;
mod ops;
mod plans;
mod positions;
mod prepared;
mod recurrences;
mod registry;
mod remainders;
mod rust;
mod scratch;
mod sequence_ops;
mod stages;
mod sums;
#[path = "../support/mod.rs"]
mod support;
mod threads;
mod verify;
mod whole;
mod winograd;
