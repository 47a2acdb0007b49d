//! Checks operands, axes, attributes and variables.

use super::suggest::{quoted, unknown};
use super::types::{Atom, Sets, Term};
use super::{at_most, distinct};
use crate::dtype::Storage;
use crate::ir::{AttributeId, AxisId, AxisSet, List, OperandId};
use crate::limits;
use crate::syntax::{Dimension, File, Kernel, Setting, Type};
pub(crate) use kernelsmith_common::AttributeKind;
use std::collections::BTreeSet;
use syn::ext::IdentExt;
use syn::{Error, Ident, Result};

#[derive(Clone, Default)]
pub(crate) struct Signature {
    /// The inputs, then the outputs.
    pub(crate) operands: Vec<Operand>,
    pub(crate) inputs: usize,
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) axes: Vec<Axis>,
    pub(crate) variables: Vec<(Ident, Vec<Atom>)>,
}

/// One number of the attributes.
#[derive(Clone)]
pub(crate) struct Attribute {
    pub(crate) name: Ident,
    pub(crate) kind: AttributeKind,
    /// Its place in an array, and the length of that.
    pub(crate) element: Option<(usize, usize)>,
    /// The name of its `enum` and those of the choices, whose place it holds as an `i32`.
    pub(crate) choices: Option<(Ident, Vec<Ident>)>,
}

#[derive(Clone)]
pub(crate) struct Operand {
    pub(crate) name: String,
    pub(crate) terms: Vec<Term>,
    pub(crate) axes: List,
    /// A bit for each of those that shares a dimension with the one before it.
    pub(crate) joined: u32,
}

#[derive(Clone)]
pub(crate) struct Axis {
    pub(crate) name: Ident,
    pub(crate) fixed: Option<usize>,
    pub(crate) placed_by: Option<AttributeId>,
}

impl Attribute {
    /// Whether it is not a later element of an array.
    pub(crate) fn is_first(&self) -> bool {
        self.element.is_none_or(|(place, _)| place == 0)
    }
}

impl Operand {
    pub(crate) fn axis_set(&self) -> AxisSet {
        AxisSet::of(&self.axes)
    }

    /// The axes of each dimension.
    pub(crate) fn dimensions(&self) -> impl Iterator<Item = &[AxisId]> {
        let mut joined = self.joined;
        self.axes.chunk_by(move |_, _| {
            joined >>= 1;
            joined & 1 == 1
        })
    }
}

impl Signature {
    pub(crate) fn axis_name(&self, axis: AxisId) -> String {
        self.axes.get(axis.0).map_or("..".into(), |axis| axis.name.to_string())
    }

    pub(crate) fn axis_names(&self, set: AxisSet) -> Vec<String> {
        set.members().map(|axis| self.axis_name(axis)).collect()
    }

    pub(super) fn find_axis(&self, name: &Ident) -> Result<AxisId> {
        let found = self.axes.iter().position(|axis| axis.name == *name);
        found.map(AxisId).ok_or_else(|| {
            let advice = match self.axes.as_slice() {
                [] => format!("name it in a type, as in `f32[.., {name}]`"),
                axes => format!(
                    "choose from {}, or add `where {name} = length`",
                    quoted(axes.iter().map(|axis| &axis.name))
                ),
            };
            Error::new(name.span(), format!("no operand has an axis `{name}`; {advice}"))
        })
    }

    /// The storages that an operand has in some variant. Each variable is tried alone, which
    /// reaches every dtype. A stored value has none.
    pub(crate) fn storages(&self, operand: OperandId) -> Vec<Storage> {
        let longest = self.variables.iter().map(|(_, atoms)| atoms.len()).max().unwrap_or(1);
        let assignments = (0..longest).map(|i| {
            self.variables.iter().map(|(_, atoms)| atoms[i % atoms.len()]).collect::<Vec<_>>()
        });
        let atoms = assignments.flat_map(|values| {
            let terms = self.operands.get(operand.0).into_iter().flat_map(|own| &own.terms);
            terms.map(move |term| term.value(&values))
        });
        atoms
            .filter_map(|atom| if let Atom::Storage(storage) = atom { Some(storage) } else { None })
            .collect()
    }

    /// The same signature, in which each operand has only the storages of some variants.
    pub(crate) fn narrowed<'v>(
        &self,
        variants: impl Iterator<Item = &'v [Storage]> + Clone,
    ) -> Self {
        let mut narrowed = Self { variables: Vec::new(), ..self.clone() };
        for (i, operand) in narrowed.operands.iter_mut().enumerate() {
            let storages: BTreeSet<_> = variants.clone().map(|storages| storages[i]).collect();
            operand.terms =
                storages.into_iter().map(|own| Term::Atom(Atom::Storage(own))).collect();
        }
        narrowed
    }

    fn add_operand(&mut self, name: String, written: &Type, sets: &Sets) -> Result<()> {
        let terms = sets.operand(&written.choices, &self.variables)?;
        let mut axes = if written.dimensions.is_none() { vec![AxisId::REST] } else { Vec::new() };
        let mut joined = 0;
        for dimension in written.dimensions.iter().flatten() {
            let parts = match dimension {
                Dimension::Rest(span) => vec![(AxisId::REST, *span)],
                Dimension::Named(parts) => parts
                    .iter()
                    .map(|(name, fixed)| Ok((self.add_axis(name, *fixed)?, name.span())))
                    .collect::<Result<_>>()?,
            };
            for (place, (axis, span)) in parts.into_iter().enumerate() {
                if axes.contains(&axis) {
                    return Err(Error::new(
                        span,
                        format!("this operand already has `{}`", self.axis_name(axis)),
                    ));
                }
                joined |= u32::from(place != 0) << axes.len();
                axes.push(axis);
            }
        }
        self.operands.push(Operand { name, terms, axes, joined });
        Ok(())
    }

    fn add_axis(
        &mut self,
        name: &Ident,
        fixed: Option<(usize, proc_macro2::Span)>,
    ) -> Result<AxisId> {
        let axis = self.axes.iter().position(|axis| axis.name == *name).unwrap_or(self.axes.len());
        if axis == self.axes.len() {
            at_most(axis + 1, limits::MAX_NAMED_AXES, "named axes", name.span())?;
            self.axes.push(Axis { name: name.clone(), fixed: None, placed_by: None });
        }
        if let Some((len, span)) = fixed {
            let earlier = *self.axes[axis].fixed.get_or_insert(len);
            if earlier != len {
                return Err(Error::new(
                    span,
                    format!(
                        "`{name}` already has length {earlier}; axes of one name have one length"
                    ),
                ));
            }
        }
        Ok(AxisId(axis))
    }

    fn add_attribute(&mut self, Setting { name, kind, len }: &Setting, file: &File) -> Result<()> {
        if let &Some((len, span)) = len {
            if kind != "i32" || len == 0 {
                return Err(Error::new(
                    if len == 0 { span } else { kind.span() },
                    "an array is of one or more `i32`; a list of other numbers is an input",
                ));
            }
            at_most(
                self.attributes.len() + len,
                limits::MAX_ATTRIBUTES,
                "numbers in its attributes",
                span,
            )?;
            self.attributes.extend((0..len).map(|place| Attribute {
                name: name.clone(),
                kind: AttributeKind::I32,
                element: Some((place, len)),
                choices: None,
            }));
            return Ok(());
        }
        at_most(
            self.attributes.len() + 1,
            limits::MAX_ATTRIBUTES,
            "numbers in its attributes",
            name.span(),
        )?;
        if let Some((_, declared)) = file.enums.iter().find(|(own, _)| own == kind) {
            let choices = declared
                .as_ref()
                .map_err(Clone::clone)?
                .variants
                .iter()
                .map(|(_, choice)| choice.clone())
                .collect();
            self.attributes.push(Attribute {
                name: name.clone(),
                kind: AttributeKind::I32,
                element: None,
                choices: Some((kind.clone(), choices)),
            });
            return Ok(());
        }
        let Some(kind) = AttributeKind::ALL.into_iter().find(|known| kind == known.name()) else {
            let known: Vec<_> = AttributeKind::ALL
                .iter()
                .map(|kind| kind.name().to_string())
                .chain(file.enums.iter().map(|(own, _)| own.to_string()))
                .collect();
            return Err(unknown(
                kind,
                &format!("an attribute cannot be `{kind}`"),
                &known,
                &format!("choose from {}", quoted(&known)),
            ));
        };
        if kind == AttributeKind::Axis {
            let axis = self.find_axis(name)?;
            if !self
                .operands
                .iter()
                .any(|operand| operand.axes.contains(&axis) && operand.axes.contains(&AxisId::REST))
            {
                return Err(Error::new(
                    name.span(),
                    format!(
                        "`{name}` can move only in an operand that also has `..`, as `f32[.., {name}]` does"
                    ),
                ));
            }
            if self
                .operands
                .iter()
                .flat_map(Operand::dimensions)
                .any(|axes| axes.len() > 1 && axes.contains(&axis))
            {
                return Err(Error::new(
                    name.span(),
                    format!("`{name}` is part of a split axis, so it cannot move by itself"),
                ));
            }
            self.axes[axis.0].placed_by = Some(AttributeId(self.attributes.len()));
        }
        self.attributes.push(Attribute { name: name.clone(), kind, element: None, choices: None });
        Ok(())
    }
}

pub(super) fn check(kernel: &Kernel, file: &File, sets: &Sets) -> Result<Signature> {
    let (name, span) = (kernel.name.unraw().to_string(), kernel.name.span());
    if name == name.to_uppercase() {
        return Err(Error::new(
            span,
            "a kernel's name needs a lower-case letter, since its constant is the name in capitals",
        ));
    }
    distinct(
        kernel
            .inputs
            .iter()
            .map(|(name, _)| name)
            .chain(kernel.settings.iter().map(|setting| &setting.name)),
        "parameter",
    )?;
    distinct(kernel.variables.iter().map(|(name, _)| name), "variable")?;
    at_most(kernel.inputs.len() + kernel.outputs.len(), limits::MAX_OPERANDS, "operands", span)?;
    at_most(kernel.variables.len(), limits::MAX_VARIABLES, "variables", span)?;
    at_most(kernel.settings.len(), limits::MAX_DECLARED_ATTRIBUTES, "attributes", span)?;

    let mut signature = Signature { inputs: kernel.inputs.len(), ..Signature::default() };
    for (variable, choices) in &kernel.variables {
        if let Some(other) = choices
            .iter()
            .find(|choice| kernel.variables.iter().any(|(name, _)| *name == choice.name))
        {
            return Err(Error::new(
                other.name.span(),
                "a variable's choices cannot be other variables; use a `type` set",
            ));
        }
        signature.variables.push((variable.clone(), sets.define(choices)?));
    }
    for (name, written) in &kernel.inputs {
        if written.choices[0].name == "axis" {
            return Err(Error::new(
                name.span(),
                format!("`{name}` is an attribute; put a `;` before it"),
            ));
        }
        signature.add_operand(name.unraw().to_string(), written, sets)?;
    }
    for (i, written) in kernel.outputs.iter().enumerate() {
        signature.add_operand(
            if kernel.outputs.len() == 1 { "output".into() } else { format!("output {i}") },
            written,
            sets,
        )?;
    }
    for length in &kernel.lengths {
        signature.add_axis(&length.axis, None)?;
    }
    distinct(kernel.lengths.iter().map(|length| &length.axis), "formula for the axis")?;
    kernel.settings.iter().try_for_each(|setting| signature.add_attribute(setting, file))?;

    let is_used = |variable| {
        signature
            .operands
            .iter()
            .flat_map(|operand| &operand.terms)
            .any(|term| term.mentions(variable))
    };
    if let Some((_, (unused, _))) =
        signature.variables.iter().enumerate().find(|(variable, _)| !is_used(*variable))
    {
        return Err(Error::new(
            unused.span(),
            format!("no operand has the type `{unused}`; use it or remove it"),
        ));
    }
    let counts = signature
        .variables
        .iter()
        .map(|(_, atoms)| atoms.len())
        .chain(signature.operands.iter().map(|operand| operand.terms.len()));
    let variants = counts.fold(1_u128, |product, count| product.saturating_mul(count as u128));
    if variants > limits::MAX_VARIANTS {
        let advice = "tie operands together with a `where` variable, or split the kernel";
        return Err(Error::new(
            span,
            format!(
                "this kernel has {variants} variants, and the limit is {}; {advice}",
                limits::MAX_VARIANTS
            ),
        ));
    }
    Ok(signature)
}
