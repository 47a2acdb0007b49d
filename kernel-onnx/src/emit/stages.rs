//! Writes the functions that add a model's values and calls to a `Graph`.
//!
//! Calls are written in order. Whatever one reads is then *located*: found where an earlier call wrote it, or given
//! a view, an entry among the weights or a call that runs when the model loads.

use super::Specs;
use super::function::{Function, listed};
use super::weights::{Entry, Weights};
use crate::Compiled;
use crate::custom::CustomCall;
use crate::error::quoted;
use crate::fuse::{Argument, Number, Quantization};
use crate::ir::formula::{indented, print};
use crate::ir::{Graph, Id, Kind, Length, Requirement, permuted};
use crate::names::Names;
use std::collections::BTreeMap;

/// The calls in one function. The time that LLVM takes grows faster than a function does.
const CALLS_IN_A_FUNCTION: usize = 12;
/// The place of the calls that run when the model loads. The stages of a run follow it.
const PREPARATION: usize = 0;

pub(super) struct Written {
    pub(super) functions: Vec<String>,
    /// The names of the functions of a run's stages, and of the preparation.
    pub(super) stages: Vec<String>,
    pub(super) preparation: Option<String>,
    pub(super) weights: Weights,
}

/// A value or a view of the `Graph`.
#[derive(Clone)]
struct Located {
    name: String,
    /// The dimensions of its node that it has, as they lie in memory.
    dims: Vec<usize>,
    quantization: Option<Quantization>,
}

#[derive(Default)]
struct Stage {
    checks: Function,
    parts: Vec<Function>,
    /// What it hands to the caller and to later stages.
    results: Function,
    located: BTreeMap<Id, Located>,
    /// The name of each view, by its statement and its guard.
    views: BTreeMap<(String, Option<Length>), String>,
}

struct Writer<'a> {
    model: &'a Compiled,
    graph: &'a Graph,
    specs: &'a Specs,
    stages: Vec<Stage>,
    /// The place of the stage that is being written.
    present: usize,
    names: Names,
    weights: Weights,
    /// The place of each entry of the weights, by its node, its shape and its methods.
    entries: BTreeMap<(Id, Vec<usize>, String), usize>,
}

pub(super) fn write(model: &Compiled, specs: &Specs) -> Written {
    let graph = &model.graph;
    let of_requirement = |own: &Requirement| {
        own.sides.iter().chain(&own.guard).map(Length::stage).max().unwrap_or(0)
    };
    let last = graph
        .live()
        .into_iter()
        .map(|id| graph[id].stage)
        .chain(graph.requirements.iter().map(of_requirement))
        .max()
        .unwrap_or(0);
    let stages = (0..last + 2).map(|_| Stage::default()).collect();
    let mut writer = Writer {
        model,
        graph,
        specs,
        stages,
        present: 0,
        names: Names::default(),
        weights: Weights::default(),
        entries: BTreeMap::new(),
    };
    graph
        .inputs
        .iter()
        .chain(&graph.read_lengths)
        .for_each(|&id| writer.names.reserve(&graph[id].name));

    for requirement in &graph.requirements {
        let Requirement { node, guard, sides: [a, b], is_equality, need } = requirement;
        let checks = &mut writer.stages[of_requirement(requirement) + 1].checks;
        let comparison = if *is_equality { "==" } else { ">=" };
        let condition = format!("{} {comparison} {}", checks.length(a), checks.length(b));
        checks.add(
            guard.as_ref(),
            "require",
            &[condition, format!("{:?}", format!("{} needs {need}", quoted(node)))],
        );
    }
    for id in
        model.calls_in_order().into_iter().filter(|id| !model.placement.invariant.contains(id))
    {
        writer.present = graph[id].stage + 1;
        match &graph[id].kind {
            Kind::Custom(call) => writer.custom_call(id, call),
            _ => writer.call(id, None),
        }
    }
    for (name, id) in &graph.outputs {
        let stage = &mut writer.stages[graph[*id].stage + 1];
        let shape = stage.results.shape(&graph[*id].shape);
        stage.results.add(
            None,
            "output",
            &[format!("{name:?}"), format!("{:?}", stage.located[id].name), shape],
        );
    }
    for &id in &graph.read_lengths {
        writer.stages[graph[id].stage + 1].results.add(
            graph[id].guard.as_ref(),
            "keep_as_length",
            &[format!("{:?}", graph[id].name)],
        );
    }
    writer.finish()
}

impl<'a> Writer<'a> {
    fn function(&mut self) -> &mut Function {
        let parts = &mut self.stages[self.present].parts;
        if parts.last().is_none_or(|last| last.calls >= CALLS_IN_A_FUNCTION) {
            parts.push(Function::default());
        }
        parts.last_mut().expect("there is a part")
    }

    /// The guard of a node. Whatever is computed when the model loads has none.
    fn guard(&self, id: Id) -> Option<&'a Length> {
        self.graph[id].guard.as_ref().filter(|_| !self.model.placement.invariant.contains(&id))
    }

    fn name_for(&mut self, id: Id) -> String {
        let name = &self.graph[id].name;
        if self.graph.read_lengths.contains(&id) {
            name.to_string()
        } else {
            self.names.unique(name.trim_start_matches('/'))
        }
    }

    fn shape(&mut self, id: Id, dims: &[usize]) -> String {
        let shape = &self.graph[id].shape;
        self.function().shape(dims.iter().map(|&dim| &shape[dim]))
    }

    fn encoding(&self, id: Id, quantization: Option<Quantization>) -> String {
        let dtype = format!("Dtype::{:?}", self.graph[id].dtype);
        match quantization {
            Some(Quantization::Fixed { scale, zero_point }) => {
                format!("kernelsmith::affine({dtype}, {scale:?}, {zero_point})")
            }
            _ => dtype,
        }
    }

    /// Writes the call of a node's kernel. It writes `destination` if there is one, and else the node's own value.
    fn call(&mut self, id: Id, destination: Option<Located>) {
        let kernel = &self.model.kernels[&id];
        let spec = self.specs.find(kernel);
        let attributes = spec
            .attributes
            .iter()
            .zip(&kernel.numbers)
            .filter_map(|(name, number)| Some((name.as_ref()?, number)));
        let path = format!("kernels::{}", spec.name.to_uppercase());
        self.call_with(
            id,
            path,
            [&kernel.inputs, &kernel.outputs],
            attributes.collect(),
            destination,
        );
    }

    fn custom_call(&mut self, id: Id, call: &CustomCall) {
        let signature = &call.custom.signature;
        let whole = |source: Id| Argument::plain(source, (0..self.graph[source].rank()).collect());
        let inputs: Vec<_> = call.inputs.iter().copied().map(whole).collect();
        let outputs: Vec<_> = (id.0..id.0 + signature.outputs.len()).map(Id).map(whole).collect();
        let attributes =
            signature.attributes.iter().map(|(name, _)| name).zip(&call.attributes).collect();
        self.call_with(id, self.specs.path_of(&call.custom), [&inputs, &outputs], attributes, None);
    }

    fn call_with(
        &mut self,
        id: Id,
        kernel: String,
        [read, written]: [&[Argument]; 2],
        attributes: Vec<(&String, &Number)>,
        destination: Option<Located>,
    ) {
        let guard = self.guard(id);
        let inputs: Vec<_> =
            read.iter().map(|input| format!("{:?}", self.read(input, guard))).collect();
        let mut outputs = Vec::new();
        for output in written {
            let value = destination
                .clone()
                .unwrap_or_else(|| self.declare(output.source, output.quantization));
            outputs.push(format!("{:?}", self.adapt(value, output, guard)));
        }
        let (name, function) = (self.graph[id].name.clone(), self.function());
        let attribute = |(name, number): (&String, &Number)| match *number {
            Number::Whole(ref length) => {
                format!("({name:?}, Attribute::Int({}))", function.length(length))
            }
            Number::F32(real) if !real.is_finite() => format!(
                "({name:?}, Attribute::Float(f64::from_bits({:#x})))",
                f64::from(real).to_bits()
            ),
            _ => format!(
                "({name:?}, Attribute::Float({}))",
                number.literal().as_ref().map(print).unwrap_or_default()
            ),
        };
        let attributes = listed(attributes.into_iter().map(attribute).collect::<Vec<_>>());
        function.add(guard, "call", &[kernel, listed(inputs), listed(outputs), attributes]);
        function.first_node.get_or_insert(name);
        function.calls += 1;
    }

    /// The value that a node is written to: one of its own, or a part of a concatenation.
    fn declare(&mut self, id: Id, quantization: Option<Quantization>) -> Located {
        if let Some(&whole) = self.model.placement.wholes.get(&id) {
            if !self.stages[self.present].located.contains_key(&id) {
                self.declare_parts(whole);
            }
            return self.stages[self.present].located[&id].clone();
        }
        let name = self.name_for(id);
        let value = self.new_value(id, name, quantization);
        self.stages[self.present].located.insert(id, value.clone());
        value
    }

    fn new_value(&mut self, id: Id, name: String, quantization: Option<Quantization>) -> Located {
        let (dims, guard) = (self.graph[id].long_dims(), self.guard(id));
        let quantization = quantization.filter(|own| matches!(own, Quantization::Fixed { .. }));
        let arguments =
            [format!("{name:?}"), self.encoding(id, quantization), self.shape(id, &dims)];
        self.function().add(guard, "value", &arguments);
        Located { name, dims, quantization }
    }

    fn declare_parts(&mut self, id: Id) {
        let Kind::Concat { parts, axis } = &self.graph[id].kind else {
            unreachable!("only a concatenation has parts")
        };
        let (whole, guard, mut listed_parts) = (self.declare(id, None), self.guard(id), Vec::new());
        let whole = self.with_dim(id, whole, *axis);
        for &part in parts {
            let (name, len) = (self.name_for(part), &self.graph[part].shape[*axis]);
            listed_parts.push(format!("({name:?}, {})", self.function().length(len)));
            self.stages[self.present].located.insert(part, Located { name, ..whole.clone() });
        }
        let place = whole.dims.iter().position(|dim| dim == axis).expect("the axis was added");
        self.function().add(
            guard,
            "parts",
            &[format!("{:?}", whole.name), place.to_string(), listed(listed_parts)],
        );
    }

    /// The name of what a call reads.
    fn read(&mut self, argument: &Argument, guard: Option<&Length>) -> String {
        let is_computed = matches!(argument.quantization, Some(Quantization::Computed { .. }));
        if self.is_weight(argument.source) && !is_computed {
            return self.weight(argument).name;
        }
        let value = self.locate(argument.source);
        self.adapt(value, argument, guard)
    }

    /// Whether a node is one of the model's weights to the present stage.
    fn is_weight(&self, id: Id) -> bool {
        match self.graph[id].kind {
            Kind::Constant(_) => true,
            Kind::Compute(_) => {
                self.present != PREPARATION && self.model.placement.invariant.contains(&id)
            }
            _ => false,
        }
    }

    fn locate(&mut self, id: Id) -> Located {
        if let Some(known) = self.stages[self.present].located.get(&id) {
            return known.clone();
        }
        let node = &self.graph[id];
        let value = match &node.kind {
            _ if self.is_weight(id) => self.weight(&Argument::plain(id, node.long_dims())),
            Kind::Input => Located {
                name: node.name.to_string(),
                dims: node.order.clone(),
                quantization: None,
            },
            Kind::RandomState => {
                let name = self.names.unique("random state");
                self.function().add(None, "random_state", &[format!("{name:?}")]);
                Located { name, dims: node.order.clone(), quantization: None }
            }
            Kind::Slice { source, axis, start, step } => {
                self.slice(id, *source, *axis, start, *step)
            }
            Kind::Broadcast(source) => {
                let value = self.locate(*source);
                let value = self.with_dims(*source, value, &node.long_dims(), self.guard(id));
                let shape = self.shape(id, &value.dims);
                self.view(value, "broadcast", &[shape], self.guard(id))
            }
            Kind::Branch(_, sources) => self.branch(id, sources),
            Kind::Compute(_) if self.present == PREPARATION => {
                self.call(id, None);
                return self.locate(id);
            }
            _ => self.of_earlier_stage(id),
        };
        self.stages[self.present].located.insert(id, value.clone());
        value
    }

    /// Has the stage that wrote a node keep it.
    fn of_earlier_stage(&mut self, id: Id) -> Located {
        if let Some(&whole) = self.model.placement.wholes.get(&id) {
            let Kind::Concat { parts, axis } = &self.graph[whole].kind else {
                unreachable!("only a concatenation has parts")
            };
            let before = parts
                .iter()
                .take_while(|&&part| part != id)
                .fold(Length::default(), |sum, &part| sum + &self.graph[part].shape[*axis]);
            return self.slice(id, whole, *axis, &before, 1);
        }
        let is_kept = self.graph.read_lengths.contains(&id)
            || self.stages[self.graph[id].stage + 2..]
                .iter()
                .any(|later| later.located.contains_key(&id));
        let (guard, stage) = (self.guard(id), &mut self.stages[self.graph[id].stage + 1]);
        let value = stage.located[&id].clone();
        if !is_kept {
            stage.results.add(guard, "keep", &[format!("{:?}", value.name)]);
        }
        value
    }

    fn slice(&mut self, id: Id, source: Id, axis: usize, start: &Length, step: i64) -> Located {
        let value = self.locate(source);
        let value = self.with_dim(source, value, axis);
        let last = start + (&self.graph[id].shape[axis] - 1) * step;
        let (first, last) = if step > 0 { (start, &last) } else { (&last, start) };
        let range =
            format!("{}..{}", self.function().length(first), self.function().length(&(last + 1)));
        let place = value.dims.iter().position(|&dim| dim == axis).expect("the axis was added");
        self.view(value, "slice", &[place.to_string(), range, step.to_string()], self.guard(id))
    }

    /// Gives one name to the result of whichever branch is taken.
    fn branch(&mut self, id: Id, sources: &[Id; 2]) -> Located {
        let Kind::Branch(condition, _) = &self.graph[id].kind else {
            unreachable!("it is a branch")
        };
        let (name, dims) = (self.name_for(id), self.graph[id].long_dims());
        for (&source, is_taken) in
            sources.iter().zip([condition.clone(), Length::from(1) - condition])
        {
            let guard = self.guard(id).map_or(is_taken.clone(), |outer| outer * &is_taken);
            let value = self.locate(source);
            let value = self.with_encoding(source, value, None, Some(&guard));
            let arguments =
                [format!("{name:?}"), format!("{:?}", value.name), self.shape(id, &dims)];
            self.function().add(Some(&guard), "reshape", &arguments);
        }
        Located { name, dims, quantization: None }
    }

    /// The name of a value as a call takes it.
    fn adapt(&mut self, value: Located, argument: &Argument, guard: Option<&Length>) -> String {
        let value = self.with_dims(argument.source, value, &argument.dims, guard);
        self.with_encoding(argument.source, value, argument.quantization, guard).name
    }

    /// The value with just these dimensions. Those that come or go have a length of 1.
    fn with_dims(
        &mut self,
        id: Id,
        value: Located,
        dims: &[usize],
        guard: Option<&Length>,
    ) -> Located {
        if value.dims == dims {
            return value;
        }
        let shape = self.shape(id, dims);
        Located { dims: dims.into(), ..self.view(value, "reshape", &[shape], guard) }
    }

    fn with_dim(&mut self, id: Id, value: Located, dim: usize) -> Located {
        let dims: Vec<_> = self.graph[id]
            .order
            .iter()
            .copied()
            .filter(|own| *own == dim || value.dims.contains(own))
            .collect();
        if value.dims.contains(&dim) {
            value
        } else {
            self.with_dims(id, value, &dims, self.guard(id))
        }
    }

    fn with_encoding(
        &mut self,
        id: Id,
        value: Located,
        quantization: Option<Quantization>,
        guard: Option<&Length>,
    ) -> Located {
        let view = match quantization {
            _ if quantization == value.quantization => return value,
            Some(Quantization::Computed { scale, zero_point }) => {
                let parameters = [scale, zero_point].map(|own| {
                    let value = self.locate(own);
                    format!("{:?}", self.with_encoding(own, value, None, guard).name)
                });
                self.view(value, "affine_view", &parameters, guard)
            }
            _ => self.view(value, "reinterpret", &[self.encoding(id, quantization)], guard),
        };
        Located { quantization, ..view }
    }

    /// A view that a method of `Graph` makes, unless this stage has the same already.
    fn view(
        &mut self,
        of: Located,
        method: &str,
        arguments: &[String],
        guard: Option<&Length>,
    ) -> Located {
        // The names of lengths differ between functions, so only a view whose arguments have none is shared by them.
        let has_lengths = method != "affine_view"
            && method != "reinterpret"
            && arguments.concat().contains(char::is_alphabetic);
        let function = if has_lengths {
            self.function();
            self.stages[self.present].parts.len()
        } else {
            0
        };
        let key = (format!("{function} {method} {:?} {arguments:?}", of.name), guard.cloned());
        if !self.stages[self.present].views.contains_key(&key) {
            let name = self.names.unique(&format!("{} ({})", of.name, method));
            self.function().add(
                guard,
                method,
                &[&[format!("{name:?}"), format!("{:?}", of.name)], arguments].concat(),
            );
            self.stages[self.present].views.insert(key.clone(), name);
        }
        Located { name: self.stages[self.present].views[&key].clone(), ..of }
    }

    /// The entry among the weights for a node in the form that a call takes.
    fn weight(&mut self, argument: &Argument) -> Located {
        let is_run = self.present != PREPARATION;
        let place = self.entry(argument, is_run && !argument.packed_over.is_empty(), is_run);
        Located {
            name: self.weights.entries[place].name.clone(),
            dims: argument.dims.clone(),
            quantization: argument.quantization,
        }
    }

    fn entry(&mut self, argument: &Argument, is_packed: bool, is_kept: bool) -> usize {
        let Argument { source: id, dims, quantization, packed_over } = argument;
        let mut methods = match *quantization {
            Some(Quantization::Fixed { scale, zero_point }) => {
                format!(".per_tensor({scale:?}, {zero_point})")
            }
            Some(Quantization::Several { sharing: (dim, block), scales, zero_points }) => {
                // Packed weights hold their own scales.
                let mut name_of = |id: Id| {
                    let list = Argument::plain(id, self.graph[id].long_dims());
                    let place = self.entry(&list, false, is_kept && !is_packed);
                    self.weights.entries[place].name.clone()
                };
                let parameters = format!("{:?}, {:?}", name_of(scales), zero_points.map(name_of));
                let axis = dims
                    .iter()
                    .position(|&own| own == dim)
                    .expect("scales vary along a dimension that is there");
                block.map_or(format!(".per_axis({axis}, {parameters})"), |block| {
                    format!(".blocked({axis}, {block}, {parameters})")
                })
            }
            _ => String::new(),
        };
        if is_packed {
            methods += &format!(".packed(&{packed_over:?})");
        }
        let key = (*id, dims.clone(), methods.clone());
        if !self.entries.contains_key(&key) {
            let node = &self.graph[*id];
            let full = node.fixed_shape().expect("a weight has a fixed shape");
            let (name, shape) =
                (self.name_for(*id), Vec::from_iter(dims.iter().map(|&dim| full[dim])));
            let tensor = if let Kind::Constant(bytes) = &node.kind {
                let bytes = if dims.is_sorted() {
                    bytes.clone()
                } else {
                    permuted(bytes, node.dtype.bytes_for(1), &full, dims).into()
                };
                Some(self.weights.store(&name, node.dtype, &shape, bytes))
            } else {
                self.prepare(*id, &name);
                None
            };
            self.entries.insert(key.clone(), self.weights.entries.len());
            self.weights.entries.push(Entry {
                name,
                tensor,
                dtype: node.dtype,
                shape,
                methods,
                is_kept,
            });
        }
        self.weights.entries[self.entries[&key]].is_kept |= is_kept;
        self.entries[&key]
    }

    /// Has a node computed under this name when the model loads.
    fn prepare(&mut self, id: Id, name: &str) {
        let stage = std::mem::replace(&mut self.present, PREPARATION);
        let value =
            self.new_value(id, name.into(), self.model.kernels[&id].outputs[0].quantization);
        self.call(id, Some(value));
        self.stages[PREPARATION].results.add(None, "keep", &[format!("{name:?}")]);
        self.present = stage;
    }

    fn finish(self) -> Written {
        let (mut functions, mut names, has_one_stage) =
            (Vec::new(), Vec::new(), self.stages.len() == 2);
        for (place, stage) in self.stages.iter().enumerate() {
            let (name, doc) = match place {
                PREPARATION => {
                    ("prepare".into(), "The calls that compute weights from others, once.".into())
                }
                _ if has_one_stage => ("plan".into(), "The calls of a run.".into()),
                _ => (
                    format!("stage_{place}"),
                    format!("Stage {place} of a run. A stage ends where data decides a length."),
                ),
            };
            let part = |(number, part): (usize, &'_ Function)| {
                let first = part.first_node.as_deref().map_or("Views.".into(), |node| {
                    format!("The calls from the one that computes {}.", quoted(node))
                });
                (format!("{name}_part_{}", number + 1), first)
            };
            let titles = [(format!("{name}_checks"), "What the lengths must meet.".into())]
                .into_iter()
                .chain(stage.parts.iter().enumerate().map(part))
                .chain([(format!("{name}_results"), "What outlives the calls.".into())]);
            let all = [&stage.checks].into_iter().chain(&stage.parts).chain([&stage.results]);
            let parts: Vec<((String, String), _)> =
                titles.zip(all).filter(|(_, part)| !part.is_empty()).collect();
            let body = Vec::from_iter(parts.iter().map(|((name, _), _)| format!("{name}(graph);")))
                .join("\n");
            if !parts.is_empty() {
                functions.push(format!(
                    "/// {doc}\nfn {name}(graph: &mut model::Graph<'_>) {{\n{}\n}}\n",
                    indented(&body)
                ));
                functions.extend(parts.iter().map(|((name, doc), part)| part.print(name, doc)));
            }
            names.push((!parts.is_empty()).then_some(name));
        }
        Written {
            functions,
            preparation: names.remove(PREPARATION),
            stages: names.into_iter().flatten().collect(),
            weights: self.weights,
        }
    }
}
