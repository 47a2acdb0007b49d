//! Resolves the names in types: dtypes, granularities, `type` sets and `where` variables.

use super::suggest::{quoted, unknown};
use crate::dtype::{DTYPES, Dtype, Granularity, Storage};
use crate::format::FormatName;
use crate::syntax::{Choice, File};
use syn::ext::IdentExt;
use syn::{Error, Ident, Result};

/// One choice of a set or a variable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Atom {
    Storage(Storage),
    Granularity(Granularity),
}

/// One choice for an operand, which may depend on variables.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Term {
    Atom(Atom),
    Variable(usize),
    /// Whether it is affine, and its dtype and granularity.
    Scheme(bool, Box<[Term; 2]>),
}

impl Term {
    pub(crate) fn value(&self, variables: &[Atom]) -> Atom {
        match self {
            Self::Atom(atom) => *atom,
            Self::Variable(variable) => variables[*variable],
            Self::Scheme(is_affine, parts) => {
                match (parts[0].value(variables), parts[1].value(variables)) {
                    (Atom::Storage(codes), Atom::Granularity(granularity)) => {
                        Atom::Storage(Storage {
                            granularity: Some(granularity),
                            is_affine: *is_affine,
                            ..codes
                        })
                    }
                    (other, _) => other,
                }
            }
        }
    }

    pub(super) fn mentions(&self, variable: usize) -> bool {
        match self {
            Self::Scheme(_, parts) => parts.iter().any(|part| part.mentions(variable)),
            term => *term == Self::Variable(variable),
        }
    }
}

pub(super) type Variables = [(Ident, Vec<Atom>)];

/// The sets of a `kernel!`, and the formats that it knows.
pub(super) struct Sets(Vec<(Ident, Result<Vec<Atom>>)>, Vec<FormatName>);

impl Sets {
    pub(super) fn new(file: &File) -> Self {
        let (definitions, mut sets) = (&file.sets, Self(Vec::new(), file.format_names()));
        for (name, choices) in definitions {
            let atoms = choices.as_ref().map_err(Clone::clone).and_then(|choices| {
                let mut used = choices.iter().flat_map(|choice| {
                    choice
                        .arguments
                        .iter()
                        .flat_map(|(a, b)| a.iter().chain(b))
                        .chain([&choice.name])
                });
                let is_later = |used: &&Ident| {
                    definitions[sets.0.len()..].iter().any(|(later, _)| later == *used)
                        && sets.0.iter().all(|(earlier, _)| earlier != *used)
                };
                match used.find(is_later) {
                    Some(later) => Err(Error::new(
                        later.span(),
                        format!("a set can use only the sets above it; move `{later}` up"),
                    )),
                    None => sets.define(choices),
                }
            });
            sets.0.push((name.clone(), atoms));
        }
        sets
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = &Error> {
        self.0.iter().filter_map(|(_, atoms)| atoms.as_ref().err())
    }

    /// The choices of a set or a variable.
    pub(super) fn define(&self, choices: &[Choice]) -> Result<Vec<Atom>> {
        let terms = self.terms(choices, &[], |_| Ok(()))?;
        Ok(terms.iter().map(|term| term.value(&[])).collect())
    }

    pub(super) fn operand(&self, choices: &[Choice], variables: &Variables) -> Result<Vec<Term>> {
        self.terms(choices, variables, |atom| match atom {
            Atom::Storage(_) => Ok(()),
            Atom::Granularity(granularity) => Err(format!(
                "`{0}` is a granularity; it goes in a scheme, as in `affine<i8, {0}>`",
                granularity.name()
            )),
        })
    }

    fn terms(
        &self,
        choices: &[Choice],
        variables: &Variables,
        check: fn(Atom) -> Verdict,
    ) -> Result<Vec<Term>> {
        let mut terms = Vec::new();
        for Choice { name, arguments } in choices {
            let is_scheme = name == "affine" || name == "symmetric";
            let Some((dtypes, granularities)) = arguments else {
                if is_scheme {
                    return Err(Error::new(
                        name.span(),
                        format!("`{name}` needs the dtype of its codes, as in `{name}<i8>`"),
                    ));
                }
                extend_distinct(
                    &mut terms,
                    self.named(std::slice::from_ref(name), variables, check)?,
                );
                continue;
            };
            if !is_scheme {
                return Err(unknown(
                    name,
                    &format!("there is no scheme `{name}`"),
                    &["affine".into(), "symmetric".into()],
                    "choose `affine` or `symmetric`",
                ));
            }
            let mut granularities = self.named(granularities, variables, is_granularity)?;
            if granularities.is_empty() {
                granularities.push(Term::Atom(Atom::Granularity(Granularity::PerTensor)));
            }
            for dtype in self.named(dtypes, variables, holds_codes)? {
                let schemes = granularities.iter().map(|granularity| {
                    Term::Scheme(name == "affine", Box::new([dtype.clone(), granularity.clone()]))
                });
                extend_distinct(&mut terms, schemes);
            }
        }
        Ok(terms)
    }

    fn named(
        &self,
        names: &[Ident],
        variables: &Variables,
        check: fn(Atom) -> Verdict,
    ) -> Result<Vec<Term>> {
        let mut terms = Vec::new();
        for name in names {
            let variable = variables.iter().position(|(variable, _)| variable == name);
            let atoms = match (variable, self.0.iter().find(|(set, _)| set == name)) {
                (Some(variable), _) => variables[variable].1.clone(),
                (None, Some((_, atoms))) => atoms.clone()?,
                (None, None) => vec![
                    built_in(&name.to_string())
                        .or_else(|| {
                            self.1
                                .iter()
                                .find(|format| name.unraw() == format.name)
                                .map(|&format| Atom::Storage(Storage::blocks(format)))
                        })
                        .ok_or_else(|| self.unknown(name, variables, check))?,
                ],
            };
            atoms
                .iter()
                .try_for_each(|&atom| check(atom))
                .map_err(|message| Error::new(name.span(), message))?;
            match variable {
                Some(variable) => extend_distinct(&mut terms, [Term::Variable(variable)]),
                None => extend_distinct(&mut terms, atoms.into_iter().map(Term::Atom)),
            }
        }
        Ok(terms)
    }

    fn unknown(&self, name: &Ident, variables: &Variables, check: fn(Atom) -> Verdict) -> Error {
        let built_in =
            DTYPES.iter().map(|dtype| dtype.name).chain(Granularity::ALL.map(Granularity::name));
        let fitting: Vec<_> = built_in
            .filter(|name| self::built_in(name).is_some_and(|atom| check(atom).is_ok()))
            .map(String::from)
            .collect();
        let declared =
            variables.iter().map(|(name, _)| name).chain(self.0.iter().map(|(name, _)| name));
        let formats = self
            .1
            .iter()
            .filter(|&&format| check(Atom::Storage(Storage::blocks(format))).is_ok())
            .map(|format| format.name.into());
        let known: Vec<_> =
            declared.map(Ident::to_string).chain(fitting.clone()).chain(formats).collect();
        let takes_dtypes = fitting.iter().any(|name| Dtype::named(name).is_some());
        let otherwise = match name.to_string().starts_with(char::is_uppercase) {
            true => format!("declare it, as in `where {name}: {} | {}`", fitting[1], fitting[2]),
            false => format!("choose from {}", quoted(fitting)),
        };
        let kind = if takes_dtypes { "type" } else { "granularity" };
        unknown(name, &format!("there is no {kind} `{name}`"), &known, &otherwise)
    }
}

type Verdict = std::result::Result<(), String>;

fn built_in(name: &str) -> Option<Atom> {
    let granularity = Granularity::ALL.into_iter().find(|granularity| granularity.name() == name);
    Dtype::named(name)
        .map(|dtype| Atom::Storage(Storage::plain(dtype)))
        .or(granularity.map(Atom::Granularity))
}

fn holds_codes(atom: Atom) -> Verdict {
    let name = match atom {
        Atom::Storage(storage) if storage.granularity.is_none() && storage.dtype.holds_codes => {
            return Ok(());
        }
        Atom::Storage(storage) => storage.to_string(),
        Atom::Granularity(granularity) => granularity.name().into(),
    };
    Err(format!(
        "`{name}` cannot hold codes; choose from {}",
        quoted(DTYPES.iter().filter(|dtype| dtype.holds_codes).map(|dtype| dtype.name))
    ))
}

fn is_granularity(atom: Atom) -> Verdict {
    match atom {
        Atom::Granularity(_) => Ok(()),
        Atom::Storage(storage) => Err(format!(
            "`{storage}` is not a granularity; separate dtypes with `|`, or choose from {}",
            quoted(Granularity::ALL.map(Granularity::name))
        )),
    }
}

fn extend_distinct(terms: &mut Vec<Term>, more: impl IntoIterator<Item = Term>) {
    for term in more {
        if !terms.contains(&term) {
            terms.push(term);
        }
    }
}
