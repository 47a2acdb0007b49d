//! Parses bodies. Chains of operators and of `else if` stay flat, so only brackets nest.

use super::expected;
use super::item::list;
use crate::ir::Constant;
use crate::limits;
use proc_macro2::{Delimiter, Span, TokenTree};
use syn::buffer::Cursor;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Ident, Lit, Result, Token, braced, bracketed, parenthesized, token};

pub(crate) struct Block {
    pub(crate) bindings: Vec<(Pattern, Expr)>,
    pub(crate) result: Box<Expr>,
    /// The block as written, for documentation.
    pub(crate) text: Option<String>,
}

pub(crate) enum Pattern {
    /// `None` for `_`.
    Name(Option<Ident>),
    Tuple(Span, Vec<Option<Ident>>),
}

/// The precedence of `==`, `<` and their kin.
pub(crate) const COMPARISON: u8 = 3;

#[derive(Clone, Copy)]
pub(crate) struct Operator {
    pub(crate) text: &'static str,
    pub(crate) precedence: u8,
    pub(crate) span: Span,
}

pub(crate) enum Axes {
    Rest(Span),
    Named(Ident),
}

pub(crate) enum Suffix {
    As(Ident),
    /// `[axis = position, ..., else value]`
    Picks(Vec<(Ident, Expr)>, Option<Expr>),
    /// `[place]`, of an array.
    Element(Expr),
}

pub(crate) enum Expr {
    Number(Span, Constant),
    Truth(Span, bool),
    Name(Ident),
    Axes(Span, Vec<Axes>),
    Call(Ident, Vec<Expr>),
    Tuple(Span, Vec<Expr>),
    Block(Block),
    If(Span, Vec<(Expr, Block)>, Block),
    Prefixed(Vec<Operator>, Box<Expr>),
    Suffixed(Box<Expr>, Vec<Suffix>),
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
    /// `|pattern| value`, the step of a `scan` or a `scatter`.
    Closure(Span, Pattern, Box<Expr>),
    /// `axis = position`, or several of those in brackets: the place of a `scatter`.
    Place(Span, Vec<(Ident, Expr)>),
}

impl Expr {
    /// The token to blame.
    pub(crate) fn span(&self) -> Span {
        match self {
            Self::Number(span, ..)
            | Self::Truth(span, _)
            | Self::Axes(span, _)
            | Self::Tuple(span, _)
            | Self::Closure(span, ..)
            | Self::Place(span, _)
            | Self::If(span, ..) => *span,
            Self::Name(name) | Self::Call(name, _) => name.span(),
            Self::Block(block) => block.result.span(),
            Self::Prefixed(_, inner) | Self::Suffixed(inner, _) => inner.span(),
            Self::Chain(first, rest) => rest
                .iter()
                .rev()
                .min_by_key(|(operator, _)| operator.precedence)
                .map_or(first.span(), |(operator, _)| operator.span),
        }
    }
}

pub(super) fn block(input: ParseStream<'_>, depth: usize) -> Result<Block> {
    if !input.peek(token::Brace) {
        return expected(input, "`{`");
    }
    let content;
    let braces = braced!(content in input).span.join();
    let text = (depth == 0).then(|| {
        braces
            .source_text()
            .filter(|text| text.starts_with('{'))
            .unwrap_or_else(|| format!("{{ {} }}", content.cursor().token_stream()))
    });
    let mut bindings = Vec::new();
    while let Some(keyword) = content.parse::<Option<Token![let]>>()? {
        let pattern = pattern(&content)?;
        if content.peek(Token![:]) {
            return Err(content.error(
                "a `let` has no type: every value is a real number; `v as f16` rounds one",
            ));
        }
        content.parse::<Token![=]>()?;
        bindings.push((pattern, expression(&content, depth + 1)?));
        if content.parse::<Option<Token![;]>>()?.is_none() {
            return Err(Error::new(keyword.span, "this `let` needs a `;` after its value"));
        }
    }
    if content.is_empty() {
        return Err(Error::new(braces, "a block must end with its value"));
    }
    let result = Box::new(expression(&content, depth + 1)?);
    if content.peek(Token![;]) {
        return Err(content.error("remove this `;`: a block is some `let`s and then its value"));
    }
    if !content.is_empty() {
        return expected(&content, "an operator, or the end of the block");
    }
    Ok(Block { bindings, result, text })
}

fn pattern(input: ParseStream<'_>) -> Result<Pattern> {
    let name = |input: ParseStream<'_>| match input.parse::<Option<Token![_]>>()? {
        Some(_) => Ok(None),
        None if input.peek(Token![mut]) => {
            Err(input.error("values cannot change; write another `let` of the same name"))
        }
        None => input.parse().map(Some),
    };
    if !input.peek(token::Paren) {
        return name(input).map(Pattern::Name);
    }
    let content;
    let span = parenthesized!(content in input).span.join();
    Ok(Pattern::Tuple(span, list(&content, name)?))
}

pub(crate) fn expression(input: ParseStream<'_>, depth: usize) -> Result<Expr> {
    if depth > limits::MAX_NESTING {
        return Err(input.error(format!(
            "this is nested {depth} deep, and the limit is {}; name some parts with `let`",
            limits::MAX_NESTING
        )));
    }
    let first = operand(input, depth)?;
    let mut rest = Vec::new();
    while let Some(operator) = operator(input)? {
        rest.push((operator, operand(input, depth)?));
    }
    Ok(if rest.is_empty() { first } else { Expr::Chain(Box::new(first), rest) })
}

fn operator(input: ParseStream<'_>) -> Result<Option<Operator>> {
    let span = input.span();
    macro_rules! operators {
        ($($token:tt $precedence:literal)*) => {$(
            if input.parse::<Option<Token![$token]>>()?.is_some() {
                return Ok(Some(Operator { text: stringify!($token), precedence: $precedence, span }));
            }
        )*};
    }
    macro_rules! refuse {
        ($($token:tt $advice:literal)*) => {$(
            if input.peek(Token![$token]) {
                return Err(input.error(concat!("there is no `", stringify!($token), "` here; ", $advice)));
            }
        )*};
    }
    refuse!(+= "write another `let`" -= "write another `let`" *= "write another `let`" /= "write another `let`");
    if input.peek(Token![*]) && input.peek2(Token![*]) {
        return Err(input.error("there is no `**` here; write `x * x`, or `pow(x, y)`"));
    }
    // An operator comes before those that it starts with.
    operators!(|| 1 && 2 << 7 >> 7 == 3 != 3 <= 3 >= 3 < 3 > 3 | 4 ^ 5 & 6 + 8 - 8 * 9 / 9 % 9);
    refuse!(? "write `if condition { a } else { b }`" = "compare with `==`, or bind a name with `let`");
    Ok(None)
}

/// An `$expression` from a `macro_rules!` macro is one operand, whatever its operators. A lone
/// name is just that name, and may be called.
fn is_fragment(input: ParseStream<'_>) -> bool {
    let is_name = |inside: Cursor<'_>| inside.ident().is_some_and(|(_, rest)| rest.eof());
    let group = input.cursor().any_group();
    group.is_some_and(|(inside, delimiter, ..)| delimiter == Delimiter::None && !is_name(inside))
}

/// Picks bind tightest, then `-` and `!`, then `as`.
fn operand(input: ParseStream<'_>, depth: usize) -> Result<Expr> {
    let mut prefixes = Vec::new();
    while !is_fragment(input) && (input.peek(Token![-]) || input.peek(Token![!])) {
        let punct: proc_macro2::Punct = input.parse()?;
        prefixes.push(Operator {
            text: if punct.as_char() == '-' { "-" } else { "!" },
            precedence: 10,
            span: punct.span(),
        });
    }
    let suffixed = |inner, suffixes: Vec<Suffix>| {
        if suffixes.is_empty() { inner } else { Expr::Suffixed(Box::new(inner), suffixes) }
    };
    let inner = primary(input, depth)?;
    let mut picks = Vec::new();
    while input.peek(token::Bracket) {
        let content;
        bracketed!(content in input);
        picks.push(brackets(&content, depth)?);
    }
    if input.peek(Token![.]) && input.peek2(Ident) {
        let method: Ident = input.parse::<Token![.]>().and_then(|_| input.parse())?;
        return Err(Error::new(
            method.span(),
            "there are no methods; call a function, as in `abs(x)` for `x.abs()`",
        ));
    }
    if input.peek(Token![.]) && input.peek2(Lit) {
        return Err(input.error("there are no fields; take a tuple apart with `let (a, b) = ...`"));
    }
    let picked = suffixed(inner, picks);
    let mut casts = Vec::new();
    while input.parse::<Option<Token![as]>>()?.is_some() {
        casts.push(Suffix::As(input.parse()?));
    }
    Ok(suffixed(
        if prefixes.is_empty() { picked } else { Expr::Prefixed(prefixes, Box::new(picked)) },
        casts,
    ))
}

/// What follows a value in brackets.
fn brackets(input: ParseStream<'_>, depth: usize) -> Result<Suffix> {
    const ADVICE: &str =
        "a pick names an axis and a position, as in `x[c = 0]` or `x[h = i + r, else 0.0]`";
    if !is_pick(input) {
        let span = input.span();
        return expression(input, depth + 1)
            .ok()
            .filter(|_| input.is_empty())
            .map(Suffix::Element)
            .ok_or_else(|| Error::new(span, ADVICE));
    }
    let mut otherwise = None;
    let picks = list(input, |input| {
        if otherwise.is_some() {
            return Err(input.error("`else` comes once, after all the positions"));
        }
        if input.parse::<Option<Token![else]>>()?.is_some() {
            otherwise = Some(expression(input, depth + 1)?);
            return Ok(None);
        }
        if !is_pick(input) {
            return Err(input.error(ADVICE));
        }
        pick(input, depth).map(Some)
    })?;
    Ok(Suffix::Picks(picks.into_iter().flatten().collect(), otherwise))
}

fn is_pick(input: ParseStream<'_>) -> bool {
    input.peek(Ident) && input.peek2(Token![=]) && !input.peek2(Token![==])
}

/// `axis = position`
fn pick(input: ParseStream<'_>, depth: usize) -> Result<(Ident, Expr)> {
    let (axis, _): (Ident, Token![=]) = (input.parse()?, input.parse()?);
    Ok((axis, expression(input, depth + 1)?))
}

/// The expressions in parentheses. Only those of a `scatter` may be a bare place.
fn arguments(input: ParseStream<'_>, depth: usize, takes_place: bool) -> Result<Vec<Expr>> {
    let content;
    parenthesized!(content in input);
    let mut items = Vec::new();
    while !content.is_empty() {
        items.push(if takes_place && is_pick(&content) {
            Expr::Place(content.span(), vec![pick(&content, depth)?])
        } else {
            expression(&content, depth + 1)?
        });
        if !content.is_empty() && content.parse::<Option<Token![,]>>()?.is_none() {
            return expected(&content, "an operator, `,` or `)`");
        }
    }
    Ok(items)
}

fn closure(input: ParseStream<'_>, depth: usize) -> Result<Expr> {
    const ADVICE: &str = "a step takes its state as one name, `_` or a tuple, as in `|(a, b)| ...`";
    let span = input.span();
    if input.peek(Token![||]) {
        return Err(input.error(ADVICE));
    }
    input.parse::<Token![|]>()?;
    let pattern = pattern(input)?;
    if input.parse::<Option<Token![|]>>()?.is_none() {
        return Err(input.error(ADVICE));
    }
    Ok(Expr::Closure(span, pattern, Box::new(expression(input, depth + 1)?)))
}

fn primary(input: ParseStream<'_>, depth: usize) -> Result<Expr> {
    let span = input.span();
    if is_fragment(input)
        && let TokenTree::Group(group) = input.parse()?
    {
        return (|input: ParseStream<'_>| expression(input, depth + 1)).parse2(group.stream());
    }
    if input.peek(Lit) {
        literal(input.parse()?)
    } else if input.peek(Token![if]) {
        conditional(input, depth)
    } else if input.peek(token::Brace) {
        block(input, depth).map(Expr::Block)
    } else if input.peek(Token![|]) {
        closure(input, depth)
    } else if input.peek(token::Paren) {
        let mut items = arguments(input, depth, false)?;
        Ok(if items.len() == 1 { items.remove(0) } else { Expr::Tuple(span, items) })
    } else if input.peek(Token![..]) {
        Ok(Expr::Axes(span, vec![axis(input)?]))
    } else if input.peek(token::Bracket) {
        let content;
        bracketed!(content in input);
        if is_pick(&content) {
            return Ok(Expr::Place(span, list(&content, |input| pick(input, depth))?));
        }
        Ok(Expr::Axes(span, list(&content, axis)?))
    } else if input.peek(Ident) {
        let name: Ident = input.parse()?;
        if input.peek(Token![::]) {
            return Err(Error::new(
                span,
                "a body cannot use Rust paths; write a number, `INF` or the bare name of a choice, or pass an attribute",
            ));
        }
        Ok(if input.peek(token::Paren) {
            let arguments = arguments(input, depth, name == "scatter")?;
            Expr::Call(name, arguments)
        } else {
            Expr::Name(name)
        })
    } else if input.peek(Token![for]) || input.peek(Token![while]) || input.peek(Token![loop]) {
        Err(input.error(
            "a body has no loops: it runs for every element, `sum_over` and its kin reduce, and `scan` carries a state",
        ))
    } else if input.peek(Ident::peek_any) {
        Err(input.error(format!(
            "a body has no `{}`; it is some `let`s and then a value",
            input.fork().call(Ident::parse_any)?
        )))
    } else {
        expected(input, "a value")
    }
}

fn axis(input: ParseStream<'_>) -> Result<Axes> {
    match input.parse::<Option<Token![..]>>()? {
        Some(rest) => Ok(Axes::Rest(rest.spans[0])),
        None if input.peek(Ident) => input.parse().map(Axes::Named),
        None => expected(
            input,
            "the name of an axis, or `..`; a list of numbers is an input, such as `mean: f32[c]`",
        ),
    }
}

fn literal(literal: Lit) -> Result<Expr> {
    let span = literal.span();
    let (digits, suffix) = match &literal {
        Lit::Bool(truth) => return Ok(Expr::Truth(span, truth.value)),
        Lit::Int(number) => (number.base10_digits(), number.suffix()),
        Lit::Float(number) => (number.base10_digits(), number.suffix()),
        _ => ("", ""),
    };
    match (digits.parse(), digits.parse()) {
        _ if !suffix.is_empty() => {
            Err(Error::new(span, format!("remove the `{suffix}`: a number takes the working type")))
        }
        (_, Ok(f64::INFINITY)) => {
            Err(Error::new(span, "this is too large for `f64`; infinity is `INF`"))
        }
        (Ok(narrow), Ok(wide)) => {
            Ok(Expr::Number(span, Constant::written(narrow, wide, digits.parse().ok())))
        }
        _ => Err(Error::new(span, "expected a number")),
    }
}

fn conditional(input: ParseStream<'_>, depth: usize) -> Result<Expr> {
    let (span, mut arms) = (input.span(), Vec::new());
    while let Some(keyword) = input.parse::<Option<Token![if]>>()? {
        arms.push((expression(input, depth + 1)?, block(input, depth)?));
        if input.parse::<Option<Token![else]>>()?.is_none() {
            return Err(Error::new(
                keyword.span,
                "this `if` needs an `else`: it selects between two values",
            ));
        }
    }
    Ok(Expr::If(span, arms, block(input, depth)?))
}
