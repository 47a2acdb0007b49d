//! A plan that owns its lists, and so outlives the call that it was made for.

use super::array::{Array, Picks};
use super::instruction::{Positions, TileOperand, Totals};
use super::{AxisId, Binding, Loop, Nest, Outline, Plan, Product, Statement, Tiling};
use alloc::vec::Vec;
use arrayvec::ArrayVec;
use core::ops::Deref;

/// A list that owns its items.
pub(crate) trait List<T>: Clone + Deref<Target = [T]> {
    const EMPTY: Self;

    /// Replaces the items, and says whether there was room.
    fn set(&mut self, items: &[T]) -> bool;
}

impl<T: Copy> List<T> for Vec<T> {
    const EMPTY: Self = Self::new();

    fn set(&mut self, items: &[T]) -> bool {
        *self = items.to_vec();
        true
    }
}

impl<T: Copy, const MOST: usize> List<T> for ArrayVec<T, MOST> {
    const EMPTY: Self = Self::new_const();

    fn set(&mut self, items: &[T]) -> bool {
        self.clear();
        self.try_extend_from_slice(items).is_ok()
    }
}

/// Where lists keep their items.
pub(crate) trait Home: Clone {
    type List<T: Copy, const MOST: usize>: List<T>;
}

/// With room for any plan.
#[derive(Clone)]
pub(crate) enum Heap {}

impl Home for Heap {
    type List<T: Copy, const MOST: usize> = Vec<T>;
}

/// Defines [`CachedPlan`], with a field for each list of a [`Nest`] (in brackets) and of a
/// [`Plan`].
macro_rules! cached_plan {
    (
        [$($of_nest:ident: [$nested:ty; $few:literal]),*]
        $($list:ident: [$item:ty; $most:literal]),*
    ) => {
        #[derive(Clone)]
        pub(crate) struct CachedPlan<H: Home> {
            head: H::List<(Outline, Binding), 1>,
            $($of_nest: H::List<$nested, $few>,)*
            $($list: H::List<$item, $most>,)*
        }

        impl<H: Home> CachedPlan<H> {
            pub(crate) const NONE: Self =
                Self { head: List::EMPTY, $($of_nest: List::EMPTY,)* $($list: List::EMPTY),* };

            /// Becomes a copy of a plan, or none if that has no room.
            pub(crate) fn set(&mut self, plan: &Plan<'_>) {
                let fits = $(self.$of_nest.set(plan.nest.$of_nest))&&*
                    $(&& self.$list.set(plan.$list))*;
                self.head.set(fits.then_some((*plan.outline, *plan.binding)).as_slice());
            }

            pub(crate) fn view(&self) -> Option<Plan<'_>> {
                let (outline, binding) = self.head.first()?;
                let nest = Nest { $($of_nest: &self.$of_nest),* };
                Some(Plan { outline, binding, nest, $($list: &self.$list),* })
            }
        }
    };
}

// The capacities only limit a home with lists of fixed size. They are rules of thumb for common
// kernels, and a plan that exceeds one is not cached there.
cached_plan! {
    [lens: [usize; 16], axes: [AxisId; 16], loops: [Loop; 16], tables: [i32; 1024]]
    arrays: [Array; 24], first_arrays: [u16; 25], picks: [Picks; 4], tilings: [Tiling; 8],
    numbers: [f64; 24], buffers: [Array; 10], statements: [Statement; 64], body_starts: [u16; 32],
    operands: [TileOperand; 32], positions: [Positions; 6], totals: [Totals; 4],
    products: [Product; 3]
}
