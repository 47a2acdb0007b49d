//! The reference: an interpreter of the body as written, a node at a time over the whole call.

use super::dot::Dot;
use super::elements::{Elements, Position, each_position};
use super::functions::{function, reduce, rounded};
use super::numbers;
use crate::operand::Raw;
use crate::plan::Call;
use crate::plan::bind::{AXES, Binding};
use crate::program::{Node, Pick};
use crate::{Backend, Configured, Dtype, Error, Tensor, TensorMut};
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
    let result = configured.gather(inputs, outputs, &mut operands).and_then(|()| {
        // SAFETY: tensors are alive, and the outputs are borrowed uniquely.
        unsafe { Reference::new(configured, &operands, &bind(configured, &operands)?).run() }
    });
    result.map_err(|error| error.in_kernel(configured.kernel.name))
}

/// Checks a call as the planner does.
pub(super) fn bind(configured: &Configured, operands: &[Raw]) -> Result<Binding, Error> {
    let is_packed = operands.iter().any(|raw| raw.packed.is_some());
    ensure!(!is_packed, Unsupported, "the reference cannot read a packed operand");
    let call = Call {
        program: configured.kernel.program(),
        code: configured.variant.1,
        operands,
        attributes: &configured.attributes,
        backend: Backend::Scalar,
        pool: None,
    };
    call.prepare()
}

/// What a node gives: a number for each row, or for each element of each row.
#[derive(Default)]
struct Values {
    numbers: Vec<f64>,
    per_element: bool,
}

pub(super) struct Reference<'a> {
    configured: &'a Configured,
    binding: &'a Binding,
    pub(super) operands: Vec<Elements<'a>>,
    /// The axes that number the rows, then those along a row.
    axes: Vec<u8>,
    kept: usize,
    rows: usize,
    row_len: usize,
    wide: bool,
}

impl<'a> Reference<'a> {
    /// # Safety
    /// The operands must be alive for `'a`, and `binding` be what [`bind`] gave for them.
    pub(super) unsafe fn new(
        configured: &'a Configured,
        operands: &'a [Raw],
        binding: &'a Binding,
    ) -> Self {
        let program = configured.kernel.program();
        let kept = program.iterated & !program.reduced;
        let operands = operands.iter().zip(&binding.axes);
        Self {
            configured,
            binding,
            // SAFETY: the contract is the same.
            operands: operands.map(|(raw, axes)| unsafe { Elements::new(raw, axes) }).collect(),
            axes: binding.members(kept).chain(binding.members(program.reduced)).collect(),
            kept: binding.members(kept).count(),
            rows: binding.volume(kept),
            row_len: binding.volume(program.reduced),
            wide: configured.variant.1.wide,
        }
    }

    /// The input whose bits the kernel moves unchanged, if it does.
    pub(super) fn copied(&self) -> Option<&Elements<'a>> {
        let program = self.configured.kernel.program();
        let input = &self.operands[usize::from(program.copy_of?)];
        let is_copy =
            input.raw.dtype != Dtype::Bool && input.is_stored_as(&self.operands[program.inputs]);
        is_copy.then_some(input)
    }

    /// # Safety
    /// The outputs must be writable.
    unsafe fn run(&self) -> Result<(), Error> {
        let definition = self.configured.kernel.definition;
        for sides in definition.program.dots {
            super::dot::common_block(
                self.axes[self.kept],
                sides.map(|side| &self.operands[usize::from(side)]),
            )?;
        }
        let outputs = &self.operands[definition.program.inputs..];
        if outputs.iter().all(|output| output.raw.layout.elements == 0) {
            return Ok(());
        }
        let (values, copied) = (self.evaluate(definition.body)?, self.copied());
        for (output, &result) in outputs.iter().zip(definition.results) {
            let per_element = output.axes.iter().any(|axis| self.is_reduced(*axis));
            let keeps_index = output.raw.storage() == Dtype::I32.into();
            let mut numbers = self.spread(&values[usize::from(result)], per_element).into_iter();
            self.each(per_element, &mut |at| {
                let number = numbers.next().expect("a result has every axis of its output");
                let bits = match copied {
                    Some(input) => input.bits(at),
                    None => output.encode(at, rounded(self.wide || keeps_index, number)),
                };
                // SAFETY: the caller vouches for the outputs.
                unsafe { output.set_bits(at, bits) }
            });
        }
        Ok(())
    }

    /// The values of each node that a result depends on. Positions are exact, and rounded on use.
    fn evaluate(&self, body: &[Node]) -> Result<Vec<Values>, Error> {
        let mut is_used = vec![false; body.len()];
        let results = self.configured.kernel.definition.results;
        results.iter().for_each(|&result| is_used[usize::from(result)] = true);
        for (i, node) in body.iter().enumerate().rev() {
            let arguments = match node {
                Node::Apply(_, arguments) => arguments,
                Node::As(_, argument) | Node::Reduce(_, argument) => {
                    core::slice::from_ref(argument)
                }
                _ => &[],
            };
            for &argument in arguments {
                is_used[usize::from(argument)] |= is_used[i];
            }
        }
        let mut values = Vec::new();
        for (&node, is_used) in body.iter().zip(is_used) {
            values.push(if is_used { self.node(node, &values)? } else { Values::default() });
        }
        Ok(values)
    }

    fn node(&self, node: Node, earlier: &[Values]) -> Result<Values, Error> {
        let round = |value| rounded(self.wide, value);
        let everywhere =
            |value| Values { numbers: vec![round(value); self.rows], per_element: false };
        let operand = |argument: u16, per_element| {
            let mut numbers = self.spread(&earlier[usize::from(argument)], per_element);
            numbers.iter_mut().for_each(|number| *number = round(*number));
            numbers
        };
        let apply = |arguments: &[u16], function: &dyn Fn([f64; 3]) -> f64| {
            let per_element = arguments.iter().any(|&i| earlier[usize::from(i)].per_element);
            let columns: Vec<_> = arguments.iter().map(|&i| operand(i, per_element)).collect();
            let at = |i| [0, 1, 2].map(|n| columns.get(n).map_or(0.0, |column| column[i]));
            let numbers = (0..columns[0].len()).map(|i| round(function(at(i)))).collect();
            Values { numbers, per_element }
        };
        Ok(match node {
            Node::Constant(narrow, wide) => {
                everywhere(if self.wide { wide } else { narrow.into() })
            }
            Node::Attribute(i) => everywhere(self.configured.attributes[usize::from(i)]),
            Node::Len(axis) => everywhere(self.binding.volume(1 << axis) as f64),
            Node::Index(axis) => {
                self.tabulate(self.is_reduced(axis), |at| at[usize::from(axis)] as f64)
            }
            Node::Load(operand, picks) => self.load(&self.operands[usize::from(operand)], picks),
            Node::Apply(name, arguments) => apply(arguments, &function(name, self.wide)),
            Node::As(dtype, argument) => {
                apply(&[argument], &|[v, ..]| numbers::decode(dtype, numbers::encode(dtype, v)))
            }
            Node::Reduce(name, argument) => {
                let (elements, len) = (operand(argument, true), self.row_len);
                let rows = (0..self.rows).map(|row| &elements[row * len..][..len]);
                let numbers: Option<_> = rows.map(|row| reduce(name, self.wide, row)).collect();
                let empty = || error!(Empty, "a maximum or a minimum needs at least one element");
                Values { numbers: numbers.ok_or_else(empty)?, per_element: false }
            }
            Node::Dot(a, b) => self.dot([a, b].map(|side| &self.operands[usize::from(side)]))?,
        })
    }

    fn load(&self, operand: &Elements<'_>, picks: &[Pick]) -> Values {
        let is_fixed = |axis| picks.iter().any(|pick| pick.axis == axis && !pick.mirrored);
        let per_element = operand.axes.iter().any(|&axis| self.is_reduced(axis) && !is_fixed(axis));
        self.tabulate(per_element, |at| {
            let mut at = *at;
            for pick in picks {
                let index = &mut at[usize::from(pick.axis)];
                *index = if pick.mirrored { pick.position - *index } else { pick.position };
            }
            rounded(self.wide, operand.load(&at))
        })
    }

    fn dot(&self, sides: [&Elements<'_>; 2]) -> Result<Values, Error> {
        let dot = Dot::new(self.binding, self.axes[self.kept], sides)?;
        Ok(self.tabulate(false, |at| dot.at(at).into()))
    }

    fn is_reduced(&self, axis: u8) -> bool {
        self.axes[self.kept..].contains(&axis)
    }

    /// Visits each row, or each element of each row.
    fn each(&self, per_element: bool, visit: &mut dyn FnMut(&Position)) {
        let axes = if per_element { &self.axes } else { &self.axes[..self.kept] };
        each_position(self.binding, axes, [0; AXES], visit);
    }

    fn tabulate(&self, per_element: bool, value: impl Fn(&Position) -> f64) -> Values {
        let mut numbers = Vec::new();
        self.each(per_element, &mut |at| numbers.push(value(at)));
        Values { numbers, per_element }
    }

    /// The numbers, with that of a row repeated along it if `per_element`.
    fn spread(&self, values: &Values, per_element: bool) -> Vec<f64> {
        if values.per_element || !per_element {
            return values.numbers.clone();
        }
        let repeated = |&number| core::iter::repeat_n(number, self.row_len);
        values.numbers.iter().flat_map(repeated).collect()
    }
}
