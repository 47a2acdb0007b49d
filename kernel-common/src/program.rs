//! The enums of a program. The compiler writes a variant into generated code by its `Debug` name.

/// What a step of a program does. The compiler holds `Folds` in a `Vec`, and the runtime in a slice.
pub enum StepKind<Folds, StreamId> {
    /// Computes elementwise, and writes outputs.
    Map,
    /// Computes elementwise, and writes intermediates for later steps.
    Share,
    /// Runs some reductions in one pass over their axes.
    Fold(Folds),
    /// Runs a `dot`. The streams are those of its two operands and of its result.
    Product([StreamId; 3]),
}

/// An operation of an epilogue that can run on a product's results while they are in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpilogueFunction {
    /// [`Function::Add`].
    Add,
    /// [`Function::Mul`].
    Mul,
    /// [`Function::AtLeast`].
    AtLeast,
    /// [`Function::AtMost`].
    AtMost,
}

/// The type of an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttributeKind {
    /// An `f32`.
    F32,
    /// An `f64`, which makes that the working type.
    F64,
    /// An `i32`, an element of an array, or the choice of an `enum`.
    I32,
    /// A `bool`.
    Bool,
    /// The place of a named axis among an operand's dimensions.
    Axis,
}

impl AttributeKind {
    /// Every kind.
    pub const ALL: [Self; 5] = [Self::F32, Self::F64, Self::I32, Self::Bool, Self::Axis];

    /// The name in a spec.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I32 => "i32",
            Self::Bool => "bool",
            Self::Axis => "axis",
        }
    }
}

/// How a reduction combines its terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reduction {
    /// `sum_over`.
    Sum,
    /// `max_over`.
    Max,
    /// `min_over`.
    Min,
    /// `argmax_over`.
    Argmax,
    /// `argmin_over`.
    Argmin,
}

impl Reduction {
    /// Whether the result is the position of a term.
    #[inline]
    pub fn gives_position(self) -> bool {
        matches!(self, Self::Argmax | Self::Argmin)
    }

    /// Whether the result is the least or the greatest term.
    #[inline]
    pub fn gives_extreme(self) -> bool {
        matches!(self, Self::Min | Self::Max)
    }
}

/// The operators and the elementwise functions. As numbers, conditions are 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "most are the operators and functions of a spec, by name")]
#[rustfmt::skip]
pub enum Function {
    Add, Sub, Mul, Div, Neg, Abs, Min, Max, Floor, Ceil, Trunc, Round, RoundAway, Sqrt, Fma,
    Copysign, Exp, Exp2, Log, Log2, Tanh, Erf, Sin, Cos,
    Less, LessEqual, Equal, NotEqual, IsNan, And, Or, Not, Select,
    BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight, Remainder, CountOnes,
    /// A term, which a reduction takes in only where the condition before it holds.
    Only,
    /// In a format, the one of its later arguments that the first counts to.
    Table,
    /// Its second argument. The first is a pick that must be inside. Only the runtime sees this:
    /// the compiler has an operation of its own for it.
    Checked,

    // The compiler's passes make the rest. The runtime gets a body as written, so it sees none.

    /// A `Select` of a term or of what changes no result, so that the work for that can be skipped.
    Masked,
    /// `Min`, for a second argument that is not NaN.
    AtMost,
    /// `Max`, for a second argument that is not NaN.
    AtLeast,
    /// The first of two `dot`s, or the second where the first gives NaN.
    Retried,
    /// The quotient of whole numbers, rounded down. It is 0 for a divisor of 0.
    FloorDiv,
    /// A whole number in other lanes, of which it keeps the low bits.
    Wrap,
    /// A whole number in the working type, rounded to nearest.
    ToFloat,
    /// The same rounded to odd, so that a second rounding to a narrower type acts as the only one.
    ToOdd,
    /// A number of the working type as a whole one: truncated, saturated, and 0 for NaN.
    FromFloat,
    /// A condition on whole numbers as one that can select numbers of the working type.
    ToMask,
    /// The reverse of `ToMask`.
    FromMask,
}

impl Function {
    /// Whether the function is a polynomial rather than an instruction.
    pub fn is_math(self) -> bool {
        use Function::*;
        matches!(self, Exp | Exp2 | Log | Log2 | Tanh | Erf | Sin | Cos)
    }

    /// Whether the result is a condition rather than a number.
    pub fn gives_condition(self) -> bool {
        use Function::*;
        matches!(self, Less | LessEqual | Equal | NotEqual | IsNan | And | Or | Not)
            || matches!(self, ToMask | FromMask)
    }

    /// Whether the function takes only whole numbers.
    pub fn is_bit_operation(self) -> bool {
        use Function::*;
        matches!(self, BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight | Remainder | CountOnes)
    }

    /// Whether the function compares two numbers.
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Less | Self::LessEqual | Self::Equal | Self::NotEqual)
    }

    /// Rust's binary operator for the function, on numbers or on conditions.
    pub fn operator(self) -> Option<&'static str> {
        Some(match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Less => "<",
            Self::LessEqual => "<=",
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::And => "&&",
            Self::Or => "||",
            Self::BitAnd => "&",
            Self::BitOr => "|",
            Self::BitXor => "^",
            Self::ShiftLeft => "<<",
            Self::ShiftRight => ">>",
            Self::Remainder => "%",
            _ => return None,
        })
    }
}
