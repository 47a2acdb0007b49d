//! A gated RMS norm, as Mamba-2 has, as one op of candle. It reads the tensors where they lie.

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CustomOp3, Error, Layout, Result, Shape, WithDType, bail};
use kernelsmith::{Element, View, ViewMut, bf16, f16, kernel};

kernel! {
    fn gated_norm(x: T[.., k], gate: T[.., k], gain: T[k]; epsilon: f32) -> T[.., k] where T: f32 | f16 | bf16 {
        let gated = x * (gate / (1.0 + exp(-gate)));
        gated * (1.0 / sqrt(sum_over(k, gated * gated) / len(k) + epsilon)) * gain
    }
}

pub struct GatedNorm {
    pub epsilon: f32,
}

type Operand<'a> = (&'a CpuStorage, &'a Layout);

/// A tensor of candle as a view, with its offset and its strides.
fn view<'a, T: Element + WithDType>((storage, layout): Operand<'a>) -> Result<View<'a, T>> {
    let strides: Vec<_> = layout.stride().iter().map(|stride| stride.cast_signed()).collect();
    View::from(storage.as_slice::<T>()?)
        .with_layout(layout.start_offset(), layout.dims(), &strides)
        .map_err(Error::wrap)
}

impl GatedNorm {
    fn run<T: Element + WithDType>(
        &self,
        [x, gate, gain]: [Operand<'_>; 3],
    ) -> Result<(CpuStorage, Shape)>
    where
        (T, T, T, T): GatedNormVariant,
    {
        let (shape, len) = (x.1.shape(), x.1.shape().elem_count());
        let mut y = Vec::<T>::with_capacity(len);
        let output = ViewMut::uninit(&mut y.spare_capacity_mut()[..len], shape.dims())
            .map_err(Error::wrap)?;
        gated_norm(view::<T>(x)?, view::<T>(gate)?, view::<T>(gain)?, output, self.epsilon)
            .map_err(Error::wrap)?;
        // SAFETY: a call that succeeds has written all of its output.
        unsafe { y.set_len(len) };
        Ok((T::to_cpu_storage_owned(y), shape.clone()))
    }
}

impl CustomOp3 for GatedNorm {
    fn name(&self) -> &'static str {
        GATED_NORM.name()
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        of_x: &Layout,
        gate: &CpuStorage,
        of_gate: &Layout,
        gain: &CpuStorage,
        of_gain: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let operands = [(x, of_x), (gate, of_gate), (gain, of_gain)];
        match x {
            CpuStorage::F32(_) => self.run::<f32>(operands),
            CpuStorage::F16(_) => self.run::<f16>(operands),
            CpuStorage::BF16(_) => self.run::<bf16>(operands),
            _ => bail!("gated_norm takes f32, f16 or bf16, not {:?}", x.dtype()),
        }
    }
}
