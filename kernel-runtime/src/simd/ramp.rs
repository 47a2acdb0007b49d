//! A table of 256 bytes that is nearly a straight line, in a form that is cheaper to look up.
//!
//! Between two flat ends, an entry is the sum of a term for the high nibble of its index, a term
//! for the low nibble, and one more bit. A requantization has this form, whichever way its ties fall.

/// The parts of a table. See [`entry`](Self::entry).
#[derive(Clone, Copy, Default)]
pub struct Ramp {
    /// What makes indices compare as signed bytes, under XOR.
    pub(super) flip: u8,
    /// The first and the last index that is not in a flat end, flipped.
    pub(super) slope: [i8; 2],
    pub(super) ends: [u8; 2],
    pub(super) high: [u8; 16],
    pub(super) low: [u8; 16],
    /// For each high nibble, a bit for each of the low nibbles 0 to 7, and then 8 to 15.
    pub(super) carries: [[u8; 16]; 2],
}

impl Ramp {
    /// The ramp that gives every entry of `table`, if there is one.
    #[inline(always)]
    pub(crate) fn fit(table: &[u8; 256], is_signed: bool) -> Option<Self> {
        let turn = if is_signed { 128 } else { 0 };
        let mut ordered = [0; 256];
        ordered[..128].copy_from_slice(&table[turn..][..128]);
        ordered[128..].copy_from_slice(&table[128 - turn..][..128]);
        let ends = [ordered[0], ordered[255]];
        let first = ordered.iter().position(|&entry| entry != ends[0])?;
        let last = ordered.iter().rposition(|&entry| entry != ends[1])?;
        let rows = ordered.as_chunks::<16>().0;
        let whole_rows = rows.get(first.div_ceil(16)..(last + 1) / 16)?;
        let model = whole_rows.first()?;

        let mut least = [0_i8; 16];
        for row in whole_rows {
            for (i, least) in least.iter_mut().enumerate() {
                *least = (*least)
                    .min(row[i].wrapping_sub(row[0]).wrapping_sub(model[i]).wrapping_add(model[0])
                        as i8);
            }
        }
        let mut ramp = Self {
            flip: 128 - turn as u8,
            slope: [first, last].map(|i| (i ^ 128) as i8),
            ends,
            ..Self::default()
        };
        ramp.low = core::array::from_fn(|i| model[i].wrapping_add(least[i] as u8));
        for (i, row) in rows.iter().enumerate().take(last / 16 + 1).skip(first / 16) {
            let (from, to) = (first.saturating_sub(16 * i), (last - 16 * i).min(15));
            let base = row[from].wrapping_sub(ramp.low[from]);
            let rest: [i8; 16] = core::array::from_fn(|j| {
                if (from..=to).contains(&j) {
                    row[j].wrapping_sub(ramp.low[j]).wrapping_sub(base) as i8
                } else {
                    0
                }
            });
            let floor = rest.iter().fold(0, |floor, &rest| rest.min(floor));
            if rest.iter().fold(0, |top, &rest| rest.max(top)) > floor + 1 {
                return None;
            }
            let carries = rest
                .iter()
                .enumerate()
                .fold(0_u16, |bits, (j, &rest)| bits | u16::from(rest != floor) << j);
            let nibble = i ^ (turn / 16);
            ramp.high[nibble] = base.wrapping_add(floor as u8);
            [ramp.carries[0][nibble], ramp.carries[1][nibble]] = carries.to_le_bytes();
        }
        Some(ramp)
    }

    pub(crate) fn entry(&self, index: u8) -> u8 {
        let (high, low) = (usize::from(index >> 4), usize::from(index & 15));
        match (index ^ self.flip) as i8 {
            place if place < self.slope[0] => self.ends[0],
            place if place > self.slope[1] => self.ends[1],
            _ => self.high[high]
                .wrapping_add(self.low[low])
                .wrapping_add(self.carries[low / 8][high] >> (low % 8) & 1),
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
