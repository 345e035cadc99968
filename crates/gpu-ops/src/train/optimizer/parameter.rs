//! The tensors that an optimizer trains, each once however often its model holds it.

use std::cmp::Reverse;
use std::collections::HashMap;

use gpu_core::Result;
use gpu_core::internal::{Dims, RawTensor, Walk, map_one};

pub(super) struct Parameter {
    /// Its places among those given. The first has `value`'s layout, and numbers its state.
    pub positions: Vec<usize>,
    pub value: RawTensor,
    pub averages: Vec<RawTensor>,
    /// For half types, the value before it was rounded.
    pub master: Option<RawTensor>,
    /// Whether it may share some elements with another, and so cannot be stepped at the same time.
    pub overlaps: bool,
}

impl Parameter {
    /// Tensors that are the same elements, in whatever shape or order, make one parameter.
    pub fn distinct(given: &[RawTensor], averages: usize) -> Result<Vec<Self>> {
        let (mut parameters, mut known) = (Vec::<Self>::new(), HashMap::new());
        for (position, value) in given.iter().enumerate() {
            let ordered = value.reorder(&memory_order(value));
            let walk = Walk::new(ordered.shape(), [&**ordered.strides()]);
            let elements =
                (value.buffer_id(), value.offset(), value.dtype(), walk.shape().to_vec(), walk.strides(0).to_vec());
            let number =
                if value.is_empty() { parameters.len() } else { *known.entry(elements).or_insert(parameters.len()) };
            if let Some(tied) = parameters.get_mut(number) {
                tied.positions.push(position);
                continue;
            }
            let mut overlaps = false;
            for other in parameters.iter_mut().filter(|other| other.value.may_overlap(value)) {
                (other.overlaps, overlaps) = (true, true);
            }
            let dtype = value.dtype().accumulator();
            parameters.push(Self {
                positions: vec![position],
                value: value.clone(),
                averages: (0..averages)
                    .map(|_| RawTensor::zeros(value.runtime(), dtype, value.shape()))
                    .collect::<Result<_>>()?,
                master: (dtype != value.dtype()).then(|| value.cast(dtype)).transpose()?,
                overlaps,
            });
        }
        Ok(parameters)
    }

    /// All that a step changes of it.
    pub fn held(&self) -> impl Iterator<Item = &RawTensor> {
        std::iter::once(&self.value).chain(&self.averages).chain(&self.master)
    }

    /// The sum of the gradients by its places among the `given` tensors.
    pub fn gradient(&self, given: &[RawTensor], gradients: &[RawTensor]) -> Result<RawTensor> {
        self.positions[1..].iter().try_fold(gradients[self.positions[0]].clone(), |sum, &position| {
            let order = memory_order(&self.value);
            let mut back: Dims = (0..order.len()).collect();
            back.sort_by_key(|&place| order[place]);
            let in_memory_order = gradients[position].reorder(&memory_order(&given[position]));
            let term = in_memory_order.reshape(self.value.reorder(&order).shape())?.reorder(&back);
            map_one(&[&sum, &term], sum.dtype().accumulator(), |terms| terms[0] + terms[1])
        })
    }
}

/// The dims, from the longest stride to the shortest.
fn memory_order(tensor: &RawTensor) -> Dims {
    let mut order: Dims = (0..tensor.rank()).collect();
    order.sort_by_key(|&dim| Reverse(tensor.strides()[dim]));
    order
}
