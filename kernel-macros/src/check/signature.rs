//! Checks operands, axes, attributes and variables.

use super::suggest::{quoted, unknown};
use super::types::{Atom, Sets, Term};
use super::{at_most, distinct};
use crate::dtype::Storage;
use crate::ir::{AttributeId, AxisId, AxisSet, List, OperandId};
use crate::limits;
use crate::syntax::{Dimension, Kernel, Type};
use syn::ext::IdentExt;
use syn::{Error, Ident, Result};

pub(crate) struct Signature {
    /// The inputs, then the outputs.
    pub(crate) operands: Vec<Operand>,
    pub(crate) inputs: usize,
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) axes: Vec<Axis>,
    pub(crate) variables: Vec<(Ident, Vec<Atom>)>,
}

pub(crate) type Attribute = (Ident, AttributeKind);

pub(crate) struct Operand {
    pub(crate) name: String,
    pub(crate) terms: Vec<Term>,
    pub(crate) axes: List,
}

pub(crate) struct Axis {
    pub(crate) name: Ident,
    pub(crate) fixed: Option<usize>,
    pub(crate) placed_by: Option<AttributeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AttributeKind {
    F32,
    F64,
    I32,
    Bool,
    Axis,
}

impl AttributeKind {
    const ALL: [Self; 5] = [Self::F32, Self::F64, Self::I32, Self::Bool, Self::Axis];

    pub(crate) fn name(self) -> &'static str {
        ["f32", "f64", "i32", "bool", "axis"][self as usize]
    }
}

impl Operand {
    pub(crate) fn axis_set(&self) -> AxisSet {
        AxisSet::of(&self.axes)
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
                axes => format!("choose from {}", quoted(axes.iter().map(|axis| &axis.name))),
            };
            Error::new(name.span(), format!("no operand has an axis `{name}`; {advice}"))
        })
    }

    /// The storages that an operand has in some variant. Each variable is tried alone, which
    /// reaches every dtype.
    pub(crate) fn storages(&self, operand: OperandId) -> Vec<Storage> {
        let longest = self.variables.iter().map(|(_, atoms)| atoms.len()).max().unwrap_or(1);
        let assignments = (0..longest).map(|i| {
            self.variables.iter().map(|(_, atoms)| atoms[i % atoms.len()]).collect::<Vec<_>>()
        });
        let atoms = assignments.flat_map(|values| {
            self.operands[operand].terms.iter().map(move |term| term.value(&values))
        });
        atoms
            .filter_map(|atom| if let Atom::Storage(storage) = atom { Some(storage) } else { None })
            .collect()
    }

    fn add_operand(&mut self, name: String, written: &Type, sets: &Sets) -> Result<()> {
        let terms = sets.operand(&written.choices, &self.variables)?;
        let mut axes = if written.dimensions.is_none() { vec![AxisId::REST] } else { Vec::new() };
        for dimension in written.dimensions.iter().flatten() {
            let (axis, span) = match dimension {
                Dimension::Rest(span) => (AxisId::REST, *span),
                Dimension::Named(name, fixed) => (self.add_axis(name, *fixed)?, name.span()),
            };
            if axes.contains(&axis) {
                return Err(Error::new(
                    span,
                    format!("this operand already has `{}`", self.axis_name(axis)),
                ));
            }
            axes.push(axis);
        }
        self.operands.push(Operand { name, terms, axes });
        Ok(())
    }

    fn add_axis(
        &mut self,
        name: &Ident,
        fixed: Option<(usize, proc_macro2::Span)>,
    ) -> Result<AxisId> {
        let axis = self.axes.iter().position(|axis| axis.name == *name).unwrap_or(self.axes.len());
        if axis == self.axes.len() {
            at_most(axis + 1, limits::NAMED_AXES, "named axes", name.span())?;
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

    fn add_attribute(&mut self, name: &Ident, kind: &Ident) -> Result<()> {
        let Some(kind) = AttributeKind::ALL.into_iter().find(|known| kind == known.name()) else {
            let known = AttributeKind::ALL.map(|kind| kind.name().to_string());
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
            self.axes[axis.0].placed_by = Some(AttributeId(self.attributes.len()));
        }
        self.attributes.push((name.clone(), kind));
        Ok(())
    }
}

pub(super) fn check(kernel: &Kernel, sets: &Sets) -> Result<Signature> {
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
            .chain(kernel.settings.iter().map(|(name, _)| name)),
        "parameter",
    )?;
    distinct(kernel.variables.iter().map(|(name, _)| name), "variable")?;
    at_most(kernel.inputs.len() + kernel.outputs.len(), limits::OPERANDS, "operands", span)?;
    at_most(kernel.variables.len(), limits::VARIABLES, "variables", span)?;
    at_most(kernel.settings.len(), limits::ATTRIBUTES, "attributes", span)?;

    let mut signature = Signature {
        operands: Vec::new(),
        inputs: kernel.inputs.len(),
        attributes: Vec::new(),
        axes: Vec::new(),
        variables: Vec::new(),
    };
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
    for (name, kind) in &kernel.settings {
        signature.add_attribute(name, kind)?;
    }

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
    if variants > limits::VARIANTS {
        let advice = "tie operands together with a `where` variable, or split the kernel";
        return Err(Error::new(
            span,
            format!(
                "this kernel has {variants} variants, and the limit is {}; {advice}",
                limits::VARIANTS
            ),
        ));
    }
    Ok(signature)
}
