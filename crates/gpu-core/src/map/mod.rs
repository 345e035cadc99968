//! Any elementwise closure as one kernel.

mod formula;
mod gradient;
mod linear;
mod run;
mod tiled;
mod typed;

use gpu_ir::internal::Fragment;

pub use self::formula::RawOperand;
pub use self::gradient::MapRule;
pub use self::typed::{MapInputs, MapOutputs, map, map_into};
use crate::autodiff::any_tracked;
use crate::internal::Any;
use crate::launch::{Kept, Walk};
use crate::raw::{Dims, RawTensor, broadcast_shapes};
use crate::recording::fusible_map;
use crate::{DType, Few, Result, refuse, require};

/// Records a closure of one element of each input.
pub fn trace<R: AsRef<[Any]>>(inputs: &[&RawTensor], body: impl FnOnce(&[Any]) -> R) -> Result<Fragment> {
    Ok(Fragment::trace(inputs.iter().map(|input| input.dtype().register()), body)?)
}

/// New contiguous tensors of a closure's results, converted to `dtypes`, over at least one broadcast input.
pub fn map_raw(
    inputs: &[&RawTensor],
    dtypes: &[DType],
    body: impl FnOnce(&[Any]) -> Vec<Any>,
) -> Result<Vec<RawTensor>> {
    map_traced(inputs, dtypes, &trace(inputs, body)?)
}

/// [`map_raw`] with one result.
pub fn map_one(inputs: &[&RawTensor], dtype: DType, body: impl FnOnce(&[Any]) -> Any) -> Result<RawTensor> {
    map_one_traced(inputs, dtype, &trace(inputs, |values| [body(values)])?)
}

fn map_one_traced(inputs: &[&RawTensor], dtype: DType, closure: &Fragment) -> Result<RawTensor> {
    if any_tracked(inputs) {
        return Ok(gradient::tracked_map(inputs, &[dtype], closure)?.remove(0));
    }
    let output = inputs[0].new_uninitialized(dtype, &common_shape(inputs)?)?;
    run(&[&output], inputs, closure, None)?;
    Ok(output)
}

/// Writes a closure's results, converted, into at least one destination. They have one shape, to which the inputs
/// broadcast. All the inputs are read as they were before the call.
pub fn map_raw_into(
    outputs: &[&RawTensor],
    inputs: &[&RawTensor],
    body: impl FnOnce(&[Any]) -> Vec<Any>,
) -> Result<()> {
    run_into(outputs, inputs, &trace(inputs, body)?)
}

/// [`map_raw`] with a closure that is already traced.
pub fn map_traced(inputs: &[&RawTensor], dtypes: &[DType], closure: &Fragment) -> Result<Vec<RawTensor>> {
    if any_tracked(inputs) {
        return gradient::tracked_map(inputs, dtypes, closure);
    }
    let shape = common_shape(inputs)?;
    let outputs: Vec<_> =
        dtypes.iter().map(|&dtype| inputs[0].new_uninitialized(dtype, &shape)).collect::<Result<_>>()?;
    run(&outputs.iter().collect::<Few<_>>(), inputs, closure, None)?;
    Ok(outputs)
}

fn common_shape(inputs: &[&RawTensor]) -> Result<Dims> {
    let mut shape = *inputs[0].shape();
    for input in &inputs[1..] {
        if *input.shape() != shape {
            shape = broadcast_shapes(&shape, input.shape())?;
        }
    }
    Ok(shape)
}

fn run_into(outputs: &[&RawTensor], inputs: &[&RawTensor], closure: &Fragment) -> Result<()> {
    let shape = outputs[0].shape();
    let mut interleaved = false;
    for (position, output) in outputs.iter().enumerate() {
        require!(output.shape() == shape, "the destinations have shapes {shape:?} and {:?}", output.shape());
        output.require_writable()?;
        for earlier in outputs[..position].iter().filter(|earlier| earlier.may_overlap(output)) {
            require!(!same_elements(earlier, output), "two destinations are the same tensor");
            interleaved = true;
        }
    }
    if interleaved {
        // They may share elements, and then the later destination wins.
        let apart: Vec<_> =
            outputs.iter().map(|output| output.new_uninitialized(output.dtype(), shape)).collect::<Result<_>>()?;
        run(&apart.iter().collect::<Vec<_>>(), inputs, closure, None)?;
        let copy_all = || outputs.iter().zip(&apart).try_for_each(|(output, result)| output.copy_from(result));
        return outputs[0].runtime().all_or_nothing(copy_all);
    }
    // An invocation reads its elements before it writes them, so only a partial overlap is a hazard.
    let is_hazard =
        |input: &RawTensor| outputs.iter().any(|output| output.may_overlap(input) && !same_elements(output, input));
    if !inputs.iter().any(|input| is_hazard(input)) {
        return run(outputs, inputs, closure, None);
    }
    let copies: Vec<_> =
        inputs.iter().map(|input| is_hazard(input).then(|| input.copy()).transpose()).collect::<Result<_>>()?;
    let inputs: Vec<_> = copies.iter().zip(inputs).map(|(copy, input)| copy.as_ref().unwrap_or(input)).collect();
    run(outputs, &inputs, closure, None)
}

fn same_elements(a: &RawTensor, b: &RawTensor) -> bool {
    (a.buffer_id(), a.offset(), a.shape(), a.strides()) == (b.buffer_id(), b.offset(), b.shape(), b.strides())
}

fn run(outputs: &[&RawTensor], inputs: &[&RawTensor], closure: &Fragment, kept: Kept<'_>) -> Result<()> {
    if closure.result_types().len() != outputs.len() {
        refuse!("the closure gives {} results for {} outputs", closure.result_types().len(), outputs.len());
    }
    outputs.iter().chain(inputs).try_for_each(|operand| operand.require_on(outputs[0].runtime()))?;
    fusible_map(outputs, inputs, closure, || launch(outputs, inputs, closure, kept))
}

/// For operands of one device, in which an output overlaps only inputs that have the same elements.
pub(crate) fn launch(outputs: &[&RawTensor], inputs: &[&RawTensor], closure: &Fragment, kept: Kept<'_>) -> Result<()> {
    let walk = walk(outputs, inputs)?;
    match tiled::Plan::new(outputs, inputs, &walk) {
        Some(plan) => plan.run(outputs, inputs, &walk, closure),
        None => linear::run(outputs, inputs, &walk, closure, kept),
    }
}

/// Through the outputs and then the inputs. Following the first output through memory keeps its stores together.
fn walk(outputs: &[&RawTensor], inputs: &[&RawTensor]) -> Result<Walk> {
    let (leader, operands) = (outputs[0], outputs.iter().chain(inputs));
    let shape = leader.shape();
    if operands.clone().all(|operand| operand.shape() == shape && operand.is_contiguous()) {
        return Ok(Walk::contiguous(leader.len(), outputs.len() + inputs.len()));
    }
    let mut order: Dims = (0..shape.len()).collect();
    order.sort_by_key(|&dim| std::cmp::Reverse(leader.strides()[dim]));
    let reorder = |dims: &Dims| order.iter().map(|&dim| dims[dim]).collect::<Dims>();
    let mut strides = Few::new();
    for operand in operands {
        strides.push(reorder(&operand.expanded_strides(shape)?));
    }
    Ok(Walk::new(&reorder(shape), strides.iter().map(|strides| &**strides)))
}
