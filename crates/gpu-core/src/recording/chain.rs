//! Elementwise closures over one shape that run as one kernel, with the bits that they gave one by one.

use std::collections::HashMap;
use std::ops::Range;

use gpu_ir::code::MAX_ARGUMENTS;
use gpu_ir::internal::{Fragment, Type};

use super::timeline::Timeline;
use super::view::View;
use crate::internal::Any;
use crate::raw::{Dims, RawTensor};
use crate::{DType, Result};

/// A chain this light may be computed again for each element that its result is broadcast to.
const CHEAP_WEIGHT: usize = 8;
/// So may any chain over so few elements, whose time is that of its launch.
const FEW_ELEMENTS: usize = 1 << 16;

/// How large a chain may grow.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub operands: usize,
    /// Of [`Fragment::weight`], which bounds the time to compile it.
    pub weight: usize,
}

#[derive(Clone)]
enum Input {
    Loaded(View),
    /// What an earlier link wrote to this block.
    Written(usize),
}

/// One of the closures.
#[derive(Clone)]
struct Link {
    closure: Fragment,
    inputs: Vec<Input>,
    outputs: Vec<(usize, DType)>,
    /// Those that it was first queued as.
    launches: Range<usize>,
}

/// A block that it stores is touched through no other view, so its invocations need no order.
#[derive(Clone)]
pub(crate) struct Chain {
    shape: Dims,
    links: Vec<Link>,
    /// The distinct operands of the kernel.
    pub loads: Vec<View>,
    pub stores: Vec<View>,
    weight: usize,
    numbers: usize,
}

fn add_new(views: &mut Vec<View>, more: impl IntoIterator<Item = View>) {
    for view in more {
        if !views.contains(&view) {
            views.push(view);
        }
    }
}

impl Chain {
    /// One closure, over the shape of the first of its operands.
    pub fn new(
        outputs: &[&RawTensor],
        inputs: &[&RawTensor],
        closure: Fragment,
        launches: Range<usize>,
    ) -> Option<Self> {
        let shape = *outputs.iter().chain(inputs).next()?.shape();
        let views = |tensors: &[&RawTensor]| tensors.iter().map(|tensor| View::expanded(tensor, &shape)).collect();
        let (stores, inputs): (Option<Vec<_>>, Option<Vec<_>>) = (views(outputs), views(inputs));
        let (stores, inputs, mut loads) = (stores?, inputs?, Vec::new());
        // Results pass from link to link by their blocks.
        if (1..stores.len()).any(|at| stores[..at].iter().any(|earlier| earlier.block == stores[at].block)) {
            return None;
        }
        add_new(&mut loads, inputs.iter().cloned());
        let (weight, numbers) = (closure.weight() + stores.len(), closure.captured().len());
        let outputs = stores.iter().map(|store| (store.block, store.dtype)).collect();
        let link = Link { closure, inputs: inputs.into_iter().map(Input::Loaded).collect(), outputs, launches };
        Some(Self { shape, links: vec![link], loads, stores, weight, numbers })
    }

    pub fn is_fused(&self) -> bool {
        self.links.len() > 1
    }

    pub(super) fn is_within(&self, limits: Limits) -> bool {
        self.loads.len() + self.stores.len() <= limits.operands && self.weight <= limits.weight
    }

    /// All the blocks that its links write, stored or not.
    pub fn written(&self) -> impl Iterator<Item = usize> {
        self.links.iter().flat_map(|link| &link.outputs).map(|&(block, _)| block)
    }

    /// The launches that it stands for, in an order that gives its results.
    pub fn launches(&self) -> impl Iterator<Item = usize> {
        self.links.iter().flat_map(|link| link.launches.clone())
    }

    /// Takes over the links of a chain that stores some of what this one loads, if one kernel can do both. Nothing
    /// between the two may depend on the earlier one. A chain without stores gains none.
    pub(super) fn absorb(&mut self, earlier: &mut Self, timeline: &Timeline, limits: Limits) -> Option<()> {
        let (written, read) = (earlier.stores.iter())
            .find_map(|store| Some((store, self.loads.iter().find(|load| load.block == store.block)?)))?;
        let may_store = written.is_aligned_with(read) && !self.stores.is_empty();
        let may_repeat = earlier.weight <= CHEAP_WEIGHT || read.len() <= written.len().max(FEW_ELEMENTS);
        if !may_repeat || (!may_store && earlier.stores.iter().any(|store| timeline.is_needed(store.block))) {
            return None;
        }
        let moved = written.follow(read, earlier.loads.iter().chain(&earlier.stores))?;
        let (their_loads, their_stores) = moved.split_at(earlier.loads.len());
        let is_written = |load: &View| their_stores.iter().any(|store| store.block == load.block);
        if self.loads.iter().any(|load| is_written(load) && !their_stores.contains(load)) {
            return None;
        }

        let (mut loads, mut stores) = (their_loads.to_vec(), Vec::new());
        add_new(&mut loads, self.loads.iter().filter(|load| !is_written(load)).cloned());
        add_new(&mut stores, self.stores.iter().chain(their_stores).filter(|it| timeline.is_needed(it.block)).cloned());
        let races = |store: &View| loads.iter().chain(&stores).any(|it| timeline.may_overlap(it, store) && it != store);
        let (weight, numbers) = (self.weight + earlier.weight, self.numbers + earlier.numbers);
        let operands = loads.len() + stores.len();
        // Each operand has a start and strides, and each dim a divisor in three parts.
        let arguments = numbers + (operands + 4) * (self.shape.len() + 2);
        let fits = operands <= limits.operands && weight <= limits.weight && arguments <= MAX_ARGUMENTS;
        if !fits || stores.iter().any(races) {
            return None;
        }

        if earlier.loads != their_loads {
            earlier.replace_inputs(|view, old| {
                old.iter().position(|load| load == view).map(|at| Input::Loaded(their_loads[at].clone()))
            });
        }
        self.replace_inputs(|view, _| is_written(view).then_some(Input::Written(view.block)));
        earlier.links.append(&mut self.links);
        *self = Self { shape: self.shape, links: std::mem::take(&mut earlier.links), loads, stores, weight, numbers };
        Some(())
    }

    /// `new` is given each view that a link loads, and all the loads.
    fn replace_inputs(&mut self, new: impl Fn(&View, &[View]) -> Option<Input>) {
        for input in self.links.iter_mut().flat_map(|link| &mut link.inputs) {
            if let Input::Loaded(view) = input
                && let Some(new) = new(view, &self.loads)
            {
                *input = new;
            }
        }
    }

    /// The closure from an element of each load to one of each store, or with no stores to the last link's results.
    pub fn closure(&self) -> Result<Fragment> {
        let body = |loaded: &[Any]| {
            let zero = opaque_zero();
            let (mut written, mut results) = (HashMap::<_, (Any, DType)>::new(), Vec::new());
            for Link { closure, inputs, outputs, .. } in &self.links {
                let value = |input: &Input| match input {
                    Input::Loaded(view) => loaded[self.loads.iter().take_while(|&load| load != view).count()],
                    Input::Written(block) => as_if_stored(written[block].0, written[block].1, zero),
                };
                results = closure.call(&inputs.iter().map(value).collect::<Vec<_>>());
                written.extend(outputs.iter().zip(&results).map(|(&(block, dtype), &result)| (block, (result, dtype))));
            }
            if self.stores.is_empty() { results } else { self.stores.iter().map(|it| written[&it.block].0).collect() }
        };
        Ok(Fragment::trace(self.loads.iter().map(|load| load.dtype.register()), body)?)
    }
}

/// A 0 that is computed from arguments of the closure being traced.
pub(super) fn opaque_zero() -> Any {
    Any::number(Type::U32, 0) | Any::number(Type::U32, 0)
}

/// What a load would give after a store. A float passes through its bits and an [`opaque_zero`], so that no driver
/// simplifies across the two closures, which could change a rounding, a zero's sign or a NaN.
pub(super) fn as_if_stored(value: Any, dtype: DType, zero: Any) -> Any {
    let value = value.cast_to(dtype.register());
    if !dtype.is_float() {
        return value;
    }
    let bits = value.encode(dtype.format());
    (bits ^ zero.cast_to(bits.ty())).decode(dtype.format())
}
