//! Follows the lookups of an array over a box of positions.
//!
//! Along the innermost edge that they vary along, a long run of evenly spaced elements is a box of its
//! own. Any other positions get a list of offsets, which is computed in vectors.

use super::area::{Area, Found, Visit};
use super::formula::affine;
use super::formula::lanes::{BLOCK, Evaluator, OUTSIDE};
use super::nest::{DimId, DimSet, InlineList, Nest};
use super::picking::{Lookup, Picking};
use crate::types::exact::Scope;
use crate::types::program::AxisId;
use crate::types::scratch::IS_SMALL;
use crate::types::{Cpu, MAX_RANK};
use core::cell::RefCell;

/// The most offsets in a list.
pub(crate) const MOST_LISTED: usize = 2 * BLOCK;
/// A run of this many positions is faster as a box than by a list.
const LONG_RUN: usize = 32;
/// Fewer positions than this are faster one at a time than in vectors.
const FEW_POSITIONS: usize = 8;

pub(super) type Lookups = InlineList<Lookup, MAX_RANK>;

/// The offsets of some positions along a dim. The next tile may use them again.
pub(crate) struct OffsetList {
    key: Option<ListKey>,
    has_outside: bool,
    offsets: [i32; MOST_LISTED],
}

/// What the offsets in a list depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ListKey {
    /// A bit for each dimension that the lookups find.
    finds: u32,
    dim: DimId,
    len: usize,
    /// The place of the first position among all those that the lookups vary along.
    first: u64,
}

impl OffsetList {
    pub(crate) const EMPTY: Self =
        Self { key: None, has_outside: false, offsets: [0; MOST_LISTED] };
}

/// An array with picks, and what its formulas need.
#[derive(Clone, Copy)]
pub(super) struct Resolver<'a> {
    pub(super) cpu: Cpu,
    pub(super) picking: &'a Picking,
    pub(super) scope: &'a Scope<'a>,
    pub(super) nest: Nest<'a>,
    /// The array's last list, if it has room to keep one.
    pub(super) last_list: Option<&'a RefCell<OffsetList>>,
}

/// The lookups of a box, sorted by whether they vary along the edge that is listed.
struct Listing {
    edge: usize,
    dim: DimId,
    listed: Lookups,
    others: Lookups,
}

/// Evenly spaced offsets.
struct Run {
    first: isize,
    step: isize,
    len: usize,
}

/// The edges of a box that some lookups vary along.
fn varying_edges<'a>(area: &'a Area, lookups: &[Lookup]) -> impl Iterator<Item = usize> + use<'a> {
    let dims = lookups.iter().fold(DimSet::default(), |dims, lookup| dims.with(lookup.dims));
    (0..area.edges.len()).filter(move |&place| {
        area.edges[place].len > 1 && area.edges[place].dim.is_some_and(|dim| dims.has(dim))
    })
}

impl Resolver<'_> {
    /// Visits parts of a box that cover it, each with what some lookups find there.
    pub(super) fn resolve(&self, area: &mut Area, lookups: &[Lookup], visit: Visit<'_>) {
        match (self.listing(area, lookups), self.last_list) {
            (None, _) => self.visit_each_position(area, lookups, visit),
            (Some(listing), Some(list)) => {
                self.each_line(area, &listing, &mut list.borrow_mut(), visit)
            }
            (Some(listing), None) => self.each_line_with_new_list(area, &listing, visit),
        }
    }

    /// Chooses the edge to list, unless the lookups vary along no long one.
    fn listing(&self, area: &Area, lookups: &[Lookup]) -> Option<Listing> {
        (!IS_SMALL && self.picking.has_short_offsets).then_some(())?;
        let long = varying_edges(area, lookups).filter(|&i| area.edges[i].len >= FEW_POSITIONS);
        let edge = long.min_by_key(|&i| area.edges[i].strides[1].unsigned_abs())?;
        let dim = area.edges[edge].dim?;
        let those = |varying: bool| {
            lookups.iter().copied().filter(|lookup| lookup.dims.has(dim) == varying).collect()
        };
        Some(Listing { edge, dim, listed: those(true), others: those(false) })
    }

    fn visit_each_position(&self, area: &mut Area, lookups: &[Lookup], visit: Visit<'_>) {
        self.each_position(area, lookups, &mut |area, is_inside| {
            visit(area, if is_inside { Found::Inside } else { Found::Outside });
        });
    }

    #[inline(never)]
    fn each_line_with_new_list(&self, area: &mut Area, listing: &Listing, visit: Visit<'_>) {
        self.each_line(area, listing, &mut { OffsetList::EMPTY }, visit);
    }

    /// Follows some lookups one position at a time, and says whether each is inside.
    fn each_position(
        &self,
        area: &mut Area,
        lookups: &[Lookup],
        visit: &mut dyn FnMut(&mut Area, bool),
    ) {
        let outermost =
            varying_edges(area, lookups).max_by_key(|&i| area.edges[i].strides[1].abs());
        if let Some(edge) = outermost {
            for start in 0..area.edges[edge].len {
                area.narrowed(edge, start, 1, |area| self.each_position(area, lookups, visit));
            }
        } else if let Some(offset) = self.offset_at(lookups, &area.indices) {
            area.offsets[0] += offset;
            visit(area, true);
            area.offsets[0] -= offset;
        } else {
            visit(area, false);
        }
    }

    fn offset_at(&self, lookups: &[Lookup], indices: &[usize]) -> Option<isize> {
        let look_up = |lookup| self.picking.look_up(lookup, self.scope, self.nest, indices);
        lookups.iter().map(look_up).sum()
    }

    /// Cuts a box until the listed lookups vary along the listed edge alone, and follows them there.
    fn each_line(
        &self,
        area: &mut Area,
        listing: &Listing,
        list: &mut OffsetList,
        visit: Visit<'_>,
    ) {
        let key = self.key_of(listing, area, area.edges[listing.edge].len);
        let is_one_line = varying_edges(area, &listing.listed).count() == 1;
        if is_one_line && list.key == Some(key) {
            self.visit_listed(area, listing, list, visit);
        } else {
            self.each_new_line(area, listing, list, visit);
        }
    }

    /// It has a frame of its own, so that a list that is used again costs no registers.
    #[inline(never)]
    fn each_new_line(
        &self,
        area: &mut Area,
        listing: &Listing,
        list: &mut OffsetList,
        visit: Visit<'_>,
    ) {
        self.list_lines(area, listing, (list, &mut Evaluator::new(self.cpu)), visit);
    }

    fn list_lines(
        &self,
        area: &mut Area,
        listing: &Listing,
        (list, evaluator): (&mut OffsetList, &mut Evaluator),
        visit: Visit<'_>,
    ) {
        let other_edges = varying_edges(area, &listing.listed).filter(|&i| i != listing.edge);
        if let Some(edge) = other_edges.max_by_key(|&i| area.edges[i].strides[1].abs()) {
            for start in 0..area.edges[edge].len {
                area.narrowed(edge, start, 1, |area| {
                    self.list_lines(area, listing, (list, evaluator), visit);
                });
            }
            return;
        }
        let len = area.edges[listing.edge].len;
        let mut start = 0;
        while start < len {
            area.narrowed(listing.edge, start, len - start, |area| {
                start += self.visit_start(area, listing, (list, evaluator), visit);
            });
        }
    }

    /// Visits the run or the list that the listed edge starts with, and gives its length.
    fn visit_start(
        &self,
        area: &mut Area,
        listing: &Listing,
        (list, evaluator): (&mut OffsetList, &mut Evaluator),
        visit: Visit<'_>,
    ) -> usize {
        let len = area.edges[listing.edge].len;
        let run = (len >= LONG_RUN).then(|| self.run_at(listing, &area.indices, len)).flatten();
        if let Some(run) = run.filter(|run| run.len >= LONG_RUN) {
            area.narrowed(listing.edge, 0, run.len, |area| {
                area.offsets[0] += run.first;
                area.edges[listing.edge].strides[0] += run.step;
                match self.listing(area, &listing.others) {
                    Some(next) => self.list_lines(area, &next, (list, evaluator), visit),
                    None => self.visit_each_position(area, &listing.others, visit),
                }
            });
            return run.len;
        }
        let len = len.min(MOST_LISTED);
        let offsets = &mut list.offsets[..len];
        for (block, offsets) in offsets.chunks_mut(BLOCK).enumerate() {
            area.narrowed(listing.edge, block * BLOCK, offsets.len(), |area| {
                self.list_block(listing, &mut area.indices, evaluator, offsets);
            });
        }
        list.has_outside = offsets.iter().fold(false, |any, &offset| any | (offset == OUTSIDE));
        list.key = Some(self.key_of(listing, area, len));
        area.narrowed(listing.edge, 0, len, |area| self.visit_listed(area, listing, list, visit));
        len
    }

    fn key_of(&self, listing: &Listing, area: &Area, len: usize) -> ListKey {
        let (mut finds, mut dims) = (0, DimSet::default());
        for lookup in listing.listed.iter() {
            (finds, dims) = (finds | lookup.finds, dims.with(lookup.dims));
        }
        ListKey { finds, dim: listing.dim, len, first: self.nest.number(dims, &area.indices) }
    }

    /// The run of at most `most` positions from `indices` on, if the formulas are affine and inside there.
    fn run_at(&self, listing: &Listing, indices: &[usize], most: usize) -> Option<Run> {
        let axis = self.nest.axes[listing.dim.index()];
        let mut run = Run { first: 0, step: 0, len: most };
        for lookup in listing.listed.iter() {
            self.picking.move_to(lookup, self.scope, self.nest, indices);
            for term in self.picking.terms(lookup, self.scope.binding)? {
                let mut keep_positive = |value: i64, slope: i64| match slope {
                    _ if value < 0 => run.len = 0,
                    0.. => {}
                    _ => run.len = run.len.min((value as u64 / slope.unsigned_abs()) as usize + 1),
                };
                let root = affine::root(term.nodes)?;
                let constrain =
                    &mut |limit: affine::Affine| keep_positive(limit.value, limit.slopes[0]);
                let piece = affine::piece_at(term.nodes, root, self.scope, &[axis], constrain)?;
                keep_positive(piece.value, piece.slopes[0]);
                keep_positive(
                    (term.len as i64 - 1).checked_sub(piece.value)?,
                    piece.slopes[0].checked_neg()?,
                );
                (run.len > 1).then_some(())?;
                run.first += piece.value as isize * term.stride;
                run.step += piece.slopes[0] as isize * term.stride;
            }
        }
        Some(run)
    }

    /// Writes the offsets of the positions from `indices` on.
    fn list_block(
        &self,
        listing: &Listing,
        indices: &mut [usize],
        evaluator: &mut Evaluator,
        offsets: &mut [i32],
    ) {
        let axis = self.nest.axes[listing.dim.index()];
        offsets.fill(0);
        let is_done = offsets.len() >= FEW_POSITIONS
            && listing.listed.iter().all(|lookup| {
                self.picking.move_to(lookup, self.scope, self.nest, indices);
                self.add_in_vectors(lookup, axis, evaluator, offsets).is_some()
            });
        if !is_done {
            let first = indices[listing.dim.index()];
            for (i, offset) in offsets.iter_mut().enumerate() {
                indices[listing.dim.index()] = first + i;
                *offset = self.offset_at(&listing.listed, indices).map_or(OUTSIDE, |at| at as i32);
            }
            indices[listing.dim.index()] = first;
        }
    }

    fn add_in_vectors(
        &self,
        lookup: &Lookup,
        axis: AxisId,
        evaluator: &mut Evaluator,
        offsets: &mut [i32],
    ) -> Option<()> {
        self.picking.terms(lookup, self.scope.binding)?.into_iter().try_for_each(|term| {
            let spacing = (term.len.try_into().ok()?, term.stride.try_into().ok()?);
            evaluator.add_offsets(term.nodes, self.scope, axis, spacing, offsets)
        })
    }

    /// Visits a box whose listed edge has the offsets in `list`, at each position of the other lookups.
    fn visit_listed(
        &self,
        area: &mut Area,
        listing: &Listing,
        list: &OffsetList,
        visit: Visit<'_>,
    ) {
        let edge = listing.edge;
        let offsets = &list.offsets[..area.edges[edge].len];
        let steps = area.edges[edge].strides;
        self.each_position(area, &listing.others, &mut |area, is_inside| {
            if !is_inside {
                return visit(area, Found::Outside);
            }
            let mut start = 0;
            while let Some(&first) = offsets.get(start) {
                let is_alike = |&&offset: &&i32| (offset == OUTSIDE) == (first == OUTSIDE);
                let rest = &offsets[start..];
                let len = if list.has_outside {
                    rest.iter().take_while(is_alike).count()
                } else {
                    rest.len()
                };
                match first {
                    OUTSIDE => area.narrowed(edge, start, len, |area| visit(area, Found::Outside)),
                    _ => area.narrowed(edge, start, 1, |area| {
                        visit(area, Found::Listed { offsets: &rest[..len], steps });
                    }),
                }
                start += len;
            }
        });
    }
}
