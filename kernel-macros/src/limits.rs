//! The bounds on a spec. The runtime sizes its arrays by the same numbers, in `program.rs`.

pub(crate) const NAMED_AXES: usize = 16;
/// Operands, each further pick of one, and each `index`.
pub(crate) const OPERANDS: usize = 16;
pub(crate) const ATTRIBUTES: usize = 16;
/// The numbers that they hold, with each element of an array.
pub(crate) const ATTRIBUTE_NUMBERS: usize = 48;
/// Of the schedule, in which a reduction is repeated for each way that others enclose it.
pub(crate) const STEPS: usize = 96;
pub(crate) const STREAMS: usize = 250;
pub(crate) const REDUCTIONS: usize = 8;
pub(crate) const DOTS: usize = 4;
/// Of a kernel's stages.
pub(crate) const STORED_VALUES: usize = 4;
/// Of a position that is computed in vectors.
pub(crate) const FORMULA_NODES: usize = 48;
pub(crate) const VARIABLES: usize = 32;
/// Sets, helpers and kernels in one `kernel!`.
pub(crate) const ITEMS: usize = 1024;
/// Of a format: the elements and the bytes of a block, and the operations and the terms of its formula.
pub(crate) const BLOCK_LEN: usize = 1024;
pub(crate) const BLOCK_BYTES: usize = 512;
pub(crate) const FORMULA: usize = 256;
pub(crate) const TERMS: usize = 4;
pub(crate) const VARIANTS: u128 = 4096;
pub(crate) const NESTING: usize = 128;
/// After helpers are inlined.
pub(crate) const OPERATIONS: usize = 4096;
