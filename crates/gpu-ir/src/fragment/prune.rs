//! Removing what a closure's results do not need.

use super::{Fragment, Input, Lists, Step};
use crate::code::Type;
use crate::op::Op;

impl Fragment {
    /// Whether the results depend on each parameter.
    pub fn used_parameters(&self) -> Vec<bool> {
        self.needed_slots()[..self.0.parameters.len()].to_vec()
    }

    /// The closure without its idle steps and parameters, and the positions of the parameters that remain. Its last
    /// parameters stand for `numbers`, and become those again.
    pub(super) fn pruned(&self, numbers: &[(Type, u64)]) -> (Self, Vec<usize>) {
        let Lists { parameters, steps, results, .. } = &*self.0;
        let (needed, tensors) = (self.needed_slots(), parameters.len() - numbers.len());
        let used: Vec<_> = (0..tensors).filter(|&slot| needed[slot]).collect();
        let mut lists = Lists { parameters: used.iter().map(|&slot| parameters[slot]).collect(), ..Lists::default() };
        let mut places = vec![None; needed.len()];
        (0..).zip(&used).for_each(|(place, &slot)| places[slot] = Some(Input::Slot(place)));
        for (slot, &number) in (tensors..).zip(numbers).filter(|&(slot, _)| needed[slot]) {
            places[slot] = Some(Input::Captured(lists.captured.len() as u32));
            lists.captured.push(number);
        }
        let moved = |places: &[Option<Input>], input| match input {
            Input::Slot(slot) => {
                places[slot as usize].expect("what a needed step reads is needed, and comes before it")
            }
            constant => constant,
        };
        for (slot, step) in (parameters.len()..).zip(steps).filter(|&(slot, _)| needed[slot]) {
            let inputs = step.inputs.map(|input| input.map(|input| moved(&places, input)));
            places[slot] = Some(Input::Slot((used.len() + lists.steps.len()) as u32));
            lists.steps.push(Step { op: step.op, inputs });
        }
        lists.results = results.iter().map(|&(ty, input)| (ty, moved(&places, input))).collect();
        (Self(Box::new(lists)), used)
    }

    fn needed_slots(&self) -> Vec<bool> {
        let Lists { parameters, steps, results, .. } = &*self.0;
        let mut serves = vec![Vec::new(); parameters.len() + steps.len()];
        let mut control = Vec::new();
        for (slot, step) in (parameters.len() as u32..).zip(steps) {
            match (step.op, step.inputs[0]) {
                (Op::Set, Some(Input::Slot(variable))) => serves[variable as usize].push(Input::Slot(slot)),
                (Op::If | Op::Loop | Op::End | Op::Break, _) => control.push(Input::Slot(slot)),
                _ => {}
            }
        }
        let mut needed = vec![false; serves.len()];
        let mut pending: Vec<_> = results.iter().map(|&(_, input)| input).collect();
        while let Some(input) = pending.pop() {
            let Input::Slot(slot) = input else { continue };
            if std::mem::replace(&mut needed[slot as usize], true) {
                continue;
            }
            let Some(step) = (slot as usize).checked_sub(parameters.len()).map(|step| &steps[step]) else { continue };
            pending.extend(step.inputs.iter().flatten());
            // A variable needs each of its assignments, and the branches and loops around them.
            if let Op::NewVariable = step.op {
                pending.append(&mut serves[slot as usize]);
                pending.append(&mut control);
            }
        }
        needed
    }
}
