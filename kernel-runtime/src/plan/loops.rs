//! Makes the loops of a call from its axes, and the arrays from its streams.
//!
//! Neighbouring axes merge when every array steps through them evenly, so a dense `[8, 3, 32, 32]`
//! tensor is one loop. A scale per channel makes it three. The output axes take the order in which
//! the first output lies in memory, and those of a list keep theirs, which is the order of sums.

use super::array::{Array, Picks, element_for};
use super::positions::Dims;
use super::schedule::loop_of;
use super::{Request, Schedule, Tiling};
use crate::read::nest::{DimId, InlineList, Linear, Loop, LoopId, MAX_DIMS};
use crate::types::Error;
use crate::types::binding::AXES;
use crate::types::program::{Access, AxisId, Frame, FrameId, ListId, Source};
use crate::types::scratch::{Scratch, Stack};

/// A loop with no dims, and so one position.
fn unit_loop() -> Loop {
    Loop::over(InlineList::default(), &[])
}

impl<'a> Schedule<'a> {
    /// Makes the dims, the loops, the arrays and the products of the schedule, in `memory`.
    pub(super) fn make_loops<'m: 'a>(&mut self, memory: &mut Scratch<'m>) -> Result<(), Error> {
        let program = self.request.program;
        self.make_numbers(memory);
        self.tilings = memory.array(program.frames.len(), Tiling::default());
        let output_dims = self.make_dims(memory)?;
        self.make_arrays(output_dims, memory);
        self.merge_list_loops();
        self.make_output_loops(output_dims);
        self.make_tables(memory);
        match self.request.products {
            Some((planner, _)) => (planner.make)(self, memory.list(program.dots().count())),
            None => Ok(()),
        }
    }

    /// Makes dims for the output axes and for the axes of each list, and gives the former.
    ///
    /// Each list gets its loop. The output loops are only reserved, since their order and their
    /// merging depend on the arrays.
    fn make_dims<'m: 'a>(&mut self, memory: &mut Scratch<'m>) -> Result<InlineList<DimId>, Error> {
        let program = self.request.program;
        let binding = self.binding;
        let mut lens = memory.list(MAX_DIMS);
        let output_dims = self.add_dims(&mut binding.members(program.output_axes), &mut lens)?;
        let mut loops = memory.list(1 + program.lists.len() + output_dims.len());
        loops.push(unit_loop());
        for list in program.lists {
            let dims = self.add_dims(&mut binding.in_order(list.0), &mut lens)?;
            loops.push(Loop { dims, ..unit_loop() });
        }
        for _ in 0..output_dims.len() {
            loops.push(unit_loop());
        }
        self.lens = lens.finish();
        self.loops = loops.finish();
        Ok(output_dims)
    }

    /// Adds a dim for each of some axes, but for those with just one position.
    fn add_dims(
        &mut self,
        axes: &mut dyn Iterator<Item = AxisId>,
        lens: &mut Stack<'_, usize>,
    ) -> Result<InlineList<DimId>, Error> {
        let binding = self.binding;
        let mut dims = InlineList::default();
        for axis in axes.filter(|&axis| binding.positions(axis).count != 1) {
            ensure!(
                self.axes.len() < MAX_DIMS,
                Unsupported,
                "the call runs over more than {} axes",
                MAX_DIMS
            );
            dims.push(DimId(self.axes.len() as u8));
            self.axes.push(axis);
            lens.push(binding.positions(axis).count);
        }
        Ok(dims)
    }

    /// Merges the dims within each list's loop, and so gives that loop its length.
    fn merge_list_loops(&mut self) {
        for id in (0..self.request.program.lists.len() as u8).map(ListId).map(loop_of) {
            let dims = self.merged(self.loops[id].dims, &[]);
            self.loops[id] = Loop::over(dims, self.lens);
        }
    }

    /// Sorts and merges the dims of the output axes, and makes a loop of each that is left.
    fn make_output_loops(&mut self, output_dims: InlineList<DimId>) {
        let program = self.request.program;
        let sorted = self.in_output_order(output_dims);
        let merged = self.merged(sorted, program.frames);
        let ids = (1 + program.lists.len() as u8..).map(LoopId);
        for (id, &dim) in ids.zip(merged.iter()) {
            self.loops[id] = Loop::over(InlineList::from_iter([dim]), self.lens);
            self.outline.output_loops.push(id);
        }
    }

    /// The numbers that tile functions get: the attributes, and the lengths that the body measures.
    fn make_numbers<'m: 'a>(&mut self, memory: &mut Scratch<'m>) {
        let Request { program, attributes, .. } = self.request;
        let lengths = program.measured.iter().map(|&axis| self.binding.volume_of(&[axis]) as f64);
        let mut numbers = memory.list(attributes.len() + program.measured.len());
        attributes.iter().copied().chain(lengths).for_each(|number| _ = numbers.push(number));
        self.numbers = numbers.finish();
    }

    /// Makes the arrays of each stream, with their strides along the dims.
    fn make_arrays<'m: 'a>(&mut self, output_dims: InlineList<DimId>, memory: &mut Scratch<'m>) {
        let request = self.request;
        let program = request.program;
        let mut arrays = memory.list(request.count_arrays());
        let mut first_arrays = memory.list(program.streams.len() + 1);
        let mut picks = memory.list(request.count_picks());
        first_arrays.push(0_u16);
        let mut next_picks = 0_u16;

        let mut dims: Dims = [None; AXES];
        let mut frame_of_dims = None;
        for (id, stream) in program.stream_ids().zip(program.streams) {
            if frame_of_dims != Some(stream.frame) {
                self.assign_dims(&program.frames[stream.frame], &output_dims, &mut dims);
                frame_of_dims = Some(stream.frame);
            }
            for &kind in request.arrays_of(stream.source) {
                let array = arrays.push(Array::new(id, stream, kind));
                match stream.source {
                    Source::Operand(access) => {
                        if let Some(resolved) = self.resolve_array(array, access, &dims) {
                            array.picks = Some(next_picks);
                            picks.push(resolved);
                            next_picks += 1;
                        }
                    }
                    Source::Index(axis) => {
                        let position =
                            Linear::along(dims[axis.index()], self.binding.positions(axis));
                        array.strides.follow(&position, 1, 1);
                    }
                    Source::Intermediate(intermediate) => {
                        array.strides.dtype = request.dtype_of(intermediate)
                    }
                }
            }
            first_arrays.push(arrays.len() as u16);
        }
        self.arrays = arrays.finish();
        self.first_arrays = first_arrays.finish();
        self.picks = picks.finish();
    }

    /// Notes the dim that each axis has in a frame. An axis that is in several lists has a dim in
    /// each, and the innermost of the frame's lists wins.
    fn assign_dims(&self, frame: &Frame, output_dims: &[DimId], dims: &mut Dims) {
        let lists = frame.context.iter().chain(&frame.list);
        let list_dims = lists.flat_map(|&list| self.loops[loop_of(list)].dims.iter());
        for &dim in output_dims.iter().chain(list_dims) {
            dims[self.axes[dim.index()].index()] = Some(dim);
        }
    }

    /// Sets the strides of an access's array, and gives its bounds and lookups if it needs any.
    fn resolve_array(&self, array: &mut Array, access: Access, dims: &Dims) -> Option<Picks> {
        let picking = self.request.resolve_access(
            self.binding,
            dims,
            access,
            array.kind,
            &mut array.strides,
        )?;
        array.bounded = picking.bounded_dims();
        array.bordered = picking.bordered_dims();
        array.looked_up = picking.looked_up_dims();
        let scope = self.request.scope(self.binding);
        let otherwise = access.otherwise.map(|formula| scope.real((formula.function)(&scope)));
        let raw = self.request.operand_of(array).filter(|_| array.is_data());
        let outside = raw.zip(otherwise).and_then(|(raw, number)| element_for(raw, number));
        Some(Picks { picking, otherwise, outside })
    }

    /// Whether some bound or lookup depends on a dim, which must then keep its indices as they are.
    #[inline(never)]
    fn is_picked(&self, dim: DimId) -> bool {
        self.picks.iter().any(|picks| picks.picking.dims().has(dim))
    }

    /// Sorts dims by the first output's strides, the largest first. A dim with a negative stride is
    /// reversed in every array if it can be, so that the output is written forwards.
    fn in_output_order(&mut self, dims: InlineList<DimId>) -> InlineList<DimId> {
        let output = self.arrays.iter().position(Array::is_output).unwrap_or(0);
        let mut sorted = InlineList::default();
        for &dim in dims.iter() {
            if self.arrays[output].strides.stride(dim) < 0
                && !self.is_picked(dim)
                && self.arrays.iter().all(|array| array.strides.block_on(dim).is_none())
            {
                for Array { strides, .. } in self.arrays.iter_mut() {
                    strides.offset += strides.reach(dim, self.lens[dim.index()] - 1);
                    strides.by_dim[dim.index()] = -strides.stride(dim);
                }
            }
            let size = |dim: DimId| self.arrays[output].strides.stride(dim).unsigned_abs();
            let larger = sorted.iter().take_while(|&&other| size(other) >= size(dim)).count();
            sorted.insert(larger, dim);
        }
        sorted
    }

    /// Merges each two neighbouring dims that every array steps through evenly, and gives the dims
    /// that are left. Each of `frames` must have both of the two, or neither.
    fn merged(&mut self, mut dims: InlineList<DimId>, frames: &[Frame]) -> InlineList<DimId> {
        for place in (1..dims.len()).rev() {
            let outer = dims[place - 1];
            let inner = dims[place];
            let inner_len = self.lens[inner.index()];
            if self.arrays.iter().all(|array| array.strides.continues(outer, inner, inner_len))
                && frames.iter().all(|frame| self.is_in(frame, outer) == self.is_in(frame, inner))
                && !self.is_picked(outer)
                && !self.is_picked(inner)
            {
                self.lens[inner.index()] *= core::mem::replace(&mut self.lens[outer.index()], 1);
                dims.remove(place - 1);
            }
        }
        dims
    }

    fn is_in(&self, frame: &Frame, dim: DimId) -> bool {
        frame.output_axes.has(self.axes[dim.index()])
    }

    fn runs_along(&self, frame: &Frame, id: LoopId) -> bool {
        self.loops[id].dims.iter().any(|&dim| self.is_in(frame, dim))
    }

    /// The loops that the results of a frame vary along: those over the outputs in order, then its
    /// context.
    pub(super) fn loops_of(&self, frame: FrameId) -> InlineList<LoopId> {
        let frame = &self.request.program.frames[frame];
        let context = frame.context.iter().copied().map(loop_of).filter(|&id| self.len(id) > 1);
        self.outline
            .output_loops
            .iter()
            .copied()
            .filter(|&id| self.runs_along(frame, id))
            .chain(context)
            .collect()
    }

    /// Makes one output loop part of another, and says whether it did. Unlike in a merge, arrays
    /// need not step evenly through the result.
    ///
    /// It refuses if a reduction or a product has only one of the two loops, since that step would
    /// then be repeated along the other.
    pub(super) fn flatten(&mut self, outer: LoopId, inner: LoopId) -> bool {
        let mut frames = self.request.program.frames.iter().filter(|frame| frame.list.is_some());
        let is_possible = [outer, inner].iter().all(|id| self.outline.output_loops.contains(id))
            && frames.all(|frame| self.runs_along(frame, outer) == self.runs_along(frame, inner));
        if is_possible {
            let outer_dims = core::mem::replace(&mut self.loops[outer], unit_loop()).dims;
            let dims = outer_dims.iter().chain(&*self.loops[inner].dims).copied().collect();
            self.loops[inner] = Loop::over(dims, self.lens);
            self.outline.output_loops.take_out(outer);
            for Tiling { loops, .. } in self.tilings.iter_mut() {
                if loops.take_out(outer) && !loops.contains(&inner) {
                    loops.push(inner);
                }
            }
        }
        is_possible
    }
}
