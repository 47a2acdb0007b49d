//! What the page calls. It has one thread, and no allocator.

use core::arch::wasm32;
use kernelsmith::Backend;

const PAGE: usize = 64 << 10;

/// The address of new memory, or null.
#[unsafe(no_mangle)]
extern "C" fn reserve(bytes: usize) -> *mut u8 {
    let first = wasm32::memory_grow::<0>(bytes.div_ceil(PAGE));
    core::ptr::with_exposed_provenance_mut(first.checked_mul(PAGE).unwrap_or(0))
}

/// The checksum of the edges, or -1 if the call is refused.
///
/// # Safety
/// Each address must be of its own `4 * height * width` bytes from [`reserve`].
#[unsafe(no_mangle)]
unsafe extern "C" fn find_edges(
    pixels: *const u8,
    edges: *mut u8,
    height: usize,
    width: usize,
) -> f64 {
    let len = 4 * height * width;
    // SAFETY: the caller vouches for both.
    let (pixels, edges) = unsafe {
        (core::slice::from_raw_parts(pixels, len), core::slice::from_raw_parts_mut(edges, len))
    };
    crate::find_edges(pixels, edges, [height, width]).map_or(-1.0, f64::from)
}

#[unsafe(no_mangle)]
extern "C" fn uses_simd128() -> bool {
    matches!(Backend::selected(), Ok(Backend::Simd128))
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    wasm32::unreachable()
}
