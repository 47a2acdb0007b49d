//! The runtime of [kernelsmith](https://docs.rs/kernelsmith). Depend on that crate, which
//! re-exports everything here.

#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

#[macro_use]
mod error;
#[macro_use]
mod backend;

mod codec;
mod configured;
mod dot;
mod dtype;
mod kernel;
mod layout;
mod math;
#[cfg(feature = "alloc")]
mod network;
mod operand;
mod plan;
mod pool;
mod program;
#[cfg(feature = "alloc")]
mod registry;
mod routines;
mod simd;
mod storage;
mod tile;
#[cfg(feature = "alloc")]
mod verify;

pub use backend::Backend;
pub use configured::Configured;
pub use dtype::{Dtype, E8M0, Element, F4E2M1, F8E4M3, F8E5M2, I4, U4};
pub use error::{Error, ErrorKind};
pub use half::{bf16, f16};
pub use kernel::{Attribute, Kernel, Variant};
pub use layout::{MAX_RANK, Shape};
pub use operand::options::{Directed, in_pool, on_backend};
pub use operand::quantized::{
    Quantized, affine, affine_blocked, affine_per_axis, symmetric, symmetric_blocked,
    symmetric_per_axis,
};
pub use operand::view::{InPlace, Strided, View, ViewMut};
pub use operand::{Input, Output, Tensor, TensorMut};
pub use pool::Pool;
#[cfg(feature = "rayon")]
pub use pool::Rayon;
pub use storage::{Granularity, Scheme, Storage, marker};
#[cfg(feature = "alloc")]
pub use {
    dot::packed::Packed,
    network::{CompiledNetwork, CompiledNode, Encoding, Network, ValueId},
    registry::Registry,
    verify::{Verified, verify, verify_sample},
};

/// What only generated code and the op library need. None of it is stable.
#[doc(hidden)]
pub mod __private {
    pub use crate::backend::tokens::*;
    pub use crate::codec::Codec;
    pub use crate::dot::run as dot_driver;
    pub use crate::kernel::{Compiled, Definition};
    pub use crate::math::Work;
    pub use crate::operand::options::{Options, arranged};
    pub use crate::operand::{Dense, Raw, Source, Target};
    pub use crate::plan::arrange::{Arrangement, ViewLogic};
    pub use crate::plan::{
        call, dense::try_dense, map::run as map_driver, reduce::run as reduce_driver,
    };
    pub use crate::program::*;
    pub use crate::simd::{Mask, Real, Simd, rarely};
    pub use crate::tile::{
        Access, Ahead, Plain, Port, Quotient, STRIP, Scaled, Strip, load_index, uniform,
        uniform_index,
    };
    #[cfg(feature = "alloc")]
    pub use crate::verify::run_reference;
    pub use crate::{__per_backend as per_backend, __tiles as tiles};

    /// The names that a kernel's hidden module uses.
    pub mod prelude {
        pub use super::*;
        pub use crate::marker::{Blocked, PerAxis, PerTensor, Quant, Symmetric};
        pub use crate::{
            Dtype, E8M0, F4E2M1, F8E4M3, F8E5M2, Granularity, I4, Storage, U4, bf16, f16,
        };
    }
}
