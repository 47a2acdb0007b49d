//! Decodes panels that are not `f32`: once for many rows, or as a lone row multiplies by them.

use super::microkernel::Job;
use super::panel::{PANEL, Panels};
use super::side::Plane;
use crate::simd::{self, Int, Real, Simd};
use crate::types::Dtype;

/// Panels of `f16`, `bf16` or codes. Those of codes start on a step, `lead` positions into a group.
pub(super) struct Narrow {
    pub(super) dtype: Dtype,
    pub(super) panels: Panels,
    pub(super) group: usize,
    pub(super) lead: usize,
}

/// Adds the products of a job's one row. If it has no rows, writes a row of its results with the
/// numbers at each position instead. `narrow` takes the place of its right side, and must cover it.
#[inline(always)]
pub(super) unsafe fn decode<S: Simd>(s: S, job: &Job, narrow: &Narrow) {
    macro_rules! in_vectors {
        ($($count:literal)?; $last:literal) => {{
            #[allow(unused_mut)]
            let mut first = 0;
            // SAFETY: the job has these panels.
            unsafe {
                $(while first + $count * S::LANES / PANEL <= job.panels {
                    columns::<S, $count>(s, job, narrow, first);
                    first += $count * S::LANES / PANEL;
                })?
                for panel in first..job.panels {
                    columns::<S, $last>(s, job, narrow, panel);
                }
            }
        }};
    }
    if const { S::LANES == 16 } {
        in_vectors!(4; 1);
    } else if const { S::LANES == 8 } {
        in_vectors!(4; 2);
    } else if const { S::LANES == 4 } {
        in_vectors!(; 4);
    } else {
        in_vectors!(; 16);
    }
}

/// Does that for `V` vectors from a panel.
#[inline(always)]
unsafe fn columns<S: Simd, const V: usize>(s: S, job: &Job, narrow: &Narrow, panel: usize) {
    let &Narrow { dtype, panels: Panels { mut words, mut scales, mut zeros }, group, lead } =
        narrow;
    let (results, per_panel) = (job.results.wrapping_add(panel * PANEL), PANEL / S::LANES);
    let at = |plane: Plane, v: usize| plane.from(0, panel + v / per_panel).at;
    let mut sums = [s.f32(0.0); V];
    // SAFETY: the caller vouches for the panels, the row and the results.
    unsafe {
        macro_rules! take {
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
            sums = simd::load(s, results.cast(), 0);
        }
        match dtype {
            Dtype::F16 => {
                for position in 0..job.steps {
                    take!(position, |v| s
                        .load_f16(simd::In::new(at(words.from(position, 0), v)), v % per_panel));
                }
            }
            Dtype::Bf16 => {
                for position in 0..job.steps {
                    let bits = |v: usize| simd::In::<u16>::new(at(words.from(position, 0), v));
                    take!(position, |v| s
                        .with_bits(s.load_ints(bits(v), v % per_panel).shift_left(16)));
                }
            }
            _ => {
                let (bits, mut shift, mut run) =
                    (dtype.bits() as u32, 0, 0..job.steps.min(group - lead));
                while !run.is_empty() {
                    let (mut zero, mut scale) = ([s.i32(0); V], [s.f32(0.0); V]);
                    each!(v < V => (zero[v], scale[v]) = (simd::load(s, at(zeros, v), v % per_panel), simd::load(s, at(scales, v), v % per_panel)));
                    for position in run.clone() {
                        take!(position, |v| {
                            let codes = simd::load::<S, S::I32>(s, at(words, v), v % per_panel)
                                .shift_right(shift);
                            s.int_to_f32((codes & s.i32((1 << bits) - 1)) - zero[v]) * scale[v]
                        });
                        shift = (shift + bits) % 32;
                        words = words.from(usize::from(shift == 0), 0);
                    }
                    (run, scales, zeros) = (
                        run.end..job.steps.min(run.end + group),
                        scales.from(1, 0),
                        zeros.from(1, 0),
                    );
                }
            }
        }
        if job.rows != 0 {
            simd::store(results.cast(), 0, sums);
        }
    }
}
