//! Walks a file's graphs, and has each node's op add it to ours. It gathers everything that is unsupported.

use crate::custom::Custom;
use crate::dtype::Dtype;
use crate::error::{Error, Result, quoted};
use crate::file::proto::{self, Attribute};
use crate::file::{self, ExternalData, Tensor};
use crate::ir::{Graph, Id, Kind, Length};
use crate::ops::{self, Entry, Op};
use prost::Message;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::rc::Rc;

/// Before opset 9 many ops took other attributes, and a newer opset may change any of them.
pub(crate) const OPSETS: RangeInclusive<i64> = 9..=29;
/// How deeply functions may call others. One that calls itself has no end.
const MAX_CALL_DEPTH: usize = 32;
/// The bytes of a function that count as one more node. The limit on nodes is then one of 2 GB too.
const BYTES_OF_A_NODE: usize = 2000;

/// What the user says of the model, beyond what its file does.
#[derive(Clone, Debug, Default)]
pub(crate) struct Overrides {
    pub(crate) lengths: BTreeMap<String, usize>,
    pub(crate) shapes: BTreeMap<String, Vec<String>>,
    /// The spec of each op that the user gives.
    pub(crate) ops: BTreeMap<String, String>,
}

/// A value of the file. It is `None` if the node that writes it was refused.
type Scope<'a> = BTreeMap<&'a str, Option<Id>>;
/// The attributes that the caller of a function gives.
type Arguments<'a> = BTreeMap<&'a str, &'a Attribute>;

struct Lowerer<'a> {
    model: &'a proto::Model,
    external: &'a mut ExternalData,
    graph: Graph,
    entries: BTreeMap<&'static str, &'static Entry>,
    customs: BTreeMap<String, Rc<Custom>>,
    /// The overrides that nothing has met yet. One that is left at the end is a mistake.
    unused: BTreeSet<Override>,
    opset: i64,
    depth: usize,
    nodes_seen: usize,
    /// Each problem, with the number of nodes that have it and the name of the first.
    problems: BTreeMap<String, (usize, String)>,
    /// The results of each node, by all that they depend on. Exporters repeat much, and a repeated node whose length
    /// the data decides would otherwise get a length of its own.
    results: BTreeMap<String, Vec<Id>>,
}

pub(crate) fn lower(
    model: &proto::Model,
    external: &mut ExternalData,
    overrides: &Overrides,
) -> Result<Graph> {
    let opset = own_opset(&model.opset_import)?.unwrap_or(*OPSETS.end());
    let entries = ops::entries().map(|entry| (entry.name, entry)).collect();
    let custom = |(name, spec): (&String, &String)| {
        let parsed = Custom::parse(spec)
            .map_err(|error| error.within(format!("the spec for {}", quoted(name))))?;
        Ok((name.clone(), Rc::new(parsed)))
    };
    let customs = overrides.ops.iter().map(custom).collect::<Result<_>>()?;
    let mut lowerer = Lowerer {
        customs,
        unused: overrides.all(),
        model,
        external,
        graph: Graph::default(),
        entries,
        opset,
        depth: 0,
        nodes_seen: 0,
        problems: BTreeMap::new(),
        results: BTreeMap::new(),
    };

    let main = model.graph.as_ref().expect("a model that was read has a graph");
    let mut scope = Scope::new();
    let is_weight = |name: &str| main.initializer.iter().any(|tensor| tensor.name == name);
    for input in main.input.iter().filter(|input| !is_weight(&input.name)) {
        ensure!(
            !scope.contains_key(input.name.as_str()),
            "two inputs have the name {}",
            quoted(&input.name)
        );
        let id = lowerer.input(input, overrides);
        scope.insert(
            &input.name,
            lowerer.noted(id.map_err(|error| error.within("an input")), &input.name),
        );
    }
    let results = lowerer.graph(main, scope, &Arguments::new())?;
    lowerer.refusal()?;
    match lowerer.unused.first() {
        Some(Override::Shape(name)) => bail!("it has no input {}", quoted(name)),
        Some(Override::Length(name)) => bail!("no input has a length named {}", quoted(name)),
        Some(Override::Op(name)) => bail!("no node has the op {}", quoted(name)),
        None => {}
    }
    ensure!(!results.is_empty(), "it has no outputs");
    let mut graph = lowerer.graph;
    for (output, id) in main.output.iter().zip(results.into_iter().flatten()) {
        // An output that is listed twice is given once.
        if graph.outputs.iter().all(|(name, _)| *name != output.name) {
            graph.outputs.push((output.name.clone(), id));
        }
    }
    Ok(graph)
}

/// The version of ONNX's own ops that a model or a function imports.
fn own_opset(imports: &[proto::Opset]) -> Result<Option<i64>> {
    let own = imports.iter().find(|opset| matches!(opset.domain.as_str(), "" | "ai.onnx"));
    let Some(&proto::Opset { version, .. }) = own else { return Ok(None) };
    ensure!(
        version <= *OPSETS.end(),
        "its opset is {version}, and the newest that is supported is {}",
        OPSETS.end()
    );
    Ok(Some(version))
}

fn declared_shape(input: &proto::ValueInfo) -> Option<&proto::Shape> {
    input.kind.as_ref()?.tensor_type.as_ref()?.shape.as_ref()
}

/// One of the [`Overrides`], by its name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Override {
    Shape(String),
    Length(String),
    Op(String),
}

impl Overrides {
    fn all(&self) -> BTreeSet<Override> {
        let shapes = self.shapes.keys().cloned().map(Override::Shape);
        let lengths = self.lengths.keys().cloned().map(Override::Length);
        shapes.chain(lengths).chain(self.ops.keys().cloned().map(Override::Op)).collect()
    }
}

impl<'a> Lowerer<'a> {
    fn input(&mut self, input: &proto::ValueInfo, overrides: &Overrides) -> Result<Id> {
        let tensor = input.kind.as_ref().and_then(|kind| kind.tensor_type.as_ref());
        let dtype = Dtype::of_onnx(
            tensor
                .ok_or_else(|| error!("sequences, maps and optionals are not supported"))?
                .elem_type
                .into(),
        )?;
        let text = |dim: &proto::Dimension| {
            dim.dim_value.map_or(dim.dim_param.clone(), |len| len.to_string())
        };
        let declared = declared_shape(input).map(|shape| shape.dim.iter().map(text).collect());
        let dims: Vec<String> = overrides
            .shapes
            .get(&input.name)
            .cloned()
            .or(declared)
            .ok_or_else(|| error!("it has no shape, so give it one"))?;
        let most = kernelsmith_common::limits::MAX_RANK;
        ensure!(dims.len() <= most, "its rank is {}, and the limit is {most}", dims.len());
        self.unused.remove(&Override::Shape(input.name.clone()));
        let length = |(dim, text): (usize, &String)| {
            // Exporters write these for a length that has no name, so two of them need not be equal.
            let is_unnamed = ["", "?", "None"].contains(&text.as_str()) || text.starts_with('-');
            let name = if is_unnamed { format!("{}_{dim}", input.name) } else { text.clone() };
            let fixed = text.parse::<usize>().ok().or(overrides.lengths.get(&name).copied());
            let length = fixed.map_or_else(|| Length::symbol(&name, 0, None), Length::from);
            self.unused.remove(&Override::Length(name));
            length
        };
        let shape = dims.iter().enumerate().map(length).collect();
        self.graph.name = input.name.as_str().into();
        let id = self.graph.add(dtype, shape, Kind::Input)?;
        self.graph.inputs.push(id);
        Ok(id)
    }

    /// The value of a result, or else nothing, with its error noted as a problem of `node`.
    fn noted<T>(&mut self, result: Result<T>, node: &str) -> Option<T> {
        result
            .map_err(|Error(problem)| {
                self.problems.entry(problem).or_insert((0, node.into())).0 += 1
            })
            .ok()
    }

    fn refusal(&self) -> Result<()> {
        let line = |(problem, (count, node)): (&String, &(usize, String))| match count {
            1 => format!("\n  {problem} (at {})", quoted(node)),
            _ => format!("\n  {problem} ({count} times, first at {})", quoted(node)),
        };
        ensure!(
            self.problems.is_empty(),
            "it cannot be compiled:{}",
            self.problems.iter().map(line).collect::<String>()
        );
        Ok(())
    }

    fn tensor(&mut self, tensor: &proto::Tensor) -> Result<Id> {
        self.graph.constant(Tensor::of(tensor, self.external)?)
    }

    fn graph(
        &mut self,
        graph: &'a proto::Graph,
        mut scope: Scope<'a>,
        arguments: &Arguments<'a>,
    ) -> Result<Vec<Option<Id>>> {
        ensure!(graph.sparse_initializer.is_empty(), "sparse initializers are not supported");
        for tensor in &graph.initializer {
            self.graph.name = tensor.name.as_str().into();
            let id = self.tensor(tensor).map_err(|error| error.within("an initializer"));
            scope.insert(&tensor.name, self.noted(id, &tensor.name));
        }
        let results: Vec<_> = graph.output.iter().map(|output| output.name.as_str()).collect();
        self.nodes(&graph.node, &results, scope, arguments)
    }

    fn nodes(
        &mut self,
        nodes: &'a [proto::Node],
        results: &[&str],
        mut scope: Scope<'a>,
        arguments: &Arguments<'a>,
    ) -> Result<Vec<Option<Id>>> {
        let find = |scope: &Scope<'_>, name: &str| {
            scope
                .get(name)
                .copied()
                .ok_or_else(|| error!("no node, input or initializer gives {}", quoted(name)))
        };
        // A function is read again for each call, with its dead nodes and its constants.
        let bytes = if self.depth > 0 { nodes.iter().map(Message::encoded_len).sum() } else { 0 };
        self.nodes_seen += nodes.len() + bytes / BYTES_OF_A_NODE;
        ensure!(
            self.nodes_seen <= crate::ir::MAX_NODES,
            "it has over {} nodes, with its functions expanded",
            crate::ir::MAX_NODES
        );
        for node in file::in_order(nodes, results)? {
            let given = |name: &String| (!name.is_empty()).then(|| find(&scope, name)).transpose();
            let inputs = node.input.iter().map(given).collect::<Result<Vec<_>>>()?;
            let mut outputs = self.node(node, inputs, &scope, arguments)?.into_iter();
            scope.extend(node.output.iter().map(|name| (name.as_str(), outputs.next().flatten())));
        }
        results.iter().map(|name| find(&scope, name)).collect()
    }

    /// The outputs of a node, or none if it or a node before it is refused.
    fn node(
        &mut self,
        node: &'a proto::Node,
        inputs: Vec<Option<Option<Id>>>,
        scope: &Scope<'a>,
        arguments: &Arguments<'a>,
    ) -> Result<Vec<Option<Id>>> {
        let name = [&node.name]
            .into_iter()
            .chain(&node.output)
            .find(|name| !name.is_empty())
            .map_or("", String::as_str);
        let resolved = |own: &'a Attribute| {
            let given = if own.ref_attr_name.is_empty() {
                own
            } else {
                *arguments.get(own.ref_attr_name.as_str())?
            };
            Some((own.name.as_str(), given))
        };
        let attributes: Arguments<'a> = node.attribute.iter().filter_map(resolved).collect();
        let is_called = |own: &&proto::Function| {
            (&own.name, &own.domain, &own.overload) == (&node.op_type, &node.domain, &node.overload)
        };
        let op_name = match node.domain.as_str() {
            "" | "ai.onnx" => node.op_type.escape_debug().to_string(),
            domain => format!("{}.{}", domain.escape_debug(), node.op_type.escape_debug()),
        };
        let custom = self.customs.get(&op_name).cloned();
        self.unused.remove(&Override::Op(op_name.clone()));
        if let Some(function) =
            self.model.functions.iter().find(is_called).filter(|_| custom.is_none())
        {
            return self.call(function, inputs, attributes);
        }
        let entry =
            custom.as_ref().map(|_| &ops::CUSTOM).or(self.entries.get(op_name.as_str()).copied());
        let Some(entry) =
            self.noted(entry.ok_or_else(|| error!("the op {op_name} is not supported")), name)
        else {
            return Ok(Vec::new());
        };
        let is_custom = |name: &str| {
            custom.iter().flat_map(|own| &own.signature.attributes).any(|own| own.0 == name)
        };
        let refusals: Vec<_> = attributes
            .iter()
            .filter(|(name, _)| !is_custom(name))
            .filter_map(|(name, given)| check_attribute(entry, name, given).err())
            .collect();
        let inputs: Option<Vec<_>> =
            inputs.into_iter().map(|input| input.map_or(Some(None), |id| id.map(Some))).collect();
        let Some(inputs) = inputs.filter(|_| refusals.is_empty()) else {
            refusals
                .into_iter()
                .for_each(|refusal| _ = self.noted::<()>(Err(refusal.within(&op_name)), name));
            // The ops of its subgraphs belong in the list too.
            for graph in file::subgraphs(node) {
                let unknown = scope
                    .keys()
                    .copied()
                    .chain(graph.input.iter().map(|input| input.name.as_str()));
                self.graph(graph, unknown.map(|name| (name, None)).collect(), arguments)?;
            }
            return Ok(Vec::new());
        };

        self.graph.name = name.into();
        let outputs = node.output.iter().map(|name| !name.is_empty()).collect();
        let op =
            Op { entry, opset: self.opset, inputs, outputs, attributes, tensors: BTreeMap::new() };
        let wanted = op.outputs.iter().rposition(|&is_wanted| is_wanted);
        let results = match custom {
            Some(custom) => {
                custom.lower(&mut self.graph, &op).map(|all| all.into_iter().map(Some).collect())
            }
            None => self.op(op, scope, arguments),
        };
        let results = results.and_then(|all| match wanted.filter(|&last| last >= all.len()) {
            Some(last) => bail!("its output {last} is not supported"),
            None => Ok(all),
        });
        Ok(self.noted(results.map_err(|error| error.within(&op_name)), name).unwrap_or_default())
    }

    fn op(
        &mut self,
        mut op: Op<'a>,
        scope: &Scope<'a>,
        arguments: &Arguments<'a>,
    ) -> Result<Vec<Option<Id>>> {
        ensure!(
            self.opset >= *OPSETS.start() || has_not_changed(op.entry, self.opset),
            "opset {} is older than {}, the oldest that is supported",
            self.opset,
            OPSETS.start()
        );
        for (name, given) in &op.attributes {
            if let Some(tensor) = &given.t {
                op.tensors.insert(name, self.tensor(tensor)?);
            }
        }
        let others: Vec<_> = op
            .attributes
            .iter()
            .filter(|(_, given)| given.t.is_none() && given.g.is_none())
            .collect();
        let key = format!(
            "{} {} {:?} {:?} {:?} {others:?} {:?}",
            op.entry.name, op.opset, op.inputs, op.outputs, op.tensors, self.graph.guard
        );
        let results = match self.results.get(&key).filter(|_| op.entry.is_pure()) {
            Some(results) => results.clone(),
            None => match op.entry.lower(&mut self.graph, &op) {
                Some(results) => results?,
                None => return self.branch(&op, scope, arguments),
            },
        };
        self.results.insert(key, results.clone());
        Ok(results.into_iter().map(Some).collect())
    }

    fn call(
        &mut self,
        function: &'a proto::Function,
        inputs: Vec<Option<Option<Id>>>,
        mut arguments: Arguments<'a>,
    ) -> Result<Vec<Option<Id>>> {
        ensure!(
            self.depth < MAX_CALL_DEPTH,
            "the function {} calls itself, or calls are over {MAX_CALL_DEPTH} deep",
            quoted(&function.name)
        );
        ensure!(
            function.input.len() == inputs.iter().flatten().count(),
            "a call of the function {} leaves out inputs, which is not supported",
            quoted(&function.name)
        );
        for default in &function.attribute_proto {
            arguments.entry(&default.name).or_insert(default);
        }
        let scope =
            function.input.iter().map(String::as_str).zip(inputs.into_iter().flatten()).collect();
        let callers_opset = self.opset;
        self.opset = own_opset(&function.opset_import)?.unwrap_or(callers_opset);
        self.depth += 1;
        let results = self.nodes(
            &function.node,
            &Vec::from_iter(function.output.iter().map(String::as_str)),
            scope,
            &arguments,
        );
        self.depth -= 1;
        self.opset = callers_opset;
        results
    }

    /// Lowers an `If`. Unless its condition is known, the nodes of both branches are added, each with a guard.
    fn branch(
        &mut self,
        op: &Op<'a>,
        scope: &Scope<'a>,
        arguments: &Arguments<'a>,
    ) -> Result<Vec<Option<Id>>> {
        let body = |name: &str| {
            op.attributes
                .get(name)
                .and_then(|given| given.g.as_deref())
                .ok_or_else(|| error!("its `{name}` is missing"))
        };
        let bodies = [body("then_branch")?, body("else_branch")?];
        let condition = self.graph.reshape(op.input(0)?, Vec::new())?;
        ensure!(self.graph[condition].dtype == Dtype::Bool, "its condition is not bool");
        let condition = self.graph.lengths(condition)?.remove(0).least(1);
        if let Some(known) = condition.constant() {
            return self.graph(bodies[usize::from(known == 0)], scope.clone(), arguments);
        }

        let (name, outer) = (self.graph.name.clone(), self.graph.guard.clone());
        let mut sides = Vec::new();
        for (body, is_taken) in
            bodies.into_iter().zip([condition.clone(), Length::from(1) - &condition])
        {
            self.graph.guard =
                Some(outer.as_ref().map_or(is_taken.clone(), |outer| outer * &is_taken));
            let results = self.graph(body, scope.clone(), arguments);
            let stored = results.and_then(|all| {
                all.into_iter()
                    .map(|id| id.map(|id| self.graph.row_major(id)).transpose())
                    .collect::<Result<Vec<_>>>()
            });
            (self.graph.name, self.graph.guard) = (name.clone(), outer.clone());
            sides.push(stored?);
        }
        ensure!(sides[0].len() == sides[1].len(), "its branches have different numbers of outputs");
        let merged = |(yes, no): (&Option<Id>, &Option<Id>)| {
            yes.zip(*no).map(|(yes, no)| self.graph.branch(&condition, [yes, no])).transpose()
        };
        sides[0].iter().zip(&sides[1]).map(merged).collect()
    }
}

/// Whether an op means in an opset before the supported ones what it does in the first of those. Files that
/// need only such ops often name an old opset.
fn has_not_changed(entry: &Entry, opset: i64) -> bool {
    // Opset 7 gave broadcasting its present rules, and took `consumed_inputs` and `is_test` away.
    opset >= 7 && entry.name != "Upsample"
        || ["Not", "Size", "Shape", "Identity", "Transpose"].contains(&entry.name)
}

fn check_attribute(entry: &Entry, name: &str, given: &Attribute) -> Result<()> {
    let declared = entry.attributes().find(|declared| declared.name == name);
    let declared =
        declared.ok_or_else(|| error!("the attribute {} is not supported", quoted(name)))?;
    let value = if given.kind == Attribute::STRING {
        String::from_utf8_lossy(&given.s).into()
    } else {
        given.i.to_string()
    };
    ensure!(
        declared.choices.is_none_or(|choices| choices.contains(&value.as_str())),
        "`{name}` = {} is not supported",
        quoted(&value)
    );
    Ok(())
}
