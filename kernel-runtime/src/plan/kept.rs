//! A plan that owns its lists, and so outlives the call that it was made for.

use super::{
    AxisId, Binding, Feed, Geometry, Loop, Nest, Outline, Picks, Plan, Product, Shelf, TempPlace,
};
use alloc::boxed::Box;

macro_rules! kept_plan {
    ([$($of_nest:ident: $nested:ty),*] $($list:ident: $item:ty),*) => {
        #[derive(Clone)]
        pub(crate) struct KeptPlan {
            outline: Outline,
            binding: Binding,
            $($of_nest: Box<[$nested]>,)*
            $($list: Box<[$item]>,)*
        }

        impl KeptPlan {
            pub(crate) fn new(plan: &Plan<'_>) -> Self {
                Self {
                    outline: *plan.outline,
                    binding: *plan.binding,
                    $($of_nest: plan.nest.$of_nest.into(),)*
                    $($list: plan.$list.into(),)*
                }
            }

            pub(crate) fn view(&self) -> Plan<'_> {
                let nest = Nest { $($of_nest: &self.$of_nest),* };
                Plan { outline: &self.outline, binding: &self.binding, nest, $($list: &self.$list),* }
            }
        }
    };
}

kept_plan! {
    [lens: usize, axes: AxisId, loops: Loop]
    feeds: Feed, first_feeds: u16, picks: Picks, geometries: Geometry, shelves: Shelf,
    temps: TempPlace, products: Product, numbers: f64
}
