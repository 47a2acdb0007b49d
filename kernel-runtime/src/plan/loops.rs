//! Turns axes into loops, and streams into walks.
//!
//! Neighbouring axes merge when every walk steps through them evenly, so a dense `[8, 3, 32, 32]`
//! tensor is one loop. A scale per channel makes it three. The kept axes take the order in which the
//! first output lies in memory, and those of a list keep theirs, which is the order of sums.

use super::bind::{AXES, Binding};
use super::feed::Feed;
use super::{Planner, Request, loop_of};
use crate::dot::packing::column_numbers;
use crate::read::nest::{Along, DimId, Few, Loop, LoopId, MAX_DIMS, Walk};
use crate::words::program::{AxisId, Source};
use crate::words::scratch::Scratch;
use crate::words::{Dtype, Error};

impl<'a> Planner<'a, '_> {
    pub(super) fn make_loops(
        &mut self,
        binding: &Binding,
        memory: &mut Scratch<'a>,
    ) -> Result<(), Error> {
        let program = self.request.program;
        let (mut lens, mut axes) = (memory.list(MAX_DIMS), Few::<AxisId>::default());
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
        let mut kept = dims_over(&mut binding.members(program.kept))?;
        let mut loops = memory.list(1 + program.lists.len() + kept.len());
        loops.push(Loop::over(Few::default(), &[]));
        for list in program.lists {
            loops.push(Loop { dims: dims_over(&mut binding.in_order(list.0))?, len: 0, piece: 1 });
        }
        (0..kept.len()).for_each(|_| _ = loops.push(Loop::over(Few::default(), &[])));
        (self.lens, self.loops) = (lens.finish(), loops.finish());
        self.make_feeds(binding, &axes, kept, memory);

        for id in
            (0..program.lists.len() as u8).map(|list| loop_of(crate::words::program::ListId(list)))
        {
            let dims = self.merged(self.loops[id].dims);
            self.loops[id] = Loop::over(dims, self.lens);
        }
        kept = self.in_output_order(kept);
        for (id, &dim) in
            (1 + program.lists.len() as u8..).map(LoopId).zip(self.merged(kept).iter())
        {
            self.loops[id].dims.push(dim);
            self.loops[id].len = self.lens[dim.index()];
            self.outline.kept.push(id);
        }
        Ok(())
    }

    /// `axes` has the axis of each dim.
    fn make_feeds(
        &mut self,
        binding: &Binding,
        axes: &[AxisId],
        kept: Few<DimId>,
        memory: &mut Scratch<'a>,
    ) {
        let Request { program, operands, .. } = self.request;
        let (mut feeds, mut first_feeds) =
            (memory.list(self.request.count_feeds()), memory.list(program.streams.len() + 1));
        let mut count = *first_feeds.push(0_u16);
        for (id, stream) in program.stream_ids().zip(program.streams) {
            let (list, mut dim_of) =
                (program.frames[stream.frame].list().map_or(LoopId::UNIT, loop_of), [None; AXES]);
            kept.iter()
                .chain(self.loops[list].dims.iter())
                .for_each(|&dim| dim_of[axes[dim.index()].index()] = Some(dim));
            for &array in self.request.arrays_of(stream.source) {
                let walk =
                    &mut feeds.push(Feed::new(id, stream, array, Walk::still(Dtype::I32))).walk;
                count += 1;
                match stream.source {
                    Source::Operand(access) => {
                        let raw = &operands[access.operand.index()];
                        let along = |dimension: usize| {
                            let axis = binding.axes[access.operand.index()][dimension];
                            let pick = access.picks.iter().find(|pick| pick.axis == axis);
                            let (offset, slope) =
                                pick.map_or((0, 1), |pick| (pick.offset, pick.slope));
                            Along { offset, slope, dim: dim_of[axis.index()] }
                        };
                        match raw.packed {
                            Some(summed) => walk.lay_out(
                                &column_numbers(&raw.layout.shape, summed.into()),
                                (raw.dtype, 0, 1),
                                None,
                                along,
                            ),
                            None => walk.follow(raw, array, along),
                        }
                    }
                    Source::Index(axis) => dim_of[axis.index()]
                        .into_iter()
                        .for_each(|dim| walk.strides[dim.index()] = 1),
                    Source::Temp(temp) => {
                        walk.dtype = program.temps[temp].dtype.unwrap_or(self.request.working_type)
                    }
                }
            }
            first_feeds.push(count);
        }
        (self.feeds, self.first_feeds) = (feeds.finish(), first_feeds.finish());
    }

    /// Sorts dims by the first output's strides, and turns round those along which it falls.
    fn in_output_order(&mut self, dims: Few<DimId>) -> Few<DimId> {
        let output = self.feeds.iter().position(Feed::is_output).unwrap_or(0);
        let mut sorted = Few::default();
        for &dim in dims.iter() {
            if self.feeds[output].walk.stride(dim) < 0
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

    fn merged(&mut self, mut dims: Few<DimId>) -> Few<DimId> {
        for place in (1..dims.len()).rev() {
            let (outer, inner) = (dims[place - 1], dims[place]);
            if self
                .feeds
                .iter()
                .all(|feed| feed.walk.continues(outer, inner, self.lens[inner.index()]))
            {
                self.lens[inner.index()] *= core::mem::replace(&mut self.lens[outer.index()], 1);
                dims.remove(place - 1);
            }
        }
        dims
    }

    /// Moves a kept loop to be the innermost.
    pub(super) fn make_innermost(&mut self, id: LoopId) {
        if let Some(place) = self.outline.kept.iter().position(|&other| other == id) {
            self.outline.kept.remove(place);
            self.outline.kept.push(id);
        }
    }

    /// Makes the two innermost kept loops one, which walks need not step through evenly.
    pub(super) fn flatten_innermost(&mut self) {
        let kept = &mut self.outline.kept;
        let (outer, inner) = (kept.remove(kept.len() - 2), kept[kept.len() - 1]);
        let mut dims =
            core::mem::replace(&mut self.loops[outer], Loop::over(Few::default(), &[])).dims;
        self.loops[inner].dims.iter().for_each(|&dim| dims.push(dim));
        self.loops[inner] = Loop::over(dims, self.lens);
    }
}
