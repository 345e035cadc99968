//! Command lists, the queues that execute recorded ones, and fences.

use level_zero_sys::*;

use crate::commands::{Action, Command};
use crate::device::COMPUTE_QUEUE_GROUP;
use crate::failures::Call;
use crate::objects::{Handle, Object, Objects, live, objects};

#[derive(Debug, Default)]
pub struct RecordedList {
    commands: Vec<Command>,
    closed: bool,
}

impl RecordedList {
    pub fn append(&mut self, command: Command) {
        assert!(!self.closed, "a command was appended to a closed list");
        self.commands.push(command);
    }
}

#[derive(Debug, Default)]
pub struct Fence {
    pub signalled: bool,
    /// The list that it was submitted with. Both are in use until the host has seen the signal.
    pub executing: Option<Handle>,
}

fn require_plain(queue: &ze_command_queue_desc_t) {
    assert_eq!((queue.ordinal, queue.index), (COMPUTE_QUEUE_GROUP, 0), "that queue cannot run kernels");
    assert_eq!((queue.flags, queue.mode), (0, ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS), "only plain queues are offered");
}

pub extern "C" fn create_immediate_list(
    context: Handle,
    _device: Handle,
    queue: &ze_command_queue_desc_t,
    list: &mut Handle,
) -> ze_result_t {
    require_plain(queue);
    objects().create(Some(context), Object::ImmediateList, list)
}

pub extern "C" fn create_queue(
    context: Handle,
    _device: Handle,
    description: &ze_command_queue_desc_t,
    queue: &mut Handle,
) -> ze_result_t {
    require_plain(description);
    objects().create(Some(context), Object::CommandQueue, queue)
}

pub extern "C" fn create_recorded_list(
    context: Handle,
    _device: Handle,
    description: &ze_command_list_desc_t,
    list: &mut Handle,
) -> ze_result_t {
    assert_eq!(description.commandQueueGroupOrdinal, COMPUTE_QUEUE_GROUP, "that list cannot run kernels");
    objects().create(Some(context), Object::RecordedList(RecordedList::default()), list)
}

pub extern "C" fn close_list(list: Handle) -> ze_result_t {
    objects().attempt(Call::Submission, |objects| objects.recorded(list).closed = true)
}

pub extern "C" fn execute(queue: Handle, count: u32, &list: &Handle, fence: Handle) -> ze_result_t {
    assert!(count == 1 && fence != 0, "only executions of one list, with a fence, are offered");
    let mut objects = objects();
    live!(objects, queue, Object::CommandQueue => ());
    assert!(objects.recorded(list).closed, "a list was executed before it was closed");
    assert!(!objects.is_executing(list), "a list was executed again while in use");
    assert!(!objects.is_executing(fence) && !objects.fence(fence).signalled, "a fence was used again without a reset");
    assert_eq!(objects.entries[&fence].parent, Some(queue), "the fence is another queue's");
    assert_eq!(objects.context_of(list), objects.context_of(queue), "the list is another context's");
    let commands = objects.recorded(list).commands.clone();
    let mut used = commands.iter().flat_map(|command| &command.uses);
    assert!(
        used.all(|used| objects.entries.contains_key(used)),
        "a list was executed after what it uses was destroyed"
    );
    objects.attempt(Call::Submission, |objects| {
        let end = Command { action: Action::SignalFence(fence), signal: None, uses: vec![] };
        commands.into_iter().chain([end]).for_each(|command| objects.submit(queue, command));
        objects.fence(fence).executing = Some(list);
    })
}

pub extern "C" fn create_fence(queue: Handle, description: &ze_fence_desc_t, fence: &mut Handle) -> ze_result_t {
    assert_eq!(description.flags, 0, "only plain fences are offered");
    objects().create(Some(queue), Object::Fence(Fence::default()), fence)
}

pub extern "C" fn synchronize_fence(fence: Handle, timeout: u64) -> ze_result_t {
    let mut objects = objects();
    let result = objects.host_wait(fence, timeout, |objects| objects.fence(fence).signalled);
    if result == ZE_RESULT_SUCCESS {
        objects.fence(fence).executing = None;
    }
    result
}

pub extern "C" fn reset_fence(fence: Handle) -> ze_result_t {
    let mut objects = objects();
    assert!(!objects.is_executing(fence), "a fence was reset while in use");
    objects.fence(fence).signalled = false;
    ZE_RESULT_SUCCESS
}

impl Objects {
    fn recorded(&mut self, list: Handle) -> &mut RecordedList {
        live!(self, list, Object::RecordedList(list) => list)
    }

    pub fn fence(&mut self, fence: Handle) -> &mut Fence {
        live!(self, fence, Object::Fence(fence) => fence)
    }

    /// Whether this is the list or the fence of an execution whose end the host has not seen.
    pub fn is_executing(&self, handle: Handle) -> bool {
        self.entries.iter().any(|(&fence, entry)| match entry.object {
            Object::Fence(Fence { executing: Some(list), .. }) => handle == fence || handle == list,
            _ => false,
        })
    }
}
