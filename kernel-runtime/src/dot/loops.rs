//! The loops around the products of a call: which give rows, which columns, and which threads.
//!
//! Only the values move along the rows, and only the weights along the columns. Every other loop
//! is a batch. `k` is not a loop of the nest.

use super::factor::{Factor, Product, Variation};
use super::panel::PANEL;
use super::tiling::MAX_ROWS;
use crate::Error;
use crate::plan::bind::{AXES, Binding};
use crate::plan::nest::{Nest, Role};
use crate::plan::{Call, split};
use crate::pool::{parts_for, run_parts};
use crate::program::MAX_DOTS;
use arrayvec::ArrayVec;

/// The multiply-adds that take about as long as one element of an elementwise kernel.
const PRODUCTS_PER_ELEMENT: usize = 8;

pub(super) struct Loops<'a> {
    /// The walks of the streams, then those of the products.
    pub(super) nest: Nest,
    pub(super) stream_walks: usize,
    pub(super) products: ArrayVec<Product<'a>, MAX_DOTS>,
}

impl<'a> Loops<'a> {
    pub(super) const fn new() -> Self {
        Self { nest: Nest::new(), stream_walks: 0, products: ArrayVec::new_const() }
    }

    /// Fills empty loops, and refuses operands that `dot` cannot multiply.
    ///
    /// # Safety
    /// The call's operands must be alive, and have been checked.
    pub(super) unsafe fn build(&mut self, call: &Call<'a>, binding: &Binding) -> Result<(), Error> {
        let program = call.program;
        let axes: ArrayVec<u8, AXES> =
            binding.members(program.iterated & !program.reduced).collect();
        let k = program.reduced.trailing_zeros() as u8;
        let place = |axes: &[u8], axis: u8| axes.iter().take_while(|&&other| other != axis).count();
        self.nest.build(call, binding, &axes)?;
        self.stream_walks = self.nest.walks.len();
        for dot in program.dots {
            let names = dot.map(|operand| &program.operands[usize::from(operand)].name);
            let has_room = self.nest.walks.remaining_capacity() >= 2 * Factor::WALKS;
            ensure!(has_room, Unsupported, "too many operands have arrays of scales");
            let [values, weights] = dot.map(usize::from).map(|operand| {
                let (raw, own) = (&call.operands[operand], &binding.axes[operand]);
                let loop_of = |dimension: usize| place(&axes, own[dimension]);
                // SAFETY: the contract is the same.
                unsafe { Factor::new(raw, place(own, k), &mut self.nest, &loop_of) }
                    .map_err(|error| error.of(&program.operands[operand].name))
            });
            let product = Product { values: values?, weights: weights? };
            if product.is_integer() {
                let [values, weights] = [&product.values, &product.weights].map(|f| f.variation);
                check_groups(values, Variation::Constant).map_err(|error| error.of(names[0]))?;
                check_groups(weights, values).map_err(|error| error.of(names[1]))?;
            }
            self.products.push(product);
        }
        Ok(())
    }

    /// Merges loops, and leaves the rows and then the columns innermost.
    pub(super) fn choose_axes(&mut self) {
        self.nest.simplify();
        let len = |axis: Option<usize>| axis.map_or(1, |axis| self.nest.lens[axis]);
        let (rows, cols) = (len(self.row_axis()), len(self.col_axis()));
        // A narrow panel is mostly padding, and neither rule of arithmetic favours a side.
        let none_packed =
            self.products.iter().all(|product| product.weights.matrix.packed.is_none());
        if cols < PANEL / 2 && rows > cols && none_packed {
            for Product { values, weights } in &mut self.products {
                core::mem::swap(values, weights);
            }
        }
        let end = self.nest.lens.len();
        match self.col_axis() {
            Some(axis) => self.nest.move_axis(axis, end - 1),
            None => self.nest.insert_axis(end, 1),
        }
        let last = self.nest.lens.len() - 1;
        match self.longest(last, |product, axis| self.is_still(&product.weights, axis)) {
            Some(axis) => self.nest.move_axis(axis, last - 1),
            None => self.nest.insert_axis(last, 1),
        }
        self.nest.inner = self.nest.lens.len() - 1;
    }

    fn row_axis(&self) -> Option<usize> {
        self.longest(self.nest.lens.len(), |product, axis| self.is_still(&product.weights, axis))
    }

    fn col_axis(&self) -> Option<usize> {
        self.longest(self.nest.lens.len(), |Product { values, weights }, axis| {
            let follows_panels = || self.nest.walks[weights.walks.start].strides[axis] == 1;
            self.is_still(values, axis) && (weights.matrix.packed.is_none() || follows_panels())
        })
    }

    fn is_still(&self, factor: &Factor<'_>, axis: usize) -> bool {
        self.nest.walks[factor.walks.clone()].iter().all(|walk| walk.strides[axis] == 0)
    }

    /// The longest loop before `end` that suits every product.
    fn longest(&self, end: usize, suits: impl Fn(&Product<'_>, usize) -> bool) -> Option<usize> {
        (0..end)
            .filter(|&axis| self.products.iter().all(|product| suits(product, axis)))
            .max_by_key(|&axis| self.nest.lens[axis])
    }

    /// Runs `run` on nests that together cover the loops.
    ///
    /// # Safety
    /// `run` must write only to the output elements of the nest that it is given.
    pub(super) unsafe fn in_parts(&self, call: &Call<'_>, run: &dyn Fn(&Nest)) {
        let (nest, end) = (&self.nest, self.nest.lens.len());
        let depth = self.products[0].values.matrix.depth;
        let work = nest.volume(0..end).saturating_mul(depth.div_ceil(PRODUCTS_PER_ELEMENT));
        let parts = parts_for(call.pool, work);
        if parts == 1 {
            return run(nest);
        }
        let (axis, cuts) =
            if nest.walks.iter().any(|walk| walk.role == Role::Output && walk.dtype.bits() == 4) {
                split::cut(nest, end, parts)
            } else {
                // Whole tiles of rows and whole panels, so that no part repeats another's packing.
                let grain = |axis: usize| [PANEL, MAX_ROWS, 1][(end - 1 - axis).min(2)];
                let grains = |axis: usize| nest.lens[axis].div_ceil(grain(axis));
                let axis = (0..end).rev().max_by_key(|&axis| grains(axis).min(4 * parts));
                let axis = axis.unwrap_or(0);
                let (grains, parts) = (grains(axis), parts.min(grains(axis)));
                let start = |part: usize| grains / parts * part + part.min(grains % parts);
                let cut = |part| (start(part) * grain(axis)).min(nest.lens[axis]);
                (axis, (0..=parts).map(cut).collect())
            };
        // SAFETY: parts have different elements, and `split::cut` keeps shared bytes in one.
        unsafe {
            run_parts(call.pool, cuts.len() - 1, &|part| {
                let mut own = nest.clone();
                own.narrow(axis, cuts[part]..cuts[part + 1]);
                run(&own);
            });
        }
    }
}

/// Integers are summed a group at a time, so the scales of both operands must allow that.
fn check_groups(own: Variation, other: Variation) -> Result<(), Error> {
    ensure!(
        own != Variation::Elements,
        Quantization,
        "in a `dot` of two integer operands, scales can vary along the summed axis only in blocks"
    );
    if let (Variation::Blocks(own), Variation::Blocks(other)) = (own, other) {
        ensure!(
            own == other,
            Quantization,
            "its blocks have length {}, but those of the other operand of `dot` have {}",
            own,
            other
        );
    }
    Ok(())
}
