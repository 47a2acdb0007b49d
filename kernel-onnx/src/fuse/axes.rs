//! The axes of one kernel. Each node that joins it brings its own, which are then unified with those that it meets.

use crate::ir::{Compute, Dims, Length};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AxisId(pub(super) usize);

#[derive(Clone)]
pub(super) struct Axis {
    /// The name that an op gave it, unless that has no meaning.
    pub(super) hint: Option<String>,
    pub(super) length: Length,
    pub(super) is_unrolled: bool,
    is_whole: bool,
    /// The axes that it has been found to be, the last fastest. Without any it is a *factor*.
    parts: Vec<AxisId>,
}

#[derive(Clone, Default)]
pub(super) struct Axes {
    all: Vec<Axis>,
    /// The axes of each node. No two of one node may share a factor, or its formula would mean something else.
    nodes: Vec<Vec<AxisId>>,
}

/// The axis that each name of a node's formula stands for.
pub(super) type Named = BTreeMap<String, AxisId>;

pub(super) fn dims_of(named: &Named, dims: &Dims) -> Vec<Vec<AxisId>> {
    dims.iter().map(|dim| dim.iter().map(|axis| named[axis]).collect()).collect()
}

impl Axes {
    pub(super) fn add_node(&mut self, compute: &Compute) -> Named {
        let mut named = Named::new();
        for (name, length) in &compute.axes {
            let is_numbered =
                name.starts_with('d') && name[1..].starts_with(|next: char| next.is_ascii_digit());
            named.insert(name.clone(), AxisId(self.all.len()));
            self.all.push(Axis {
                hint: (!is_numbered).then(|| name.clone()),
                length: length.clone(),
                is_unrolled: compute.unrolled_axes.contains(name),
                is_whole: compute.whole_axes.contains(name),
                parts: Vec::new(),
            });
        }
        self.nodes.push(named.values().copied().collect());
        named
    }

    pub(super) fn get(&self, axis: AxisId) -> &Axis {
        &self.all[axis.0]
    }

    /// The factors of some axes, the last fastest.
    pub(super) fn factors(&self, axes: &[AxisId]) -> Vec<AxisId> {
        let of_one = |&axis: &AxisId| match &self.get(axis).parts[..] {
            [] => vec![axis],
            parts => self.factors(parts),
        };
        axes.iter().flat_map(of_one).collect()
    }

    /// Makes two lists of dimensions the same, if that can be done. Otherwise nothing changes.
    pub(super) fn unify(&mut self, a: &[Vec<AxisId>], b: &[Vec<AxisId>]) -> bool {
        let mut trial = self.clone();
        let are_apart = |trial: &Self| {
            trial
                .nodes
                .iter()
                .map(|axes| trial.factors(axes))
                .all(|all| BTreeSet::from_iter(&all).len() == all.len())
        };
        let succeeds = a.iter().zip(b).all(|(a, b)| trial.unify_dim(a, b)) && are_apart(&trial);
        if succeeds {
            *self = trial;
        }
        succeeds
    }

    fn unify_dim(&mut self, a: &[AxisId], b: &[AxisId]) -> bool {
        let (a, b) = (self.factors(a), self.factors(b));
        if a == b || a.is_empty() || b.is_empty() {
            return a == b;
        }
        // The first factor of one list is some leading ones of the other. The only factor of a list is all of them.
        for (one, many) in [(&b, &a), (&a, &b)] {
            let product = |count: usize| {
                Length::product(many[..count].iter().map(|&axis| &self.get(axis).length))
            };
            let count = match one.len() {
                1 => Some(many.len()),
                _ => (1..many.len()).find(|&count| product(count) == self.get(one[0]).length),
            };
            if let Some(count) = count {
                return self.identify(one[0], &many[..count])
                    && self.unify_dim(&one[1..], &many[count..]);
            }
        }
        false
    }

    fn identify(&mut self, axis: AxisId, parts: &[AxisId]) -> bool {
        let own = self.get(axis).clone();
        match *parts {
            [same] if same == axis => return true,
            [other] => {
                let kept = &mut self.all[other.0];
                kept.hint = kept.hint.take().or(own.hint);
                kept.length = std::cmp::min_by_key(kept.length.clone(), own.length, Length::size);
                kept.is_whole |= own.is_whole;
                kept.is_unrolled |= own.is_unrolled;
            }
            _ if own.is_whole || own.is_unrolled || parts.contains(&axis) => return false,
            _ => {}
        }
        self.all[axis.0].parts = parts.into();
        true
    }
}
