//! Sorting for lists as short as a tensor's axes.

/// Sorts by insertion, and keeps equal items in their order.
///
/// Each use of the standard library's sort adds about 8 KiB to a program, which repays only longer lists.
pub(crate) fn sort_few_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    for end in 1..items.len() {
        let newest = key(&items[end]);
        let place = items[..end].partition_point(|item| key(item) <= newest);
        (place..end).rev().for_each(|i| items.swap(i, i + 1));
    }
}

#[test]
fn equal_keys_keep_their_order() {
    let mut items = [(2, 'a'), (1, 'b'), (2, 'c'), (0, 'd'), (1, 'e')];
    sort_few_by_key(&mut items, |item| item.0);
    assert_eq!(items.map(|item| item.1), ['d', 'b', 'e', 'a', 'c']);
}
