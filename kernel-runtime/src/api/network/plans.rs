//! Networks for the lengths that a program has met lately, which share one arena.

use super::{CompiledNetwork, Network, compile};
use crate::{Backend, Error};
use alloc::vec::Vec;

/// A network that is built and compiled again for new lengths. It keeps the recent ones, and they share
/// one arena, which grows to the largest.
///
/// Each has a note of type `T`, such as the ids of its inputs and outputs.
///
/// ```
/// use kernelsmith::{Backend, Dtype, Network, Plans, Tensor, TensorMut, ops};
///
/// let mut plans = Plans::new(8, Backend::ALL);
/// for x in [&[1.5_f32, 2.5][..], &[3.5], &[4.5, 5.5]] {
///     let (compiled, &(input, output)) = plans.get_or_build(&[x.len()], || {
///         let mut network = Network::new();
///         let (input, output) = (network.input(Dtype::F32, &[x.len()]), network.value(Dtype::U8));
///         network.node("cast", ops::CAST, &[input], &[output], &[]);
///         network.output(output);
///         Ok((network, (input, output)))
///     })?;
///     let mut y = vec![0_u8; x.len()];
///     compiled.run(&[(input, Tensor::new(x))], &mut [(output, TensorMut::new(&mut y))])?;
///     assert_eq!(y[0], x[0] as u8);
/// }
/// assert_eq!(plans.len(), 2);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Debug)]
pub struct Plans<'a, T> {
    /// The latest is last, and holds the arena.
    recent: Vec<Plan<'a, T>>,
    capacity: usize,
    backends: Vec<Backend>,
}

#[derive(Debug)]
struct Plan<'a, T> {
    lengths: Vec<usize>,
    network: CompiledNetwork<'a>,
    note: T,
}

impl<'a, T> Plans<'a, T> {
    /// Keeps up to `capacity` networks, and at least one. Each is [compiled](Network::compile) for `backends`.
    #[must_use]
    pub fn new(capacity: usize, backends: &[Backend]) -> Self {
        Self { recent: Vec::new(), capacity, backends: backends.into() }
    }

    /// The network for `lengths`, with its note. Unless it is a recent one, `build` makes both. Otherwise
    /// nothing is allocated.
    ///
    /// # Errors
    /// If `build` or compiling fails, or the arena cannot be allocated.
    pub fn get_or_build(
        &mut self,
        lengths: &[usize],
        build: impl FnOnce() -> Result<(Network<'a>, T), Error>,
    ) -> Result<(&mut CompiledNetwork<'a>, &T), Error> {
        let latest = self.recent.len().checked_sub(1);
        let known = self.recent.iter().position(|plan| plan.lengths == lengths);
        if known.is_none() || known != latest {
            let mut plan = match known {
                Some(place) => self.recent.remove(place),
                None => {
                    let (network, note) = build()?;
                    let network = compile::compile(&network, &self.backends)?;
                    Plan { lengths: lengths.into(), network, note }
                }
            };
            let arena = self.recent.last_mut().map(|latest| latest.network.give_arena());
            // The latest one has no arena now, so none can be kept.
            plan.network
                .take_arena(arena.unwrap_or_default())
                .inspect_err(|_| self.recent.clear())?;
            if self.recent.len() >= self.capacity.max(1) {
                self.recent.remove(0);
            }
            self.recent.push(plan);
        }
        let plan = self.recent.last_mut().expect("the plan was found or added");
        Ok((&mut plan.network, &plan.note))
    }

    /// The number of networks that it keeps now.
    #[must_use]
    pub fn len(&self) -> usize {
        self.recent.len()
    }

    /// Whether it keeps none.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty()
    }
}
