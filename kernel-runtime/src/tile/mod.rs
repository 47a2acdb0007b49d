//! What a tile function sees: a [`Tile`], and a [`Port`] for each stream of its program.
//!
//! A tile is rows of chunks. A port steps from chunk to chunk and from row to row by any number of
//! bytes, so a zero step broadcasts. A row's last chunk may be short, and is then masked.
//!
//! A step with a list has two tile functions. *Along*, the list runs along each row. *Across*, each
//! lane is a row of the kernel, and a loop over *taps* takes the positions of the list in turn.

pub(crate) mod fold;
pub(crate) mod order;
mod plain;
mod scaled;
mod strip;

use crate::codec::Codec;
use crate::math::Work;
use crate::simd::{BACKENDS, CHUNK, In, Out, Simd, Tail};
use core::mem::MaybeUninit;
use order::{RUN, Tap};
pub use plain::{Plain, Quotient};
pub use scaled::Scaled;
pub use strip::{STRIP, Strip};

/// Runs a step over a tile. The ports must cover it, and be of the function's storages.
pub type TileFn = unsafe fn(ports: *const Port, tile: &Tile<'_>);

/// A tile function for each backend.
pub type TileFns = [TileFn; BACKENDS];

/// One step of one variant, for each backend.
#[doc(hidden)]
#[macro_export]
macro_rules! __tiles {
    ($function:ident $types:tt) => {
        $crate::__per_backend!(@tile $function $types (ports: *const $crate::__private::Port, tile: &$crate::__private::Tile<'_>))
    };
}

/// The extent of a tile, and the numbers that all of it shares.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    /// At least 1.
    pub rows: usize,
    /// At least 1.
    pub cols: usize,
    /// Across, each position of the list, in the order of sums.
    pub taps: &'a [Tap],
    /// The attributes, and then the lengths that the body measures.
    pub numbers: &'a [f64],
    /// How many rows further on the next tile's inputs are, if that is worth a prefetch.
    pub ahead: usize,
}

impl Tile<'_> {
    /// Number `i` in each lane.
    #[inline(always)]
    pub fn number<S: Simd, W: Work>(&self, s: S, i: usize) -> W::Vector<S> {
        let number = self.numbers[i];
        W::constant(s, number as f32, number)
    }
}

/// An address, and the bytes from there to the next row, the next chunk and each tap.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub(crate) at: *mut u8,
    pub(crate) row: isize,
    pub(crate) chunk: isize,
    pub(crate) taps: *const isize,
}

impl Cursor {
    /// The same bytes for every row, chunk and tap.
    #[inline]
    pub(crate) const fn fixed<T>(at: *const T) -> Self {
        const STILL: &[isize; RUN] = &[0; RUN];
        Self { at: at.cast_mut().cast(), row: 0, chunk: 0, taps: STILL.as_ptr() }
    }

    #[inline(always)]
    pub(crate) fn in_row(mut self, row: usize) -> Self {
        self.at = self.at.wrapping_offset(self.row.wrapping_mul(row as isize));
        self
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.at = self.at.wrapping_offset(self.chunk);
    }

    #[inline(always)]
    fn at_tap(mut self, position: usize) -> Self {
        // SAFETY: whoever opened the port vouches for its taps.
        self.at = self.at.wrapping_offset(unsafe { *self.taps.add(position) });
        self
    }
}

/// The elements of a stream, and for codes their parameters.
#[derive(Clone, Copy)]
pub struct Port {
    pub(crate) data: Cursor,
    pub(crate) scale: f32,
    pub(crate) zero: i32,
    pub(crate) ties_away: bool,
    /// They take the place of `scale` and `zero`.
    pub(crate) arrays: Option<PortArrays>,
}

/// Scales as `f32` and zero points as `i32`.
#[derive(Clone, Copy)]
pub(crate) struct PortArrays {
    pub(crate) scales: Cursor,
    pub(crate) zeros: Cursor,
    /// Whether each element has its own, in whole chunks. Otherwise a chunk has one of each.
    pub(crate) by_element: bool,
}

impl Port {
    pub(crate) const UNUSED: Self = Self {
        data: Cursor::fixed(core::ptr::null::<u8>()),
        scale: 1.0,
        zero: 0,
        ties_away: false,
        arrays: None,
    };

    /// Moves the port's start by rows and chunks.
    #[inline]
    pub(crate) fn skip(&mut self, rows: isize, chunks: isize) {
        let arrays =
            self.arrays.iter_mut().flat_map(|arrays| [&mut arrays.scales, &mut arrays.zeros]);
        for cursor in arrays.chain([&mut self.data]) {
            cursor.at = cursor.at.wrapping_offset(rows * cursor.row + chunks * cursor.chunk);
        }
    }
}

/// Room for the whole chunk that stands in for a short one.
#[repr(align(64))]
pub struct Spare(MaybeUninit<[u64; CHUNK]>);

impl Spare {
    /// One that holds nothing yet.
    #[inline(always)]
    pub const fn empty() -> Self {
        Self(MaybeUninit::uninit())
    }
}

/// A place in a port that is read and written as `A` says.
pub struct Place<S: Simd, A: Codable> {
    s: S,
    data: Cursor,
    /// Where a short chunk that is being written belongs.
    home: *mut u8,
    state: A::State<S>,
}

/// A way to store numbers: [`Plain`] or [`Scaled`].
pub trait Codable {
    /// The dtype.
    type Element: Codec;
    /// What a place keeps beside its address.
    type State<S: Simd>: Copy;

    /// The state at the start of a row.
    fn open<S: Simd, const WRITE: bool>(s: S, port: &Port, row: usize) -> Self::State<S>;

    /// Moves to the next chunk.
    #[inline(always)]
    fn advance<S: Simd>(_: &mut Self::State<S>) {}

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

    /// Whether the elements stand for themselves.
    const IS_PLAIN: bool;
}

impl<S: Simd, A: Codable> Place<S, A> {
    /// The start of a row.
    ///
    /// # Safety
    /// The port must be of `A`'s storage, and stay as it is. The place must be used only at chunks
    /// and taps of the tile, for writing only if `WRITE`, and at a short chunk only through a spare
    /// one, unless the port has room for all of it.
    #[inline(always)]
    pub unsafe fn open<const WRITE: bool>(s: S, port: *const Port, row: usize) -> Self {
        // SAFETY: the caller vouches for the port.
        let port = unsafe { &*port };
        let mut data = port.data.in_row(row);
        // Knowing that an output's chunks are dense keeps a store's address from waiting for a load.
        if WRITE {
            data.chunk = <A::Element as crate::simd::Width>::CHUNK_BYTES as isize;
        }
        Self { s, data, home: data.at, state: A::open::<S, WRITE>(s, port, row) }
    }

    /// Moves to the next chunk.
    #[inline(always)]
    pub fn advance(&mut self) {
        self.data.advance();
        A::advance::<S>(&mut self.state);
    }

    /// The same chunk at a tap.
    #[inline(always)]
    pub fn at_tap<const WRITE: bool>(&self, position: usize) -> Self {
        let mut state = self.state;
        A::move_to_tap::<S, WRITE>(self.s, &mut state, position);
        Self { data: self.data.at_tap(position), state, ..*self }
    }

    /// Moves to `spare`, to read the `len` elements of a short chunk.
    #[inline(always)]
    pub fn read_short(&mut self, spare: &mut Spare, len: usize) {
        self.write_short(spare);
        // SAFETY: whoever opened the place vouches for the elements.
        self.s.load_tail(unsafe { Tail::<A::Element>::new(self.home, len, self.data.at) });
    }

    /// Moves to `spare`, to write a short chunk.
    #[inline(always)]
    pub fn write_short(&mut self, spare: &mut Spare) {
        (self.home, self.data.at) = (self.data.at, spare.0.as_mut_ptr().cast());
    }

    /// Moves the `len` elements that were written to `spare` to where they belong.
    #[inline(always)]
    pub fn finish_short(&self, spare: &mut Spare, len: usize) {
        // SAFETY: whoever opened the place vouches for the elements.
        self.s.store_tail(unsafe {
            Tail::<A::Element>::new(self.home, len, spare.0.as_mut_ptr().cast())
        });
    }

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

    /// Reads a vector of the chunk.
    #[inline(always)]
    pub fn load<W: Work>(&self, nth: usize) -> W::Vector<S> {
        A::load::<S, W>(self.s, self.source(), &self.state, nth)
    }

    /// Writes the chunk.
    #[inline(always)]
    pub fn store<W: Work>(&self, v: S::Chunk<W::Vector<S>>) {
        A::store::<S, W>(self.s, self.target(), &self.state, v);
    }

    /// Writes a chunk of positions, exactly if the dtype is `i32`.
    #[inline(always)]
    pub fn store_positions<W: Work>(&self, positions: S::Chunk<S::I32>) {
        if const { A::IS_PLAIN && A::Element::HOLDS_INDEX } {
            return self.target().set(0, positions);
        }
        let mut v = self.s.chunk(W::constant(self.s, 0.0, 0.0));
        each_vector!(nth of S { v[nth] = W::from_int(self.s, positions[nth]) });
        self.store::<W>(v);
    }

    /// Writes `round(v / divisor) + offset` without dividing, or writes nothing and returns false.
    #[inline(always)]
    pub fn try_store_quotients<W: Work>(
        &self,
        v: S::Chunk<W::Vector<S>>,
        by: &Quotient<S>,
    ) -> bool {
        if const { A::IS_PLAIN && S::FAST_ROUNDING && A::Element::TAKES_RECIPROCAL } {
            by.try_store::<W, _>(self.s, self.target(), v)
        } else {
            false
        }
    }

    /// Hints that the chunk will soon be used, and moves to the next.
    #[inline(always)]
    pub fn prefetch(&mut self) {
        self.s.prefetch(self.data.at);
        self.s.prefetch(self.data.at.wrapping_offset(self.data.chunk >> 1));
        self.data.advance();
    }
}

impl<S: Simd, D: Codec> Place<S, Plain<D>> {
    /// Reads the one element that a temp holds for a row.
    #[inline(always)]
    pub fn single(&self) -> D {
        // SAFETY: whoever opened the place vouches for the element. No temp is `bool`.
        unsafe { self.data.at.cast::<D>().read_unaligned() }
    }

    /// Writes the one element that a temp holds for a row, and moves to the next run's.
    #[inline(always)]
    pub fn push_single(&mut self, element: D) {
        // SAFETY: whoever opened the place vouches for the element.
        unsafe { self.data.at.cast::<D>().write_unaligned(element) };
        self.data.advance();
    }
}

impl<S: Simd> Place<S, Plain<i32>> {
    /// Reads a vector of positions, unconverted.
    #[inline(always)]
    pub fn load_positions(&self, nth: usize) -> S::I32 {
        self.source().vector(nth)
    }
}

/// With one lane, a store is a long loop. All the kernels that make the same store share its code.
#[inline(always)]
fn shared_if_scalar<S: Simd>(store: impl FnOnce()) {
    #[inline(never)]
    fn shared(store: impl FnOnce()) {
        store();
    }
    if const { S::LANES == 1 } { shared(store) } else { store() }
}
