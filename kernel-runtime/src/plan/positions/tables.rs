//! Lists the offsets of short lookups, such as the neighbours of each column of a resized image.
//!
//! A formula takes some tens of nanoseconds for each position, which on a small image is as long as
//! the arithmetic on its pixels. A table is made once, and serves each call that the plan does.

use crate::plan::{Request, Schedule};
use crate::read::formula::lanes::OUTSIDE;
use crate::read::nest::MAX_DIMS;
use crate::read::picking::{Lookup, Picking};
use crate::types::program::Access;
use crate::types::scratch::Scratch;

/// The most offsets in all the tables of a plan: both neighbours along both axes of 256 x 256 pixels.
/// A larger image repays its formulas.
const MOST_OFFSETS: usize = 1024;

impl Request<'_> {
    /// The room for the tables. Only with `std` are plans kept, and so worth any.
    pub(in crate::plan) fn count_tabled(&self) -> usize {
        let may_have_table = |access: &Access| {
            access.is_known_when_planned()
                && access.picks.iter().any(|pick| !pick.position.is_linear)
        };
        let has_tables = cfg!(feature = "std") && self.program.picked.iter().any(may_have_table);
        if has_tables { MOST_OFFSETS } else { 0 }
    }
}

impl<'a> Schedule<'a> {
    /// Gives a table to each lookup along one dim, as long as there is room.
    pub(in crate::plan) fn make_tables<'m: 'a>(&mut self, memory: &mut Scratch<'m>) {
        let room = self.request.count_tabled();
        if room == 0 {
            return;
        }
        let tables = memory.array(room, 0);
        let mut used = 0;
        for number in 0..self.picks.len() {
            let picking = self.picks[number].picking;
            for (place, lookup) in picking.lookups.iter().enumerate() {
                let (earlier, unused) = tables.split_at_mut(used);
                let Some(table) = self.write_table(&picking, lookup, unused) else { continue };
                // The four corners of a bilinear filter have two formulas along each axis.
                let start = earlier.windows(table.len()).position(|other| other == table);
                self.picks[number].picking.lookups[place].table =
                    Some(start.unwrap_or(used) as u16);
                used += if start.is_some() { 0 } else { table.len() };
            }
        }
        self.tables = &mut tables[..used];
    }

    /// Writes the offsets of a lookup at the start of `room`, if it can have a table and that fits.
    fn write_table<'r>(
        &self,
        picking: &Picking,
        lookup: &Lookup,
        room: &'r mut [i32],
    ) -> Option<&'r [i32]> {
        let mut dims = lookup.dims.members();
        let dim = dims.next()?.index();
        let suits = dims.next().is_none()
            && picking.has_short_offsets
            && picking.access.is_known_when_planned()
            && self.lens[dim] != 0;
        let table = room.get_mut(..self.lens[dim]).filter(|_| suits)?;
        let scope = self.request.scope(self.binding);
        let mut indices = [0; MAX_DIMS];
        for (index, entry) in table.iter_mut().enumerate() {
            indices[dim] = index;
            let offset = picking.look_up(lookup, &scope, self.nest(), &indices);
            *entry = offset.map_or(OUTSIDE, |offset| offset as i32);
        }
        Some(table)
    }
}
