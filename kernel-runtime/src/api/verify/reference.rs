//! The reference: an interpreter of the body as written, a node at a time over the whole call.

use super::axes::{AXES, Axes, Position};
use super::dot::{Side, of_floats, of_integers};
use super::elements::Elements;
use super::exact::Formulas;
use super::functions::{function, reduce, rounded};
use super::numbers;
use crate::api::kernel::Definition;
use crate::exec::{Call, Options};
use crate::types::Raw;
use crate::types::program::{Function, List, MAX_OPERANDS, Node, NodeId, Reduction};
use crate::{Configured, Dtype, Error, Granularity, Tensor, TensorMut};
use alloc::{vec, vec::Vec};
use arrayvec::ArrayVec;

/// Does what [`Configured::run`] does for the kernel's spec, with the reference interpreter.
///
/// # Errors
/// If the call is bad, or an operand is packed.
pub fn run_reference(
    configured: &Configured,
    inputs: &[Tensor<'_>],
    outputs: &mut [TensorMut<'_>],
) -> Result<(), Error> {
    let mut operands = ArrayVec::new();
    // SAFETY: the outputs are borrowed uniquely.
    let result = Reference::new(configured, inputs, outputs, &mut operands)
        .and_then(|reference| unsafe { reference.run() });
    result.map_err(|error| error.in_kernel(configured.name()))
}

/// What a node gives: a number for each position along the axes that it varies with. One that only
/// positions need has no numbers.
struct Table {
    axes: Vec<usize>,
    numbers: Vec<f64>,
}

pub(super) struct Reference<'a> {
    definition: &'static Definition,
    attributes: &'a [f64],
    pub(super) axes: Axes,
    pub(super) operands: Vec<Elements<'a>>,
    wide: bool,
}

impl<'a> Reference<'a> {
    /// Refuses what the runtime's checks refuse.
    pub(super) fn new(
        configured: &'a Configured,
        inputs: &'a [Tensor<'_>],
        outputs: &'a [TensorMut<'_>],
        operands: &'a mut ArrayVec<Raw, MAX_OPERANDS>,
    ) -> Result<Self, Error> {
        configured.gather(inputs, outputs, operands)?;
        let (machine, attributes) = (configured.variant.machine(), &configured.attributes[..]);
        let definition =
            configured.definition.filter(|_| operands.iter().all(|raw| raw.packed.is_none()));
        let definition = definition
            .ok_or_else(|| error!(Unsupported, "the reference cannot read a packed operand"))?;
        // SAFETY: tensors are alive, and these have the storages of the variant.
        let call = unsafe { Call::new(machine, operands, attributes, Options::default()) }?;
        call.check_data(&call.check()?)?;
        let axes = Axes::of(definition, operands, attributes, machine.wide);
        // SAFETY: they are alive for `'a`, and have just been checked.
        let elements = operands
            .iter()
            .zip(&axes.of_operands)
            .map(|(raw, own)| unsafe { Elements::new(raw, &axes, own.clone()) });
        Ok(Self { definition, attributes, operands: elements.collect(), axes, wide: machine.wide })
    }

    fn formulas(&self) -> Formulas<'_> {
        Formulas::new(self.definition, self.attributes, self.wide, &self.axes, &self.operands)
    }

    /// The input whose bits the kernel moves unchanged, if it does.
    pub(super) fn copied(&self) -> Option<&Elements<'a>> {
        let (&[result], inputs) = (self.definition.results, self.definition.program.inputs) else {
            return None;
        };
        let Node::Load(Some(operand), picks, None) = self.definition.body[result] else {
            return None;
        };
        Some(&self.operands[operand.index()]).filter(|input| {
            input.raw.dtype != Dtype::Bool
                && input.is_stored_as(&self.operands[inputs])
                && (picks.is_empty() || input.sharing().is_none())
        })
    }

    /// # Safety
    /// The outputs must be writable.
    unsafe fn run(&self) -> Result<(), Error> {
        let (Definition { body, results, program, .. }, mut tables) = (self.definition, Vec::new());
        let (outputs, copied, formulas) =
            (&self.operands[program.inputs..], self.copied(), self.formulas());
        if outputs.iter().all(|output| output.raw.layout.elements == 0) {
            return Ok(());
        }
        let mut is_needed = vec![false; body.len()];
        results.iter().for_each(|result| is_needed[result.index()] = true);
        for id in (0..body.len()).rev() {
            arguments(&body[id])
                .iter()
                .for_each(|argument| is_needed[argument.index()] |= is_needed[id]);
        }
        for (node, is_needed) in body.iter().zip(is_needed) {
            let axes = self.axes_of(node, &tables);
            let numbers =
                if is_needed { self.numbers(&formulas, node, &axes, &tables)? } else { Vec::new() };
            tables.push(Table { axes, numbers });
        }
        let fields = outputs.iter().flat_map(|output| {
            (0..output.raw.format.map_or(1, |format| format.0.fields.len()))
                .map(move |field| (output, field))
        });
        for ((output, field), &result) in fields.zip(*results) {
            // Positions are exact, and rounded on any other use.
            let is_exact = self.wide
                || output.raw.quant.is_none()
                    && matches!(output.raw.dtype, Dtype::I32 | Dtype::I64 | Dtype::U32);
            self.axes.each(&output.axes, [0; AXES], &mut |at| {
                let bits = match (copied, body[result]) {
                    (Some(input), Node::Load(_, picks, _)) => {
                        input.bits(&formulas.picked(picks, at).expect("the call has been checked"))
                    }
                    _ => output
                        .encode(at, rounded(is_exact, self.exact(&tables[result.index()], at))),
                };
                // SAFETY: the caller vouches for the outputs.
                unsafe { output.set_bits(at, field, bits) }
            });
        }
        Ok(())
    }

    fn exact(&self, table: &Table, at: &Position) -> f64 {
        table.numbers[self.axes.number(&table.axes, at)]
    }

    /// The axes that a node varies along.
    fn axes_of(&self, node: &Node, earlier: &[Table]) -> Vec<usize> {
        let of = |id: &NodeId| earlier[id.index()].axes.clone();
        let mut axes: Vec<usize> = match *node {
            Node::Index(axis) => vec![axis.index()],
            Node::Load(operand, picks, _) => {
                let operand = operand.map(|operand| &self.operands[operand.index()]);
                let long = operand
                    .iter()
                    .flat_map(|own| own.dimensions.iter().zip(&*own.raw.layout.shape))
                    .filter(|&(_, &len)| len != 1);
                let own = long.flat_map(|(axes, _)| axes.clone()).filter(|&axis| {
                    picks.iter().all(|pick| pick.0.is_none_or(|picked| picked.index() != axis))
                });
                own.chain(picks.iter().flat_map(|pick| of(&pick.1))).collect()
            }
            _ => arguments(node).iter().flat_map(of).collect(),
        };
        let summed = if let Node::Reduce(_, list, _) | Node::Dot(list, _) = node {
            self.axes.members(list.0)
        } else {
            Vec::new()
        };
        axes.retain(|axis| self.axes.lens[*axis] != 1 && !summed.contains(axis));
        axes.sort_unstable();
        axes.dedup();
        axes
    }

    fn tabulate(&self, axes: &[usize], mut number: impl FnMut(&Position) -> f64) -> Vec<f64> {
        let mut numbers = Vec::with_capacity(self.axes.volume(axes));
        self.axes.each(axes, [0; AXES], &mut |at| numbers.push(number(at)));
        numbers
    }

    fn numbers(
        &self,
        formulas: &Formulas<'_>,
        node: &Node,
        axes: &[usize],
        earlier: &[Table],
    ) -> Result<Vec<f64>, Error> {
        let round = |number| rounded(self.wide, number);
        let read = |id: NodeId, at: &Position| round(self.exact(&earlier[id.index()], at));
        let apply = |function: &dyn Fn([f64; 3]) -> f64| {
            self.tabulate(axes, |at| {
                round(function(
                    [0, 1, 2].map(|i| arguments(node).get(i).map_or(0.0, |&id| read(id, at))),
                ))
            })
        };
        Ok(match *node {
            Node::Constant(narrow, wide) => vec![if self.wide { wide } else { narrow.into() }],
            Node::Attribute(attribute) => vec![round(self.attributes[attribute.index()])],
            Node::Len(axis) => vec![round(self.axes.volume(&self.axes.members(&[axis])) as f64)],
            Node::Index(axis) => self.tabulate(axes, |at| at[axis.index()] as f64),
            Node::Load(operand, picks, otherwise) => {
                self.tabulate(axes, |at| match formulas.picked(picks, at) {
                    Some(at) => operand.map_or(1.0, |operand| {
                        round(self.load(&self.operands[operand.index()], &at))
                    }),
                    None => formulas
                        .real(formulas.value(otherwise.expect("the call has been checked"), at)),
                })
            }
            Node::Apply(Function::Checked, ids) => {
                self.tabulate(axes, |at| self.exact(&earlier[ids[1].index()], at))
            }
            Node::Apply(own, _) => apply(&function(own, self.wide)),
            Node::As { dtype, value, is_exact: true } => self.tabulate(axes, |at| {
                let whole = formulas.real(formulas.value(value, at));
                round(numbers::decode(dtype, numbers::encode(dtype, whole)))
            }),
            Node::As { dtype, .. } => {
                apply(&|[v, ..]| numbers::decode(dtype, numbers::encode(dtype, v)))
            }
            Node::Reduce(kind, list, term) => {
                let (list, mut terms, (condition, term)) =
                    (self.axes.members(list.0), Vec::new(), formulas.masked(term));
                let is_filled =
                    condition.is_some() || kind == Reduction::Sum || self.axes.volume(&list) != 0;
                ensure!(is_filled, Empty, "a maximum or a minimum needs at least one element");
                self.tabulate(axes, |at| {
                    terms.clear();
                    self.axes.each(&list, *at, &mut |at| {
                        terms.push(
                            condition.is_none_or(|id| read(id, at) != 0.0).then(|| read(term, at)),
                        )
                    });
                    reduce(kind, self.wide, &terms)
                })
            }
            Node::Dot(list, sides) => self.dot(list, sides, axes, earlier),
        })
    }

    /// An `i64` is rounded to odd, unless an output could hold all the digits of the nearest `f64`.
    fn load(&self, operand: &Elements<'_>, at: &Position) -> f64 {
        let mut outputs = self.operands[self.definition.program.inputs..].iter();
        match operand.raw.dtype {
            Dtype::I64 if !outputs.any(|output| output.raw.dtype == Dtype::F64) => {
                numbers::to_odd(operand.bits(at) as i64)
            }
            _ => operand.load(at),
        }
    }

    fn dot(&self, list: List, sides: [NodeId; 2], axes: &[usize], earlier: &[Table]) -> Vec<f64> {
        let (formulas, summed) = (self.formulas(), self.axes.members(list.0));
        let ((condition, left), table) =
            (formulas.masked(sides[0]), |id: NodeId| &earlier[id.index()]);
        let unchecked = |id: NodeId| {
            let next = |id: &NodeId| {
                if let Node::Apply(Function::Checked, ids) = self.definition.body[*id] {
                    Some(ids[1])
                } else {
                    None
                }
            };
            core::iter::successors(Some(id), next).last().unwrap_or(id)
        };
        let codes = [left, sides[1]].map(|side| match self.definition.body[unchecked(side)] {
            Node::Load(Some(operand), picks, _) => {
                Some((&self.operands[operand.index()], picks)).filter(|own| own.0.raw.is_integer())
            }
            _ => None,
        });
        let ([Some(a), Some(b)], None, 1..) = (codes, condition, self.axes.volume(&summed)) else {
            let [a, b] = [left, sides[1]].map(|id| {
                Side::new(&self.axes, &table(id).axes, &summed, |at| {
                    (self.exact(table(id), at), 1.0)
                })
            });
            let kept = condition.map(|id| {
                Side::new(&self.axes, &table(id).axes, &summed, |at| {
                    self.exact(table(id), at) != 0.0
                })
            });
            return self.tabulate(axes, |at| {
                of_floats(
                    a.line(&self.axes, at),
                    b.line(&self.axes, at),
                    kept.as_ref().map(|kept| kept.line(&self.axes, at)),
                )
                .into()
            });
        };
        let runs = [a, b].map(|(operand, _)| match (operand.raw.format, operand.sharing()) {
            (Some(format), _) => format.0.run,
            (_, Some((Granularity::Blocked, _, block))) => block,
            _ => usize::MAX,
        });
        let [a, b] = [(a, left), (b, sides[1])].map(|((operand, picks), id)| {
            Side::new(&self.axes, &table(id).axes, &summed, |at| {
                formulas.picked(picks, at).map_or_else(
                    || vec![(0.0, operand.raw.shared_parameters().0)],
                    |at| operand.terms(&at),
                )
            })
        });
        self.tabulate(axes, |at| {
            of_integers(a.line(&self.axes, at), b.line(&self.axes, at), runs).into()
        })
    }
}

/// The nodes whose numbers a node needs.
pub(super) fn arguments(node: &Node) -> &[NodeId] {
    match node {
        Node::Apply(Function::Checked, ids) => &ids[1..],
        Node::Apply(_, ids) => ids,
        Node::As { value: id, .. } | Node::Reduce(_, _, id) => core::slice::from_ref(id),
        Node::Dot(_, ids) => ids,
        _ => &[],
    }
}
