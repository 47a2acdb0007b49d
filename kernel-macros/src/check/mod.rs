//! Checks a kernel and lowers its body. Every diagnostic but a syntax error comes from here, but
//! for the limits of a schedule.

mod axes;
mod builtins;
mod format;
mod lengths;
mod lower;
mod only;
mod pick;
mod signature;
mod stages;
mod suggest;
mod types;

pub(crate) use lower::{Shadowing, Target};
pub(crate) use signature::{Attribute, AttributeKind, Axis, Operand, Signature};
pub(crate) use stages::stages;
pub(crate) use types::{Atom, Term};

use crate::format::Block;
use crate::ir::{AxisId, AxisSet, Body, NodeId, Op};
use crate::syntax::{self, File, Outline};
use std::collections::BTreeSet;
use syn::ext::IdentExt;
use syn::{Error, Ident, Result};

/// A kernel that is known to compile.
pub(crate) struct Checked<'a> {
    pub(crate) syntax: &'a syntax::Kernel,
    pub(crate) signature: Signature,
    /// As written, but without dead code.
    pub(crate) body: Body,
    /// Where each of its results goes. With an unrolled axis, they come once for each position.
    pub(crate) targets: Vec<Target>,
    /// An axis of the outputs that has no loop, and its length.
    pub(crate) unrolled: Option<(AxisId, usize)>,
    /// The formula of each axis that has one.
    pub(crate) lengths: Vec<Option<NodeId>>,
    /// A bit for each input that a position depends on, and for each that nothing else does.
    pub(crate) in_positions: u16,
    pub(crate) only_in_positions: u16,
    /// The helpers that the body uses, as written.
    pub(crate) helpers: Vec<String>,
    pub(crate) shadowings: Vec<Shadowing>,
    /// The axes that every output has, but for an unrolled one.
    pub(crate) output_axes: AxisSet,
    /// The axes that some output lacks, or else those of a reduction that all have.
    pub(crate) inner: AxisSet,
    /// What its [`stages`] are cut from, unless it is a stage itself.
    draft: Option<stages::Draft>,
    pub(crate) is_stage: bool,
}

/// What the kernels of one `kernel!` share.
pub(crate) struct Scope<'a> {
    file: &'a File,
    sets: types::Sets,
    duplicates: Vec<Error>,
    mistakes: lower::Mistakes,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(file: &'a File) -> Self {
        let helpers = file.helpers.iter().map(|(name, _)| name);
        let duplicates = [
            distinct(file.sets.iter().map(|(name, _)| name), "`type` set"),
            distinct(helpers, "helper"),
            distinct(file.formats.iter().map(|(heading, _)| &heading.name), "format"),
            distinct(
                file.enums
                    .iter()
                    .flat_map(|(_, own)| own)
                    .flat_map(|own| &own.variants)
                    .map(|(_, choice)| choice),
                "choice",
            ),
        ];
        Self {
            file,
            sets: types::Sets::new(file),
            duplicates: duplicates.into_iter().filter_map(Result::err).collect(),
            mistakes: lower::Mistakes::new(),
        }
    }

    /// The mistakes outside kernels. A kernel that meets one repeats it, and rustc prints it once.
    pub(crate) fn errors(&self) -> impl Iterator<Item = &Error> {
        let helpers = self.file.helpers.iter().filter_map(|(_, helper)| helper.as_ref().err());
        self.file
            .stray
            .iter()
            .chain(&self.duplicates)
            .chain(self.sets.errors())
            .chain(helpers)
            .chain(self.file.enums.iter().filter_map(|(_, own)| own.as_ref().err()))
    }

    /// An error if an earlier kernel gives the same Rust items, whatever the configuration.
    pub(crate) fn check_name(&self, place: usize) -> Result<()> {
        let outline = &self.file.kernels[place].0;
        let clashes = |other: &&Outline| {
            other.conditions.is_empty()
                && outline.conditions.is_empty()
                && other.name.unraw() == outline.name.unraw()
        };
        match self.file.kernels[..place].iter().map(|(other, _)| other).find(clashes) {
            Some(Outline { name, .. }) => Err(Error::new(
                outline.name.span(),
                format!(
                    "there is already a kernel named `{name}`; one kernel takes several types with `|`, as in `f32 | f16`"
                ),
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn check_format(
        &mut self,
        name: &Ident,
        format: &'a Result<syntax::Format>,
    ) -> Result<(&'a syntax::Format, Block)> {
        let format = format.as_ref().map_err(Clone::clone)?;
        Ok((format, format::check(self.file, &mut self.mistakes, name, format)?))
    }

    /// A stray item may be what a kernel misses, so it takes the blame.
    pub(crate) fn check(&mut self, kernel: &'a Result<syntax::Kernel>) -> Result<Checked<'a>> {
        let kernel = kernel.as_ref().map_err(Clone::clone);
        kernel
            .and_then(|kernel| self.check_parsed(kernel))
            .map_err(|error| self.file.stray.clone().unwrap_or(error))
    }

    fn check_parsed(&mut self, kernel: &'a syntax::Kernel) -> Result<Checked<'a>> {
        let signature = signature::check(kernel, self.file, &self.sets)?;
        let lowered = lower::lower(self.file, &mut self.mistakes, kernel, &signature)?;
        Checked::new(kernel, signature, lowered)
    }
}

impl<'a> Checked<'a> {
    fn new(
        kernel: &'a syntax::Kernel,
        signature: Signature,
        lowered: lower::Lowered,
    ) -> Result<Self> {
        let (output_axes, inner) = axes::check(kernel, &signature, &lowered)?;
        if lowered.draft.is_some() {
            lengths::check(&signature, &lowered.body, &lowered.lengths)?;
        }
        let body = &lowered.body;
        let positions: Vec<_> = body
            .ops()
            .filter(|(_, op)| matches!(op, Op::Load(_)))
            .flat_map(|(_, op)| op.formulas())
            .collect();
        let loaded = body
            .needed_by(&body.results, |_| false)
            .into_iter()
            .filter_map(|id| body.op(id).operand());
        let in_positions = body.inputs_of(&positions);
        Ok(Checked {
            only_in_positions: loaded.fold(in_positions, |set, operand| set & !(1 << operand.0)),
            in_positions,
            lengths: lowered.lengths,
            targets: lowered.targets,
            unrolled: None,
            syntax: kernel,
            signature,
            body: lowered.body,
            helpers: lowered.helpers,
            shadowings: lowered.shadowings,
            output_axes,
            inner,
            draft: lowered.draft,
            is_stage: false,
        })
    }
}

fn distinct<'a>(names: impl IntoIterator<Item = &'a Ident>, what: &str) -> Result<()> {
    let mut seen = BTreeSet::new();
    match names.into_iter().find(|name| !seen.insert(name.to_string())) {
        Some(name) => {
            Err(Error::new(name.span(), format!("there is already a {what} named `{name}`")))
        }
        None => Ok(()),
    }
}

/// Refuses a count above its limit.
pub(crate) fn at_most(
    count: usize,
    limit: usize,
    what: &str,
    span: proc_macro2::Span,
) -> Result<()> {
    if count > limit {
        return Err(Error::new(
            span,
            format!("this kernel has {count} {what}, and the limit is {limit}"),
        ));
    }
    Ok(())
}
