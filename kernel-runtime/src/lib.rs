//! The runtime of [kernelsmith](https://docs.rs/kernelsmith). Depend on that crate, which
//! re-exports everything here.

#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

#[cfg(all(
    target_arch = "x86",
    not(target_feature = "sse2"),
    not(target_os = "none"),
    not(target_os = "uefi")
))]
compile_error!(
    "kernelsmith does not support x86 without SSE2, whose floats do not round as IEEE 754 says"
);

// The layers, from the lowest. Each uses only those before it.
#[macro_use]
mod types;

#[macro_use]
mod simd;

mod codec;
mod math;
mod tile;

mod read;

mod dot;

mod plan;

mod exec;

mod api;

pub use api::configured::Configured;
pub use api::kernel::{Attribute, Kernel, Variant};
pub use api::operand::blocks::{BlockFormat, Blocks, BlocksMut};
pub use api::operand::options::{Directed, in_pool, in_scratch, on_backend};
pub use api::operand::quantized::{
    Quantized, affine, affine_blocked, affine_per_axis, symmetric, symmetric_blocked,
    symmetric_per_axis,
};
pub use api::operand::view::{InPlace, Strided, View, ViewMut};
pub use api::operand::{Input, Output, Tensor, TensorMut};
#[cfg(feature = "alloc")]
pub use api::{
    model,
    network::{CompiledNetwork, CompiledNode, Encoding, Network, Plans, ValueId},
    packed::Packed,
    prepared::Prepared,
    registry::Registry,
    verify::{Verified, verify, verify_sample},
};
pub use exec::pool::{InPlacePool, Pool};
#[cfg(feature = "rayon")]
pub use exec::rayon::Rayon;
#[cfg(feature = "std")]
pub use exec::workers::Workers;
pub use half::{bf16, f16};
pub use types::backend::Backend;
pub use types::dtype::{Dtype, E8M0, Element, F4E2M1, F8E4M3, F8E5M2, I4, U4};
pub use types::error::{Error, ErrorKind};
pub use types::format::Format;
pub use types::layout::{MAX_RANK, Shape};
pub use types::storage::{Granularity, Scheme, Storage, marker};

/// What only generated code and the op library need. None of it is stable.
#[doc(hidden)]
pub mod __private {
    pub use crate::api::hygiene::{EarlierBinding, last_binding};
    pub use crate::api::kernel::{Compiled, Definition, Takes, VariantOf, call};
    pub use crate::api::operand::{Readable, Writable};
    #[cfg(feature = "alloc")]
    pub use crate::api::verify::run_reference;
    pub use crate::api::view_logic::{
        Given, Known, ListSpec, Rearrangement, Spec, ViewLogic, refusal,
    };
    pub use crate::codec::Codec;
    pub use crate::codec::block::{BlockLanes, Layout, Units};
    pub use crate::dot::block_kernels;
    pub use crate::exec::{
        ALL_PRODUCTS, BYTE_PRODUCTS, CHECKED_STAGES, F32_PRODUCTS, FLOAT_PRODUCTS,
        INTEGER_PRODUCTS, Machine, ON_CODES, Options, PIPELINE, REMAINDERS, SELECT, STAGES,
        dense::try_dense,
    };
    pub use crate::math::Work;
    pub use crate::simd::tokens::*;
    pub use crate::simd::{Int, Mask, Real, RoutineSimd, Simd, Width, assume, rarely};
    pub use crate::tile::batch::Batch;
    pub use crate::tile::fold::{
        Extremes, Folding, Greatest, Lanes, Least, Lone, MOST_SIDE_BY_SIDE, Peak, Sum, Waiting,
        lane_numbers,
    };
    pub use crate::tile::whole::{Integer, Wholes};
    pub use crate::tile::whole_fold::{ByteSums, KeptLanes, WholeLanes};
    pub use crate::tile::{
        Codable, Coder, Direct, Indirect, Inside, LaneGroup, LaneLayout, Odd, Place, Places, Plain,
        Pointer, Quotient, SERIAL_LANES, STRIP, Scaled, SerialFns, SerialSum, SerialTile, Spare,
        Strip, Tile, TileFn, TileFns, read_chunk, write_chunk, write_positions,
    };
    pub use crate::types::exact::{Exact, Scope};
    pub use crate::types::format::{Declaration, Field, Parts, Routines};
    pub use crate::types::operand::{Dense, Raw};
    pub use crate::types::order::{RUN, taps_of};
    pub use crate::types::pipeline::*;
    pub use crate::types::program::*;
    pub use crate::{__multiplier as multiplier, __serial as serial, __tiles as tiles};

    /// The names that a kernel's hidden module uses.
    pub mod prelude {
        pub use super::*;
        pub use crate::marker::{Blocked, PerAxis, PerTensor, Quant, Symmetric};
        pub use crate::{
            BlockFormat, Dtype, E8M0, F4E2M1, F8E4M3, F8E5M2, Format, Granularity, I4, Storage, U4,
            bf16, f16,
        };
        pub use core::option::Option::{self, None, Some};
    }
}
