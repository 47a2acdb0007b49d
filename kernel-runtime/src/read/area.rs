//! A box of positions with even strides, on both sides of a copy.
//!
//! In each pair of strides or offsets, the first is for the array that is read or written. The
//! second is for the *other side*, which is a buffer or another array.

use super::copy::Grid;
use super::nest::{DimId, MAX_DIMS};
use arrayvec::ArrayVec;

/// A rectangle with fewer elements than this is not shaped for a transpose.
const LEAST_TRANSPOSED: usize = 64;

/// So many rows repay the start of a rectangle. Among such edges, the order of memory matters more.
const LONG_EDGE: usize = 64;

/// A side of a box: its length, its strides on both sides, and the dim that it runs along if it is
/// one.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub(super) len: usize,
    pub(super) strides: [isize; 2],
    pub(super) dim: Option<DimId>,
}

impl Edge {
    /// An edge of one position.
    pub(super) const UNIT: Self = Self { len: 1, strides: [0; 2], dim: None };
}

/// An edge for each dim, and a few more for blocks and for repeated elements.
pub(super) const MOST_EDGES: usize = MAX_DIMS + 4;

type Edges = ArrayVec<Edge, MOST_EDGES>;

/// A box, as its first corner and its edges.
pub(super) struct Area {
    pub(super) edges: Edges,
    /// The offsets of the first corner.
    pub(super) offsets: [isize; 2],
    /// The position of that corner along each dim, where picks need it.
    pub(super) indices: ArrayVec<usize, MAX_DIMS>,
}

/// What the picks of an array give for a box.
#[derive(Clone, Copy)]
pub(super) enum Found<'a> {
    Inside,
    Outside,
    /// The box stands for several that are inside.
    Listed(Listed<'a>),
}

/// Places that are each `steps` further on both sides than the one before. In the array, each is
/// further still by `scale` times its entry.
#[derive(Clone, Copy)]
pub(super) struct Listed<'a> {
    pub(super) entries: Entries<'a>,
    pub(super) scale: isize,
    pub(super) steps: [isize; 2],
    /// The entries may be those of several lines along this edge, each of which starts its steps anew.
    pub(super) lines: Edge,
}

impl Listed<'_> {
    /// The entries in each line.
    #[inline]
    pub(super) fn line_len(&self) -> usize {
        if self.lines.len == 1 { self.entries.len() } else { self.entries.len() / self.lines.len }
    }
}

/// Offsets that have been computed, or the elements of an input that are positions as they stand.
#[derive(Clone, Copy)]
pub(super) enum Entries<'a> {
    Bytes(&'a [u8]),
    Narrow(&'a [i32]),
    Wide(&'a [i64]),
}

impl Entries<'_> {
    pub(super) fn slice(self, range: core::ops::Range<usize>) -> Self {
        match self {
            Self::Bytes(entries) => Self::Bytes(&entries[range]),
            Self::Narrow(entries) => Self::Narrow(&entries[range]),
            Self::Wide(entries) => Self::Wide(&entries[range]),
        }
    }

    pub(super) fn len(self) -> usize {
        match self {
            Self::Bytes(entries) => entries.len(),
            Self::Narrow(entries) => entries.len(),
            Self::Wide(entries) => entries.len(),
        }
    }

    fn get(self, place: usize) -> isize {
        match self {
            Self::Bytes(entries) => entries[place].into(),
            Self::Narrow(entries) => entries[place] as isize,
            Self::Wide(entries) => entries[place] as isize,
        }
    }
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(&mut Area, Found<'_>);

impl Area {
    /// Visits each box that this one stands for, and says whether it is inside.
    pub(super) fn each_box(&mut self, found: Found<'_>, visit: &mut dyn FnMut(&Self, bool)) {
        let Found::Listed(listed @ Listed { entries, scale, steps, lines }) = found else {
            return visit(self, matches!(found, Found::Inside));
        };
        let (first, len) = (self.offsets, listed.line_len());
        each!(line < lines.len, i < len => {
            let reach = |side: usize| line as isize * lines.strides[side] + i as isize * steps[side];
            self.offsets = [0, 1].map(|side| first[side] + reach(side));
            self.offsets[0] += entries.get(line * len + i) * scale;
            visit(self, true);
        });
        self.offsets = first;
    }

    /// Calls `work` with an edge cut down to `len` positions from `start`, if there are any.
    #[inline(always)]
    pub(super) fn narrowed(
        &mut self,
        place: usize,
        start: usize,
        len: usize,
        work: impl FnOnce(&mut Self),
    ) {
        let edge = self.edges[place];
        let offsets = self.offsets;
        let Some(dim) = edge.dim.filter(|_| len != 0) else { return };
        self.offsets = [0, 1].map(|side| offsets[side] + start as isize * edge.strides[side]);
        self.edges[place].len = len;
        self.indices[dim.index()] += start;
        work(self);
        self.indices[dim.index()] -= start;
        self.edges[place] = edge;
        self.offsets = offsets;
    }

    /// Visits rectangles that cover the box, as grids with no base, rows and columns.
    #[inline]
    pub(super) fn each_rectangle(&self, visit: &mut dyn FnMut([Grid; 2], usize, usize)) {
        self.each_rectangle_with(1, visit);
    }

    /// Visits rectangles that cover the other side of the box, whatever strides the array has.
    #[inline]
    pub(super) fn each_rectangle_there(&self, visit: &mut dyn FnMut(Grid, usize, usize)) {
        self.each_rectangle_with(0, &mut |[_, there], rows, cols| visit(there, rows, cols));
    }

    /// Visits rectangles that cover the box, with the array's strides multiplied by `weight`. With
    /// 0, those do not keep edges from merging.
    fn each_rectangle_with(&self, weight: isize, visit: &mut dyn FnMut([Grid; 2], usize, usize)) {
        let mut long = self.edges.iter().filter(|edge| edge.len > 1);
        if let (Some(a), b, None) = (long.next(), long.next(), long.next()) {
            let is_denser = |b: &&Edge| b.strides[1].abs() < a.strides[1].abs();
            let (rows, cols) =
                b.filter(is_denser).map_or((b.unwrap_or(&Edge::UNIT), a), |b| (a, b));
            let grid = |i: usize, weight: isize| Grid {
                base: core::ptr::null_mut(),
                offset: self.offsets[i],
                row: weight * rows.strides[i],
                col: weight * cols.strides[i],
            };
            return visit([grid(0, weight), grid(1, 1)], rows.len, cols.len);
        }
        let mut others = Edges::new();
        self.merge_edges(weight, &mut others);
        let mut take = |key: &dyn Fn(&Edge) -> usize| {
            let place = (0..others.len()).rev().min_by_key(|&i| key(&others[i]));
            place.map_or(Edge::UNIT, |place| remove(&mut others, place))
        };
        // The columns are the densest edge of the other side. The rows are the densest edge of the
        // array if that makes a transpose, and else the next long edge of the other side.
        let cols = take(&|edge| edge.strides[1].unsigned_abs());
        let rows = take(&|edge| match edge.len * cols.len {
            LEAST_TRANSPOSED.. if cols.strides[0].abs() > 1 => {
                // A stride of 0 wraps around, and so comes after the others.
                edge.strides[0].unsigned_abs().wrapping_sub(1).min(usize::MAX / 2)
            }
            _ => usize::MAX - edge.len.min(LONG_EDGE),
        });
        each_position(&others, self.offsets, &mut |offsets| {
            let grid = |i: usize| Grid {
                base: core::ptr::null_mut(),
                offset: offsets[i],
                row: rows.strides[i],
                col: cols.strides[i],
            };
            visit([grid(0), grid(1)], rows.len, cols.len);
        });
    }

    /// The long edges, the other side's widest first, with those that continue each other as one.
    #[inline]
    fn merge_edges(&self, weight: isize, edges: &mut Edges) {
        for edge in self.edges.iter().filter(|edge| edge.len > 1) {
            edges.push(Edge { strides: [weight * edge.strides[0], edge.strides[1]], ..*edge });
            for place in (1..edges.len()).rev() {
                if edges[place - 1].strides[1].abs() <= edges[place].strides[1].abs() {
                    edges.swap(place - 1, place);
                }
            }
        }
        for place in (1..edges.len()).rev() {
            let inner = edges[place];
            if inner.strides.map(|stride| stride.wrapping_mul(inner.len as isize))
                == edges[place - 1].strides
            {
                edges[place].len *= edges[place - 1].len;
                remove(edges, place - 1);
            }
        }
    }
}

/// As `ArrayVec::remove`, whose call of `memmove` costs more than a few edges do.
#[inline]
fn remove(edges: &mut Edges, place: usize) -> Edge {
    (place + 1..edges.len()).for_each(|later| edges.swap(later - 1, later));
    edges.pop().expect("the place is that of an edge")
}

fn each_position(edges: &[Edge], offsets: [isize; 2], visit: &mut dyn FnMut([isize; 2])) {
    let Some((edge, inner)) = edges.split_first() else { return visit(offsets) };
    for i in 0..edge.len as isize {
        each_position(inner, [0, 1].map(|side| offsets[side] + i * edge.strides[side]), visit);
    }
}
