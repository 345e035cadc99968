//! From a closure to its gradient.

use std::fmt;
use std::marker::PhantomData;

use gpu_core::internal::{Any, Dims, RawTensor, Tape, op};
use gpu_core::{Backend, DType, Float, Result, Tensor, require};

use super::parameters::replaced;
use super::{Parameters, Role, sum_to, tensors_of};

/// Runs `loss` on `inputs`, and gives its one number and the gradient of that by each of them.
///
/// `inputs` is a tensor, a model, or a tuple or list of such, and the gradients have the same form. The closure gets
/// them as *tracked* handles, and must use those: all that it captures is a constant. An input that the loss does not
/// depend on gets zeros. Calls may be nested, to any depth, for gradients of gradients.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let (w, b) = (Tensor::new(&device, &[3.0f32])?, Tensor::new(&device, &[1.0f32])?);
/// let (loss, (by_w, by_b)) = value_and_grad((&w, &b), |(w, b)| (w * w + b)?.square())?;
/// assert_eq!((loss.item()?, by_w.item()?, by_b.item()?), (100.0, 120.0, 20.0));
/// # Ok::<(), gpu_ops::Error>(())
/// ```
///
/// A tensor that the closure stores elsewhere, such as the logits, is an ordinary one once the closure has returned.
///
/// # Errors
/// Those of the closure, in which an op without a rule refuses a tracked tensor; a result that is not one element; a
/// closure that uses none of its inputs; and a tensor that an op has saved and that was then changed in place.
pub fn value_and_grad<B: Backend, T, U: Float, P: Parameters<B, T>>(
    inputs: P,
    loss: impl FnOnce(&P::Owned) -> Result<Tensor<B, U>>,
) -> Result<(Tensor<B, U>, P::Owned)> {
    let (loss, pullback) = vjp(inputs, loss)?;
    let one = op("value_and_grad", || {
        require!(
            loss.len() == 1,
            "the loss has shape {:?}, and must be one number; take its `sum` or `mean`",
            loss.shape()
        );
        RawTensor::full(loss.raw().runtime(), U::DTYPE, loss.shape(), Any::number(U::DTYPE.register(), 1))
    })?;
    Ok((loss, pullback.run(vec![one])?))
}

/// The gradients of [`value_and_grad`] alone.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[2.0f32])?;
/// let curvature = grad(&x, |x| grad(x, |x| x.pow(3.0)))?;
/// assert_eq!(curvature.item()?, 12.0);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub fn grad<B: Backend, T, U: Float, P: Parameters<B, T>>(
    inputs: P,
    loss: impl FnOnce(&P::Owned) -> Result<Tensor<B, U>>,
) -> Result<P::Owned> {
    Ok(value_and_grad(inputs, loss)?.1)
}

/// As [`value_and_grad`], for results of any number and shape: it gives them, and the backward pass to run later.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let x = Tensor::new(&device, &[1.0f32, 2.0])?;
/// let (y, pullback) = vjp(&x, |x| x * x)?;
/// assert_eq!(y.to_vec()?, [1.0, 4.0]);
/// assert_eq!(pullback.apply(&Tensor::new(&device, &[10.0, 1.0])?)?.to_vec()?, [20.0, 4.0]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
#[allow(clippy::type_complexity, reason = "an alias would hide what the caller gets")]
pub fn vjp<B: Backend, T, U, P: Parameters<B, T>, R: Parameters<B, U>>(
    inputs: P,
    function: impl FnOnce(&P::Owned) -> Result<R>,
) -> Result<(R::Owned, Pullback<B, T, U, P::Owned>)> {
    op("vjp", || {
        require!(!trained(&inputs).is_empty(), "the inputs hold no float tensor to differentiate by");
        Ok(())
    })?;
    let (mut tape, mut watches) = (Tape::new(sum_to), false);
    let results = function(&replaced(&inputs, |_, role, tensor| {
        watches |= role == Role::Trained && !tensor.is_empty();
        if role == Role::Trained { tape.watch(tensor) } else { tensor.clone() }
    }))?;
    let floats = trained(&results);
    tape.close(&floats);
    op("vjp", || {
        floats.iter().try_for_each(RawTensor::require_unspoiled)?;
        require!(
            tape.was_used() || !watches || floats.is_empty(),
            "the closure computes no float from its inputs; use the handles that it is given, and not those from outside"
        );
        Ok(())
    })?;
    // An outer differentiation may still need the results' history. Otherwise they must not keep it alive.
    let results = replaced(&results, |_, _, tensor| if tensor.is_tracked() { tensor.clone() } else { tensor.detach() });
    let kinds = floats.iter().map(|result| (result.dtype(), *result.shape())).collect();
    Ok((
        results,
        Pullback { tape, kinds, inputs: replaced(&inputs, |_, _, tensor| tensor.detach()), types: PhantomData },
    ))
}

fn trained<B: Backend, T>(whole: &impl Parameters<B, T>) -> Vec<RawTensor> {
    tensors_of(whole).into_iter().filter_map(|(_, role, tensor)| (role == Role::Trained).then_some(tensor)).collect()
}

/// The backward pass of a [`vjp`], by inputs of type `P`. It holds what the ops have saved.
#[must_use]
pub struct Pullback<B, T, U, P> {
    tape: Tape,
    /// Of the float results.
    kinds: Vec<(DType, Dims)>,
    inputs: P,
    types: PhantomData<(B, T, U)>,
}

impl<B: Backend, T, U, P: Parameters<B, T, Owned = P>> Pullback<B, T, U, P> {
    /// The gradients by the inputs, from one by each float result, in the results' order. Each is a new tensor.
    pub fn apply(self, by_results: impl Parameters<B, U>) -> Result<P> {
        let given = trained(&by_results);
        op("vjp", || {
            let (count, wanted) = (given.len(), self.kinds.len());
            require!(count == wanted, "there are {count} gradients for {wanted} float results");
            given.iter().zip(&self.kinds).try_for_each(|(gradient, (dtype, shape))| {
                let (given_dtype, given_shape) = (gradient.dtype(), gradient.shape());
                let fits = (given_dtype, given_shape) == (*dtype, shape);
                require!(fits, "a gradient is {given_dtype}{given_shape:?}, and its result {dtype}{shape:?}");
                Ok(())
            })
        })?;
        self.run(given)
    }

    fn run(self, by_results: Vec<RawTensor>) -> Result<P> {
        let found = self.tape.gradients(by_results.into_iter().map(Some).collect())?;
        let own = |(gradient, input): (Option<RawTensor>, RawTensor)| match gradient {
            None => RawTensor::zeros(input.runtime(), input.dtype(), input.shape()),
            Some(gradient) if gradient.is_tracked() => Ok(gradient),
            Some(gradient) if gradient.is_contiguous() && gradient.is_sole_view() => Ok(gradient.detach()),
            // Callers scale gradients in place, so none may share its elements.
            Some(gradient) => gradient.copy(),
        };
        let mut gradients =
            found.into_iter().zip(trained(&self.inputs)).map(own).collect::<Result<Vec<_>>>()?.into_iter();
        Ok(replaced(&self.inputs, |_, role, tensor| {
            (role == Role::Trained).then(|| gradients.next()).flatten().unwrap_or_else(|| tensor.clone())
        }))
    }
}

impl<B, T, U, P> fmt::Debug for Pullback<B, T, U, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pullback").field("results", &self.kinds).finish_non_exhaustive()
    }
}
