//! Errors for unknown names, with what would work.

use syn::{Error, Ident};

/// Longer names are not compared, which takes quadratic time.
const LONGEST: usize = 64;

/// `problem`, then the nearest of `known`, or else `otherwise`.
pub(super) fn unknown(name: &Ident, problem: &str, known: &[String], otherwise: &str) -> Error {
    let typed = name.to_string().to_lowercase();
    let ranked = known
        .iter()
        .filter(|known| typed.len().max(known.len()) <= LONGEST)
        .map(|known| (distance(&typed, &known.to_lowercase()), known));
    let advice = match ranked
        .min_by_key(|&(distance, _)| distance)
        .filter(|&(distance, _)| distance <= (typed.len() + 1) / 3)
    {
        Some((_, nearest)) => format!("did you mean `{nearest}`?"),
        None => otherwise.to_string(),
    };
    Error::new(name.span(), format!("{problem}; {advice}"))
}

/// Whether a name is too like a function's to be the name of another function. It has the same letters,
/// or else it is long and lacks or doubles one.
pub(super) fn is_slip_for(typed: &str, known: &str) -> bool {
    /// The shortest name in which one letter is no more than a slip. `softplus` has eight.
    const LONG: usize = 8;
    let letters = |name: &str| {
        let mut letters: Vec<_> =
            name.to_lowercase().chars().filter(|&letter| letter != '_').collect();
        letters.sort_unstable();
        letters
    };
    let is_one_off = typed.len().abs_diff(known.len()) == 1 && distance(typed, known) == 1;
    letters(typed) == letters(known) || known.len() >= LONG && is_one_off
}

pub(super) fn quoted(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

/// The insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`.
fn distance(a: &str, b: &str) -> usize {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let mut table: Vec<Vec<usize>> = (0..=a.len()).map(|i| (i..=i + b.len()).collect()).collect();
    for i in 1..=a.len() {
        for j in 1..=b.len() {
            let swapped = (i > 1 && j > 1 && (a[i - 1], a[i - 2]) == (b[j - 2], b[j - 1]))
                .then(|| table[i - 2][j - 2] + 1);
            let replaced = table[i - 1][j - 1] + usize::from(a[i - 1] != b[j - 1]);
            table[i][j] = replaced
                .min(table[i - 1][j].min(table[i][j - 1]) + 1)
                .min(swapped.unwrap_or(usize::MAX));
        }
    }
    table[a.len()][b.len()]
}
