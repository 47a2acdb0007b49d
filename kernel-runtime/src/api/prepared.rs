//! A configured kernel with its plan, for operands whose shapes and strides stay the same.

use super::configured::raws;
use crate::exec::cached::CachedCall;
use crate::plan::cached::Heap;
use crate::plan::dense::Row;
use crate::types::{Cpu, Layout, Raw};
use crate::{Configured, Error, Shape, Tensor, TensorMut};
use alloc::{boxed::Box, vec::Vec};
use core::fmt;
#[cfg(feature = "std")]
use {crate::exec::reserve::Reserve, crate::types::scratch::MAX_STACK_SCRATCH, std::sync::Arc};

/// A call with more plans than this makes the rest as it runs. A transposed convolution with strides of
/// 8 by 8 has so many.
const MOST_PLANS: usize = 64;

/// A [`Configured`] kernel that has planned its loops for certain shapes and strides.
///
/// Each run brings its own data, scales and zero points. It allocates nothing: if its plan takes
/// more scratch than the stack should give, it brings its own. Many threads can run one `Prepared` at
/// once, and all but one of them then use scratch that their thread keeps.
///
/// ```
/// use kernelsmith::{Dtype, Tensor, TensorMut, View, ViewMut, ops};
///
/// let cast = ops::CAST.configure(&[Dtype::U8.into()], &[Dtype::F32.into()], &[])?;
/// let (x, mut y) = (vec![7_u8; 64 * 48], vec![0.0_f32; 64 * 48]);
/// let inputs = [Tensor::new(View::new(&x, &[64, 48])?.permute(&[1, 0])?)];
/// let mut outputs = [TensorMut::new(ViewMut::new(&mut y, &[48, 64])?)];
///
/// let prepared = cast.prepare(&inputs, &outputs)?;
/// assert!(prepared.explain().to_string().contains("x: staged"));
/// prepared.run(&inputs, &mut outputs)?;
/// assert_eq!(y[0], 7.0);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Prepared {
    pub(super) configured: Configured,
    /// The operands that it was prepared with. Their addresses mean nothing.
    forms: Box<[Raw]>,
    cpu: Cpu,
    row: Option<Row>,
    /// Without a row it has no elements, and so no call of that shape has one.
    shape_of_row: Shape,
    /// Otherwise a plan for each call of the spec.
    plans: Vec<CachedCall<Heap>>,
    scratch_bytes: usize,
    /// Its scratch, if that is more than the stack should give.
    #[cfg(feature = "std")]
    pub(super) reserve: Option<Arc<Reserve>>,
}

// SAFETY: it follows none of the addresses that it holds.
unsafe impl Send for Prepared {}
// SAFETY: as above.
unsafe impl Sync for Prepared {}

impl Configured {
    /// Checks and plans a call, without running it.
    ///
    /// # Errors
    /// If [`run`](Self::run) would refuse these operands, whatever their elements.
    pub fn prepare(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &[TensorMut<'_>],
    ) -> Result<Prepared, Error> {
        let mut prepared = self.prepare_without_scratch(inputs, outputs)?;
        Prepared::share_scratch(&mut [&mut prepared]);
        Ok(prepared)
    }

    pub(super) fn prepare_without_scratch(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &[TensorMut<'_>],
    ) -> Result<Prepared, Error> {
        let forms: Box<[Raw]> = raws(inputs, outputs).copied().collect();
        let row = self.rows(inputs, outputs).and_then(|rows| Row::plan(self.program(), &rows));
        // Nothing is written through these.
        let mut copies: Vec<_> =
            outputs.iter().map(|output| TensorMut(output.0, output.1)).collect();
        let mut plans = Vec::new();
        let mut scratch_bytes = 0;
        self.each_call(inputs, &mut copies, &mut |call| match row {
            Some(_) => call.check().map(drop),
            None => call.inspect(&mut |call, plan, bytes| {
                scratch_bytes = scratch_bytes.max(bytes);
                if plans.len() < MOST_PLANS {
                    let mut cached = CachedCall::NONE;
                    cached.set(call, plan);
                    plans.push(cached);
                }
            }),
        })?;
        Ok(Prepared {
            configured: self.clone(),
            cpu: Cpu::choose(self.options(outputs).backend)?,
            forms,
            row,
            shape_of_row: row.map_or(Layout::line(0).shape, |_| outputs[0].0.layout.shape),
            plans,
            scratch_bytes,
            #[cfg(feature = "std")]
            reserve: None,
        })
    }
}

impl Prepared {
    /// Gives calls that run in turn one scratch, if any takes more than the stack should give.
    #[cfg_attr(not(feature = "std"), allow(unused_variables))]
    pub(super) fn share_scratch(calls: &mut [&mut Self]) {
        #[cfg(feature = "std")]
        if let Some(bytes) = calls.iter().map(|call| call.scratch_bytes()).max()
            && bytes > MAX_STACK_SCRATCH
        {
            let reserve = Arc::new(Reserve::new(bytes));
            calls.iter_mut().for_each(|call| call.reserve = Some(reserve.clone()));
        }
    }

    /// The bytes of scratch that a run takes on each thread. With so many, [`in_scratch`](crate::in_scratch)
    /// follows the same plan.
    #[must_use]
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// Runs the kernel.
    ///
    /// # Errors
    /// If an operand differs from the one prepared for in more than its data and the values of its
    /// parameters, or as [`Configured::run`]. Nothing has then been written.
    #[inline(always)]
    pub fn run(&self, inputs: &[Tensor<'_>], outputs: &mut [TensorMut<'_>]) -> Result<(), Error> {
        let shape = &self.shape_of_row;
        self.configured.run_dense_or(inputs, outputs, Some(shape), |inputs, outputs| {
            self.run_checked(inputs, outputs)
        })
    }

    #[inline(never)]
    fn run_checked(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), Error> {
        if inputs.len() + outputs.len() != self.forms.len() {
            let (given, prepared) = (inputs.len() + outputs.len(), self.forms.len());
            let error =
                error!(Unsupported, "it was prepared for {} operands, not {}", prepared, given);
            return Err(error.in_kernel(self.configured.name()));
        }
        let differs = |(_, (raw, form)): &(usize, (&Raw, &Raw))| !raw.has_form_of(form);
        let first = raws(inputs, outputs).zip(&self.forms).enumerate().find(differs);
        let Some((i, (raw, form))) = first else {
            return self.run_any(inputs, outputs);
        };
        let mut error = raw.check_form().err().unwrap_or_else(|| difference(raw, form));
        let specs = self.configured.program().operands;
        if specs.len() == self.forms.len() {
            error = error.of(&specs[i].name);
        }
        Err(error.in_kernel(self.configured.name()))
    }

    /// Runs the kernel, with the plans that fit.
    pub(super) fn run_any(
        &self,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), Error> {
        if self.row.is_some() {
            return self.configured.run(inputs, outputs);
        }
        self.configured.each_call(inputs, outputs, &mut |call| {
            #[cfg(feature = "std")]
            let call = &call.with_reserve(self.reserve.as_deref());
            call.with_plans(&self.plans).run()
        })
    }

    /// What a run will do, for printing: its loops and tiles, which microkernel it uses, and which
    /// operands are staged through a buffer and why. Staging is what makes a layout slow.
    #[must_use]
    pub fn explain(&self) -> impl fmt::Display + use<'_> {
        Explanation(self)
    }
}

/// Says how an operand differs from the form that a plan was made for.
fn difference(raw: &Raw, form: &Raw) -> Error {
    let (given, prepared) = (raw.layout.shape, form.layout.shape);
    if raw.storage() != form.storage() {
        error!(
            Unsupported,
            "it is {}, but the kernel was prepared for {}",
            raw.storage(),
            form.storage()
        )
    } else if given != prepared {
        error!(Shape, "the kernel was prepared for the shape")
            .adding(format_args!(" {prepared:?}, not {given:?}"))
    } else {
        error!(
            Layout,
            "its strides, its packing or the layout of its scales are not those prepared for"
        )
    }
}

struct Explanation<'a>(&'a Prepared);

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Prepared { configured, cpu, row, plans, .. } = self.0;
        writeln!(f, "{configured:?} on {}", cpu.backend())?;
        row.iter().try_for_each(|row| row.fmt(f))?;
        let mut plans = plans.iter().filter_map(|cached| cached.plan.view());
        plans.try_for_each(|plan| plan.print(f))
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {:?}", self.configured.name(), self.forms)
    }
}
