//! What the *serial function* of a scan or a scatter reads and writes through.
//!
//! In its tile each row is a step and each column a lane. A pointer's step from chunk to chunk is then
//! the step from lane to lane. The function takes neighbouring lanes a chunk or a register at a time, and any
//! others one at a time. A lone number is in all the lanes of a register, so that it has the same bits.

use super::whole::{Integer, WholeCodec, Wholes};
use super::{Codable, Cursor, Plain, Pointer};
use crate::math::Work;
use crate::simd::{BACKENDS, CHUNK, In, Out, Real, Simd};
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
    ([$($name:ident $_routines:ty, $token:ty;)*] @all $function:ident $work:ty, $storages:tt) => {
        [
            $crate::__serial!(@one scalar $crate::__private::Scalar, $function $work, $storages)
            $(, $crate::__serial!(@one $name $token, $function $work, $storages))*
        ]
    };
    (@one $name:ident $token:ty, $function:ident $work:ty, [$($storage:ty),*]) => {{
        $crate::__with_features! { $name
            unsafe fn $name(pointers: &[Pointer], tile: &SerialTile<'_>) {
                unsafe { $function::<$token, $work $(, $storage)*>(assume(), pointers, tile) }
            }
        }
        $name
    }};
}

/// A serial function for each backend. Its pointers must cover the tile, and be of its storages.
pub type SerialFns = [unsafe fn(pointers: &[Pointer], tile: &SerialTile<'_>); BACKENDS];

/// The extent of one call of a serial function, and what all of it shares.
#[derive(Clone, Copy)]
pub struct SerialTile<'a> {
    /// The steps, which run in order.
    pub rows: usize,
    /// The lanes.
    pub cols: usize,
    /// How those lie.
    pub lanes: LaneLayout,
    /// The attributes, and then the lengths that the step measures.
    pub numbers: &'a [f64],
    /// For a scatter, the axis of each place.
    pub scattered: &'a [ScatteredAxis],
    /// For a scan with a readout, the length of the axis that it sums over.
    pub summed_len: usize,
    /// For each pointer of such a scan, the bytes from one position of that axis to the next.
    pub summed_strides: &'a [isize],
}

impl SerialTile<'_> {
    /// Number `i` in each lane.
    #[inline(always)]
    pub fn number<S: Simd, W: Work>(&self, s: S, i: usize) -> W::Vector<S> {
        W::constant(s, self.numbers[i] as f32, self.numbers[i])
    }
}

/// An axis that a scatter's place is along.
#[derive(Clone, Copy)]
pub struct ScatteredAxis {
    pub(crate) len: usize,
    /// The elements from one position of the state to the next.
    pub(crate) stride: isize,
}

/// How the lanes of a serial function's tile lie in its streams.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LaneLayout {
    /// Any distance apart.
    Strided,
    /// In each stream they are neighbours, or else they all share one element.
    Dense,
    /// A scatter has one lane. Its state is one dense line, and its places are another, as in a histogram.
    Flat,
}

impl Pointer {
    /// Whether all the lanes of a serial function share one element.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.data.chunk == 0
    }
}

/// Some lanes of a pointer, at the present step: a vector of them, or else one. A 4-bit element is the low
/// half of its byte, and is never in a vector.
pub struct LaneGroup<S: Simd, A: Codable, const IS_VECTOR: bool> {
    s: S,
    data: Cursor,
    /// Whether each lane has an element of its own.
    has_own_elements: bool,
    state: A::State<S>,
}

impl<S: Simd, A: Codable, const IS_VECTOR: bool> LaneGroup<S, A, IS_VECTOR> {
    const ELEMENT_BYTES: usize = A::Element::DTYPE.bytes_for(1);
    const BYTES: usize = if IS_VECTOR { S::LANES } else { 1 } * Self::ELEMENT_BYTES;

    /// The first step of the group that starts at a lane. `is_shared` is given if the compiler knows it, and then
    /// saves a test at each read.
    ///
    /// # Safety
    /// The pointer must be of the storage `A`, with no arrays of parameters, and must outlive the result. A vector
    /// needs [dense](LaneLayout::Dense) lanes, and any `is_shared` must be what the [pointer says](Pointer::is_shared).
    #[inline(always)]
    pub unsafe fn open<const WRITE: bool>(
        s: S,
        pointer: &Pointer,
        lane: usize,
        is_shared: Option<bool>,
    ) -> Self {
        let (mut data, has_own_elements) =
            (pointer.data, IS_VECTOR && !is_shared.unwrap_or(pointer.is_shared()));
        if IS_VECTOR {
            data.chunk = if has_own_elements { Self::ELEMENT_BYTES as isize } else { 0 };
        }
        data.advance(lane as isize);
        Self { s, data, has_own_elements, state: A::open::<S, WRITE>(s, pointer, 0) }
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
        count.wrapping_mul(Self::ELEMENT_BYTES as isize)
    }

    /// Calls a codec on a chunk that starts with the `bytes` at an offset.
    ///
    /// # Safety
    /// They must be those of a group of the tile, or of one that [`Places`] gave.
    #[inline(always)]
    unsafe fn decode<T>(
        &self,
        offset: isize,
        bytes: usize,
        decode: impl FnOnce(In<A::Element>) -> T,
    ) -> T {
        let mut chunk = [0_u64; CHUNK];
        // SAFETY: the caller vouches for the elements, and the chunk has room for any dtype.
        decode(unsafe {
            chunk
                .as_mut_ptr()
                .cast::<u8>()
                .copy_from_nonoverlapping(self.data.at.wrapping_offset(offset), bytes);
            In::new(chunk.as_ptr().cast())
        })
    }

    /// Calls a codec on a chunk whose first elements then go to an offset.
    ///
    /// # Safety
    /// The offset must lead to a group of the tile, or to one that [`Places`] gave.
    #[inline(always)]
    unsafe fn encode(&self, offset: isize, encode: impl FnOnce(Out<A::Element>)) {
        let mut chunk = [0_u64; CHUNK];
        // SAFETY: the caller vouches for the elements, and the chunk has room for any dtype.
        unsafe {
            encode(Out::new(chunk.as_mut_ptr().cast()));
            self.data
                .at
                .wrapping_offset(offset)
                .copy_from_nonoverlapping(chunk.as_ptr().cast(), Self::BYTES);
        }
    }

    /// The group at an offset in bytes.
    ///
    /// # Safety
    /// The offset must lead to a group of the tile, or to one that [`Places`] gave.
    #[inline(always)]
    pub unsafe fn read<W: Work>(&self, offset: isize) -> W::Vector<S> {
        let at = self.data.at.wrapping_offset(offset);
        // SAFETY: the caller vouches for the elements.
        unsafe {
            match (
                const { A::IS_PLAIN && A::Element::DTYPE as u8 == W::DTYPE as u8 },
                self.has_own_elements,
            ) {
                (true, true) => at.cast::<W::Vector<S>>().read_unaligned(),
                (true, false) => at.cast::<W>().read_unaligned().splat(self.s),
                (false, true) => self.decode(
                    offset,
                    Self::BYTES,
                    #[inline(always)]
                    |chunk| A::load::<S, W>(self.s, chunk, &self.state, 0),
                ),
                (false, false) => self
                    .decode(
                        offset,
                        Self::ELEMENT_BYTES,
                        #[inline(always)]
                        |chunk| A::load::<S, W>(self.s, chunk, &self.state, 0),
                    )
                    .first()
                    .splat(self.s),
            }
        }
    }

    /// Writes the group there.
    ///
    /// # Safety
    /// As for [`read`](Self::read), with a group that was opened for writing. The lanes of a vector must not
    /// be [shared](Pointer::is_shared).
    #[inline(always)]
    pub unsafe fn write<W: Work>(&self, offset: isize, value: W::Vector<S>) {
        let at = self.data.at.wrapping_offset(offset);
        // SAFETY: the caller vouches for the elements.
        unsafe {
            match (const { A::IS_PLAIN && A::Element::DTYPE as u8 == W::DTYPE as u8 }, IS_VECTOR) {
                (true, true) => at.cast::<W::Vector<S>>().write_unaligned(value),
                (true, false) => at.cast::<W>().write_unaligned(value.first()),
                (false, _) => self.encode(
                    offset,
                    #[inline(always)]
                    |chunk| A::store::<S, W>(self.s, chunk, &self.state, self.s.chunk(value)),
                ),
            }
        }
    }
}

impl<S: Simd, D: WholeCodec, const IS_VECTOR: bool> LaneGroup<S, Plain<D>, IS_VECTOR> {
    /// As [`read`](Self::read), for integer lanes.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn read_whole<T: Integer>(&self, offset: isize) -> Wholes<S, T> {
        if self.has_own_elements {
            // SAFETY: the contract is the same.
            return unsafe {
                self.decode(
                    offset,
                    Self::BYTES,
                    #[inline(always)]
                    |chunk| D::load_wholes(self.s, chunk, 0),
                )
            };
        }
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
    /// As for that.
    #[inline(always)]
    pub unsafe fn write_whole<T: Integer>(&self, offset: isize, value: Wholes<S, T>) {
        if IS_VECTOR {
            // SAFETY: the contract is the same.
            return unsafe {
                self.encode(
                    offset,
                    #[inline(always)]
                    |chunk| D::store_wholes(self.s, chunk, self.s.chunk(value)),
                )
            };
        }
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
    /// The pointer must be of `T`. With `IS_FLAT`, the tile must be [flat](LaneLayout::Flat).
    #[inline(always)]
    pub unsafe fn open<const IS_FLAT: bool>(pointer: &Pointer, mut axis: ScatteredAxis) -> Self {
        let mut data = pointer.data;
        if IS_FLAT {
            (data.row, axis.stride) = (size_of::<T>() as isize, 1);
        }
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
