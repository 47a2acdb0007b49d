//! The sizes of the caches and the registers that tiles are made to fit.
//!
//! They are fixed, at the least that current x86 and Arm cores have, so that a call is planned the
//! same way on every machine. No result depends on them.

/// The first-level data cache.
pub(super) const L1_BYTES: usize = 32 << 10;
/// The part of the second-level cache that a plan counts on.
pub(super) const L2_BYTES: usize = 512 << 10;

/// The most bytes in a buffer that each tile fills. A step has a few such buffers, and its other
/// operands stream past them, so each gets a quarter of the first-level cache.
pub(super) const STAGED_BYTES: usize = L1_BYTES / 4;

/// The most elements in a tile that several steps pass over. As `f32` they take half of the
/// first-level cache, which leaves the other half to the output.
pub(super) const REUSED_ELEMENTS: usize = L1_BYTES / 2 / size_of::<f32>();

/// The `f32` values that fill the first-level cache: 8192.
pub(crate) const L1_ELEMENTS: usize = L1_BYTES / size_of::<f32>();

/// The most results in a tile if they go on to the last map in registers, and so are seldom stored. Their
/// buffer takes 48 KiB of `f32`.
pub(super) const MOST_UNSTORED_RESULTS: usize = L1_ELEMENTS + L1_ELEMENTS / 2;

/// The most rows in a tile whose rows each have something in scratch. A number that a row shares is
/// staged as a chunk of `f32`, and so many of those fill the first-level cache.
pub(super) const MOST_ROWS: usize = L1_BYTES / (crate::simd::CHUNK * size_of::<f32>());

/// An operand of this size has left the second-level cache by the next call, beside an output and
/// the rest of a program, so it is worth a prefetch.
pub(super) const FAR_OPERAND_BYTES: usize = L2_BYTES + L2_BYTES / 2;

/// The output of a product is worth a prefetch from this size on. The limit is lower than
/// [`FAR_OPERAND_BYTES`], since the product's operands fill half of the second-level cache.
pub(super) const FAR_RESULTS_BYTES: usize = L2_BYTES / 2;

/// The rows of a register tile: six rows of two AVX2 vectors take 12 of its 16 registers, and six
/// rows of four AVX-512 vectors take 24 of 32.
pub(super) const REGISTER_ROWS: usize = 6;

/// The least multiple of the rows of the common register tiles, which have 4, 6 or 8.
pub(super) const ROW_GRAIN: usize = 24;

/// The columns of the widest register tile: four AVX-512 vectors, or four panels.
pub(super) const COL_GRAIN: usize = 4 * crate::dot::PANEL;

/// The fewest steps in a k block: one 32-bit word of 4-bit codes.
pub(super) const K_GRAIN: usize = 8;

/// The length of equal parts of at most about `most` that cover `len`, in whole `grain`s.
///
/// For 300 positions, at most 256 and a grain of 32, that is 160. Parts of 256 would leave a last
/// one of only 44.
pub(super) fn even_part(len: usize, most: usize, grain: usize) -> usize {
    len.div_ceil(len.div_ceil(most.max(grain)).max(1)).next_multiple_of(grain)
}

/// At most `most` of `len` positions, in whole `grain`s unless they are all of them.
pub(super) fn at_most(len: usize, most: usize, grain: usize) -> usize {
    if len <= most.max(grain) { len.max(1) } else { (most / grain).max(1) * grain }
}

/// The greatest common divisor. Everything divides 0.
pub(super) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
