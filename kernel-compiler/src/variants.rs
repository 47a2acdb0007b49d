//! Lists every combination of storages that a signature allows.

use crate::check::{Atom, AttributeKind, Kernel};
use crate::compile::Stage;
use crate::dtype::Storage;
use crate::ir::OperandId;
use crate::on_codes;
use crate::stages::Use;
use std::collections::BTreeMap;

#[derive(Clone)]
pub(crate) struct Variant {
    /// For each input, then each output.
    pub(crate) storages: Vec<Storage>,
    /// Whether the working type is `f64`.
    pub(crate) wide: bool,
    /// Whether an output of the kernel is `f64`. The values that its stages store do not count.
    pub(crate) has_f64_output: bool,
    /// The number of the variant that can run [on its codes](on_codes).
    pub(crate) on_codes: Option<usize>,
    /// Whether the signature lacks it, so that it only runs on the codes of another.
    pub(crate) is_hidden: bool,
}

impl Variant {
    /// The same variant of one of a kernel's stages. A stored value is of its lanes, or of the working type.
    pub(crate) fn of_stage(&self, stage: &Stage<'_>) -> Self {
        let storage = |(i, used): (usize, &Use)| {
            self.storages.get(used.operand.0).copied().unwrap_or_else(|| {
                let choices = stage.program.checked.signature.storages(OperandId(i));
                choices[if self.wide { choices.len() - 1 } else { 0 }]
            })
        };
        Self {
            storages: stage.uses.iter().enumerate().map(storage).collect(),
            on_codes: None,
            ..*self
        }
    }
}

/// `affine` accepts `symmetric` too, so variants that differ only in that are one.
pub(crate) fn expand(kernel: &Kernel<'_>) -> Vec<Variant> {
    let signature = &kernel.as_written.signature;
    let mut variants: Vec<Variant> = Vec::new();
    let mut places = BTreeMap::new();
    for values in combinations(signature.variables.iter().map(|(_, atoms)| atoms.clone())) {
        let storage = |atom| if let Atom::Storage(storage) = atom { Some(storage) } else { None };
        let choices = signature.operands.iter().map(|operand| {
            operand.terms.iter().filter_map(|term| storage(term.value(&values))).collect()
        });
        for storages in combinations(choices) {
            let key: Vec<_> = storages
                .iter()
                .map(|storage| (storage.dtype, storage.granularity, storage.format))
                .collect();
            let place = *places.entry(key).or_insert(variants.len());
            match variants.get_mut(place) {
                Some(same) => same
                    .storages
                    .iter_mut()
                    .zip(storages)
                    .for_each(|(own, other)| own.is_affine |= other.is_affine),
                None => variants.push(Variant {
                    wide: is_wide(kernel, &storages),
                    has_f64_output: storages[signature.inputs..]
                        .iter()
                        .any(|output| output.is_plain("f64")),
                    storages,
                    on_codes: None,
                    is_hidden: false,
                }),
            }
        }
    }
    add_variants_on_codes(kernel, &mut variants);
    variants
}

/// Gives each variant the one that can run on its codes. Those that the signature lacks go at the end.
fn add_variants_on_codes(kernel: &Kernel<'_>, variants: &mut Vec<Variant>) {
    for number in 0..variants.len() {
        let Some(storages) = on_codes::plain_storages(kernel, &variants[number].storages) else {
            continue;
        };
        let plain =
            variants.iter().position(|other| other.storages == storages).unwrap_or_else(|| {
                variants.push(Variant { storages, is_hidden: true, ..variants[number] });
                variants.len() - 1
            });
        variants[number].on_codes = Some(plain);
    }
}

/// An input that only positions use takes no part in the body's arithmetic.
fn is_wide(kernel: &Kernel<'_>, storages: &[Storage]) -> bool {
    let signature = &kernel.as_written.signature;
    let widens = |(i, storage): (usize, &Storage)| {
        let is_long =
            i < signature.inputs && storage.granularity.is_none() && storage.dtype.is_long();
        (is_long || storage.is_plain("f64")) && kernel.only_in_positions >> i & 1 == 0
    };
    storages.iter().enumerate().any(widens)
        || signature.attributes.iter().any(|attribute| attribute.kind == AttributeKind::F64)
}

fn combinations<T: Copy>(lists: impl Iterator<Item = Vec<T>>) -> Vec<Vec<T>> {
    lists.fold(vec![Vec::new()], |starts, list| {
        starts
            .iter()
            .flat_map(|start| list.iter().map(|&item| [start.as_slice(), &[item]].concat()))
            .collect()
    })
}
