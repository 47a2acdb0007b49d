//! Scratch memory, on the stack. A call takes only as much as it needs, up to a constant.

use core::mem::MaybeUninit;

/// The most scratch that a call takes on each thread.
pub(crate) const MAX_SCRATCH: usize = 128 << 10;
/// Each piece starts on a cache line.
pub(crate) const LINE: usize = 64;

/// Uninitialized memory, handed out from the front.
pub(crate) struct Scratch {
    next: *mut u8,
    left: usize,
}

impl Scratch {
    /// Takes `bytes`, rounded up to a whole line.
    pub(crate) fn take(&mut self, bytes: usize) -> *mut u8 {
        let (taken, bytes) = (self.next, bytes.next_multiple_of(LINE));
        assert!(bytes <= self.left, "the plan asked for too little scratch");
        (self.next, self.left) = (taken.wrapping_add(bytes), self.left - bytes);
        taken
    }

    /// As [`take`](Self::take), but zeroed.
    pub(crate) fn take_zeroed(&mut self, bytes: usize) -> *mut u8 {
        let taken = self.take(bytes);
        // SAFETY: the bytes were just taken.
        unsafe { taken.write_bytes(0, bytes) };
        taken
    }
}

/// Calls `work` with at least `bytes` of scratch, if that is no more than [`MAX_SCRATCH`].
pub(crate) fn with_scratch(bytes: usize, work: &mut dyn FnMut(Scratch)) {
    #[repr(align(64))]
    struct Aligned<const BYTES: usize>([u8; BYTES]);

    #[inline(never)]
    fn with<const BYTES: usize>(work: &mut dyn FnMut(Scratch)) {
        let mut memory = MaybeUninit::<Aligned<BYTES>>::uninit();
        work(Scratch { next: memory.as_mut_ptr().cast(), left: BYTES });
    }

    match bytes {
        0..=4096 => with::<4096>(work),
        4097..=16_384 => with::<16_384>(work),
        16_385..=49_152 => with::<49_152>(work),
        _ => with::<MAX_SCRATCH>(work),
    }
}
