//! Resolves the names in a body: values, axes, built-in functions, and helpers, which are inlined.

use super::{Kept, Lowerer, Shadowing, Value};
use crate::check::builtins::{self, Builtin};
use crate::check::suggest::{quoted, unknown};
use crate::check::{distinct, format};
use crate::ir::{AxisId, List};
use crate::limits;
use crate::syntax::{Axes, Expr, Helper};
use syn::ext::IdentExt;
use syn::{Error, Ident, Result};

/// The most bindings of a name that rustc is asked to choose among.
const SHADOWED: usize = 32;

impl<'a> Lowerer<'a> {
    fn bound(&self, name: &Ident) -> Option<&Value> {
        self.names.iter().rev().find(|(bound, _)| *bound == name).map(|(_, value)| value)
    }

    pub(super) fn name(&mut self, name: &Ident) -> Result<Value> {
        if let Some(value) = self.bound(name).cloned() {
            self.note_shadowing(name);
            return Ok(value);
        }
        if self.is_in_prelude && name == "INF" {
            return Ok(Value::Number(self.body.number(f64::INFINITY)));
        }
        if let Ok(axis) = self.signature.find_axis(name) {
            return Ok(Value::Axes(vec![axis]));
        }
        let enums = self
            .file
            .enums
            .iter()
            .filter_map(|(own, declared)| Some((own, &declared.as_ref().ok()?.variants)));
        if let Some((own, place)) = enums.clone().find_map(|(own, choices)| {
            Some((own, choices.iter().position(|(_, choice)| choice == name)?))
        }) {
            return Ok(Value::Choice(own.to_string(), self.body.number(place as f64)));
        }
        if name == "INF" {
            return Ok(Value::Number(self.body.number(f64::INFINITY)));
        }
        let mut known: Vec<_> = self.names.iter().map(|(name, _)| name.to_string()).collect();
        known.extend(self.signature.axes.iter().map(|axis| axis.name.to_string()));
        known.sort();
        known.dedup();
        let otherwise = match () {
            () if Builtin::named(name).is_some() || self.in_prelude(name).is_some() => {
                format!("to call the function, write `{name}(...)`")
            }
            () if self.file.helpers.iter().any(|(helper, _)| helper == name) => {
                format!("to call the helper, write `{name}(...)`")
            }
            () if name.to_string().chars().all(|letter| !letter.is_lowercase())
                && name.to_string().len() > 1 =>
            {
                let helper = name.to_string().to_lowercase();
                format!(
                    "a spec sees no Rust constant, so write a helper such as `fn {helper}() {{ 3.14 }}`"
                )
            }
            () if !self.calls.is_empty() => "a helper sees only what is passed to it".into(),
            () if known.is_empty() => "pass it as a parameter".into(),
            () => format!("the names here are {}", quoted(&known)),
        };
        known.extend(
            enums
                .flat_map(|(_, choices)| choices)
                .map(|(_, choice)| choice.to_string())
                .chain(["INF".into()]),
        );
        Err(unknown(name, &format!("there is no value `{name}`"), &known, &otherwise))
    }

    /// Only rustc can tell names from different macro expansions apart, so it is asked to.
    fn note_shadowing(&mut self, name: &Ident) {
        let axes =
            self.signature.axes.iter().map(|axis| &axis.name).filter(|_| self.calls.is_empty());
        let all = axes.chain(self.names.iter().map(|(bound, _)| *bound));
        let bindings: Vec<_> = all.filter(|bound| *bound == name).collect();
        if bindings.len() > 1
            && !self.is_in_prelude
            && self.shadowings.len() < limits::MAX_OPERATIONS
        {
            let nearest = &bindings[bindings.len().saturating_sub(SHADOWED)..];
            let bindings = nearest.iter().copied().cloned().collect();
            self.shadowings.push(Shadowing { bindings, name: name.clone() });
        }
    }

    /// The axes of a reduction, and the condition on their positions if there is one.
    pub(in crate::check) fn reduced_axes(
        &mut self,
        expr: &'a Expr,
    ) -> Result<(List, Option<Kept>)> {
        let may_be_masked = match expr {
            Expr::Name(name) => matches!(self.bound(name), Some(Value::Only(..))),
            _ => matches!(expr, Expr::Call(..)),
        };
        if may_be_masked && let Value::Only(list, condition) = self.expression(expr)?.0 {
            return Ok((list, Some(condition)));
        }
        Ok((self.axes(expr)?, None))
    }

    /// The axes that a name stands for: a helper's parameter, or else an axis of the kernel.
    pub(in crate::check) fn axes_named(&self, name: &Ident) -> Result<List> {
        match self.bound(name) {
            Some(Value::Axes(axes)) => Ok(axes.clone()),
            Some(Value::Only(..)) => Err(Error::new(
                name.span(),
                format!(
                    "`{name}` is an `only`, which stands just as the first argument of a reduction or a `dot`"
                ),
            )),
            Some(_) if self.signature.find_axis(name).is_err() => Err(Error::new(
                name.span(),
                format!(
                    "expected an axis, but `{name}` is a value; the axis comes first, as in `sum_over(k, x)`"
                ),
            )),
            _ => self.signature.find_axis(name).map(|axis| vec![axis]),
        }
    }

    pub(in crate::check) fn axes(&self, expr: &Expr) -> Result<List> {
        match expr {
            Expr::Name(name) => self.axes_named(name),
            Expr::Axes(_, axes) if !axes.is_empty() => {
                let has_rest = self
                    .signature
                    .operands
                    .iter()
                    .any(|operand| operand.axes.contains(&AxisId::REST));
                axes.iter().try_fold(List::new(), |mut list, axis| {
                    let more = match axis {
                        Axes::Named(name) => self.axes_named(name)?,
                        Axes::Rest(_) if has_rest => vec![AxisId::REST],
                        Axes::Rest(span) => {
                            return Err(Error::new(
                                *span,
                                "no operand has `..`; list the axes, as in `[h, w]`",
                            ));
                        }
                    };
                    let new: Vec<_> =
                        more.into_iter().filter(|axis| !list.contains(axis)).collect();
                    list.extend(new);
                    Ok(list)
                })
            }
            _ => Err(Error::new(
                expr.span(),
                "expected an axis: a name such as `k`, a list such as `[h, w]`, or `..`",
            )),
        }
    }

    pub(super) fn call(&mut self, name: &'a Ident, arguments: &'a [Expr]) -> Result<Value> {
        let own = self.file.helpers.iter().find(|(helper, _)| helper == name);
        if let Some((_, helper)) = own.filter(|_| !self.is_in_prelude) {
            return self.inline(name, helper.as_ref().map_err(Clone::clone)?, arguments);
        }
        if let Some(known) = Builtin::named(name) {
            return builtins::call(self, known, name.span(), arguments);
        }
        if let Some(block) = self.block.filter(|_| name == "table") {
            return format::table(self, block, name.span(), arguments);
        }
        let own = self.file.format_names().into_iter().find(|format| name.unraw() == format.name);
        let own = own.filter(|_| !self.is_in_prelude);
        if let Some((own, declared)) = own.and_then(|own| Some((own, self.file.format(own)?))) {
            return format::fields(
                self,
                name,
                own,
                declared.as_ref().map_err(Clone::clone)?,
                arguments,
            );
        }
        if let Some(helper) = self.in_prelude(name) {
            return self.inline_from_prelude(name, helper, arguments);
        }
        if let Some((_, kernel)) =
            self.file.kernels.iter().find(|(outline, _)| outline.name == *name)
        {
            kernel.as_ref().map_err(Clone::clone)?;
            return Err(Error::new(
                name.span(),
                format!(
                    "`{name}` is a kernel; a body can call only helpers, which have no types: `fn helper(v) {{ ... }}`"
                ),
            ));
        }
        let names =
            |helpers: &[(Ident, _)]| helpers.iter().map(|(name, _)| name.to_string()).collect();
        Err(builtins::unknown_function(name, names(&self.file.helpers), names(self.file.prelude())))
    }

    fn in_prelude(&self, name: &Ident) -> Option<&'a Helper> {
        self.file.prelude().iter().find(|(helper, _)| helper == name)?.1.as_ref().ok()
    }

    /// Each parameter of a helper, with the value of its argument.
    fn parameters(
        &mut self,
        name: &Ident,
        helper: &'a Helper,
        arguments: &'a [Expr],
    ) -> Result<Vec<(&'a Ident, Value)>> {
        builtins::check_count(name, name.span(), arguments.len(), helper.parameters.len())?;
        distinct(&helper.parameters, "parameter")?;
        let pairs = helper.parameters.iter().zip(arguments);
        pairs.map(|(parameter, argument)| Ok((parameter, self.expression(argument)?.0))).collect()
    }

    /// The user cannot see such a helper's tokens, so the call takes the blame for any mistake.
    fn inline_from_prelude(
        &mut self,
        name: &Ident,
        helper: &'a Helper,
        arguments: &'a [Expr],
    ) -> Result<Value> {
        let parameters = self.parameters(name, helper, arguments)?;
        let outer = std::mem::replace(&mut self.names, parameters);
        let was_in_prelude = std::mem::replace(&mut self.is_in_prelude, true);
        let value = self.block(&helper.body).map_err(|error| Error::new(name.span(), error))?;
        self.is_in_prelude = was_in_prelude;
        self.names = outer;
        Ok(value)
    }

    fn inline(
        &mut self,
        name: &'a Ident,
        helper: &'a Helper,
        arguments: &'a [Expr],
    ) -> Result<Value> {
        let parameters = self.parameters(name, helper, arguments)?;
        if self.calls.contains(&name) {
            return Err(Error::new(
                name.span(),
                format!("`{name}` calls itself; a helper is inlined, so it cannot"),
            ));
        }
        if !self.helpers.iter().any(|(_, used)| std::ptr::eq(*used, helper)) {
            self.helpers.push((name, helper));
        }
        let outer = std::mem::replace(&mut self.names, parameters);
        self.calls.push(name);
        let value = self
            .block(&helper.body)
            .map_err(|error| self.mistakes.entry(name.to_string()).or_insert(error).clone())?;
        self.calls.pop();
        self.names = outer;
        Ok(value)
    }
}
