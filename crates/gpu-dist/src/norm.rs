//! Batch norm over the rows of all ranks.

use gpu_core::internal::{RawTensor, common_dtype, is_repeated, map_one, map_raw_into};
use gpu_core::{DType, require};
use gpu_ops::RunningStatistics;
use gpu_ops::prelude::*;

use crate::Communicator;
use crate::collectives::rows_of;

impl<B: Backend> Communicator<B> {
    /// [`Norms::batch_norm`] as if the rows of all ranks were one batch: PyTorch's `SyncBatchNorm` in training. Every rank's
    /// `running` gets the same update.
    ///
    /// ```
    /// # use gpu_ops::prelude::*;
    /// let comm = gpu_dist::Communicator::<gpu_cpu::Cpu>::open()?;
    /// let x = Tensor::new(&comm.device(), &[[1.0f32], [5.0]])?;
    /// assert_eq!(comm.batch_norm(&x, None, None, None, 0.0)?.to_vec()?, [-1.0, 1.0]);
    /// # Ok::<(), gpu_ops::Error>(())
    /// ```
    pub fn batch_norm<'a, T: Float>(
        &self,
        x: &'a Tensor<B, T>,
        weight: impl Into<Option<&'a Tensor<B, T>>>,
        bias: impl Into<Option<&'a Tensor<B, T>>>,
        running: impl Into<Option<&'a RunningStatistics<B, T>>>,
        eps: f64,
    ) -> Result<Tensor<B, T>> {
        let (affine, running) = ([weight.into(), bias.into()], running.into());
        if self.ranks() == 1 {
            return x.batch_norm(affine[0], affine[1], running, eps);
        }
        let normalize = if T::DTYPE == DType::F64 { Self::normalize::<T, f64> } else { Self::normalize::<T, f32> };
        Tensor::from_op("batch_norm", || self.group.run("batch_norm", || normalize(self, x, affine, running, eps)))
    }

    /// It computes in `U`.
    fn normalize<T: Float, U: Float>(
        &self,
        x: &Tensor<B, T>,
        affine: [Option<&Tensor<B, T>>; 2],
        running: Option<&RunningStatistics<B, T>>,
        eps: f64,
    ) -> Result<RawTensor> {
        require!(x.raw().rank() == 2, "`x` has shape {:?}, and must be [rows, features]", x.shape());
        if let Some(RunningStatistics { mean, var, momentum, .. }) = running {
            common_dtype(x.raw(), &[mean.raw(), var.raw()])?;
            let fits = [mean, var].iter().all(|average| average.shape() == &x.shape()[1..]);
            require!(fits, "the running statistics must have one element for each of the {} features", x.shape()[1]);
            require!((0.0..=1.0).contains(momentum), "`momentum` is {momentum}, and must be from 0 to 1");
        }
        let (rows, widen) = (x.shape()[0], |x: &Tensor<B, T>| x.raw().to_dtype(U::DTYPE).map(Tensor::<B, U>::from_raw));
        let all: usize = self.group.agree(&format!("batch_norm({})", rows_of(x.raw())), rows)?.iter().sum();
        require!(all > 1, "the ranks have {all} rows together, and a variance takes more");

        let (x, [weight, bias]) = (widen(x)?, affine.map(|part| part.map(widen).transpose()));
        let mean = self.mean(&x.mean(0)?, rows)?;
        let var = self.mean(&lazy_map((&x, &mean), |x, mean| (x - mean) * (x - mean))?.mean(0)?, rows)?;
        let out = x.batch_norm_by(&weight?, &bias?, &mean, &var, eps)?.raw().to_dtype(T::DTYPE)?;
        if let Some(running) = running.filter(|_| !is_repeated()) {
            let unbiased = map_one(&[&var.raw().detach()], U::DTYPE, |v| v[0] * (all as f64 / (all - 1) as f64))?;
            for (average, new) in [(running.mean.raw(), &mean.raw().detach()), (running.var.raw(), &unbiased)] {
                let share = running.momentum;
                map_raw_into(&[average], &[average, new], |v| vec![v[0] * (1.0 - share) + v[1] * share])?;
            }
            map_into(&running.batches, &running.batches, |batches| batches + 1)?;
        }
        Ok(out)
    }
}
