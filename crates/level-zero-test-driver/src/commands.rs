//! Appending commands to a list. Nothing runs here.

use level_zero_sys::*;

use crate::failures::Call;
use crate::modules::Launch;
use crate::objects::{Handle, Object, Objects, live, objects};

#[derive(Clone, Debug)]
pub struct Command {
    pub action: Action,
    pub signal: Option<Handle>,
    /// The objects that must live until it has run.
    pub uses: Vec<Handle>,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Waits for the earlier commands, and holds back the later ones.
    Barrier,
    /// A barrier that waits for an event instead of the earlier commands.
    WaitFor(Handle),
    /// A barrier that ends an execution.
    SignalFence(Handle),
    Reset(Handle),
    Copy {
        to: usize,
        from: usize,
        bytes: usize,
    },
    Launch(Launch),
    Timestamp {
        to: usize,
    },
}

pub extern "C" fn append_barrier(list: Handle, signal: Handle, waits: u32, event: Option<&Handle>) -> ze_result_t {
    match (waits, event) {
        (1, Some(&event)) => objects().append(list, Action::WaitFor(event), vec![event], signal, 0),
        _ => objects().append(list, Action::Barrier, vec![], signal, waits),
    }
}

pub extern "C" fn append_reset(list: Handle, event: Handle) -> ze_result_t {
    objects().append(list, Action::Reset(event), vec![event], 0, 0)
}

pub extern "C" fn append_copy(
    list: Handle,
    to: usize,
    from: usize,
    bytes: usize,
    signal: Handle,
    waits: u32,
    _: *const Handle,
) -> ze_result_t {
    assert!(bytes > 0 && to.abs_diff(from) >= bytes, "a copy is empty or overlaps itself");
    let mut objects = objects();
    let uses = [to, from].map(|address| objects.allocation_of(list, address, bytes).start);
    objects.append(list, Action::Copy { to, from, bytes }, uses.into(), signal, waits)
}

pub extern "C" fn append_timestamp(
    list: Handle,
    to: usize,
    signal: Handle,
    waits: u32,
    _: *const Handle,
) -> ze_result_t {
    assert!(to.is_multiple_of(8), "a timestamp is not aligned");
    let mut objects = objects();
    let uses = vec![objects.allocation_of(list, to, 8).start];
    objects.append(list, Action::Timestamp { to }, uses, signal, waits)
}

pub extern "C" fn append_launch(
    list: Handle,
    kernel: Handle,
    groups: &ze_group_count_t,
    signal: Handle,
    waits: u32,
    _: *const Handle,
) -> ze_result_t {
    assert!(groups.groupCountX > 0, "a launch is empty");
    assert_eq!((groups.groupCountY, groups.groupCountZ), (1, 1), "only launches of one dimension are offered");
    let mut objects = objects();
    let launch = live!(objects, kernel, Object::Kernel(kernel) => kernel.launch(groups.groupCountX));
    let uses = launch.addresses().map(|address| {
        let allocation = objects.allocation_of(list, address, 1);
        assert!(launch.large_buffers || allocation.bytes < 4 << 30, "a kernel was not built for a buffer of 4 GiB");
        allocation.start
    });
    let uses = uses.chain([kernel]).collect();
    objects.append(list, Action::Launch(launch), uses, signal, waits)
}

impl Objects {
    fn append(
        &mut self,
        list: Handle,
        action: Action,
        mut uses: Vec<Handle>,
        signal: Handle,
        waits: u32,
    ) -> ze_result_t {
        assert_eq!(waits, 0, "the only command that may wait is a barrier, for one event");
        let signal = (signal != 0).then_some(signal);
        uses.extend(signal);
        let context = self.context_of(list);
        assert!(uses.iter().all(|&used| self.context_of(used) == context), "a command names another context's object");
        let command = Command { action, signal, uses };
        self.attempt(Call::Submission, |objects| match &mut objects.entries.get_mut(&list).expect("live").object {
            Object::RecordedList(recorded) => recorded.append(command),
            Object::ImmediateList => objects.submit(list, command),
            _ => panic!("{list:#x} is not a command list"),
        })
    }
}
