//! Follows lookups such as `x[t = start + r]` only at the corner of each window.
//!
//! A *patch* is a box of positions whose corner is looked up, and whose other positions follow from that by
//! strides. The taps of a polyphase filter, a crop at an offset from an input, and the pixels around a keypoint
//! are patches. One that is not wholly inside is left to [`lookups`](super::lookups).

use super::area::{Area, Edge, Entries, Found, Listed, MOST_EDGES, Visit};
use super::formula::Routines;
use super::formula::lanes::OUTSIDE;
use super::lookups::{LookupCache, Resolver, count_alike, varying_edges};
use super::picking::{Lookup, Terms};
use crate::types::MAX_RANK;
use arrayvec::ArrayVec;

/// The corners that are listed at a time, in 1 KiB of stack.
const MOST_CORNERS: usize = 256;

/// The edges of a box that lookups are linear along.
pub(super) struct Patch<'a> {
    lookups: &'a [Lookup],
    /// The place of each such edge, and what a step along it adds to an offset.
    edges: ArrayVec<(u8, i32), MOST_EDGES>,
    /// The terms of the lookups, for which only those corners are inside whose whole patch is.
    terms: Terms,
}

impl Patch<'_> {
    fn has(&self, place: usize) -> bool {
        self.edges.iter().any(|&(own, _)| usize::from(own) == place)
    }

    /// Adds its steps to the strides of a box, or takes them away.
    fn add_steps(&self, area: &mut Area, sign: isize) {
        for &(place, step) in &self.edges {
            area.edges[usize::from(place)].strides[0] += sign * step as isize;
        }
    }
}

impl Resolver<'_> {
    /// The patch of a box, if its lookups are linear along some edge and one patch can be inside.
    pub(super) fn patch_of<'l>(
        &self,
        area: &Area,
        lookups: &'l [Lookup],
        routines: &mut Routines,
    ) -> Option<Patch<'l>> {
        let is_tabled = lookups.iter().all(|lookup| lookup.table.is_some());
        if is_tabled || !self.picking.has_short_offsets {
            return None;
        }
        let terms = self.picking.terms(lookups, self.scope.binding)?;
        let mut patch = Patch { lookups, edges: ArrayVec::new(), terms };
        for place in varying_edges(area, lookups) {
            let edge = area.edges[place];
            let axis = self.nest.axes[edge.dim?.index()];
            let mut slopes = [None; MAX_RANK];
            for (slope, term) in slopes.iter_mut().zip(&patch.terms) {
                *slope = routines.of(term.nodes, self.scope)?.slope(self.scope, axis);
            }
            if slopes[..patch.terms.len()].contains(&None) {
                continue;
            }
            let mut step = 0;
            for (slope, term) in slopes.into_iter().flatten().zip(&mut patch.terms) {
                let reach = (slope.unsigned_abs() as usize).checked_mul(edge.len - 1)?;
                term.len = term.len.checked_sub(reach)?;
                term.first += if slope < 0 { reach } else { 0 };
                step += slope as isize * term.stride;
            }
            patch.edges.push((place as u8, step.try_into().ok()?));
        }
        (!patch.edges.is_empty()).then_some(patch)
    }

    /// Visits all the patches of a box. It lists their corners along the longest of the other edges.
    #[inline(never)]
    pub(super) fn visit_patches(
        &self,
        area: &mut Area,
        patch: &Patch<'_>,
        cache: &mut LookupCache,
        visit: Visit<'_>,
    ) {
        let of_corners = || varying_edges(area, patch.lookups).filter(|&place| !patch.has(place));
        let listed = of_corners().max_by_key(|&place| area.edges[place].len);
        if let Some(outer) = { of_corners().find(|&place| Some(place) != listed) } {
            for start in 0..area.edges[outer].len {
                area.narrowed(outer, start, 1, |area| {
                    self.visit_patches(area, patch, cache, visit)
                });
            }
        } else if let Some(listed) = listed {
            let len = area.edges[listed].len;
            for start in (0..len).step_by(MOST_CORNERS) {
                area.narrowed(listed, start, MOST_CORNERS.min(len - start), |area| {
                    self.visit_corners(area, listed, patch, cache, visit)
                });
            }
        } else if area.edges.is_full() {
            self.visit_lines(area, patch.lookups, cache, visit);
        } else {
            // A lone patch is a list of one, along an edge of its own.
            let dim = area.edges[usize::from(patch.edges[0].0)].dim;
            area.edges.push(Edge { dim, ..Edge::UNIT });
            self.visit_corners(area, area.edges.len() - 1, patch, cache, visit);
            area.edges.pop();
        }
    }

    /// Visits a box whose corners differ only along the `listed` edge.
    #[inline(never)]
    fn visit_corners(
        &self,
        area: &mut Area,
        listed: usize,
        patch: &Patch<'_>,
        cache: &mut LookupCache,
        visit: Visit<'_>,
    ) {
        let Self { cpu, picking, scope, nest, .. } = *self;
        let Edge { len, strides: steps, dim } = area.edges[listed];
        let axis = nest.axes[dim.expect("a lookup varies along the edge").index()];
        patch.lookups.iter().for_each(|lookup| picking.move_to(lookup, scope, nest, &area.indices));
        let corners = &mut [0; MOST_CORNERS][..len];
        if cache.routines.write_offsets(cpu, scope, axis, &patch.terms, corners).is_none() {
            corners.fill(OUTSIDE);
        }
        let mut start = 0;
        while start < len {
            let run = &corners[start..][..count_alike(&corners[start..])];
            if run[0] == OUTSIDE {
                area.narrowed(listed, start, run.len(), |area| {
                    self.visit_lines(area, patch.lookups, cache, visit)
                });
            } else {
                let entries = Entries::Narrow(run);
                area.narrowed(listed, start, 1, |area| {
                    patch.add_steps(area, 1);
                    visit(
                        area,
                        Found::Listed(Listed { entries, scale: 1, steps, lines: Edge::UNIT }),
                    );
                    patch.add_steps(area, -1);
                });
            }
            start += run.len();
        }
    }
}
