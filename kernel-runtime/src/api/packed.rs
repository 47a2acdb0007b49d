//! Weights that are put in panels once, for many calls.

use super::operand::Readable;
use crate::dot::packing::{column_numbers, pack};
use crate::dot::{SideLayout, SideReaders};
use crate::exec::{check_parameters, common_zero_point, widened};
use crate::read::nest::{ArrayKind, DimId, Loop, LoopId, Nest, Strides};
use crate::read::{LoopRange, Reader};
use crate::types::layout::resolve_axis;
use crate::types::operand::{Parameters, Summed};
use crate::types::scratch::{Buffer, LINE};
use crate::types::{Cpu, Layout, Raw};
use crate::{Dtype, Error, Input, MAX_RANK, Storage};
use alloc::vec::Vec;
use core::fmt;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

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
    /// Its addresses are those of the memory.
    raw: Raw,
    memory: Memory,
    storage: PhantomData<fn() -> S>,
}

// SAFETY: the pointers that are followed lead into `memory`, which never changes once it is filled.
unsafe impl<S> Send for Packed<S> {}
// SAFETY: as above.
unsafe impl<S> Sync for Packed<S> {}

#[derive(Default)]
struct Memory {
    elements: Vec<MaybeUninit<Line>>,
    /// Scales and zero points, where there are no panels to hold them.
    parameters: [Vec<i32>; 2],
}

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
        Self::over(weights, &[axis])
    }

    /// Copies `weights`, which `dot` will sum over `axes` in that order.
    ///
    /// ```
    /// use kernelsmith::{Packed, View};
    ///
    /// // For `dot([r, s, c], window, filters)`, where the filters are `[o, c, r, s]`.
    /// let filters = Packed::over(View::new(&[0.5_f32; 16 * 8 * 9], &[16, 8, 3, 3])?, &[2, 3, 1])?;
    /// assert_eq!(filters.shape(), [16, 8, 3, 3]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`new`](Self::new), or if an axis is listed twice or none is.
    pub fn over(weights: impl Input<Storage = S>, axes: &[isize]) -> Result<Self, Error> {
        // SAFETY: `weights` is alive until this returns.
        let (raw, memory) = unsafe { packed(weights.__raw(), axes)? };
        Ok(Self { raw, memory, storage: PhantomData })
    }

    /// How the weights were stored.
    #[must_use]
    pub fn storage(&self) -> Storage {
        self.raw.storage()
    }

    /// The lengths of the axes.
    #[must_use]
    pub fn shape(&self) -> &[usize] {
        &self.raw.layout.shape
    }

    /// The bytes of memory that the packed form takes.
    #[must_use]
    pub fn size_in_bytes(&self) -> usize {
        self.memory.elements.len() * LINE
            + self.memory.parameters.iter().map(|own| size_of_val(&own[..])).sum::<usize>()
    }
}

// SAFETY: the reference keeps the weights alive and in place.
unsafe impl<S> Readable for &Packed<S> {
    #[inline]
    fn __raw(&self) -> Raw {
        self.raw
    }
}

#[diagnostic::do_not_recommend]
impl<S> Input for &Packed<S> {
    type Storage = S;
}

impl<S> fmt::Debug for Packed<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Packed").field(&self.raw).finish()
    }
}

/// # Safety
/// The operand must be alive.
unsafe fn packed(mut raw: Raw, axes: &[isize]) -> Result<(Raw, Memory), Error> {
    use Dtype::{Bf16, F16, F32, I4, I8, U4, U8};
    let (cpu, shape) = (Cpu::choose(None)?, raw.layout.shape);
    raw.check_form()?;
    ensure!(raw.packed.is_none(), Unsupported, "the weights are packed already");
    let is_float = matches!(raw.dtype, F32 | F16 | Bf16) && raw.quant.is_none();
    ensure!(
        is_float || matches!(raw.dtype, U8 | I8 | U4 | I4),
        Unsupported,
        "`dot` does not take {}",
        raw.storage()
    );
    // SAFETY: the operand is alive, and its form has been checked.
    unsafe { check_parameters(cpu, &raw, false)? };
    let order =
        axes.iter().map(|&axis| resolve_axis(axis, shape.len())).collect::<Result<Vec<_>, _>>()?;
    let is_list =
        (0..order.len()).all(|place| !order[..place].contains(&order[place])) && !order.is_empty();
    ensure!(is_list, Axis, "weights are packed over at least one axis, and over none twice");
    ensure!(
        raw.format.is_none() || order == [shape.len() - 1],
        Axis,
        "blocks are packed along their last axis"
    );
    let (summed, depth) =
        (Summed::of(order.iter().copied()), order.iter().map(|&i| shape[i]).product::<usize>());
    let mut numbers = column_numbers(&shape, summed);
    let columns = if depth == 0 { 0 } else { numbers.elements };
    // Depthwise filters, whose last listed axis has one position, are multiplied lanewise.
    let has_panels = order.len() == 1 || shape[order[order.len() - 1]] != 1;
    if let Some(quant) = raw.quant.as_mut().filter(|_| has_panels) && let Some(arrays) = &mut quant.arrays
        // SAFETY: as above.
        && let Some(zero) = arrays.zeros.and_then(|zeros| unsafe { common_zero_point(cpu, zeros) })
    {
        (quant.zero, arrays.zeros) = (zero, None);
    }
    let mut packed = Raw {
        layout: Layout::dense(shape),
        may_alias: false,
        packed: has_panels.then_some(summed),
        // SAFETY: the operand is alive.
        is_known_finite: unsafe { raw.has_only_finite_elements() },
        ..raw
    };
    let form = SideLayout::of_packed(&packed, summed);
    let bytes = (form.packing.filter(|_| has_panels))
        .map_or(raw.dtype.bytes_for(raw.layout.elements), |packing| packing.bytes_for(columns));
    let mut memory = Memory::default();
    ensure!(
        memory.elements.try_reserve_exact(bytes.div_ceil(LINE)).is_ok(),
        Overflow,
        "the weights do not fit in memory"
    );
    memory.elements.resize(bytes.div_ceil(LINE), MaybeUninit::new(Line([0; LINE])));

    // Each dimension is a dim. One loop is summed, and the other numbers the columns.
    let others = (0..shape.len()).filter(|i| !order.contains(i)).collect();
    let loops = [&Vec::new(), &order, &others].map(|own| {
        Loop::over(
            own.iter().filter(|&&i| shape[i] != 1).map(|&i| DimId(i as u8)).collect(),
            &shape,
        )
    });
    let (nest, mut all_strides) = (
        Nest { lens: &shape, axes: &[], loops: &loops, tables: &[] },
        [Strides::still(raw.dtype); 3],
    );
    let mut readers =
        all_strides.iter_mut().zip(ArrayKind::all_of(&raw)).map(|(strides, &array)| {
            let spacing = strides.start(&raw, array);
            (0..shape.len()).for_each(|i| {
                strides.step_along(DimId(i as u8), spacing.strides[i], spacing.block(i))
            });
            // SAFETY: the array follows an array of the operand, which is alive.
            unsafe { Reader::new(cpu, &nest, &[0; MAX_RANK], strides, array.origin(&raw)) }
        });
    let (cols, depth, to) = (
        LoopRange::new(LoopId(2), 0, columns),
        LoopRange::new(LoopId(1), 0, depth),
        Buffer::new(&mut memory.elements),
    );
    match readers.next().filter(|_| columns != 0) {
        Some(elements) if has_panels => {
            packed.rarely_saturates = pack(
                &SideReaders::new(elements, [readers.next(), readers.next()], Some(&raw)),
                &form,
                cols,
                depth,
                to,
            )
        }
        Some(elements) => elements.fill(&[depth.pitch(columns), cols], to, raw.dtype, None),
        None => {}
    }
    packed.base = memory.elements.as_mut_ptr().cast();
    if !has_panels {
        order.iter().rev().fold(columns, |stride, &i| {
            numbers.strides[i] = stride as isize;
            stride * shape[i]
        });
        packed.layout = Layout::strided(shape, &numbers.strides, 0);
        let arrays = packed.quant.iter_mut().flat_map(|quant| &mut quant.arrays);
        let all =
            arrays.flat_map(|arrays| [Some(&mut arrays.scales), arrays.zeros.as_mut()]).flatten();
        for ((own, kept), dtype) in all.zip(&mut memory.parameters).zip([F32, Dtype::I32]) {
            // SAFETY: the operand is alive, and its form has been checked.
            *kept = unsafe { widened(cpu, *own) };
            *own = Parameters::even(kept.as_mut_ptr().cast(), dtype, kept.len());
        }
    }
    Ok((packed, memory))
}
