//! A place on `scalar`, which reads and writes each chunk through a function pointer.
//!
//! With one lane a codec is a long loop, beside which a call costs nothing. So a step is compiled
//! once for all its variants, and a codec once for all kernels.

use super::{Codable, Direct, Place, Pointer, Quotient, Readable, Spare};
use crate::math::Work;
use crate::simd::scalar::{I32, Scalar};
use crate::simd::{self, CHUNK};

/// Moves a place's chunk from or to an array of numbers.
pub type Coder = fn(&Indirect, Numbers);

/// A chunk of the working type, or of positions. Only a place makes one, for its own coder.
pub struct Numbers(*mut u8);

/// A place in a pointer of any storage.
#[derive(Clone, Copy)]
pub struct Indirect {
    pointer: *const Pointer,
    coder: Coder,
    row: usize,
    chunk: isize,
    tap: usize,
    /// A bit for each element of the chunk that is read or written.
    present: u32,
    fetched: *const u8,
}

impl Indirect {
    #[inline(always)]
    fn direct<A: Codable, const WRITE: bool>(&self) -> Direct<Scalar, A> {
        // SAFETY: whoever opened this place vouches for the pointer, and for `A` with the coder.
        let mut place: Direct<_, _> =
            unsafe { Place::open::<WRITE>(Scalar, self.pointer, &self.coder, self.row) };
        // SAFETY: it was just opened.
        unsafe { place.follow_lookups(self.pointer, self.row) };
        place.advance(self.chunk);
        place.at_tap::<WRITE>(self.tap)
    }

    #[inline(always)]
    fn write<A: Codable>(&self, store: impl FnOnce(&Direct<Scalar, A>)) {
        let (mut place, mut spare) = (self.direct::<A, true>(), Spare::empty());
        let len = self.present.trailing_ones() as usize;
        if len < CHUNK {
            place.write_short(&mut spare, len);
        }
        store(&place);
        if len < CHUNK {
            place.finish_short(&mut spare, len);
        }
    }
}

/// The coder of an input.
pub fn read_chunk<A: Codable, W: Work>(from: &Indirect, to: Numbers) {
    let mut spare = Spare::empty();
    let place = from.direct::<A, false>().masked(&mut spare, from.present, Readable::NOTHING);
    let mut numbers = [W::constant(Scalar, 0.0, 0.0); CHUNK];
    numbers.iter_mut().enumerate().for_each(|(nth, number)| *number = place.load::<W>(nth));
    // SAFETY: `to` is a chunk of the working type.
    unsafe { simd::store(to.0, 0, numbers) }
}

/// The coder of an output.
pub fn write_chunk<A: Codable, W: Work>(to: &Indirect, from: Numbers) {
    // SAFETY: `from` is a chunk of the working type.
    to.write::<A>(|place| place.store::<W>(unsafe { simd::load(Scalar, from.0, 0) }));
}

/// The coder of an output that takes positions.
pub fn write_positions<A: Codable, W: Work>(to: &Indirect, from: Numbers) {
    // SAFETY: `from` is a chunk of positions.
    to.write::<A>(|place| place.store_positions::<W>(unsafe { simd::load(Scalar, from.0, 0) }));
}

impl Place<Scalar> for Indirect {
    #[inline(always)]
    unsafe fn open<const WRITE: bool>(
        _: Scalar,
        pointer: *const Pointer,
        coder: *const Coder,
        row: usize,
    ) -> Self {
        // SAFETY: the caller vouches for the coder.
        let coder = unsafe { *coder };
        Self {
            pointer,
            coder,
            row,
            chunk: 0,
            tap: 0,
            present: u32::MAX,
            fetched: core::ptr::null(),
        }
    }

    #[inline(always)]
    fn advance(&mut self, chunks: isize) {
        self.chunk += chunks;
    }

    #[inline(always)]
    fn move_rows(&mut self, rows: isize) {
        self.row = self.row.wrapping_add_signed(rows);
    }

    #[inline(always)]
    fn take_rows_as_chunks(&mut self) {
        unreachable!("with one lane, no rows are plain");
    }

    #[inline(always)]
    fn aside(&self, rows: isize, chunks: isize) -> Self {
        Self { row: self.row.wrapping_add_signed(rows), chunk: self.chunk + chunks, ..*self }
    }

    #[inline(always)]
    fn go_back(&mut self, _: usize) {
        unreachable!("with one lane, a short chunk is as fast");
    }

    #[inline(always)]
    fn at_tap<const WRITE: bool>(&self, tap: usize) -> Self {
        Self { tap, ..*self }
    }

    #[inline(always)]
    fn read_short(&mut self, _: &mut Spare, len: usize) {
        self.present = (1 << len) - 1;
    }

    #[inline(always)]
    unsafe fn follow_lookups(&mut self, _: *const Pointer, _: usize) {}

    #[inline(always)]
    fn masked(&self, _: &mut Spare, bits: u32, _: Readable) -> Self {
        Self { present: bits, ..*self }
    }

    #[inline(always)]
    fn write_short(&mut self, _: &mut Spare, len: usize) {
        self.present = (1 << len) - 1;
    }

    #[inline(always)]
    fn finish_short(&self, _: &mut Spare, _: usize) {}

    #[inline(always)]
    fn fetch(&mut self, spare: &mut Spare) {
        let numbers = spare.address();
        (self.coder)(self, Numbers(numbers));
        self.fetched = numbers;
    }

    #[inline(always)]
    fn load<W: Work>(&self, nth: usize) -> W::Vector<Scalar> {
        // SAFETY: whoever opened the place vouches that the chunk has been fetched.
        unsafe { simd::load(Scalar, self.fetched, nth % CHUNK) }
    }

    #[inline(always)]
    fn store<W: Work>(&self, mut v: [W::Vector<Scalar>; CHUNK]) {
        (self.coder)(self, Numbers(v.as_mut_ptr().cast()));
    }

    #[inline(always)]
    fn store_positions<W: Work>(&self, mut positions: [I32; CHUNK]) {
        (self.coder)(self, Numbers(positions.as_mut_ptr().cast()));
    }

    #[inline(always)]
    fn try_store_quotients<W: Work>(
        &self,
        _: [W::Vector<Scalar>; CHUNK],
        _: &Quotient<Scalar>,
    ) -> bool {
        false
    }
}
