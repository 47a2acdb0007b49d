//! The reference: checks a call, has the body interpreted as written, and stores the results.

use super::axes::{AXES, Axes};
use super::elements::Elements;
use super::exact::Formulas;
use super::interpreter::Interpreter;
use crate::api::kernel::Definition;
use crate::exec::{Call, Options};
use crate::types::Raw;
use crate::types::program::{MAX_OPERANDS, Node, NodeId};
use crate::{Configured, Dtype, Error, Tensor, TensorMut};
use alloc::vec::Vec;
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

pub(super) struct Reference<'a> {
    pub(super) definition: &'static Definition,
    pub(super) attributes: &'a [f64],
    pub(super) axes: Axes,
    pub(super) operands: Vec<Elements<'a>>,
    pub(super) wide: bool,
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
        call.check_data(&call.widest().check()?)?;
        if machine.program.pipeline.is_some() {
            call.inspect(&mut |_, _, _| {})?;
        }
        let axes = Axes::of(definition, operands, attributes, machine.wide);
        // SAFETY: they are alive for `'a`, and have just been checked.
        let elements = operands
            .iter()
            .zip(&axes.of_operands)
            .map(|(raw, own)| unsafe { Elements::new(raw, &axes, own.clone()) });
        Ok(Self { definition, attributes, operands: elements.collect(), axes, wide: machine.wide })
    }

    pub(super) fn formulas(&self) -> Formulas<'_> {
        Formulas::new(self.definition, self.attributes, self.wide, &self.axes, &self.operands)
    }

    /// The input whose bits the kernel moves unchanged, if it does.
    pub(super) fn copied(&self) -> Option<&Elements<'a>> {
        let &[result] = self.definition.results else { return None };
        self.copied_to(result, &self.operands[self.definition.program.inputs])
    }

    /// The input that a node is, if that is stored as an output is.
    pub(super) fn copied_to(&self, node: NodeId, output: &Elements<'_>) -> Option<&Elements<'a>> {
        let Node::Load(Some(operand), picks, None) = self.definition.body[node] else {
            return None;
        };
        self.operands.get(operand.index()).filter(|input| {
            input.raw.dtype != Dtype::Bool
                && input.is_stored_as(output)
                && (picks.is_empty() || input.sharing().is_none())
        })
    }

    /// # Safety
    /// The outputs must be writable.
    unsafe fn run(&self) -> Result<(), Error> {
        let Definition { results, program, .. } = self.definition;
        let outputs = &self.operands[program.inputs..];
        if outputs.iter().all(|output| output.raw.layout.elements == 0) {
            return Ok(());
        }
        let mut interpreter = Interpreter::new(self);
        interpreter.evaluate(None)?;
        let fields = (program.inputs as u8..).zip(outputs).flat_map(|(number, output)| {
            (0..output.raw.format.map_or(1, |format| format.0.fields.len()))
                .map(move |field| (number, output, field))
        });
        for ((number, output, field), &result) in fields.zip(*results) {
            self.axes.each(&output.axes, [0; AXES], &mut |at| {
                let scattered = interpreter
                    .scattered
                    .get(&number)
                    .map(|(axes, bits)| bits[self.axes.number(axes, at)]);
                let copied =
                    || interpreter.copied_bits(result, output, at).filter(|_| results.len() == 1);
                let bits = scattered
                    .or_else(copied)
                    .unwrap_or_else(|| interpreter.stored_bits(result, output, at));
                // SAFETY: the caller vouches for the outputs.
                unsafe { output.set_bits(at, field, bits) }
            });
        }
        Ok(())
    }
}
