//! Kernels by name.

use crate::types::error::Listed;
use crate::{Error, Kernel};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

/// A set of kernels, for engines that learn op names from a model file.
///
/// `ops::registry()` gives one that holds the op library.
///
/// ```
/// kernelsmith::kernel! { fn square(x: f32) -> f32 { x * x } }
///
/// let mut registry = kernelsmith::ops::registry();
/// registry.register(SQUARE)?;
/// assert_eq!(registry.find("square")?.name(), "square");
/// assert!(registry.find("sqare").unwrap_err().to_string().contains("The nearest: square"));
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Registry(BTreeMap<&'static str, Entry>);

#[derive(Clone, Copy, Debug)]
struct Entry {
    kernel: Kernel,
    is_built_in: bool,
}

impl Registry {
    /// An empty registry.
    #[must_use]
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    #[doc(hidden)]
    pub fn __with_built_in(kernels: impl Iterator<Item = Kernel>) -> Self {
        Self(kernels.map(|kernel| (kernel.name(), Entry { kernel, is_built_in: true })).collect())
    }

    /// Adds a kernel under its own name.
    ///
    /// It takes the place of an op of that name from `ops::registry()`, so that a program keeps its
    /// own kernel when a later release, or another crate's choice of features, adds such an op.
    ///
    /// # Errors
    /// If a kernel of that name was registered before. The registry keeps that one.
    pub fn register(&mut self, kernel: Kernel) -> Result<(), Error> {
        let is_free = self.0.get(kernel.name()).is_none_or(|entry| entry.is_built_in);
        ensure!(
            is_free,
            Name,
            "a kernel named `{}` is already registered",
            kernel.name_in_errors()
        );
        self.0.insert(kernel.name(), Entry { kernel, is_built_in: false });
        Ok(())
    }

    /// The kernel of that name.
    ///
    /// # Errors
    /// If there is none, listing the nearest names.
    pub fn find(&self, name: &str) -> Result<Kernel, Error> {
        self.0.get(name).map(|entry| entry.kernel).ok_or_else(|| {
            let error = error!(Name, "no kernel is named").adding(format_args!(" `{name}`"));
            let mut known: Vec<_> = self.0.keys().collect();
            known.sort_by_cached_key(|known| edit_distance(name, known));
            match known.len() {
                0 => error.adding(format_args!(": the registry is empty")),
                _ => error.adding(format_args!(". The nearest: {}", Listed(known.iter().take(3)))),
            }
        })
    }

    /// The kernels, in the order of their names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Kernel> + Clone {
        self.0.values().map(|entry| entry.kernel)
    }
}

/// The insertions, deletions and replacements that turn one name into the other, ignoring case.
fn edit_distance(from: &str, to: &str) -> usize {
    let mut row: Vec<usize> = (0..=to.len()).collect();
    for (i, a) in from.bytes().enumerate() {
        let mut diagonal = core::mem::replace(&mut row[0], i + 1);
        for (j, b) in to.bytes().enumerate() {
            let replaced = diagonal + usize::from(!a.eq_ignore_ascii_case(&b));
            diagonal = row[j + 1];
            row[j + 1] = replaced.min(row[j] + 1).min(diagonal + 1);
        }
    }
    row[to.len()]
}
