//! The nodes of one kernel, and the rules by which a node joins those that read it.

use super::Context;
use super::axes::{Axes, AxisId, Named, dims_of};
use super::storage::Quantization;
use crate::ir::{Compute, Id, Kind, Role, Usage};
use kernelsmith_common::limits::MAX_OPERANDS;
use std::collections::BTreeMap;

/// The nodes of a kernel. A longer chain gains nothing from one more, and is hard to read.
const MAX_MEMBERS: usize = 48;

pub(super) struct Group<'a> {
    /// The root first, and each after all that read it.
    pub(super) members: Vec<Member<'a>>,
    /// The reads of nodes that are stored, or are numbers.
    pub(super) leaves: Vec<Read>,
    pub(super) axes: Axes,
    /// That of the root's result, if a storage does its work.
    pub(super) quantization: Option<Quantization>,
    /// The reads that are not settled yet, by the position of their node.
    pending: BTreeMap<usize, Vec<Read>>,
    /// The views and conversions that reads go through.
    passed: Vec<Id>,
}

pub(super) struct Member<'a> {
    pub(super) id: Id,
    pub(super) compute: &'a Compute,
    pub(super) named: Named,
    /// The reads of it.
    pub(super) reads: Vec<Read>,
    /// Whether it is part of the first factor of a `dot`.
    is_in_factor: bool,
}

/// An operand of a member, followed back through any views to the node that has the elements.
#[derive(Clone)]
pub(super) struct Read {
    pub(super) member: usize,
    pub(super) operand: usize,
    pub(super) source: Id,
    pub(super) dims: Vec<Vec<AxisId>>,
    pub(super) quantization: Option<Quantization>,
    /// The first view on the way that joins axes.
    joining_view: Option<Id>,
}

impl<'a> Group<'a> {
    pub(super) fn grow(context: &mut Context<'a>, root: Id) -> Self {
        let compute = context.graph[root].compute().expect("a root is a compute");
        let quantization =
            Quantization::of(context.graph, compute).filter(|_| compute.role == Role::Quantize);
        let mut group = Self {
            members: Vec::new(),
            leaves: Vec::new(),
            axes: Axes::default(),
            quantization,
            pending: BTreeMap::new(),
            passed: Vec::new(),
        };
        context.stored.extend(quantization.into_iter().flat_map(Quantization::computed));
        let named = group.axes.add_node(compute);
        group.add_member(
            context,
            Member { id: root, compute, named, reads: Vec::new(), is_in_factor: false },
        );

        // A node is settled only after all that read it, so all its reads are known by then.
        while let Some((_, reads)) = group.pending.pop_last() {
            if !group.try_to_take(context, &reads) {
                group.leave_out(context, reads);
            }
        }
        group
    }

    pub(super) fn root(&self) -> Id {
        self.members[0].id
    }

    pub(super) fn usage(&self, read: &Read) -> &'a Usage {
        &self.members[read.member].compute.operands[read.operand].usage
    }

    /// The factors of the list of the `dot` that a read is for.
    pub(super) fn summed(&self, read: &Read) -> Vec<AxisId> {
        let (Usage::Left(list) | Usage::Right(list) | Usage::Elsewhere(list)) = self.usage(read)
        else {
            return Vec::new();
        };
        self.axes
            .factors(&Vec::from_iter(list.iter().map(|axis| self.members[read.member].named[axis])))
    }

    pub(super) fn stored_sources(&self) -> Vec<Id> {
        let parameters =
            self.leaves.iter().map(|read| read.quantization).chain([self.quantization]).flatten();
        self.leaves
            .iter()
            .map(|read| read.source)
            .chain(parameters.flat_map(Quantization::computed))
            .collect()
    }

    /// The nodes to store, so that a kernel which the compiler refuses becomes smaller ones.
    pub(super) fn cuts(&self) -> Vec<Id> {
        if self.members.len() > 1 {
            vec![self.members[self.members.len() / 2].id]
        } else {
            self.passed.clone()
        }
    }

    fn add_member(&mut self, context: &mut Context<'a>, member: Member<'a>) {
        let (place, compute, named) = (self.members.len(), member.compute, member.named.clone());
        self.members.push(member);
        for (number, operand) in compute.operands.iter().enumerate() {
            if place == 0 && self.quantization.is_some() && operand.name != "x" {
                continue;
            }
            let dims = dims_of(&named, &operand.dims);
            let mut read = Read {
                member: place,
                operand: number,
                source: operand.source,
                dims,
                quantization: None,
                joining_view: None,
            };
            while self.pass_through(context, &mut read) {}
            self.pending.entry(context.positions[read.source.0]).or_default().push(read);
        }
    }

    /// Moves a read from a view, or from a conversion that a storage can do, to the source of that.
    fn pass_through(&mut self, context: &mut Context<'a>, read: &mut Read) -> bool {
        let id = read.source;
        let Some(compute) = context.graph[id].compute().filter(|_| !context.stored.contains(&id))
        else {
            return false;
        };
        let quantization = self.storage_for(context, compute, read);
        if !compute.is_view() && quantization.is_none() {
            return false;
        }
        let (named, source) = (self.axes.add_node(compute), &compute.operands[0]);
        if !self.axes.unify(&read.dims, &dims_of(&named, &compute.results[0].1)) {
            context.stored.insert(id);
            return false;
        }
        let only_joins = compute.results[0].1.iter().any(|dim| dim.len() > 1)
            && source.dims.iter().flatten().count() == compute.axes.len();
        if only_joins {
            read.joining_view.get_or_insert(id);
        }
        context.stored.extend(quantization.into_iter().flat_map(Quantization::computed));
        self.passed.push(id);
        (read.source, read.dims) = (source.source, dims_of(&named, &source.dims));
        read.quantization = read.quantization.or(quantization);
        true
    }

    /// The storage with which a read can take the codes of a node that dequantizes them.
    fn storage_for(
        &self,
        context: &Context<'_>,
        compute: &Compute,
        read: &Read,
    ) -> Option<Quantization> {
        let Role::Dequantize(_) = compute.role else { return None };
        let quantization =
            Quantization::of(context.graph, compute).filter(|_| read.quantization.is_none())?;
        let (codes, usage, summed) =
            (compute.operands[0].source, self.usage(read), self.summed(read));
        // Codes that are looked up stay a formula, so that the lookup joins too.
        let is_looked_up = context.graph[codes].compute().is_some_and(|own| own.label == "gather")
            && *usage == Usage::Plain;
        let suits_product = summed.is_empty() || context.graph[codes].dtype.suits_dot();
        let suits_sharing = match quantization {
            Quantization::Several { sharing: (dim, block), .. } => {
                // An integer product's scales may vary along its sum only in blocks, and blocks only along that.
                let is_summed =
                    self.axes.factors(&read.dims[dim]).iter().any(|axis| summed.contains(axis));
                let is_weight = context.invariant.contains(&codes) && !context.is_open_view(codes);
                let has_data =
                    matches!(context.graph[codes].kind, Kind::Constant(_) | Kind::Compute(_));
                // Scales lie row-major, so blocks of codes must too.
                let has_order = block.is_none() || context.graph[codes].long_dims().is_sorted();
                is_weight
                    && has_order
                    && has_data
                    && (*usage == Usage::Plain
                        || matches!(usage, Usage::Right(_)) && is_summed == block.is_some())
            }
            _ => true,
        };
        (*usage != Usage::Position && !is_looked_up && suits_product && suits_sharing)
            .then_some(quantization)
    }

    fn try_to_take(&mut self, context: &mut Context<'a>, reads: &[Read]) -> bool {
        let id = reads[0].source;
        let Some(compute) = context.graph[id].compute() else { return false };
        let is_in_factor = |read: &Read| {
            matches!(self.usage(read), Usage::Left(_)) || self.members[read.member].is_in_factor
        };
        let is_in_factor = reads.iter().any(is_in_factor);
        if !self.may_take(context, compute, reads, is_in_factor) {
            return false;
        }
        let mut axes = self.axes.clone();
        let named = axes.add_node(compute);
        let result = dims_of(&named, &compute.results[0].1);
        if !reads.iter().all(|read| axes.unify(&read.dims, &result)) {
            return false;
        }
        // A product's tile has few rows and many columns, so what follows may reduce only the columns.
        if compute.dots > 0 && !is_in_factor {
            let columns = context.graph[id]
                .long_dims()
                .last()
                .map_or(Vec::new(), |&dim| axes.factors(&result[dim]));
            if !self.reduced(&axes).iter().all(|axis| columns.contains(axis)) {
                return false;
            }
        }
        self.axes = axes;
        self.add_member(context, Member { id, compute, named, reads: reads.into(), is_in_factor });
        true
    }

    fn may_take(
        &self,
        context: &Context<'_>,
        compute: &Compute,
        reads: &[Read],
        is_in_factor: bool,
    ) -> bool {
        let (id, root, graph) = (reads[0].source, &self.members[0], context.graph);
        let must_be_stored = context.stored.contains(&id)
            || matches!(compute.role, Role::Stored | Role::Quantize)
            || compute.has_producer
            || reads.iter().any(|read| read.quantization.is_some());
        let operands = self.leaves.len() + self.pending.len() + compute.operands.len();
        if must_be_stored || self.members.len() >= MAX_MEMBERS || operands >= 2 * MAX_OPERANDS {
            return false;
        }
        // What is computed from positions alone costs less than a load.
        if compute.operands.iter().all(|operand| is_number(context, operand.source, &operand.dims))
        {
            return reads.iter().all(|read| *self.usage(read) <= Usage::Plain);
        }

        let is_read_only_here = reads.len() == context.uses[id.0];
        let is_computed_as_often =
            context.invariant.contains(&id) == context.invariant.contains(&root.id);
        // One wide input would make all the kernel's arithmetic `f64`.
        let is_wide = |compute: &Compute| {
            let mut values = compute.operands.iter().filter(|own| {
                own.usage != Usage::Position && !is_number(context, own.source, &own.dims)
            });
            values.any(|own| graph[own.source].dtype.is_wide())
        };
        let suits_each_read = reads.iter().all(|read| match self.usage(read) {
            // The compiler computes a reduction once for all its readers, but anything else again for each.
            Usage::Plain => !self.is_repeated(read) || context.statistics.contains(&id),
            // The scores of attention are larger than its inputs, so they should never reach memory.
            Usage::Left(_) => {
                context.scores.contains(&id)
                    && context.scores.contains(&self.members[read.member].id)
            }
            _ => false,
        });
        let dots: usize = self.members.iter().map(|member| member.compute.dots).sum();
        let suits_products = match (dots, is_in_factor) {
            (0, _) => true,
            (1, true) => compute.dots == 0 || context.scores.contains(&id),
            (_, true) => compute.dots == 0,
            (_, false) => {
                compute.dots == 0 && (!compute.has_reduction || context.scores.contains(&id))
            }
        };
        is_read_only_here
            && is_computed_as_often
            && is_wide(compute) == is_wide(root.compute)
            && !root.compute.has_producer
            && suits_each_read
            && suits_products
    }

    /// Whether a member runs over axes that a read lacks.
    fn is_repeated(&self, read: &Read) -> bool {
        let all = Vec::from_iter(self.members[read.member].named.values().copied());
        self.axes.factors(&all).len() > self.axes.factors(&read.dims.concat()).len()
    }

    /// The factors that any member reduces.
    fn reduced(&self, axes: &Axes) -> Vec<AxisId> {
        let of_member = |member: &Member<'_>| {
            let kept = member.compute.result_axes();
            Vec::from_iter(
                member.named.iter().filter(|(name, _)| !kept.contains(name)).map(|(_, &axis)| axis),
            )
        };
        axes.factors(
            &self
                .members
                .iter()
                .filter(|member| member.compute.has_reduction)
                .flat_map(of_member)
                .collect::<Vec<_>>(),
        )
    }

    fn leave_out(&mut self, context: &mut Context<'a>, reads: Vec<Read>) {
        let id = reads[0].source;
        // A node that must be stored anyway can be stored with its axes joined, as its reader wants them.
        if let Some(view) = reads[0].joining_view
            && context.uses[view.0] == context.uses[id.0]
            && !context.stored.contains(&id)
            && context.graph[id]
                .compute()
                .is_some_and(|compute| compute.role == Role::Plain && !compute.has_producer)
        {
            context.stored.insert(view);
        }
        // Reads of one node at the same position become one input, as those of a norm do.
        for (place, read) in reads.iter().enumerate() {
            let is_plain = |read: &Read| *self.usage(read) == Usage::Plain;
            let alike: Vec<_> =
                reads[..place].iter().filter(|other| is_plain(other) && is_plain(read)).collect();
            alike.iter().any(|other| self.axes.unify(&other.dims, &read.dims));
        }
        self.leaves.extend(reads);
    }
}

/// Whether a read takes one number that is known before the call.
pub(super) fn is_number<T>(context: &Context<'_>, source: Id, dims: &[Vec<T>]) -> bool {
    let node = &context.graph[source];
    let is_known =
        matches!(node.kind, Kind::Length(_)) || context.graph.lone_real(source).is_some();
    is_known && dims.iter().all(Vec::is_empty)
}
