//! Weights that are put in panels once, for many calls.

use super::operand::Readable;
use crate::dot::packing::{column_numbers, pack};
use crate::dot::{Factor, Form, Variation};
use crate::exec::{check_parameters, common_zero_point};
use crate::read::nest::{Along, Array, DimId, Few, Loop, LoopId, Nest, Walk};
use crate::read::{Reader, Stretch};
use crate::words::layout::resolve_axis;
use crate::words::scratch::{Buffer, LINE};
use crate::words::{Cpu, Layout, Raw};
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
    /// Its address is that of `memory`.
    raw: Raw,
    memory: Vec<MaybeUninit<Line>>,
    storage: PhantomData<fn() -> S>,
}

// SAFETY: the one pointer that is followed leads into `memory`, which never changes once it is filled.
unsafe impl<S> Send for Packed<S> {}
// SAFETY: as above.
unsafe impl<S> Sync for Packed<S> {}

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
        let (raw, memory) = unsafe { packed(weights.__raw(), axis)? };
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
        self.memory.len() * LINE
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
unsafe fn packed(mut raw: Raw, axis: isize) -> Result<(Raw, Vec<MaybeUninit<Line>>), Error> {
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
    if let Some(quant) = &mut raw.quant && let Some(arrays) = &mut quant.arrays
        // SAFETY: as above.
        && let Some(zero) = arrays.zeros.and_then(|zeros| unsafe { common_zero_point(cpu, zeros) })
    {
        (quant.zero, arrays.zeros) = (zero, None);
    }
    let summed = resolve_axis(axis, shape.len())?;
    let mut packed =
        Raw { layout: Layout::dense(shape), may_alias: false, packed: Some(summed as u8), ..raw };
    let form = Form::of(&packed, Variation::of(&raw, summed)?, shape[summed]);
    let columns = if shape[summed] == 0 { 0 } else { column_numbers(&shape, summed).elements };
    let lines = form.packing.map_or(0, |packing| packing.bytes_for(columns)).div_ceil(LINE);
    let mut memory = Vec::new();
    ensure!(memory.try_reserve_exact(lines).is_ok(), Overflow, "the weights do not fit in memory");
    memory.resize(lines, MaybeUninit::new(Line([0; LINE])));

    // Each dimension is a dim. One loop is summed, and the other numbers the columns.
    let mut dims = [Few::default(); 3];
    (0..shape.len())
        .filter(|&i| shape[i] != 1)
        .for_each(|i| dims[1 + usize::from(i != summed)].push(DimId(i as u8)));
    let loops = dims.map(|dims| Loop::over(dims, &shape));
    let (nest, mut walks) = (Nest { lens: &shape, loops: &loops }, [Walk::still(raw.dtype); 3]);
    let mut readers = walks.iter_mut().zip(Array::all_of(&raw)).map(|(walk, &array)| {
        walk.follow(&raw, array, |i| Along { offset: 0, slope: 1, dim: Some(DimId(i as u8)) });
        // SAFETY: the walk follows an array of the operand, which is alive.
        unsafe { Reader::new(cpu, nest, &[0; MAX_RANK], walk, array.origin(&raw)) }
    });
    if let Some(elements) = readers.next() {
        let factor = Factor { elements, scales: readers.next(), zeros: readers.next(), raw: &raw };
        pack(
            &factor,
            &form,
            Stretch::new(LoopId(2), 0, columns),
            Stretch::new(LoopId(1), 0, shape[summed]),
            Buffer::new(&mut memory),
        );
    }
    packed.base = memory.as_mut_ptr().cast();
    Ok((packed, memory))
}
