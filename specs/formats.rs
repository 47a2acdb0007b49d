//! The block formats of GGUF. Every spec knows them by their names in lower case.
//!
//! They are declared as yours would be, and a program compiles only those that it uses.

use crate::{BlockFormat, Format};

macro_rules! all {
    ($($format:ident)*) => {
        /// Every format of this module. Using it links the code of them all.
        pub const ALL: &[Format] = &[$($format::FORMAT),*];
    };
}

kernelsmith_macros::gguf_formats!(crate);

/// The format of this name, in either case. Using it links the code of them all.
///
/// ```
/// use kernelsmith::{BlockFormat, formats};
///
/// assert_eq!(formats::find("Q4_K"), Some(formats::Q4_K::FORMAT));
/// ```
#[inline]
#[must_use]
pub fn find(name: &str) -> Option<Format> {
    ALL.iter().copied().find(|format| format.name().eq_ignore_ascii_case(name))
}
