//! Prints the scores of a small int8 network. A Cortex-M gives the same bytes as the host, with no
//! allocator, and also prints how much stack it took.
//!
//! ```sh
//! cargo run --release
//! cargo run --release --target thumbv7em-none-eabihf    # Under qemu-system-arm.
//! ```

#![cfg_attr(target_os = "none", no_std, no_main)]

#[cfg(target_os = "none")]
mod board;
mod network;

#[cfg(not(target_os = "none"))]
fn main() -> Result<(), kernelsmith::Error> {
    let scratch = &mut [core::mem::MaybeUninit::uninit(); _];
    println!("scores: {:?}", network::classify(&mut network::Activations::new(), scratch)?);
    Ok(())
}
