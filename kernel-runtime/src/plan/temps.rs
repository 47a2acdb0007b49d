//! Lays out the temps. Each has room for the most that any later step asks of it at a time.

use super::feed::Feed;
use super::{Planner, Request};
use crate::dot::PANEL;
use crate::read::nest::{Few, LoopId, Nest};
use crate::simd::CHUNK;
use crate::words::order::RUN;
use crate::words::program::{Program, Source, Step, StepId, StepKind, Temp, TempId};
use crate::words::scratch::{Budget, Region};

/// How the temps of a step lie, counted in elements: either its results, or those with its list.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shelf {
    /// The loops that it has room for several positions of.
    pub(crate) edges: Few<Edge, 6>,
    /// The distance from one row of the densest loop to the next, and the room in all.
    pub(crate) width: usize,
    len: usize,
    /// The room before the first element.
    pub(crate) margin: usize,
    /// Whether any temp lies so.
    pub(crate) is_used: bool,
    /// Whether its one temp is kept in an output, which has room for all of it.
    pub(crate) is_in_output: bool,
    /// The shelf that has the memory which this shares, and the temp that its step reads from there.
    pub(crate) home: u8,
    pub(crate) replaces: Option<TempId>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Edge {
    pub(crate) id: LoopId,
    pub(crate) extent: u32,
    pub(crate) pitch: u32,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct TempPlace {
    pub(crate) region: Region,
    /// For a fold that may take several runs or pieces: the results of a tile's runs, and their totals.
    pub(crate) runs: Region,
    pub(crate) totals: Region,
}

impl Temp {
    #[inline]
    pub(crate) fn shelf(&self) -> usize {
        2 * self.step.index() + usize::from(self.has_list)
    }
}

impl Program {
    /// Whether a step runs once for each piece of the kept loops, before any output is written.
    #[inline]
    pub(crate) fn is_eager(&self, step: &Step) -> bool {
        let frame = &self.frames[step.frame];
        frame.context.is_empty()
            && !step.is_fallback
            && match step.kind {
                StepKind::Map => false,
                StepKind::Share => frame.list.is_none(),
                _ => true,
            }
    }
}

impl Shelf {
    #[inline]
    fn edge(&self, id: LoopId) -> Option<&Edge> {
        self.edges.iter().find(|edge| edge.id == id)
    }

    #[inline]
    pub(crate) fn extent(&self, id: LoopId) -> usize {
        if self.is_in_output {
            usize::MAX
        } else {
            self.edge(id).map_or(1, |edge| edge.extent as usize)
        }
    }

    #[inline]
    pub(crate) fn pitch(&self, id: LoopId) -> usize {
        self.edge(id).map_or(0, |edge| edge.pitch as usize)
    }
}

impl Planner<'_> {
    fn readers(&self, step: StepId) -> impl Iterator<Item = &'static Step> + Clone + use<> {
        let program = self.request.program;
        program.steps[step.index()..]
            .iter()
            .filter(move |reader| reader.reads().any(|temp| program.temps[temp].step == step))
    }

    /// Whether it would be computed again for another step, if it did not hold all of a list. That
    /// goes too for what a fold's terms can take the place of.
    pub(super) fn is_read_twice(&self, step: StepId) -> bool {
        let program = self.request.program;
        let keeps_terms = |step: &Step| {
            !step.folds().is_empty()
                && step.streams.iter().any(|&stream| program.streams[stream].is_written)
        };
        self.readers(step).count() > 1
            || keeps_terms(&program.steps[step])
            || self.readers(step).any(keeps_terms)
                && program.frames[program.steps[step].frame].is_product
    }

    /// The most positions of a loop that a step is asked for at a time.
    fn extent(&self, id: StepId, along: LoopId) -> usize {
        let (program, own) = (self.request.program, &self.loops[along]);
        let (step, is_kept) = (&program.steps[id], self.outline.kept.contains(&along));
        if is_kept && program.is_eager(step) {
            return own.piece;
        }
        if step.is_fallback {
            return self.geometry(step.frame).piece(along);
        }
        let readers =
            self.readers(id).chain(Some(step).filter(|step| {
                !step.folds().is_empty() && self.geometry(step.frame).list == along
            }));
        let most =
            readers.map(|reader| self.geometry(reader.frame).piece(along)).fold(1, usize::max);
        match is_kept {
            true => most.min(own.piece),
            false if self.is_read_twice(id) => most.max(own.piece).min(own.len),
            false => most.min(own.len),
        }
    }

    fn arrange_shelf(&self, number: usize) -> Option<Shelf> {
        let (id, has_list) = (StepId(number as u8 / 2), number % 2 == 1);
        let geometry = self.geometry(self.request.program.steps[id].frame);
        let product = geometry
            .multiplying
            .filter(|own| !own.is_lanewise)
            .map(|own| &self.products[usize::from(own.number)]);
        let margin =
            if product.is_some_and(|own| own.right.packing.is_some() && !own.right.is_direct) {
                PANEL
            } else {
                0
            };
        let mut shelf = Shelf {
            edges: Few::default(),
            len: 1,
            margin,
            home: number as u8,
            replaces: None,
            ..self.shelves[number]
        };
        let sides = [
            (geometry.cols, has_list || !geometry.is_along()),
            (geometry.taps, has_list),
            (geometry.rows, true),
        ];
        let sides = sides.into_iter().filter_map(|(id, is_held)| is_held.then_some(id));
        let others =
            geometry.loops.iter().rev().copied().filter(|id| !geometry.sides().contains(id));
        for (place, along) in sides.chain(others).enumerate() {
            let extent = if along == LoopId::UNIT { 1 } else { self.extent(id, along) };
            if extent > 1 {
                shelf.edges.try_push(Edge {
                    id: along,
                    extent: extent.try_into().ok()?,
                    pitch: shelf.len.try_into().ok()?,
                })?;
            }
            if place == 0 {
                shelf.width = extent.checked_next_multiple_of(CHUNK)? + 2 * margin;
            }
            shelf.len =
                if place == 0 { shelf.width } else { shelf.len.checked_mul(extent.max(1))? };
        }
        // Microkernels write whole tiles, and a batch of folds a whole vector.
        shelf.len = shelf.len.checked_add(
            margin + CHUNK + product.map_or(0, |own| own.spare_rows() * shelf.width),
        )?;
        Some(shelf)
    }

    /// The temp that a temp with a list can be written over, element by element, as it is read for the
    /// last time. Its step must take all of both at once, and need nothing that could disturb them.
    fn replaceable(&self, temp: &Temp) -> Option<TempId> {
        let (program, shelf) = (self.request.program, &self.shelves[temp.shelf()]);
        let (step, dtype) = (&program.steps[temp.step], |temp: &Temp| {
            temp.dtype.unwrap_or(self.request.working_type)
        });
        let geometry = self.geometry(step.frame);
        let mut lazy = step.needs.iter().filter(|&&need| {
            program.temps[need].has_list
                || !program.is_eager(&program.steps[program.temps[need].step])
        });
        let (&id, None) = (lazy.next().filter(|_| temp.has_list)?, lazy.next()) else {
            return None;
        };
        let (old, is_alone) = (&program.temps[id], |temp: &Temp| {
            program.temps.iter().filter(|other| other.shelf() == temp.shelf()).count() == 1
        });
        let is_one_tile = shelf.edges.iter().all(|edge| {
            edge.id == geometry.list || edge.extent as usize <= geometry.piece(edge.id)
        });
        let suits = is_one_tile
            && shelf.extent(geometry.list) >= self.len(geometry.list)
            && !shelf.is_in_output
            && *shelf.edges == *self.shelves[old.shelf()].edges
            && (shelf.margin, shelf.width)
                == (self.shelves[old.shelf()].margin, self.shelves[old.shelf()].width)
            && dtype(old) == dtype(temp)
            && is_alone(old)
            && is_alone(temp)
            && self.geometry(program.steps[old.step].frame).has(geometry.list)
            && program.steps[temp.step.index() + 1..]
                .iter()
                .all(|later| later.reads().all(|other| other != id));
        suits.then_some(id)
    }

    /// Lays out the temps for the present pieces, and points the walks of their feeds at them.
    pub(super) fn lay_out_temps(&mut self, budget: &mut Budget) -> Option<()> {
        let Request { program, working_type, .. } = self.request;
        for number in 0..self.shelves.len() {
            if self.shelves[number].is_used {
                self.shelves[number] = self.arrange_shelf(number)?;
            }
        }
        // A temp with a list may have a higher number than the temps of later steps.
        for step in 0..program.steps.len().min(self.shelves.len()) {
            for (number, temp) in
                program.temps.iter().enumerate().filter(|(_, temp)| temp.step.index() == step)
            {
                let (shelf, dtype) =
                    (&self.shelves[temp.shelf()], temp.dtype.unwrap_or(working_type));
                let mut place = TempPlace::default();
                if let Some(old) = self.replaceable(temp) {
                    place.region = self.temps[old.index()].region;
                    (self.shelves[temp.shelf()].home, self.shelves[temp.shelf()].replaces) =
                        (self.shelves[program.temps[old].shelf()].home, Some(old));
                } else if !shelf.is_in_output {
                    place.region = budget.take(dtype.bytes_for(shelf.len));
                }
                if let Some((results, runs)) = self.runs_of(temp) {
                    place.runs = budget.take(dtype.bytes_for(results.saturating_mul(runs)));
                    place.totals = budget.take_array::<[f64; 2]>(results);
                }
                self.temps[number] = place;
            }
        }
        let nest = Nest { lens: self.lens, axes: &self.axes, loops: self.loops };
        for feed in self.feeds.iter_mut() {
            let (Source::Temp(temp), geometry) =
                (feed.source, &self.geometries[feed.stream.frame.index()])
            else {
                continue;
            };
            let (temp, frame) = (&program.temps[temp], &program.frames[feed.stream.frame]);
            feed.walk.strides[..nest.lens.len()].fill(0);
            for &Edge { id, pitch, .. } in self.shelves[temp.shelf()].edges.iter() {
                nest.loops[id].dims.iter().rev().fold(pitch as isize, |pitch, dim| {
                    feed.walk.strides[dim.index()] = pitch;
                    pitch.wrapping_mul(nest.lens[dim.index()] as isize)
                });
            }
            let from = &program.frames[program.steps[temp.step].frame];
            let has_list = frame.list.is_some_and(|list| {
                from.context.contains(&list) || temp.has_list && from.list == Some(list)
            });
            if geometry.has_ports() {
                feed.classify(nest, geometry, geometry.is_along() && !has_list, false);
            }
        }
        Some(())
    }

    pub(super) fn is_straight(&self) -> bool {
        let program = self.request.program;
        let takes_piece = |step: &Step| {
            let geometry = self.geometry(step.frame);
            // A product cuts its list into pieces of its own, which a temp with that list must follow.
            let most = match geometry.multiplying {
                Some(_) if step.reads().any(|temp| program.temps[temp].has_list) => 0,
                Some(_) => usize::MAX,
                None => geometry.piece(geometry.list),
            };
            (matches!(step.kind, StepKind::Map) || program.is_eager(step))
                && step.only.is_none()
                && (1..=most).contains(&self.len(geometry.list))
                && geometry.loops.iter().all(|&id| self.loops[id].piece <= geometry.piece(id))
        };
        let holds_piece = |temp: &Temp| {
            let (shelf, list) =
                (&self.shelves[temp.shelf()], self.geometry(program.steps[temp.step].frame).list);
            shelf.replaces.is_none()
                && !shelf.is_in_output
                && (!temp.has_list || shelf.extent(list) >= self.len(list))
        };
        program.steps.iter().all(takes_piece) && program.temps.iter().all(holds_piece)
    }

    /// The results of a fold's tile and the runs of each, if they cannot always go straight to the temp.
    fn runs_of(&self, temp: &Temp) -> Option<(usize, usize)> {
        let step = Some(&self.request.program.steps[temp.step])
            .filter(|step| !temp.has_list && !step.folds().is_empty())?;
        let (geometry, terms) = (self.geometry(step.frame), &self.shelves[temp.shelf() + 1]);
        let (piece, len) = (geometry.piece(geometry.list), self.len(geometry.list));
        let is_direct = step.only.is_none()
            && step.takes_at_once(len, piece)
            && (!terms.is_used || terms.extent(geometry.list) >= len);
        let [rows, cols, _] = geometry.pieces;
        let results = if geometry.is_along() {
            rows.next_multiple_of(CHUNK)
        } else {
            rows.saturating_mul(cols.next_multiple_of(CHUNK))
        };
        (!is_direct).then_some((results, piece.div_ceil(RUN)))
    }

    /// A row that is too long for scratch would be computed twice, unless an output can hold it.
    pub(super) fn keep_temp_in_output(&mut self) -> Option<()> {
        let Request { program, operands, working_type, .. } = self.request;
        let mut temps = (0..).map(TempId).zip(program.temps).filter(|(_, temp)| temp.has_list);
        let ((id, temp), None) = (temps.next()?, temps.next()) else { return None };
        let (step, is_own) = (
            &program.steps[temp.step],
            |feed: &Feed| matches!(feed.stream.source, Source::Temp(own) if own == id),
        );
        let suits = |feed: &&Feed| {
            feed.is_output()
                && !feed.is_staged
                && feed.stream.frame == step.frame
                && feed.walk.dtype == working_type
        };
        let is_safe = operands.iter().all(|raw| !raw.may_alias)
            && program.frames.len() <= 2
            && step.only.is_none()
            && self.feeds.iter().all(|feed| !is_own(feed) || feed.stream.frame == step.frame);
        let output = *self.feeds.iter().find(suits).filter(|_| is_safe)?;
        self.feeds
            .iter_mut()
            .filter(|feed| is_own(feed))
            .for_each(|feed| *feed = Feed { id: feed.id, stream: feed.stream, ..output });
        self.shelves[temp.shelf()].is_in_output = true;
        Some(())
    }
}

impl Step {
    /// Whether a tile function gives the results of a fold over the first `len` positions of its list.
    #[inline]
    pub(crate) fn takes_at_once(&self, len: usize, piece: usize) -> bool {
        (1..=piece).contains(&len)
            && (len <= RUN
                || self
                    .folds()
                    .iter()
                    .all(|fold| fold.kind != crate::words::program::Reduction::Sum))
    }
}
