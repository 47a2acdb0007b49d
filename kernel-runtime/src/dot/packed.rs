//! Weights that are put in panels once, for many calls.

use super::factor::{Factor, Matrix, Variation};
use super::integer;
use super::panel::{self, Buffers, PANEL, Panel};
use super::tiling::Arena;
use super::weights::{PerPanel, Weights};
use crate::layout::{Layout, resolve_axis};
use crate::operand::{Raw, Source};
use crate::plan::nest::Nest;
use crate::plan::scratch::{LINE, with_scratch};
use crate::routines::copy::{Grid, copy};
use crate::{Backend, Dtype, Error, Input, MAX_RANK, Shape, Storage};
use alloc::vec::Vec;
use core::fmt;
use core::marker::PhantomData;

/// The positions along `k` that are packed at a time.
const STRETCH: usize = 256;

/// Weights laid out for `dot`, with their scales and zero points.
///
/// A reference to it is an [`Input`] of the same storage `S` and the same shape as the weights that
/// it was made from, for an operand that a kernel uses only as the last argument of `dot`. Results
/// have the same bits, packed or not. The layout is private, and any backend can read it.
///
/// ```
/// use kernelsmith::{Packed, View, ViewMut, affine, symmetric_per_axis};
///
/// kernelsmith::kernel! {
///     fn project(x: affine<u8>[m, k], w: symmetric<i8, per_axis>[n, k]) -> f32[m, n] {
///         dot(k, x, w)
///     }
/// }
///
/// let codes = View::new(&[127_i8, 127, 1, -2], &[2, 2])?;
/// let weights = Packed::new(symmetric_per_axis(codes, 0, &[1.0_f32, 0.5]), 1)?;
///
/// let (x, mut y) = (View::new(&[255_u8, 255], &[1, 2])?, [0.0_f32; 2]);
/// project(affine(x, 1.0, 0), &weights, ViewMut::new(&mut y, &[1, 2])?)?;
/// assert_eq!(y, [64_770.0, -127.5]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
pub struct Packed<S> {
    contents: Contents,
    storage: PhantomData<fn() -> S>,
}

struct Contents {
    /// The dtype, shape and quantization. Its pointers are null.
    raw: Raw,
    weights: Weights,
    /// What `weights` points into.
    memory: Vec<Line>,
}

// SAFETY: pointers are null or lead into `memory`, which never changes once it is filled.
unsafe impl Send for Contents {}
// SAFETY: as above.
unsafe impl Sync for Contents {}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; LINE]);

impl<S> Packed<S> {
    /// Copies `weights`, which `dot` will sum along `axis`.
    ///
    /// # Errors
    /// If the axis or the quantization is wrong, if the weights are packed already or their dtype
    /// is not one that `dot` takes, or if there is not enough memory.
    pub fn new(weights: impl Input<Storage = S>, axis: isize) -> Result<Self, Error> {
        // SAFETY: `weights` is alive until this returns.
        let contents = unsafe { Contents::new(&weights.__raw(), axis)? };
        Ok(Self { contents, storage: PhantomData })
    }

    /// How the weights were stored.
    #[must_use]
    pub fn storage(&self) -> Storage {
        self.contents.raw.storage()
    }

    /// The lengths of the axes.
    #[must_use]
    pub fn shape(&self) -> &[usize] {
        &self.contents.raw.layout.shape
    }

    /// The bytes of memory that the packed form takes.
    #[must_use]
    pub fn size_in_bytes(&self) -> usize {
        self.contents.memory.len() * LINE
    }
}

// SAFETY: the reference keeps the weights alive and in place.
unsafe impl<S> Source for &Packed<S> {
    #[inline]
    fn __raw(&self) -> Raw {
        Raw { packed: Some(&raw const self.contents.weights), ..self.contents.raw }
    }
}

#[diagnostic::do_not_recommend]
impl<S> Input for &Packed<S> {
    type Storage = S;
}

impl<S> fmt::Debug for Packed<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Packed").field(&self.contents.raw).finish()
    }
}

impl Contents {
    unsafe fn new(raw: &Raw, axis: isize) -> Result<Self, Error> {
        use Dtype::{Bf16, F16, F32, I4, I8, U4, U8};
        let (backend, shape) = (Backend::selected()?, raw.layout.shape);
        raw.check_flaw()?;
        ensure!(raw.packed.is_none(), Unsupported, "the weights are packed already");
        let is_float = matches!(raw.dtype, F32 | F16 | Bf16) && raw.quant.is_none();
        let is_taken = is_float || matches!(raw.dtype, U8 | I8 | U4 | I4);
        ensure!(is_taken, Unsupported, "`dot` does not take {}", raw.storage());
        raw.check_parameters(backend, false)?;
        let k = resolve_axis(axis, shape.len())?;

        // A loop for each dimension, in order, where that of `k` has length 1.
        let mut lens = [1; MAX_RANK];
        (0..shape.len()).filter(|&axis| axis != k).for_each(|axis| lens[axis] = shape[axis]);
        let column_numbers = Layout::dense(Shape::new(&lens[..shape.len()])?);
        let mut nest = Nest::new();
        nest.lens.extend(column_numbers.shape.iter().copied());
        // SAFETY: the operand was just checked.
        let factor = unsafe { Factor::new(raw, k, &mut nest, &|dimension| dimension)? };

        let panels = if shape[k] == 0 { 0 } else { column_numbers.elements.div_ceil(PANEL) };
        let (memory, weights) = allocate(&factor, k, column_numbers, panels)?;
        if panels != 0 {
            // SAFETY: the memory was sized for these weights.
            unsafe { pack(backend, &factor, &mut nest, &weights) };
        }
        if weights.sums.rows != 0 {
            for number in 0..panels {
                let panel = Panel { words: weights.codes(number), planes: weights.planes(number) };
                // SAFETY: the panel is complete, and has a row of sums for each segment.
                unsafe {
                    integer::sum_panel(backend, &factor.matrix, panel, weights.sums.of(number))
                }
            }
        }
        let (nowhere, mut quant) = (core::ptr::null_mut(), raw.quant);
        for array in
            quant.iter_mut().flat_map(|quant| [&mut quant.scales, &mut quant.zeros]).flatten()
        {
            array.base = nowhere;
        }
        let raw = Raw { quant, ..Raw::new(nowhere, raw.dtype, Layout::dense(shape)) };
        Ok(Self { raw, weights, memory })
    }
}

/// Zeroed memory, and the arrays in it.
fn allocate(
    factor: &Factor<'_>,
    axis: usize,
    column_numbers: Layout,
    panels: usize,
) -> Result<(Vec<Line>, Weights), Error> {
    let matrix @ &Matrix { dtype, depth, group, .. } = &factor.matrix;
    let (codes, [scales, zeros], sums) = if matrix.is_integer() {
        let has_sums = factor.variation != Variation::Elements;
        (
            depth.div_ceil(panel::step(dtype)).saturating_mul(4),
            matrix.plane_rows(depth.div_ceil(group)),
            if has_sums { integer::count_segments(depth, group) } else { 0 },
        )
    } else {
        (dtype.bytes_for(depth), [0; 2], 0)
    };
    let lines = [(codes, 1), (scales, 4), (zeros, 4), (sums, 4)]
        .map(|(rows, size)| rows.saturating_mul(panels).saturating_mul(size * PANEL) / LINE);
    let total = lines.iter().sum();
    let mut memory = Vec::new();
    memory
        .try_reserve_exact(total)
        .map_err(|_| error!(Overflow, "the weights do not fit in memory"))?;
    memory.resize(total, Line([0; LINE]));
    let base = memory.as_mut_ptr();
    let start = |array: usize| base.wrapping_add(lines[..array].iter().sum());
    let weights = Weights {
        axis,
        column_numbers,
        codes: PerPanel { first: start(0).cast(), rows: codes },
        scales: PerPanel { first: start(1).cast(), rows: scales },
        zeros: PerPanel { first: start(2).cast(), rows: zeros },
        sums: PerPanel { first: start(3).cast(), rows: sums },
    };
    Ok((memory, weights))
}

/// Fills the panels, with runs of columns that lie in one matrix and in one panel.
unsafe fn pack(backend: Backend, factor: &Factor<'_>, nest: &mut Nest, to: &Weights) {
    nest.simplify();
    if nest.lens.is_empty() {
        nest.insert_axis(0, 1);
    }
    let (last, mut column) = (nest.lens.len() - 1, 0);
    let buffers = |arena: &mut Arena| Buffers::new(&factor.matrix, STRETCH, STRETCH, arena);
    let bytes = Arena::measure(|arena| _ = buffers(arena));
    with_scratch(bytes, &mut |mut scratch| {
        let buffers = buffers(&mut Arena::at(scratch.take(bytes)));
        nest.each_position(last, |&(mut at)| {
            while at[last] < nest.lens[last] {
                let run = (PANEL - column % PANEL).min(nest.lens[last] - at[last]);
                // SAFETY: the run lies in the matrix, and the caller vouches for the panels.
                unsafe { pack_run(backend, &factor.at(nest, &at, last), run, buffers, to, column) };
                (at[last], column) = (at[last] + run, column + run);
            }
        });
    });
}

unsafe fn pack_run(
    backend: Backend,
    from: &Matrix<'_>,
    run: usize,
    buffers: Buffers,
    to: &Weights,
    column: usize,
) {
    let (number, lane, Matrix { dtype, depth, group, .. }) =
        (column / PANEL, column % PANEL, *from);
    let lanes = |first: *mut u8, row: usize| Grid::rows(first, PANEL).from(row, lane);
    if !from.is_integer() {
        let codes = lanes(to.codes.of(number), 0);
        // SAFETY: the caller vouches for the run on both sides.
        return unsafe { copy(backend, dtype, from.codes.transposed(), codes, depth, run) };
    }
    for start in (0..depth).step_by(STRETCH) {
        let (end, step) = (depth.min(start + STRETCH), panel::step(dtype));
        let groups = start / group..end.div_ceil(group);
        let own = |rows: usize| if rows > 1 { groups.clone() } else { 0..1 };
        // SAFETY: the stretch fits the buffers, and each array has the rows that it is given.
        unsafe {
            let Panel { words, planes } =
                from.panel(backend, 0..run, start..end, groups.clone(), buffers);
            for (from, to, rows) in [
                (words.cast_mut(), to.codes.of(number), start / step..end.div_ceil(step)),
                (planes.scales.cast(), to.scales.of(number).cast(), own(to.scales.rows)),
                (planes.zeros.cast(), to.zeros.of(number).cast(), own(to.zeros.rows)),
            ] {
                let (from, to) = (Grid::rows(from, PANEL), lanes(to, rows.start));
                copy(backend, Dtype::I32, from, to, rows.len(), run);
            }
        }
    }
}
