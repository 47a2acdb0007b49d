//! Ops that the user gives as specs. Only the signature is read here, for the shapes. The text goes into the
//! generated source as it is, and is never fused.

use crate::dtype::Dtype;
use crate::error::Result;
use crate::fuse::Number;
use crate::ir::formula::{self, Tree};
use crate::ir::{Graph, Id, Kind, Length, Spec};
use crate::ops::Op;
use kernelsmith_compiler::tree::{Operand, Signature};
use std::rc::Rc;

/// The items of a `kernel!` that has one kernel.
#[derive(Debug)]
pub(crate) struct Custom {
    pub(crate) text: String,
    pub(crate) signature: Signature,
}

/// A call of one, on row-major operands of their full rank.
#[derive(Clone, Debug)]
pub(crate) struct CustomCall {
    pub(crate) custom: Rc<Custom>,
    pub(crate) inputs: Vec<Id>,
    /// The value of each attribute of the signature.
    pub(crate) attributes: Vec<Number>,
}

impl Custom {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let signature = kernelsmith_compiler::check(text)
            .and_then(|()| Signature::parse(text))
            .map_err(crate::Error)?;
        for (name, kind) in &signature.attributes {
            ensure!(
                ["f32", "i32"].contains(&kind.as_str()),
                "its attribute `{name}` must be `f32` or `i32`"
            );
        }
        for operand in signature.inputs.iter().chain(&signature.outputs) {
            ensure!(
                Dtype::named(&operand.storage).is_some(),
                "each operand must have one plain dtype, not `{}`",
                operand.storage
            );
        }
        Ok(Self { text: text.trim().into(), signature })
    }

    pub(crate) fn lower(self: &Rc<Self>, graph: &mut Graph, op: &Op<'_>) -> Result<Vec<Id>> {
        let Signature { inputs, outputs, attributes, lengths, .. } = &self.signature;
        ensure!(
            op.inputs.len() == inputs.len(),
            "it has {} inputs, but its spec takes {}",
            op.inputs.len(),
            inputs.len()
        );
        let mut sources = Vec::new();
        for (source, operand) in op.all()?.into_iter().zip(inputs) {
            ensure!(
                graph[source].dtype.name() == operand.storage,
                "an input is {}, but its spec takes {}",
                graph[source].dtype,
                operand.storage
            );
            sources.push(graph.row_major(source)?);
        }
        let value = |(name, kind): &(String, String)| {
            if kind == "f32" {
                op.float(name).map(|real| Number::F32(real as f32))
            } else {
                op.int(name).map(|whole| Number::Whole(whole.into()))
            }
        };
        let values = attributes.iter().map(value).collect::<Result<Vec<_>>>()?;

        // Computes with the same operands, which nothing reads, settle the lengths of the axes.
        let mut known: Vec<(&str, Length)> = (inputs.iter().chain(outputs))
            .flat_map(|operand| &operand.fixed)
            .map(|(axis, len)| (axis.as_str(), (*len).into()))
            .collect();
        let shaped = |graph: &mut Graph, known: &[(&str, Length)], dims: &str| {
            let spec =
                sources.iter().zip(inputs).fold(Spec::new("shape"), |spec, (&source, own)| {
                    spec.operand("x", source, &own.dims)
                });
            known
                .iter()
                .fold(spec, |spec, (axis, length)| spec.axis(axis, length))
                .result(Dtype::Bool, dims)
                .shape(graph)
        };
        for (axis, length) in lengths {
            let mut spec = Spec::new("length");
            let mut tree = formula::substitute(length, &|name| {
                attributes
                    .iter()
                    .position(|own| own.0 == name)
                    .and_then(|place| values[place].literal())
            });
            let mut measured = Vec::new();
            formula::rewrite(&mut tree, &mut |node| {
                if let Tree::Call(function, arguments) = node
                    && function == "len"
                {
                    measured.push(formula::axes_of(&arguments[0]).join("*"));
                    *node = formula::name(&format!("length_{}", measured.len()));
                }
            });
            for (place, dim) in measured.iter().enumerate() {
                spec = spec.number(
                    &format!("length_{}", place + 1),
                    shaped(graph, &known, dim)?.remove(0),
                );
            }
            let length = spec.result(Dtype::I64, "").build(graph, &formula::print(&tree))?;
            known.push((axis, graph.lengths(length)?.remove(0)));
        }

        let shapes = outputs
            .iter()
            .map(|output| shaped(graph, &known, &output.dims))
            .collect::<Result<Vec<_>>>()?;
        let mut kind =
            Kind::Custom(CustomCall { custom: self.clone(), inputs: sources, attributes: values });
        let mut results = Vec::new();
        for (Operand { storage, .. }, shape) in outputs.iter().zip(shapes) {
            results.push(graph.add(
                Dtype::named(storage).expect("parsing has checked the dtypes"),
                shape,
                kind,
            )?);
            kind = Kind::Result(results[0]);
        }
        Ok(results)
    }
}
