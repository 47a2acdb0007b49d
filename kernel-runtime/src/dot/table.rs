//! The table of microkernels, with a row for each kind of CPU.
//!
//! An extension that only products use, such as AVX-VNNI, is a row here and not a backend. Other
//! kernels are then not compiled a second time for it.

use super::decode::{NarrowPanels, decode};
use super::lanewise::{Lanewise, multiply as in_lanes, narrow_lanes};
use super::left::{Rows, arrange};
use super::lone_row::{Columns, multiply as by_columns, multiply_halves as by_half_columns};
use super::microkernel::{Bytes, Floats, GroupedFloats, Job, Nibbles, Pairs, Unpacked, multiply};
use super::{BlockKernels, Product, ProductTile, Progress, StagedRanges};
use crate::simd::{RoutineSimd, Simd, tokens::Scalar};
use crate::types::scratch::IS_SMALL;
use crate::types::{Backend, Cpu};

/// Adds a k block to the results of a tile.
pub(super) type Multiply = fn(&Product, &ProductTile<'_>, &Progress, &mut [StagedRanges; 2]);

/// The code of products for one kind of CPU.
#[derive(Clone, Copy)]
pub struct Microkernels {
    /// The name of the instructions which its integers use.
    pub(crate) name: &'static str,
    /// That of the instructions which its floats use.
    float_name: &'static str,
    backend: Backend,
    /// Whether the CPU has what the row needs beyond its backend.
    is_available: fn() -> bool,
    /// [`RoutineSimd::SPREADS_BYTES`], for the code that stages the left side.
    pub(super) spreads_bytes: bool,
    /// [`RoutineSimd::MIXES_SIGNS`], for the same code.
    pub(super) mixes_signs: bool,
    /// The lanes in a vector of floats.
    pub(crate) float_lanes: usize,
    /// Its place in the table.
    pub(super) index: usize,
    /// What prepares the jobs of the microkernels. These are the same functions in every row.
    pub(super) multiply_floats: Multiply,
    pub(super) multiply_integers: Multiply,
    pub(super) floats: unsafe fn(&Job),
    pub(super) grouped_floats: unsafe fn(&Job),
    pub(super) decode: unsafe fn(&Job, &NarrowPanels),
    /// One row by columns of `f32`, and by columns of 16-bit floats.
    pub(super) lone_row: [unsafe fn(&Job, &Columns); 2],
    pub(super) arrange: unsafe fn(&Rows),
    pub(super) bytes: unsafe fn(&Job),
    /// For weights whose pairs of bytes rarely saturate, if that is faster.
    pub(super) pairs: Option<unsafe fn(&Job)>,
    pub(super) nibbles: unsafe fn(&Job),
    /// Lanewise products with a left side of `u8`, of `i8` and of `f32`.
    pub(super) lanewise: [unsafe fn(&Lanewise<'_>); 3],
    /// The lanes in the narrowest block of the last.
    pub(super) narrow_float_lanes: usize,
}

/// Calls the macro `$then` with each of the target's rows but the scalar one, the best first.
///
/// A row is `backend: features token, features token, is_available;`. Floats are compiled with the
/// first features and token, which are the backend's. Integers use the second, which may differ.
macro_rules! with_vector_rows {
    ($then:ident $($rest:tt)*) => {{
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        let rows = $then! {
            Avx512: avx512 crate::simd::tokens::Avx512, avx512vnni crate::simd::tokens::Avx512<true>, || crate::types::cpu::has(crate::types::cpu::Extension::Avx512Vnni);
            // Without VNNI, wider integer products would be compiled for Skylake alone.
            Avx512: avx512 crate::simd::tokens::Avx512, avx2 crate::simd::tokens::Avx2, || true;
            Avx2: avx2 crate::simd::tokens::Avx2, avxvnni crate::simd::tokens::Avx2<true>, || crate::types::cpu::has(crate::types::cpu::Extension::AvxVnni);
            Avx2: avx2 crate::simd::tokens::Avx2, avx2 crate::simd::tokens::Avx2, || true;
            $($rest)*
        };
        #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
        let rows = $then! {
            Neon: neon crate::simd::tokens::Neon, i8mm crate::simd::tokens::Neon<{ crate::simd::neon::I8MM }>, crate::simd::neon::has::<{ crate::simd::neon::I8MM }>;
            Neon: neon crate::simd::tokens::Neon, sdot crate::simd::tokens::Neon<{ crate::simd::neon::SDOT }>, crate::simd::neon::has::<{ crate::simd::neon::SDOT }>;
            Neon: neon crate::simd::tokens::Neon, neon crate::simd::tokens::Neon, || true;
            $($rest)*
        };
        #[cfg(all(target_arch = "wasm32", target_feature = "relaxed-simd"))]
        let rows = $then! {
            Simd128: relaxed crate::simd::tokens::Simd128<true>, relaxed crate::simd::tokens::Simd128, || crate::types::cpu::has(crate::types::cpu::Extension::FusedMadd);
            Simd128: simd128 crate::simd::tokens::Simd128, simd128 crate::simd::tokens::Simd128, || true;
            $($rest)*
        };
        #[cfg(all(target_arch = "wasm32", target_feature = "simd128", not(target_feature = "relaxed-simd")))]
        let rows = $then! {
            Simd128: simd128 crate::simd::tokens::Simd128, simd128 crate::simd::tokens::Simd128, || true;
            $($rest)*
        };
        #[cfg(not(any(all(target_arch = "wasm32", target_feature = "simd128"), all(target_arch = "x86_64", target_feature = "sse2"), all(target_arch = "aarch64", target_feature = "neon"))))]
        let rows = $then! { $($rest)* };
        rows
    }};
}

/// Compiles the [`Microkernels`] of each row.
macro_rules! microkernels {
    ($($backend:ident: $base:ident $base_token:ty, $features:ident $token:ty, $is_available:expr;)*) => {
        &[$(Microkernels {
            name: stringify!($features),
            float_name: stringify!($base),
            backend: Backend::$backend,
            is_available: $is_available,
            spreads_bytes: <$token>::SPREADS_BYTES,
            mixes_signs: <$token>::MIXES_SIGNS,
            float_lanes: <$base_token as Simd>::LANES,
            index: 0,
            multiply_floats: super::float::multiply,
            multiply_integers: super::integer::multiply,
            floats: compile_for!($base $base_token, multiply[Floats] (job: &Job)),
            grouped_floats: compile_for!($base $base_token, multiply[GroupedFloats] (job: &Job)),
            decode: compile_for!($base $base_token, decode[] (job: &Job, narrow: &NarrowPanels)),
            lone_row: [
                compile_for!($base $base_token, by_columns[] (job: &Job, columns: &Columns)),
                compile_for!($base $base_token, by_half_columns[] (job: &Job, columns: &Columns)),
            ],
            arrange: compile_for!($features $token, arrange[] (rows: &Rows)),
            bytes: compile_for!($features $token, multiply[Bytes] (job: &Job)),
            pairs: const {
                let pairs: unsafe fn(&Job) = compile_for!($features $token, multiply[Pairs] (job: &Job));
                if <$token>::SUMS_PAIRS { Some(pairs) } else { None }
            },
            nibbles: compile_for!($features $token, multiply[Nibbles] (job: &Job)),
            lanewise: [
                compile_for!($features $token, in_lanes[u8] (tile: &Lanewise<'_>)),
                compile_for!($features $token, in_lanes[i8] (tile: &Lanewise<'_>)),
                compile_for!($base $base_token, in_lanes[f32] (tile: &Lanewise<'_>)),
            ],
            narrow_float_lanes: narrow_lanes::<$base_token>(),
        }),*]
    };
}

/// Whether parts get separate microkernels for small bytes and for plain jobs. Those repay their code
/// where a large unsigned byte takes more instructions to multiply.
const fn specializes_parts<S: RoutineSimd>() -> bool {
    S::SPREADS_BYTES || S::RIGHT_BIAS != 0
}

/// Compiles the [`BlockKernels`] of each row. Unless it [specializes](specializes_parts) them, the four
/// entries are the same microkernel.
macro_rules! block_kernels {
    ($($backend:ident: $base:ident $base_token:ty, $features:ident $token:ty, $is_available:expr;)*) => {
        &[$(BlockKernels {
            run: super::blocks::multiply,
            parts: [
                [
                    compile_for!($features $token, multiply[Unpacked<false, false>] (job: &Job)),
                    compile_for!($features $token, multiply[Unpacked<false, { specializes_parts::<$token>() }>] (job: &Job)),
                ],
                [
                    compile_for!($features $token, multiply[Unpacked<{ specializes_parts::<$token>() }, false>] (job: &Job)),
                    compile_for!($features $token, multiply[Unpacked<{ specializes_parts::<$token>() }, { specializes_parts::<$token>() }>] (job: &Job)),
                ],
            ],
        }),*]
    };
}

const TABLE: &[Microkernels] =
    with_vector_rows!(microkernels Scalar: scalar Scalar, scalar Scalar, || true;);
static BLOCK_TABLE: &[BlockKernels] =
    with_vector_rows!(block_kernels Scalar: scalar Scalar, scalar Scalar, || true;);

/// The microkernels for block formats that go with a row.
pub fn block_kernels(row: &Microkernels) -> &'static BlockKernels {
    &BLOCK_TABLE[row.index]
}

impl Microkernels {
    /// The same row with the code of the last one that has the same instructions. The optimizer would not
    /// merge their copies.
    const fn sharing_code(mut self) -> Self {
        let mut later = self.index + 1;
        while later < TABLE.len() {
            let other = TABLE[later];
            if other.float_name.eq_ignore_ascii_case(self.float_name) {
                (self.floats, self.grouped_floats) = (other.floats, other.grouped_floats);
                (self.decode, self.lone_row) = (other.decode, other.lone_row);
                self.lanewise[2] = other.lanewise[2];
            }
            if other.name.eq_ignore_ascii_case(self.name) {
                (self.arrange, self.bytes) = (other.arrange, other.bytes);
                (self.pairs, self.nibbles) = (other.pairs, other.nibbles);
                (self.lanewise[0], self.lanewise[1]) = (other.lanewise[0], other.lanewise[1]);
            }
            later += 1;
        }
        self
    }
}

/// The kinds of product that a table has microkernels for.
#[derive(Clone, Copy)]
pub(crate) struct Kinds {
    pub(crate) floats: Coverage,
    pub(crate) integers: Coverage,
}

/// How many of the products of floats or of integers there are microkernels for.
#[derive(Clone, Copy)]
pub(crate) enum Coverage {
    None,
    /// Those of `f32` with no window, or those of 8-bit integers.
    Plain,
    All,
}

/// A row for each kind of CPU.
pub(crate) struct Table([Microkernels; TABLE.len()]);

impl Table {
    /// One that refers to no code for the other kinds, so that a program does not link that.
    pub(crate) const fn of(kinds: Kinds) -> Self {
        const UNLINKED: &str = "the compiler has listed each kind of product";
        let mut rows = [TABLE[0]; TABLE.len()];
        let mut index = 0;
        while index < rows.len() {
            let mut row = Microkernels { index, ..TABLE[index] }.sharing_code();
            if matches!(kinds.floats, Coverage::None) {
                row.multiply_floats = |_, _, _, _| panic!("{UNLINKED}");
                row.floats = |_| panic!("{UNLINKED}");
                row.lanewise[2] = |_| panic!("{UNLINKED}");
            }
            let has_all_floats = matches!(kinds.floats, Coverage::All);
            if !has_all_floats {
                row.decode = |_, _| panic!("{UNLINKED}");
            }
            if !has_all_floats || IS_SMALL {
                row.grouped_floats = |_| panic!("{UNLINKED}");
            }
            if matches!(kinds.floats, Coverage::None) || row.float_lanes == 1 {
                row.lone_row[0] = |_, _| panic!("{UNLINKED}");
            }
            if !has_all_floats || row.float_lanes == 1 {
                row.lone_row[1] = |_, _| panic!("{UNLINKED}");
            }
            if matches!(kinds.integers, Coverage::None) {
                row.multiply_integers = |_, _, _, _| panic!("{UNLINKED}");
                row.arrange = |_| panic!("{UNLINKED}");
                row.bytes = |_| panic!("{UNLINKED}");
                row.pairs = None;
                row.lanewise[0] = |_| panic!("{UNLINKED}");
                row.lanewise[1] = |_| panic!("{UNLINKED}");
            }
            if !matches!(kinds.integers, Coverage::All) {
                row.nibbles = |_| panic!("{UNLINKED}");
            }
            rows[index] = row;
            index += 1;
        }
        Self(rows)
    }

    /// The best row that a backend can use on this CPU.
    pub(crate) fn row_for(&self, cpu: Cpu) -> &Microkernels {
        let suits = |row: &&Microkernels| row.backend == cpu.backend() && (row.is_available)();
        self.0.iter().find(suits).expect("each backend has a row that needs nothing more")
    }
}
