//! Runs the models that the build script has imported. Clippy reads their source here too.

#![cfg(test)]

/// Declares a module with a model's source.
macro_rules! model {
    ($name:ident) => {
        mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    };
}

mod interface;
mod ops;
mod random;
