//! Where the fields of a block are. The runtime's `format.rs` says what units and panels are.

use crate::dtype::Dtype;

pub(crate) struct Field {
    /// `u8` for any narrower unsigned integer.
    pub(crate) dtype: Dtype,
    pub(crate) bits: usize,
    /// The bits before the first, and to the next along each axis.
    pub(crate) offset: usize,
    pub(crate) strides: Vec<usize>,
}

/// Bytes of a block that are moved in units of one size.
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    pub(crate) start: usize,
    pub(crate) bytes: usize,
    pub(crate) unit: usize,
}

/// The dtype and the bits of a field's type.
pub(crate) fn field_type(name: &str) -> Option<(Dtype, usize)> {
    match name.as_bytes() {
        [b'u', bits @ b'1'..=b'7'] => Some((Dtype::named("u8")?, usize::from(bits - b'0'))),
        _ => Dtype::named(name).map(|dtype| (dtype, dtype.bits)),
    }
}

/// Cuts a block at each of these bits that starts a byte, and takes the widest units that fit.
pub(crate) fn segments(ends: impl IntoIterator<Item = usize>) -> Vec<Segment> {
    let (mut segments, mut start) = (Vec::<Segment>::new(), 0);
    for end in ends.into_iter().filter(|end| end % 8 == 0).map(|end| end / 8) {
        let (bytes, unit) = (end - start, 1 << (end - start).trailing_zeros().min(2));
        match segments.last_mut() {
            Some(last) if last.unit == unit || bytes == 0 => last.bytes += bytes,
            _ if bytes == 0 => {}
            _ => segments.push(Segment { start, bytes, unit }),
        }
        start = end;
    }
    segments
}

impl Field {
    pub(crate) fn is_signed(&self) -> bool {
        self.dtype.name.starts_with('i')
    }

    /// The least and the greatest number, if it is an integer of up to 16 bits.
    pub(crate) fn bounds(&self) -> Option<(i64, i64)> {
        let count = (self.dtype.is_integer() && self.bits <= 16).then(|| 1 << self.bits)?;
        Some(if self.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) })
    }

    pub(crate) fn segment(&self, segments: &[Segment]) -> Segment {
        segments[segments.partition_point(|segment| 8 * segment.start <= self.offset) - 1]
    }

    /// The most units that `bits` bits touch, from its number for each `step`th element.
    pub(crate) fn span(&self, lens: &[usize], segment: Segment, step: usize, bits: usize) -> usize {
        let touched = |element: usize| {
            let start = (element, self.offset - 8 * segment.start);
            let (_, first) =
                lens.iter().zip(&self.strides).rev().fold(start, |(rest, first), (len, stride)| {
                    (rest / len, first + rest % len * stride)
                });
            (first % (8 * segment.unit) + bits).div_ceil(8 * segment.unit)
        };
        (0..lens.iter().product()).step_by(step).map(touched).max().unwrap_or(1)
    }
}
