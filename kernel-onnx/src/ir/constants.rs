//! Makes and reads the nodes whose elements are known at import.

use super::{Graph, Id, Kind, Length, Scalar, Spec};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::file::Tensor;
use prost::bytes::Bytes;

/// The steps of evaluation that one node may take to fold. That covers shapes, and the vectors of a norm.
/// Larger constants are computed by kernels, when the model is loaded.
pub(super) const MAX_STEPS_OF_A_NODE: usize = 1 << 17;
/// The steps that a whole import may take, which is some seconds of an unoptimized build script.
const MAX_STEPS: usize = 1 << 23;
/// The bytes of all the constants that an import makes. It also rewrites weights, so this is several models.
const MAX_BYTES: usize = 1 << 31;
/// The elements of a tensor of lengths, each of which may become an attribute of a kernel.
pub(super) const MAX_SYMBOLIC_ELEMENTS: usize = 16;
/// What data may give a length that can be negative, in either direction. It is read with this added.
const SIGNED_RANGE: i64 = (1 << 30) - 1;

/// What folding has spent.
#[derive(Default)]
pub(super) struct Budget {
    steps: usize,
    bytes: usize,
}

impl Budget {
    /// The steps that the next node may take.
    pub(super) fn steps_left(&self) -> usize {
        MAX_STEPS.saturating_sub(self.steps).min(MAX_STEPS_OF_A_NODE)
    }

    pub(super) fn spend_steps(&mut self, steps: usize) {
        self.steps += steps;
    }
}

impl Graph {
    /// Takes bytes for a new constant from the budget, if it has them.
    pub(crate) fn may_allocate(&mut self, bytes: usize) -> bool {
        let total = self.budget.bytes.checked_add(bytes).filter(|&total| total <= MAX_BYTES);
        total.map(|total| self.budget.bytes = total).is_some()
    }

    pub(crate) fn constant(&mut self, tensor: Tensor) -> Result<Id> {
        let is_short = tensor.bytes.len() <= tensor.dtype.bytes_for(MAX_SYMBOLIC_ELEMENTS);
        let key = is_short.then(|| format!("{tensor:?}"));
        if let Some(&known) = key.as_ref().and_then(|key| self.short.get(key)) {
            return Ok(known);
        }
        let id = self.add(
            tensor.dtype,
            tensor.shape.into_iter().map(Length::from).collect(),
            Kind::Constant(tensor.bytes),
        )?;
        self.short.extend(key.map(|key| (key, id)));
        Ok(id)
    }

    /// A constant with no axes.
    pub(crate) fn scalar(&mut self, dtype: Dtype, number: f64) -> Result<Id> {
        let id = self.of_scalars(dtype, Vec::new(), vec![Scalar::Real(number)])?;
        id.ok_or_else(|| error!("it does not take {dtype}"))
    }

    /// A length as a tensor with no axes.
    pub(crate) fn length_value(&mut self, dtype: Dtype, length: Length) -> Result<Id> {
        let id = self.of_scalars(dtype, Vec::new(), vec![length.into()])?;
        id.ok_or_else(|| error!("a length cannot be {dtype}"))
    }

    /// Lengths as a list of `i64`.
    pub(crate) fn length_list(&mut self, lengths: &[Length]) -> Result<Id> {
        let elements = lengths.iter().cloned().map(Scalar::from).collect();
        self.of_scalars(Dtype::I64, vec![lengths.len().into()], elements)?
            .ok_or_else(|| error!("it has too many lengths"))
    }

    /// A node with these elements, unless it would be too large or has a dtype that cannot be written here.
    pub(crate) fn of_scalars(
        &mut self,
        dtype: Dtype,
        shape: Vec<Length>,
        elements: Vec<Scalar>,
    ) -> Result<Option<Id>> {
        let mut bytes = Vec::new();
        if elements.iter().all(|element| element.write(dtype, &mut bytes).is_some()) {
            let shape = shape
                .iter()
                .map(Length::fixed)
                .collect::<Option<_>>()
                .expect("known elements have a fixed shape");
            return self.constant(Tensor { dtype, shape, bytes: bytes.into() }).map(Some);
        }
        let is_symbolic = elements.iter().any(|element| matches!(element, Scalar::Symbolic(_)));
        let stored: Option<Vec<_>> = elements.iter().map(|element| element.stored(dtype)).collect();
        let Some(elements) = stored.filter(|all| is_symbolic && all.len() <= MAX_SYMBOLIC_ELEMENTS)
        else {
            return Ok(None);
        };
        let key = format!("{dtype} {shape:?} {elements:?} {:?}", self.guard);
        if let Some(&known) = self.short.get(&key) {
            return Ok(Some(known));
        }
        let id = match &elements[..] {
            [Scalar::Symbolic(length)] => self.add(dtype, shape, Kind::Length(length.clone()))?,
            _ => self.selecting(dtype, &shape, &elements)?,
        };
        self[id].symbolic = Some(elements.into());
        self.short.insert(key, id);
        Ok(Some(id))
    }

    /// A compute that gives each position its element, for a kernel that reads lengths as data.
    fn selecting(&mut self, dtype: Dtype, shape: &[Length], elements: &[Scalar]) -> Result<Id> {
        let axes = super::axis_names(shape.len());
        let mut spec = Spec::new("lengths").result(dtype, &axes.join(" "));
        let mut position = "0".to_string();
        for (axis, length) in axes.iter().zip(shape) {
            spec = spec.axis(axis, length);
            position = format!("({position}) * len({axis}) + {axis}");
        }
        let mut formula = String::new();
        for (number, element) in elements.iter().enumerate().rev() {
            let source = self
                .of_scalars(dtype, Vec::new(), vec![element.clone()])?
                .expect("the element is of the dtype");
            spec = spec.operand(&format!("length_{number}"), source, "");
            formula = match formula.as_str() {
                "" => format!("length_{number}"),
                rest => {
                    format!("if {position} == {number} {{ length_{number} }} else {{ {rest} }}")
                }
            };
        }
        Ok(spec.build_unfolded(self, &formula)?[0])
    }

    /// An element of a node, if it is known.
    pub(crate) fn element(&self, id: Id, number: usize) -> Option<Scalar> {
        match (&self[id].kind, &self[id].symbolic) {
            (Kind::Constant(bytes), _) => Scalar::read(self[id].dtype, bytes, number),
            (_, symbolic) => symbolic.as_ref().map(|elements| elements[number].clone()),
        }
    }

    /// The elements of a small node, if they are known.
    pub(crate) fn elements(&self, id: Id) -> Option<Vec<Scalar>> {
        let len = self[id].fixed_elements().filter(|&len| len <= MAX_STEPS_OF_A_NODE)?;
        (0..len).map(|number| self.element(id, number)).collect()
    }

    pub(crate) fn reals(&self, id: Id) -> Option<Vec<f64>> {
        self.elements(id)?.iter().map(Scalar::real).collect()
    }

    /// The number of a constant that has just one.
    pub(crate) fn lone_real(&self, id: Id) -> Option<f64> {
        (self[id].fixed_elements() == Some(1)).then(|| self.element(id, 0)?.real())?
    }

    pub(crate) fn bytes(&self, id: Id) -> Option<&Bytes> {
        if let Kind::Constant(bytes) = &self[id].kind { Some(bytes) } else { None }
    }

    /// The elements of a short list that are never negative, as a shape's are.
    pub(crate) fn lengths(&mut self, id: Id) -> Result<Vec<Length>> {
        self.known_or_read(id, 0)
    }

    /// The elements of a short list of whole numbers. Those that data decides are clamped to about 2^30.
    pub(crate) fn integers(&mut self, id: Id) -> Result<Vec<Length>> {
        self.known_or_read(id, SIGNED_RANGE)
    }

    /// Whole numbers that are known, or else new symbols that a run reads between two stages.
    fn known_or_read(&mut self, id: Id, offset: i64) -> Result<Vec<Length>> {
        ensure!(
            !self[id].dtype.is_float(),
            "it needs whole numbers, but is given {}",
            self[id].dtype
        );
        if let Some(elements) = self.elements(id) {
            return Ok(elements.iter().filter_map(Scalar::length).collect());
        }
        let len = self[id].fixed_elements().filter(|&len| len <= 2 * super::MAX_RANK);
        let len = len.ok_or_else(|| error!("it needs a short list whose size is fixed"))?;
        // Exporters join what data decides with constants, which should stay known.
        if let Kind::Concat { parts, axis: 0 } = self[id].kind.clone()
            && self[id].rank() == 1
            && parts.iter().all(|&part| !matches!(self[part].kind, Kind::Concat { .. }))
        {
            let lists = parts.into_iter().map(|part| self.known_or_read(part, offset));
            return Ok(lists.collect::<Result<Vec<_>>>()?.concat());
        }
        let list = self.reshape(id, vec![len.into()])?;
        let formula = if offset == 0 {
            "x[i = place]".into()
        } else {
            format!("clamp(x[i = place], -{offset}, {offset}) + {offset}")
        };
        let mut lengths = Vec::new();
        for place in 0..len {
            let spec = Spec::new("length").operand("x", list, "i").number("place", place);
            lengths.push((self.read(spec, &formula)? - offset).unexpanded());
        }
        // Under a guard the symbols are known only where that holds.
        if offset == 0 && self.guard == self[id].guard {
            self[id].symbolic = Some(lengths.iter().cloned().map(Scalar::from).collect());
        }
        Ok(lengths)
    }

    /// A symbol for the result of a formula, which a run reads between two stages.
    fn read(&mut self, spec: Spec, formula: &str) -> Result<Length> {
        let element = spec.result(Dtype::I64, "").build_unfolded(self, formula)?[0];
        let name = format!("length {} ({})", self.read_lengths.len() + 1, self.name);
        let symbol = Length::symbol(&name, self[element].stage + 1, self.guard.clone());
        self[element].name = name.into();
        self.read_lengths.push(element);
        Ok(symbol)
    }

    /// A symbol for a length whose formula is long, so that the formulas of later lengths stay short.
    pub(crate) fn abbreviated(&mut self, length: Length) -> Result<Length> {
        let value = self.length_value(Dtype::I64, length)?;
        self.read(Spec::new("length").operand("x", value, ""), "x")
    }
}

impl Length {
    /// Whether it is one of the [integers](Graph::integers) that a run reads, and so may be anything.
    pub(crate) fn is_read_from_data(&self) -> bool {
        self.stage() > 0 && self.bounds().0 == (-SIGNED_RANGE).into()
    }
}

/// Row-major elements of `size` bytes, with their dimensions put in `order`.
pub(crate) fn permuted(bytes: &[u8], size: usize, shape: &[usize], order: &[usize]) -> Vec<u8> {
    let mut offsets = vec![0];
    for &dim in order {
        let stride = size * shape[dim + 1..].iter().product::<usize>();
        offsets = offsets
            .iter()
            .flat_map(|offset| (0..shape[dim]).map(move |at| offset + at * stride))
            .collect();
    }
    let mut result = Vec::with_capacity(bytes.len());
    offsets.iter().for_each(|&offset| result.extend_from_slice(&bytes[offset..][..size]));
    result
}
