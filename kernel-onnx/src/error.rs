//! The one error type.

use std::fmt;

/// Why a model cannot be imported. If several ops or attributes are unsupported, it lists them all.
#[derive(Clone)]
pub struct Error(pub(crate) String);

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Builds an [`Error`] as `format!` builds a string.
macro_rules! error {
    ($($message:tt)*) => { $crate::Error(format!($($message)*)) };
}

/// Returns an [`error!`].
macro_rules! bail {
    ($($message:tt)*) => { return Err(error!($($message)*)) };
}

/// Returns an [`error!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            bail!($($message)*);
        }
    };
}

impl Error {
    /// Puts a place in front of the message.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

/// A name from a model, in backquotes, and safe to print on one line of a terminal or of a comment.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "'").escape_debug())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// It prints as `Display` does, since that is how a `build.rs` shows the error that it returns.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
