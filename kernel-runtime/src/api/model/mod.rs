//! Whole models: weights, and a graph of kernel calls whose lengths can change from run to run.
//!
//! The source that `kernelsmith-onnx` generates is written with this module, and so can a model of
//! your own be. A [`Definition`] is all that the source says. [`Weights`] loads and packs its weights
//! once, and each thread runs it in a [`Session`], which plans a [`Network`](crate::Network) for each
//! set of lengths.
//!
//! ```
//! use kernelsmith::model::{Array, Definition, Dim, Graph, Port, Session, Weight, Weights, WeightsFile};
//! use kernelsmith::{Dtype::F32, Tensor, View};
//!
//! kernelsmith::kernel! {
//!     fn project(x: f32[m, k], weights: f32[n, k]) -> f32[m, n] { dot(k, x, weights) }
//! }
//!
//! fn plan(graph: &mut Graph<'_>) {
//!     let batch = graph.length("batch");
//!     graph.value("projected", F32, &[batch, 1]);
//!     graph.call(PROJECT, &["x", "weights"], &["projected"], &[]);
//!     graph.output("y", "projected", &[batch, 1]);
//! }
//!
//! static DEFINITION: Definition = Definition::new(
//!     &[Port::new("x", F32, &[Dim::Named("batch"), Dim::Fixed(2)])],
//!     &["y"],
//!     &[plan],
//! )
//! .with_weights(WeightsFile::unchecked(), &[Weight::at(0, "weights", F32, &[1, 2]).packed(&[1])]);
//!
//! let file = [10.0_f32, 1.0].map(f32::to_le_bytes).concat();
//! let weights = Weights::from_bytes(&DEFINITION, &file)?;
//! let (x, mut y) = (View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?, Array::<f32>::default());
//! Session::new(&weights).run(&[Tensor::new(x)], &mut [&mut y])?;
//! assert_eq!((y.shape(), &y[..]), (&[2, 1][..], &[12.0, 34.0][..]));
//! # Ok::<(), kernelsmith::Error>(())
//! ```

mod array;
mod graph;
mod inputs;
mod memory;
mod session;
mod weights;

pub use array::{Array, Destination};
pub use graph::Graph;
pub use inputs::{Dim, Port};
pub use session::Session;
pub use weights::{Weight, Weights, WeightsFile};

/// Adds some of a model's calls to a [`Graph`].
pub type Stage = fn(&mut Graph<'_>);

/// A model: its inputs, its outputs, its weights and its calls.
#[derive(Clone, Copy, Debug)]
pub struct Definition {
    inputs: &'static [Port],
    outputs: &'static [&'static str],
    stages: &'static [Stage],
    file: WeightsFile,
    weights: &'static [Weight],
    preparation: Option<Stage>,
}

impl Definition {
    /// A model with no weights. Its `stages` are planned and run in turn, so each can have lengths that
    /// an earlier one [computed](Graph::keep_as_length).
    #[must_use]
    pub const fn new(
        inputs: &'static [Port],
        outputs: &'static [&'static str],
        stages: &'static [Stage],
    ) -> Self {
        Self {
            inputs,
            outputs,
            stages,
            file: WeightsFile::unchecked(),
            weights: &[],
            preparation: None,
        }
    }

    /// Gives it weights, which its calls read by name.
    #[must_use]
    pub const fn with_weights(self, file: WeightsFile, weights: &'static [Weight]) -> Self {
        Self { file, weights, ..self }
    }

    /// Gives it calls that run once, when the weights are loaded. They read the weights of the file,
    /// before any is packed, and [keep](Graph::keep) a value for each [computed](Weight::computed) one.
    #[must_use]
    pub const fn with_preparation(self, preparation: Stage) -> Self {
        Self { preparation: Some(preparation), ..self }
    }

    /// Its inputs, in the order that a run takes them.
    #[must_use]
    pub fn inputs(&self) -> &'static [Port] {
        self.inputs
    }

    /// The names of its outputs, in the order that a run takes them.
    #[must_use]
    pub fn outputs(&self) -> &'static [&'static str] {
        self.outputs
    }
}
