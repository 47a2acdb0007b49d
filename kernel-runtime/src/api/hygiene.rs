//! What the compiler's check of the names in a body uses.

/// A binding that a later one of the same name shadows, as far as the compiler can tell.
pub struct EarlierBinding;

/// The type of any other binding.
#[diagnostic::on_unimplemented(
    message = "in Rust this name would mean an earlier binding, since the later one is in another macro",
    label = "a spec cannot tell the two apart",
    note = "rename one of them"
)]
pub trait LastBinding {}

#[diagnostic::do_not_recommend]
impl<F: Fn()> LastBinding for F {}

/// Compiles only for the last binding.
pub fn last_binding(_: impl LastBinding) {}
