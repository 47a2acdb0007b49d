//! Runs the stages of a call over pieces of a nest. It keeps each stage's ports, and for each
//! piece points those of the streams at their [`Feed`]s.

use super::Call;
use super::bind::Binding;
use super::feed::Feed;
use super::nest::{Nest, Role};
use super::piece::Piece;
use super::scratch::{LINE, Scratch};
use crate::program::{MAX_STAGES, MAX_STREAMS, Slot};
use crate::tile::{Cursor, Port};

pub(crate) struct Stager<'a> {
    call: &'a Call<'a>,
    nest: &'a Nest,
    /// One for each walk.
    feeds: &'a mut [Feed<'a>],
    /// Where each stream's feeds start.
    first_feeds: [u8; MAX_STREAMS + 1],
    /// Those of every stage.
    ports: &'a mut [Port],
    first_ports: [u16; MAX_STAGES + 1],
}

fn slots(call: &Call<'_>) -> impl Iterator<Item = Slot> {
    call.program.stages.iter().flat_map(|stage| stage.ports).copied()
}

fn count_ports(call: &Call<'_>) -> usize {
    call.program.stages.iter().map(|stage| stage.ports.len()).sum()
}

impl<'a> Stager<'a> {
    /// The scratch that a stager needs to stage pieces of `capacity` elements.
    pub(crate) fn bytes_for(call: &Call<'_>, nest: &Nest, capacity: usize) -> usize {
        let buffers = nest.walks.iter().map(|walk| walk.staged_dtype().bytes_for(capacity));
        buffers.map(|bytes| bytes + LINE + size_of::<Feed<'_>>()).sum::<usize>()
            + count_ports(call) * (size_of::<Port>() + size_of::<f64>())
            + 3 * LINE
    }

    /// `capacity` must be whole chunks, and the nest must have an outer and an inner loop.
    pub(crate) fn new(
        call: &'a Call<'a>,
        binding: &Binding,
        nest: &'a Nest,
        mut scratch: Scratch<'a>,
        capacity: usize,
    ) -> Self {
        let mut first_feeds = [nest.walks.len() as u8; MAX_STREAMS + 1];
        for (i, walk) in nest.walks.iter().enumerate().rev() {
            first_feeds[usize::from(walk.stream)] = i as u8;
        }
        let feeds = scratch.array(nest.walks.len(), |scratch, i| {
            Feed::new(&nest.walks[i], nest, call.backend, scratch, capacity)
        });

        let mut first_ports = [0; MAX_STAGES + 1];
        for (i, stage) in call.program.stages.iter().enumerate() {
            first_ports[i + 1] = first_ports[i] + stage.ports.len() as u16;
        }
        let ports = scratch.array(count_ports(call), |_, _| Port::plain(Cursor::ZEROS));
        let numbers = scratch.array(ports.len(), |_, _| [0; 8]);
        for ((port, number), slot) in ports.iter_mut().zip(numbers).zip(slots(call)) {
            let mut holding = |value| {
                *number = super::number(call.code, value);
                Cursor::fixed(number)
            };
            match slot {
                Slot::Attribute(i) => port.data = holding(call.attributes[usize::from(i)]),
                Slot::Len(axis) => port.data = holding(binding.volume(1 << axis) as f64),
                _ => {}
            }
            if let Some(quant) = call.operand_in(slot).and_then(|raw| raw.quant.as_ref()) {
                if quant.scales.is_none() {
                    (port.scale, port.zero) =
                        (Cursor::fixed(&quant.scale), Cursor::fixed(&quant.zero));
                }
                port.ties_away = quant.ties_away;
            }
        }
        Self { call, nest, feeds, first_feeds, ports, first_ports }
    }

    /// Points the ports of temps and values, which the driver owns, at what `own` gives for them.
    pub(crate) fn connect(&mut self, own: impl Fn(Slot) -> Option<Cursor>) {
        for (port, slot) in self.ports.iter_mut().zip(slots(self.call)) {
            port.data = own(slot).unwrap_or(port.data);
        }
    }

    /// Runs a stage.
    ///
    /// # Safety
    /// The piece must lie in the nest, and the connected temps and values must cover its tile.
    pub(crate) unsafe fn run(&mut self, stage: usize, piece: &Piece<'_>) {
        let (tile, (rows, chunks)) = (self.call.tile(stage), piece.tile());
        // SAFETY: the contract is the same, and the ports cover the tile.
        unsafe { self.run_with(stage, piece, &mut |ports| tile(ports, rows, chunks)) }
    }

    /// As [`run`](Self::run), with `compute` in the place of the tile function.
    #[inline]
    pub(crate) unsafe fn run_with(
        &mut self,
        stage: usize,
        piece: &Piece<'_>,
        compute: &mut dyn FnMut(&mut [Port]),
    ) {
        let own = usize::from(self.first_ports[stage])..usize::from(self.first_ports[stage + 1]);
        for (port, &slot) in own.clone().zip(self.call.program.stages[stage].ports) {
            match slot {
                // SAFETY: the piece lies in the nest.
                Slot::Stream(stream) => unsafe { self.point(port, stream, piece) },
                Slot::Ahead => self.point_ahead(port, piece),
                _ => {}
            }
        }
        compute(&mut self.ports[own]);
        for feed in self.feeds.iter_mut().filter(|feed| feed.walk.role == Role::Output) {
            // SAFETY: the stage has just run.
            unsafe { feed.write_back() }
        }
    }

    /// Where the elements of an input's stream are for a piece, in chunks.
    ///
    /// # Safety
    /// The piece must lie in the nest.
    pub(crate) unsafe fn elements(&mut self, stream: u8, piece: &Piece<'_>) -> Cursor {
        // SAFETY: the contract is the same.
        unsafe {
            self.feeds[usize::from(self.first_feeds[usize::from(stream)])].cursor(piece, true)
        }
    }

    #[inline(always)]
    unsafe fn point(&mut self, port: usize, stream: u8, piece: &Piece<'_>) {
        let [first, end] = [stream, stream + 1].map(|i| self.first_feeds[usize::from(i)].into());
        let [data, parameters @ ..] = &mut self.feeds[first..end] else { return };
        let port = &mut self.ports[port];
        port.varies = !parameters.iter().all(|feed| feed.is_fixed_in(piece));
        // SAFETY: the piece lies in the nest.
        unsafe {
            port.data = data.cursor(piece, true);
            for (feed, cursor) in parameters.iter_mut().zip([&mut port.scale, &mut port.zero]) {
                *cursor = feed.cursor(piece, port.varies);
            }
        }
    }

    /// The first input's next batch of rows, and the first output's present one, if whole rows fit
    /// a piece. Otherwise the stages are long enough for the CPU's own prefetching.
    fn point_ahead(&mut self, port: usize, piece: &Piece<'_>) {
        let has_whole_rows = piece.cols == self.nest.row_len();
        let first = |role| {
            let own = self.feeds.iter().filter(|feed| has_whole_rows && feed.walk.role == role);
            own.filter_map(|feed| feed.in_place(piece)).next().unwrap_or(Cursor::ZEROS)
        };
        (self.ports[port].data, self.ports[port].scale) =
            (first(Role::Input).in_row(piece.rows), first(Role::Output));
    }
}
