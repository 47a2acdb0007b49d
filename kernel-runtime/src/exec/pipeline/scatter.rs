//! Checks the places of a scatter, and runs its updates in order.

use super::lanes::{Array, Extents, Lanes, Pointers, each_position, run_steps, streamed_operands};
use super::stages::Runner;
use crate::exec::Machine;
use crate::exec::check::parameter;
use crate::read::formula::extremes_of;
use crate::tile::{Cursor, LaneLayout, Pointer, ScatteredAxis, SerialTile};
use crate::types::line::read_whole;
use crate::types::pipeline::{Slot, Unit, When};
use crate::types::program::{AxisId, AxisSet, MAX_NAMED_AXES, MAX_OPERANDS};
use crate::types::{Dtype, Error, Raw};
use arrayvec::ArrayVec;
use kernelsmith_common::limits::{DROPPED_PLACE, UNWHOLE_PLACE};

/// The fewest rows that repay the start of a tile.
const LEAST_ROWS: usize = 16;

/// The places along one axis.
struct Place {
    axis: AxisId,
    array: Array,
    len: usize,
}

impl Place {
    /// The places of the rows that start at some positions.
    fn rows(&self, at: &[(AxisId, usize)], rows: Option<AxisId>) -> PlaceRows {
        let Cursor { at, row, .. } = self.array.cursor(at, rows, None);
        PlaceRows { at, row, dtype: self.array.raw.dtype, len: self.len }
    }
}

/// The places along one axis of some rows of updates.
#[derive(Clone, Copy)]
struct PlaceRows {
    at: *mut u8,
    /// The bytes from one to the next.
    row: isize,
    dtype: Dtype,
    /// The length of their axis.
    len: usize,
}

impl PlaceRows {
    /// # Safety
    /// The row must be within the present ranges.
    #[inline]
    unsafe fn read(self, row: usize) -> i64 {
        // SAFETY: the array has the present ranges.
        unsafe { read_whole(self.dtype, self.at.wrapping_offset(row as isize * self.row)) }
    }

    /// The same as a position along its axis, unless the update is dropped.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    #[inline]
    unsafe fn position(self, row: usize) -> Option<usize> {
        // SAFETY: the contract is the same.
        usize::try_from(unsafe { self.read(row) }).ok().filter(|&position| position < self.len)
    }
}

/// The updates of one call of a scatter.
struct Updates<'a> {
    runner: &'a Runner<'a>,
    machine: &'static Machine,
    /// Those of the step's operands. The states have no stride along the axes of the places.
    arrays: &'a [Array],
    places: &'a [Place],
    scattered: &'a [ScatteredAxis],
    numbers: &'a [f64],
    lanes: Lanes,
    /// The axis that the rows of a tile run along, and their number.
    rows: (Option<AxisId>, usize),
}

impl Runner<'_> {
    fn place(&self, axis: AxisId, slot: Slot) -> Place {
        Place {
            axis,
            array: self.array(slot, When::Present, AxisSet(0)),
            len: self.binding.len(axis),
        }
    }

    #[inline(never)]
    pub(super) fn check_places(
        &self,
        slot: Slot,
        axis: AxisId,
        may_drop: bool,
    ) -> Result<(), Error> {
        let place = self.place(axis, slot);
        let is_inside = |low: i128, high: i128| low >= 0 && high < place.len as i128;
        let view = self.present_view(slot);
        // SAFETY: a call that is run has live operands, and an earlier stage has written a stored value.
        let extremes = || unsafe { extremes_of(self.call.cpu, &view) };
        if view.dtype.whole_range().is_some_and(|(low, high)| is_inside(low, high))
            || extremes().is_some_and(|(low, high)| is_inside(low as i128, high as i128))
        {
            return Ok(());
        }

        let mut outer = self.extents(place.array.axes);
        let (rows, len) = outer.pop().map_or((None, 1), |(axis, len)| (Some(axis), len));
        let is_bad = |&own: &i64| {
            !(is_inside(own.into(), own.into()) || may_drop && own == DROPPED_PLACE.into())
        };
        let mut bad = None;
        each_position(&outer, |at| {
            let rows = place.rows(at, rows);
            // SAFETY: these are the positions of the present ranges.
            let mut places = (0..len).map(|row| unsafe { rows.read(row) });
            bad = bad.or_else(|| places.find(is_bad));
        });
        let program = self.call.request.program;
        let name = &program.axes[axis].name;
        let error = match bad {
            None => return Ok(()),
            Some(bad) if bad == UNWHOLE_PLACE.into() => {
                error!(Position, "a place along axis `{}` is not a whole number that fits it", name)
            }
            Some(bad) => error!(
                Position,
                "axis `{}` has length {}, which does not fit a place of {}", name, place.len, bad
            ),
        };
        Err(error.of(&program.owner(axis).name))
    }

    #[inline(never)]
    pub(super) fn scatter(&self, list: &'static [AxisId], places: &[(AxisId, Slot)], unit: Unit) {
        let machine = self.call.machine.stages[unit.machine];
        let places: ArrayVec<_, MAX_NAMED_AXES> =
            places.iter().map(|&(axis, slot)| self.place(axis, slot)).collect();
        let picked = AxisSet(places.iter().fold(0, |set, place| set | 1 << place.axis.0));
        let mut arrays = ArrayVec::<_, MAX_OPERANDS>::new();
        for (operand, &(slot, _)) in unit.uses.iter().enumerate() {
            let whole = if is_state(machine, operand) { picked } else { AxisSet(0) };
            arrays.push(self.array(slot, When::Present, whole));
        }
        let scattered = places.iter().map(|place| ScatteredAxis {
            len: place.len,
            stride: arrays[0].stride(Some(place.axis)),
        });
        let scattered: ArrayVec<_, MAX_NAMED_AXES> = scattered.collect();
        for (_, state) in
            arrays.iter_mut().enumerate().filter(|&(operand, _)| is_state(machine, operand))
        {
            places.iter().for_each(|place| state.strides[place.axis.index()] = 0);
        }

        // The lanes are axes along which an update stays at one place.
        let moves_place =
            |axis: AxisId| places.iter().any(|place| place.array.stride(Some(axis)) != 0);
        let others = self.extents(arrays[0].axes & !picked.0);
        let mut outer: Extents =
            others.iter().copied().filter(|&(axis, _)| !moves_place(axis)).collect();
        let is_regular = arrays[0].raw.arrays().is_none() && arrays[0].raw.dtype.bits() >= 8;
        let mut lanes = if is_regular {
            Lanes::take(&mut outer, &arrays)
        } else {
            take_last_dimension(&mut outer, &arrays)
        };
        outer.extend(others.iter().copied().filter(|&(axis, _)| moves_place(axis)));
        let updates =
            self.binding.in_order(list).map(|axis| (axis, self.ranges[axis.index()].len()));
        outer.extend(updates.filter(|&(_, len)| len != 1));
        // Updates must keep their order only among those of one element. So an axis along which the places
        // are neighbours can be the rows, though it is not one of theirs.
        let is_better_row = |&(axis, len): &(AxisId, usize)| {
            others.contains(&(axis, len))
                && len >= LEAST_ROWS
                && places[0].array.stride(Some(axis)).abs() == 1
        };
        let row = outer
            .iter()
            .position(is_better_row)
            .or(outer.len().checked_sub(1))
            .map(|row| outer.remove(row));
        let rows = row.map_or((None, 1), |(axis, len)| (Some(axis), len));
        if rows.1 == 0 || lanes.len == 0 {
            return;
        }

        let states = &arrays[..machine.program.outputs()];
        if let [place] = &places[..]
            && is_regular
            && lanes.len == 1
            && (scattered[0].stride, place.array.stride(rows.0)) == (1, 1)
            && states.iter().all(|state| state.stride(rows.0) == 0)
        {
            lanes.layout = LaneLayout::Flat;
        }

        let numbers = self.numbers(machine);
        let updates = Updates {
            runner: self,
            machine,
            arrays: &arrays,
            places: &places,
            scattered: &scattered,
            numbers: &numbers,
            lanes,
            rows,
        };
        // SAFETY: these are the positions of the present ranges.
        each_position(&outer, |at| unsafe {
            if is_regular { updates.run(at) } else { updates.run_by_runs(at, unit.uses[0].0) }
        });
    }
}

/// Whether an operand of a step is a part of the state, as it is read or as it is written.
fn is_state(machine: &Machine, operand: usize) -> bool {
    operand < machine.program.outputs() || operand >= machine.program.inputs
}

/// Lanes that are one axis, so that they have one position along each other dimension of the state.
fn take_last_dimension(axes: &mut Extents, arrays: &[Array]) -> Lanes {
    let innermost =
        (0..axes.len()).min_by_key(|&i| arrays[0].stride(Some(axes[i].0)).unsigned_abs());
    Lanes::take(&mut innermost.map(|i| axes.remove(i)).into_iter().collect(), arrays)
}

impl Updates<'_> {
    /// # Safety
    /// `at` must be a position of the axes that are neither the rows nor the lanes, in the present ranges.
    unsafe fn run(&self, at: &[(AxisId, usize)]) {
        let mut pointers = Pointers::new();
        pointers.extend(
            streamed_operands(self.machine)
                .map(|operand| self.arrays[operand].pointer(at, self.rows.0, self.lanes.axis)),
        );
        pointers.extend(self.places.iter().map(|place| place.array.pointer(at, self.rows.0, None)));
        let tile =
            SerialTile { scattered: self.scattered, ..self.lanes.tile(self.rows.1, self.numbers) };
        // SAFETY: each array has the present ranges, and the function checks each place against its axis.
        unsafe { run_steps(self.machine, self.runner.call.cpu, &pointers, &tile) }
    }

    fn place_rows(&self, at: &[(AxisId, usize)]) -> ArrayVec<PlaceRows, MAX_NAMED_AXES> {
        self.places.iter().map(|place| place.rows(at, self.rows.0)).collect()
    }

    /// The elements from the start of the state to the place of an update, unless that is dropped.
    ///
    /// # Safety
    /// The row must be within the present ranges.
    #[inline]
    unsafe fn offset(&self, places: &[PlaceRows], row: usize) -> Option<isize> {
        let along = |(place, axis): (&PlaceRows, &ScatteredAxis)| {
            // SAFETY: the contract is the same.
            Some(unsafe { place.position(row) }? as isize * axis.stride)
        };
        places.iter().zip(self.scattered).map(along).sum()
    }

    /// Updates an output with several scales, or with 4-bit elements. Each call of the step takes lanes that
    /// share their scale, or else a copy of one element.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn run_by_runs(&self, at: &[(AxisId, usize)], Slot(output): Slot) {
        let places = self.place_rows(at);
        for row in 0..self.rows.1 {
            let mut position: Extents =
                at.iter().copied().chain(self.rows.0.map(|axis| (axis, row))).collect();
            // SAFETY: this is a row of the tile.
            let Some(offset) = (unsafe { self.offset(&places, row) }) else { continue };
            // SAFETY: as above.
            let place_along =
                |place: &Place| unsafe { place.rows(at, self.rows.0).position(row) }.unwrap_or(0);
            let mut lane = 0;
            while lane < self.lanes.len {
                position.retain(|&mut (axis, _)| Some(axis) != self.lanes.axis);
                position.extend(self.lanes.axis.map(|axis| (axis, lane)));
                let in_output =
                    |axis: AxisId| match self.places.iter().find(|place| place.axis == axis) {
                        Some(place) => place_along(place),
                        None => {
                            self.runner.ranges[axis.index()].start
                                + position.iter().find(|own| own.0 == axis).map_or(0, |own| own.1)
                        }
                    };
                let (state, shared) = self.with_own_parameters(output.into(), in_output);
                let len = shared.min(self.lanes.len - lane);
                // SAFETY: the lanes from there on are in the present ranges, at a place inside the state.
                lane += unsafe { self.run_one(&state, &position, offset, len) };
            }
        }
    }

    /// The state with the one scale that an element of the output has, and how many lanes from there share it.
    fn with_own_parameters(
        &self,
        output: usize,
        position_along: impl Fn(AxisId) -> usize,
    ) -> (Array, usize) {
        let (binding, mut state) = (self.runner.binding, self.arrays[0]);
        let Raw { layout, quant: Some(quant), .. } = &mut state.raw else {
            return (state, usize::MAX);
        };
        let Some(arrays) = quant.arrays else { return (state, usize::MAX) };
        let sharing = arrays.sharing(&layout.shape).expect("the call has been checked");
        let (mut number, mut shared) = (0, usize::MAX);
        for dimension in (0..layout.shape.len()).filter(|&own| sharing.layout.shape[own] > 1) {
            let axes = binding.axes_of(output, dimension);
            let index = axes
                .iter()
                .fold(0, |index, &axis| index * binding.len(axis) + position_along(axis));
            let block = if dimension == sharing.dimension { sharing.block } else { 1 };
            number += index / block * sharing.layout.strides[dimension] as usize;
            if self.lanes.axis.is_some_and(|lanes| axes.contains(&lanes)) {
                shared =
                    if axes.last().copied() == self.lanes.axis { block - index % block } else { 1 };
            }
        }
        // SAFETY: the call has been checked, and its parameters are alive.
        let read = |parameters| unsafe { parameter(self.runner.call.cpu, parameters, number) };
        quant.scale = f32::from_bits(read(arrays.scales) as u32);
        quant.zero = arrays.zeros.map_or(quant.zero, read);
        (state, shared)
    }

    /// Runs one update on up to `len` lanes, and says how many it took.
    ///
    /// # Safety
    /// So many lanes from `at` must be in the present ranges, and `offset` be that of a place.
    unsafe fn run_one(
        &self,
        state: &Array,
        at: &[(AxisId, usize)],
        offset: isize,
        len: usize,
    ) -> usize {
        let state = Array { offset: state.offset + offset, ..*state };
        let is_nibble = state.raw.dtype.bits() < 8;
        let len = if is_nibble { 1 } else { len };
        let (byte, shift) = (state.raw.address(state.offset_at(at)), 4 * (state.offset_at(at) & 1));
        // SAFETY: the element is in the output, whose 4-bit data is always initialized.
        let mut nibble = if is_nibble { (unsafe { byte.read() }) >> shift } else { 0 };
        let copy = Cursor::fixed(&raw mut nibble);
        let mut pointers = Pointers::new();
        pointers.extend(streamed_operands(self.machine).map(|operand| {
            let is_state = is_state(self.machine, operand);
            let array = if is_state { &state } else { &self.arrays[operand] };
            let pointer = array.pointer(at, None, self.lanes.axis);
            if is_state && is_nibble { Pointer { data: copy, ..pointer } } else { pointer }
        }));
        // The state's pointer is at the place already, so each place is given as 0.
        let origin = Pointer { data: Cursor::fixed(&0_i64), ..Pointer::UNUSED };
        pointers.extend(self.places.iter().map(|_| origin));
        let tile =
            SerialTile { cols: len, scattered: self.scattered, ..self.lanes.tile(1, self.numbers) };
        // SAFETY: the caller vouches for the lanes. No other thread has the byte's other half, since a call with
        // 4-bit operands is not cut.
        unsafe {
            run_steps(self.machine, self.runner.call.cpu, &pointers, &tile);
            if is_nibble {
                byte.write(byte.read() & !(15 << shift) | (nibble & 15) << shift);
            }
        }
        len
    }
}
