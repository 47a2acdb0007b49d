//! The integration tests, in one binary so that they link once.

mod conformance;
mod library;
mod registry;
