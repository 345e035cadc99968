//! The built-in elementwise ops. Their formulas capture nothing, so a call whose operands lie as an earlier call's did
//! repeats that launch on other memory, with nothing traced or planned.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use gpu_ir::internal::rounded_to;

use super::gradient::tracked_map;
use super::{common_shape, run, trace};
use crate::autodiff::any_tracked;
use crate::internal::Any;
use crate::launch::Repeatable;
use crate::raw::{Dims, RawTensor, common_dtype};
use crate::runtime::{self, BoundBlock, Role};
use crate::{DType, Few, Result};

/// A thread that has made this many different calls forgets them all.
const MOST_CALLS: usize = 256;

thread_local! {
    static RECENT: Cell<Option<Box<Recent>>> = const { Cell::new(None) };
}

/// An [`Operand`](crate::Operand) without its types.
#[derive(Clone, Copy, Debug)]
pub enum RawOperand<'a> {
    /// A tensor, which broadcasts.
    Tensor(&'a RawTensor),
    /// A number, in the type that the other operand is computed in.
    Number(Any),
}

impl RawTensor {
    /// A new tensor of `dtype`, from a formula of this tensor's element and then each operand's, all of one type. The
    /// formula depends on nothing else.
    pub fn combine(&self, others: &[RawOperand<'_>], dtype: DType, formula: fn(&[Any]) -> Any) -> Result<Self> {
        // A recording needs the traced closure.
        if runtime::is_recording()
            || self.is_tracked()
            || others.iter().any(|other| matches!(other, RawOperand::Tensor(tensor) if tensor.is_tracked()))
        {
            return self.combine_with(others, dtype, formula);
        }
        let mut recent = RECENT.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let result = recent.run(&Call { first: self, others, dtype }, formula);
        _ = RECENT.try_with(|place| place.set(Some(recent)));
        result
    }

    /// [`combine`](Self::combine) with a closure, which is traced at each call.
    pub fn combine_with(
        &self,
        others: &[RawOperand<'_>],
        dtype: DType,
        closure: impl FnOnce(&[Any]) -> Any,
    ) -> Result<Self> {
        Ok(Call { first: self, others, dtype }.run(closure)?.0)
    }
}

struct Call<'a> {
    first: &'a RawTensor,
    others: &'a [RawOperand<'a>],
    dtype: DType,
}

impl Call<'_> {
    fn run(&self, function: impl FnOnce(&[Any]) -> Any) -> Result<(RawTensor, Option<Repeatable>)> {
        let tensors = self.others.iter().filter_map(|other| match *other {
            RawOperand::Tensor(tensor) => Some(tensor),
            RawOperand::Number(_) => None,
        });
        let inputs: Few<_> = std::iter::once(self.first).chain(tensors).collect();
        common_dtype(self.first, &inputs)?;
        let closure = trace(&inputs, |elements| {
            let mut operands = Few::from_slice(elements);
            for (position, other) in (1..).zip(self.others) {
                if let RawOperand::Number(number) = other {
                    operands.insert(position, *number);
                }
            }
            [rounded_to(self.dtype.format(), || function(&operands))]
        })?;
        if any_tracked(&inputs) {
            return Ok((tracked_map(&inputs, &[self.dtype], &closure)?.remove(0), None));
        }
        let (output, launch) = (self.first.new_uninitialized(self.dtype, &common_shape(&inputs)?)?, Cell::new(None));
        run(&[&output], &inputs, &closure, Some(&launch))?;
        Ok((output, launch.into_inner()))
    }
}

/// A thread's recent calls. It keeps no device or memory alive, and its kernels only while their device is open.
#[derive(Default)]
struct Recent {
    /// The result's shape and the launch, by all that they depend on.
    calls: HashMap<Vec<u64>, (Dims, Repeatable), RandomState>,
    /// Of the call in hand.
    key: Vec<u64>,
    buffers: Vec<BoundBlock>,
}

impl Recent {
    fn run(&mut self, call: &Call<'_>, formula: fn(&[Any]) -> Any) -> Result<RawTensor> {
        self.key.clear();
        self.key.extend([formula as usize as u64, call.dtype as u64]);
        self.add_tensor(call.first);
        for other in call.others {
            match *other {
                RawOperand::Tensor(tensor) => self.add_tensor(tensor),
                // A tensor's words start with its device's address, which is never 0.
                RawOperand::Number(number) => {
                    let bits = number.known_bits();
                    self.key.extend([0, number.ty() as u64, bits.is_some().into(), bits.unwrap_or(0)]);
                }
            }
        }
        let result = self.repeat(call).unwrap_or_else(|| self.learn(call, formula));
        self.buffers.clear();
        result
    }

    fn add_tensor(&mut self, tensor: &RawTensor) {
        let position = BoundBlock::of(tensor, Role::Read).place_in(&mut self.buffers);
        let device = Arc::as_ptr(tensor.runtime()).addr();
        self.key.extend(
            [device, position, tensor.dtype() as usize, tensor.offset(), tensor.rank()].map(|word| word as u64),
        );
        for (&size, &stride) in tensor.shape().iter().zip(&**tensor.strides()) {
            self.key.extend([size as u64, stride as u64]);
        }
    }

    fn repeat(&mut self, call: &Call<'_>) -> Option<Result<RawTensor>> {
        let (shape, launch) = self.calls.get(&*self.key)?;
        // A device's programs go with it, so another that is opened at its address finds none.
        let program = launch.program.upgrade()?;
        Some(call.first.new_uninitialized(call.dtype, shape).and_then(|output| {
            self.buffers.insert(0, BoundBlock::of(&output, Role::Overwrite));
            let (groups, buffers, arguments) = (launch.groups, &*self.buffers, &*launch.scalars);
            // SAFETY: `run` binds the output and then the inputs. These have the device, types, layouts and shared
            // buffers of those that the launch was made for.
            unsafe {
                output.runtime().launch(runtime::Call { program: &program, groups, buffers, arguments, check: None })
            }
            .map(|()| output)
        }))
    }

    fn learn(&mut self, call: &Call<'_>, formula: fn(&[Any]) -> Any) -> Result<RawTensor> {
        let (output, launch) = call.run(formula)?;
        if self.calls.len() == MOST_CALLS {
            self.calls.clear();
        }
        self.calls.extend(launch.map(|launch| (self.key.clone(), (*output.shape(), launch))));
        Ok(output)
    }
}
