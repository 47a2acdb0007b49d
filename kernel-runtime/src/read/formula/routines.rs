//! Keeps the routines of an array's lookups, and computes lists of offsets with them.

use super::Routine;
use super::lanes::PickedAxis;
use crate::read::picking::Term;
use crate::types::Cpu;
use crate::types::exact::Scope;
use crate::types::program::{AxisId, Node};
use arrayvec::ArrayVec;

/// The most routines that are kept: one for each coordinate of a point in a volume.
const MOST_ROUTINES: usize = 3;

/// The routines that have been compiled during a call.
pub(crate) struct Routines(ArrayVec<Routine, MOST_ROUTINES>);

impl Routines {
    pub(crate) const EMPTY: Self = Self(ArrayVec::new_const());

    /// The routine of a formula, from among those that are kept or else compiled now.
    pub(crate) fn of(&mut self, nodes: &'static [Node], scope: &Scope<'_>) -> Option<&Routine> {
        if !self.0.iter().any(|routine| routine.is_of(nodes)) {
            self.0.truncate(MOST_ROUTINES - 1);
            self.0.push(Routine::new(nodes, scope)?);
        }
        self.0.iter().find(|routine| routine.is_of(nodes))
    }

    /// Writes the sum of what some terms add to each offset along an axis, from the position that the scope is
    /// at. It fails if a term has no routine.
    pub(in crate::read) fn write_offsets(
        &mut self,
        cpu: Cpu,
        scope: &Scope<'_>,
        axis: AxisId,
        terms: &[Term],
        offsets: &mut [i32],
    ) -> Option<()> {
        offsets.fill(0);
        terms.iter().try_for_each(|&Term { nodes, first, len, stride }| {
            let [first, len] = [first, len].map(|number| i32::try_from(number).ok());
            let picked = PickedAxis { first: first?, len: len?, stride: stride.try_into().ok()? };
            let routine =
                self.of(nodes, scope).filter(|own| own.interval.high < i32::MAX.into())?;
            routine.add_offsets(cpu, scope, axis, picked, offsets)
        })
    }
}
