//! The checksum that ties a file of weights to the source that was generated with it.

/// A checksum of bytes. It tells files apart, but does not withstand someone who wants them to agree.
///
/// It is FNV-1a on 64-bit words, with a rotation so that high bits reach the low ones. Four lanes take
/// the words in turn, so that their multiplications overlap.
#[must_use]
pub fn checksum(bytes: &[u8]) -> u64 {
    const BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x0100_0000_01b3;
    let step = |state: u64, word: u64| (state ^ word).wrapping_mul(PRIME).rotate_left(29);

    let (words, _) = bytes.as_chunks::<8>();
    let (rows, _) = words.as_chunks::<4>();
    let [mut a, mut b, mut c, mut d] = [BASIS; 4];
    for row in rows {
        a = step(a, u64::from_le_bytes(row[0]));
        b = step(b, u64::from_le_bytes(row[1]));
        c = step(c, u64::from_le_bytes(row[2]));
        d = step(d, u64::from_le_bytes(row[3]));
    }
    let rest = bytes[size_of_val(rows)..].iter().map(|&byte| u64::from(byte));
    [a, b, c, d].into_iter().chain(rest).fold(bytes.len() as u64, step)
}

#[cfg(test)]
mod tests {
    /// Generated source that users have checked in holds such numbers, so they must never change.
    #[test]
    fn checksums_stay_the_same() {
        let bytes: [u8; 70] = core::array::from_fn(|place| place as u8);
        assert_eq!(
            [super::checksum(&[]), super::checksum(&bytes)],
            [0xf76e_8070_d674_a5a4, 0x1fbd_972a_1a12_2a0f]
        );
    }
}
