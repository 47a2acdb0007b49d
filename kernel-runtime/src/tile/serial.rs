//! What the serial function of a scan or a scatter reads and writes through: one element at a time.
//!
//! In its tile each row is a step and each column a lane. A pointer's step from chunk to chunk is then
//! the step from lane to lane.

use super::whole::{Integer, WholeCodec, Wholes};
use super::{Codable, Cursor, Plain, Pointer};
use crate::math::Work;
use crate::simd::{CHUNK, In, Out, Real, Simd};
use crate::types::{Dtype, Element};
use core::marker::PhantomData;

/// The lanes of a scan that take their steps in turn. An addition takes three or four cycles, and a step
/// of each lane about one.
pub const SERIAL_LANES: usize = 4;

/// The serial function of one variant, for each backend.
#[doc(hidden)]
#[macro_export]
macro_rules! __serial {
    ($function:ident $work:ty, $storages:tt) => {
        $crate::__with_vector_backends!(__serial @all $function $work, $storages)
    };
    ([$($name:ident $token:ty, $_tiles:ty;)*] @all $function:ident $work:ty, $storages:tt) => {
        [
            $crate::__serial!(@one scalar $crate::__private::Scalar, $function $work, $storages)
            $(, $crate::__serial!(@one $name $token, $function $work, $storages))*
        ]
    };
    (@one $name:ident $token:ty, $function:ident $work:ty, [$($storage:ty),*]) => {{
        $crate::__with_features! { $name
            unsafe fn $name(pointers: &[Pointer], tile: &Tile<'_>) {
                unsafe { $function::<$token, $work $(, $storage)*>(assume(), pointers, tile) }
            }
        }
        $name
    }};
}

/// An axis that a scatter's place is along.
#[derive(Clone, Copy)]
pub struct ScatteredAxis {
    pub(crate) len: usize,
    /// The elements from one position of the state to the next.
    pub(crate) stride: isize,
}

/// One lane of a pointer, at the present step. A 4-bit element is the low half of its byte.
pub struct Single<S: Simd, A: Codable> {
    s: S,
    data: Cursor,
    state: A::State<S>,
}

impl<S: Simd, A: Codable> Single<S, A> {
    const BYTES: usize = A::Element::DTYPE.bytes_for(1);

    /// The first step of a lane.
    ///
    /// # Safety
    /// The pointer must be of the storage `A`, with no arrays of parameters, and must outlive the result.
    #[inline(always)]
    pub unsafe fn open<const WRITE: bool>(s: S, pointer: &Pointer, lane: usize) -> Self {
        let mut data = pointer.data;
        data.advance(lane as isize);
        Self { s, data, state: A::open::<S, WRITE>(s, pointer, 0) }
    }

    /// Moves to the next step.
    #[inline(always)]
    pub fn next_step(&mut self) {
        self.data = self.data.in_row(1);
    }

    /// The bytes to a later lane.
    #[inline(always)]
    pub fn lanes(&self, count: usize) -> isize {
        self.data.chunk.wrapping_mul(count as isize)
    }

    /// The bytes of so many elements.
    #[inline(always)]
    pub fn elements(&self, count: isize) -> isize {
        count.wrapping_mul(Self::BYTES as isize)
    }

    /// Calls a codec on a chunk whose first element is the one at an offset.
    ///
    /// # Safety
    /// The offset must lead to an element of the tile, or to one that [`Places`] gave.
    #[inline(always)]
    unsafe fn decode<T>(&self, offset: isize, decode: impl FnOnce(In<A::Element>) -> T) -> T {
        let mut chunk = [0_u64; CHUNK];
        // SAFETY: the caller vouches for the element, and the chunk has room for any dtype.
        decode(unsafe {
            chunk
                .as_mut_ptr()
                .cast::<u8>()
                .copy_from_nonoverlapping(self.data.at.wrapping_offset(offset), Self::BYTES);
            In::new(chunk.as_ptr().cast())
        })
    }

    /// Calls a codec on a chunk whose first element then goes to an offset.
    ///
    /// # Safety
    /// The offset must lead to an element of the tile, or to one that [`Places`] gave.
    #[inline(always)]
    unsafe fn encode(&self, offset: isize, encode: impl FnOnce(Out<A::Element>)) {
        let mut chunk = [0_u64; CHUNK];
        // SAFETY: the caller vouches for the element, and the chunk has room for any dtype.
        unsafe {
            encode(Out::new(chunk.as_mut_ptr().cast()));
            self.data
                .at
                .wrapping_offset(offset)
                .copy_from_nonoverlapping(chunk.as_ptr().cast(), Self::BYTES);
        }
    }

    /// The element at an offset in bytes, in each lane.
    ///
    /// # Safety
    /// The offset must lead to an element of the tile, or to one that [`Places`] gave.
    #[inline(always)]
    pub unsafe fn read<W: Work>(&self, offset: isize) -> W::Vector<S> {
        if const { A::IS_PLAIN && A::Element::DTYPE as u8 == W::DTYPE as u8 } {
            // SAFETY: the caller vouches for the element.
            return unsafe { self.data.at.wrapping_offset(offset).cast::<W>().read_unaligned() }
                .splat(self.s);
        }
        // SAFETY: the contract is the same.
        let vector = unsafe {
            self.decode(
                offset,
                #[inline(always)]
                |chunk| A::load::<S, W>(self.s, chunk, &self.state, 0),
            )
        };
        vector.first().splat(self.s)
    }

    /// Writes the first lane there.
    ///
    /// # Safety
    /// The offset must lead to an element of the tile, or to one that [`Places`] gave.
    #[inline(always)]
    pub unsafe fn write<W: Work>(&self, offset: isize, value: W::Vector<S>) {
        if const { A::IS_PLAIN && A::Element::DTYPE as u8 == W::DTYPE as u8 } {
            // SAFETY: the caller vouches for the element.
            return unsafe {
                self.data.at.wrapping_offset(offset).cast::<W>().write_unaligned(value.first())
            };
        }
        // SAFETY: the contract is the same.
        unsafe {
            self.encode(
                offset,
                #[inline(always)]
                |chunk| A::store::<S, W>(self.s, chunk, &self.state, self.s.chunk(value)),
            )
        }
    }
}

impl<S: Simd, D: WholeCodec> Single<S, Plain<D>> {
    /// As [`read`](Self::read), for integer lanes.
    ///
    /// # Safety
    /// The offset must lead to an element of the tile, or to one that [`Places`] gave.
    #[inline(always)]
    pub unsafe fn read_whole<T: Integer>(&self, offset: isize) -> Wholes<S, T> {
        macro_rules! read {
            ($type:ty) => {
                // SAFETY: the caller vouches for the element.
                unsafe { self.data.at.wrapping_offset(offset).cast::<$type>().read_unaligned() }
            };
        }
        Wholes::splat(T::wrapped(match D::DTYPE {
            Dtype::I64 => read!(i64).into(),
            Dtype::I32 => read!(i32).into(),
            Dtype::U32 => read!(u32).into(),
            Dtype::I16 => read!(i16).into(),
            Dtype::U16 => read!(u16).into(),
            Dtype::I8 => read!(i8).into(),
            Dtype::I4 => (read!(i8) << 4 >> 4).into(),
            Dtype::U4 => (read!(u8) & 15).into(),
            Dtype::Bool => (read!(u8) != 0).into(),
            _ => read!(u8).into(),
        }))
    }

    /// As [`write`](Self::write), for a number that the dtype holds.
    ///
    /// # Safety
    /// The offset must lead to an element of the tile, or to one that [`Places`] gave.
    #[inline(always)]
    pub unsafe fn write_whole<T: Integer>(&self, offset: isize, value: Wholes<S, T>) {
        let whole = value.lane(0).widen();
        let at = self.data.at.wrapping_offset(offset);
        // SAFETY: the caller vouches for the element.
        unsafe {
            match (D::DTYPE, D::BITS) {
                (Dtype::Bool, _) => at.write((whole != 0).into()),
                (_, 64) => at.cast::<i64>().write_unaligned(whole as i64),
                (_, 32) => at.cast::<i32>().write_unaligned(whole as i32),
                (_, 16) => at.cast::<i16>().write_unaligned(whole as i16),
                _ => at.write(whole as u8),
            }
        }
    }
}

/// The places of a scatter's updates along one axis.
pub struct Places<T> {
    data: Cursor,
    axis: ScatteredAxis,
    lanes: PhantomData<T>,
}

impl<T: Integer> Places<T> {
    /// # Safety
    /// The pointer must be of `T`, and have the lane.
    #[inline(always)]
    pub unsafe fn open(pointer: &Pointer, axis: ScatteredAxis, lane: usize) -> Self {
        let mut data = pointer.data;
        data.advance(lane as isize);
        Self { data, axis, lanes: PhantomData }
    }

    /// The elements from the start of the state to the place of the next update, unless that is dropped.
    ///
    /// # Safety
    /// It may be called once for each row of the tile.
    #[inline(always)]
    pub unsafe fn next_offset(&mut self) -> Option<isize> {
        // SAFETY: the caller vouches for the element.
        let place = unsafe { self.data.at.cast::<T>().read_unaligned() }.widen() as u64;
        self.data = self.data.in_row(1);
        (place < self.axis.len as u64).then_some((place as isize).wrapping_mul(self.axis.stride))
    }
}
