//! Decides how a call runs, from shapes and strides alone. Nothing here can touch an element.
//!
//! [`bind`] matches shapes to a signature, and [`check`] refuses what cannot run. [`loops`] then
//! turns axes into loops and operands into walks, [`tiles`] or [`product`] chooses the loops and the
//! size of a tile, and [`feed`] says how each walk reaches its port and lays out the scratch.

#![forbid(unsafe_code)]

pub(crate) mod bind;
mod check;
pub(crate) mod dense;
pub(crate) mod feed;
mod loops;
mod product;
pub(crate) mod split;
#[cfg(feature = "alloc")]
mod text;
mod tiles;

use crate::dot::{Microkernels, Product};
use crate::read::nest::{Array, Few, Loop, LoopId, MAX_DIMS, Nest};
use crate::words::program::{FrameId, ListId, Program, Source, StreamId};
use crate::words::scratch::{LINE, Scratch};
use crate::words::{Dtype, Error, Raw};
pub(crate) use check::check;
pub(crate) use dense::Way;
use feed::{Feed, TempPlace};

/// All that a plan depends on.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) program: &'static Program,
    pub(crate) operands: &'a [Raw],
    pub(crate) attributes: &'a [f64],
    pub(crate) working_type: Dtype,
    pub(crate) microkernels: Option<&'static Microkernels>,
}

/// What a call will do. It serves any call whose operands have the same forms.
#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    pub(crate) outline: &'a Outline,
    pub(crate) nest: Nest<'a>,
    /// Those of each stream in turn.
    pub(crate) feeds: &'a [Feed],
    /// Where each stream's feeds start, and the last ones end.
    first_feeds: &'a [u16],
    geometries: &'a [Geometry],
    pub(crate) temps: &'a [TempPlace],
    /// One for each product step, with whether its operands have changed sides.
    pub(crate) products: &'a [(Product, bool)],
    /// The attributes, and the lengths that the body measures.
    pub(crate) numbers: &'a [f64],
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Outline {
    /// Whether there is nothing to write. Then nothing else is planned.
    pub(crate) is_empty: bool,
    /// The loops over the kept axes, the outermost first.
    pub(crate) kept: Few<LoopId>,
    /// Whether the body is an operand that is stored as the output is, but for the values of their
    /// parameters. If those agree too, its bits move unchanged.
    pub(crate) may_move_bits: bool,
    /// Whether a 4-bit output may need a cut between threads at any position.
    pub(crate) is_cut_anywhere: bool,
    /// Whether each feed of a map can go back by any number of elements.
    pub(crate) may_overlap: bool,
    /// The bit of a `TempSet` for the one temp with a list, if all of that is kept in an output.
    pub(crate) lasting: u64,
    /// How the last step runs.
    pub(crate) way: Way,
    pub(crate) scratch: usize,
}

/// The loops that a frame's tiles run along. Any other has pieces of one position.
#[derive(Clone, Copy, Default)]
pub(crate) struct Geometry {
    pub(crate) rows: LoopId,
    pub(crate) cols: LoopId,
    /// The list, if it runs across rows or is summed by a product.
    pub(crate) taps: LoopId,
}

/// The loop of a list.
#[inline]
pub(crate) fn loop_of(list: ListId) -> LoopId {
    LoopId(list.0 + 1)
}

/// A plan while it is made.
pub(crate) struct Planner<'a, 'r> {
    request: Request<'r>,
    outline: Outline,
    lens: &'a mut [usize],
    loops: &'a mut [Loop],
    feeds: &'a mut [Feed],
    first_feeds: &'a mut [u16],
    geometries: &'a mut [Geometry],
    temps: &'a mut [TempPlace],
    products: &'a mut [(Product, bool)],
    numbers: &'a mut [f64],
    /// The most scratch that the plan may ask for.
    room: usize,
}

impl Request<'_> {
    fn arrays_of(&self, source: Source) -> &'static [Array] {
        match source {
            Source::Operand(access) => Array::all_of(&self.operands[access.operand.index()]),
            _ => &[Array::Elements],
        }
    }

    pub(crate) fn count_feeds(&self) -> usize {
        self.program.streams.iter().map(|stream| self.arrays_of(stream.source).len()).sum()
    }

    /// The scratch that [`Planner::new`] takes, for this many feeds.
    pub(crate) fn bytes_to_plan(&self, feeds: usize) -> usize {
        let Program { lists, streams, frames, temps, measured, axes, .. } = self.program;
        let rank = self.operands.iter().map(|raw| raw.layout.shape.len()).max().unwrap_or(0);
        let products = if self.microkernels.is_some() { self.program.dots().count() } else { 0 };
        8 * LINE
            + size_of::<[usize; MAX_DIMS]>()
            + (1 + lists.len() + axes.len() + rank) * size_of::<Loop>()
            + feeds * size_of::<Feed>()
            + 2 * (streams.len() + 1)
            + frames.len() * size_of::<Geometry>()
            + temps.len() * size_of::<TempPlace>()
            + products * size_of::<(Product, bool)>()
            + 8 * (self.attributes.len() + measured.len())
    }
}

impl<'a, 'r> Planner<'a, 'r> {
    pub(crate) fn new(request: Request<'r>, room: usize) -> Self {
        Self {
            request,
            outline: Outline::default(),
            lens: &mut [],
            loops: &mut [],
            feeds: &mut [],
            first_feeds: &mut [],
            geometries: &mut [],
            temps: &mut [],
            products: &mut [],
            numbers: &mut [],
            room,
        }
    }

    /// Checks the call and plans it, with lists that it keeps in `memory`.
    pub(crate) fn plan(
        &mut self,
        binding: &bind::Binding,
        memory: &mut Scratch<'a>,
    ) -> Result<Plan<'_>, Error> {
        let Request { program, operands, attributes, .. } = self.request;
        self.outline.is_empty =
            operands[program.inputs..].iter().all(|raw| raw.layout.elements == 0);
        if !self.outline.is_empty {
            let mut numbers = memory.list(attributes.len() + program.measured.len());
            attributes.iter().for_each(|&attribute| _ = numbers.push(attribute));
            program
                .measured
                .iter()
                .for_each(|&axis| _ = numbers.push(binding.volume_of(&[axis]) as f64));
            self.numbers = numbers.finish();
            self.geometries = memory.array(program.frames.len(), Geometry::default());
            self.temps = memory.array(program.temps.len(), TempPlace::default());
            self.outline.may_move_bits = check::may_move_bits(&self.request, binding);
            self.make_loops(binding, memory)?;
            let fits = match self.request.microkernels {
                Some(microkernels) => self.tile_products(microkernels, binding, memory)?,
                None => self.tile_elements(),
            };
            let can_go_back = |feed: &Feed| {
                feed.dtype().bits() > 4
                    && (feed.array == Array::Elements || feed.lanes == feed::Lanes::One)
            };
            self.outline.may_overlap = self.feeds.iter().all(can_go_back);
            ensure!(fits, Unsupported, "the call needs more than {} bytes of scratch", self.room);
        }
        Ok(self.view())
    }

    fn view(&self) -> Plan<'_> {
        let Self { outline, feeds, first_feeds, geometries, temps, products, numbers, .. } = self;
        Plan {
            outline,
            nest: self.nest(),
            feeds,
            first_feeds,
            geometries,
            temps,
            products,
            numbers,
        }
    }

    #[inline]
    fn nest(&self) -> Nest<'_> {
        Nest { lens: self.lens, loops: self.loops }
    }
}

impl<'a> Plan<'a> {
    /// The numbers of a stream's feeds: its elements, then any scales and zero points.
    #[inline]
    pub(crate) fn feeds_of(&self, stream: StreamId) -> core::ops::Range<usize> {
        self.first_feeds[stream.index()].into()..self.first_feeds[stream.index() + 1].into()
    }

    #[inline]
    pub(crate) fn geometry(&self, frame: FrameId) -> Geometry {
        self.geometries[frame.index()]
    }
}

#[cfg(feature = "alloc")]
pub(crate) use kept::KeptPlan;

#[cfg(feature = "alloc")]
mod kept {
    use super::{Feed, Geometry, Loop, Nest, Outline, Plan, Product, TempPlace};
    use alloc::boxed::Box;

    /// A [`Plan`] that owns its lists.
    #[derive(Clone)]
    pub(crate) struct KeptPlan {
        outline: Outline,
        lens: Box<[usize]>,
        loops: Box<[Loop]>,
        feeds: Box<[Feed]>,
        first_feeds: Box<[u16]>,
        geometries: Box<[Geometry]>,
        temps: Box<[TempPlace]>,
        products: Box<[(Product, bool)]>,
        numbers: Box<[f64]>,
    }

    impl KeptPlan {
        pub(crate) fn new(plan: &Plan<'_>) -> Self {
            Self {
                outline: *plan.outline,
                lens: plan.nest.lens.into(),
                loops: plan.nest.loops.into(),
                feeds: plan.feeds.into(),
                first_feeds: plan.first_feeds.into(),
                geometries: plan.geometries.into(),
                temps: plan.temps.into(),
                products: plan.products.into(),
                numbers: plan.numbers.into(),
            }
        }

        pub(crate) fn view(&self) -> Plan<'_> {
            let Self {
                outline,
                lens,
                loops,
                feeds,
                first_feeds,
                geometries,
                temps,
                products,
                numbers,
            } = self;
            Plan {
                outline,
                nest: Nest { lens, loops },
                feeds,
                first_feeds,
                geometries,
                temps,
                products,
                numbers,
            }
        }
    }
}
