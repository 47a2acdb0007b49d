//! Evenly spaced elements of an operand, which can be read safely.

use super::{Dtype, Raw};
use core::marker::PhantomData;
use core::ops::Range;

/// At least one element, each of whole bytes, and all alive for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    first: *const u8,
    /// The elements from each to the next.
    stride: isize,
    len: usize,
    dtype: Dtype,
    operand: PhantomData<&'a Raw>,
}

/// Some lines that are evenly spaced, one for each position of an axis that is picked.
#[derive(Clone, Copy)]
pub(crate) struct Table<'a> {
    pub(crate) first: Line<'a>,
    /// The elements from each line to the next.
    pitch: isize,
    lines: usize,
}

impl<'a> Table<'a> {
    /// A table of just one line.
    pub(crate) fn of(first: Line<'a>) -> Self {
        Self { first, pitch: 0, lines: 1 }
    }

    /// # Safety
    /// So many `lines` that are evenly spaced from `first` to `last` must each be elements of one operand.
    pub(crate) unsafe fn new(first: Line<'a>, last: Line<'a>, lines: usize) -> Self {
        let bytes = last.first.addr().wrapping_sub(first.first.addr()) as isize;
        let pitch = bytes / first.dtype.byte_of(1) / (lines as isize - 1).max(1);
        Self { first, pitch, lines }
    }

    /// An element of one of the lines, which must be of integers or of `f32`.
    #[inline]
    pub(crate) fn get(&self, line: usize, element: usize) -> f64 {
        let Line { first, stride, len, dtype, .. } = self.first;
        assert!(line < self.lines && element < len);
        let at = first
            .wrapping_offset(dtype.byte_of(line as isize * self.pitch + element as isize * stride));
        // SAFETY: the table has this element.
        unsafe {
            match dtype {
                Dtype::F32 => at.cast::<f32>().read_unaligned().into(),
                _ => read_whole(dtype, at) as f64,
            }
        }
    }
}

/// A type of which any bits are a value.
pub(crate) trait Number: Copy {}

macro_rules! numbers {
    ($($type:ty)*) => {$(impl Number for $type {})*};
}
numbers!(u8 i8 u16 i16 u32 i32 i64 f32);

impl<'a> Line<'a> {
    /// The `len` elements from offset `first` on, unless there are none or they are nibbles.
    ///
    /// # Safety
    /// The offsets must be those of elements of the operand, which must be alive and not be packed.
    pub(crate) unsafe fn new(
        raw: &'a Raw,
        first: isize,
        stride: isize,
        len: usize,
    ) -> Option<Self> {
        let line =
            Self { first: raw.address(first), stride, len, dtype: raw.dtype, operand: PhantomData };
        (raw.dtype.bits() >= 8 && len != 0).then_some(line)
    }

    /// Visits lines that together cover an operand. It visits none if the elements are nibbles.
    ///
    /// # Safety
    /// The operand must be alive, and not be packed.
    pub(crate) unsafe fn each_of(raw: &'a Raw, visit: &mut dyn FnMut(Self)) {
        let layout = &raw.layout;
        // SAFETY: it is given only the offsets of elements.
        let mut line =
            |first, stride, len| unsafe { Self::new(raw, first, stride, len) }.map(&mut *visit);
        if layout.elements == 0 {
            return;
        }
        // Elements with no gaps between them are one line, in whatever order the axes lie.
        if layout.is_nested() && layout.span().len() == layout.elements {
            line(layout.span().start, 1, layout.elements);
            return;
        }
        // A dimension that is broadcast has no further elements.
        let dimensions =
            layout.shape.iter().copied().zip(layout.strides).filter(|&(_, stride)| stride != 0);
        let mut outer: arrayvec::ArrayVec<_, { super::MAX_RANK }> = dimensions.collect();
        let longest = (0..outer.len()).max_by_key(|&place| outer[place].0);
        let (len, stride) = longest.map_or((1, 0), |place| outer.remove(place));
        for mut number in 0..outer.iter().map(|&(len, _)| len).product::<usize>() {
            let first = outer.iter().rev().fold(layout.offset, |offset, &(len, stride)| {
                let position = number % len;
                number /= len;
                offset + position as isize * stride
            });
            line(first, stride, len);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Whether all of its elements are the same one.
    pub(crate) fn is_uniform(&self) -> bool {
        self.stride == 0
    }

    pub(crate) fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Visits a range of the elements, each with its number within that range. `T` must be of their
    /// size.
    #[inline(always)]
    pub(crate) fn each<T: Number>(&self, range: Range<usize>, mut visit: impl FnMut(usize, T)) {
        assert!(range.end <= self.len && size_of::<T>() * 8 == self.dtype.bits());
        let first = self.first.cast::<T>().wrapping_offset(range.start as isize * self.stride);
        // SAFETY: the line has each element of the range.
        let read = |offset: isize| unsafe { first.offset(offset).read_unaligned() };
        // The dense loop is apart from the other so that it vectorizes.
        match self.stride {
            1 => (0..range.len()).for_each(
                #[inline(always)]
                |i| visit(i, read(i as isize)),
            ),
            stride => {
                // This loop is rare, and is not worth the code that unrolling it would take.
                let mut i = 0;
                while i < range.len() {
                    visit(i, read(i as isize * stride));
                    i = core::hint::black_box(i + 1);
                }
            }
        }
    }

    /// Its elements as a slice, if they are dense, aligned and of the size of `T`.
    pub(crate) fn as_slice<T: Number>(&self) -> Option<&'a [T]> {
        let first = self.first.cast::<T>();
        let is_slice =
            self.stride == 1 && first.is_aligned() && size_of::<T>() * 8 == self.dtype.bits();
        // SAFETY: the elements are alive for `'a`, and a call writes no input that it takes
        // positions from.
        is_slice.then(|| unsafe { core::slice::from_raw_parts(first, self.len) })
    }
}

impl Raw {
    /// Whether the operand has floats of a dtype that `dot` takes, and all of them are finite.
    ///
    /// # Safety
    /// Its elements must be alive.
    pub(crate) unsafe fn has_only_finite_elements(&self) -> bool {
        // An infinity or a NaN has all of these bits set.
        let exponent_bits = match self.dtype {
            _ if self.is_known_finite || self.packed.is_some() => return self.is_known_finite,
            Dtype::F32 => f32::INFINITY.to_bits(),
            Dtype::F16 => half::f16::INFINITY.to_bits().into(),
            Dtype::Bf16 => half::bf16::INFINITY.to_bits().into(),
            _ => return false,
        };
        // Without an early exit, these loops vectorize.
        let mut is_finite = true;
        let mut check = |bits: u32| is_finite &= bits & exponent_bits != exponent_bits;
        let visit = &mut |line: Line<'_>| match line.dtype {
            Dtype::F32 => line.each::<u32>(0..line.len, |_, bits| check(bits)),
            _ => line.each::<u16>(0..line.len, |_, bits| check(bits.into())),
        };
        // SAFETY: the caller vouches for the elements.
        unsafe { Line::each_of(self, visit) };
        is_finite
    }
}

/// Reads an element of an integer dtype of 8 bits or more.
///
/// # Safety
/// It must be readable and initialized.
#[inline(always)]
pub(crate) unsafe fn read_whole(dtype: Dtype, at: *const u8) -> i64 {
    // SAFETY: the caller vouches for the element.
    unsafe {
        match dtype {
            Dtype::I64 => at.cast::<i64>().read_unaligned(),
            Dtype::I32 => at.cast::<i32>().read_unaligned().into(),
            Dtype::U32 => at.cast::<u32>().read_unaligned().into(),
            Dtype::I16 => at.cast::<i16>().read_unaligned().into(),
            Dtype::U16 => at.cast::<u16>().read_unaligned().into(),
            Dtype::I8 => at.cast::<i8>().read().into(),
            _ => at.read().into(),
        }
    }
}
