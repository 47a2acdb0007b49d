//! What the loops of a scan and of a scatter share.
//!
//! Each calls its step's code on tiles whose rows are steps, which run in order. The columns are *lanes*: the
//! positions along the state's other axes, which no step mixes. That code is the step's serial function.

use super::stages::Runner;
use crate::exec::Machine;
use crate::tile::{Cursor, LaneLayout, Pointer, SerialTile};
use crate::types::binding::AXES;
use crate::types::program::{AxisId, MAX_ATTRIBUTES, MAX_NAMED_AXES, MAX_OPERANDS};
use crate::types::sort::sort_few_by_key;
use crate::types::{Cpu, Raw};
use arrayvec::ArrayVec;

/// The elements of an operand or of a stored value, by the axes of the kernel.
#[derive(Clone, Copy)]
pub(super) struct Array {
    /// Only its memory, its storage and the offset of its layout count.
    pub(super) raw: Raw,
    /// The elements from there to the first that is in use.
    pub(super) offset: isize,
    /// 0 along an axis that it lacks.
    pub(super) strides: [isize; AXES],
    /// A bit for each axis that it has.
    pub(super) axes: u32,
}

impl Array {
    pub(super) fn new(raw: Raw) -> Self {
        Self { raw, offset: 0, strides: [0; AXES], axes: 0 }
    }

    pub(super) fn stride(&self, axis: Option<AxisId>) -> isize {
        axis.map_or(0, |axis| self.strides[axis.index()])
    }

    /// The offset in its operand of the element at some positions, which count from the first in use.
    pub(super) fn offset_at(&self, at: &[(AxisId, usize)]) -> isize {
        let along =
            at.iter().map(|&(axis, position)| position as isize * self.strides[axis.index()]);
        self.raw.layout.offset + self.offset + along.sum::<isize>()
    }

    /// A cursor at the element at some positions, whose rows run along one axis. Its chunks run along
    /// that of the `lanes`.
    #[inline]
    pub(super) fn cursor(
        &self,
        at: &[(AxisId, usize)],
        rows: Option<AxisId>,
        lanes: Option<AxisId>,
    ) -> Cursor {
        let dtype = self.raw.dtype;
        Cursor {
            row: dtype.byte_of(self.stride(rows)),
            chunk: dtype.byte_of(self.stride(lanes)),
            ..Cursor::fixed(self.raw.address(self.offset_at(at)))
        }
    }

    /// The same, with the scale and the zero point.
    pub(super) fn pointer(
        &self,
        at: &[(AxisId, usize)],
        rows: Option<AxisId>,
        lanes: Option<AxisId>,
    ) -> Pointer {
        let data = self.cursor(at, rows, lanes);
        let (scale, zero) = self.raw.shared_parameters();
        let ties_away = self.raw.quant.is_some_and(|quant| quant.ties_away);
        Pointer { data, scale, zero, ties_away, ..Pointer::UNUSED }
    }
}

/// Some axes, each with a length or a position.
pub(super) type Extents = ArrayVec<(AxisId, usize), AXES>;

/// The pointers of a step's streams. An operand has up to two, and the places of a scatter follow. They are
/// filled where they lie, since moving so many bytes costs more than a short tile.
pub(super) type Pointers = ArrayVec<Pointer, { 2 * MAX_OPERANDS + MAX_NAMED_AXES }>;

/// Calls `visit` at each position of some axes, the last fastest.
pub(super) fn each_position(
    extents: &[(AxisId, usize)],
    mut visit: impl FnMut(&[(AxisId, usize)]),
) {
    if extents.iter().any(|&(_, len)| len == 0) {
        return;
    }
    let mut at: Extents = extents.iter().map(|&(axis, _)| (axis, 0)).collect();
    loop {
        visit(&at);
        let Some(moving) = (0..at.len()).rfind(|&i| at[i].1 + 1 < extents[i].1) else { return };
        at[moving].1 += 1;
        at[moving + 1..].iter_mut().for_each(|(_, position)| *position = 0);
    }
}

/// The columns of a step's tiles.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    /// The innermost of their axes.
    pub(super) axis: Option<AxisId>,
    pub(super) len: usize,
    pub(super) layout: LaneLayout,
}

impl Lanes {
    /// Takes from `axes` the innermost one of the state, and those around it that every array steps through
    /// evenly. The state is the first of the arrays.
    pub(super) fn take(axes: &mut Extents, arrays: &[Array]) -> Self {
        sort_few_by_key(axes, |&(axis, _)| {
            core::cmp::Reverse(arrays[0].strides[axis.index()].unsigned_abs())
        });
        let (axis, mut len) = axes.pop().map_or((None, 1), |(axis, len)| (Some(axis), len));
        while let Some(&(outer, more)) = axes.last()
            && arrays.iter().all(|array| {
                array.stride(Some(outer)) == array.stride(axis).wrapping_mul(len as isize)
            })
        {
            len *= more;
            axes.pop();
        }
        let are_dense = arrays.iter().all(|array| matches!(array.stride(axis), 0 | 1));
        let layout = if are_dense && len > 1 { LaneLayout::Dense } else { LaneLayout::Strided };
        Self { axis, len, layout }
    }

    /// A tile of so many steps of these lanes.
    pub(super) fn tile(self, rows: usize, numbers: &[f64]) -> SerialTile<'_> {
        SerialTile {
            rows,
            cols: self.len,
            lanes: self.layout,
            numbers,
            scattered: &[],
            summed_len: 0,
            summed_strides: &[],
        }
    }
}

/// Runs the serial function of a step.
///
/// # Safety
/// The pointers must cover the tile, and be of the storages that the step was compiled for.
pub(super) unsafe fn run_steps(
    machine: &Machine,
    cpu: Cpu,
    pointers: &[Pointer],
    tile: &SerialTile<'_>,
) {
    let functions = machine.serial.expect("a step has a serial function");
    // SAFETY: `cpu` proves that the backend is available, and the caller vouches for the rest.
    unsafe { functions[cpu.slot()](pointers, tile) }
}

/// The operand of each stream of a step.
pub(super) fn streamed_operands(machine: &Machine) -> impl Iterator<Item = usize> {
    let operands = machine.program.streams.iter().map(|stream| stream.source.operand());
    operands.map(|operand| operand.expect("a step's streams are its operands").index())
}

impl Runner<'_> {
    /// The attributes, and then the lengths that a step measures.
    pub(super) fn numbers(
        &self,
        machine: &Machine,
    ) -> ArrayVec<f64, { MAX_ATTRIBUTES + MAX_NAMED_AXES + 1 }> {
        let lens =
            machine.program.measured.iter().map(|&axis| self.binding.volume_of(&[axis]) as f64);
        self.call.request.attributes.iter().copied().chain(lens).collect()
    }

    /// The present lengths of the axes that have a bit, but for those of 1.
    pub(super) fn extents(&self, axes: u32) -> Extents {
        let all = (0..).map(AxisId).zip(&self.ranges).map(|(axis, range)| (axis, range.len()));
        all.filter(|&(axis, len)| axes >> axis.0 & 1 == 1 && len != 1).collect()
    }
}
