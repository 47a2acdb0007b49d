//! Turns a group into a call: the template of its spec, and what each operand and number is.

use super::Context;
use super::axes::{AxisId, dims_of};
use super::group::{Group, Read, is_number};
use super::storage::Quantization;
use super::template::{Number, Operand, Placeholders, Template};
use crate::dtype::Dtype;
use crate::ir::formula::{self, Tree};
use crate::ir::{Id, Kind, Scalar, Usage};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) struct Kernel {
    pub(crate) template: Template,
    pub(crate) inputs: Vec<Argument>,
    /// The first is the root, and the others are its further results. Only their dimensions count.
    pub(crate) outputs: Vec<Argument>,
    pub(crate) numbers: Vec<Number>,
}

/// A node as a call takes it.
#[derive(Clone, PartialEq)]
pub(crate) struct Argument {
    pub(crate) source: Id,
    /// The dimensions that the spec has, as they lie in memory.
    pub(crate) dims: Vec<usize>,
    pub(crate) quantization: Option<Quantization>,
    /// The places in `dims` that it should be packed over.
    pub(crate) packed_over: Vec<usize>,
}

impl Argument {
    /// One that is neither quantized nor packed.
    pub(crate) fn plain(source: Id, dims: Vec<usize>) -> Self {
        Self { source, dims, quantization: None, packed_over: Vec::new() }
    }
}

struct Builder<'g, 'a> {
    context: &'g Context<'a>,
    group: &'g Group<'a>,
    placeholders: Placeholders,
    axes: BTreeMap<AxisId, String>,
    inputs: Vec<(Argument, Operand)>,
    numbers: Vec<Number>,
    /// What stands for each operand of each member.
    operands: BTreeMap<(usize, usize), Tree>,
    bindings: Vec<(Vec<String>, Tree)>,
}

impl Kernel {
    pub(super) fn of(context: &Context<'_>, group: &Group<'_>) -> Self {
        let mut builder = Builder {
            context,
            group,
            placeholders: Placeholders::default(),
            axes: BTreeMap::new(),
            inputs: Vec::new(),
            numbers: Vec::new(),
            operands: BTreeMap::new(),
            bindings: Vec::new(),
        };
        // The operands come in the order in which the formulas use them.
        let mut leaves: Vec<_> = group.leaves.iter().collect();
        leaves.sort_by_key(|read| (usize::MAX - read.member, read.operand));
        let is_wide = leaves.iter().any(|read| {
            let is_input = !is_number(context, read.source, &read.dims)
                && *group.usage(read) != Usage::Position;
            let dtype = context.graph[read.source].dtype;
            dtype == Dtype::F64 || is_input && dtype.is_wide()
        });
        leaves.into_iter().for_each(|read| builder.leaf(read, is_wide));
        let (outputs, results) = builder.outputs().into_iter().unzip();
        let result = builder.body();
        builder.finish(outputs, results, result)
    }
}

impl Builder<'_, '_> {
    fn axis_names(&mut self, axes: &[AxisId]) -> Vec<String> {
        let name = |factor: AxisId| {
            let axis = self.group.axes.get(factor);
            let hint = axis.hint.as_deref().or(axis.length.name());
            self.axes.entry(factor).or_insert_with(|| self.placeholders.axis(hint)).clone()
        };
        self.group.axes.factors(axes).into_iter().map(name).collect()
    }

    fn number(&mut self, hint: &str, number: Number) -> Tree {
        self.numbers.push(number);
        formula::name(&self.placeholders.number(hint))
    }

    fn leaf(&mut self, read: &Read, is_wide: bool) {
        let graph = self.context.graph;
        let (hint, dtype) = (self.hint(read), graph[read.source].dtype);
        let tree =
            if is_number(self.context, read.source, &read.dims) && read.quantization.is_none() {
                match graph.element(read.source, 0).expect("a number is known") {
                    Scalar::Whole(whole) if dtype == Dtype::Bool => Tree::Truth(whole != 0),
                    Scalar::Whole(whole) if i32::try_from(whole).is_err() => Tree::Whole(whole),
                    Scalar::Real(real) if !real.is_finite() => Tree::Real(real),
                    Scalar::Real(real) => self.number(
                        &hint,
                        if is_wide { Number::F64(real) } else { Number::F32(real as f32) },
                    ),
                    whole => {
                        let number = self
                            .number(&hint, Number::Whole(whole.length().expect("it is not real")));
                        if dtype == Dtype::Bool {
                            formula::combined("a != b", number, Tree::Whole(0))
                        } else {
                            number
                        }
                    }
                }
            } else {
                formula::name(&self.input(read, &hint))
            };
        self.operands.insert((read.member, read.operand), tree);
    }

    /// A name for what a read takes. Positions are named after the model's input that they come from, for errors.
    fn hint(&self, read: &Read) -> String {
        let (graph, compute) = (self.context.graph, self.group.members[read.member].compute);
        let given = compute.operands[read.operand].name.as_str();
        let is_constant = self.context.invariant.contains(&read.source);
        match (given, compute.label) {
            ("positions", _) => {
                let varying = |&id: &Id| {
                    graph[id]
                        .sources()
                        .into_iter()
                        .find(|source| !self.context.invariant.contains(source))
                };
                let origin = std::iter::successors(Some(read.source), varying)
                    .last()
                    .filter(|&id| matches!(graph[id].kind, Kind::Input));
                origin
                    .filter(|&id| graph[id].dtype.is_integer())
                    .map_or(given.into(), |id| graph[id].name.to_string())
            }
            ("a" | "b", "add" | "subtract") if is_constant => "bias".into(),
            ("a" | "b", "multiply" | "divide") if is_constant => "scale".into(),
            ("a" | "b", _) if is_constant => "constant".into(),
            ("a" | "b", "add") if !self.inputs.is_empty() => "residual".into(),
            ("a" | "b", _) => "x".into(),
            ("weights", _) if !is_constant => "y".into(),
            _ => given.into(),
        }
    }

    /// The name of the input for a read, which may be that of an earlier one.
    fn input(&mut self, read: &Read, hint: &str) -> String {
        let node = &self.context.graph[read.source];
        let mut dims: Vec<_> =
            node.order.iter().copied().filter(|&dim| !read.dims[dim].is_empty()).collect();
        let is_weight = self.context.invariant.contains(&read.source)
            && matches!(node.kind, Kind::Constant(_) | Kind::Compute(_));
        let mut packed_over = Vec::new();
        if is_weight && node.dtype.suits_dot() && matches!(self.group.usage(read), Usage::Right(_))
        {
            let summed = self.summed_dims(read, &dims);
            let is_blocked = matches!(
                read.quantization,
                Some(Quantization::Several { sharing: (_, Some(_)), .. })
            );
            let has_columns = self.has_columns(read);
            if matches!(node.kind, Kind::Constant(_)) && node.dtype.bits() >= 8 && !is_blocked {
                self.arrange_weights(read, &mut dims, &summed, has_columns);
            }
            if has_columns {
                packed_over = summed
                    .iter()
                    .filter_map(|dim| dims.iter().position(|own| own == dim))
                    .collect();
            }
        }
        let storage = read
            .quantization
            .map_or(node.dtype.to_string(), |own| own.storage(node.dtype, is_weight));
        let axes: Vec<_> = dims.iter().map(|&dim| self.axis_names(&read.dims[dim])).collect();
        let argument =
            Argument { source: read.source, dims, quantization: read.quantization, packed_over };
        if let Some((_, known)) =
            self.inputs.iter().find(|(own, known)| *own == argument && known.dims == axes)
        {
            return known.name.clone();
        }
        let name = self.placeholders.value(hint, *self.group.usage(read) == Usage::Position);
        self.inputs.push((argument, Operand { name: name.clone(), storage, dims: axes }));
        name
    }

    /// Puts the dimensions of constant weights that are not summed in the order of the results, if they are not yet.
    /// Without columns each lane has a sum of its own, as in a depthwise filter, so the lanes must come last too.
    fn arrange_weights(
        &self,
        read: &Read,
        dims: &mut [usize],
        summed: &[usize],
        has_columns: bool,
    ) {
        let member = &self.group.members[read.member];
        let result = dims_of(&member.named, &member.compute.results[0].1);
        let in_memory =
            self.context.graph[member.id].order.iter().flat_map(|&dim| result[dim].clone());
        let in_memory = self.group.axes.factors(&in_memory.collect::<Vec<_>>());
        let place = |dim: &usize| {
            let last = self.group.axes.factors(&read.dims[*dim]).pop();
            (
                in_memory.iter().position(|&axis| Some(axis) == last),
                summed.iter().position(|own| own == dim),
            )
        };
        if !has_columns || !dims.iter().filter_map(|dim| place(dim).0).is_sorted() {
            dims.sort_by_key(place);
        }
    }

    /// The dimensions that a `dot` sums, in its order. There are none unless it sums each whole, and nothing else.
    fn summed_dims(&self, read: &Read, dims: &[usize]) -> Vec<usize> {
        let (mut list, mut found) = (&self.group.summed(read)[..], Vec::new());
        while !list.is_empty() {
            let factors = |dim: usize| self.group.axes.factors(&read.dims[dim]);
            let Some(&dim) = dims.iter().find(|&&dim| list.starts_with(&factors(dim))) else {
                return Vec::new();
            };
            list = &list[factors(dim).len()..];
            found.push(dim);
        }
        found
    }

    /// Whether the second factor of a `dot` has an axis that the first lacks, or no axis that is not summed.
    fn has_columns(&self, read: &Read) -> bool {
        let (member, summed) = (&self.group.members[read.member], self.group.summed(read));
        let left = member.compute.operands.iter().filter(|own| matches!(&own.usage, Usage::Left(list) | Usage::Elsewhere(list) if !list.is_empty()));
        let shared = self.group.axes.factors(
            &left.flat_map(|own| dims_of(&member.named, &own.dims).concat()).collect::<Vec<_>>(),
        );
        let mut own = self.group.axes.factors(&read.dims.concat());
        own.retain(|axis| !summed.contains(axis));
        own.is_empty() || own.iter().any(|axis| !shared.contains(axis))
    }

    fn outputs(&mut self) -> Vec<(Argument, Operand)> {
        let (root, mut all) = (&self.group.members[0], Vec::new());
        for (place, (dtype, result)) in root.compute.results.iter().enumerate() {
            // The nodes of further results follow their compute's.
            let (source, axes) = (Id(root.id.0 + place), dims_of(&root.named, result));
            let dims: Vec<_> = self.context.graph[source]
                .order
                .iter()
                .copied()
                .filter(|&dim| !axes[dim].is_empty())
                .collect();
            let quantization = self.group.quantization;
            let storage = quantization.map_or(dtype.to_string(), |own| own.storage(*dtype, false));
            let operand = Operand {
                name: String::new(),
                storage,
                dims: dims.iter().map(|&dim| self.axis_names(&axes[dim])).collect(),
            };
            all.push((Argument { source, dims, quantization, packed_over: Vec::new() }, operand));
        }
        all
    }

    /// Binds each member but the root to a name, and returns the root's formula.
    fn body(&mut self) -> Tree {
        for (place, member) in self.group.members.iter().enumerate().rev() {
            let stores_codes = place == 0 && self.group.quantization.is_some();
            let mut tree =
                if stores_codes { formula::name("x") } else { member.compute.formula.clone() };
            let factors: BTreeMap<_, _> = member
                .named
                .iter()
                .map(|(name, &axis)| (name.as_str(), self.axis_names(&[axis])))
                .collect();
            formula::factor_axes(&mut tree, &|name| factors.get(name).cloned());

            let mut bound = BTreeSet::from_iter(formula::bound_names(&tree));
            bound.remove("_");
            let mut names = BTreeMap::new();
            for name in bound {
                let placeholder = formula::name(&self.placeholders.value(&name, false));
                names.insert(name, placeholder);
            }
            for (number, operand) in member.compute.operands.iter().enumerate() {
                names.extend(
                    self.operands
                        .get(&(place, number))
                        .map(|tree| (operand.name.clone(), tree.clone())),
                );
            }
            let tree = match formula::substitute(&tree, &|name| names.get(name).cloned()) {
                Tree::Block(bindings, result) => {
                    self.bindings.extend(bindings);
                    *result
                }
                tree => tree,
            };
            if place == 0 {
                return tree;
            }
            let name = self.placeholders.value(noun(member.compute.label), false);
            self.operands.extend(
                member.reads.iter().map(|read| ((read.member, read.operand), formula::name(&name))),
            );
            self.bindings.push((vec![name], tree));
        }
        unreachable!("a group has a root")
    }

    fn finish(mut self, outputs: Vec<Argument>, results: Vec<Operand>, result: Tree) -> Kernel {
        let (inputs, parameters): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.inputs).into_iter().unzip();
        let dims: Vec<&Vec<String>> =
            parameters.iter().chain(&results).flat_map(|operand| &operand.dims).collect();
        let body = Tree::Block(std::mem::take(&mut self.bindings), result.into());
        let mut mentioned: BTreeSet<String> = dims.iter().copied().flatten().cloned().collect();
        formula::visit(&body, &mut |node| {
            mentioned.extend(
                formula::axes_of(node).into_iter().filter(|_| !matches!(node, Tree::Call(..))),
            )
        });

        // An axis needs its length stated unless the operands' shapes settle it. The shortest are stated first, since
        // those are the ones that the calls of a spec have in common.
        let mut open: Vec<_> = self
            .axes
            .iter()
            .filter(|(_, name)| mentioned.contains(*name))
            .map(|(&id, name)| (self.group.axes.get(id), name.clone()))
            .collect();
        open.sort_by_key(|(axis, _)| {
            (!axis.is_unrolled, axis.length.fixed().unwrap_or(usize::MAX))
        });
        let (mut settled, mut lengths) = (BTreeSet::new(), Vec::new());
        for (axis, name) in open {
            while let Some(found) = dims.iter().find_map(|dim| {
                match &dim.iter().filter(|own| !settled.contains(*own)).collect::<Vec<_>>()[..] {
                    [one] => Some((*one).clone()),
                    _ => None,
                }
            }) {
                settled.insert(found);
            }
            let is_in_operand = dims.iter().any(|dim| dim.contains(&name));
            if settled.insert(name.clone()) || axis.is_unrolled {
                let length = match axis.length.constant() {
                    Some(fixed) if axis.is_unrolled || !is_in_operand => Tree::Whole(fixed),
                    _ => self.number("length", Number::Whole(axis.length.clone())),
                };
                lengths.push((name, length));
            }
        }
        let labels = self.group.members.iter().rev().map(|member| member.compute.label).collect();
        let template = Template::new(
            self.placeholders,
            labels,
            parameters,
            results,
            lengths,
            body,
            &self.numbers,
        );
        Kernel { template, inputs, outputs, numbers: self.numbers }
    }
}

/// What to call the value of a node with this label.
fn noun(label: &str) -> &str {
    match label {
        "add" => "sum",
        "subtract" => "difference",
        "multiply" => "scaled",
        "divide" => "quotient",
        "matmul" | "einsum" | "conv" | "pointwise" | "depthwise" | "conv_transpose" => "product",
        "gather" => "row",
        "sqrt" => "root",
        "normalize" => "normalized",
        "dequantize" => "dequantized",
        "sum" | "mean" | "variance" | "factor" | "peak" | "weight" | "total" | "greatest"
        | "least" | "power" | "range" => label,
        _ => "value",
    }
}
