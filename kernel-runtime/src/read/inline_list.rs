//! A list of fixed capacity that is `Copy`, as `ArrayVec` is not. Plans are made of these, so that
//! they can be built in scratch and cached by a plain copy.

use super::nest::MAX_DIMS;
use core::ops::{Deref, DerefMut};

/// Up to `MOST` items. Adding one more panics.
#[derive(Clone, Copy)]
pub(crate) struct InlineList<T, const MOST: usize = MAX_DIMS> {
    len: u8,
    items: [T; MOST],
}

impl<T: Copy + Default, const MOST: usize> Default for InlineList<T, MOST> {
    #[inline]
    fn default() -> Self {
        Self { len: 0, items: [T::default(); MOST] }
    }
}

impl<T: Copy, const MOST: usize> InlineList<T, MOST> {
    #[inline(never)]
    pub(crate) fn insert(&mut self, place: usize, item: T) {
        self.items.copy_within(place..usize::from(self.len), place + 1);
        self.items[place] = item;
        self.len += 1;
    }

    #[inline]
    pub(crate) fn push(&mut self, item: T) {
        self.items[usize::from(self.len)] = item;
        self.len += 1;
    }

    /// Pushes an item if there is room.
    #[inline]
    pub(crate) fn try_push(&mut self, item: T) -> Option<()> {
        (self.len() < MOST).then(|| self.push(item))
    }

    #[inline(never)]
    pub(crate) fn remove(&mut self, place: usize) -> T {
        let item = self[place];
        self.copy_within(place + 1.., place);
        self.len -= 1;
        item
    }
}

impl<T: Copy + PartialEq, const MOST: usize> InlineList<T, MOST> {
    /// Removes an item, and says whether it was there.
    #[inline]
    pub(crate) fn take_out(&mut self, item: T) -> bool {
        self.iter().position(|&other| other == item).map(|place| self.remove(place)).is_some()
    }

    /// Moves an item to the end, if it is there.
    #[inline]
    pub(crate) fn make_last(&mut self, item: T) {
        if self.take_out(item) {
            self.push(item);
        }
    }
}

impl<T: PartialEq, const MOST: usize> PartialEq for InlineList<T, MOST> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: Eq, const MOST: usize> Eq for InlineList<T, MOST> {}

impl<T, const MOST: usize> DerefMut for InlineList<T, MOST> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items[..usize::from(self.len).min(MOST)]
    }
}

impl<T: Copy + Default, const MOST: usize> FromIterator<T> for InlineList<T, MOST> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut list = Self::default();
        items.into_iter().for_each(|item| list.push(item));
        list
    }
}

impl<T, const MOST: usize> Deref for InlineList<T, MOST> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.items[..usize::from(self.len).min(MOST)]
    }
}
