//! Bytes that lie against a page which cannot be read or written, where the system can say so.

use std::ops::{Deref, DerefMut};

pub struct Guarded {
    memory: Vec<u8>,
    /// The two unreadable pages.
    guards: [usize; 2],
    start: usize,
    len: usize,
}

impl Guarded {
    /// A copy of `bytes` that ends at a guard, or else starts at one.
    pub fn new(bytes: &[u8], at_end: bool) -> Self {
        let (page, len) = (page_size(), bytes.len());
        let memory = vec![0; len.next_multiple_of(page) + 3 * page];
        let first = memory.as_ptr().addr().wrapping_neg() % page;
        let guards = [first, first + page + len.next_multiple_of(page)];
        let start = if at_end { guards[1] - len } else { first + page };
        let mut guarded = Self { memory, guards, start, len };
        guarded.copy_from_slice(bytes);
        guarded.set_access(false);
        guarded
    }

    #[cfg(unix)]
    fn set_access(&mut self, allowed: bool) {
        let access = if allowed { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_NONE };
        for guard in self.guards {
            // SAFETY: the page lies wholly in `memory`, and no slice of it is ever made.
            let status = unsafe {
                libc::mprotect(self.memory.as_mut_ptr().add(guard).cast(), page_size(), access)
            };
            assert_eq!(status, 0);
        }
    }

    #[cfg(not(unix))]
    fn set_access(&mut self, _: bool) {}
}

fn page_size() -> usize {
    #[cfg(unix)]
    // SAFETY: the call has no preconditions.
    return unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    #[cfg(not(unix))]
    return 4096;
}

impl Drop for Guarded {
    fn drop(&mut self) {
        self.set_access(true);
    }
}

impl Deref for Guarded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range lies in `memory`, between the guards.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().add(self.start), self.len) }
    }
}

impl DerefMut for Guarded {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe {
            std::slice::from_raw_parts_mut(self.memory.as_mut_ptr().add(self.start), self.len)
        }
    }
}
