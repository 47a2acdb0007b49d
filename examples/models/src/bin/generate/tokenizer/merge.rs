//! The loop of byte-pair encoding, which both kinds of vocabulary share.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Cuts `text` into characters, and joins neighbouring symbols until no pair has a rank.
///
/// `rank` gets the text of a pair and the length of its left symbol. The lowest rank is joined first, and the
/// leftmost pair among equals. A heap keeps this at `n log n`, since SentencePiece passes a whole prompt at once.
pub fn merge_symbols(text: &str, rank: impl Fn(&str, usize) -> Option<usize>) -> Vec<&str> {
    // Whether a symbol starts at each byte offset. The end of the text counts as a start.
    let mut is_start: Vec<_> = (0..=text.len()).map(|at| text.is_char_boundary(at)).collect();
    let pair_around = |is_start: &[bool], middle: usize| {
        let start = (0..middle).rfind(|&at| is_start[at])?;
        let end = (middle + 1..=text.len()).find(|&at| is_start[at])?;
        Some(Reverse((rank(&text[start..end], middle - start)?, start, middle, end)))
    };
    let mut pairs: BinaryHeap<_> =
        text.char_indices().filter_map(|(at, _)| pair_around(&is_start, at)).collect();
    while let Some(Reverse((_, start, middle, end))) = pairs.pop() {
        // A pair is out of date once either of its symbols has been joined to another.
        if is_start[start] && is_start[middle] && is_start[end] {
            is_start[middle] = false;
            pairs.extend(pair_around(&is_start, start));
            pairs.extend(pair_around(&is_start, end));
        }
    }
    let starts: Vec<_> = (0..=text.len()).filter(|&at| is_start[at]).collect();
    starts.windows(2).map(|symbol| &text[symbol[0]..symbol[1]]).collect()
}
