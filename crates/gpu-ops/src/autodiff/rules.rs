//! Users' own choices of how a part is differentiated.

use gpu_core::internal::{Draws, RawTensor, Saved, Tracked, any_tracked, op};
use gpu_core::{Backend, Result, require};

use super::parameters::replaced;
use super::{Parameters, Role, tensors_of};

/// Runs `forward`, and differentiates it by `backward`: the way to give a kernel or a shader a gradient.
///
/// `forward` gets the inputs detached. `backward` gets the inputs, the results and the gradients by the results, and
/// gives the gradients by the inputs. If it is written in ops that have rules, this one included, the part can be
/// differentiated again. `name` is for messages.
///
/// ```
/// # use gpu_ops::prelude::*;
/// use gpu_ops::kernel::{Output, Workgroups, global_id, launch};
///
/// fn cube<B: Backend>(x: &Tensor<B, f32>) -> Result<Tensor<B, f32>> {
///     let forward = |x: &Tensor<B, f32>| {
///         let y = x.zeros_like()?;
///         launch(&x.device(), "cube", Workgroups::covering(x.len(), 128), (&x.contiguous()?, Output(&y)), |(x, y)| {
///             y.store(global_id(), x.load(global_id()) * x.load(global_id()).square());
///         })?;
///         Ok(y)
///     };
///     with_rule("cube", x, forward, |x, _y, grad| map((x, grad), |x, grad| 3.0 * x * x * grad))
/// }
///
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// assert_eq!(grad(&Tensor::new(&device, &[2.0])?, cube)?.item()?, 12.0);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub fn with_rule<B: Backend, T, U, P, R>(
    name: &'static str,
    inputs: P,
    forward: impl FnOnce(&P::Owned) -> Result<R>,
    backward: impl Fn(&P::Owned, &R, &R) -> Result<P::Owned> + Send + Sync + 'static,
) -> Result<R>
where
    P: Parameters<B, T, Owned: Send + Sync + 'static>,
    R: Parameters<B, U, Owned = R> + Send + Sync + 'static,
{
    let (saved, detached) = (Inputs::of(&inputs), replaced(&inputs, |_, _, tensor| tensor.detach()));
    let results = forward(&detached)?;
    let Some(node) = saved.node(name, &tensors(&results))? else { return Ok(results) };
    let form = replaced(&results, |_, _, tensor| tensor.detach());
    let tracked = node.keeping_results().many(tensors(&results), move |back| {
        let inputs = saved.get()?;
        let results: Vec<_> = (0..back.grads().len()).map(|position| back.result(position)).collect::<Result<_>>()?;
        let or_zeros = |(grad, result): (&Option<RawTensor>, &RawTensor)| {
            grad.clone().map_or_else(|| RawTensor::zeros(result.runtime(), result.dtype(), result.shape()), Ok)
        };
        let grads: Vec<_> = back.grads().iter().zip(&results).map(or_zeros).collect::<Result<_>>()?;
        let gradients = backward(&filled(&detached, &inputs), &filled(&form, &results), &filled(&form, &grads))?;
        Ok(tensors(&gradients).into_iter().map(Some).collect())
    });
    Ok(filled(&results, &tracked))
}

/// Runs `part` and keeps nothing of it but its inputs. The backward pass runs it again, which trades time for memory.
///
/// All that needs a gradient must come through `inputs`, the part's own layers too. The second run draws the same
/// random numbers and leaves running statistics alone, as long as it does so on its own thread. What it captures must
/// not change in between.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let (x, w) = (Tensor::new(&device, &[2.0f32])?, Tensor::new(&device, &[3.0f32])?);
/// let by_w = grad(&w, |w| recompute((&x, w), |(x, w)| (x * w)?.square()))?;
/// assert_eq!(by_w.item()?, 24.0);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub fn recompute<B: Backend, T, U, P, R>(
    inputs: P,
    part: impl Fn(&P::Owned) -> Result<R> + Send + Sync + 'static,
) -> Result<R>
where
    P: Parameters<B, T, Owned: Send + Sync + 'static>,
    R: Parameters<B, U, Owned = R>,
{
    let (saved, detached) = (Inputs::of(&inputs), replaced(&inputs, |_, _, tensor| tensor.detach()));
    let (draws, results) = Draws::note(|| part(&detached));
    let results = results?;
    let Some(node) = saved.node("recompute", &tensors(&results))? else { return Ok(results) };
    let tracked = node.many(tensors(&results), move |back| {
        back.through(&saved.get()?.iter().collect::<Vec<_>>(), |inputs| {
            let again = tensors(&draws.repeat(|| part(&filled(&detached, inputs)))?);
            require!(again.len() == back.grads().len(), "the part gives other results than it did the first time");
            Ok(again)
        })
    });
    Ok(filled(&results, &tracked))
}

/// The inputs of a part of a model as they were before it ran, each with whether it is meant to stay so.
struct Inputs(Vec<(RawTensor, Option<Saved>)>);

impl Inputs {
    fn of<B: Backend, T>(inputs: &impl Parameters<B, T>) -> Self {
        let save = |(_, role, tensor): (String, Role, RawTensor)| {
            let saved = (role != Role::Statistic).then(|| Saved::new(&tensor));
            (if tensor.is_tracked() { tensor } else { tensor.detach() }, saved)
        };
        Self(tensors_of(inputs).into_iter().map(save).collect())
    }

    fn get(&self) -> Result<Vec<RawTensor>> {
        self.0.iter().map(|(tensor, saved)| saved.as_ref().map_or(Ok(tensor), Saved::get).cloned()).collect()
    }

    /// The node of the results that the part gave for the detached inputs, unless no input is tracked.
    fn node(&self, name: &'static str, results: &[RawTensor]) -> Result<Option<Tracked>> {
        op(name, || {
            require!(
                !results.iter().any(RawTensor::is_tracked),
                "the closure captures a tensor that is being differentiated; pass it among the inputs"
            );
            let inputs: Vec<_> = self.0.iter().map(|(tensor, _)| tensor).collect();
            any_tracked(&inputs).then(|| self.get().map(|_| Tracked::new(name, &inputs))).transpose()
        })
    }
}

fn tensors<B: Backend, T>(whole: &impl Parameters<B, T>) -> Vec<RawTensor> {
    tensors_of(whole).into_iter().map(|(_, _, tensor)| tensor).collect()
}

/// `form`, with these in the places of its tensors.
fn filled<B: Backend, T, P: Parameters<B, T>>(form: &P, tensors: &[RawTensor]) -> P::Owned {
    let mut tensors = tensors.iter();
    replaced(form, |_, _, own| tensors.next().unwrap_or(own).clone())
}
