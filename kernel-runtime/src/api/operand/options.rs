//! Where a call runs. The choice rides on an output, so that a kernel has one signature.

use super::{Dense, Output, Raw, Writable};
use crate::exec::{Options, Threads};
use crate::types::scratch::Buffer;
use crate::{Backend, Pool};
use core::fmt;
use core::mem::MaybeUninit;

impl fmt::Debug for Options<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("backend", &self.backend).finish_non_exhaustive()
    }
}

/// An output that says where its call runs. See [`on_backend`], [`in_pool`] and [`in_scratch`].
#[derive(Debug)]
#[must_use]
pub struct Directed<'a, Y>(Y, Options<'a>);

/// Makes the call that writes `output` run on `backend`. The call fails if this CPU lacks it.
///
/// ```
/// use kernelsmith::{Backend, on_backend, ops};
///
/// let mut y = [0_u8; 2];
/// ops::cast(&[1.5_f32, 300.0], on_backend(Backend::Scalar, &mut y))?;
/// assert_eq!(y, [1, 255]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
pub fn on_backend<Y: Output>(backend: Backend, output: Y) -> Directed<'static, Y> {
    Directed(output, Options { backend: Some(backend), ..Options::default() })
}

/// Lets the call that writes `output` split its work over `pool`. See [`Pool`] for an example.
pub fn in_pool<Y: Output>(pool: &dyn Pool, output: Y) -> Directed<'_, Y> {
    Directed(output, Options { pool: Some(Threads::new(pool)), ..Options::default() })
}

/// Makes the call that writes `output` keep its buffers in `scratch`, and not on the stack or the heap.
///
/// The bits are the same for any length. 8 KiB is enough for most kernels, and a call that has more
/// may be faster. With too little, the call fails with [`Scratch`](crate::ErrorKind::Scratch) before it writes,
/// though earlier nodes of a `Network` and earlier rows of a strided `reshape` may have. A pool may go unused.
///
/// ```
/// use core::mem::MaybeUninit;
/// use kernelsmith::{View, ViewMut, in_scratch, ops};
///
/// let (x, mut y) = (View::new(&[1_u8, 2, 3, 4], &[2, 2])?.permute(&[1, 0])?, [0.0_f32; 4]);
/// let mut scratch = [MaybeUninit::uninit(); 8192];
/// ops::cast(x, in_scratch(&mut scratch, ViewMut::new(&mut y, &[2, 2])?))?;
/// assert_eq!(y, [1.0, 3.0, 2.0, 4.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
pub fn in_scratch<Y: Output>(scratch: &mut [MaybeUninit<u8>], output: Y) -> Directed<'_, Y> {
    Directed(output, Options { scratch: Some(Buffer::new(scratch)), ..Options::default() })
}

// SAFETY: the operand is that of `Y`.
unsafe impl<Y: Output> Writable for Directed<'_, Y> {
    #[inline]
    fn __raw_mut(&mut self) -> Raw {
        self.0.__raw_mut()
    }

    #[inline]
    fn __dense_mut(&mut self) -> Option<(Dense<'_>, Options<'_>)> {
        self.0.__dense_mut().map(|(dense, options)| (dense, self.1.or(options)))
    }

    #[inline]
    fn __options(&self) -> Options<'_> {
        self.1.or(self.0.__options())
    }
}

#[diagnostic::do_not_recommend]
impl<Y: Output> Output for Directed<'_, Y> {
    type Storage = Y::Storage;
}
