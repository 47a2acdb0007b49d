//! Presents a piece of a nest to a tile function.
//!
//! What the function can step through, it reads and writes where it lies. The rest (a transpose, a
//! partial chunk, an odd nibble, a broadcast, narrow scales) goes through a buffer that stays in
//! cache. A buffer that already holds what a piece needs is not filled again.

use super::Call;
use super::bind::Binding;
use super::nest::{MAX_LOOPS, Nest, Role, Walk};
use super::scratch::{LINE, Scratch};
use crate::Dtype;
use crate::program::{MAX_ATTRIBUTES, MAX_FOLDS, MAX_NAMED_AXES, MAX_STREAMS, Slot};
use crate::routines::copy::{Grid, copy};
use crate::routines::widen;
use crate::simd::CHUNK;
use crate::tile::{Cursor, Port};
use arrayvec::ArrayVec;
use core::mem::MaybeUninit;

pub(crate) const MAX_PORTS: usize =
    MAX_STREAMS + MAX_ATTRIBUTES + MAX_NAMED_AXES + 2 + 3 * MAX_FOLDS;
pub(crate) type Ports = ArrayVec<Port, MAX_PORTS>;

/// Some rows, and a range of positions along each.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    /// The position of the first row in the outer loops.
    pub(crate) at: [usize; MAX_LOOPS],
    pub(crate) rows: usize,
    pub(crate) col: usize,
    pub(crate) cols: usize,
    /// Whether the tile function sees the rows end to end, as one.
    pub(crate) is_flat: bool,
}

impl Piece {
    /// The rows and chunks of the tile.
    pub(crate) fn tile(&self) -> (usize, usize) {
        if self.is_flat {
            (1, (self.rows * self.cols).div_ceil(CHUNK))
        } else {
            (self.rows, self.cols.div_ceil(CHUNK))
        }
    }
}

/// The first offset, first row, rows, first column, columns and pitch of what a buffer holds.
type Contents = (isize, [usize; 5]);

#[derive(Clone, Copy)]
struct Buffer {
    at: *mut u8,
    holds: Option<Contents>,
    /// The step along a row, if it is even.
    step: Option<isize>,
    is_direct: bool,
}

pub(crate) struct Stager<'a> {
    call: &'a Call<'a>,
    binding: &'a Binding,
    nest: &'a Nest,
    scratch: Scratch,
    /// The elements that each buffer holds.
    capacity: usize,
    /// One for each walk, in the scratch.
    buffers: &'a mut [Buffer],
    /// Where each stream's walks start.
    first_walks: [u8; MAX_STREAMS + 1],
}

impl Walk {
    /// The dtype that a tile function sees.
    fn staged_dtype(&self) -> Dtype {
        match self.role {
            Role::Scale => Dtype::F32,
            Role::Zero => Dtype::I32,
            _ => self.dtype,
        }
    }

    /// The step along a row, if it is the same throughout.
    pub(crate) fn step(&self, nest: &Nest) -> Option<isize> {
        let inner = &self.strides[nest.inner..nest.lens.len()];
        let is_blocked = self.block.is_some_and(|block| block.axis >= nest.inner);
        match inner {
            _ if inner.iter().all(|&stride| stride == 0) => Some(0),
            [stride] if !is_blocked => Some(*stride),
            _ => None,
        }
    }

    /// Where a piece lies, for a walk whose step is 1.
    #[inline(always)]
    fn cursor(&self, nest: &Nest, piece: &Piece) -> Cursor {
        let inner = nest.inner;
        let start = (0..inner).fold(self.offset + piece.col as isize, |offset, axis| {
            offset + self.reach(axis, piece.at[axis])
        });
        let [at, row, chunk] = [start, self.strides[inner - 1], CHUNK as isize]
            .map(|elements| self.dtype.byte_of(elements));
        Cursor { at: self.base.wrapping_offset(at), row, chunk }
    }

    /// Whether a tile function can step through any whole chunks of any rows where they lie.
    pub(crate) fn is_direct(&self, nest: &Nest) -> bool {
        let starts_on_bytes = || {
            self.offset % 2 == 0 && self.strides[..nest.inner].iter().all(|stride| stride % 2 == 0)
        };
        self.step(nest) == Some(1)
            && self.role != Role::Index
            && self.dtype == self.staged_dtype()
            && self.block_on(nest.inner - 1).is_none()
            && (self.dtype.bits() > 4 || starts_on_bytes())
    }
}

impl<'a> Stager<'a> {
    /// The scratch that a stager needs for pieces of `capacity` elements.
    pub(crate) fn bytes_for(nest: &Nest, capacity: usize) -> usize {
        nest.walks
            .iter()
            .map(|walk| walk.staged_dtype().bytes_for(capacity) + LINE + size_of::<Buffer>())
            .sum::<usize>()
            + LINE
    }

    /// `capacity` must be whole chunks, and the nest must have an outer and an inner loop.
    pub(crate) fn new(
        call: &'a Call<'a>,
        binding: &'a Binding,
        nest: &'a Nest,
        mut scratch: Scratch,
        capacity: usize,
    ) -> Self {
        let count = nest.walks.len();
        let buffers = scratch.take(count * size_of::<Buffer>()).cast::<Buffer>();
        let mut first_walks = [count as u8; MAX_STREAMS + 1];
        // SAFETY: the memory is aligned and taken for this alone, and is written before it is borrowed.
        let buffers = unsafe {
            for (i, walk) in nest.walks.iter().enumerate().rev() {
                buffers.add(i).write(Buffer {
                    at: core::ptr::null_mut(),
                    holds: None,
                    step: walk.step(nest),
                    is_direct: walk.is_direct(nest),
                });
                first_walks[usize::from(walk.stream)] = i as u8;
            }
            core::slice::from_raw_parts_mut(buffers, count)
        };
        Self { call, binding, nest, scratch, capacity, buffers, first_walks }
    }

    /// Runs a stage. `own` gives the cursors for temps and values, which the driver owns.
    ///
    /// # Safety
    /// The piece must lie in the nest, and the cursors from `own` must cover its tile.
    pub(crate) unsafe fn run(&mut self, stage: usize, piece: &Piece, own: &dyn Fn(Slot) -> Cursor) {
        let (tile, (rows, chunks)) = (self.call.tile(stage), piece.tile());
        // SAFETY: the contract is the same, and the ports cover the tile.
        unsafe { self.run_with(stage, piece, own, &mut |ports| tile(ports.as_ptr(), rows, chunks)) }
    }

    /// As [`run`](Self::run), with `compute` in the place of the tile function.
    pub(crate) unsafe fn run_with(
        &mut self,
        stage: usize,
        piece: &Piece,
        own: &dyn Fn(Slot) -> Cursor,
        compute: &mut dyn FnMut(&mut [Port]),
    ) {
        let (call, slots) = (self.call, self.call.program.stages[stage].ports);
        let mut ports = Ports::new();
        let mut numbers = [const { MaybeUninit::uninit() }; MAX_PORTS];
        for (i, &slot) in slots.iter().enumerate() {
            let number = match slot {
                Slot::Attribute(attribute) => Some(call.attributes[usize::from(attribute)]),
                Slot::Len(axis) => Some(self.binding.volume(1 << axis) as f64),
                _ => None,
            };
            ports.push(match (slot, number) {
                (_, Some(number)) => {
                    Port::plain(Cursor::fixed(numbers[i].write(super::number(call.code, number))))
                }
                // SAFETY: the piece lies in the nest.
                (Slot::Stream(stream), _) => unsafe { self.port(stream, piece) },
                (Slot::Ahead, _) => self.ahead(piece),
                _ => Port::plain(own(slot)),
            });
        }
        compute(&mut ports);
        for (i, walk) in
            self.nest.walks.iter().enumerate().filter(|(_, walk)| walk.role == Role::Output)
        {
            if let Some((origin, [_, rows, _, cols, pitch])) = self.buffers[i].holds.take() {
                // SAFETY: the buffer holds this piece of the output.
                unsafe {
                    self.transfer(
                        walk,
                        self.buffers[i].at,
                        origin,
                        &Piece { rows, cols, ..*piece },
                        pitch,
                    )
                }
            }
        }
    }

    /// The first input's next batch of rows, and the first output's present one, if whole rows fit
    /// a piece. Otherwise the stages are long enough for the CPU's own prefetching.
    fn ahead(&self, piece: &Piece) -> Port {
        let nest = self.nest;
        let [data, scale] = [(Role::Input, piece.rows), (Role::Output, 0)].map(|(role, rows)| {
            let mut walks =
                nest.walks.iter().zip(&*self.buffers).filter(|_| piece.cols == nest.row_len());
            let found = walks.find(|(walk, buffer)| walk.role == role && buffer.step == Some(1));
            found.map_or(Cursor::fixed(self), |(walk, _)| walk.cursor(nest, piece).in_row(rows))
        });
        Port { scale, ..Port::plain(data) }
    }

    /// The port of a stream, with an input's elements in place.
    ///
    /// # Safety
    /// The piece must lie in the nest.
    #[inline(always)]
    pub(crate) unsafe fn port(&mut self, stream: u8, piece: &Piece) -> Port {
        let nest = self.nest;
        let mut walks = usize::from(self.first_walks[usize::from(stream)])
            ..usize::from(self.first_walks[usize::from(stream) + 1]);
        let (data, scale, zero) = (walks.next().unwrap_or(0), walks.next(), walks.next());
        let is_fixed = |i: usize| {
            self.buffers[i].step == Some(0)
                && (!piece.is_flat || nest.walks[i].strides[nest.inner - 1] == 0)
        };
        let varies = ![scale, zero].into_iter().flatten().all(is_fixed);
        // SAFETY: the contract is the same.
        unsafe {
            let data = self.cursor(data, piece, true);
            let mut port = Port { varies, ..Port::plain(data) };
            if let Some(quant) =
                self.call.operand_in(Slot::Stream(stream)).and_then(|raw| raw.quant.as_ref())
            {
                port.ties_away = quant.ties_away;
                if scale.is_none() {
                    (port.scale, port.zero) = (
                        Cursor::fixed(&raw const quant.scale),
                        Cursor::fixed(&raw const quant.zero),
                    );
                }
            }
            port.scale = scale.map_or(port.scale, |scale| self.cursor(scale, piece, varies));
            port.zero = zero.map_or(port.zero, |zero| self.cursor(zero, piece, varies));
            port
        }
    }

    /// Where a tile function finds a walk: in chunks, or else one element for each row.
    #[inline(always)]
    unsafe fn cursor(&mut self, i: usize, piece: &Piece, in_chunks: bool) -> Cursor {
        if !self.buffers[i].is_direct
            || piece.is_flat
            || !(piece.col | piece.cols).is_multiple_of(CHUNK)
        {
            // SAFETY: the contract is the same.
            return unsafe { self.staged_cursor(i, piece, in_chunks) };
        }
        self.nest.walks[i].cursor(self.nest, piece)
    }

    #[inline(never)]
    unsafe fn staged_cursor(&mut self, i: usize, piece: &Piece, in_chunks: bool) -> Cursor {
        let (walk, row_axis) = (&self.nest.walks[i], self.nest.inner - 1);
        let (dtype, step) = (walk.staged_dtype(), self.buffers[i].step);
        let origin = (0..row_axis)
            .fold(walk.offset, |offset, axis| offset + walk.reach(axis, piece.at[axis]));
        let (first, row_stride) =
            (origin + walk.reach(row_axis, piece.at[row_axis]), walk.strides[row_axis]);
        let bytes = |elements: isize| dtype.byte_of(elements);
        let chunk = bytes(CHUNK as isize);

        if walk.role != Role::Index && dtype == walk.dtype && walk.block_on(row_axis).is_none() {
            let start = first + step.unwrap_or(0) * piece.col as isize;
            let is_dense = match piece.is_flat {
                true => {
                    (step == Some(1) || piece.cols == 1 && step.is_some())
                        && row_stride == piece.cols as isize
                        && (piece.rows * piece.cols).is_multiple_of(CHUNK)
                }
                false => {
                    step == Some(1)
                        && piece.cols.is_multiple_of(CHUNK)
                        && (dtype.bits() > 4 || piece.rows == 1 || row_stride % 2 == 0)
                }
            };
            if !in_chunks || is_dense && (dtype.bits() > 4 || start % 2 == 0) {
                let chunk = if in_chunks { chunk } else { 0 };
                return Cursor {
                    at: walk.base.wrapping_offset(bytes(start)),
                    row: bytes(row_stride),
                    chunk,
                };
            }
        }

        let is_splat =
            walk.role != Role::Output && step == Some(0) && (!piece.is_flat || row_stride == 0);
        let rows = if row_stride == 0 && (is_splat || !piece.is_flat) { 1 } else { piece.rows };
        let (col, cols) =
            if is_splat { (0, if in_chunks { CHUNK } else { 1 }) } else { (piece.col, piece.cols) };
        let pitch = if piece.is_flat || is_splat { cols } else { cols.next_multiple_of(CHUNK) };
        assert!(rows * pitch <= self.capacity, "the piece is too large for its buffer");
        if self.buffers[i].at.is_null() {
            self.buffers[i].at = self.scratch.take_zeroed(dtype.bytes_for(self.capacity));
        }
        let (at, first_row) =
            (self.buffers[i].at, if row_stride == 0 { 0 } else { piece.at[row_axis] });
        let contents = Some((origin, [first_row, rows, col, cols, pitch]));
        if core::mem::replace(&mut self.buffers[i].holds, contents) != contents
            && walk.role != Role::Output
        {
            // SAFETY: the piece lies in the nest, and fits the buffer.
            unsafe { self.transfer(walk, at, origin, &Piece { rows, col, cols, ..*piece }, pitch) }
        }
        Cursor {
            at,
            row: if rows == 1 { 0 } else { bytes(pitch as isize) },
            chunk: if is_splat { 0 } else { chunk },
        }
    }

    /// Moves a piece between a walk and its buffer, a rectangle with even strides at a time.
    unsafe fn transfer(
        &self,
        walk: &Walk,
        buffer: *mut u8,
        origin: isize,
        piece: &Piece,
        pitch: usize,
    ) {
        let (nest, backend) = (self.nest, self.call.backend);
        let (row_axis, last) = (nest.inner - 1, nest.lens.len() - 1);
        let is_splat = walk.step(nest) == Some(0);
        // How many positions from `at` are evenly spaced, and how far apart.
        let run_from = |axis: usize, at: usize| match walk.block_on(axis) {
            Some(block) => {
                ((block.len - (at + block.phase) % block.len).min(nest.lens[axis] - at), 0)
            }
            None => (nest.lens[axis] - at, walk.strides[axis]),
        };
        let mut row = 0;
        while row < piece.rows {
            let (rows, row_stride) = run_from(row_axis, piece.at[row_axis] + row);
            let (rows, mut col) = (rows.min(piece.rows - row), 0);
            while col < piece.cols {
                let mut offset = origin + walk.reach(row_axis, piece.at[row_axis] + row);
                let mut position = piece.col + col;
                let (cols, col_stride) = if is_splat {
                    (piece.cols, 0)
                } else {
                    run_from(last, position % nest.lens[last])
                };
                for axis in (nest.inner..=last).rev().filter(|_| !is_splat) {
                    offset += walk.reach(axis, position % nest.lens[axis]);
                    position /= nest.lens[axis];
                }
                let cols = cols.min(piece.cols - col);
                let own = Grid { base: walk.base, offset, row: row_stride, col: col_stride };
                let staged = Grid::rows(buffer, pitch).from(row, col);
                // SAFETY: the rectangle lies in the walk's array and in the buffer.
                unsafe {
                    match walk.role {
                        Role::Input => copy(backend, walk.dtype, own, staged, rows, cols),
                        Role::Output => copy(backend, walk.dtype, staged, own, rows, cols),
                        Role::Scale | Role::Zero => {
                            widen::gather(backend, walk.dtype, own, staged, rows, cols)
                        }
                        Role::Index => write_offsets(own, staged, rows, cols),
                    }
                }
                col += cols;
            }
            row += rows;
        }
    }
}

unsafe fn write_offsets(from: Grid, to: Grid, rows: usize, cols: usize) {
    for row in 0..rows {
        let (first, step) = (from.from(row, 0).offset as i32, from.col as i32);
        for col in 0..cols {
            // SAFETY: the caller vouches for the rectangle, whose rows are dense and aligned.
            unsafe {
                to.base
                    .cast::<i32>()
                    .offset(to.from(row, 0).offset)
                    .add(col)
                    .write(first + col as i32 * step)
            }
        }
    }
}
