//! Runs the network on a Cortex-M, and reports through semihosting.

use crate::network::{Activations, Scratch, classify};
use core::mem::MaybeUninit;
use cortex_m_rt::STACK_PAINT_VALUE;
use cortex_m_semihosting::{debug, hprintln};

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut ACTIVATIONS: Activations = Activations::new();
    static mut SCRATCH: Scratch = [MaybeUninit::uninit(); _];

    match classify(ACTIVATIONS, SCRATCH) {
        Ok(scores) => hprintln!("scores: {:?}\nstack: {} bytes", scores, stack_used()),
        Err(error) => {
            hprintln!("a call was refused: {:?}", error.kind());
            exit(debug::EXIT_FAILURE)
        }
    }
    exit(debug::EXIT_SUCCESS)
}

/// The start-up code paints the stack, so the deepest word that has changed is its peak.
fn stack_used() -> usize {
    unsafe extern "C" {
        static _stack_end: u32;
        static _stack_start: u32;
    }
    let (mut word, top) = (&raw const _stack_end, &raw const _stack_start);
    // SAFETY: the linker puts these symbols at the ends of the stack, whose top is in use.
    while unsafe { word.read_volatile() } == STACK_PAINT_VALUE {
        word = word.wrapping_add(1);
    }
    top.addr() - word.addr()
}

fn exit(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    exit(debug::EXIT_FAILURE)
}
