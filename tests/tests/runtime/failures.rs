//! Fails each call that a program makes of the driver, in turn. The program tries a failed op again, and must end with
//! the results that it has without failures, or else with a lost device.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use gpu_core::{Element, ErrorKind, Result};

use crate::flaky::{Call, Controls, Failure, Object, Plan};
use crate::{Device, Tensor};

/// One run of a program.
pub struct Run<'a> {
    pub device: &'a Device,
    controls: &'a Controls,
    results: RefCell<Vec<String>>,
}

impl Run<'_> {
    /// Makes one call of the library, and again if it reports a passing failure.
    pub fn call<R>(&self, call: impl Fn() -> Result<R>) -> Result<R> {
        loop {
            let result = call();
            let mut plan = self.controls.plan.lock().unwrap();
            *plan = match (result.as_ref().err().map(|error| error.kind()), *plan) {
                (Some(ErrorKind::OutOfMemory), Plan::Failing(..)) => Plan::None,
                (Some(ErrorKind::OutOfMemory), Plan::Compile(0)) => Plan::Compile(1),
                _ => return result,
            };
        }
    }

    /// Does, without failures, what another program tries.
    pub fn prepared<R>(&self, prepare: impl FnOnce(&Self) -> R) -> R {
        let plan = std::mem::take(&mut *self.controls.plan.lock().unwrap());
        let prepared = prepare(self);
        self.controls.set(plan);
        prepared
    }

    pub fn tensor<T: Element>(&self, shape: &[usize], element: impl Fn(usize) -> T) -> Result<Tensor<T>> {
        let elements: Vec<_> = (0..shape.iter().product()).map(element).collect();
        self.call(|| Tensor::from_slice(self.device, shape, &elements))
    }

    pub fn note(&self, result: impl std::fmt::Debug) {
        self.results.borrow_mut().push(format!("{result:?}"));
    }

    /// Adds a tensor to the results.
    pub fn read<T: Element>(&self, tensor: &Tensor<T>) -> Result<()> {
        self.call(|| tensor.to_vec()).map(|elements| self.note(elements))
    }

    /// Adds a call's tensor to the results.
    pub fn check<T: Element>(&self, call: impl Fn() -> Result<Tensor<T>>) -> Result<()> {
        self.read(&self.call(call)?)
    }
}

type Program = fn(&Run<'_>) -> Result<()>;

/// A device that is used for many runs, since opening another compiles every kernel again.
struct Bench {
    device: Device,
    controls: Arc<Controls>,
}

impl Bench {
    fn new() -> Self {
        let controls = Arc::<Controls>::default();
        Self { device: controls.open().unwrap(), controls }
    }

    /// The program's results, and the call that failed if one did.
    fn run(&self, program: Program, plan: Plan) -> (Result<Vec<String>>, Option<Call>) {
        self.controls.set(plan);
        let run = Run { device: &self.device, controls: &self.controls, results: RefCell::default() };
        let outcome = program(&run).map(|()| run.results.take());
        self.controls.set(Plan::None);
        (outcome, self.controls.failed.lock().unwrap().take())
    }

    /// Readies the device for another run, unless the runtime has given it up.
    fn reset(&self, plan: Plan) -> bool {
        let is_lost = self.device.wait().is_err_and(|error| error.kind() == ErrorKind::DeviceLost);
        self.device.release_cached_memory().unwrap();
        let usage = self.device.memory_usage();
        let [allocations, recordings] = [Object::Memory, Object::Recording].map(|kind| self.controls.alive(kind));
        // The ledger of bad indices stays.
        assert!(usage.used == 0 && usage.cached == 0, "{plan:?} leaks {usage:?}");
        assert!(allocations <= 1 && recordings == 0, "{plan:?} leaks in the driver");
        !is_lost
    }

    fn close_as_lost(self) {
        self.controls.set(Plan::Failing(Call::Wait, Failure::Lost));
        drop(self.device);
        let alive = [Object::Memory, Object::Program, Object::Recording].map(|kind| self.controls.alive(kind));
        assert_eq!(alive, [0; 3], "objects are left");
        assert_eq!(self.controls.freed_in_flight.load(SeqCst), 0, "objects were freed while queued work had them");
    }
}

/// Gives the kinds of call that the program makes.
pub fn fail_each_call(program: Program) -> BTreeSet<Call> {
    let mut bench = Bench::new();
    let (after_failed_compilations, failed) = bench.run(program, Plan::Compile(0));
    let expected = bench.run(program, Plan::None).0.unwrap();
    assert_eq!(after_failed_compilations.unwrap(), expected, "after failed compilations");
    assert!(bench.reset(Plan::None));
    let mut kinds = BTreeSet::from_iter(failed);
    for failure in [Failure::Once, Failure::UntilReported, Failure::Lost] {
        for calls in 0.. {
            let plan = Plan::After(calls, failure);
            let (outcome, failed) = bench.run(program, plan);
            let is_usable = bench.reset(plan);
            match outcome {
                Ok(results) => assert!(results == expected && is_usable, "{plan:?} in {failed:?} gives {results:?}"),
                Err(error) => {
                    let may_be_lost = match failure {
                        Failure::Once => false,
                        Failure::UntilReported => failed == Some(Call::Launch) && !is_usable,
                        Failure::Lost => true,
                    };
                    assert!(may_be_lost && error.kind() == ErrorKind::DeviceLost, "{plan:?} in {failed:?}: {error}");
                }
            }
            if !is_usable {
                std::mem::replace(&mut bench, Bench::new()).close_as_lost();
                bench.run(program, Plan::None).0.unwrap();
                bench.reset(Plan::None);
            }
            let Some(call) = failed else { break };
            kinds.insert(call);
        }
    }
    bench.close_as_lost();
    kinds
}
