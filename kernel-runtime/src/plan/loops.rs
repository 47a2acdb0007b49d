//! Turns axes into loops, and streams into walks.
//!
//! Neighbouring axes merge when every walk steps through them evenly, so a dense `[8, 3, 32, 32]`
//! tensor is one loop. A scale per channel makes it three. The kept axes take the order in which the
//! first output lies in memory, and those of a list keep theirs, which is the order of sums.

use super::feed::{Feed, Picks};
use super::{Geometry, Planner, Request, loop_of};
use crate::read::nest::{DimId, Few, Loop, LoopId, MAX_DIMS};
use crate::words::Error;
use crate::words::binding::AXES;
use crate::words::program::{AxisId, Frame, FrameId, ListId, Source};
use crate::words::scratch::Scratch;

impl<'a> Planner<'a> {
    pub(super) fn make_loops<'m: 'a>(&mut self, memory: &mut Scratch<'m>) -> Result<(), Error> {
        let (program, binding, axes, mut lens) =
            (self.request.program, self.binding, &mut self.axes, memory.list(MAX_DIMS));
        let mut dims_over = |members: &mut dyn Iterator<Item = AxisId>| {
            let mut dims = Few::default();
            for axis in members.filter(|&axis| binding.len(axis) != 1) {
                ensure!(
                    axes.len() < MAX_DIMS,
                    Unsupported,
                    "the call runs over more than {} axes",
                    MAX_DIMS
                );
                dims.push(DimId(axes.len() as u8));
                axes.push(axis);
                lens.push(binding.len(axis));
            }
            Ok(dims)
        };
        let kept = dims_over(&mut binding.members(program.kept))?;
        let mut loops = memory.list(1 + program.lists.len() + kept.len());
        loops.push(Loop::over(Few::default(), &[]));
        for list in program.lists {
            loops.push(Loop { dims: dims_over(&mut binding.in_order(list.0))?, len: 0, piece: 1 });
        }
        (0..kept.len()).for_each(|_| _ = loops.push(Loop::over(Few::default(), &[])));
        (self.lens, self.loops) = (lens.finish(), loops.finish());
        self.make_feeds(kept, memory);

        for id in (0..program.lists.len() as u8).map(ListId).map(loop_of) {
            let dims = self.merged(self.loops[id].dims, &[]);
            self.loops[id] = Loop::over(dims, self.lens);
        }
        let kept = self.in_output_order(kept);
        for (id, &dim) in (1 + program.lists.len() as u8..)
            .map(LoopId)
            .zip(self.merged(kept, program.frames).iter())
        {
            self.loops[id].dims.push(dim);
            self.loops[id].len = self.lens[dim.index()];
            self.outline.kept.push(id);
        }
        Ok(())
    }

    fn make_feeds<'m: 'a>(&mut self, kept: Few<DimId>, memory: &mut Scratch<'m>) {
        let (request @ Request { program, .. }, mut picked) = (self.request, 0);
        let (mut feeds, mut first_feeds, mut picks) = (
            memory.list(request.count_feeds()),
            memory.list(program.streams.len() + 1),
            memory.list(request.count_picks()),
        );
        let (mut count, mut dims, mut dims_of) = (*first_feeds.push(0_u16), [None; AXES], None);
        for (id, stream) in program.stream_ids().zip(program.streams) {
            if dims_of.replace(stream.frame) != Some(stream.frame) {
                let frame = &program.frames[stream.frame];
                let listed = frame
                    .context
                    .iter()
                    .chain(&frame.list)
                    .flat_map(|&list| self.loops[loop_of(list)].dims.iter());
                kept.iter()
                    .chain(listed)
                    .for_each(|&dim| dims[self.axes[dim.index()].index()] = Some(dim));
            }
            for &array in request.arrays_of(stream.source) {
                let feed = feeds.push(Feed::new(id, stream, array));
                count += 1;
                match stream.source {
                    Source::Operand(access) => {
                        if let Some(picking) =
                            request.follow(self.binding, &dims, access, array, &mut feed.walk)
                        {
                            (feed.picks, feed.bounded, feed.looked_up) =
                                (Some(picked), picking.bounded_dims(), picking.looked_up_dims());
                            picks.push(Picks::new(picking, &request.scope(self.binding)));
                            picked += 1;
                        }
                    }
                    Source::Index(axis) => dims[axis.index()]
                        .into_iter()
                        .for_each(|dim| feed.walk.step_along(dim, 1, 1)),
                    Source::Temp(temp) => {
                        feed.walk.dtype = program.temps[temp].dtype.unwrap_or(request.working_type)
                    }
                }
            }
            first_feeds.push(count);
        }
        (self.feeds, self.first_feeds, self.picks) =
            (feeds.finish(), first_feeds.finish(), picks.finish());
    }

    fn is_picked(&self, dim: DimId) -> bool {
        self.picks.iter().any(|picks| picks.picking.dims().has(dim))
    }

    /// Sorts dims by the first output's strides, and turns round those along which it falls.
    fn in_output_order(&mut self, dims: Few<DimId>) -> Few<DimId> {
        let output = self.feeds.iter().position(Feed::is_output).unwrap_or(0);
        let mut sorted = Few::default();
        for &dim in dims.iter() {
            if self.feeds[output].walk.stride(dim) < 0
                && !self.is_picked(dim)
                && self.feeds.iter().all(|feed| feed.walk.block_on(dim).is_none())
            {
                for Feed { walk, .. } in self.feeds.iter_mut() {
                    walk.offset += walk.reach(dim, self.lens[dim.index()] - 1);
                    walk.strides[dim.index()] = -walk.stride(dim);
                }
            }
            let size = |dim: DimId| self.feeds[output].walk.stride(dim).unsigned_abs();
            sorted
                .insert(sorted.iter().take_while(|&&other| size(other) >= size(dim)).count(), dim);
        }
        sorted
    }

    /// Each of `frames` must have both of two dims that merge, or neither.
    fn merged(&mut self, mut dims: Few<DimId>, frames: &[Frame]) -> Few<DimId> {
        for place in (1..dims.len()).rev() {
            let (outer, inner) = (dims[place - 1], dims[place]);
            if self
                .feeds
                .iter()
                .all(|feed| feed.walk.continues(outer, inner, self.lens[inner.index()]))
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

    fn is_in(&self, frame: &Frame, kept: DimId) -> bool {
        frame.kept.has(self.axes[kept.index()])
    }

    fn runs_along(&self, frame: &Frame, kept: LoopId) -> bool {
        self.loops[kept].dims.iter().any(|&dim| self.is_in(frame, dim))
    }

    /// The loops that the results of a frame vary along: the kept ones in order, then its context.
    pub(super) fn loops_of(&self, frame: FrameId) -> Few<LoopId> {
        let frame = &self.request.program.frames[frame];
        let context = frame.context.iter().copied().map(loop_of).filter(|&id| self.len(id) > 1);
        self.outline
            .kept
            .iter()
            .copied()
            .filter(|&id| self.runs_along(frame, id))
            .chain(context)
            .collect()
    }

    /// Makes a kept loop part of another, which walks then need not step through evenly. It does
    /// nothing if a fold or a product has only one of them, and so would be repeated.
    pub(super) fn flatten(&mut self, outer: LoopId, inner: LoopId) -> bool {
        let mut frames = self.request.program.frames.iter().filter(|frame| frame.list.is_some());
        let is_possible = [outer, inner].iter().all(|id| self.outline.kept.contains(id))
            && frames.all(|frame| self.runs_along(frame, outer) == self.runs_along(frame, inner));
        if is_possible {
            let mut dims =
                core::mem::replace(&mut self.loops[outer], Loop::over(Few::default(), &[])).dims;
            self.loops[inner].dims.iter().for_each(|&dim| dims.push(dim));
            self.loops[inner] = Loop::over(dims, self.lens);
            self.outline.kept.take_out(outer);
            for Geometry { loops, .. } in self.geometries.iter_mut() {
                if loops.take_out(outer) && !loops.contains(&inner) {
                    loops.push(inner);
                }
            }
        }
        is_possible
    }
}
