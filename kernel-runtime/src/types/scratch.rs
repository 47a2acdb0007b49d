//! Scratch memory: a buffer of the caller's, as much of the stack as a call needs, or the heap.
//!
//! A plan lays its buffers out with a [`Budget`], and a run finds each by its [`Region`]. Every
//! step from there to an address is checked, so a sizing mistake is a panic.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};

/// Whether the target has no operating system, and so may have little stack and no vectors.
pub(crate) const IS_SMALL: bool = cfg!(target_os = "none");
/// The most scratch that a call takes from the stack, so that it fits a thread of 128 KiB.
pub(crate) const MAX_STACK_SCRATCH: usize = 64 << 10;
/// Each buffer starts on a cache line.
pub(crate) const LINE: usize = 64;
/// Each list starts on this many bytes.
pub(crate) const WORD: usize = 8;

/// The place of a buffer in scratch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Region {
    pub(crate) start: u32,
    pub(crate) bytes: u32,
}

impl Region {
    pub(crate) fn end(self) -> usize {
        (self.start as usize).saturating_add(self.bytes as usize)
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        (self.start as usize) < other.end() && (other.start as usize) < self.end()
    }
}

/// Counts the bytes of the regions that it has given out.
#[derive(Default)]
pub(crate) struct Budget(pub(crate) usize);

impl Budget {
    /// A region that is too large for any scratch is wrong, and the total then shows that.
    #[inline]
    pub(crate) fn take(&mut self, bytes: usize) -> Region {
        let start = self.0;
        self.0 = start.saturating_add(bytes.saturating_add(LINE - 1) / LINE * LINE);
        Region { start: start as u32, bytes: bytes as u32 }
    }

    pub(crate) fn take_array<T>(&mut self, len: usize) -> Region {
        self.take(len.saturating_mul(size_of::<T>()))
    }
}

/// Bytes that one thread may read and write for `'a`. They need not be initialized.
#[derive(Clone, Copy)]
pub(crate) struct Buffer<'a> {
    first: *mut u8,
    bytes: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Buffer<'a> {
    pub(crate) fn new<T: Copy>(memory: &'a mut [MaybeUninit<T>]) -> Self {
        let bytes = size_of_val(memory);
        Self { first: memory.as_mut_ptr().cast(), bytes, borrow: PhantomData }
    }

    pub(crate) fn len(self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn region(self, Region { start, bytes }: Region) -> Self {
        Self { bytes: bytes as usize, first: self.at(start as usize, bytes as usize), ..self }
    }

    /// The first `bytes`.
    #[inline]
    pub(crate) fn first(self, bytes: usize) -> Self {
        Self { first: self.at(0, bytes), bytes, ..self }
    }

    /// What follows the first `bytes`.
    #[inline]
    pub(crate) fn skip(self, bytes: usize) -> Self {
        Self { first: self.at(bytes, 0), bytes: self.bytes - bytes, ..self }
    }

    /// The address of `bytes` bytes, which must lie in the buffer.
    #[inline]
    #[track_caller]
    pub(crate) fn at(self, start: usize, bytes: usize) -> *mut u8 {
        let fits = start <= self.bytes && bytes <= self.bytes - start;
        assert!(fits, "a buffer is too small for what the plan puts in it");
        self.first.wrapping_add(start)
    }

    /// The address of the first `len` items.
    #[inline]
    #[track_caller]
    pub(crate) fn items<T>(self, len: usize) -> *mut T {
        self.at(0, len.saturating_mul(size_of::<T>())).cast()
    }

    #[inline]
    pub(crate) fn clear(self) {
        self.fill(self.bytes, 0_u8);
    }

    #[inline]
    pub(crate) fn fill<T: Copy>(self, len: usize, item: T) {
        self.fill_with(len, |_| item);
    }

    /// Writes the first `len` items, each from its number.
    #[inline]
    pub(crate) fn fill_with<T: Copy>(self, len: usize, mut item: impl FnMut(usize) -> T) {
        let first = self.items::<T>(len);
        // SAFETY: the items lie in the buffer.
        (0..len).for_each(|i| unsafe { first.add(i).write_unaligned(item(i)) });
    }
}

/// Uninitialized memory, handed out from the front.
pub(crate) struct Scratch<'a>(&'a mut [MaybeUninit<u8>]);

impl<'a> From<&'a mut [MaybeUninit<u8>]> for Scratch<'a> {
    fn from(memory: &'a mut [MaybeUninit<u8>]) -> Self {
        Self(memory)
    }
}

impl<'a> Scratch<'a> {
    /// # Safety
    /// Nothing else may use the buffer while the result, or what it hands out, is in use.
    pub(crate) unsafe fn new(Buffer { first, bytes, .. }: Buffer<'a>) -> Self {
        // SAFETY: the caller vouches for the bytes.
        Self(unsafe { core::slice::from_raw_parts_mut(first.cast(), bytes) })
    }

    /// It loses fewer bytes than the alignment.
    #[inline]
    fn take(&mut self, bytes: usize, alignment: usize) -> &'a mut [MaybeUninit<u8>] {
        let lost = self.0.as_ptr().addr().wrapping_neg() % alignment;
        let taken = self.0.split_off_mut(..bytes.saturating_add(lost));
        &mut taken.expect("the scratch is too small for the plan")[lost..]
    }

    #[inline]
    pub(crate) fn buffer(&mut self, bytes: usize) -> Buffer<'a> {
        Buffer::new(self.take(bytes, LINE))
    }

    /// All that has not been handed out.
    pub(crate) fn rest(self) -> Buffer<'a> {
        Buffer::new(self.0)
    }

    /// Takes room for a list of up to `len` items.
    #[inline]
    pub(crate) fn list<T: Copy>(&mut self, len: usize) -> Stack<'a, T> {
        const { assert!(align_of::<T>() <= WORD) };
        let first = self.take(size_of::<T>().saturating_mul(len), WORD).as_mut_ptr().cast();
        // SAFETY: the memory is aligned, large enough, and taken for this alone.
        Stack { room: unsafe { core::slice::from_raw_parts_mut(first, len) }, len: 0 }
    }

    #[inline]
    pub(crate) fn array<T: Copy>(&mut self, len: usize, item: T) -> &'a mut [T] {
        let mut list = self.list(len);
        (0..len).for_each(|_| _ = list.push(item));
        list.finish()
    }
}

/// A list that grows in scratch.
pub(crate) struct Stack<'a, T> {
    room: &'a mut [MaybeUninit<T>],
    len: usize,
}

impl<'a, T> Stack<'a, T> {
    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) -> &mut T {
        let pushed = self.room[self.len].write(item);
        self.len += 1;
        pushed
    }

    /// Pushes an item if there is room.
    #[inline]
    pub(crate) fn try_push(&mut self, item: T) -> Option<()> {
        (self.len < self.room.len()).then(|| _ = self.push(item))
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    #[inline]
    pub(crate) fn finish(self) -> &'a mut [T] {
        // SAFETY: `push` has written the first `len` items.
        unsafe { core::slice::from_raw_parts_mut(self.room.as_mut_ptr().cast(), self.len) }
    }
}

impl<T> Deref for Stack<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `push` has written the first `len` items.
        unsafe { core::slice::from_raw_parts(self.room.as_ptr().cast(), self.len) }
    }
}

impl<T> DerefMut for Stack<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { core::slice::from_raw_parts_mut(self.room.as_mut_ptr().cast(), self.len) }
    }
}

/// Calls `work` with at least `bytes` of the stack, if that is no more than [`MAX_STACK_SCRATCH`].
/// Each page of a frame is touched when it is entered, so a call takes the least of a few sizes.
pub(crate) fn with_stack_scratch(bytes: usize, work: &mut dyn FnMut(Scratch<'_>)) {
    #[repr(align(64))]
    struct Aligned<const BYTES: usize>([MaybeUninit<u8>; BYTES]);

    #[inline(never)]
    fn with<const BYTES: usize>(work: &mut dyn FnMut(Scratch<'_>)) {
        let mut memory = Aligned([MaybeUninit::uninit(); BYTES]);
        work(Scratch(&mut memory.0));
    }

    match bytes {
        0..=3584 => with::<3584>(work),
        // A board has little memory to waste, and the plan of a convolution is in this range.
        _ if IS_SMALL && bytes <= 5 << 10 => with::<{ 5 << 10 }>(work),
        _ if IS_SMALL && bytes <= 6 << 10 => with::<{ 6 << 10 }>(work),
        _ if bytes <= 8 << 10 => with::<{ 8 << 10 }>(work),
        _ if bytes <= 16 << 10 => with::<{ 16 << 10 }>(work),
        _ if bytes <= 32 << 10 => with::<{ 32 << 10 }>(work),
        _ => with::<MAX_STACK_SCRATCH>(work),
    }
}

#[cfg(test)]
mod tests {
    use super::{Budget, with_stack_scratch};

    #[test]
    #[should_panic = "a buffer is too small"]
    fn a_write_past_a_region_panics() {
        let mut budget = Budget::default();
        let [first, _] = [budget.take_array::<f32>(16), budget.take(64)];
        with_stack_scratch(budget.0, &mut |mut scratch| {
            scratch.buffer(budget.0).region(first).fill(17, 0.0_f32);
        });
    }
}
