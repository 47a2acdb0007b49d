//! How generated code moves through a pointer, and reads or writes its chunks.

use super::{Coder, Pointer, Quotient, Readable};
use crate::math::Work;
use crate::simd::{CHUNK, Simd};
use core::mem::MaybeUninit;

/// Room for the whole chunk that stands in for a short one, or for one that has been decoded.
#[repr(align(64))]
pub struct Spare(MaybeUninit<[u64; CHUNK]>);

impl Spare {
    /// One that holds nothing yet.
    #[inline(always)]
    pub const fn empty() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub(super) fn address(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

/// A chunk of a pointer: [`Direct`](super::Direct) or [`Indirect`](super::Indirect).
pub trait Place<S: Simd>: Sized {
    /// The start of a row.
    ///
    /// # Safety
    /// The pointer must be of the storage that the type or else `coder` is for, and stay as it is. The
    /// place must be used only at chunks and taps of the tile, for writing only if `WRITE`, and at a
    /// short chunk only through a spare one, unless the pointer has room for all of it. A chunk must be
    /// fetched before it is loaded, and a spare one outlive its use.
    unsafe fn open<const WRITE: bool>(
        s: S,
        pointer: *const Pointer,
        coder: *const Coder,
        row: usize,
    ) -> Self;

    /// Moves on by some chunks.
    fn advance(&mut self, chunks: isize);

    /// Moves on by some rows, within the tile's [`plain_rows`](super::Tile::plain_rows).
    fn move_rows(&mut self, rows: isize);

    /// Makes the next chunk the start of the next of those rows. It cannot go back after that.
    fn take_rows_as_chunks(&mut self);

    /// The place that is so many of those rows and chunks further on.
    fn aside(&self, rows: isize, chunks: isize) -> Self;

    /// Moves back by some elements, in such rows, in a tile that
    /// [`may_overlap`](super::Tile::may_overlap), or in an exact fold of plain integers.
    fn go_back(&mut self, elements: usize);

    /// Hints that the chunk, which need not be in the tile, will soon be read.
    #[inline(always)]
    fn prefetch_chunk(&self) {}

    /// The same chunk at a tap.
    fn at_tap<const WRITE: bool>(&self, position: usize) -> Self;

    /// Gets ready to read the `len` elements of a short chunk.
    fn read_short(&mut self, spare: &mut Spare, len: usize);

    /// Moves a place that was just opened to where its row has been looked up.
    ///
    /// # Safety
    /// The pointer and the row must be those that it was opened with.
    unsafe fn follow_lookups(&mut self, pointer: *const Pointer, row: usize);

    /// The same chunk, of which only the elements with a bit are read, unless all of it is `readable`.
    fn masked(&self, spare: &mut Spare, bits: u32, readable: Readable) -> Self;

    /// Gets ready to write the `len` elements of a short chunk.
    fn write_short(&mut self, spare: &mut Spare, len: usize);

    /// Moves those elements to where they belong, once they are written.
    fn finish_short(&self, spare: &mut Spare, len: usize);

    /// Gets ready to load the vectors of the chunk.
    fn fetch(&mut self, spare: &mut Spare);

    /// Reads a vector of the chunk.
    fn load<W: Work>(&self, nth: usize) -> W::Vector<S>;

    /// Writes the chunk.
    fn store<W: Work>(&self, v: S::Chunk<W::Vector<S>>);

    /// Writes a chunk of positions, exactly if the dtype is `i32`.
    fn store_positions<W: Work>(&self, positions: S::Chunk<S::I32>);

    /// Writes `round(v / divisor) + offset` without dividing, or writes nothing and returns false.
    fn try_store_quotients<W: Work>(&self, v: S::Chunk<W::Vector<S>>, by: &Quotient<S>) -> bool;

    /// Fetches the chunk, and reads its first vector.
    #[inline(always)]
    fn first<W: Work>(mut self) -> W::Vector<S> {
        let mut spare = Spare::empty();
        self.fetch(&mut spare);
        self.load::<W>(0)
    }
}
