//! Reads and writes a pointer of codes, with their scales and zero points.

use super::{Codable, Cursor, ParameterCursors, Pointer};
use crate::codec::scaled::{Code, Reciprocal, break_ties};
use crate::math::Work;
use crate::simd::{self, In, Out, Simd};
use core::marker::PhantomData;

/// Codes of dtype `D`. Their parameters can differ within a tile only if `MAY_VARY`.
pub struct Scaled<D, const MAY_VARY: bool>(PhantomData<D>);

/// The parameters at a place in a row of codes.
#[derive(Clone, Copy)]
pub struct ScaledState<S: Simd> {
    parameters: Parameters,
    ties_away: bool,
    /// The zero point of the row's first element.
    zero: i32,
    /// The scale of that element, and for an output its reciprocal.
    scale: f32,
    reciprocal: Reciprocal<S>,
}

/// Where the parameters of a chunk are. Addresses are found as needed, to spare registers.
#[derive(Clone, Copy)]
struct Parameters {
    scales: Cursor,
    zeros: Cursor,
    chunk: isize,
    by_element: bool,
}

impl Parameters {
    #[inline(always)]
    fn at(&self, cursor: Cursor) -> *const u8 {
        cursor.at.wrapping_offset(cursor.chunk.wrapping_mul(self.chunk))
    }

    /// The same, whose addresses the optimizer does not keep up to date where they are not used.
    #[inline(always)]
    fn hidden<S: Simd>(self, s: S) -> Self {
        Self { chunk: s.opaque(self.chunk as usize) as isize, ..self }
    }

    /// Those of the chunk's first element.
    #[inline(always)]
    fn first(&self) -> (f32, i32) {
        let (scales, zeros) =
            (self.at(self.scales).cast::<f32>(), self.at(self.zeros).cast::<i32>());
        // SAFETY: whoever opened the place vouches for the parameters of its chunks.
        unsafe { (scales.read_unaligned(), zeros.read_unaligned()) }
    }

    #[inline(always)]
    fn load<S: Simd>(&self, s: S, nth: usize) -> (S::F32, S::I32) {
        if self.by_element {
            // SAFETY: as above.
            return unsafe {
                (simd::load(s, self.at(self.scales), nth), simd::load(s, self.at(self.zeros), nth))
            };
        }
        let (scale, zero) = self.first();
        (s.f32(scale), s.i32(zero))
    }

    /// Writes the codes if the chunk has one zero point and no quotient is extreme.
    #[inline(always)]
    fn try_store<S: Simd, D: Code>(
        &self,
        s: S,
        to: Out<D>,
        mut v: S::Chunk<S::F32>,
        ties_away: bool,
    ) -> bool {
        each_vector!(nth of S { v[nth] = break_ties(s, v[nth] / self.load(s, nth).0, ties_away) });
        !(self.by_element && self.zeros.chunk != 0) && s.try_store_rounded(to, v, self.first().1)
    }

    /// The quantized store, as it is defined.
    #[inline(always)]
    fn store<S: Simd, D: Code>(&self, s: S, to: Out<D>, mut v: S::Chunk<S::F32>, ties_away: bool) {
        let mut zeros = s.chunk(s.i32(0));
        each_vector!(nth of S {
            let (scale, zero) = self.load(s, nth);
            (v[nth], zeros[nth]) = (v[nth] / scale, zero);
        });
        D::store_quotients(s, to, v, zeros, ties_away);
    }

    #[inline(always)]
    fn change_along_row(&self) -> bool {
        self.scales.chunk | self.zeros.chunk != 0
    }
}

impl<S: Simd> ScaledState<S> {
    #[inline(always)]
    fn new<D: Code, const WRITE: bool>(s: S, parameters: Parameters, ties_away: bool) -> Self {
        let (scale, zero) = parameters.first();
        let reciprocal = if const { WRITE && S::FAST_ROUNDING && D::TAKES_RECIPROCAL } {
            Reciprocal::new(s, scale, true)
        } else {
            Reciprocal::unusable(s)
        };
        Self { parameters, ties_away, zero, scale, reciprocal }
    }
}

impl<D: Code, const MAY_VARY: bool> Codable for Scaled<D, MAY_VARY> {
    type Element = D;
    type State<S: Simd> = ScaledState<S>;
    const IS_PLAIN: bool = false;

    #[inline(always)]
    fn open<S: Simd, const WRITE: bool>(s: S, pointer: &Pointer, row: usize) -> ScaledState<S> {
        let (scales, zeros) = (Cursor::fixed(&pointer.scale), Cursor::fixed(&pointer.zero));
        let mut parameters = Parameters { scales, zeros, chunk: 0, by_element: false };
        if MAY_VARY && let Some(ParameterCursors { scales, zeros, by_element }) = pointer.arrays {
            parameters = Parameters {
                scales: scales.in_row(row),
                zeros: zeros.in_row(row),
                chunk: 0,
                by_element,
            };
        }
        ScaledState::new::<D, WRITE>(s, parameters, pointer.ties_away)
    }

    #[inline(always)]
    fn advance<S: Simd>(state: &mut ScaledState<S>, chunks: isize) {
        if MAY_VARY {
            state.parameters.chunk += chunks;
        }
    }

    #[inline(always)]
    fn move_to_tap<S: Simd, const WRITE: bool>(s: S, state: &mut ScaledState<S>, position: usize) {
        if MAY_VARY {
            let Parameters { scales, zeros, .. } = &mut state.parameters;
            (*scales, *zeros) = (scales.at_tap(position), zeros.at_tap(position));
            *state = ScaledState::new::<D, WRITE>(s, state.parameters, state.ties_away);
        }
    }

    #[inline(always)]
    fn load<S: Simd, W: Work>(
        s: S,
        from: In<D>,
        state: &ScaledState<S>,
        nth: usize,
    ) -> W::Vector<S> {
        let (scale, zero) = match MAY_VARY {
            true => state.parameters.load(s, nth),
            false => (s.f32(state.scale), s.i32(state.zero)),
        };
        W::from_f32(s, D::load_centered(s, from, nth, zero) * scale)
    }

    #[inline(always)]
    fn store<S: Simd, W: Work>(
        s: S,
        to: Out<D>,
        state: &ScaledState<S>,
        v: S::Chunk<W::Vector<S>>,
    ) {
        let mut narrow = s.chunk(s.f32(0.0));
        each_vector!(nth of S { narrow[nth] = W::to_f32(s, v[nth]) });
        let ScaledState { parameters, ties_away, zero, .. } = *state;
        if const { !(S::FAST_ROUNDING && D::TAKES_RECIPROCAL) } {
            return parameters.store(s, to, narrow, ties_away);
        }
        let is_stored = if MAY_VARY && parameters.change_along_row() | ties_away {
            parameters.hidden(s).try_store(s, to, narrow, ties_away)
        } else {
            state.reciprocal.try_store(s, to, narrow, zero, !MAY_VARY && ties_away)
        };
        // A call here, though rare, would keep the loop's constants out of registers.
        if !is_stored {
            simd::rarely();
            parameters.hidden(s).store(s, to, narrow, ties_away);
        }
    }
}
