//! Turns axes into loops, and streams into arrays.
//!
//! Neighbouring axes merge when every array steps through them evenly, so a dense `[8, 3, 32, 32]`
//! tensor is one loop. A scale per channel makes it three. The output axes take the order in which the
//! first output lies in memory, and those of a list keep theirs, which is the order of sums.

use super::array::{Array, Picks};
use super::schedule::loop_of;
use super::{Request, Schedule, Tiling};
use crate::read::nest::{DimId, InlineList, Linear, Loop, LoopId, MAX_DIMS};
use crate::types::Error;
use crate::types::binding::AXES;
use crate::types::program::{AxisId, Frame, FrameId, ListId, Source};
use crate::types::scratch::Scratch;

impl<'a> Schedule<'a> {
    pub(super) fn make_loops<'m: 'a>(&mut self, memory: &mut Scratch<'m>) -> Result<(), Error> {
        self.make_numbers(memory);
        self.tilings = memory.array(self.request.program.frames.len(), Tiling::default());
        let (program, binding, axes, mut lens) =
            (self.request.program, self.binding, &mut self.axes, memory.list(MAX_DIMS));
        let mut dims_over = |members: &mut dyn Iterator<Item = AxisId>| {
            let mut dims = InlineList::default();
            for axis in members.filter(|&axis| binding.positions(axis).count != 1) {
                ensure!(
                    axes.len() < MAX_DIMS,
                    Unsupported,
                    "the call runs over more than {} axes",
                    MAX_DIMS
                );
                dims.push(DimId(axes.len() as u8));
                axes.push(axis);
                lens.push(binding.positions(axis).count);
            }
            Ok(dims)
        };
        let output_dims = dims_over(&mut binding.members(program.output_axes))?;
        let mut loops = memory.list(1 + program.lists.len() + output_dims.len());
        loops.push(Loop::over(InlineList::default(), &[]));
        for list in program.lists {
            loops.push(Loop {
                dims: dims_over(&mut binding.in_order(list.0))?,
                ..Loop::over(InlineList::default(), &[])
            });
        }
        (0..output_dims.len()).for_each(|_| _ = loops.push(Loop::over(InlineList::default(), &[])));
        (self.lens, self.loops) = (lens.finish(), loops.finish());
        self.make_arrays(output_dims, memory);

        for id in (0..program.lists.len() as u8).map(ListId).map(loop_of) {
            let dims = self.merged(self.loops[id].dims, &[]);
            self.loops[id] = Loop::over(dims, self.lens);
        }
        let output_dims = self.in_output_order(output_dims);
        for (id, &dim) in (1 + program.lists.len() as u8..)
            .map(LoopId)
            .zip(self.merged(output_dims, program.frames).iter())
        {
            self.loops[id] = Loop::over(InlineList::from_iter([dim]), self.lens);
            self.outline.output_loops.push(id);
        }
        match self.request.products {
            Some((products, _)) => (products.make)(self, memory.list(program.dots().count())),
            None => Ok(()),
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

    fn make_arrays<'m: 'a>(&mut self, output_dims: InlineList<DimId>, memory: &mut Scratch<'m>) {
        let (request @ Request { program, .. }, mut picked) = (self.request, 0);
        let (mut arrays, mut first_arrays, mut picks) = (
            memory.list(request.count_arrays()),
            memory.list(program.streams.len() + 1),
            memory.list(request.count_picks()),
        );
        let (mut count, mut dims, mut dims_of) = (*first_arrays.push(0_u16), [None; AXES], None);
        for (id, stream) in program.stream_ids().zip(program.streams) {
            if dims_of.replace(stream.frame) != Some(stream.frame) {
                let frame = &program.frames[stream.frame];
                let listed = frame
                    .context
                    .iter()
                    .chain(&frame.list)
                    .flat_map(|&list| self.loops[loop_of(list)].dims.iter());
                output_dims
                    .iter()
                    .chain(listed)
                    .for_each(|&dim| dims[self.axes[dim.index()].index()] = Some(dim));
            }
            for &kind in request.arrays_of(stream.source) {
                let array = arrays.push(Array::new(id, stream, kind));
                count += 1;
                match stream.source {
                    Source::Operand(access) => {
                        if let Some(picking) =
                            request.follow(self.binding, &dims, access, kind, &mut array.strides)
                        {
                            array.picks = Some(picked);
                            array.bounded = picking.bounded_dims();
                            array.bordered = picking.bordered_dims();
                            array.looked_up = picking.looked_up_dims();
                            let scope = request.scope(self.binding);
                            let otherwise =
                                access.otherwise.map(|own| scope.real((own.function)(&scope)));
                            picks.push(Picks { picking, otherwise });
                            picked += 1;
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
            first_arrays.push(count);
        }
        (self.arrays, self.first_arrays, self.picks) =
            (arrays.finish(), first_arrays.finish(), picks.finish());
    }

    fn is_picked(&self, dim: DimId) -> bool {
        self.picks.iter().any(|picks| picks.picking.dims().has(dim))
    }

    /// Sorts dims by the first output's strides, and turns round those along which it falls.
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
            sorted
                .insert(sorted.iter().take_while(|&&other| size(other) >= size(dim)).count(), dim);
        }
        sorted
    }

    /// Each of `frames` must have both of two dims that merge, or neither.
    fn merged(&mut self, mut dims: InlineList<DimId>, frames: &[Frame]) -> InlineList<DimId> {
        for place in (1..dims.len()).rev() {
            let (outer, inner) = (dims[place - 1], dims[place]);
            if self
                .arrays
                .iter()
                .all(|array| array.strides.continues(outer, inner, self.lens[inner.index()]))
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

    /// The loops that the results of a frame vary along: those over the outputs in order, then its context.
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

    /// Makes an output loop part of another, which arrays then need not step through evenly. It does
    /// nothing if a fold or a product has only one of them, and so would be repeated.
    pub(super) fn flatten(&mut self, outer: LoopId, inner: LoopId) -> bool {
        let mut frames = self.request.program.frames.iter().filter(|frame| frame.list.is_some());
        let is_possible = [outer, inner].iter().all(|id| self.outline.output_loops.contains(id))
            && frames.all(|frame| self.runs_along(frame, outer) == self.runs_along(frame, inner));
        if is_possible {
            let mut dims =
                core::mem::replace(&mut self.loops[outer], Loop::over(InlineList::default(), &[]))
                    .dims;
            dims = dims.iter().chain(&*self.loops[inner].dims).copied().collect();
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
