//! A formula over named axes, and the builder with which an op writes one.

use super::formula::{self, REDUCTIONS, Tree};
use super::{Graph, Id, Kind, Length, fold, shape_text};
use crate::dtype::Dtype;
use crate::error::Result;
use std::collections::{BTreeMap, BTreeSet};

/// The axes of each dimension of a tensor, the last fastest. A dimension of length 1 usually has none.
pub(crate) type Dims = Vec<Vec<String>>;

#[derive(Clone, Debug)]
pub(crate) struct Compute {
    /// What it does, in a word for the names of specs. Rewrites know nodes by it.
    pub(crate) label: &'static str,
    pub(crate) axes: BTreeMap<String, Length>,
    pub(crate) operands: Vec<Operand>,
    /// If there are several, the formula is a tuple.
    pub(crate) results: Vec<(Dtype, Dims)>,
    pub(crate) formula: Tree,
    pub(crate) role: Role,
    /// The axes that cannot be split, since they are picked or a producer runs along them.
    pub(crate) whole_axes: BTreeSet<String>,
    /// The axes whose lengths the spec should state, so that the compiler unrolls them.
    pub(crate) unrolled_axes: Vec<String>,
    pub(crate) dots: usize,
    pub(crate) has_reduction: bool,
    /// Whether it has a `scan`, a `scatter` or a `top_over`.
    pub(crate) has_producer: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Operand {
    pub(crate) name: String,
    pub(crate) source: Id,
    pub(crate) dims: Dims,
    pub(crate) usage: Usage,
}

/// The most demanding way in which a formula reads an operand.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Usage {
    /// Only in positions.
    Position,
    /// At the formula's own position.
    Plain,
    /// As the first factor of a `dot` over these axes.
    Left(Vec<String>),
    /// As the second.
    Right(Vec<String>),
    /// Under a pick, in a computed factor, or in several of these ways. With axes, a window that a `dot` over
    /// those reads.
    Elsewhere(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Role {
    #[default]
    Plain,
    /// It must be stored, in its own order.
    Stored,
    /// Its operands are `codes`, a `scale` and a `zero_point`, which are shared as this says.
    Dequantize(Option<Sharing>),
    /// Its operands are `x`, one `scale` and one `zero_point`.
    Quantize,
    /// It puts so many zeros before and after each dimension of `x`.
    ZeroPad(Vec<[Length; 2]>),
    /// A convolution of `x` by 3 x 3 `weights` with no stride, dilation or groups, and these pads.
    Convolution3x3([[Length; 2]; 2]),
}

/// The dimension along which scales vary, and the positions in a block if they vary along the others too.
pub(crate) type Sharing = (usize, Option<usize>);

impl Compute {
    pub(crate) fn operand(&self, name: &str) -> Option<&Operand> {
        self.operands.iter().find(|operand| operand.name == name)
    }

    /// Whether it only renames, splits, joins or adds axes.
    pub(crate) fn is_view(&self) -> bool {
        self.label == "view" && self.role == Role::Plain
    }

    /// Finds how the formula uses each operand, and drops those that it does not.
    pub(crate) fn note_usages(&mut self) {
        let mut usages = BTreeMap::new();
        note_usages(&mut self.formula, &Usage::Plain, &mut usages);
        self.operands.retain_mut(|operand| {
            usages.remove(&operand.name).map(|usage| operand.usage = usage).is_some()
        });
    }

    pub(crate) fn result_axes(&self) -> BTreeSet<&String> {
        self.results.iter().flat_map(|(_, dims)| dims.iter().flatten()).collect()
    }
}

/// `d0`, `d1` and so on, for axes that have no meaning of their own.
pub(crate) fn axis_names(rank: usize) -> Vec<String> {
    (0..rank).map(|dim| format!("d{dim}")).collect()
}

/// Builds a compute. Dimensions are written as in `.. m g*c 1`: `..` is those that broadcast by NumPy's rules,
/// `g*c` is split, and `1` has that length. The axes of `..` are named as [`axis_names`] does.
#[derive(Default)]
#[must_use]
pub(crate) struct Spec {
    label: &'static str,
    operands: Vec<(String, Id, String)>,
    numbers: Vec<(String, Length)>,
    lengths: BTreeMap<String, Length>,
    results: Vec<(Dtype, String)>,
    role: Role,
    innermost: Option<&'static str>,
    unrolled_axes: Vec<String>,
}

impl Spec {
    pub(crate) fn new(label: &'static str) -> Self {
        Self { label, ..Self::default() }
    }

    pub(crate) fn operand(mut self, name: &str, source: Id, dims: &str) -> Self {
        self.operands.push((name.into(), source, dims.into()));
        self
    }

    /// An operand that is one whole number.
    pub(crate) fn number(mut self, name: &str, number: impl Into<Length>) -> Self {
        self.numbers.push((name.into(), number.into()));
        self
    }

    /// The length of an axis that the operands do not settle.
    pub(crate) fn axis(mut self, name: &str, length: impl Into<Length>) -> Self {
        self.lengths.insert(name.into(), length.into());
        self
    }

    pub(crate) fn unrolled_axis(mut self, name: &str, length: usize) -> Self {
        self.unrolled_axes.push(name.into());
        self.axis(name, length)
    }

    pub(crate) fn result(mut self, dtype: Dtype, dims: &str) -> Self {
        self.results.push((dtype, dims.into()));
        self
    }

    pub(crate) fn labelled(self, label: &'static str) -> Self {
        Self { label, ..self }
    }

    pub(crate) fn role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Lays the result out row-major, except that this axis comes last. Otherwise it follows an operand.
    pub(crate) fn innermost(self, axis: &'static str) -> Self {
        Self { innermost: Some(axis), ..self }
    }

    /// The shape that its first result would have. Nothing is computed.
    pub(crate) fn shape(mut self, graph: &mut Graph) -> Result<Vec<Length>> {
        let (operands, rest) = self.broadcast_operands(graph)?;
        let axes = self.settle_lengths(graph, &operands)?;
        let length = |axis: &String| {
            axes.get(axis)
                .cloned()
                .ok_or_else(|| error!("nothing gives the axis `{axis}` a length"))
        };
        let of_dim = |dim: &Vec<String>| {
            Ok(Length::product(&dim.iter().map(length).collect::<Result<Vec<_>>>()?))
        };
        parse_dims(&self.results[0].1, &rest).iter().map(of_dim).collect()
    }

    /// Adds the compute, or its elements if those are known.
    pub(crate) fn build(self, graph: &mut Graph, formula: &str) -> Result<Id> {
        let id = self.build_unfolded(graph, formula)?[0];
        Ok(fold::folded(graph, id)?.unwrap_or(id))
    }

    /// Adds the compute, and returns a node for each of its results.
    pub(crate) fn build_unfolded(mut self, graph: &mut Graph, formula: &str) -> Result<Vec<Id>> {
        for (name, number) in std::mem::take(&mut self.numbers) {
            self.operands.push((name, graph.length_value(Dtype::I64, number)?, String::new()));
        }
        let (mut operands, rest) = self.broadcast_operands(graph)?;
        let mut axes = self.settle_lengths(graph, &operands)?;
        let mut results: Vec<_> =
            self.results.iter().map(|(dtype, dims)| (*dtype, parse_dims(dims, &rest))).collect();
        let shape_of = |dims: &Dims| {
            dims.iter().map(|dim| Length::product(dim.iter().map(|axis| &axes[axis]))).collect()
        };
        let shapes: Vec<Vec<_>> = results.iter().map(|(_, dims)| shape_of(dims)).collect();
        let orders: Vec<_> =
            results.iter().map(|(_, dims)| self.order_of(graph, &operands, dims)).collect();

        // Kernels do not see axes of length 1, unless they pick them.
        let mut formula = formula::parse(formula);
        let whole_axes = whole_axes(&formula);
        let is_kept = |axis: &str| !axes[axis].is(1) || whole_axes.contains(axis);
        formula::factor_axes(&mut formula, &|name| {
            axes.contains_key(name).then(|| Vec::from_iter(is_kept(name).then(|| name.into())))
        });
        let all_dims = operands
            .iter_mut()
            .map(|operand| &mut operand.dims)
            .chain(results.iter_mut().map(|(_, dims)| dims));
        all_dims.flatten().for_each(|dim| dim.retain(|axis| is_kept(axis)));
        axes.retain(|axis, length| !length.is(1) || whole_axes.contains(axis));

        let mut calls = Vec::new();
        formula::visit(&formula, &mut |node| {
            if let Tree::Call(function, _) = node {
                calls.push(function.clone());
            }
        });
        let count = |functions: &[&str]| {
            calls.iter().filter(|call| functions.contains(&call.as_str())).count()
        };
        let mut compute = Compute {
            label: self.label,
            axes,
            operands,
            results: results.clone(),
            formula,
            role: self.role,
            whole_axes,
            unrolled_axes: self.unrolled_axes,
            dots: count(&["dot"]),
            has_reduction: count(REDUCTIONS) > 0,
            has_producer: count(&["scan", "scatter", "top_over"]) > 0,
        };
        compute.note_usages();

        let first = graph.add(results[0].0, shapes[0].clone(), Kind::Compute(compute.into()))?;
        let mut ids = vec![first];
        for ((dtype, _), shape) in results.iter().zip(shapes).skip(1) {
            ids.push(graph.add(*dtype, shape, Kind::Result(first))?);
        }
        ids.iter().zip(orders).for_each(|(&id, order)| graph[id].order = order);
        Ok(ids)
    }

    /// The operands with their `..` spelled out, and the axes of all of that.
    fn broadcast_operands(&mut self, graph: &mut Graph) -> Result<(Vec<Operand>, Vec<String>)> {
        // The dimensions that each operand's `..` covers.
        let mut ranges = Vec::new();
        for (name, source, dims) in &self.operands {
            let (tokens, rank) = (Vec::from_iter(dims.split_whitespace()), graph[*source].rank());
            let start = tokens.iter().position(|token| *token == "..");
            let named = tokens.len() - usize::from(start.is_some());
            let fits = if start.is_some() { rank >= named } else { rank == named };
            ensure!(
                fits,
                "its input `{name}` cannot have the shape {}",
                shape_text(&graph[*source].shape)
            );
            ranges.push(start.map_or(0..0, |start| start..start + rank - named));
        }
        let rest = axis_names(ranges.iter().map(ExactSizeIterator::len).max().unwrap_or(0));
        let mut shape = vec![Length::from(1); rest.len()];
        for ((_, source, _), range) in self.operands.iter().zip(&ranges) {
            for (common, own) in shape
                .iter_mut()
                .rev()
                .zip(graph[*source].shape[range.clone()].to_vec().iter().rev())
            {
                *common = graph.broadcast_length(common, own)?;
            }
        }
        self.lengths.extend(rest.iter().cloned().zip(shape.iter().cloned()));

        let mut operands = Vec::new();
        for ((name, source, dims), range) in self.operands.iter().zip(ranges) {
            let first = rest.len() - range.len();
            let mut dims = parse_dims(dims, &rest[first..]);
            let mut stretched = graph[*source].shape.clone();
            for (dim, common) in range.zip(&shape[first..]) {
                if stretched[dim].is(1) {
                    dims[dim].retain(|_| common.is(1));
                } else if stretched[dim].may_stretch_to(common) {
                    stretched[dim] = common.clone();
                }
            }
            let source = graph.stretched(*source, stretched)?;
            operands.push(Operand { name: name.clone(), source, dims, usage: Usage::Plain });
        }
        Ok((operands, rest))
    }

    /// Learns the length of each axis from the operands, and requires that they all agree.
    fn settle_lengths(
        &self,
        graph: &mut Graph,
        operands: &[Operand],
    ) -> Result<BTreeMap<String, Length>> {
        let mut lengths = self.lengths.clone();
        let mut dims: Vec<_> = (operands.iter())
            .flat_map(|operand| operand.dims.iter().zip(graph[operand.source].shape.clone()))
            .collect();
        // A split dimension settles one of its axes, so the others must be known by then.
        dims.sort_by_key(|(axes, length)| (axes.len(), length.size()));
        for (axes, length) in dims {
            if let Some(open) = axes.iter().find(|axis| !lengths.contains_key(*axis)) {
                let others: Option<Vec<_>> = axes
                    .iter()
                    .filter(|axis| *axis != open)
                    .map(|axis| lengths.get(axis))
                    .collect();
                let others = Length::product(
                    others.ok_or_else(|| error!("nothing gives the axis `{open}` a length"))?,
                );
                lengths.insert(open.clone(), length.quotient(others));
            }
            graph
                .require_equal(&length, &Length::product(axes.iter().map(|axis| &lengths[axis])))?;
        }
        Ok(lengths)
    }

    /// The order in memory that suits a result.
    fn order_of(&self, graph: &Graph, operands: &[Operand], result: &Dims) -> Vec<usize> {
        let mut order: Vec<_> = (0..result.len()).collect();
        if let Some(innermost) = self.innermost {
            order.sort_by_key(|&dim| result[dim].iter().any(|axis| axis == innermost));
            return order;
        }
        let varies = |operand: &&Operand| !matches!(graph[operand.source].kind, Kind::Constant(_));
        let weight = |operand: &&Operand| {
            let long = graph[operand.source].long_dims();
            (long.len(), !long.is_sorted())
        };
        let Some(guide) = operands.iter().rev().filter(varies).max_by_key(weight) else {
            return order;
        };
        let place_in_memory =
            |dim: usize| graph[guide.source].order.iter().position(|&own| own == dim);
        // A dimension that the guide lacks stands for the one in its place if that is picked. Otherwise it
        // stays behind the one before it.
        let mut keys = Vec::new();
        for (dim, axes) in result.iter().enumerate() {
            let find = |axis: &String| {
                guide.dims.iter().enumerate().find_map(|(dim, own)| {
                    Some((place_in_memory(dim), own.iter().position(|own| own == axis)?))
                })
            };
            let shared = axes.iter().rev().find_map(find);
            let is_replaced = guide.dims.len() == result.len()
                && !guide.dims[dim]
                    .iter()
                    .any(|axis| result.iter().flatten().any(|own| own == axis));
            let replaced = is_replaced.then(|| (place_in_memory(dim), 0));
            keys.push(shared.or(replaced).or(keys.last().copied()).unwrap_or_default());
        }
        order.sort_by_key(|&dim| keys[dim]);
        order
    }
}

fn parse_dims(text: &str, rest: &[String]) -> Dims {
    let dims_of = |token: &str| match token {
        ".." => rest.iter().map(|axis| vec![axis.clone()]).collect(),
        "1" => vec![Vec::new()],
        _ => vec![token.split('*').map(String::from).collect()],
    };
    text.split_whitespace().flat_map(dims_of).collect()
}

fn whole_axes(formula: &Tree) -> BTreeSet<String> {
    let mut axes = BTreeSet::new();
    formula::visit(formula, &mut |node| match node {
        Tree::Pick(_, picks, _) | Tree::Place(picks) => {
            axes.extend(picks.iter().map(|(axis, _)| axis.clone()))
        }
        Tree::Call(function, arguments) => {
            let count = match function.as_str() {
                "only" | "scan" | "scatter" => 1,
                "top_over" => 2,
                _ => 0,
            };
            axes.extend(arguments[..count].iter().flat_map(formula::axes_of));
        }
        _ => {}
    });
    axes
}

/// Notes how a tree, which is itself used as `usage`, uses each name.
fn note_usages(tree: &mut Tree, usage: &Usage, usages: &mut BTreeMap<String, Usage>) {
    let inner = match usage {
        Usage::Left(_) | Usage::Right(_) => &Usage::Elsewhere(Vec::new()),
        _ => usage,
    };
    match tree {
        Tree::Name(name) => {
            let is_mixed = |earlier: &Usage| earlier != usage && earlier.max(usage) > &Usage::Plain;
            let merged = match usages.get(name) {
                Some(earlier) if is_mixed(earlier) => Usage::Elsewhere(Vec::new()),
                earlier => earlier.map_or(usage, |earlier| earlier.max(usage)).clone(),
            };
            usages.insert(name.clone(), merged);
        }
        Tree::Call(function, arguments) if function == "dot" => {
            let (list, has_only) =
                (formula::axes_of(&arguments[0]), matches!(arguments[0], Tree::Call(..)));
            note_usages(&mut arguments[0], inner, usages);
            note_usages(&mut arguments[1], &Usage::Left(list.clone()), usages);
            note_usages(
                &mut arguments[2],
                &if has_only { Usage::Elsewhere(list) } else { Usage::Right(list) },
                usages,
            );
        }
        Tree::Pick(value, picks, otherwise) => {
            let picked = match usage {
                Usage::Position => Usage::Position,
                Usage::Left(list) | Usage::Right(list) => Usage::Elsewhere(list.clone()),
                _ => Usage::Elsewhere(Vec::new()),
            };
            note_usages(value, &picked, usages);
            picks
                .iter_mut()
                .for_each(|(_, position)| note_usages(position, &Usage::Position, usages));
            otherwise
                .iter_mut()
                .for_each(|otherwise| note_usages(otherwise, &Usage::Plain, usages));
        }
        Tree::Place(picks) => picks
            .iter_mut()
            .for_each(|(_, position)| note_usages(position, &Usage::Position, usages)),
        _ => formula::children_mut(tree)
            .into_iter()
            .for_each(|child| note_usages(child, inner, usages)),
    }
}
