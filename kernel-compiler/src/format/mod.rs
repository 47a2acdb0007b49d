//! What follows from the declaration of a block format: where its fields are, and its terms.

pub(crate) mod fields;
pub(crate) mod terms;
pub(crate) mod wholes;

use crate::ir::{AxisId, AxisSet, Body, NodeId};
use fields::{Field, Segment};
use std::cell::RefCell;
use std::collections::BTreeSet;

/// The formats that every spec knows.
pub(crate) const GGUF: &str = include_str!("gguf.spec");

/// A format, as a storage names it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FormatName {
    pub(crate) name: &'static str,
    /// Whether it is declared in this `kernel!`.
    pub(crate) is_own: bool,
}

impl FormatName {
    pub(crate) fn built_in() -> impl Iterator<Item = Self> {
        let names =
            GGUF.lines().filter_map(|line| line.strip_prefix("pub format ")?.split('[').next());
        names.map(|name| Self { name, is_own: false })
    }

    /// Storages are copied freely, so each distinct name is kept for good.
    pub(crate) fn own(name: String) -> Self {
        thread_local!(static NAMES: RefCell<BTreeSet<&'static str>> = RefCell::default());
        NAMES.with_borrow_mut(|names| {
            let name = names.get(&*name).copied().unwrap_or_else(|| name.leak());
            names.insert(name);
            Self { name, is_own: true }
        })
    }
}

/// A declaration that has been checked.
pub(crate) struct Block {
    pub(crate) lens: Vec<usize>,
    pub(crate) fields: Vec<Field>,
    pub(crate) segments: Vec<Segment>,
    /// Its operands are the fields.
    pub(crate) body: Body,
    pub(crate) value: NodeId,
}

impl Block {
    pub(crate) fn len(&self) -> usize {
        self.lens.iter().product()
    }

    pub(crate) fn last_axis(&self) -> AxisId {
        AxisId(self.lens.len() - 1)
    }

    /// Whether a node varies along the last axis.
    pub(crate) fn is_fine(&self, id: NodeId) -> bool {
        self.body.axes(id).has(self.last_axis())
    }

    /// The elements in a row along which none of some nodes changes.
    pub(crate) fn run_of(&self, nodes: impl IntoIterator<Item = NodeId>) -> usize {
        let axes = nodes.into_iter().fold(AxisSet::default(), |axes, id| axes | self.body.axes(id));
        let lens = self.lens.iter().enumerate().rev();
        lens.take_while(|&(axis, &len)| len == 1 || !axes.has(AxisId(axis)))
            .map(|(_, len)| len)
            .product()
    }
}
