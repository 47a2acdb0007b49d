//! A place whose storage is part of its type, so that its codec is inlined.

use super::whole::{Integer, WholeCodec, Wholes};
use super::{Coder, Cursor, Place, Plain, Pointer, Quotient, Readable, Spare};
use crate::codec::Codec;
use crate::math::Work;
use crate::simd::{CHUNK, In, Out, Simd, Tail, Width};
use crate::types::scratch::LINE;
use crate::types::{Dtype, Element};

/// A way to store numbers: [`Plain`] or [`Scaled`](super::Scaled).
pub trait Codable {
    /// The dtype.
    type Element: Codec;
    /// What a place keeps beside its address.
    type State<S: Simd>: Copy;
    /// Whether the elements stand for themselves.
    const IS_PLAIN: bool;

    /// The state at the start of a row.
    fn open<S: Simd, const WRITE: bool>(s: S, pointer: &Pointer, row: usize) -> Self::State<S>;

    /// Moves on by some chunks.
    #[inline(always)]
    fn advance<S: Simd>(_: &mut Self::State<S>, _chunks: isize) {}

    /// Moves to a tap.
    #[inline(always)]
    fn move_to_tap<S: Simd, const WRITE: bool>(_: S, _: &mut Self::State<S>, _position: usize) {}

    /// Reads a vector of a chunk.
    fn load<S: Simd, W: Work>(
        s: S,
        from: In<Self::Element>,
        state: &Self::State<S>,
        nth: usize,
    ) -> W::Vector<S>;

    /// Writes a chunk.
    fn store<S: Simd, W: Work>(
        s: S,
        to: Out<Self::Element>,
        state: &Self::State<S>,
        v: S::Chunk<W::Vector<S>>,
    );
}

/// A place in a pointer that is read and written as `A` says.
pub struct Direct<S: Simd, A: Codable> {
    s: S,
    data: Cursor,
    /// Where a short chunk that is being written belongs.
    home: *mut u8,
    state: A::State<S>,
}

impl<S: Simd, A: Codable> Direct<S, A> {
    #[inline(always)]
    fn source(&self) -> In<A::Element> {
        // SAFETY: whoever opened the place vouches for the chunk.
        unsafe { In::new(self.data.at) }
    }

    #[inline(always)]
    fn target(&self) -> Out<A::Element> {
        // SAFETY: as above.
        unsafe { Out::new(self.data.at) }
    }

    /// Hints that the chunk will soon be used, and moves to the next.
    #[inline(always)]
    pub fn prefetch(&mut self) {
        self.s.prefetch_far(self.data.at);
        self.s.prefetch_far(self.data.at.wrapping_offset(self.data.chunk >> 1));
        self.data.advance(1);
    }
}

impl<S: Simd, A: Codable> Place<S> for Direct<S, A> {
    #[inline(always)]
    unsafe fn open<const WRITE: bool>(
        s: S,
        pointer: *const Pointer,
        _: *const Coder,
        row: usize,
    ) -> Self {
        // SAFETY: the caller vouches for the pointer.
        let pointer = unsafe { &*pointer };
        let mut data = pointer.data.in_row(row);
        // Knowing that an output's chunks are dense keeps a store's address from waiting for a load.
        if WRITE {
            data.chunk = A::Element::CHUNK_BYTES as isize;
        }
        Self { s, data, home: data.at, state: A::open::<S, WRITE>(s, pointer, row) }
    }

    #[inline(always)]
    fn advance(&mut self, chunks: isize) {
        self.data.advance(chunks);
        A::advance::<S>(&mut self.state, chunks);
    }

    #[inline(always)]
    fn move_rows(&mut self, rows: isize) {
        self.data.at = self.data.at.wrapping_offset(self.data.row.wrapping_mul(rows));
    }

    #[inline(always)]
    fn take_rows_as_chunks(&mut self) {
        self.data.chunk = self.data.row;
    }

    #[inline(always)]
    fn aside(&self, rows: isize, chunks: isize) -> Self {
        let mut place = Self { ..*self };
        place.move_rows(rows);
        place.advance(chunks);
        // With a register for this address and one for the offset of a tap, a load needs no arithmetic. The
        // optimizer would add them in another order, once for each side of each tap.
        place.data.at = place.data.at.with_addr(self.s.opaque(place.data.at.addr()));
        place
    }

    #[inline(always)]
    fn prefetch_chunk(&self) {
        each!(line < A::Element::CHUNK_BYTES.div_ceil(LINE) => self.s.prefetch(self.data.at.wrapping_add(LINE * line)));
    }

    #[inline(always)]
    fn go_back(&mut self, elements: usize) {
        self.data.at =
            self.data.at.wrapping_offset(-(self.data.chunk >> CHUNK.ilog2()) * elements as isize);
    }

    #[inline(always)]
    fn at_tap<const WRITE: bool>(&self, position: usize) -> Self {
        let mut state = self.state;
        A::move_to_tap::<S, WRITE>(self.s, &mut state, position);
        Self { data: self.data.at_tap(position), state, ..*self }
    }

    #[inline(always)]
    fn read_short(&mut self, spare: &mut Spare, len: usize) {
        self.write_short(spare, len);
        // SAFETY: whoever opened the place vouches for the elements.
        self.s
            .load_tail(unsafe { Tail::<A::Element>::new(self.home, (1 << len) - 1, self.data.at) });
    }

    #[inline(always)]
    unsafe fn follow_lookups(&mut self, pointer: *const Pointer, row: usize) {
        // SAFETY: the caller vouches for the pointer, which has an offset for each row or none.
        unsafe {
            let offsets = (*(*pointer).picked).row_offsets;
            if !offsets.is_null() {
                self.data.at = self.data.at.wrapping_offset(*offsets.add(row));
            }
        }
    }

    #[inline(always)]
    fn masked(&self, spare: &mut Spare, bits: u32, readable: Readable) -> Self {
        const NOTHING: &[u64; CHUNK] = &[0; CHUNK];
        let mut data = self.data;
        if bits == 0 {
            data.at = NOTHING.as_ptr().cast_mut().cast();
        } else if bits != u32::MAX && !readable.has(data.at) {
            data.at = spare.address();
            // SAFETY: whoever opened the place vouches for the elements that are inside.
            self.s.load_tail(unsafe { Tail::<A::Element>::new(self.data.at, bits, data.at) });
        }
        Self { data, ..*self }
    }

    #[inline(always)]
    fn write_short(&mut self, spare: &mut Spare, _: usize) {
        (self.home, self.data.at) = (self.data.at, spare.address());
    }

    #[inline(always)]
    fn finish_short(&self, spare: &mut Spare, len: usize) {
        // SAFETY: whoever opened the place vouches for the elements.
        self.s.store_tail(unsafe {
            Tail::<A::Element>::new(self.home, (1 << len) - 1, spare.address())
        });
    }

    #[inline(always)]
    fn fetch(&mut self, _: &mut Spare) {}

    #[inline(always)]
    fn load<W: Work>(&self, nth: usize) -> W::Vector<S> {
        A::load::<S, W>(self.s, self.source(), &self.state, nth)
    }

    #[inline(always)]
    fn store<W: Work>(&self, v: S::Chunk<W::Vector<S>>) {
        A::store::<S, W>(self.s, self.target(), &self.state, v);
    }

    #[inline(always)]
    fn store_positions<W: Work>(&self, positions: S::Chunk<S::I32>) {
        if const { A::IS_PLAIN && A::Element::HOLDS_INDEX } {
            return self.target().set(0, positions);
        }
        if const { A::IS_PLAIN && matches!(<A::Element as Element>::DTYPE, Dtype::I64 | Dtype::U32) }
        {
            let mut v = self.s.chunk(self.s.f64(0.0));
            each_vector!(nth of S { v[nth] = self.s.int_to_f64(positions[nth]) });
            return self.store::<f64>(v);
        }
        let mut v = self.s.chunk(W::constant(self.s, 0.0, 0.0));
        each_vector!(nth of S { v[nth] = W::from_int(self.s, positions[nth]) });
        self.store::<W>(v);
    }

    #[inline(always)]
    fn try_store_quotients<W: Work>(&self, v: S::Chunk<W::Vector<S>>, by: &Quotient<S>) -> bool {
        if const { A::IS_PLAIN && S::FAST_ROUNDING && A::Element::TAKES_RECIPROCAL } {
            by.try_store::<W, _>(self.s, self.target(), v)
        } else {
            false
        }
    }
}

impl<S: Simd, D: Codec> Direct<S, Plain<D>> {
    /// Reads the one element that an intermediate holds for a row.
    #[inline(always)]
    pub fn single(&self) -> D {
        // SAFETY: whoever opened the place vouches for the element. No intermediate is `bool`.
        unsafe { self.data.at.cast::<D>().read_unaligned() }
    }
}

impl<S: Simd> Direct<S, Plain<i32>> {
    /// Reads a vector of positions, unconverted.
    #[inline(always)]
    pub fn load_positions(&self, nth: usize) -> S::I32 {
        self.source().vector(nth)
    }
}

impl<S: Simd, D: WholeCodec> Direct<S, Plain<D>> {
    /// Reads a vector into integer lanes.
    #[inline(always)]
    pub fn load_wholes<T: Integer>(&self, nth: usize) -> Wholes<S, T> {
        D::load_wholes(self.s, self.source(), nth)
    }

    /// Writes a chunk of numbers that the dtype holds.
    #[inline(always)]
    pub fn store_wholes<T: Integer>(&self, chunk: S::Chunk<Wholes<S, T>>) {
        D::store_wholes(self.s, self.target(), chunk);
    }
}
