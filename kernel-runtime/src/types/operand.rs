//! An operand without its type or its lifetime, and the rules that one must meet by itself.

use super::error::Name;
use super::layout::resolve_axis;
use super::{Dtype, Error, Format, Granularity, Layout, MAX_RANK, Scheme, Shape, Storage};
use core::fmt;

/// An operand, as every layer below the API sees it.
#[derive(Clone, Copy)]
pub struct Raw {
    pub(crate) base: *mut u8,
    pub(crate) dtype: Dtype,
    pub(crate) layout: Layout,
    pub(crate) quant: Option<Quant>,
    /// With one, the layout is dense and counts its elements, and the dtype is `u8`.
    pub(crate) format: Option<Format>,
    /// Whether another operand may cover the same memory. Otherwise Rust's borrows rule that out.
    pub(crate) may_alias: bool,
    /// Why the operand cannot be used, found where there was no way to return an error.
    pub(crate) flaw: Option<Flaw>,
    /// The dimensions that it is packed over. Then `base` leads to panels, which hold the arrays
    /// of `quant` too.
    pub(crate) packed: Option<Summed>,
    /// Whether packing found that its elements are floats, and all finite.
    pub(crate) is_known_finite: bool,
    /// Whether packing found bytes, of which few pairs could saturate a sum of two products in `i16`.
    pub(crate) rarely_saturates: bool,
}

/// Some dimensions in the order of a sum over them: one more than each, in a nibble.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Summed(u32);

impl Summed {
    #[cfg(feature = "alloc")]
    pub(crate) fn of(dimensions: impl DoubleEndedIterator<Item = usize>) -> Self {
        Self(dimensions.rev().fold(0, |rest, dimension| rest << 4 | (dimension as u32 + 1)))
    }

    pub(crate) fn dimensions(self) -> impl Iterator<Item = usize> + Clone {
        (0..MAX_RANK).map_while(move |place| (self.0 as usize >> (4 * place) & 15).checked_sub(1))
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Flaw {
    #[cfg_attr(not(feature = "ndarray-0_17"), allow(dead_code))]
    Shape,
    Parameters,
    QuantizedTwice,
}

#[derive(Clone, Copy)]
pub(crate) struct Quant {
    pub(crate) scheme: Scheme,
    pub(crate) ties_away: bool,
    /// Used where there are no `arrays`.
    pub(crate) scale: f32,
    /// Used where there is no array of zero points.
    pub(crate) zero: i32,
    pub(crate) arrays: Option<Arrays>,
}

/// The parameters of a tensor that is quantized per axis or in blocks.
#[derive(Clone, Copy)]
pub(crate) struct Arrays {
    pub(crate) axis: isize,
    /// `None` per axis.
    pub(crate) block: Option<usize>,
    pub(crate) scales: Parameters,
    pub(crate) zeros: Option<Parameters>,
}

/// Scales or zero points, in row-major order.
#[derive(Clone, Copy)]
pub(crate) struct Parameters {
    pub(crate) base: *mut u8,
    pub(crate) offset: isize,
    pub(crate) len: usize,
    pub(crate) dtype: Dtype,
    /// The step within a run of evenly spaced ones.
    pub(crate) step: isize,
    /// The count and the step of runs, of lists of those, and so on. An unused level has one.
    pub(crate) outer: [(u32, i32); 3],
}

impl Parameters {
    pub(crate) fn even(base: *mut u8, dtype: Dtype, len: usize) -> Self {
        Self { base, offset: 0, len, dtype, step: 1, outer: [(1, 0); 3] }
    }

    /// The elements of a layout, unless its strides take too many levels.
    pub(crate) fn of(base: *mut u8, dtype: Dtype, layout: &Layout) -> Option<Self> {
        let mut own = Self { offset: layout.offset, ..Self::even(base, dtype, layout.elements) };
        let mut long = layout
            .shape
            .iter()
            .zip(layout.strides)
            .rev()
            .filter(|&(&len, _)| len > 1 && !layout.is_dense)
            .peekable();
        for level in 0_usize.. {
            let Some((&(mut len), step)) = long.next() else { break };
            while let Some((more, _)) =
                long.next_if(|&(_, outer)| Some(outer) == step.checked_mul(len as isize))
            {
                len *= more;
            }
            match level.checked_sub(1) {
                None => own.step = step,
                Some(level) => {
                    *own.outer.get_mut(level)? = (len.try_into().ok()?, step.try_into().ok()?)
                }
            }
        }
        Some(own)
    }

    pub(crate) fn is_even(&self) -> bool {
        self.outer[0].0 == 1
    }

    /// The offsets from the lowest to past the highest. There must be at least one.
    pub(crate) fn span(&self) -> core::ops::Range<isize> {
        let [a, b, c] = self.outer;
        let lens = [self.run(), a.0 as usize, b.0 as usize, c.0 as usize];
        super::layout::span(
            self.offset,
            &lens,
            &[self.step, a.1 as isize, b.1 as isize, c.1 as isize],
        )
    }

    /// The length of a run.
    #[inline]
    pub(crate) fn run(&self) -> usize {
        if self.is_even() {
            self.len
        } else {
            self.outer.iter().fold(self.len, |len, level| len / level.0 as usize)
        }
    }

    #[inline]
    pub(crate) fn offset_of(&self, number: usize) -> isize {
        if self.is_even() {
            return self.offset + number as isize * self.step;
        }
        let first = (self.offset + (number % self.run()) as isize * self.step, number / self.run());
        self.outer
            .iter()
            .fold(first, |(offset, rest), &(len, step)| {
                (offset + (rest % len as usize) as isize * step as isize, rest / len as usize)
            })
            .0
    }

    /// Their layout as a tensor of the shape that a dense one has, and the step that it counts.
    #[inline]
    pub(crate) fn laid_out(&self, dense: Layout) -> Option<(Layout, isize)> {
        if self.is_even() {
            return Some((dense, self.step));
        }
        let [a, b, c] = self.outer;
        let shape = Shape::new(&[c.0 as usize, b.0 as usize, a.0 as usize, self.run()]).ok()?;
        Some((
            Layout::strided(shape, &[c.1 as isize, b.1 as isize, a.1 as isize, self.step], 0)
                .reshape(dense.shape)?,
            1,
        ))
    }
}

/// How the parameters of a tensor follow its dimensions.
pub(crate) struct Sharing {
    /// The parameters as a dense tensor of the same rank, of length 1 where they do not vary.
    pub(crate) layout: Layout,
    pub(crate) dimension: usize,
    /// The positions along `dimension` that share a parameter.
    pub(crate) block: usize,
}

impl Arrays {
    pub(crate) fn sharing(&self, shape: &[usize]) -> Result<Sharing, Error> {
        let (dimension, block) = (resolve_axis(self.axis, shape.len())?, self.block.unwrap_or(1));
        ensure!(block != 0, Quantization, "a block cannot be empty");
        let others = if self.block.is_some() { shape } else { &[] };
        let mut lens: [_; MAX_RANK] = core::array::from_fn(|i| others.get(i).copied().unwrap_or(1));
        lens[dimension] = shape[dimension].div_ceil(block);
        Ok(Sharing { layout: Layout::dense(Shape::new(&lens[..shape.len()])?), dimension, block })
    }

    /// Checks the counts and the dtypes.
    fn check(&self, shape: &[usize]) -> Result<(), Error> {
        let (dense, scales) = (self.sharing(shape)?.layout, self.scales);
        let counted = |own: &Parameters, what: Name| {
            let (given, count) = (own.len, dense.elements);
            ensure!(
                given == count,
                Quantization,
                "there are {} {}, but must be {}",
                given,
                what,
                count
            );
            ensure!(
                own.laid_out(dense).is_some(),
                Quantization,
                "{} must be evenly spaced along each axis of the codes",
                what
            );
            Ok(())
        };
        counted(&scales, &"scales")?;
        let is_scale = matches!(scales.dtype, Dtype::F32 | Dtype::F16 | Dtype::Bf16 | Dtype::E8M0);
        ensure!(is_scale, Quantization, "scales are f32, f16, bf16 or e8m0, not {}", scales.dtype);
        let Some(zeros @ Parameters { dtype, .. }) = self.zeros else { return Ok(()) };
        counted(&zeros, &"zero points")?;
        ensure!(
            dtype.int_range().is_some(),
            Quantization,
            "zero points are integers that fit i32, not {}",
            dtype
        );
        Ok(())
    }
}

impl Quant {
    #[inline]
    pub(crate) fn granularity(&self) -> Granularity {
        match &self.arrays {
            None => Granularity::PerTensor,
            Some(Arrays { block: None, .. }) => Granularity::PerAxis,
            Some(_) => Granularity::Blocked,
        }
    }
}

impl Raw {
    #[inline]
    pub(crate) fn new(base: *mut u8, dtype: Dtype, layout: Layout) -> Self {
        Self {
            base,
            dtype,
            layout,
            quant: None,
            format: None,
            may_alias: false,
            is_known_finite: false,
            rarely_saturates: false,
            flaw: None,
            packed: None,
        }
    }

    #[inline]
    pub(crate) fn storage(&self) -> Storage {
        match &self.quant {
            None => self.format.map_or(Storage::plain(self.dtype), Storage::blocks),
            Some(quant) => Storage::quantized(quant.scheme, self.dtype, quant.granularity()),
        }
    }

    #[inline]
    pub(crate) fn arrays(&self) -> Option<&Arrays> {
        self.quant.as_ref()?.arrays.as_ref()
    }

    /// Whether it was given zero points. A variant for `affine` takes `symmetric` operands too.
    #[inline]
    pub(crate) fn is_affine(&self) -> bool {
        self.quant.as_ref().is_some_and(|quant| quant.scheme == Scheme::Affine)
    }

    /// Whether it is signed bytes whose zero points are 0 in every call, as those of most weights are.
    #[inline]
    pub(crate) fn has_centered_bytes(&self) -> bool {
        let is_packed_without_zeros = self.packed.is_some()
            && self.shared_parameters().1 == 0
            && self.arrays().is_none_or(|arrays| arrays.zeros.is_none());
        self.dtype == Dtype::I8
            && self.format.is_none()
            && (!self.is_affine() || is_packed_without_zeros)
    }

    /// The scale and the zero point where there are no arrays.
    #[inline]
    pub(crate) fn shared_parameters(&self) -> (f32, i32) {
        self.quant.as_ref().map_or((1.0, 0), |quant| (quant.scale, quant.zero))
    }

    /// The elements as one row, if they are dense, of this shape, and stored as `storage` with no arrays.
    ///
    /// It borrows no field, so that an operand that was just made can stay in registers.
    #[inline(always)]
    pub(crate) fn row(&self, shape: &Shape, storage: Storage) -> Option<Dense<'static>> {
        let (dtype, Layout { offset, elements, is_dense, .. }) = (self.dtype, self.layout);
        let plain = Dense {
            may_alias: self.may_alias,
            ..Dense::new(self.address(offset), dtype, elements, None)
        };
        let (row, own) = match self.quant {
            None => (plain, Storage::plain(dtype)),
            Some(Quant { arrays: Some(_), .. }) => return None,
            Some(Quant { scheme, scale, zero, ties_away, .. }) => (
                Dense { scale, zero, ties_away, is_quantized: true, ..plain },
                Storage::quantized(scheme, dtype, Granularity::PerTensor),
            ),
        };
        let is_plain = self.flaw.is_none() & self.packed.is_none() & self.format.is_none();
        let is_row = is_dense & (dtype.bits() > 4 || offset % 2 == 0) & self.layout.shape.is(shape);
        if is_plain & is_row & storage.accepts(own) { Some(row) } else { None }
    }

    /// The dtype of what a reader finds in it.
    #[inline]
    pub(crate) fn dtype_read(&self) -> Dtype {
        if self.format.is_some() { Dtype::F32 } else { self.dtype }
    }

    /// Whether a `dot` can sum it exactly.
    pub(crate) fn is_integer(&self) -> bool {
        self.format.map_or(self.dtype.int_range().is_some(), Format::is_integer)
    }

    /// The bytes that it takes if it is dense.
    pub(crate) fn bytes(&self) -> usize {
        self.format.map_or(self.dtype.bytes_for(self.layout.elements), |format| {
            format.bytes_for(self.layout.elements)
        })
    }

    /// The dimension that the blocks of a format run along. View logic may put some of length 1 after it.
    pub(crate) fn blocked_dimension(&self) -> Option<usize> {
        self.layout.shape.iter().rposition(|&len| len != 1).or(self
            .layout
            .shape
            .len()
            .checked_sub(1))
    }

    /// Checks that a dimension is whole blocks of any format.
    pub(crate) fn check_blocks(&self, dimension: Option<usize>) -> Result<(), Error> {
        let Some(format) = self.format else { return Ok(()) };
        let len = dimension.map_or(1, |dimension| self.layout.shape[dimension]);
        ensure!(
            len.is_multiple_of(format.block_len()),
            Shape,
            "a row of {} elements is not whole blocks of {}, which have {}",
            len,
            &format.0.name,
            format.block_len()
        );
        ensure!(self.layout.is_dense, Layout, "blocks must be row-major");
        Ok(())
    }

    /// The byte that holds the element at `offset`.
    #[inline(always)]
    pub(crate) fn address(&self, offset: isize) -> *mut u8 {
        self.base.wrapping_offset(self.dtype.byte_of(offset))
    }

    /// Checks all that does not depend on the values of the parameters, or on other operands.
    #[inline]
    pub(crate) fn check_form(&self) -> Result<(), Error> {
        match self.flaw {
            None if self.format.is_some() => self.check_blocks(self.blocked_dimension()),
            None => self.arrays().map_or(Ok(()), |arrays| arrays.check(&self.layout.shape)),
            Some(Flaw::Shape) => Err(error!(
                Shape,
                "an ndarray must have at most {} axes, and elements of whole bytes", MAX_RANK
            )),
            Some(Flaw::Parameters) => {
                Err(error!(Quantization, "scales and zero points must be plain and evenly spaced"))
            }
            Some(Flaw::QuantizedTwice) => {
                Err(error!(Quantization, "the codes are already quantized or packed"))
            }
        }
    }

    /// Whether a plan for one of the two serves the other: only addresses and values differ.
    #[cfg(feature = "alloc")]
    #[inline]
    pub(crate) fn has_form_of(&self, other: &Self) -> bool {
        let is_odd = |dtype: Dtype, offset: isize| dtype.bits() == 4 && offset % 2 != 0;
        let form = |p: &Parameters| (p.dtype, p.len, p.step, p.outer, is_odd(p.dtype, p.offset));
        let arrays = |raw: &Self| {
            raw.arrays().map(|a| (a.axis, a.block, form(&a.scales), a.zeros.as_ref().map(form)))
        };
        let (own, others) = (&self.layout, &other.layout);
        (self.dtype, self.format, self.packed, self.quant.is_some(), self.flaw.is_some())
            == (
                other.dtype,
                other.format,
                other.packed,
                other.quant.is_some(),
                other.flaw.is_some(),
            )
            && own.shape == others.shape
            && (own.is_dense && others.is_dense || own.strides == others.strides)
            && is_odd(self.dtype, own.offset) == is_odd(other.dtype, others.offset)
            && arrays(self) == arrays(other)
    }
}

impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.storage(), self.layout.shape)
    }
}

/// A dense operand that starts on a byte, and is plain or quantized per tensor.
#[derive(Clone, Copy)]
pub struct Dense<'a> {
    pub(crate) at: *mut u8,
    pub(crate) elements: usize,
    /// `None` for one axis.
    shape: Option<&'a [usize]>,
    pub(crate) scale: f32,
    pub(crate) zero: i32,
    pub(crate) dtype: Dtype,
    pub(crate) ties_away: bool,
    pub(crate) may_alias: bool,
    is_quantized: bool,
}

impl<'a> Dense<'a> {
    #[inline(always)]
    pub(crate) fn new(
        at: *mut u8,
        dtype: Dtype,
        elements: usize,
        shape: Option<&'a [usize]>,
    ) -> Self {
        let shape = shape.filter(|shape| shape.len() != 1);
        Self {
            at,
            elements,
            shape,
            scale: 1.0,
            zero: 0,
            dtype,
            ties_away: false,
            may_alias: false,
            is_quantized: false,
        }
    }

    #[inline]
    pub(crate) fn of(
        base: *mut u8,
        dtype: Dtype,
        layout: &'a Layout,
        may_alias: bool,
    ) -> Option<Self> {
        let at = base.wrapping_offset(dtype.byte_of(layout.offset));
        let suits = layout.is_dense && (dtype.bits() > 4 || layout.offset % 2 == 0);
        suits.then(|| Self {
            may_alias,
            ..Self::new(at, dtype, layout.elements, Some(&layout.shape))
        })
    }

    #[inline]
    pub(crate) fn quantized(self, quant: &Quant) -> Option<Self> {
        let Quant { scale, zero, ties_away, .. } = *quant;
        let suits = quant.arrays.is_none() && !self.is_quantized;
        suits.then_some(Self { scale, zero, ties_away, is_quantized: true, ..self })
    }

    #[inline(always)]
    pub(crate) fn has_usable_parameters(&self, is_output: bool) -> bool {
        !self.is_quantized
            || (!is_output || is_usable(self.scale)) && is_zero_point(self.dtype, self.zero)
    }

    #[inline(always)]
    pub(crate) fn has_shape_of(&self, other: &Self) -> bool {
        match (self.shape, other.shape) {
            (None, None) => self.elements == other.elements,
            (Some(a), Some(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b),
            _ => false,
        }
    }
}

/// Whether an output can have this scale: it is finite, and not zero.
#[inline]
pub(crate) fn is_usable(scale: f32) -> bool {
    (scale.to_bits() << 1).wrapping_sub(1) < (f32::INFINITY.to_bits() << 1) - 1
}

/// Whether codes of `dtype` can have this zero point.
#[inline]
pub(crate) fn is_zero_point(dtype: Dtype, zero: i32) -> bool {
    let (low, high) = dtype.int_range().unwrap_or((0, 0));
    (low <= zero) & (zero <= high)
}
