//! Lists the offsets of the rows of a tile that is read in place, where those rows are looked up.

use super::formula::Routines;
use super::formula::lanes::OUTSIDE;
use super::lookups::Lookups;
use super::{LoopRange, Reader};
use crate::types::scratch::IS_SMALL;

/// So many rows take as long one at a time as it takes to compile their formulas for vectors.
const LEAST_IN_VECTORS: usize = 16;
/// The offsets that are computed at a time, in 1 KiB of stack.
const BLOCK: usize = 256;

impl Reader<'_> {
    /// Writes what the lookups that vary along some rows add to the offset of each. A row with a position
    /// outside is masked, so it may get any offset.
    pub(crate) fn write_row_offsets(&self, rows: LoopRange, offsets: &mut [isize]) {
        let Some((picking, scope)) = self.picking else { return };
        let nest = *self.nest;
        let varying =
            picking.lookups.iter().filter(|lookup| lookup.dims.meets(&nest.loops[rows.id]));
        let lookups: Lookups = varying.copied().collect();
        if !IS_SMALL && self.list_row_offsets(rows, &lookups, offsets).is_some() {
            return;
        }
        for (row, offset) in offsets.iter_mut().enumerate() {
            let indices = self.indices_at([(rows.id, rows.start + row)]);
            let look_up = |lookup| picking.look_up(lookup, scope, nest, &indices);
            *offset = lookups.iter().filter_map(look_up).sum();
        }
    }

    /// The same from a table or in vectors, if the rows are one dim and that is possible.
    #[inline(never)]
    fn list_row_offsets(
        &self,
        rows: LoopRange,
        lookups: &Lookups,
        offsets: &mut [isize],
    ) -> Option<()> {
        let ((picking, scope), nest) = (self.picking?, *self.nest);
        let [dim] = *nest.loops[rows.id].dims else { return None };
        let widen = |offsets: &mut [isize], listed: &[i32]| {
            let inside = |offset: i32| if offset == OUTSIDE { 0 } else { offset as isize };
            offsets.iter_mut().zip(listed).for_each(|(wide, &offset)| *wide = inside(offset));
        };
        let mut indices = self.indices_at([(rows.id, rows.start)]);
        if let [lookup] = **lookups
            && let Some(table) = lookup.listed(nest, &indices)
        {
            let table = &table[..offsets.len()];
            widen(offsets, table);
            return Some(());
        }
        if offsets.len() < LEAST_IN_VECTORS || !picking.has_short_offsets {
            return None;
        }
        let terms = picking.terms(lookups, scope.binding)?;
        let (mut routines, mut block) = (Routines::EMPTY, [0; BLOCK]);
        for offsets in offsets.chunks_mut(BLOCK) {
            lookups.iter().for_each(|lookup| picking.move_to(lookup, scope, nest, &indices));
            let listed = &mut block[..offsets.len()];
            routines.write_offsets(self.cpu, scope, nest.axes[dim.index()], &terms, listed)?;
            widen(offsets, listed);
            indices[dim.index()] += BLOCK;
        }
        Some(())
    }
}
