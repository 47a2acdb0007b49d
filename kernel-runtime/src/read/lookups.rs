//! Follows the lookups of an array over a box of positions.
//!
//! Along the innermost edge that they vary along, a long run of evenly spaced elements is a box of
//! its own. Any other positions get a list of offsets, which is computed in vectors.

use super::area::{Area, Edge, Entries, Found, Listed, Visit};
use super::formula::lanes::OUTSIDE;
use super::formula::{Routines, affine};
use super::nest::{DimId, DimSet, InlineList, Nest};
use super::picking::{Lookup, Picking, Terms};
use crate::types::exact::Scope;
use crate::types::program::AxisId;
use crate::types::scratch::IS_SMALL;
use crate::types::{Cpu, Dtype, MAX_RANK};
use core::cell::RefCell;

/// The most offsets in a list. Two lists, as a linear filter has, take a quarter of the
/// first-level cache.
pub(crate) const MOST_LISTED: usize = 1024;
/// A run of this many positions is faster as a box than by a list.
const LONG_RUN: usize = 32;
/// Fewer positions than this are faster one at a time than in vectors.
const FEW_POSITIONS: usize = 8;

pub(super) type Lookups = InlineList<Lookup, MAX_RANK>;

/// What the lookups of an array cache from one tile to the next.
pub(crate) struct LookupCache {
    pub(super) routines: Routines,
    /// The last list of offsets, and what it is for.
    key: Option<ListKey>,
    /// Whether any offset of that list is [`OUTSIDE`].
    has_outside: bool,
    /// Whether that list ended evenly. If not, looking for a run after it is likely a waste.
    may_start_run: bool,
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

impl LookupCache {
    pub(crate) const EMPTY: Self = Self {
        routines: Routines::EMPTY,
        key: None,
        has_outside: false,
        may_start_run: true,
        offsets: [0; MOST_LISTED],
    };
}

/// An array with picks, and what its formulas need.
#[derive(Clone, Copy)]
pub(super) struct Resolver<'a> {
    pub(super) cpu: Cpu,
    pub(super) picking: &'a Picking,
    pub(super) scope: &'a Scope<'a>,
    pub(super) nest: Nest<'a>,
    pub(super) lookup_cache: Option<&'a RefCell<LookupCache>>,
}

/// The lookups of a box, sorted by whether they vary along the edge that is listed.
struct Listing {
    edge: usize,
    dim: DimId,
    listed: Lookups,
    /// The terms of the listed lookups, if each picks an axis that has a dimension to itself.
    terms: Option<Terms>,
    others: Lookups,
}

/// Evenly spaced offsets.
struct Run {
    first: isize,
    step: isize,
    len: usize,
}

impl Run {
    /// Shortens the run to the positions `i` at which `value + slope * i` has not yet been
    /// negative.
    #[inline]
    fn end_before_negative(&mut self, value: i64, slope: i64) {
        if value < 0 {
            self.len = 0;
        } else if slope < 0 {
            let last = value as u64 / slope.unsigned_abs();
            self.len = (self.len as u64).min(last + 1) as usize;
        }
    }
}

/// Whether some offsets are evenly spaced.
fn is_even(offsets: &[i32]) -> bool {
    let mut steps = offsets.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
    steps.next().is_none_or(|first| steps.all(|step| step == first))
}

/// How many offsets at the start of a list are all outside, or all inside.
pub(super) fn count_alike(offsets: &[i32]) -> usize {
    let is_alike = |&offset: &i32| (offset == OUTSIDE) == (offsets[0] == OUTSIDE);
    // Without an early exit, the test of a whole group vectorizes.
    let groups = offsets.as_chunks::<FEW_POSITIONS>().0.iter();
    let are_alike = |group: &&[i32; _]| group.iter().fold(true, |all, each| all & is_alike(each));
    let grouped = groups.take_while(are_alike).count() * FEW_POSITIONS;
    grouped + offsets[grouped..].iter().take_while(|offset| is_alike(offset)).count()
}

/// The edges of a box that some lookups vary along.
pub(super) fn varying_edges<'a>(
    area: &'a Area,
    lookups: &[Lookup],
) -> impl Iterator<Item = usize> + use<'a> {
    let dims = lookups.iter().fold(DimSet::default(), |dims, lookup| dims.with(lookup.dims));
    (0..area.edges.len()).filter(move |&place| {
        area.edges[place].len > 1 && area.edges[place].dim.is_some_and(|dim| dims.has(dim))
    })
}

impl<'a> Resolver<'a> {
    /// Visits parts of a box that cover it, each with what some lookups find there.
    pub(super) fn resolve(&self, area: &mut Area, lookups: &[Lookup], visit: Visit<'_>) {
        match self.lookup_cache {
            _ if IS_SMALL
                || varying_edges(area, lookups).all(|i| area.edges[i].len < FEW_POSITIONS) =>
            {
                self.visit_each_position(area, lookups, visit);
            }
            Some(cache) => self.resolve_with(area, lookups, &mut cache.borrow_mut(), visit),
            None => self.resolve_with_new_cache(area, lookups, visit),
        }
    }

    /// Resolves a box in a cache on the stack. It is not inlined, so that no other box pays for
    /// that stack.
    #[inline(never)]
    fn resolve_with_new_cache(&self, area: &mut Area, lookups: &[Lookup], visit: Visit<'_>) {
        self.resolve_with(area, lookups, &mut { LookupCache::EMPTY }, visit);
    }

    fn resolve_with(
        &self,
        area: &mut Area,
        lookups: &[Lookup],
        cache: &mut LookupCache,
        visit: Visit<'_>,
    ) {
        match self.patch_of(area, lookups, &mut cache.routines) {
            Some(patch) => self.visit_patches(area, &patch, cache, visit),
            None => self.visit_lines(area, lookups, cache, visit),
        }
    }

    /// Resolves a box by following its lookups at every position.
    pub(super) fn visit_lines(
        &self,
        area: &mut Area,
        lookups: &[Lookup],
        cache: &mut LookupCache,
        visit: Visit<'_>,
    ) {
        match self.listing(area, lookups) {
            Some(listing) => self.each_line(area, &listing, cache, visit),
            None => self.visit_each_position(area, lookups, visit),
        }
    }

    /// Chooses the edge to list, unless the lookups vary along no long one.
    fn listing(&self, area: &Area, lookups: &[Lookup]) -> Option<Listing> {
        if !self.picking.has_short_offsets {
            return None;
        }
        let long = varying_edges(area, lookups).filter(|&i| area.edges[i].len >= FEW_POSITIONS);
        let edge = long.min_by_key(|&i| area.edges[i].strides[1].unsigned_abs())?;
        self.listing_along(edge, area, lookups)
    }

    fn listing_along(&self, edge: usize, area: &Area, lookups: &[Lookup]) -> Option<Listing> {
        let dim = area.edges[edge].dim?;
        let those_that_vary = |varying: bool| -> Lookups {
            lookups.iter().copied().filter(|lookup| lookup.dims.has(dim) == varying).collect()
        };
        let listed = those_that_vary(true);
        let others = those_that_vary(false);
        let terms = self.picking.terms(&listed, self.scope.binding);
        Some(Listing { edge, dim, listed, terms, others })
    }

    fn visit_each_position(&self, area: &mut Area, lookups: &[Lookup], visit: Visit<'_>) {
        self.each_position(area, lookups, &mut |area, is_inside| {
            visit(area, if is_inside { Found::Inside } else { Found::Outside });
        });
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

    /// Cuts a box until the listed lookups vary along the listed edge alone, and follows them
    /// there.
    fn each_line(
        &self,
        area: &mut Area,
        listing: &Listing,
        cache: &mut LookupCache,
        visit: Visit<'_>,
    ) {
        let other_edges = || varying_edges(area, &listing.listed).filter(|&i| i != listing.edge);
        if let Some(edge) = other_edges().max_by_key(|&i| area.edges[i].strides[1].abs()) {
            if other_edges().count() == 1
                && listing.others.is_empty()
                && let Some(listed) = self.input_as_list(area, listing, cache, area.edges[edge])
            {
                return area.narrowed(edge, 0, 1, |area| {
                    area.narrowed(listing.edge, 0, 1, |area| visit(area, Found::Listed(listed)))
                });
            }
            // Lists that are too short to hold a run mostly cost their start. They become a few long ones,
            // whose elements are then copied with a stride.
            let len = area.edges[listing.edge].len;
            if len < LONG_RUN && area.edges[edge].len >= 2 * len {
                let lookups: Lookups =
                    listing.listed.iter().chain(listing.others.iter()).copied().collect();
                if let Some(longer) = self.listing_along(edge, area, &lookups) {
                    return self.each_line(area, &longer, cache, visit);
                }
            }
            for start in 0..area.edges[edge].len {
                area.narrowed(edge, start, 1, |area| self.each_line(area, listing, cache, visit));
            }
            return;
        }
        let len = area.edges[listing.edge].len;
        let mut start = 0;
        while start < len {
            area.narrowed(listing.edge, start, len - start, |area| {
                start += self.visit_start(area, listing, cache, visit);
            });
        }
    }

    /// Visits the start of the listed edge, and gives the length of what it has visited.
    ///
    /// That is the first of these to apply: the cached list, an input whose elements are the
    /// positions, a long run of evenly spaced offsets, or a new list.
    fn visit_start(
        &self,
        area: &mut Area,
        listing: &Listing,
        cache: &mut LookupCache,
        visit: Visit<'_>,
    ) -> usize {
        let edge = listing.edge;
        let len = area.edges[edge].len;
        let listed_len = len.min(MOST_LISTED);
        let key = Some(self.key_of(listing, area, listed_len));
        if cache.key != key {
            if let Some(listed) = self.input_as_list(area, listing, cache, Edge::UNIT) {
                self.each_position(area, &listing.others, &mut |area, is_inside| match is_inside {
                    true => area.narrowed(edge, 0, 1, |area| visit(area, Found::Listed(listed))),
                    false => visit(area, Found::Outside),
                });
                return len;
            }
            let may_start_run = match self.table_of(listing, &area.indices) {
                Some(table) => is_even(&table[..table.len().min(LONG_RUN)]),
                None => cache.may_start_run,
            };
            if let Some(run) = may_start_run.then(|| self.long_run(listing, len)).flatten() {
                area.narrowed(edge, 0, run.len, |area| {
                    area.offsets[0] += run.first;
                    area.edges[edge].strides[0] += run.step;
                    self.resolve_with(area, &listing.others, cache, visit);
                });
                return run.len;
            }
            self.write_list(listing, &mut area.indices, cache, listed_len);
            cache.key = key;
        }
        area.narrowed(edge, 0, listed_len, |area| self.visit_listed(area, listing, cache, visit));
        listed_len
    }

    /// The offsets that the plan has listed, from some indices on.
    fn table_of(&self, listing: &Listing, indices: &[usize]) -> Option<&'a [i32]> {
        let [lookup] = *listing.listed else { return None };
        lookup.listed(self.nest, indices)
    }

    fn axis_of(&self, listing: &Listing) -> AxisId {
        self.nest.axes[listing.dim.index()]
    }

    /// Moves the scope to the corner of a box. If the positions along its listed edge are the elements of
    /// an input, it gives those, for each of some `lines`.
    fn input_as_list(
        &self,
        area: &Area,
        listing: &Listing,
        cache: &mut LookupCache,
        lines: Edge,
    ) -> Option<Listed<'a>> {
        for lookup in listing.listed.iter() {
            self.picking.move_to(lookup, self.scope, self.nest, &area.indices);
        }
        let [term] = &listing.terms.as_ref()?[..] else { return None };
        if self.picking.access.is_known_when_planned() {
            return None;
        }
        let routine = cache.routines.of(term.nodes, self.scope)?;
        let edge = area.edges[listing.edge];
        let extents = [lines, edge]
            .map(|edge| (self.nest.axes[edge.dim.unwrap_or(listing.dim).index()], edge.len));
        let line = routine.as_line(self.scope, &extents, term.len)?;
        let entries = match line.dtype() {
            Dtype::U8 | Dtype::I8 => Entries::Bytes(line.as_slice()?),
            Dtype::I32 | Dtype::U32 => Entries::Narrow(line.as_slice()?),
            _ => Entries::Wide(line.as_slice()?),
        };
        Some(Listed { entries, scale: term.stride, steps: edge.strides, lines })
    }

    fn key_of(&self, listing: &Listing, area: &Area, len: usize) -> ListKey {
        let mut finds = 0;
        let mut dims = DimSet::default();
        for lookup in listing.listed.iter() {
            finds |= lookup.finds;
            dims = dims.with(lookup.dims);
        }
        ListKey { finds, dim: listing.dim, len, first: self.nest.number(dims, &area.indices) }
    }

    /// The run of at most `most` positions from the scope's on, if the formulas are affine and
    /// inside for long.
    fn long_run(&self, listing: &Listing, most: usize) -> Option<Run> {
        let axes = [self.axis_of(listing)];
        let mut run = Run { first: 0, step: 0, len: most };
        for term in listing.terms.as_ref().filter(|_| most >= LONG_RUN)? {
            let root = affine::root(term.nodes)?;
            let constrain =
                &mut |limit: affine::Affine| run.end_before_negative(limit.value, limit.slopes[0]);
            let position = affine::piece_at(term.nodes, root, self.scope, &axes, constrain)?;
            let slope = position.slopes[0];
            // The position must stay inside its axis at both ends.
            let margin_at_end = (term.len as i64 - 1).checked_sub(position.value)?;
            run.end_before_negative(position.value, slope);
            run.end_before_negative(margin_at_end, slope.checked_neg()?);
            if run.len < LONG_RUN {
                return None;
            }
            run.first += position.value as isize * term.stride;
            run.step += slope as isize * term.stride;
        }
        Some(run)
    }

    /// Writes the offsets of `len` positions from `indices` on, where the scope is too.
    fn write_list(
        &self,
        listing: &Listing,
        indices: &mut [usize],
        cache: &mut LookupCache,
        len: usize,
    ) {
        let offsets = &mut cache.offsets[..len];
        if let Some(table) = self.table_of(listing, indices) {
            offsets.copy_from_slice(&table[..len]);
            cache.has_outside =
                self.picking.access.otherwise.is_some() && offsets.contains(&OUTSIDE);
        } else if let Some([term]) = listing.terms.as_deref()
            && let Some(routine) = cache.routines.of(term.nodes, self.scope)
            && routine.write_quotients(self.cpu, self.scope, self.axis_of(listing), term, offsets)
        {
            cache.has_outside = false;
        } else {
            self.compute_list(listing, indices, cache, len);
        }
        cache.may_start_run = is_even(&cache.offsets[len.saturating_sub(LONG_RUN)..len]);
    }

    /// The same for any lookups: in vectors if their formulas have routines, or else one at a time.
    fn compute_list(
        &self,
        listing: &Listing,
        indices: &mut [usize],
        cache: &mut LookupCache,
        len: usize,
    ) {
        let offsets = &mut cache.offsets[..len];
        let in_vectors = listing.terms.as_ref().and_then(|terms| {
            cache.routines.write_offsets(
                self.cpu,
                self.scope,
                self.axis_of(listing),
                terms,
                offsets,
            )
        });
        if in_vectors.is_none() {
            let first = indices[listing.dim.index()];
            for (i, offset) in offsets.iter_mut().enumerate() {
                indices[listing.dim.index()] = first + i;
                *offset = self.offset_at(&listing.listed, indices).map_or(OUTSIDE, |at| at as i32);
            }
            indices[listing.dim.index()] = first;
        }
        cache.has_outside = offsets.contains(&OUTSIDE);
    }

    /// Visits a box whose listed edge has the offsets in a cache, at each position of the other
    /// lookups.
    fn visit_listed(
        &self,
        area: &mut Area,
        listing: &Listing,
        cache: &LookupCache,
        visit: Visit<'_>,
    ) {
        let edge = listing.edge;
        let offsets = &cache.offsets[..area.edges[edge].len];
        let steps = area.edges[edge].strides;
        self.each_position(area, &listing.others, &mut |area, is_inside| {
            if !is_inside {
                return visit(area, Found::Outside);
            }
            let mut start = 0;
            while let Some(&first) = offsets.get(start) {
                let rest = &offsets[start..];
                let len = if cache.has_outside { count_alike(rest) } else { rest.len() };
                if first == OUTSIDE {
                    area.narrowed(edge, start, len, |area| visit(area, Found::Outside));
                } else {
                    let entries = Entries::Narrow(&rest[..len]);
                    let listed = Listed { entries, scale: 1, steps, lines: Edge::UNIT };
                    area.narrowed(edge, start, 1, |area| visit(area, Found::Listed(listed)));
                }
                start += len;
            }
        });
    }
}
