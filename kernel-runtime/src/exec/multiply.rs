//! Runs a product over a tile, a piece of its list at a time.

use super::runner::Runner;
use crate::dot::lanewise::Lanewise;
use crate::dot::{Factor, Microkernels, PANEL, Piece, Plane, microkernels};
use crate::plan::{Geometry, Multiplying, ProductPlanner};
use crate::words::Cpu;
use crate::words::program::StreamId;

/// All the code of products. A program links it only if it has a `dot`.
pub struct Multiplier {
    pub(super) microkernels: fn(Cpu) -> &'static Microkernels,
    pub(super) planner: ProductPlanner,
    run: fn(&mut Runner<'_>, usize, StreamId),
}

/// The only one.
pub static MULTIPLIER: Multiplier = Multiplier {
    microkernels,
    planner: ProductPlanner::NEW,
    run: |runner, i, result| runner.run_product(i, result),
};

/// [`MULTIPLIER`], where products can run.
#[cfg(target_endian = "little")]
#[doc(hidden)]
#[macro_export]
macro_rules! __multiplier {
    () => {
        &$crate::__private::MULTIPLIER
    };
}

#[cfg(target_endian = "big")]
#[doc(hidden)]
#[macro_export]
macro_rules! __multiplier {
    () => {
        ::core::compile_error!("`dot` is not supported on a big-endian target")
    };
}

impl Runner<'_> {
    /// Sums over the present piece of the list.
    #[inline]
    pub(super) fn multiply(&mut self, i: usize, result: StreamId) {
        (self.call.machine.multiplier.expect("a step is a product").run)(self, i, result);
    }

    fn run_product(&mut self, i: usize, result: StreamId) {
        let (step, geometry) =
            (&self.program.steps[i], self.plan.geometry(self.program.steps[i].frame));
        let (Some(Multiplying { number, sides, is_lanewise, .. }), Some(temp)) =
            (geometry.multiplying, self.program.temp_of(result))
        else {
            return;
        };
        let (product, summed) =
            (&self.plan.products[usize::from(number)], self.piece(geometry.list));
        if summed.len == 0 {
            return self.clear_results(step);
        }
        self.provide_whole_list(i);
        let most = |start| if is_lanewise { geometry.pieces[2] } else { product.piece_at(start) };
        self.each_piece(geometry.list, most, |runner| {
            step.needs.iter().for_each(|&temp| runner.provide(temp));
            let depth = runner.piece(geometry.list);
            let is_last = depth.start + depth.len == summed.start + summed.len;
            let destination = geometry
                .multiplying
                .and_then(|own| own.destination)
                .filter(|_| is_last)
                .map(|feed| runner.destination(feed.into(), geometry));
            if is_lanewise {
                let streams = [sides[0], sides[1], result];
                streams.into_iter().for_each(|stream| runner.point(stream, true));
                let ports = streams.map(|stream| &runner.ports[stream.index()]);
                // SAFETY: the ports have just been pointed at the piece, and have the dtypes that it reads.
                return unsafe {
                    product.run_lanewise(&Lanewise {
                        ports,
                        destination,
                        centered: product.centered(runner.scratch),
                        sliding: geometry.multiplying.map_or(1, |own| own.sliding.into()),
                        extent: runner.extent_of(geometry),
                        resumes: depth.start != summed.start,
                    })
                };
            }
            let mut held = runner.sides[usize::from(number)];
            let piece = Piece {
                left: runner.factor(sides[0]),
                right: runner.factor(sides[1]),
                rows: runner.piece(geometry.rows),
                cols: runner.piece(geometry.cols),
                depth,
                summed,
                destination,
                scratch: runner.scratch,
                results: runner.scratch.region(runner.plan.temps[temp.index()].region),
                first_result: runner.offset_in(temp) / 4,
            };
            product.run(&piece, &mut held);
            runner.sides[usize::from(number)] = held;
        });
    }

    /// Where the feed of an output has the rows and the panels of the present tile.
    fn destination(&self, i: usize, geometry: &Geometry) -> Plane {
        let (walk, at) = (&self.plan.feeds[i].walk, self.address_of(i, 0));
        let row = walk.step(self.plan.nest, geometry.rows).unwrap_or(0);
        Plane { at, deeper: walk.dtype.byte_of(row), further: walk.dtype.byte_of(PANEL as isize) }
    }

    #[inline(always)]
    fn factor(&self, stream: StreamId) -> Factor<'_> {
        let feeds = self.plan.feeds_of(stream);
        let (elements, picks) =
            (self.reader(feeds.start), self.plan.picks_of(&self.plan.feeds[feeds.start]));
        let array = |nth: usize| (nth < feeds.len()).then(|| self.reader(feeds.start + nth));
        let raw = self.program.streams[stream]
            .source
            .operand()
            .map(|operand| &self.call.request.operands[operand.index()]);
        Factor {
            otherwise: picks.and_then(|picks| picks.otherwise).map(|number| number as f32),
            ..Factor::new(elements, [array(1), array(2)], raw)
        }
    }
}
