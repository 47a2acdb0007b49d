//! The product of integers with a block format on the right, whose panels are packed or made as needed.
//!
//! Many rows share [`Parts`] that are unpacked once. A lone row reads the panels as they are, and
//! whatever has no such parts goes by its [`terms`].

mod routines;
mod terms;

use super::integer::{padded_rows, rows_in};
use super::left::{self, Rows};
use super::microkernel::{Groups, Job, Multipliers, SPARE_ROWS};
use super::packing::Packing;
use super::panel::{PANEL, ROW_BYTES};
use super::side::{Plane, SideReaders, StagedRanges};
use super::{Buffers, Product, ProductTile, Progress};
use crate::read::LoopRange;
use crate::read::blocks::{Lines, write_panels};
use crate::types::format::{Factors, Grouping, LoneRow, MAX_TERMS, Parts, Term};
use crate::types::scratch::{Budget, Buffer};
use crate::types::{Dtype, Format};

/// The panels across, and about the elements along, that are unpacked at a time.
const ACROSS: usize = 4;
const ALONG: usize = 256;
/// How far ahead a lone row asks for packed panels.
const PREFETCH: usize = 4096;

/// The microkernels for parts, on one kind of CPU. A program links them only if it has such a product.
pub struct BlockKernels {
    pub(super) run: fn(&Product, &ProductTile<'_>, &Progress, &mut [StagedRanges; 2]),
    /// For any bytes, and for those whose products can be summed in `i16`. Each has one for any job, and
    /// one for plain ones.
    pub(super) parts: [[unsafe fn(&Job); 2]; 2],
}

impl Product {
    /// The parts of the right side, if microkernels can multiply them by the left.
    pub(crate) fn parts(&self) -> Option<Parts> {
        let (right, group) = (self.right.format?.0, self.left.group);
        let is_byte = self.left.format.is_none_or(|left| {
            left.0.terms.len() == 1 && left.0.range.0 >= -128 && left.0.range.1 < 128
        });
        let divides = |parts: &Parts| {
            group.is_multiple_of(parts.len)
                && (group.is_multiple_of(right.run) || right.run.is_multiple_of(group))
        };
        right.parts.filter(|parts| is_byte && divides(parts))
    }

    /// The elements along the summed loop that are put in panels at a time.
    fn span(&self) -> usize {
        (ALONG / self.group()).max(1) * self.group()
    }
}

/// The scratch for unpacking, and for the panels of a format that is not packed.
pub(super) fn fixed_bytes(product: &Product) -> usize {
    let mut budget = Budget::default();
    lay_out(&Product { piece: product.span(), pitch: ACROSS * PANEL, ..*product }, 1, &mut budget);
    budget.0
}

pub(super) fn lay_out(product: &Product, rows: usize, budget: &mut Budget) -> Buffers {
    let (&Product { left, right, piece, .. }, mut buffers, span) =
        (product, Buffers::default(), product.span());
    let panels =
        |format: Option<Format>, len| format.map_or(0, |format| PANEL * format.bytes_for(len));
    buffers.strip = budget.take(panels(right.format.filter(|_| right.packing.is_none()), span));
    buffers.floats = budget.take(panels(left.format, product.group()));
    buffers.left.elements = budget.take(rows * product.row_bytes().1);
    buffers.left.planes = left.take_planes(padded_rows(rows), piece, budget);
    if let Some(Parts { len, .. }) = product.parts() {
        buffers.left.sums = budget.take_array::<i32>(padded_rows(rows) * (piece / len));
        buffers.right.elements = budget.take(ACROSS * PANEL * span);
        buffers.right.planes[0] = budget.take_array::<Factors>(ACROSS * (span / len));
        buffers.right.sums = budget.take_array::<i32>((span / len + SPARE_ROWS) * product.pitch);
        buffers.ones = budget.take(product.row_bytes().1 + 4 * padded_rows(1) * (piece / len));
        buffers.sums = budget.take_array::<i32>((SPARE_ROWS + 2) * ACROSS * PANEL);
    }
    buffers
}

fn spans(depth: LoopRange, span: usize) -> impl Iterator<Item = LoopRange> {
    let own = move |done| LoopRange {
        start: depth.start + done,
        len: span.min(depth.len - done),
        ..depth
    };
    (0..depth.len).step_by(span).map(own)
}

/// An operand in a format, over the lines of a piece.
#[derive(Clone, Copy)]
struct Side<'a> {
    format: Format,
    factor: &'a SideReaders<'a>,
    packing: Option<Packing>,
    lines: LoopRange,
    buffer: Buffer<'a>,
}

impl Side<'_> {
    /// The blocks of one of its panels, whose first has `lead` lanes before its lines.
    fn lines(&self, panel: usize, lead: usize, depth: LoopRange) -> Lines {
        let (start, len) =
            (self.lines.start + panel * PANEL - lead, PANEL.min(self.lines.len - panel * PANEL));
        self.factor.elements.lines(LoopRange { start, len, ..self.lines }, depth)
    }

    fn written(&self, lines: &Lines) -> *const u8 {
        write_panels(self.factor.elements.cpu, lines, self.buffer);
        self.buffer.at(0, 0)
    }

    /// Its panels from the start of some blocks, if it is packed.
    fn packed(&self, depth: LoopRange) -> Option<Plane> {
        let plane = self.packing?.elements(self.factor.packed);
        Some(plane.from(
            depth.start / self.format.block_len(),
            self.factor.place(&self.packing?, self.lines).0 / PANEL,
        ))
    }

    /// The panels of some blocks along the summed loop.
    fn panels(&self, panel: usize, lead: usize, depth: LoopRange) -> *const u8 {
        match self.packed(depth) {
            Some(plane) => plane.from(0, panel).at,
            None => self.written(&self.lines(panel, lead, depth)),
        }
    }

    /// The terms of an element of what [`panels`](Self::panels) has just given.
    fn split(&self, panels: *const u8, element: usize, terms: &mut [Term; MAX_TERMS]) {
        let (format, len) = (self.format, self.format.block_len());
        // SAFETY: the panels have that element.
        unsafe {
            format.0.routines.split[self.factor.elements.cpu.slot()](
                panels.add(element / len * format.panel_bytes()),
                element % len,
                terms,
            )
        }
    }
}

/// A piece whose left side is in its buffers, unless it is a format that has no bytes.
struct Task<'a> {
    product: &'a Product,
    piece: &'a ProductTile<'a>,
    progress: &'a Progress,
    left: Option<Side<'a>>,
    right: Side<'a>,
    rows: Rows,
    /// The scales and the zero points of the rows.
    parameters: [Plane; 2],
}

pub(super) fn multiply(
    product: &Product,
    piece: &ProductTile<'_>,
    progress: &Progress,
    held: &mut [StagedRanges; 2],
) {
    let (buffers, &ProductTile { ref left, rows, k: depth, scratch, .. }, parts) =
        (&product.buffers, piece, product.parts());
    let side = |format, factor, packing, lines, buffer| Side {
        format,
        factor,
        packing,
        lines,
        buffer: scratch.region(buffer),
    };
    let right = product
        .right
        .format
        .map(|format| side(format, &piece.right, product.right.packing, piece.cols, buffers.strip));
    let (Some(right), blocks) =
        (right, product.left.format.map(|format| side(format, left, None, rows, buffers.floats)))
    else {
        return;
    };

    let [codes, sums] =
        [buffers.left.elements, buffers.left.sums].map(|region| scratch.region(region));
    if held[0] == StagedRanges::default() {
        // Whole vectors and spare rows are read, and then ignored.
        [codes, sums, scratch.region(buffers.ones), scratch.region(buffers.left.planes[0])]
            .into_iter()
            .for_each(Buffer::clear);
    }
    let (is_new, bias) = (left.is_new(&mut held[0], rows, depth), left::bias(product.left.dtype));
    let (arranged, pitch) = (rows_in(product, depth, rows.len, codes, sums), padded_rows(rows.len));
    let planes = buffers.left.planes.map(|region| scratch.region(region));
    let [mut scales, zeros] =
        left.planes(&product.left, [rows, depth], (planes, pitch), is_new.then_some(bias));
    match blocks {
        None if is_new => left.elements.fill(
            &[rows.pitch(product.row_bytes().1), depth],
            codes,
            Dtype::U8,
            left.code_outside(),
        ),
        Some(blocks) if parts.is_some() => {
            scales =
                Some(Plane { at: planes[0].at(0, 0), k_stride: 4 * pitch as isize, n_stride: 4 });
            is_new.then(|| write_bytes(product, &blocks, depth, [codes, planes[0]], pitch));
        }
        _ => {}
    }
    if is_new && parts.is_some() {
        // SAFETY: these are the rows of the piece, and the buffers were checked.
        unsafe { (product.microkernels.arrange)(&arranged) };
    }
    let shared = (left.shared.0, left.shared.1 + bias);
    let parameters =
        [scales.unwrap_or(Plane::fixed(&shared.0)), zeros.unwrap_or(Plane::fixed(&shared.1))];
    let task = Task { product, piece, progress, left: blocks, right, rows: arranged, parameters };
    match (parts, product.block_kernels) {
        (Some(parts), Some(kernels)) => {
            task.by_parts(parts, kernels, zeros.is_some() || shared.1 != 0)
        }
        _ => terms::multiply(&task),
    }
}

/// Writes the integers of a left side with one term as rows of bytes, and its factors as scales.
fn write_bytes(
    product: &Product,
    side: &Side<'_>,
    depth: LoopRange,
    [codes, scales]: [Buffer<'_>; 2],
    pitch: usize,
) {
    let (block, run, row_bytes, mut terms) =
        (product.group(), product.left.group, product.row_bytes().1, [Term::default(); MAX_TERMS]);
    for (panel, start) in (0..side.lines.len.div_ceil(PANEL))
        .flat_map(|panel| (0..depth.len).step_by(block).map(move |start| (panel, start)))
    {
        let own = LoopRange { start: depth.start + start, len: block, ..depth };
        let panels = side.panels(panel, 0, own);
        for i in start..start + block {
            side.split(panels, i - start, &mut terms);
            for (row, &integer) in (panel * PANEL..side.lines.len).zip(&terms[0].integers) {
                codes.skip(row * row_bytes + i).fill(1, integer as i8);
            }
            if i % run == 0 {
                scales.skip(4 * (i / run * pitch + panel * PANEL)).fill(1, terms[0].factors);
            }
        }
    }
}

impl Task<'_> {
    /// The lanes of the first panel that come before the piece's columns.
    fn lead(&self) -> usize {
        self.right
            .packing
            .map_or(0, |packing| self.piece.right.place(&packing, self.piece.cols).0 % PANEL)
    }

    /// The scales and the zero points of the rows, from a position of the summed loop.
    fn parameters_at(&self, position: usize) -> [Plane; 2] {
        let group = self.product.left.group;
        self.parameters.map(|plane| plane.from(position / group - self.piece.k.start / group, 0))
    }

    /// The scale of an element of the left side, and its code less its zero point.
    fn left_term(&self, row: usize, position: usize) -> (f32, i32) {
        let [scale, zero] = self.parameters_at(position).map(|plane| plane.from(0, row).at);
        // SAFETY: the buffers have been filled for the piece.
        unsafe {
            let code = *self.rows.codes.from(0, row).at.add(position - self.piece.k.start);
            (
                scale.cast::<f32>().read_unaligned(),
                i32::from((code ^ self.rows.flip) as i8) - zero.cast::<i32>().read_unaligned(),
            )
        }
    }

    fn by_parts(&self, parts: Parts, kernels: &BlockKernels, has_zeros: bool) {
        let (&Task { product, progress, ref right, .. }, depth) = (self, self.piece.k);
        let lone = right.format.0.routines.multiply.get(product.microkernels.number());
        if let Some(&multiply) = lone.filter(|_| progress.rows <= 2 && !has_zeros) {
            return self.row_by_row(parts, multiply);
        }
        let (microkernels, lead) =
            (kernels.parts[usize::from(parts.narrow_steps().is_some())], self.lead());
        for first in (0..progress.panels).step_by(ACROSS) {
            for own in spans(depth, product.span()) {
                let job = self.job(parts, first, ACROSS.min(progress.panels - first), own);
                self.unpack(&job, own.len / right.format.block_len(), |i| {
                    right.panels(first + i, lead, own)
                });
                self.run(job, microkernels, has_zeros);
            }
        }
    }

    fn row_by_row(&self, parts: Parts, multiply: unsafe fn(&LoneRow)) {
        let (&Task { product, progress, ref right, .. }, depth, lead) =
            (self, self.piece.k, self.lead());
        let (job, block) = (self.job(parts, 0, 1, depth), right.format.block_len());
        let run = |job: &Job, panel: usize, panels: *const u8, ahead: *const u8| {
            let Some(Multipliers { grouping: groups, .. }) = job.multipliers else { return };
            for row in 0..progress.rows {
                let plane = |plane: Plane| (plane.from(0, row).at, plane.k_stride);
                let lone = LoneRow {
                    panels,
                    count: 4 * job.steps / block,
                    ahead,
                    codes: (job.left.from(0, row).at, job.half),
                    sums: plane(job.groups.row_sums),
                    scales: plane(job.groups.scales[0]),
                    groups,
                    results: job.results.wrapping_add(row * job.pitch + panel * PANEL),
                    resumes: job.resumes,
                };
                // SAFETY: the panels and the row were found or filled for these blocks, and the results were checked.
                unsafe { multiply(&lone) }
            }
        };
        if let Some(plane) = right.packed(depth) {
            let panels = (0..progress.panels).map(|panel| (panel, plane.from(0, panel).at));
            return panels.for_each(|(panel, at)| run(&job, panel, at, at.wrapping_add(PREFETCH)));
        }
        for panel in 0..progress.panels {
            let lines = right.lines(panel, lead, depth);
            for own in spans(depth, product.span()) {
                let first = (own.start - depth.start) / block;
                let panels = right.written(&lines.slice(first..first + own.len / block));
                let ahead = lines.next().wrapping_add(first * right.format.panel_bytes());
                run(&self.job(parts, 0, 1, own), panel, panels, ahead);
            }
        }
    }

    /// The job for some panels and blocks, whose parts are still to be unpacked.
    fn job(&self, parts: Parts, first: usize, count: usize, depth: LoopRange) -> Job {
        let (&Task { product, piece, progress, ref rows, .. }, done) =
            (self, depth.start - self.piece.k.start);
        let (buffer, [scales, zeros], group) = (
            |region| piece.scratch.region(region).at(0, 0).cast_const(),
            self.parameters_at(depth.start),
            product.left.group,
        );
        let factors = Plane {
            at: buffer(product.buffers.right.planes[0]),
            k_stride: size_of::<Factors>() as isize,
            n_stride: (size_of::<Factors>() * depth.len / parts.len) as isize,
        };
        let within = |term: usize, offset: usize| Plane {
            at: factors.at.wrapping_add(term * size_of::<Term>() + offset),
            ..factors
        };
        let [factors, multipliers] =
            [core::mem::offset_of!(Term, factors), core::mem::offset_of!(Term, integers)];
        let grouping = Grouping {
            per_group: group.min(self.right.format.0.run) / parts.len,
            per_scale: group / parts.len,
            left_of_scale: (group - depth.start % group) / parts.len,
        };
        Job {
            rows: progress.rows,
            panels: count,
            ends_in_half: false,
            next: 0,
            steps: depth.len / 4,
            left: rows.codes.from(done / 4, 0),
            runs: None,
            destination: None,
            half: rows.half as isize,
            right: Plane {
                at: buffer(product.buffers.right.elements),
                k_stride: ROW_BYTES as isize,
                n_stride: (PANEL * depth.len) as isize,
            },
            results: progress.results.wrapping_add(first * PANEL),
            pitch: product.pitch,
            resumes: depth.start != 0,
            looks_ahead: false,
            groups: Groups {
                steps: parts.len / 4,
                scales: [scales, within(0, factors)],
                zeros: [zeros, zeros],
                row_sums: rows.sums.from(done / parts.len, 0),
                ..Groups::NONE
            },
            multipliers: Some(Multipliers {
                parts,
                grouping,
                planes: [within(0, multipliers), within(1, multipliers), within(1, factors)],
                totals: buffer(product.buffers.sums).cast_mut(),
            }),
        }
    }

    fn unpack(&self, job: &Job, blocks: usize, panels: impl Fn(usize) -> *const u8) {
        let (ProductTile { scratch, right, .. }, buffers) =
            (self.piece, &self.product.buffers.right);
        let (unpack, parts) = (
            self.right.format.0.routines.unpack[right.elements.cpu.slot()],
            job.steps / job.groups.steps,
        );
        let words = scratch.region(buffers.elements).at(0, job.panels * job.steps * ROW_BYTES);
        let factors = scratch.region(buffers.planes[0]).items::<Factors>(job.panels * parts);
        // SAFETY: each panel has these blocks, and the buffers their words and factors.
        (0..job.panels).for_each(|i| unsafe {
            unpack(panels(i), blocks, words.add(i * job.steps * ROW_BYTES), factors.add(i * parts))
        });
    }

    /// With zero points, the sums of the columns come first. They are what a row of ones gives.
    fn run(&self, mut job: Job, microkernels: [unsafe fn(&Job); 2], has_zeros: bool) {
        let (product, scratch) = (self.product, self.piece.scratch);
        if has_zeros {
            let (ones, depth) = (
                scratch.region(product.buffers.ones),
                LoopRange { len: 4 * job.steps, ..self.piece.k },
            );
            let to = scratch
                .region(product.buffers.right.sums)
                .items::<i32>((job.steps / job.groups.steps + SPARE_ROWS) * job.pitch);
            ones.fill(depth.len, 1_u8);
            let ones = Rows {
                flip: 0,
                ..rows_in(product, depth, 1, ones, ones.skip(product.row_bytes().1))
            };
            let summing =
                Groups { row_sums: ones.sums, unscaled: Some((to, job.pitch)), ..job.groups };
            // SAFETY: the row, the panels and the sums were found or filled for these blocks.
            unsafe {
                (product.microkernels.arrange)(&ones);
                microkernels[0](&Job { rows: 1, left: ones.codes, groups: summing, ..job });
            }
            job.groups.column_sums = Some(Plane {
                at: to.cast(),
                k_stride: 4 * job.pitch as isize,
                n_stride: ROW_BYTES as isize,
            });
        }
        // SAFETY: each plane was found or filled for these blocks, and the results were checked.
        unsafe { microkernels[usize::from(job.is_plain())](&job) }
    }
}
