//! Decides how a call runs, from shapes and strides alone. Nothing here can touch an element.
//!
//! [`bind`] matches shapes to a signature, and [`check`] refuses what cannot run. [`loops`] and
//! [`positions`] turn axes into loops and operands into walks. [`tiles`] and [`product`] choose the
//! loops of each frame's tiles, and [`pieces`] their size. [`feed`] says how each walk reaches its
//! port, and [`temps`] lays out what steps leave for each other.

#![forbid(unsafe_code)]

pub(crate) mod bind;
mod check;
pub(crate) mod dense;
pub(crate) mod feed;
#[cfg(feature = "alloc")]
pub(crate) mod kept;
mod loops;
mod pieces;
pub(crate) mod positions;
mod product;
pub(crate) mod split;
pub(crate) mod temps;
#[cfg(feature = "alloc")]
mod text;
mod tiles;
pub(crate) mod turning;

use crate::dot::{BlockKernels, Microkernels, Product};
use crate::read::nest::{Array, Few, Loop, LoopId, MAX_DIMS, Nest};
use crate::simd::CHUNK;
use crate::words::binding::Binding;
use crate::words::exact::Scope;
use crate::words::program::{AxisId, FrameId, ListId, Program, Reduction, Source, StreamId};
use crate::words::scratch::{Scratch, WORD};
use crate::words::{Dtype, Error, Raw};
pub(crate) use check::check;
pub(crate) use dense::Way;
use feed::{Feed, Picks};
pub(crate) use product::ProductPlanner;
use temps::{Shelf, TempPlace};

const LEAST_TO_LOOK_AHEAD: usize = 768 << 10;

/// All that a plan depends on.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) program: &'static Program,
    pub(crate) operands: &'a [Raw],
    pub(crate) attributes: &'a [f64],
    pub(crate) working_type: Dtype,
    pub(crate) products: Option<(&'static ProductPlanner, &'static Microkernels)>,
    pub(crate) block_kernels: Option<&'static BlockKernels>,
}

/// What a call will do. It serves any call whose operands have the same forms.
#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    pub(crate) outline: &'a Outline,
    pub(crate) binding: &'a Binding,
    pub(crate) nest: Nest<'a>,
    /// Those of each stream in turn.
    pub(crate) feeds: &'a [Feed],
    /// Where each stream's feeds start, and the last ones end.
    first_feeds: &'a [u16],
    pub(crate) picks: &'a [Picks],
    geometries: &'a [Geometry],
    /// Two for each step: of its results, and of its temps with a list.
    pub(crate) shelves: &'a [Shelf],
    pub(crate) temps: &'a [TempPlace],
    pub(crate) products: &'a [Product],
    /// The attributes, and the lengths that the body measures.
    pub(crate) numbers: &'a [f64],
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Outline {
    /// Whether there is nothing to write. Then nothing else is planned.
    pub(crate) is_empty: bool,
    /// The loops over the kept axes, the outermost first.
    pub(crate) kept: Few<LoopId>,
    /// The frame with the most work, which the others follow.
    main: FrameId,
    /// Whether the windows of that frame are [turned](turning).
    turns: bool,
    /// The loops whose pieces start on chunks.
    aligned: Few<LoopId>,
    /// Whether the body is an operand that is stored as the output is, but for the values of their
    /// parameters. If those agree too, its bits move unchanged.
    pub(crate) may_move_bits: bool,
    /// Whether a 4-bit output may need a cut between threads at any position.
    pub(crate) is_cut_anywhere: bool,
    /// Whether each step takes each piece as one tile, and its temps hold just that. The steps can
    /// then run in turn, with no account kept of what the temps hold.
    pub(crate) is_straight: bool,
    /// Whether some operand is too large to stay in the second-level cache from call to call.
    pub(crate) looks_ahead: bool,
    /// How the last step runs.
    pub(crate) way: Way,
    pub(crate) on_codes: Option<OnCodes>,
    pub(crate) scratch: usize,
}

/// A program that is one extreme of 8-bit codes and a map of that to 8 bits, with their streams.
#[derive(Clone, Copy)]
pub(crate) struct OnCodes {
    pub(crate) kind: Reduction,
    pub(crate) terms: StreamId,
    pub(crate) result: StreamId,
    pub(crate) output: StreamId,
}

/// The loops that a frame's tiles run along. It takes any other a position at a time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Geometry {
    pub(crate) rows: LoopId,
    pub(crate) cols: LoopId,
    /// The list, if it runs across rows or is summed by a product.
    pub(crate) taps: LoopId,
    pub(crate) list: LoopId,
    /// Those that its results vary along, the outermost first.
    pub(crate) loops: Few<LoopId>,
    /// The most positions of a tile along those three that suit the frame, and that the plan allows.
    wanted: [usize; 3],
    pub(crate) pieces: [usize; 3],
    pub(crate) multiplying: Option<Multiplying>,
    /// Whether something that it writes is staged.
    pub(crate) stages_output: bool,
    /// Whether some feed cannot go back by any number of elements.
    pub(crate) keeps_to_chunks: bool,
    /// Whether its feeds rely on each piece of its columns to start on a chunk.
    pub(crate) starts_on_chunks: bool,
}

/// How a frame's product runs.
#[derive(Clone, Copy)]
pub(crate) struct Multiplying {
    /// Its place among the products.
    pub(crate) number: u8,
    /// The left operand and the right one.
    pub(crate) sides: [StreamId; 2],
    /// Whether each lane has a product of its own, whose operands come through ports.
    pub(crate) is_lanewise: bool,
    /// For such a product, the taps in each run along which the left side moves as it does along the rows.
    pub(crate) sliding: u8,
    /// The feed of an output whose tiles are those of the product, and are worth a prefetch.
    pub(crate) destination: Option<u16>,
}

impl Geometry {
    #[inline]
    pub(crate) fn sides(&self) -> [LoopId; 3] {
        [self.rows, self.cols, self.taps]
    }

    /// The most positions of a loop in a tile.
    #[inline]
    pub(crate) fn piece(&self, id: LoopId) -> usize {
        self.sides().iter().position(|&side| side == id).map_or(1, |side| self.pieces[side])
    }

    #[inline]
    fn has(&self, id: LoopId) -> bool {
        self.list == id || self.loops.contains(&id)
    }

    #[inline]
    pub(crate) fn is_along(&self) -> bool {
        self.list != LoopId::UNIT && self.cols == self.list
    }

    /// Whether its operands go through ports, and not to a microkernel.
    #[inline]
    fn has_ports(&self) -> bool {
        self.multiplying.is_none_or(|own| own.is_lanewise)
    }
}

/// The loop of a list.
#[inline]
fn loop_of(list: ListId) -> LoopId {
    LoopId(list.0 + 1)
}

/// A plan while it is made.
pub(crate) struct Planner<'a> {
    request: Request<'a>,
    binding: &'a Binding,
    outline: Outline,
    lens: &'a mut [usize],
    axes: Few<AxisId>,
    loops: &'a mut [Loop],
    feeds: &'a mut [Feed],
    first_feeds: &'a mut [u16],
    picks: &'a mut [Picks],
    geometries: &'a mut [Geometry],
    shelves: &'a mut [Shelf],
    temps: &'a mut [TempPlace],
    products: &'a mut [Product],
    numbers: &'a mut [f64],
    /// The most scratch that the plan may ask for.
    room: usize,
    /// How much more it may, to save computing a list twice.
    spare_room: usize,
    /// Whether tiles may run across rows, be lanewise or turned, or keep lists of offsets, which all take more scratch.
    may_cross: bool,
}

impl Request<'_> {
    #[inline]
    pub(crate) fn scope<'a>(&'a self, binding: &'a Binding) -> Scope<'a> {
        Scope::new(binding, self.attributes, self.working_type == Dtype::F64)
    }

    /// Whether there is nothing to write.
    fn is_empty(&self) -> bool {
        self.operands[self.program.inputs..].iter().all(|raw| raw.layout.elements == 0)
    }

    fn arrays_of(&self, source: Source) -> &'static [Array] {
        source
            .operand()
            .map_or(&[Array::Elements], |operand| Array::all_of(&self.operands[operand.index()]))
    }

    pub(crate) fn count_feeds(&self) -> usize {
        self.program.streams.iter().map(|stream| self.arrays_of(stream.source).len()).sum()
    }

    /// The most feeds that have bounds or lookups.
    pub(crate) fn count_picks(&self) -> usize {
        let may_pick = |source: &Source| match source {
            Source::Operand(access) => {
                !access.picks.is_empty()
                    || access
                        .operand
                        .is_some_and(|operand| self.program.operands[operand].joined != 0)
            }
            _ => false,
        };
        self.program
            .streams
            .iter()
            .map(|stream| stream.source)
            .filter(may_pick)
            .map(|source| self.arrays_of(source).len())
            .sum()
    }

    /// The most loops in a plan.
    pub(crate) fn count_loops(&self) -> usize {
        let (kept, ranks) =
            (self.program.kept, self.operands.iter().map(|raw| raw.layout.shape.len()));
        let rest = if kept.has(AxisId::REST) { ranks.max().unwrap_or(0) } else { 0 };
        1 + self.program.lists.len() + kept.0.count_ones() as usize + rest
    }

    /// The scratch that [`Planner::plan`] takes, for this many feeds.
    pub(crate) fn bytes_to_plan(&self, feeds: usize) -> usize {
        let Program { streams, frames, temps, steps, measured, .. } = self.program;
        let products = if self.products.is_some() { self.program.dots().count() } else { 0 };
        10 * WORD
            + size_of::<[usize; MAX_DIMS]>()
            + self.count_loops() * size_of::<Loop>()
            + feeds * size_of::<Feed>()
            + 2 * (streams.len() + 1)
            + self.count_picks() * size_of::<Picks>()
            + frames.len() * size_of::<Geometry>()
            + steps.len() * size_of::<[Shelf; 2]>()
            + temps.len() * size_of::<TempPlace>()
            + products * size_of::<Product>()
            + 8 * (self.attributes.len() + measured.len())
    }
}

impl<'a> Planner<'a> {
    pub(crate) fn new(
        request: Request<'a>,
        binding: &'a Binding,
        [room, spare_room]: [usize; 2],
    ) -> Self {
        Self {
            request,
            binding,
            outline: Outline::default(),
            lens: &mut [],
            axes: Few::default(),
            loops: &mut [],
            feeds: &mut [],
            first_feeds: &mut [],
            picks: &mut [],
            geometries: &mut [],
            shelves: &mut [],
            temps: &mut [],
            products: &mut [],
            numbers: &mut [],
            room,
            spare_room,
            may_cross: true,
        }
    }

    /// Plans a call that has been checked, with lists that it keeps in `memory`. There is no plan if
    /// none fits the room.
    pub(crate) fn plan<'m: 'a>(
        &mut self,
        memory: &mut Scratch<'m>,
    ) -> Result<Option<Plan<'_>>, Error> {
        let Request { program, operands, attributes, .. } = self.request;
        self.outline.is_empty = self.request.is_empty();
        if self.outline.is_empty {
            return Ok(Some(self.view()));
        }
        let mut numbers = memory.list(attributes.len() + program.measured.len());
        attributes.iter().for_each(|&attribute| _ = numbers.push(attribute));
        program
            .measured
            .iter()
            .for_each(|&axis| _ = numbers.push(self.binding.volume_of(&[axis]) as f64));
        self.numbers = numbers.finish();
        self.geometries = memory.array(program.frames.len(), Geometry::default());
        self.shelves = memory.array(
            if program.temps.is_empty() { 0 } else { 2 * program.steps.len() },
            Shelf::default(),
        );
        self.temps = memory.array(program.temps.len(), TempPlace::default());
        self.outline.may_move_bits = check::may_move_bits(&self.request, self.binding);
        self.make_loops(memory)?;
        if let Some((products, _)) = self.request.products {
            (products.make)(self, memory.list(program.dots().count()))?;
        }

        // Tiles across rows take a whole run of each of 32 rows, which may be too much.
        let fits = [true, false].into_iter().any(|may_cross| {
            self.may_cross = may_cross;
            let order = self.shape_tiles();
            loop {
                self.classify_feeds();
                if self.outline.turns {
                    self.turn_feeds();
                }
                let fits = self.size_pieces(&order);
                if !fits || !self.drop_misaligned_loop() {
                    break fits;
                }
            }
        });
        if !fits {
            return Ok(None);
        }
        for frame in program.frame_ids() {
            self.geometries[frame.index()].starts_on_chunks = !self.starts_anywhere(frame);
        }
        for feed in self.feeds.iter() {
            let geometry = &mut self.geometries[feed.stream.frame.index()];
            geometry.stages_output |= feed.is_staged && feed.stream.is_written;
            geometry.keeps_to_chunks |= feed.dtype.bits() == 4
                || feed.array != Array::Elements && feed.lanes != feed::Lanes::One
                || feed.picks.is_some_and(|own| self.picks[usize::from(own)].words.bytes != 0);
        }
        self.outline.looks_ahead = operands.iter().any(|raw| raw.bytes() >= LEAST_TO_LOOK_AHEAD);
        self.outline.is_straight = self.is_straight();
        self.outline.way = self.choose_way().unwrap_or_default();
        self.outline.on_codes = self.find_codes();
        Ok(Some(self.view()))
    }

    /// Stops counting on a kept loop to have pieces of whole chunks, if another frame has given it
    /// shorter ones, and says whether there was one. The feeds must then be classified again.
    fn drop_misaligned_loop(&mut self) -> bool {
        let is_misaligned = |id: &LoopId| {
            let Loop { piece, len, .. } = self.loops[*id];
            self.outline.kept.contains(id) && piece < len && !piece.is_multiple_of(CHUNK)
        };
        let found = self.outline.aligned.iter().copied().find(is_misaligned);
        found.is_some_and(|id| self.outline.aligned.take_out(id))
    }

    fn view(&self) -> Plan<'_> {
        let Self {
            outline,
            binding,
            feeds,
            first_feeds,
            picks,
            geometries,
            shelves,
            temps,
            products,
            numbers,
            ..
        } = self;
        Plan {
            outline,
            binding,
            nest: self.nest(),
            feeds,
            first_feeds,
            picks,
            geometries,
            shelves,
            temps,
            products,
            numbers,
        }
    }

    #[inline]
    fn nest(&self) -> Nest<'_> {
        Nest { lens: self.lens, axes: &self.axes, loops: self.loops }
    }

    #[inline]
    fn len(&self, id: LoopId) -> usize {
        self.loops[id].len
    }

    #[inline]
    fn geometry(&self, frame: FrameId) -> &Geometry {
        &self.geometries[frame.index()]
    }

    #[inline]
    fn feeds_of(&self, stream: StreamId) -> &[Feed] {
        &self.feeds
            [self.first_feeds[stream.index()].into()..self.first_feeds[stream.index() + 1].into()]
    }

    #[inline]
    fn feeds_in(&self, frame: FrameId) -> impl Iterator<Item = &Feed> + Clone {
        self.feeds.iter().filter(move |feed| feed.stream.frame == frame)
    }

    /// The step of a feed along a loop, if it is the same throughout.
    #[inline]
    fn step(&self, feed: &Feed, id: LoopId) -> Option<isize> {
        feed.step(self.nest(), id)
    }
}

impl<'a> Plan<'a> {
    /// The numbers of a stream's feeds: its elements, then any scales and zero points.
    #[inline]
    pub(crate) fn feeds_of(&self, stream: StreamId) -> core::ops::Range<usize> {
        self.first_feeds[stream.index()].into()..self.first_feeds[stream.index() + 1].into()
    }

    #[inline]
    pub(crate) fn geometry(&self, frame: FrameId) -> &'a Geometry {
        &self.geometries[frame.index()]
    }

    #[inline]
    pub(crate) fn picks_of(&self, feed: &Feed) -> Option<&'a Picks> {
        feed.picks.map(|number| &self.picks[usize::from(number)])
    }
}
