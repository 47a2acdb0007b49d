//! A table of 256 bytes that is nearly a straight line, in a form that is cheaper to look up.
//!
//! Apart from any flat ends, an entry is the sum of a term for the high nibble of its index, a term
//! for the low nibble, and one more bit. A requantization has this form, whichever way its ties fall.

use core::array::from_fn;
use core::hint::black_box;

/// The parts of a table. See [`entry`](Self::entry).
#[derive(Clone, Copy, Default)]
pub struct Ramp {
    pub(super) high: [u8; 16],
    pub(super) low: [u8; 16],
    /// For each low nibble, a bit for each of the high nibbles 0 to 7, and then 8 to 15.
    pub(super) carries: [[u8; 16]; 2],
    pub(super) ends: Option<Ends>,
}

/// The flat ends of a ramp.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    /// What makes indices compare as signed bytes, under XOR.
    pub(super) flip: u8,
    /// The first and the last index that is not in a flat end, flipped.
    pub(super) slope: [i8; 2],
    pub(super) entries: [u8; 2],
}

/// Sixteen bytes that are 0 before `place`, and all ones from there on.
#[inline(always)]
fn ones_from(place: usize) -> &'static [i8] {
    const STEP: &[i8] = [[0; 16], [-1; 16]].as_flattened();
    &STEP[16 - place.min(16)..][..16]
}

impl Ramp {
    /// The ramp that gives every entry of `table`, if there is one.
    #[inline(always)]
    pub(crate) fn fit(table: &[u8; 256], is_signed: bool) -> Option<Self> {
        let turn = if is_signed { 128 } else { 0 };
        let (mut slope, mut ends) = ([0, 255], None);
        loop {
            if let Some(ramp) = Self::fit_slope(table, turn, slope) {
                return Some(Self { ends, ..ramp });
            } else if ends.is_some() {
                return None;
            }
            let (entries, mut places) = ([table[turn], table[255 ^ turn]], 0..256);
            slope[0] = places.find(|place| table[place ^ turn] != entries[0])?;
            slope[1] = places.rfind(|place| table[place ^ turn] != entries[1])?;
            let flipped = slope.map(|place| (place ^ 128) as i8);
            ends = Some(Ends { flip: 128 ^ turn as u8, slope: flipped, entries });
        }
    }

    /// Fits the entries whose indices, under XOR with `turn`, are from `first` to `last`.
    #[inline(always)]
    fn fit_slope(table: &[u8; 256], turn: usize, [first, last]: [usize; 2]) -> Option<Self> {
        let row = |place: usize| table.as_chunks::<16>().0[(place ^ (turn / 16)) % 16];
        let whole_rows = first.div_ceil(16)..(last + 1) / 16;
        let (model, mut least) = (row(whole_rows.clone().next()?), [0_i8; 16]);
        // Without `black_box`, this loop is vectorized across rows, a byte at a time.
        for row in whole_rows.map(black_box).map(row) {
            let shift = row[0].wrapping_sub(model[0]);
            least =
                from_fn(|i| least[i].min(row[i].wrapping_sub(model[i]).wrapping_sub(shift) as i8));
        }
        if least.into_iter().fold(0, i8::min) < -2 {
            return None;
        }
        let low: [u8; 16] = from_fn(|i| model[i].wrapping_add(least[i] as u8));
        let (mut ramp, mut all_carries) = (Self { low, ..Self::default() }, [0; 16]);
        for place in first / 16..last / 16 + 1 {
            let (row, nibble) = (row(place), (place ^ (turn / 16)) % 16);
            let (from, to) = (first.saturating_sub(16 * place), (last - 16 * place).min(15));
            let terms: [u8; 16] = from_fn(|i| row[i].wrapping_sub(low[i]));
            let base = terms[from % 16];
            let (started, ended) = (ones_from(from), ones_from(to + 1));
            let rest: [i8; 16] =
                from_fn(|i| terms[i].wrapping_sub(base) as i8 & started[i] & !ended[i]);
            let floor = rest.into_iter().fold(0, i8::min);
            let carries: [u8; 16] = from_fn(|i| rest[i].wrapping_sub(floor) as u8);
            all_carries = from_fn(|i| all_carries[i] | carries[i]);
            ramp.high[nibble] = base.wrapping_add(floor as u8);
            let bits = &mut ramp.carries[nibble / 8];
            *bits = from_fn(|i| bits[i] | carries[i].wrapping_neg() & 1 << (nibble % 8));
        }
        (all_carries.into_iter().fold(0, u8::max) <= 1).then_some(ramp)
    }

    pub(crate) fn entry(&self, index: u8) -> u8 {
        let (high, low) = (usize::from(index >> 4), usize::from(index & 15));
        match self.ends {
            Some(ends) if ((index ^ ends.flip) as i8) < ends.slope[0] => ends.entries[0],
            Some(ends) if (index ^ ends.flip) as i8 > ends.slope[1] => ends.entries[1],
            _ => self.high[high]
                .wrapping_add(self.low[low])
                .wrapping_add(self.carries[high / 8][low] >> (high % 8) & 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Ramp;

    #[test]
    fn a_ramp_gives_every_entry_and_most_lines_have_one() {
        let mut fitted = 0;
        for i in 0..2000_u16 {
            let (slope, is_signed) = ((f32::from(i) - 1000.5) / 400.0, i % 2 == 0);
            let value =
                |code: usize| if is_signed { f32::from(code as i8) } else { code as f32 - 128.0 };
            let line: [u8; 256] = core::array::from_fn(|code| (value(code) * slope + 120.3) as u8);
            let mut bent = line;
            bent[usize::from(i) % 256] ^= (i % 7) as u8;
            for table in [line, bent] {
                if let Some(ramp) = Ramp::fit(&table, is_signed) {
                    assert!(
                        (0..=255).all(|code| ramp.entry(code) == table[usize::from(code)]),
                        "slope {slope}"
                    );
                    fitted += usize::from(table == line);
                }
            }
        }
        assert!(fitted > 1500, "only {fitted} lines were fitted");
    }
}
