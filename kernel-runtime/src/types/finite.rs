//! Finds whether an operand holds an infinity or a NaN.

use super::{Dtype, Raw};

impl Raw {
    /// Whether it has floats that a `dot` takes, and all of them are finite.
    ///
    /// # Safety
    /// Its elements must be alive.
    pub(crate) unsafe fn has_only_finite_elements(&self) -> bool {
        if self.is_known_finite || self.packed.is_some() || self.format.is_some() {
            return self.is_known_finite;
        }
        // SAFETY: the caller vouches for the elements, which have the size that is read.
        unsafe {
            match self.dtype {
                Dtype::F32 => self.has_no_element_with::<u32>(f32::INFINITY.to_bits()),
                Dtype::F16 => self.has_no_element_with::<u16>(half::f16::INFINITY.to_bits().into()),
                Dtype::Bf16 => {
                    self.has_no_element_with::<u16>(half::bf16::INFINITY.to_bits().into())
                }
                _ => false,
            }
        }
    }

    /// Whether no element has all the bits of a mask.
    ///
    /// # Safety
    /// Its elements must be alive, and of the size of `T`.
    unsafe fn has_no_element_with<T: Copy + Into<u32>>(&self, mask: u32) -> bool {
        let layout = &self.layout;
        // SAFETY: it is given only the offsets of elements.
        let lacks_bits = |offset: isize| unsafe {
            self.base.cast::<T>().offset(offset).read_unaligned().into() & mask != mask
        };
        if layout.elements != 0 && layout.is_nested() && layout.span().len() == layout.elements {
            // Without an early exit, this vectorizes.
            return layout.span().fold(true, |all, offset| all & lacks_bits(offset));
        }
        (0..layout.elements).all(|mut number| {
            let dimensions = layout.shape.iter().zip(layout.strides).rev();
            lacks_bits(dimensions.fold(layout.offset, |offset, (&len, stride)| {
                let position = number % len;
                number /= len;
                offset + position as isize * stride
            }))
        })
    }
}
