//! The one error type. It needs no allocator: its message is a template and a few values.

use super::{Backend, Dtype, Granularity, Scheme, Storage};
use core::fmt;

/// Builds an [`Error`] from its kind and a message with up to three `{}`.
macro_rules! error {
    ($kind:ident, $template:literal $(, $value:expr)* $(,)?) => {
        $crate::types::Error::new($crate::types::error::ErrorKind::$kind, $template, &[$($value.into()),*])
    };
}

/// Returns an [`error!`].
macro_rules! bail {
    ($($error:tt)*) => {
        return Err(error!($($error)*))
    };
}

/// Returns an [`error!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)*) => {
        if !$condition {
            bail!($($error)*);
        }
    };
}

/// What was wrong with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank or a length does not fit the spec, the other operands or the data.
    Shape,
    /// An axis is out of range or named twice.
    Axis,
    /// Strides leave the data, or cannot express the requested view.
    Layout,
    /// A scale, a zero point, their count or a block length is wrong.
    Quantization,
    /// Elements that are written overlap others.
    Overlap,
    /// A size does not fit in `isize`.
    Overflow,
    /// A maximum or a minimum of no elements.
    Empty,
    /// An attribute is missing, unknown or of the wrong type.
    Attribute,
    /// The operands are not what the kernel takes, or was configured for.
    Unsupported,
    /// The backend is unknown, or this CPU cannot run it.
    Backend,
    /// A name or the number of an output is unknown, or a name is already taken.
    Name,
    /// A value of a network is unknown, is read before it is written, or has data twice or never.
    Network,
    /// `verify` found a result that differs from the reference.
    Mismatch,
    /// A position that comes from data, such as the id of a token, is outside its axis.
    Position,
    /// The buffer that was given to `in_scratch` is too small.
    Scratch,
    /// The weights that were given to a model are not those that its source was made with.
    Weights,
}

/// A refused call. Nothing has been written.
///
/// ```
/// use kernelsmith::{ErrorKind, affine, ops};
///
/// let error = ops::quantize(&[1.0_f32], affine(&mut [0_i8], 1.0, 200)).unwrap_err();
/// assert_eq!((error.kind(), error.operand()), (ErrorKind::Quantization, Some("output")));
/// assert_eq!(error.to_string(), "quantize: `output`: zero point 200 is not a value of i8");
/// ```
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    template: &'static str,
    values: [Value; 3],
    kernel: Option<Name>,
    operand: Option<Name>,
    #[cfg(feature = "alloc")]
    text: Option<alloc::boxed::Box<Text>>,
}

/// A thin pointer, which keeps `Error` small.
pub(crate) type Name = &'static &'static str;

#[cfg(feature = "alloc")]
#[derive(Clone, Default)]
struct Text {
    before: alloc::string::String,
    after: alloc::string::String,
}

macro_rules! values {
    ($($variant:ident($type:ty)),*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Value { $($variant($type)),* }

        $(impl From<$type> for Value {
            fn from(value: $type) -> Self { Self::$variant(value) }
        })*

        impl fmt::Display for Value {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self { $(Self::$variant(value) => value.fmt(f)),* }
            }
        }
    };
}
values!(
    Count(usize),
    Offset(isize),
    Int(i32),
    Long(i64),
    Float(f32),
    Name(Name),
    Dtype(Dtype),
    Storage(Described),
    Backend(Backend)
);

/// A storage in half the bytes, which keeps `Error` small.
#[derive(Clone, Copy)]
pub(crate) struct Described(Dtype, Option<(Scheme, Granularity)>);

impl From<Storage> for Value {
    fn from(storage: Storage) -> Self {
        storage
            .format()
            .map_or(Described(storage.dtype(), storage.quantization()).into(), |format| {
                Self::Name(&format.0.name)
            })
    }
}

impl fmt::Display for Described {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self(dtype, None) => Storage::plain(dtype),
            Self(dtype, Some((Scheme::Affine, granularity))) => Storage::affine(dtype, granularity),
            Self(dtype, Some((Scheme::Symmetric, granularity))) => {
                Storage::symmetric(dtype, granularity)
            }
        }
        .fmt(f)
    }
}

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(kind: ErrorKind, template: &'static str, given: &[Value]) -> Self {
        let mut values = [Value::Count(0); 3];
        values[..given.len()].copy_from_slice(given);
        Self {
            kind,
            template,
            values,
            kernel: None,
            operand: None,
            #[cfg(feature = "alloc")]
            text: None,
        }
    }

    /// What was wrong.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The operand at fault, by its name in the spec. Outputs are `output`, or `output 0` and so on.
    #[must_use]
    pub fn operand(&self) -> Option<&str> {
        self.operand.copied()
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn of(mut self, operand: Name) -> Self {
        self.operand.get_or_insert(operand);
        self
    }

    pub(crate) fn in_kernel(mut self, kernel: Name) -> Self {
        self.kernel = Some(kernel);
        self
    }

    /// Puts text in front of the message.
    #[cfg(feature = "alloc")]
    pub(crate) fn within(mut self, place: fmt::Arguments<'_>) -> Self {
        self.text.get_or_insert_default().before.insert_str(0, &alloc::format!("{place}: "));
        self
    }

    /// Puts text after the message, if there is an allocator.
    #[cfg_attr(not(feature = "alloc"), allow(unused_mut, unused_variables))]
    #[inline(never)]
    pub(crate) fn adding(mut self, detail: fmt::Arguments<'_>) -> Self {
        #[cfg(feature = "alloc")]
        let _ = fmt::write(&mut self.text.get_or_insert_default().after, detail);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(feature = "alloc")]
        self.text.iter().try_for_each(|text| f.write_str(&text.before))?;
        self.kernel.iter().try_for_each(|kernel| write!(f, "{kernel}: "))?;
        self.operand.iter().try_for_each(|operand| write!(f, "`{operand}`: "))?;
        let mut pieces = self.template.split("{}");
        f.write_str(pieces.next().unwrap_or_default())?;
        pieces.zip(&self.values).try_for_each(|(piece, value)| write!(f, "{value}{piece}"))?;
        #[cfg(feature = "alloc")]
        self.text.iter().try_for_each(|text| f.write_str(&text.after))?;
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.kind)
    }
}

impl core::error::Error for Error {}

/// Displays items with commas between them.
pub(crate) struct Listed<I>(pub(crate) I);

impl<I: IntoIterator<Item: fmt::Display> + Clone> fmt::Display for Listed<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut items = self.0.clone().into_iter().enumerate();
        items.try_for_each(|(i, item)| write!(f, "{}{item}", if i == 0 { "" } else { ", " }))
    }
}
