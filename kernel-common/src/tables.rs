//! The dtypes and the granularities, as tables that each crate builds its own type from.
//!
//! The runtime's types are public API, with their own methods and traits, so the runtime must define
//! them. Each macro here takes the name of another macro, and calls it once with all the rows.

/// Calls `$callback!` with a row for each dtype: its documentation, `Variant(RustType)`, and these.
///
/// | Column | Meaning |
/// | --- | --- |
/// | `name` | The name in a spec |
/// | `bits` | The width of an element |
/// | `codes` | Whether it can hold the codes of a quantized operand |
/// | `dot` | Whether a `dot` can read an input of it |
/// | `bounds` | The least and the greatest value, if it has no NaN and both fit an `i32` |
///
/// A new row goes last, since users can see the order in `Dtype::ALL` and through `as`.
#[macro_export]
macro_rules! dtype_table {
    ($callback:ident) => {
        $callback! {
            /// IEEE double precision.
            F64(f64) { name: "f64", bits: 64, codes: false, dot: false, bounds: None }
            /// IEEE single precision.
            F32(f32) { name: "f32", bits: 32, codes: false, dot: true, bounds: None }
            /// IEEE half precision.
            F16(f16) { name: "f16", bits: 16, codes: false, dot: true, bounds: None }
            /// The top half of an `f32`.
            Bf16(bf16) { name: "bf16", bits: 16, codes: false, dot: true, bounds: None }
            /// An 8-bit float up to ±448, with NaN but no infinities.
            F8E4M3(F8E4M3) { name: "f8e4m3", bits: 8, codes: true, dot: false, bounds: None }
            /// An 8-bit float up to ±57,344, with NaN and infinities.
            F8E5M2(F8E5M2) { name: "f8e5m2", bits: 8, codes: true, dot: false, bounds: None }
            /// A 4-bit float up to ±6, two to a byte.
            F4E2M1(F4E2M1) { name: "f4e2m1", bits: 4, codes: true, dot: false, bounds: Some((-6, 6)) }
            /// A power of two from 2^-127 to 2^127, or NaN.
            E8M0(E8M0) { name: "e8m0", bits: 8, codes: false, dot: false, bounds: None }
            /// A signed 32-bit integer.
            I32(i32) { name: "i32", bits: 32, codes: true, dot: false, bounds: Some((i32::MIN, i32::MAX)) }
            /// A signed 16-bit integer.
            I16(i16) { name: "i16", bits: 16, codes: true, dot: false, bounds: Some((-32_768, 32_767)) }
            /// An unsigned 16-bit integer.
            U16(u16) { name: "u16", bits: 16, codes: true, dot: false, bounds: Some((0, 65_535)) }
            /// A signed 8-bit integer.
            I8(i8) { name: "i8", bits: 8, codes: true, dot: true, bounds: Some((-128, 127)) }
            /// An unsigned 8-bit integer.
            U8(u8) { name: "u8", bits: 8, codes: true, dot: true, bounds: Some((0, 255)) }
            /// A signed 4-bit integer, two to a byte.
            I4(I4) { name: "i4", bits: 4, codes: true, dot: true, bounds: Some((-8, 7)) }
            /// An unsigned 4-bit integer, two to a byte.
            U4(U4) { name: "u4", bits: 4, codes: true, dot: true, bounds: Some((0, 15)) }
            /// One byte. Any byte but 0 reads as true.
            Bool(bool) { name: "bool", bits: 8, codes: false, dot: false, bounds: Some((0, 1)) }
            /// A signed 64-bit integer, for positions, copies and casts.
            I64(i64) { name: "i64", bits: 64, codes: false, dot: false, bounds: None }
            /// An unsigned 32-bit integer, for positions, copies and casts.
            U32(u32) { name: "u32", bits: 32, codes: false, dot: false, bounds: None }
        }
    };
}

/// Calls `$callback!` with a row for each granularity, from the coarsest: its documentation, its
/// variant, and its name in a spec.
#[macro_export]
macro_rules! granularity_table {
    ($callback:ident) => {
        $callback! {
            /// All of them.
            PerTensor "per_tensor",
            /// Those at one position along an axis.
            PerAxis "per_axis",
            /// A run of neighbours along an axis.
            Blocked "blocked",
        }
    };
}
