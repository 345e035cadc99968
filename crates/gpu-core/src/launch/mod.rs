//! Running a kernel: looking it up by a small key, building it on first use, and queueing it.

mod apart;
mod argument;
mod bound;
mod divisor;
mod index_check;
mod own;
mod walk;

use std::cell::Cell;
use std::sync::{Arc, Weak};

use gpu_ir::internal::{Options, build};

pub(crate) use self::apart::{Apart, Tensors};
pub(crate) use self::argument::Overwritten;
pub use self::argument::{Argument, Binder, Closure, Const, Out, Tracer};
use self::bound::Bound;
pub use self::divisor::{Divider, Divisor};
pub use self::index_check::{CheckIndices, IndexChecker};
pub use self::walk::{Offsets, Walk};
use crate::Result;
use crate::runtime::{Call, Opaque, Runtime};

/// How many invocations a launch has. Any number of workgroups will do, 0 included.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// The number of workgroups.
    pub groups: usize,
    /// Invocations in each, which is compiled in.
    pub size: u32,
}

impl Grid {
    /// At least `invocations`, in workgroups of the device's usual size.
    pub fn covering(runtime: &Runtime, invocations: usize) -> Self {
        let size = runtime.workgroup_size();
        Self { groups: invocations.div_ceil(size as usize), size }
    }
}

/// A kernel with its arguments, ready to run.
///
/// The kernel is a function that captures nothing, so all that it depends on passes through its [`Argument`]s, and
/// the compiled code can be reused whenever their types and [`Const`]s are the same.
#[must_use]
pub struct Launch<'a, A: Argument> {
    site: Site<'a>,
    arguments: A,
    kernel: fn(A::Traced),
}

/// The part of a launch that does not depend on its arguments' types.
struct Site<'a> {
    runtime: &'a Runtime,
    name: &'a str,
    grid: Grid,
    kept: Kept<'a>,
}

/// A launch without its buffers.
pub(crate) struct Repeatable {
    pub program: Weak<Opaque>,
    pub groups: u32,
    pub scalars: Vec<u64>,
}

/// Where a launch leaves itself, if its caller wants that and the driver takes it in one piece.
pub(crate) type Kept<'a> = Option<&'a Cell<Option<Repeatable>>>;

impl<'a, A: Argument> Launch<'a, A> {
    /// `name` is the kernel's family, as messages and profilers show it.
    pub fn new(runtime: &'a Runtime, name: &'a str, grid: Grid, arguments: A, kernel: fn(A::Traced)) -> Self {
        Self { site: Site { runtime, name, grid, kept: None }, arguments, kernel }
    }

    pub(crate) fn kept_in(mut self, kept: Kept<'a>) -> Self {
        self.site.kept = kept;
        self
    }

    /// Queues the kernel, with every access out of bounds made harmless.
    pub fn run(self) -> Result<()> {
        // SAFETY: a checked kernel cannot leave its buffers.
        unsafe { self.queue(true) }
    }

    /// Queues the kernel as it is written.
    ///
    /// # Safety
    /// Whatever its tensors hold, the kernel stays within them and its arrays, and aligns its vector accesses.
    pub unsafe fn run_unchecked(self) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        unsafe { self.queue(false) }
    }

    unsafe fn queue(self, checked: bool) -> Result<()> {
        if self.site.grid.groups == 0 {
            return Ok(());
        }
        let bind = |binder: &mut Binder<'_>| {
            binder.compile_in(&(self.kernel as usize));
            self.arguments.bind(binder);
        };
        // SAFETY: the caller's conditions are the same.
        unsafe { self.site.queue(checked, &bind, &|tracer| (self.kernel)(self.arguments.trace(tracer))) }
    }
}

impl Site<'_> {
    unsafe fn queue(&self, checked: bool, bind: &dyn Fn(&mut Binder<'_>), kernel: &dyn Fn(&mut Tracer)) -> Result<()> {
        Bound::with_empty(|bound| {
            let mut binder = Binder::new(self.runtime, bound, self.grid, checked);
            bind(&mut binder);
            binder.finish()?;
            // SAFETY: the caller's conditions are the same.
            unsafe { self.queue_bound(bound, kernel) }
        })
    }

    unsafe fn queue_bound(&self, bound: &mut Bound, kernel: &dyn Fn(&mut Tracer)) -> Result<()> {
        let Self { runtime, name, grid, kept } = *self;
        let program = runtime.program(&bound.key, || {
            let options = Options {
                name,
                target: runtime.target(),
                workgroup_size: grid.size,
                wide: bound.wide,
                checked: bound.checked,
            };
            Ok(build(options, || kernel(&mut Tracer::new(bound)))?)
        })?;
        let most = runtime.info().max_workgroups as usize;
        if let Some(kept) = kept.filter(|_| grid.groups <= most) {
            let (program, groups) = (Arc::downgrade(&program), grid.groups as u32);
            kept.set(Some(Repeatable { program, groups, scalars: bound.scalars.clone() }));
        }
        let mut launch_from = |first: usize| {
            bound.scalars[0] = first as u64;
            let groups = most.min(grid.groups - first) as u32;
            let (buffers, arguments) = (&*bound.buffers, &*bound.scalars);
            // SAFETY: `bind` and `trace` agree on the parameters, and the caller vouches for the accesses.
            unsafe { runtime.launch(Call { program: &program, groups, buffers, arguments, check: bound.check }) }
        };
        if grid.groups <= most {
            return launch_from(0);
        }
        runtime.all_or_nothing(|| (0..grid.groups).step_by(most).try_for_each(launch_from))
    }
}
