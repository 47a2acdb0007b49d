//! The reference: an interpreter of the body as written, a node at a time over the whole call.

use super::axes::{AXES, Axes, Position};
use super::dot::{Dot, common_block};
use super::elements::Elements;
use super::functions::{function, reduce, rounded};
use super::numbers;
use crate::api::kernel::Definition;
use crate::exec::{Call, Options};
use crate::words::Raw;
use crate::words::program::{Access, Function, MAX_OPERANDS, Node, NodeId, Reduction};
use crate::{Configured, Dtype, Error, Tensor, TensorMut};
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

/// What a node gives: a number for each position along the axes that it varies with.
#[derive(Default)]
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
        unsafe { Call::new(machine, operands, attributes, Options::default()) }?.check()?;
        let axes = Axes::of(definition.program, operands, attributes);
        // SAFETY: they are alive for `'a`, and have just been checked.
        let elements = operands
            .iter()
            .zip(&axes.of_operands)
            .map(|(raw, axes)| unsafe { Elements::new(raw, axes.clone()) });
        Ok(Self { definition, attributes, operands: elements.collect(), axes, wide: machine.wide })
    }

    /// The input whose bits the kernel moves unchanged, if it does.
    pub(super) fn copied(&self) -> Option<&Elements<'a>> {
        let (&[result], inputs) = (self.definition.results, self.definition.program.inputs) else {
            return None;
        };
        let Node::Load(Access { operand, picks: [] }) = self.definition.body[result] else {
            return None;
        };
        Some(&self.operands[operand.index()]).filter(|input| {
            input.raw.dtype != Dtype::Bool && input.is_stored_as(&self.operands[inputs])
        })
    }

    /// # Safety
    /// The outputs must be writable.
    unsafe fn run(&self) -> Result<(), Error> {
        let outputs = &self.operands[self.definition.program.inputs..];
        if outputs.iter().all(|output| output.raw.layout.elements == 0) {
            return Ok(());
        }
        let (mut tables, copied) = (Vec::new(), self.copied());
        for &node in self.definition.body {
            tables.push(self.node(node, &tables)?);
        }
        for (output, result) in outputs.iter().zip(self.definition.results) {
            // Positions are exact, and rounded on any other use.
            let is_exact = self.wide || output.raw.storage() == Dtype::I32.into();
            self.axes.each(&output.axes, [0; AXES], &mut |at| {
                let bits = copied.map_or_else(
                    || {
                        output
                            .encode(at, rounded(is_exact, self.exact(&tables[result.index()], at)))
                    },
                    |input| input.bits(at),
                );
                // SAFETY: the caller vouches for the outputs.
                unsafe { output.set_bits(at, bits) }
            });
        }
        Ok(())
    }

    fn exact(&self, table: &Table, at: &Position) -> f64 {
        table.numbers[self.axes.number(&table.axes, at)]
    }

    fn tabulate(&self, mut axes: Vec<usize>, mut number: impl FnMut(&Position) -> f64) -> Table {
        axes.retain(|&axis| self.axes.lens[axis] != 1);
        axes.sort_unstable();
        axes.dedup();
        let mut numbers = Vec::with_capacity(self.axes.volume(&axes));
        self.axes.each(&axes, [0; AXES], &mut |at| numbers.push(number(at)));
        Table { axes, numbers }
    }

    fn node(&self, node: Node, earlier: &[Table]) -> Result<Table, Error> {
        let round = |number| rounded(self.wide, number);
        let constant = |number| Table { axes: vec![], numbers: vec![round(number)] };
        let read = |id: NodeId, at: &Position| round(self.exact(&earlier[id.index()], at));
        let axes_of = |ids: &[NodeId], but: &[usize]| {
            ids.iter()
                .flat_map(|id| &earlier[id.index()].axes)
                .copied()
                .filter(|axis| !but.contains(axis))
                .collect()
        };
        let apply = |ids: &[NodeId], function: &dyn Fn([f64; 3]) -> f64| {
            self.tabulate(axes_of(ids, &[]), |at| {
                round(function([0, 1, 2].map(|i| ids.get(i).map_or(0.0, |&id| read(id, at)))))
            })
        };
        Ok(match node {
            Node::Constant(narrow, wide) => constant(if self.wide { wide } else { narrow.into() }),
            Node::Attribute(attribute) => constant(self.attributes[attribute.index()]),
            Node::Len(axis) => constant(self.axes.volume(&self.axes.members(&[axis])) as f64),
            Node::Index(axis) => self.tabulate(vec![axis.index()], |at| at[axis.index()] as f64),
            Node::Load(access) => self.load(access),
            Node::Apply(own, arguments) => apply(arguments, &function(own, self.wide)),
            Node::As(dtype, argument) => {
                apply(&[argument], &|[v, ..]| numbers::decode(dtype, numbers::encode(dtype, v)))
            }
            Node::Reduce(kind, list, term) => {
                let (list, mut terms) = (self.axes.members(list.0), Vec::new());
                let condition = match self.definition.body[term] {
                    Node::Apply(Function::Only, arguments) => Some(arguments[0]),
                    _ => None,
                };
                let is_filled =
                    condition.is_some() || kind == Reduction::Sum || self.axes.volume(&list) != 0;
                ensure!(is_filled, Empty, "a maximum or a minimum needs at least one element");
                self.tabulate(axes_of(&[term], &list), |at| {
                    terms.clear();
                    self.axes.each(&list, *at, &mut |at| {
                        terms.push(
                            condition.is_none_or(|id| read(id, at) != 0.0).then(|| read(term, at)),
                        );
                    });
                    reduce(kind, self.wide, &terms)
                })
            }
            Node::Dot(list, sides) => {
                let operands = sides.map(|side| match self.definition.body[side] {
                    Node::Load(access) => &self.operands[access.operand.index()],
                    _ => unreachable!("a `dot` takes inputs"),
                });
                let summed = list.0[0].index();
                let dot = Dot::new(&self.axes, summed, operands, common_block(summed, operands));
                self.tabulate(axes_of(&sides, &[summed]), |at| dot.at(at).into())
            }
        })
    }

    fn load(&self, Access { operand, picks }: Access) -> Table {
        let operand = &self.operands[operand.index()];
        let is_fixed =
            |axis: usize| picks.iter().any(|pick| pick.axis.index() == axis && pick.slope == 0);
        let moving = operand
            .axes
            .iter()
            .zip(&*operand.raw.layout.shape)
            .filter(|&(&axis, &len)| len != 1 && !is_fixed(axis));
        self.tabulate(moving.map(|(&axis, _)| axis).collect(), |at| {
            let mut at = *at;
            picks.iter().for_each(|pick| {
                at[pick.axis.index()] =
                    pick.offset.wrapping_add_signed(pick.slope * at[pick.axis.index()] as isize)
            });
            rounded(self.wide, operand.load(&at))
        })
    }
}
