//! Builds the nodes that only move elements, and the elementwise ones.
//!
//! A transpose, a reshape and an expansion are computes whose formula is just their operand, so fusion makes
//! them the names of axes. A slice and a concatenation are views of a stored value's memory.

use super::{Graph, Id, Kind, Length, Role, Scalar, Spec, axis_names, shape_text};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::file::Tensor;

/// The views of views that a node may be. It is a quarter of the depth that a `Network` allows, since
/// concatenations take half.
const MAX_VIEW_CHAIN: usize = kernelsmith_common::limits::MAX_VIEW_DEPTH / 4;

impl Graph {
    /// An elementwise formula of operands that broadcast.
    pub(crate) fn map(
        &mut self,
        label: &'static str,
        dtype: Dtype,
        formula: &str,
        operands: &[(&str, Id)],
    ) -> Result<Id> {
        let spec = operands
            .iter()
            .fold(Spec::new(label), |spec, &(name, id)| spec.operand(name, id, ".."));
        spec.result(dtype, "..").build(self, formula)
    }

    /// A formula of `a` and `b` that has the dtype of `a`.
    pub(crate) fn arithmetic(
        &mut self,
        label: &'static str,
        formula: &str,
        a: Id,
        b: Id,
    ) -> Result<Id> {
        self.map(label, self[a].dtype, formula, &[("a", a), ("b", b)])
    }

    /// The node, or else a copy of it, that lies row-major in memory.
    pub(crate) fn row_major(&mut self, x: Id) -> Result<Id> {
        if self[x].long_dims().is_sorted() {
            Ok(x)
        } else {
            self.copy(x, (0..self[x].rank()).collect())
        }
    }

    /// The first of two row-major nodes where a condition is 1, and the second where it is 0.
    pub(crate) fn branch(&mut self, condition: &Length, [yes, no]: [Id; 2]) -> Result<Id> {
        let agree = (self[yes].dtype, self[yes].rank()) == (self[no].dtype, self[no].rank());
        ensure!(agree, "its branches give results that differ in dtype or rank");
        let shape = self[yes]
            .shape
            .iter()
            .zip(&self[no].shape)
            .map(|(a, b)| condition.selects(a, b))
            .collect();
        self.add(self[yes].dtype, shape, Kind::Branch(condition.clone(), [yes, no]))
    }

    /// The same elements in memory of their own, with the dimensions in `order`.
    pub(crate) fn copy(&mut self, x: Id, order: Vec<usize>) -> Result<Id> {
        let (dtype, shape) = (self[x].dtype, self[x].shape.clone());
        let spec = Spec::new("copy").operand("x", x, "..").role(Role::Stored);
        let id = spec.result(dtype, "..").build_unfolded(self, "x")?[0];
        (self[id].shape, self[id].order) = (shape, order);
        Ok(id)
    }

    /// The node, or else a copy of it, in which a dimension is innermost in memory.
    pub(crate) fn with_innermost(&mut self, x: Id, dim: usize) -> Result<Id> {
        let mut order: Vec<_> = (0..self[x].rank()).collect();
        order.sort_by_key(|&own| own == dim);
        if self[x].lies_in(&order) {
            return Ok(x);
        }
        // Codes are arranged before they are dequantized, so that a product still finds them.
        if let Some(mut compute) =
            self[x].compute().filter(|own| own.role == Role::Dequantize(None)).cloned()
        {
            compute.operands[0].source = self.with_innermost(compute.operands[0].source, dim)?;
            let arranged = self.add_like(x, self[x].dtype, compute)?;
            self[arranged].order = order;
            return Ok(arranged);
        }
        let key = (x, dim, self.guard.clone());
        if !self.arranged.contains_key(&key) {
            let copy = self.copy(x, order)?;
            self.arranged.insert(key.clone(), copy);
        }
        Ok(self.arranged[&key])
    }

    /// Dimension `i` of the result is dimension `order[i]` of `x`.
    pub(crate) fn permute(&mut self, x: Id, order: &[usize]) -> Result<Id> {
        if order.is_sorted() {
            return Ok(x);
        }
        let axes = axis_names(self[x].rank());
        let result: Vec<_> = order.iter().map(|&dim| axes[dim].as_str()).collect();
        Spec::new("view")
            .operand("x", x, &axes.join(" "))
            .result(self[x].dtype, &result.join(" "))
            .build(self, "x")
    }

    /// The same elements in row-major order, under another shape.
    pub(crate) fn reshape(&mut self, x: Id, shape: Vec<Length>) -> Result<Id> {
        let (dtype, old) = (self[x].dtype, self[x].shape.clone());
        if shape == old {
            return Ok(x);
        }
        let misfit = |_| {
            error!("a tensor of {} cannot become one of {}", shape_text(&old), shape_text(&shape))
        };
        self.require_equal(&Length::product(&old), &Length::product(&shape)).map_err(misfit)?;
        if let Some(fixed) = shape.iter().map(Length::fixed).collect::<Option<Vec<_>>>() {
            if let Some(bytes) = self.bytes(x).cloned() {
                let name = std::mem::replace(&mut self.name, self.nodes[x.0].name.clone());
                let id = self.constant(Tensor { dtype, shape: fixed, bytes });
                self.name = name;
                return id;
            }
            if let Some(elements) = self[x].symbolic.clone()
                && let Some(id) = self.of_scalars(dtype, shape.clone(), elements.to_vec())?
            {
                return Ok(id);
            }
        }
        // Each run of dimensions with as many elements on both sides is joined, and then split.
        let groups = common_groups(&old, &shape);
        let joined = self.regrouped(x, &old, groups.iter().map(|group| group.0), true)?;
        self.regrouped(joined, &shape, groups.iter().map(|group| group.1), false)
    }

    /// Joins runs of so many dimensions of `fine` into one each, or else splits `x` into those.
    fn regrouped(
        &mut self,
        x: Id,
        fine: &[Length],
        runs: impl Iterator<Item = usize>,
        is_joining: bool,
    ) -> Result<Id> {
        let axes = axis_names(fine.len());
        let (mut rest, mut coarse) = (&axes[..], Vec::new());
        for run in runs {
            coarse.push(if run == 0 { "1".into() } else { rest[..run].join("*") });
            rest = &rest[run..];
        }
        if coarse == axes && self[x].shape == fine {
            return Ok(x);
        }
        let spec = axes
            .iter()
            .zip(fine)
            .fold(Spec::new("view"), |spec, (axis, length)| spec.axis(axis, length));
        let (from, to) = if is_joining { (&axes, &coarse) } else { (&coarse, &axes) };
        spec.operand("x", x, &from.join(" ")).result(self[x].dtype, &to.join(" ")).build(self, "x")
    }

    /// Gives `x` a dimension of length 1 at each of these places of the result.
    pub(crate) fn unsqueeze(&mut self, x: Id, places: &[usize]) -> Result<Id> {
        let mut old = self[x].shape.clone().into_iter();
        let length =
            |dim| if places.contains(&dim) { 1.into() } else { old.next().unwrap_or_default() };
        let shape = (0..self[x].rank() + places.len()).map(length).collect();
        self.reshape(x, shape)
    }

    /// Takes away these dimensions, whose lengths must be 1.
    pub(crate) fn squeeze(&mut self, x: Id, dims: &[usize]) -> Result<Id> {
        let axes = axis_names(self[x].rank());
        let named = |dim: usize| (!dims.contains(&dim)).then(|| axes[dim].as_str());
        if dims.iter().all(|&dim| self[x].shape[dim].is(1)) {
            let shape = (0..axes.len())
                .filter(|dim| !dims.contains(dim))
                .map(|dim| self[x].shape[dim].clone());
            return self.reshape(x, shape.collect());
        }
        let from: Vec<_> = (0..axes.len()).map(|dim| named(dim).unwrap_or("1")).collect();
        let to: Vec<_> = (0..axes.len()).filter_map(named).collect();
        Spec::new("view")
            .operand("x", x, &from.join(" "))
            .result(self[x].dtype, &to.join(" "))
            .build(self, "x")
    }

    /// The length that two broadcast to. Where neither can be stretched, they must be equal.
    pub(crate) fn broadcast_length(&mut self, a: &Length, b: &Length) -> Result<Length> {
        if a.is(1) || b.is(1) {
            return Ok(a * b);
        }
        Ok(match (a.may_stretch_to(b), b.may_stretch_to(a)) {
            (true, true) => a.broadcast(b),
            (true, false) => b.clone(),
            (false, true) => a.clone(),
            (false, false) => {
                self.require_equal(a, b)?;
                std::cmp::min_by_key(a, b, |length| length.size()).clone()
            }
        })
    }

    /// `x` with a shape of its rank, where a run may find that it has 1 in the place of a length.
    pub(super) fn stretched(&mut self, x: Id, shape: Vec<Length>) -> Result<Id> {
        if shape == self[x].shape {
            return Ok(x);
        }
        for (own, length) in self[x].shape.clone().iter().zip(&shape) {
            self.require_broadcast(own, length)?;
        }
        let source = self.with_few_views(x)?;
        self.view_of(source, shape, Kind::Broadcast(source))
    }

    /// Repeats `x` as NumPy's rules do beside a tensor of this shape.
    pub(crate) fn expand(&mut self, x: Id, shape: &[Length]) -> Result<Id> {
        let added: Vec<_> = (0..shape.len().saturating_sub(self[x].rank())).collect();
        let x = self.unsqueeze(x, &added)?;
        let mut full = self[x].shape.clone();
        for (own, length) in full.iter_mut().rev().zip(shape.iter().rev()) {
            *own = self.broadcast_length(own, length)?;
        }
        let stretch = |(own, length): (&Length, &Length)| {
            if !own.is(1) && own.may_stretch_to(length) { length.clone() } else { own.clone() }
        };
        let x = self.stretched(x, self[x].shape.iter().zip(&full).map(stretch).collect())?;
        if self[x].shape == full {
            return Ok(x);
        }
        let axes = axis_names(full.len());
        let from: Vec<_> = axes
            .iter()
            .zip(&self[x].shape)
            .map(|(axis, own)| if own.is(1) { "1" } else { axis })
            .collect();
        let spec = axes
            .iter()
            .zip(&full)
            .fold(Spec::new("view"), |spec, (axis, length)| spec.axis(axis, length));
        spec.operand("x", x, &from.join(" "))
            .result(self[x].dtype, &axes.join(" "))
            .build(self, "x")
    }

    /// `len` positions along a dimension, from `start` on in steps that may be negative. They must be inside.
    pub(crate) fn slice(
        &mut self,
        x: Id,
        axis: usize,
        start: Length,
        len: Length,
        step: i64,
    ) -> Result<Id> {
        let mut shape = self[x].shape.clone();
        if step == 1 && start.is(0) && len == shape[axis] {
            return Ok(x);
        }
        shape[axis] = len;
        if let (Some(old), Some(start), Some(len)) =
            (self[x].fixed_shape(), start.constant(), shape[axis].fixed())
        {
            let position = |at: usize| (start + at as i128 * i128::from(step)) as usize;
            let runs = |outer: usize| {
                (0..len).map(|at| (0, outer * old[axis] + position(at), 1)).collect()
            };
            if let Some(id) = self.gathered(&[x], &shape, axis, &runs)? {
                return Ok(id);
            }
        }
        let source = self.with_few_views(x)?;
        self.view_of(source, shape, Kind::Slice { source, axis, start, step })
    }

    pub(crate) fn concat(&mut self, parts: &[Id], axis: usize) -> Result<Id> {
        let (dtype, mut shape) = (self[parts[0]].dtype, self[parts[0]].shape.clone());
        ensure!(axis < shape.len(), "its inputs have no axis {axis}");
        shape[axis] = 0.into();
        let is_empty =
            |graph: &Self, id: Id| graph[id].shape.get(axis).is_some_and(|length| length.is(0));
        let filled: Vec<_> = parts.iter().copied().filter(|&part| !is_empty(self, part)).collect();
        for &part in &filled {
            ensure!(
                self[part].dtype == dtype && self[part].rank() == shape.len(),
                "its inputs differ in dtype or rank"
            );
            for (dim, (common, own)) in shape.iter_mut().zip(self[part].shape.clone()).enumerate() {
                if dim == axis {
                    *common = &*common + own;
                } else {
                    self.require_equal(common, &own)?;
                    *common = std::cmp::min_by_key(common.clone(), own, Length::size);
                }
            }
        }
        if filled.len() <= 1 {
            return Ok(filled.first().copied().unwrap_or(parts[0]));
        }
        if let Some(lens) = filled
            .iter()
            .map(|&part| Some(self[part].fixed_shape()?[axis]))
            .collect::<Option<Vec<_>>>()
        {
            let runs = |outer: usize| {
                lens.iter().enumerate().map(|(part, &len)| (part, outer * len, len)).collect()
            };
            if let Some(id) = self.gathered(&filled, &shape, axis, &runs)? {
                return Ok(id);
            }
        }
        let guide = filled
            .iter()
            .rev()
            .filter(|&&part| self.bytes(part).is_none())
            .max_by_key(|&&part| self[part].long_dims().len());
        let order = self[*guide.unwrap_or(&filled[0])].order.clone();
        let id = self.add(dtype, shape, Kind::Concat { parts: filled, axis })?;
        self[id].order = order;
        Ok(id)
    }

    /// Folds a slice or a concatenation of known nodes. For each position before `axis`, `runs` gives the source,
    /// the first row and the number of rows of each run, where a row is all that lies after `axis`.
    fn gathered(
        &mut self,
        sources: &[Id],
        shape: &[Length],
        axis: usize,
        runs: &dyn Fn(usize) -> Vec<(usize, usize, usize)>,
    ) -> Result<Option<Id>> {
        fn gather<T: Clone>(
            sources: &[impl AsRef<[T]>],
            outer: usize,
            row: usize,
            runs: &dyn Fn(usize) -> Vec<(usize, usize, usize)>,
        ) -> Vec<T> {
            let mut all = Vec::new();
            for (source, first, count) in (0..outer).flat_map(runs) {
                all.extend_from_slice(&sources[source].as_ref()[first * row..][..count * row]);
            }
            all
        }
        let dtype = self[sources[0]].dtype;
        let (Some(outer), Some(row), Some(elements)) = (
            Length::product(&shape[..axis]).fixed(),
            Length::product(&shape[axis + 1..]).fixed(),
            Length::product(shape).fixed(),
        ) else {
            return Ok(None);
        };
        let outer = if elements == 0 { 0 } else { outer };
        if let Some(all) =
            sources.iter().map(|&id| self.bytes(id).cloned()).collect::<Option<Vec<_>>>()
        {
            let is_allowed = (row * dtype.bits()).is_multiple_of(8)
                && self.may_allocate(dtype.bytes_for(elements));
            let bytes = is_allowed.then(|| gather(&all, outer, dtype.bytes_for(row), runs));
            let shape = shape.iter().filter_map(Length::fixed).collect();
            return bytes
                .map(|bytes| self.constant(Tensor { dtype, shape, bytes: bytes.into() }))
                .transpose();
        }
        let is_known = |&id: &Id| self.bytes(id).is_some() || self[id].symbolic.is_some();
        let known: Option<Vec<Vec<Scalar>>> =
            sources.iter().map(|id| self.elements(*id).filter(|_| is_known(id))).collect();
        known.map_or(Ok(None), |all| {
            self.of_scalars(dtype, shape.into(), gather(&all, outer, row, runs))
        })
    }

    /// The node, or else a copy of it if it ends a long chain of views.
    fn with_few_views(&mut self, x: Id) -> Result<Id> {
        let source = |&id: &Id| match self[id].kind {
            Kind::Slice { source, .. } | Kind::Broadcast(source) => Some(source),
            _ => None,
        };
        let is_long = std::iter::successors(Some(x), source).nth(MAX_VIEW_CHAIN).is_some();
        if is_long { self.copy(x, self[x].order.clone()) } else { Ok(x) }
    }

    fn view_of(&mut self, source: Id, shape: Vec<Length>, kind: Kind) -> Result<Id> {
        let id = self.add(self[source].dtype, shape, kind)?;
        self[id].order = self[source].order.clone();
        Ok(id)
    }
}

/// Cuts two shapes into the shortest runs of dimensions whose products are provably equal, and gives the number of
/// dimensions that each run has on both sides. What matches from neither end is one run.
fn common_groups(a: &[Length], b: &[Length]) -> Vec<(usize, usize)> {
    let (mut a, mut b, mut front, mut back) = (a, b, Vec::new(), Vec::new());
    let shortest = |a: &[Length], b: &[Length], from_end: bool| {
        let product = |all: &[Length], count: usize| {
            Length::product(if from_end { &all[all.len() - count..] } else { &all[..count] })
        };
        let counts = (0..=a.len()).flat_map(|i| (0..=b.len()).map(move |j| (i, j)));
        // Beside a length of 0 any products are equal, so the rest is one run.
        let matches = |&(i, j): &(usize, usize)| {
            i + j > 0 && product(a, i) == product(b, j) && !product(a, i).is(0)
        };
        counts.filter(matches).min_by_key(|&(i, j)| (i.max(j), usize::MAX - i - j))
    };
    while let Some((i, j)) = shortest(a, b, false) {
        front.push((i, j));
        (a, b) = (&a[i..], &b[j..]);
    }
    while let Some((i, j)) = shortest(a, b, true) {
        back.insert(0, (i, j));
        (a, b) = (&a[..a.len() - i], &b[..b.len() - j]);
    }
    front.extend(Some((a.len(), b.len())).filter(|&rest| rest != (0, 0)));
    [front, back].concat()
}
