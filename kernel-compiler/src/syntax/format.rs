//! Parses the declaration of a block format.

use super::expression::expression;
use super::item::{list, named, text_between};
use super::{Expr, expected};
use proc_macro2::Span;
use syn::parse::ParseStream;
use syn::{Error, Ident, Result, Token, braced, bracketed, parenthesized, token};

/// What a format's type needs, which is known even if the rest has a mistake.
pub(crate) struct Heading {
    pub(crate) attributes: Vec<syn::Attribute>,
    pub(crate) visibility: syn::Visibility,
    pub(crate) name: Ident,
}

pub(crate) struct Format {
    pub(crate) axes: Vec<(Ident, usize, Span)>,
    pub(crate) turns: Vec<Turns>,
    pub(crate) formula: Expr,
    /// The declaration as written, after its name.
    pub(crate) text: String,
}

/// Fields that take turns along some axes, or one alone.
pub(crate) struct Turns {
    /// The name and the type of each.
    pub(crate) fields: Vec<(Ident, Ident)>,
    pub(crate) axes: Vec<Ident>,
}

impl Format {
    pub(crate) fn fields(&self) -> impl Iterator<Item = &Ident> + Clone {
        self.turns.iter().flat_map(|turns| &turns.fields).map(|(name, _)| name)
    }
}

pub(super) fn heading(input: ParseStream<'_>) -> Result<Heading> {
    let (attributes, visibility) = (input.call(syn::Attribute::parse_outer)?, input.parse()?);
    input.parse::<Ident>()?;
    Ok(Heading { attributes, visibility, name: input.parse()? })
}

pub(super) fn format(input: ParseStream<'_>) -> Result<Format> {
    let (name, start) = (heading(input)?.name, input.cursor());
    let after_name = |message| Error::new(name.span(), message);
    if !input.peek(token::Bracket) {
        return Err(after_name("expected the axes of a block after this name, as in `[j = 32]`"));
    }
    let (axes, fields);
    bracketed!(axes in input);
    let axes = list(&axes, |input| match named(input)? {
        (axis, Some((len @ 1.., span))) => Ok((axis, len, span)),
        (axis, _) => Err(Error::new(
            axis.span(),
            format!("an axis of a block needs a length above 0, as in `{axis} = 32`"),
        )),
    })?;
    if !input.peek(token::Brace) {
        return expected(input, "the fields, as in `{ d: f16, q: i8[j] }`");
    }
    braced!(fields in input);
    let turns = list(&fields, turns)?;
    if input.parse::<Option<Token![=>]>>()?.is_none() {
        return Err(after_name(
            "this format needs `=>` after its fields, and then the value of an element",
        ));
    }
    let formula = expression(input, 1)?;
    let text = text_between(start, input.cursor());
    if input.is_empty() {
        return Err(after_name("this format needs a `;` at its end"));
    }
    if input.parse::<Option<Token![;]>>()?.is_none() {
        return expected(input, "an operator, or `;`");
    }
    if axes.is_empty() || turns.iter().all(|turns| turns.fields.is_empty()) {
        return Err(after_name("a format needs an axis and a field"));
    }
    Ok(Format { axes, turns, formula, text })
}

fn turns(input: ParseStream<'_>) -> Result<Turns> {
    let field =
        |input: ParseStream<'_>| Ok((super::item::typed_name(input, "u4")?, input.parse()?));
    let content;
    let fields = if input.peek(token::Paren) {
        parenthesized!(content in input);
        list(&content, field)?
    } else {
        vec![field(input)?]
    };
    if !input.peek(token::Bracket) {
        return Ok(Turns { fields, axes: Vec::new() });
    }
    let content;
    bracketed!(content in input);
    Ok(Turns { fields, axes: list(&content, |input| input.parse())? })
}
