//! The bounds on a spec. The compiler enforces them, so the runtime can size its arrays by them.

/// The axes that a kernel or a format names.
pub const MAX_NAMED_AXES: usize = 16;
/// The operands of a kernel. Each further pick of an operand counts, and so does each `index`.
pub const MAX_OPERANDS: usize = 16;
/// The attributes of a kernel as written, where an array counts once.
pub const MAX_DECLARED_ATTRIBUTES: usize = 16;
/// The numbers in a kernel's attributes, where each element of an array counts.
pub const MAX_ATTRIBUTES: usize = 48;
/// The `where` variables of a kernel.
pub const MAX_VARIABLES: usize = 32;
/// The combinations of storages that a kernel is compiled for.
pub const MAX_VARIANTS: u128 = 4096;

/// The reductions in a body.
pub const MAX_REDUCTIONS: usize = 8;
/// The `dot`s in a body.
pub const MAX_DOTS: usize = 4;
/// The `scan`s, `scatter`s and `top_over`s in a body.
pub const MAX_PRODUCERS: usize = 8;
/// The parts of the state of a `scan`.
pub const MAX_STATE_PARTS: usize = 8;
/// The greatest count of a shift.
pub const MAX_SHIFT: u32 = 63;
/// The operations in a body, after helpers are inlined.
pub const MAX_OPERATIONS: usize = 4096;
/// The depth of brackets, of expressions and of calls to helpers.
pub const MAX_NESTING: usize = 128;
/// The sets, helpers and kernels in one `kernel!`.
pub const MAX_ITEMS: usize = 1024;

/// The steps of a program, in which a reduction is repeated for each way that others enclose it.
pub const MAX_STEPS: usize = 96;
/// The frames of a program. A frame exists only if a step runs over it.
pub const MAX_FRAMES: usize = MAX_STEPS;
/// The streams of a program, which the runtime numbers with a `u8`.
pub const MAX_STREAMS: usize = 250;
/// The values that the stages of a kernel store.
pub const MAX_STORED_VALUES: usize = 4;
/// The values that the stages of a pipeline store.
pub const MAX_PIPELINE_VALUES: usize = 48;
/// The nodes of a position that is computed in vectors. A longer one goes a number at a time.
pub const MAX_FORMULA_NODES: usize = 48;

/// The elements in a block of a format.
pub const MAX_BLOCK_LEN: usize = 1024;
/// The bytes in a block of a format.
pub const MAX_BLOCK_BYTES: usize = 512;
/// The operations in the formula of a format.
pub const MAX_FORMAT_OPERATIONS: usize = 256;
/// The terms of that formula, each a float factor times an integer.
pub const MAX_TERMS: usize = 4;

/// The most operations in an epilogue that runs in registers: a scale, a bias, a residual, and a
/// clamp, which takes three where it starts at zero.
pub const MAX_EPILOGUE_OPS: usize = 6;

/// What the stored place of a scatter holds where the position is not a whole number.
pub const UNWHOLE_PLACE: i32 = i32::MIN;
/// What it holds for an update that `only` drops.
pub const DROPPED_PLACE: i32 = i32::MIN + 1;

/// The axes of a tensor.
pub const MAX_RANK: usize = 8;
/// The greatest length of an axis of a model's input, or of one that a model computes from data.
pub const MAX_MODEL_LENGTH: usize = i32::MAX as usize;
/// How deeply the views of a network may be made of views. It bounds the recursion that follows them.
pub const MAX_VIEW_DEPTH: usize = 64;
