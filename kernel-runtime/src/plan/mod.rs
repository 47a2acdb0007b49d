//! Turns a call into tiles.
//!
//! [`bind`] matches shapes to a signature and [`check`] refuses bad calls, before anything is
//! written. A driver then builds a [`nest`] of loops, cuts it into pieces, and has the [`stager`]
//! run a tile function on each [`piece`]. Dense calls of one shape take the short way in [`dense`].

pub(crate) mod arrange;
pub(crate) mod bind;
pub(crate) mod check;
pub(crate) mod dense;
mod feed;
pub(crate) mod identity;
pub(crate) mod map;
pub(crate) mod nest;
pub(crate) mod piece;
pub(crate) mod reduce;
pub(crate) mod scratch;
pub(crate) mod split;
pub(crate) mod stager;
mod streaming;
mod table;

use crate::operand::{Raw, options::Options};
use crate::program::{Code, Program, Slot, TileFn};
use crate::{Backend, Dtype, Error, Pool};

/// One call of one variant.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub(crate) program: &'static Program,
    pub(crate) code: &'static Code,
    pub(crate) operands: &'a [Raw],
    pub(crate) attributes: &'a [f64],
    /// One that this CPU runs.
    pub(crate) backend: Backend,
    pub(crate) pool: Option<&'a dyn Pool>,
}

/// Runs a variant.
///
/// # Safety
/// The operands must be alive, outputs writable, and all of the storages that `code` was compiled
/// for. There must be a value for each attribute.
///
/// # Errors
/// If the call is bad. Nothing has then been written.
pub unsafe fn call(
    program: &'static Program,
    code: &'static Code,
    operands: &[Raw],
    attributes: &[f64],
    options: &Options<'_>,
) -> Result<(), Error> {
    let backend = options.backend.map_or_else(Backend::selected, Backend::required)?;
    // A pool runs the caller's code on this thread, which could use a copy of an `InPlace`.
    let pool = options.pool.filter(|_| !operands.iter().any(|operand| operand.may_alias));
    let call = Call { program, code, operands, attributes, backend, pool };
    // SAFETY: the caller vouches for the operands, and the backend was just checked.
    let result = unsafe {
        match options.arrangement {
            Some(arrangement) => (arrangement.run)(&call, arrangement.order),
            None => (program.driver)(&call),
        }
    };
    result.map_err(|error| error.in_kernel(&program.name))
}

impl Call<'_> {
    /// Binds the shapes and checks all else. A driver starts with this.
    pub(crate) fn prepare(&self) -> Result<bind::Binding, Error> {
        let named = || self.operands.iter().zip(self.program.operands);
        named()
            .try_for_each(|(raw, spec)| raw.check_flaw().map_err(|error| error.of(&spec.name)))?;
        let binding =
            bind::bind(self.program, &|i| Some(&self.operands[i].layout.shape), self.attributes)?;
        check::check(self, &binding)?;
        Ok(binding)
    }

    #[inline]
    pub(crate) fn tile(&self, stage: usize) -> TileFn {
        self.code.stages[stage][self.backend.slot()]
    }

    #[inline]
    pub(crate) fn working_type(&self) -> Dtype {
        if self.code.wide { Dtype::F64 } else { Dtype::F32 }
    }

    /// The operand of a slot, if it has one.
    #[inline]
    pub(crate) fn operand_in(&self, slot: Slot) -> Option<&Raw> {
        dense::operand_of(self.program, slot).map(|operand| &self.operands[operand])
    }
}

/// A number in the working type, at the start of the result.
#[inline]
fn number(code: &Code, value: f64) -> [u8; 8] {
    let mut bytes = value.to_ne_bytes();
    if !code.wide {
        bytes[..4].copy_from_slice(&(value as f32).to_ne_bytes());
    }
    bytes
}
