//! The integration tests, in one binary so that they link once.

mod conformance;
mod dot;
mod library;
mod network;
mod registry;
