//! Decodes panels that are not `f32`: once for many rows, or in registers as a lone row multiplies.

use super::microkernel::Job;
use super::panel::{PANEL, Panels};
use super::side::Plane;
use crate::simd::{self, Int, Real, Simd};
use crate::types::Dtype;

/// Panels of `f16`, `bf16` or codes. Panels of codes start on a step.
pub(super) struct NarrowPanels {
    pub(super) dtype: Dtype,
    pub(super) panels: Panels,
    pub(super) group: usize,
    /// How many positions into a group the panels start.
    pub(super) lead: usize,
}

/// Adds the products of a job's one row with `narrow`, which takes the place of its right side.
///
/// A job with no rows only decodes: each position along `k` becomes a row of its results.
///
/// # Safety
/// `narrow` must cover the job's steps and panels, and the job's row and results must be valid.
#[inline(always)]
pub(super) unsafe fn decode<S: Simd>(s: S, job: &Job, narrow: &NarrowPanels) {
    // Each vector needs three registers: its sum, its scale and its zero point. Four vectors fit 16
    // registers, and their sums are independent, so that one need not wait for another.
    macro_rules! in_vectors {
        ($(first $wide:literal, then)? by $one_panel:literal) => {{
            #[allow(unused_mut)]
            let mut first = 0;
            $(while first + $wide * S::LANES / PANEL <= job.panels {
                // SAFETY: the job has these panels.
                unsafe { decode_columns::<S, $wide>(s, job, narrow, first) };
                first += $wide * S::LANES / PANEL;
            })?
            for panel in first..job.panels {
                // SAFETY: the job has this panel.
                unsafe { decode_columns::<S, $one_panel>(s, job, narrow, panel) };
            }
        }};
    }
    if const { S::LANES == 16 } {
        in_vectors!(first 4, then by 1);
    } else if const { S::LANES == 8 } {
        in_vectors!(first 4, then by 2);
    } else if const { S::LANES == 4 } {
        in_vectors!(by 4);
    } else {
        in_vectors!(by 16);
    }
}

/// Does the work of [`decode`] for the `V` vectors of columns that start at a panel.
///
/// # Safety
/// As for [`decode`], and the job must have those columns.
#[inline(always)]
unsafe fn decode_columns<S: Simd, const V: usize>(
    s: S,
    job: &Job,
    narrow: &NarrowPanels,
    panel: usize,
) {
    let &NarrowPanels { dtype, panels: Panels { mut words, mut scales, mut zeros }, group, lead } =
        narrow;
    let results = job.results.wrapping_add(panel * PANEL);
    let per_panel = PANEL / S::LANES;
    let panel_of = |plane: Plane, v: usize| plane.from(0, panel + v / per_panel).at;
    let mut sums = [s.f32(0.0); V];

    // Stores the numbers at one position, or multiplies them by the row. A closure in the place of
    // `$number` would not have the backend's target features.
    macro_rules! consume {
        ($position:ident, |$v:ident| $number:expr) => {
            if job.rows == 0 {
                each!($v < V => simd::store(results.add($position * job.pitch).cast(), $v, $number));
            } else {
                let left = s.f32(job.left.from($position, 0).at.cast::<f32>().read_unaligned());
                each!($v < V => sums[$v] = left.fma($number, sums[$v]));
            }
        };
    }

    if job.resumes {
        // SAFETY: the results have these columns, and an earlier job has written them.
        sums = unsafe { simd::load(s, results.cast(), 0) };
    }
    match dtype {
        Dtype::F16 => {
            for position in 0..job.steps {
                // SAFETY: the panels, and the row or the results, have this position.
                unsafe {
                    consume!(position, |v| {
                        let halves = simd::In::new(panel_of(words.from(position, 0), v));
                        s.load_f16(halves, v % per_panel)
                    });
                }
            }
        }
        Dtype::Bf16 => {
            for position in 0..job.steps {
                // SAFETY: the panels, and the row or the results, have this position.
                unsafe {
                    consume!(position, |v| {
                        let bits = simd::In::<u16>::new(panel_of(words.from(position, 0), v));
                        s.with_bits(s.load_ints(bits, v % per_panel).shift_left(u16::BITS))
                    });
                }
            }
        }
        _ => {
            let bits = dtype.bits() as u32;
            // Flipping the top bit of a signed byte adds this to it, and makes it unsigned.
            let flip = s.i32(if bits == 8 { 128 } else { 0 });
            // Where the present position's code is in each word.
            let mut shift = 0;
            let mut in_group = 0..job.steps.min(group - lead);
            while !in_group.is_empty() {
                let mut zero = [s.i32(0); V];
                let mut scale = [s.f32(0.0); V];
                // SAFETY: the panels have the parameters of each group that the job touches.
                unsafe {
                    each!(v < V => {
                        zero[v] = flip + simd::load(s, panel_of(zeros, v), v % per_panel);
                        scale[v] = simd::load(s, panel_of(scales, v), v % per_panel);
                    });
                }
                for position in in_group.clone() {
                    // SAFETY: `words` is at this position's step, which the row or the results have.
                    unsafe {
                        consume!(position, |v| {
                            let word =
                                simd::load::<S, S::I32>(s, panel_of(words, v), v % per_panel);
                            let code = word.shift_right(shift) & s.i32((1 << bits) - 1);
                            s.int_to_f32((code ^ flip) - zero[v]) * scale[v]
                        });
                    }
                    shift = (shift + bits) % u32::BITS;
                    words = words.from(usize::from(shift == 0), 0);
                }
                in_group = in_group.end..job.steps.min(in_group.end + group);
                scales = scales.from(1, 0);
                zeros = zeros.from(1, 0);
            }
        }
    }
    if job.rows != 0 {
        // SAFETY: the results have these columns.
        unsafe { simd::store(results.cast(), 0, sums) }
    }
}
