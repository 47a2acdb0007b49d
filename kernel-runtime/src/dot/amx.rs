//! Intel's AMX takes the steps of a product of bytes 16 at a time. A microkernel goes on from its sums,
//! with the steps that are left, the corrections and the scales.
//!
//! Sixteen arranged rows and sixteen steps of a panel already lie as its registers want them.

use super::microkernel::{Groups, Job, SPARE_ROWS};
use super::panel::{PANEL, ROW_BYTES};
use core::arch::{asm, x86_64::__cpuid_count};
use std::sync::LazyLock;

/// The rows of a register, and the words in each.
const SIDE: usize = 16;

/// The shapes of the registers, as `ldtilecfg` reads them.
#[repr(C, align(64))]
struct Shapes {
    palette: [u8; 16],
    row_bytes: [[u16; 8]; 2],
    rows: [[u8; 8]; 2],
}

impl Shapes {
    const FULL: Self = Self {
        palette: 1_u128.to_le_bytes(),
        row_bytes: [[ROW_BYTES as u16; 8], [0; 8]],
        rows: [[SIDE as u8; 8], [0; 8]],
    };
}

/// Linux lets a process use the registers once it has asked, since they make signal frames larger.
static IS_GRANTED: LazyLock<bool> = LazyLock::new(|| {
    let (tiles_and_bytes, arch_prctl, request, tile_data) = (0b11 << 24, 158_isize, 0x1023, 18);
    // SAFETY: a CPU with `avx512` has this leaf, and the system call touches no memory.
    unsafe {
        if __cpuid_count(7, 0).edx & tiles_and_bytes != tiles_and_bytes {
            return false;
        }
        let outcome: isize;
        asm!("syscall", inlateout("rax") arch_prctl => outcome, in("rdi") request as usize, in("rsi") tile_data as usize,
            lateout("rcx") _, lateout("r11") _, options(nostack));
        outcome == 0
    }
});

/// Whether a group of bytes with this many rows and steps gains, and may use the registers.
pub(super) fn takes(rows: usize, steps: usize) -> bool {
    rows >= SIDE && steps >= SIDE && *IS_GRANTED
}

/// Sums as many steps as it can into the results, and gives the job that is left.
///
/// # Safety
/// The job must be one that the microkernel of `avx512` for bytes could run, with one group.
pub(super) unsafe fn start(job: Job) -> Job {
    if job.resumes || !takes(job.rows, job.steps) {
        return job;
    }
    let (taken, mut theirs) = (job.steps / SIDE * SIDE, Shapes::FULL);
    // SAFETY: the registers have been granted. The last rows overlap those before them, and so lie in the job.
    unsafe {
        // Other libraries set their shapes once for each thread.
        asm!("sttilecfg [{}]", "ldtilecfg [{}]", in(reg) &raw mut theirs, in(reg) &Shapes::FULL, options(nostack));
        for panel in (0..job.panels).step_by(2) {
            for row in (0..job.rows).step_by(2 * SIDE) {
                let rows = [row, row + SIDE].map(|row| row.min(job.rows - SIDE));
                match (rows[0] != rows[1], panel + 1 < job.panels) {
                    (true, true) => add_steps::<1, 1>(&job, rows, panel),
                    (true, false) => add_steps::<1, 0>(&job, rows, panel),
                    (false, true) => add_steps::<0, 1>(&job, rows, panel),
                    (false, false) => add_steps::<0, 0>(&job, rows, panel),
                }
            }
        }
        asm!("ldtilecfg [{}]", in(reg) &raw const theirs, options(nostack));
        for row in job.rows..job.rows + SPARE_ROWS {
            job.results.add(row * job.pitch).write_bytes(0, job.panels * PANEL);
        }
    }
    Job {
        steps: job.steps - taken,
        left: job.left.from(taken, 0),
        right: job.right.from(taken, 0),
        groups: Groups { carried: Some(job.results.cast()), ..job.groups },
        ..job
    }
}

/// Sums 16 rows by a panel. With `BELOW` it takes the second 16 rows too, and with `BESIDE` the next panel.
#[inline(always)]
unsafe fn add_steps<const BELOW: u8, const BESIDE: u8>(job: &Job, rows: [usize; 2], panel: usize) {
    const ZEROS: &[i32; 2 * PANEL] = &[0; 2 * PANEL];
    let (places, pitch) = (rows.map(|row| row * job.pitch + panel * PANEL), 4 * job.pitch);
    let (from, from_pitch) = match job.groups.carried {
        Some(sums) => (places.map(|place| sums.wrapping_add(place)), pitch),
        None => ([ZEROS.as_ptr(); 2], 0),
    };
    let to = places.map(|place| job.results.wrapping_add(place));
    // SAFETY: the job has these rows, panels and steps, and the shapes have been set.
    unsafe {
        asm!(
            "mov {at}, [{from}]",
            "tileloadd tmm0, [{at} + {pitch}]",
            ".if {beside}", "tileloadd tmm1, [{at} + {pitch} + 64]", ".endif",
            "mov {at}, [{from} + 8]",
            ".if {below}", "tileloadd tmm2, [{at} + {pitch}]", ".endif",
            ".if {below} & {beside}", "tileloadd tmm3, [{at} + {pitch} + 64]", ".endif",
            "2:",
            "tileloadd tmm4, [{top} + {further}]",
            "tileloadd tmm6, [{first} + {deeper}]",
            "tdpbsud tmm0, tmm4, tmm6",
            ".if {beside}", "tileloadd tmm7, [{second} + {deeper}]", "tdpbsud tmm1, tmm4, tmm7", ".endif",
            ".if {below}", "tileloadd tmm5, [{bottom} + {further}]", "tdpbsud tmm2, tmm5, tmm6", ".endif",
            ".if {below} & {beside}", "tdpbsud tmm3, tmm5, tmm7", ".endif",
            "add {top}, 64",
            "add {bottom}, 64",
            "lea {at}, [8 * {deeper}]",
            "lea {first}, [{first} + 2 * {at}]",
            "lea {second}, [{second} + 2 * {at}]",
            "dec {count}",
            "jnz 2b",
            "mov {at}, [{to}]",
            "mov {pitch}, [{to} + 16]",
            "tilestored [{at} + {pitch}], tmm0",
            ".if {beside}", "tilestored [{at} + {pitch} + 64], tmm1", ".endif",
            "mov {at}, [{to} + 8]",
            ".if {below}", "tilestored [{at} + {pitch}], tmm2", ".endif",
            ".if {below} & {beside}", "tilestored [{at} + {pitch} + 64], tmm3", ".endif",
            below = const BELOW,
            beside = const BESIDE,
            from = in(reg) &from,
            to = in(reg) &[to[0], to[1], core::ptr::without_provenance_mut(pitch)],
            pitch = inout(reg) from_pitch => _,
            top = inout(reg) job.left.from(0, rows[0]).at => _,
            bottom = inout(reg) job.left.from(0, rows[1]).at => _,
            further = in(reg) job.left.further,
            first = inout(reg) job.right.from(0, panel).at => _,
            second = inout(reg) job.right.from(0, panel + 1).at => _,
            deeper = in(reg) job.right.deeper,
            count = inout(reg) job.steps / SIDE => _,
            at = out(reg) _,
            out("tmm0") _, out("tmm1") _, out("tmm2") _, out("tmm3") _,
            out("tmm4") _, out("tmm5") _, out("tmm6") _, out("tmm7") _,
            options(nostack),
        );
    }
}
