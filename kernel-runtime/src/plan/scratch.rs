//! Scratch memory, on the stack. A call takes only as much as it needs, up to a constant.

use core::mem::MaybeUninit;

/// The most scratch that can be taken at once.
pub(crate) const MAX_SCRATCH: usize = 128 << 10;
/// Each piece starts on a cache line.
pub(crate) const LINE: usize = 64;

/// Uninitialized memory, handed out from the front.
pub(crate) struct Scratch<'a> {
    left: &'a mut [MaybeUninit<u8>],
}

impl<'a> Scratch<'a> {
    /// Takes `bytes`, rounded up to a whole line.
    #[inline]
    pub(crate) fn take(&mut self, bytes: usize) -> *mut u8 {
        let taken = self.left.split_off_mut(..bytes.next_multiple_of(LINE));
        taken.expect("the plan asked for too little scratch").as_mut_ptr().cast()
    }

    /// Takes an array, and sets each item to what `item` gives for its place. None is dropped.
    #[inline]
    pub(crate) fn array<T>(
        &mut self,
        len: usize,
        mut item: impl FnMut(&mut Self, usize) -> T,
    ) -> &'a mut [T] {
        const { assert!(align_of::<T>() <= LINE) };
        let first = self.take(size_of::<T>().saturating_mul(len)).cast::<T>();
        // SAFETY: the memory is aligned and taken for this alone, and is written before it is borrowed.
        unsafe {
            (0..len).for_each(|i| first.add(i).write(item(self, i)));
            core::slice::from_raw_parts_mut(first, len)
        }
    }
}

/// Calls `work` with at least `bytes` of scratch, if that is no more than [`MAX_SCRATCH`].
pub(crate) fn with_scratch(bytes: usize, work: &mut dyn FnMut(Scratch<'_>)) {
    #[repr(align(64))]
    struct Aligned<const BYTES: usize>([MaybeUninit<u8>; BYTES]);

    #[inline(never)]
    fn with<const BYTES: usize>(work: &mut dyn FnMut(Scratch<'_>)) {
        let mut memory = Aligned([MaybeUninit::uninit(); BYTES]);
        work(Scratch { left: &mut memory.0 });
    }

    match bytes {
        0..=4096 => with::<4096>(work),
        4097..=16_384 => with::<16_384>(work),
        16_385..=49_152 => with::<49_152>(work),
        _ => with::<MAX_SCRATCH>(work),
    }
}
