//! kernelsmith.
