//! Checks a kernel and lowers its body. Every diagnostic but a syntax error comes from here, but
//! for the limits of a schedule.

mod axes;
mod builtins;
mod format;
mod lengths;
mod lower;
mod nesting;
mod only;
mod pick;
mod signature;
mod storing;
mod suggest;
mod types;

pub(crate) use lower::{BitOperand, Shadowing, Target};
pub(crate) use signature::{Attribute, AttributeKind, Axis, Operand, Signature};
pub(crate) use storing::Draft;
pub(crate) use types::{Atom, Term};

use crate::format::Block;
use crate::ir::{AxisId, AxisSet, Body, NodeId, Op};
use crate::limits;
use crate::syntax::{self, File, Outline};
use std::collections::BTreeSet;
use syn::ext::IdentExt;
use syn::{Error, Ident, Result};

/// A kernel that has passed every check that holds for all of its variants.
pub(crate) struct Kernel<'a> {
    /// The body as written, without dead code. If `needs_pipeline`, it gives only the signature, the
    /// lengths and the picks to check.
    pub(crate) as_written: Checked<'a>,
    /// The same results, with the values that are worth storing.
    pub(crate) with_stored_values: Body,
    /// Whether no one program can compute it.
    pub(crate) needs_pipeline: bool,
    pub(crate) draft: Draft,
    /// A bit for each input that only positions and places depend on.
    pub(crate) only_in_positions: u16,
    /// The helpers that the body uses, as written.
    pub(crate) helpers: Vec<String>,
    pub(crate) shadowings: Vec<Shadowing>,
}

/// What one program is made from: a kernel, or one of its stages.
#[derive(Clone)]
pub(crate) struct Checked<'a> {
    pub(crate) syntax: &'a syntax::Kernel,
    pub(crate) signature: Signature,
    pub(crate) body: Body,
    /// Where each of its results goes. With an unrolled axis, they come once for each position.
    pub(crate) targets: Vec<Target>,
    /// An axis of the outputs that has no loop, and its length.
    pub(crate) unrolled: Option<(AxisId, usize)>,
    /// The formula of each axis that has one.
    pub(crate) lengths: Vec<Option<NodeId>>,
    /// The axes that every output has, but for an unrolled one.
    pub(crate) output_axes: AxisSet,
    /// The axes that some output lacks, or else those of a reduction that all have.
    pub(crate) inner: AxisSet,
    pub(crate) is_stage: bool,
    /// Whether a call must be checked for whole numbers that would not fit their lanes.
    pub(crate) is_limited: bool,
    /// Whether a body that is one load may move the bits of codes, which could differ from their values' store.
    pub(crate) may_move_bits: bool,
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
    pub(crate) fn check(&mut self, kernel: &'a Result<syntax::Kernel>) -> Result<Kernel<'a>> {
        let kernel = kernel.as_ref().map_err(Clone::clone);
        kernel
            .and_then(|kernel| self.check_parsed(kernel))
            .map_err(|error| self.file.stray.clone().unwrap_or(error))
    }

    fn check_parsed(&mut self, syntax: &'a syntax::Kernel) -> Result<Kernel<'a>> {
        let span = syntax.name.span();
        let signature = signature::check(syntax, self.file, &self.sets)?;
        let lower::Lowered { body, lengths, helpers, targets, shadowings, draft } =
            lower::lower(self.file, &mut self.mistakes, syntax, &signature)?;
        let of_outputs = axes::of_outputs(&signature, &body);
        let needs_pipeline = of_outputs.is_none()
            || !body.used_producers().is_empty()
            || axes::check_reductions(&body, span).is_err();
        let with_stored_values = storing::with_stored_values(&draft, needs_pipeline);
        if needs_pipeline {
            axes::check_reductions(&with_stored_values, span)?;
        } else {
            axes::check_reads(&signature, &body, span)?;
        }
        axes::check_results(syntax, &signature, &body, &targets)?;
        lengths::check(&signature, &body, &lengths)?;

        let (output_axes, inner) = of_outputs.unwrap_or_default();
        Ok(Kernel {
            only_in_positions: only_in_positions(&body),
            as_written: Checked {
                syntax,
                signature,
                body,
                targets,
                unrolled: None,
                lengths,
                output_axes,
                inner,
                is_stage: false,
                is_limited: false,
                may_move_bits: true,
            },
            with_stored_values,
            needs_pipeline,
            draft,
            helpers,
            shadowings,
        })
    }
}

/// The inputs that a body reads, but that take no part in its arithmetic.
fn only_in_positions(body: &Body) -> u16 {
    let values = body.used_producers().into_iter().flat_map(|id| body.producers[id].values());
    let roots: Vec<_> = body.results.iter().copied().chain(values).collect();
    let loaded =
        body.needed_by(&roots, |_| false).into_iter().filter_map(|id| body.op(id).operand());
    let inputs = loaded.filter(|&operand| body.stored(operand).is_none());
    inputs.fold(body.inputs_of(&body.results), |set, input| set & !(1 << input.0))
}

impl<'a> Checked<'a> {
    /// A stage of this kernel, which has operands and a body of its own.
    pub(crate) fn stage(
        &self,
        operands: Vec<Operand>,
        inputs: usize,
        body: Body,
        targets: Vec<Target>,
    ) -> Result<Self> {
        let span = self.syntax.name.span();
        let mut signature = Signature { operands, inputs, ..self.signature.clone() };
        // A stage has no formulas for lengths, but the constant ones say which taps to unroll.
        for (number, axis) in signature.axes.iter_mut().enumerate() {
            axis.fixed = self.fixed_len(AxisId(number));
        }
        at_most(signature.operands.len(), limits::MAX_OPERANDS, "operands in one stage", span)?;
        axes::check_reads(&signature, &body, span)?;
        let (output_axes, inner) =
            axes::of_outputs(&signature, &body).expect("one program can write a stage's outputs");
        Ok(Self {
            syntax: self.syntax,
            lengths: vec![None; signature.axes.len()],
            signature,
            body,
            targets,
            unrolled: None,
            output_axes,
            inner,
            is_stage: true,
            is_limited: false,
            may_move_bits: true,
        })
    }

    /// The length of an axis, if a type or a `where` gives it as a constant.
    pub(crate) fn fixed_len(&self, axis: AxisId) -> Option<usize> {
        self.signature
            .axes
            .get(axis.0)?
            .fixed
            .or_else(|| usize::try_from(self.body.constant(self.lengths[axis.0]?)?.whole()?).ok())
    }

    /// A bit for each input that a position depends on.
    pub(crate) fn in_positions(&self) -> u16 {
        let loads = self.body.ops().filter(|(_, op)| matches!(op, Op::Load(_)));
        self.body.inputs_of(&loads.flat_map(|(_, op)| op.formulas()).collect::<Vec<_>>())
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
