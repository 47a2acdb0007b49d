//! One node of a file, as an op's lowering reads it.

use super::Entry;
use crate::error::{Result, quoted};
use crate::file::proto::Attribute;
use crate::ir::{Graph, Id, Length};
use std::collections::BTreeMap;

pub(crate) struct Op<'a> {
    pub(crate) entry: &'static Entry,
    pub(crate) opset: i64,
    /// An optional one that is left out is `None`.
    pub(crate) inputs: Vec<Option<Id>>,
    /// Whether each output has a name.
    pub(crate) outputs: Vec<bool>,
    pub(crate) attributes: BTreeMap<&'a str, &'a Attribute>,
    /// The attributes that are tensors, as constants.
    pub(crate) tensors: BTreeMap<&'a str, Id>,
}

impl Op<'_> {
    pub(crate) fn input(&self, place: usize) -> Result<Id> {
        self.optional(place).ok_or_else(|| error!("its input {place} is missing"))
    }

    pub(crate) fn optional(&self, place: usize) -> Option<Id> {
        self.inputs.get(place).copied().flatten()
    }

    /// The first `N` inputs.
    pub(crate) fn first<const N: usize>(&self) -> Result<[Id; N]> {
        let all: Vec<_> = (0..N).map(|place| self.input(place)).collect::<Result<_>>()?;
        Ok(std::array::from_fn(|place| all[place]))
    }

    /// All the inputs, of which there is at least one.
    pub(crate) fn all(&self) -> Result<Vec<Id>> {
        (0..self.inputs.len().max(1)).map(|place| self.input(place)).collect()
    }

    pub(crate) fn wants(&self, output: usize) -> bool {
        self.outputs.get(output) == Some(&true)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.attributes.contains_key(name)
    }

    pub(crate) fn int(&self, name: &str) -> Result<i64> {
        self.given(name, Attribute::INT, "an integer")?
            .map_or_else(|| self.default(name), |given| Ok(given.i))
    }

    /// An integer that is a count or a size, from `least` to 2^31 - 1.
    pub(crate) fn count(&self, name: &str, least: usize) -> Result<usize> {
        let value = self.int(name)?;
        ensure!(
            (least as i64..=i32::MAX.into()).contains(&value),
            "its `{name}` cannot be {value}"
        );
        Ok(value as usize)
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int(name)? != 0)
    }

    pub(crate) fn float(&self, name: &str) -> Result<f64> {
        let given = self.given(name, Attribute::FLOAT, "a float")?;
        given.map_or_else(|| self.default(name), |given| Ok(given.f)).map(f64::from)
    }

    pub(crate) fn text(&self, name: &str) -> Result<String> {
        let given = self.given(name, Attribute::STRING, "a string")?;
        given.map_or_else(
            || self.default(name),
            |given| Ok(String::from_utf8_lossy(&given.s).into()),
        )
    }

    pub(crate) fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.given(name, Attribute::INTS, "a list of integers")?.map(|given| given.ints.clone()))
    }

    pub(crate) fn floats(&self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok(self
            .given(name, Attribute::FLOATS, "a list of floats")?
            .map(|given| given.floats.clone()))
    }

    /// A list of strings, which is empty if it is not given.
    pub(crate) fn texts(&self, name: &str) -> Result<Vec<String>> {
        let given = self.given(name, Attribute::STRINGS, "a list of strings")?;
        Ok(given
            .iter()
            .flat_map(|given| &given.strings)
            .map(|text| String::from_utf8_lossy(text).into())
            .collect())
    }

    /// The dimension that the attribute `axis` names, for a tensor of this rank.
    pub(crate) fn axis(&self, rank: usize) -> Result<usize> {
        dimension(self.int("axis")?, rank)
    }

    /// A list that older opsets give as an attribute, and newer ones as an input.
    pub(crate) fn list(
        &self,
        graph: &mut Graph,
        name: &str,
        input: usize,
    ) -> Result<Option<Vec<Length>>> {
        match self.optional(input) {
            Some(list) => graph.integers(list).map(Some),
            None => Ok(self.ints(name)?.map(|all| all.into_iter().map(Length::from).collect())),
        }
    }

    /// The same, for one that must be known at import.
    pub(crate) fn constant_list(
        &self,
        graph: &Graph,
        name: &str,
        input: usize,
    ) -> Result<Option<Vec<i64>>> {
        let Some(list) = self.optional(input) else { return self.ints(name) };
        let numbers = graph.reals(list).ok_or_else(|| error!("its `{name}` must be constant"))?;
        Ok(Some(numbers.into_iter().map(|number| number as i64).collect()))
    }

    /// The distinct dimensions that the list `axes` names, for a tensor of this rank.
    pub(crate) fn axes(
        &self,
        graph: &Graph,
        input: usize,
        rank: usize,
    ) -> Result<Option<Vec<usize>>> {
        self.constant_list(graph, "axes", input)?.map(|axes| dimensions(&axes, rank)).transpose()
    }

    fn given(&self, name: &str, kind: i32, what: &str) -> Result<Option<&Attribute>> {
        let given = self.attributes.get(name).copied();
        ensure!(
            given.is_none_or(|given| given.kind == kind),
            "its attribute {} must be {what}",
            quoted(name)
        );
        Ok(given)
    }

    fn default<T: std::str::FromStr>(&self, name: &str) -> Result<T> {
        let declared = self.entry.attributes().find(|declared| declared.name == name);
        let default = declared.and_then(|declared| declared.default?.parse().ok());
        default.ok_or_else(|| error!("its attribute `{name}` is missing"))
    }
}

/// The dimension of an axis that may count from the end.
pub(super) fn dimension(axis: i64, rank: usize) -> Result<usize> {
    let place = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&place), "axis {axis} is out of range for rank {rank}");
    Ok(place as usize)
}

pub(super) fn dimensions(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut all = Vec::new();
    for &axis in axes {
        let dim = dimension(axis, rank)?;
        ensure!(!all.contains(&dim), "it names axis {dim} twice");
        all.push(dim);
    }
    Ok(all)
}
