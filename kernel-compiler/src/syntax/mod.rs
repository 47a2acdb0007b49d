//! Tokens to a syntax tree. Each item is parsed alone, so one mistake spoils only that item.

mod expression;
mod format;
mod item;

pub(crate) use expression::{Axes, Block, COMPARISON, Expr, Operator, Pattern, Suffix, expression};
pub(crate) use format::{Format, Heading};

use crate::format::{FormatName, GGUF};
use crate::limits;
use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use std::cell::OnceCell;
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::{Error, Ident, Result};

#[derive(Default)]
pub(crate) struct File {
    pub(crate) sets: Vec<(Ident, Result<Vec<Choice>>)>,
    pub(crate) enums: Vec<(Ident, Result<Enum>)>,
    pub(crate) formats: Vec<(Heading, Result<Format>)>,
    /// The formats that every spec knows, once one is written.
    built_in: OnceCell<Box<File>>,
    pub(crate) helpers: Vec<(Ident, Result<Helper>)>,
    /// The helpers that every spec knows, once one may be called.
    prelude: OnceCell<Box<File>>,
    pub(crate) kernels: Vec<(Outline, Result<Kernel>)>,
    /// The first item that is of no known kind, or has no name.
    pub(crate) stray: Option<Error>,
}

impl File {
    /// The helpers that every spec knows.
    pub(crate) fn prelude(&self) -> &[(Ident, Result<Helper>)] {
        let specs = || include_str!("prelude.spec").parse().unwrap_or_default();
        &self.prelude.get_or_init(|| Box::new(parse(specs()))).helpers
    }

    /// Its own formats, and then those that they may shadow.
    pub(crate) fn format_names(&self) -> Vec<FormatName> {
        let own = self
            .formats
            .iter()
            .map(|(heading, _)| FormatName::own(heading.name.unraw().to_string()));
        own.chain(FormatName::built_in()).collect()
    }

    pub(crate) fn format(
        &self,
        FormatName { name, is_own }: FormatName,
    ) -> Option<&Result<Format>> {
        let file = if is_own {
            self
        } else {
            self.built_in.get_or_init(|| Box::new(parse(GGUF.parse().unwrap_or_default())))
        };
        file.formats
            .iter()
            .find(|(heading, _)| heading.name.unraw() == name)
            .map(|(_, format)| format)
    }
}

/// `name`, or `name<dtypes, granularities>`.
pub(crate) struct Choice {
    pub(crate) name: Ident,
    pub(crate) arguments: Option<(Vec<Ident>, Vec<Ident>)>,
}

/// The named choices that an attribute can have.
pub(crate) struct Enum {
    pub(crate) attributes: Vec<syn::Attribute>,
    pub(crate) visibility: syn::Visibility,
    pub(crate) variants: Vec<(Vec<syn::Attribute>, Ident)>,
}

pub(crate) struct Helper {
    pub(crate) parameters: Vec<Ident>,
    pub(crate) body: Block,
}

pub(crate) struct Kernel {
    pub(crate) attributes: Vec<syn::Attribute>,
    pub(crate) visibility: syn::Visibility,
    pub(crate) name: Ident,
    pub(crate) inputs: Vec<(Ident, Type)>,
    pub(crate) settings: Vec<Setting>,
    pub(crate) outputs: Vec<Type>,
    pub(crate) variables: Vec<(Ident, Vec<Choice>)>,
    pub(crate) lengths: Vec<Length>,
    pub(crate) body: Block,
}

/// An attribute, after the `;`.
pub(crate) struct Setting {
    pub(crate) name: Ident,
    pub(crate) kind: Ident,
    /// That of an array.
    pub(crate) len: Option<(usize, Span)>,
}

/// `where axis = formula`
pub(crate) struct Length {
    pub(crate) axis: Ident,
    pub(crate) formula: Expr,
    pub(crate) text: String,
}

/// An axis, and any fixed length.
pub(crate) type Named = (Ident, Option<(usize, Span)>);

pub(crate) struct Type {
    pub(crate) choices: Vec<Choice>,
    /// `None` without brackets.
    pub(crate) dimensions: Option<Vec<Dimension>>,
}

pub(crate) enum Dimension {
    Rest(Span),
    /// One axis, or the parts that it is split in.
    Named(Vec<Named>),
}

/// As much of a kernel as a stub needs, found without parsing it.
pub(crate) struct Outline {
    pub(crate) name: Ident,
    /// Its `#[cfg]` attributes.
    pub(crate) conditions: Vec<syn::Attribute>,
    pub(crate) arguments: usize,
}

pub(crate) fn parse(tokens: TokenStream) -> File {
    let mut file = File::default();
    let items = split_items(without_fragments(tokens));
    if let Some(item) = items.get(limits::MAX_ITEMS) {
        let message = format!(
            "this `kernel!` has {} items, and the limit is {}",
            items.len(),
            limits::MAX_ITEMS
        );
        return File { stray: Some(Error::new(item[0].span(), message)), ..file };
    }
    for item in items {
        let keyword = format_keyword(&item).or_else(|| item.iter().position(is_keyword));
        let named = keyword.and_then(|at| {
            Some((at, syn::parse2::<Ident>(item.get(at + 1)?.clone().into()).ok()?))
        });
        let Some((at, name)) = named else {
            let culprit = keyword.map_or(&item[0], |at| item.get(at + 1).unwrap_or(&item[at]));
            let message = if keyword.is_some() {
                "expected a name, and not a keyword"
            } else if item.iter().any(|token| is_word(token, "const") || is_word(token, "static")) {
                "a constant is a helper with no parameters, as in `fn gain() { 1.5 }`"
            } else {
                "expected a `fn`, a `type` set, an `enum` or a `format`; a spec sees no other Rust items"
            };
            file.stray.get_or_insert(Error::new(culprit.span(), message));
            continue;
        };
        let tokens = check_nesting(&item).map(|()| item.iter().cloned().collect::<TokenStream>());
        if is_word(&item[at], "type") {
            file.sets.push((name, tokens.and_then(|tokens| item::set.parse2(tokens))));
        } else if is_word(&item[at], "enum") {
            file.enums.push((name, tokens.and_then(|tokens| item::choices_of_enum.parse2(tokens))));
        } else if is_word(&item[at], "format") {
            match format::heading.parse2(item[..at + 2].iter().cloned().collect()) {
                Ok(heading) => file
                    .formats
                    .push((heading, tokens.and_then(|tokens| format::format.parse2(tokens)))),
                Err(error) => drop(file.stray.get_or_insert(error)),
            }
        } else if let Some(outline) = outline(&item, at, &name) {
            file.kernels.push((outline, tokens.and_then(|tokens| item::kernel.parse2(tokens))));
        } else {
            file.helpers.push((name, tokens.and_then(|tokens| item::helper.parse2(tokens))));
        }
    }
    file
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

fn is_keyword(token: &TokenTree) -> bool {
    ["fn", "type", "enum"].iter().any(|word| is_word(token, word))
}

/// `format` is a keyword only after an item's attributes and visibility.
fn format_keyword(item: &[TokenTree]) -> Option<usize> {
    let first =
        item.iter().position(|token| matches!(token, TokenTree::Ident(word) if word != "pub"));
    first.filter(|&at| is_word(&item[at], "format"))
}

fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

/// Opens the invisible groups that `macro_rules!` puts around a `$visibility` or a `$block`.
fn without_fragments(tokens: TokenStream) -> Vec<TokenTree> {
    let (mut flat, mut open) = (Vec::new(), vec![tokens.into_iter()]);
    while let Some(innermost) = open.last_mut() {
        match innermost.next() {
            Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::None => {
                open.push(group.stream().into_iter());
            }
            Some(token) => flat.push(token),
            None => drop(open.pop()),
        }
    }
    flat
}

/// An item ends at a `;` or a function's body, or else where the next one's keyword is.
fn split_items(tokens: Vec<TokenTree>) -> Vec<Vec<TokenTree>> {
    // The formula of a length may have blocks of its own.
    let (mut items, mut branches) = (vec![Vec::<TokenTree>::new()], 0_usize);
    for token in tokens {
        let starts = is_keyword(&token) || is_word(&token, "pub") || is_mark(&token, '#');
        if starts
            && items
                .last()
                .is_some_and(|item| format_keyword(item).is_some() || item.iter().any(is_keyword))
        {
            items.push(Vec::new());
        }
        let follows_else =
            items.last().and_then(|item| item.last()).is_some_and(|last| is_word(last, "else"));
        let is_block =
            matches!(&token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
        let ends = is_mark(&token, ';')
            || is_block
                && branches == 0
                && items.last().is_none_or(|item| format_keyword(item).is_none());
        branches += usize::from(is_word(&token, "else") || is_word(&token, "if") && !follows_else);
        branches = if ends || starts { 0 } else { branches.saturating_sub(is_block.into()) };
        items.last_mut().into_iter().for_each(|item| item.push(token.clone()));
        if ends {
            items.push(Vec::new());
        }
    }
    items.retain(|item| !item.is_empty());
    items
}

/// Without recursion, since every later stage relies on this to bound its own.
fn check_nesting(item: &[TokenTree]) -> Result<()> {
    let mut pending: Vec<_> = item.iter().map(|token| (token.clone(), 1)).collect();
    let (mut deepest, mut first_too_deep) = (0, None);
    while let Some((token, depth)) = pending.pop() {
        if let TokenTree::Group(group) = token {
            deepest = deepest.max(depth);
            first_too_deep =
                first_too_deep.or((depth > limits::MAX_NESTING).then(|| group.span_open()));
            pending.extend(group.stream().into_iter().map(|token| (token, depth + 1)));
        }
    }
    let message = || {
        format!(
            "this is nested {deepest} deep, and the limit is {}; name some parts with `let`",
            limits::MAX_NESTING
        )
    };
    first_too_deep.map_or(Ok(()), |span| Err(Error::new(span, message())))
}

/// `None` for a helper, which has no types.
fn outline(item: &[TokenTree], keyword: usize, name: &Ident) -> Option<Outline> {
    let contents = |at: usize| match item.get(at) {
        Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Parenthesis => {
            group.stream().into_iter().collect()
        }
        _ => Vec::new(),
    };
    let entries = |tokens: &[TokenTree]| {
        let mut angles = 0;
        let entries = tokens.split(|token| {
            angles += i32::from(is_mark(token, '<')) - i32::from(is_mark(token, '>'));
            angles == 0 && (is_mark(token, ',') || is_mark(token, ';'))
        });
        entries.filter(|entry| !entry.is_empty()).count()
    };
    let parameters = (keyword + 2..item.len())
        .map(contents)
        .find(|tokens| !tokens.is_empty())
        .unwrap_or_default();
    let arrow = item.windows(2).position(|pair| is_mark(&pair[0], '-') && is_mark(&pair[1], '>'));
    // Either a comma or a type may be what is missing.
    let typed = parameters
        .chunk_by(|a, b| is_mark(a, ':') && is_mark(b, ':'))
        .filter(|run| matches!(run, [token] if is_mark(token, ':')))
        .count();
    let arguments = entries(&parameters).max(typed)
        + arrow.map_or(1, |arrow| entries(&contents(arrow + 2)).max(1));
    let conditions = item[..keyword]
        .windows(2)
        .filter_map(|pair| syn::Attribute::parse_outer.parse2(pair.iter().cloned().collect()).ok())
        .flatten()
        .filter(|attribute| attribute.path().is_ident("cfg"))
        .collect();
    (arrow.is_some() || typed > 0).then(|| Outline { name: name.clone(), conditions, arguments })
}

/// An error at the next token, or at the end of the input.
fn expected<T>(input: syn::parse::ParseStream<'_>, what: &str) -> Result<T> {
    Err(input.error(format!("expected {what}")))
}
