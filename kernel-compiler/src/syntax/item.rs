//! Parses `type` sets, helpers and the signatures of kernels.

use super::expression::{block, expression};
use super::{Choice, Dimension, Enum, Helper, Kernel, Length, Named, Setting, Type, expected};
use crate::dtype::Dtype;
use syn::buffer::Cursor;
use syn::parse::ParseStream;
use syn::{Error, Ident, LitInt, Result, Token, bracketed, parenthesized, token};

pub(super) fn set(input: ParseStream<'_>) -> Result<Vec<Choice>> {
    let name = private_start::<Token![type]>(input, "a `type` set")?;
    if input.parse::<Option<Token![=]>>()?.is_none() {
        return Err(Error::new(
            name.span(),
            format!("expected `=` after this, as in `type {name} = f32 | f16;`"),
        ));
    }
    let choices = choices(input)?;
    if input.is_empty() {
        return Err(Error::new(name.span(), "this `type` set needs a `;` at its end"));
    }
    if input.parse::<Option<Token![;]>>()?.is_none() {
        return expected(input, "`|` or `;`; a `type` set has no axes");
    }
    Ok(choices)
}

pub(super) fn choices_of_enum(input: ParseStream<'_>) -> Result<Enum> {
    let (attributes, visibility) = (input.call(syn::Attribute::parse_outer)?, input.parse()?);
    let (_, name): (Token![enum], Ident) = (input.parse()?, input.parse()?);
    let content;
    syn::braced!(content in input);
    let variants = list(&content, |input| {
        let variant = (input.call(syn::Attribute::parse_outer)?, input.parse()?);
        if input.is_empty() || input.peek(Token![,]) {
            Ok(variant)
        } else {
            expected(input, "`,`; a choice is only a name")
        }
    })?;
    if variants.is_empty() {
        return Err(Error::new(name.span(), "an `enum` needs at least one choice"));
    }
    Ok(Enum { attributes, visibility, variants })
}

pub(super) fn helper(input: ParseStream<'_>) -> Result<Helper> {
    let name = private_start::<Token![fn]>(input, "a helper, which is a `fn` with no types,")?;
    let parameters = list(&parameters(input, &name)?, |input| input.parse())?;
    Ok(Helper { parameters, body: body(input, &name)? })
}

fn private_start<Keyword: syn::parse::Parse>(input: ParseStream<'_>, what: &str) -> Result<Ident> {
    let attributes = input.call(syn::Attribute::parse_outer)?;
    if let Some(attribute) = attributes.iter().find(|attribute| !attribute.path().is_ident("doc")) {
        return Err(Error::new_spanned(attribute, format!("{what} takes only doc comments")));
    }
    if input.peek(Token![pub]) {
        return Err(
            input.error(format!("{what} cannot be `pub`: it is used only within this `kernel!`"))
        );
    }
    input.parse::<Keyword>()?;
    input.parse()
}

fn parameters<'a>(input: ParseStream<'a>, name: &Ident) -> Result<syn::parse::ParseBuffer<'a>> {
    if input.peek(Token![<]) {
        return Err(input
            .error("a spec declares no generics; write `where T: f32 | f16` after the outputs"));
    }
    if !input.peek(token::Paren) {
        return Err(Error::new(name.span(), "expected parameters in `( )` after this name"));
    }
    let content;
    parenthesized!(content in input);
    Ok(content)
}

fn body(input: ParseStream<'_>, name: &Ident) -> Result<super::Block> {
    if input.is_empty() {
        return Err(Error::new(name.span(), "this function needs a body in `{ }`"));
    }
    block(input, 0)
}

pub(super) fn kernel(input: ParseStream<'_>) -> Result<Kernel> {
    let attributes = input.call(syn::Attribute::parse_outer)?;
    let visibility = input.parse()?;
    input.parse::<Token![fn]>()?;
    let name: Ident = input.parse()?;
    let content = parameters(input, &name)?;
    let inputs = list(&content, |input| Ok((typed_name(input, "f32")?, operand_type(input)?)))?;
    content.parse::<Option<Token![;]>>()?;
    let settings = list(&content, setting)?;
    if input.parse::<Option<Token![->]>>()?.is_none() {
        return Err(Error::new(
            name.span(),
            "a kernel needs an output, such as `-> f32`; a helper has no types at all",
        ));
    }
    let outputs = if input.peek(token::Paren) {
        let content;
        let parentheses = parenthesized!(content in input);
        Some(list(&content, operand_type)?).filter(|outputs| !outputs.is_empty()).ok_or_else(
            || Error::new(parentheses.span.join(), "a kernel needs an output, such as `-> f32`"),
        )?
    } else {
        vec![operand_type(input)?]
    };
    let (mut variables, mut lengths) = (Vec::new(), Vec::new());
    if input.parse::<Option<Token![where]>>()?.is_some() {
        list(input, |input| {
            if is_length(input) {
                length(input).map(|own| lengths.push(own))
            } else {
                variable(input).map(|own| variables.push(own))
            }
        })?;
    }
    let body = body(input, &name)?;
    Ok(Kernel { attributes, visibility, name, inputs, settings, outputs, variables, lengths, body })
}

/// Items with commas between them, up to the end, a `;` or a body.
pub(super) fn list<T>(
    input: ParseStream<'_>,
    mut item: impl FnMut(ParseStream<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    let is_over = || input.is_empty() || input.peek(Token![;]) || input.peek(token::Brace);
    let mut items = Vec::new();
    while !is_over() {
        items.push(item(input)?);
        if !is_over() {
            input.parse::<Token![,]>()?;
        }
    }
    Ok(items)
}

fn setting(input: ParseStream<'_>) -> Result<Setting> {
    let name = typed_name(input, "f32")?;
    if input.peek(token::Bracket) {
        let content;
        bracketed!(content in input);
        let kind = content.parse()?;
        if content.parse::<Option<Token![;]>>()?.is_none() {
            return expected(&content, "`;` and a length, as in `[i32; 2]`");
        }
        let len: LitInt = content.parse()?;
        return Ok(Setting {
            name,
            kind,
            len: Some((len.base10_parse::<u32>()? as usize, len.span())),
        });
    }
    let kind = input.parse()?;
    if input.peek(token::Bracket) || input.peek(Token![|]) || input.peek(Token![<]) {
        let message =
            format!("an attribute is one number; to make `{name}` an input, put it before the `;`");
        return Err(Error::new(name.span(), message));
    }
    Ok(Setting { name, kind, len: None })
}

/// `T = f32` is a mistaken variable.
fn is_length(input: ParseStream<'_>) -> bool {
    let ahead = input.fork();
    let is_type = |name: Ident| {
        Dtype::named(&name.to_string()).is_some() || name == "affine" || name == "symmetric"
    };
    ahead.parse::<Ident>().is_ok()
        && ahead.parse::<Token![=]>().is_ok()
        && !ahead.parse().is_ok_and(is_type)
}

fn length(input: ParseStream<'_>) -> Result<Length> {
    let (axis, _): (Ident, Token![=]) = (input.parse()?, input.parse()?);
    let (start, formula) = (input.cursor(), expression(input, 1)?);
    Ok(Length { axis, formula, text: text_between(start, input.cursor()) })
}

/// Some tokens on one line.
pub(super) fn text_between(mut start: Cursor<'_>, end: Cursor<'_>) -> String {
    let mut tokens = proc_macro2::TokenStream::new();
    while let Some((token, next)) = start.token_tree().filter(|_| start < end) {
        tokens.extend([token]);
        start = next;
    }
    tokens.to_string().split_whitespace().collect::<Vec<_>>().join(" ").replace(" [", "[")
}

fn variable(input: ParseStream<'_>) -> Result<(Ident, Vec<Choice>)> {
    if input.peek(Ident) && !input.peek2(Token![:]) && !input.peek2(Token![=]) {
        return Err(input
            .error("expected a variable and its choices, separated by `|`, as in `T: f32 | f16`"));
    }
    Ok((typed_name(input, "f32 | f16")?, choices(input)?))
}

pub(super) fn typed_name(input: ParseStream<'_>, example: &str) -> Result<Ident> {
    let name: Ident = input.parse()?;
    match input.parse::<Option<Token![:]>>()? {
        Some(_) => Ok(name),
        None => Err(Error::new(
            name.span(),
            format!("`{name}` needs a type, as in `{name}: {example}`"),
        )),
    }
}

fn operand_type(input: ParseStream<'_>) -> Result<Type> {
    let choices = choices(input)?;
    if !input.peek(token::Bracket) {
        return Ok(Type { choices, dimensions: None });
    }
    let content;
    bracketed!(content in input);
    let dimensions = Some(list(&content, dimension)?);
    if input.peek(Token![|]) {
        return Err(
            input.error("the axes come once, after the last choice, as in `f32 | f16[m, k]`")
        );
    }
    Ok(Type { choices, dimensions })
}

fn dimension(input: ParseStream<'_>) -> Result<Dimension> {
    if let Some(rest) = input.parse::<Option<Token![..]>>()? {
        return Ok(Dimension::Rest(rest.spans[0]));
    }
    if !input.peek(token::Paren) {
        return Ok(Dimension::Named(vec![named(input)?]));
    }
    let content;
    let span = parenthesized!(content in input).span.join();
    let parts = Some(list(&content, named)?).filter(|parts| parts.len() > 1);
    parts
        .map(Dimension::Named)
        .ok_or_else(|| Error::new(span, "brackets split an axis in two or more, as in `(g, c)`"))
}

pub(super) fn named(input: ParseStream<'_>) -> Result<Named> {
    if input.peek(Token![..]) || input.peek(token::Paren) {
        return Err(input.error("the parts of a split axis are names, as in `(g, c)`"));
    }
    if input.peek(LitInt) {
        let len: LitInt = input.parse()?;
        return Err(Error::new(len.span(), format!("an axis needs a name, as in `c = {len}`")));
    }
    let name = input.parse()?;
    if input.parse::<Option<Token![=]>>()?.is_none() {
        return Ok((name, None));
    }
    let len: LitInt = input.parse()?;
    Ok((name, Some((len.base10_parse::<u32>()? as usize, len.span()))))
}

fn alternatives<T>(input: ParseStream<'_>, item: impl Fn(Ident) -> Result<T>) -> Result<Vec<T>> {
    let mut items = Vec::new();
    while items.is_empty() || input.parse::<Option<Token![|]>>()?.is_some() {
        if input.peek(Token![&]) || input.peek(token::Bracket) {
            return Err(input.error("write only the dtype, as in `f32`, or with axes, as in `f32[m, k]`; the caller passes the slice"));
        }
        if !input.peek(Ident) {
            return expected(input, "a dtype, such as `f32`, or a scheme, such as `affine<u8>`");
        }
        items.push(item(input.parse()?)?);
    }
    if input.peek(Token![+]) {
        return Err(input.error("choices are separated by `|`"));
    }
    Ok(items)
}

fn choices(input: ParseStream<'_>) -> Result<Vec<Choice>> {
    alternatives(input, |name| {
        if input.parse::<Option<Token![<]>>()?.is_none() {
            return Ok(Choice { name, arguments: None });
        }
        let dtypes = alternatives(input, Ok)?;
        let granularities = if input.parse::<Option<Token![,]>>()?.is_some() {
            alternatives(input, Ok)?
        } else {
            Vec::new()
        };
        input.parse::<Token![>]>()?;
        Ok(Choice { name, arguments: Some((dtypes, granularities)) })
    })
}
