//! Level Zero as its users call it.

use std::ptr::null_mut;

use level_zero_sys::*;

/// Makes a call that must succeed.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),*)) => {{
        // SAFETY: only the test driver is loaded, and it checks every handle and range before it uses one.
        let result = unsafe { ($api.$function)($($argument),*) };
        assert_eq!(result, ZE_RESULT_SUCCESS, stringify!($function));
    }};
}
pub(crate) use call;

/// A command list and four words of host memory, which hold 1, 2, 3 and 4.
pub struct Bench {
    pub api: Api,
    pub driver: ze_driver_handle_t,
    pub device: ze_device_handle_t,
    pub context: ze_context_handle_t,
    pub list: ze_command_list_handle_t,
    pool: ze_event_pool_handle_t,
    pub event: ze_event_handle_t,
    pub words: *mut u32,
}

fn compute_queue() -> ze_command_queue_desc_t {
    ze_command_queue_desc_t { ordinal: 1, mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS, ..Default::default() }
}

impl Bench {
    pub fn new() -> Self {
        let api = Api::load().unwrap();
        let (mut driver, mut device, mut context) = Default::default();
        call!(api, zeInit(0));
        call!(api, zeDriverGet(&mut 1, &mut driver));
        call!(api, zeDeviceGet(driver, &mut 1, &mut device));
        call!(api, zeContextCreate(driver, &Default::default(), &mut context));
        Self::within(driver, device, context)
    }

    pub fn within(driver: ze_driver_handle_t, mut device: ze_device_handle_t, context: ze_context_handle_t) -> Self {
        let api = Api::load().unwrap();
        let (mut list, mut pool, mut event, mut memory) = Default::default();
        let events = ze_event_pool_desc_t { flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE, count: 2, ..Default::default() };
        let for_host = ze_event_desc_t { signal: ZE_EVENT_SCOPE_FLAG_HOST, ..Default::default() };
        call!(api, zeCommandListCreateImmediate(context, device, &compute_queue(), &mut list));
        call!(api, zeEventPoolCreate(context, &events, 1, &mut device, &mut pool));
        call!(api, zeEventCreate(pool, &for_host, &mut event));
        call!(api, zeMemAllocHost(context, &Default::default(), 16, 16, &mut memory));
        let bench = Self { api, driver, device, context, list, pool, event, words: memory.cast() };
        (0..4).for_each(|index| bench.set(index, index as u32 + 1));
        bench
    }

    /// There is room for one.
    pub fn second_event(&self, scope: u32) -> ze_event_handle_t {
        let description = ze_event_desc_t { index: 1, signal: scope, wait: scope, ..Default::default() };
        let mut event = Default::default();
        call!(self.api, zeEventCreate(self.pool, &description, &mut event));
        event
    }

    pub fn set(&self, index: usize, value: u32) {
        // SAFETY: the driver allocates 256 bytes more than the four words, and no test goes further.
        unsafe { self.words.add(index).write(value) }
    }

    pub fn words(&self) -> [u32; 4] {
        // SAFETY: `new` allocated and set them.
        unsafe { self.words.cast::<[u32; 4]>().read() }
    }

    pub fn copy(&self, to: usize, from: usize) {
        self.copy_in(self.list, to, from);
    }

    pub fn copy_in(&self, list: ze_command_list_handle_t, to: usize, from: usize) {
        let [to, from] = [to, from].map(|index| self.words.wrapping_add(index).cast());
        call!(self.api, zeCommandListAppendMemoryCopy(list, to, from, 4, Default::default(), 0, null_mut()));
    }

    pub fn barrier(&self, signal: ze_event_handle_t) {
        call!(self.api, zeCommandListAppendBarrier(self.list, signal, 0, null_mut()));
    }

    pub fn wait(&self) {
        self.barrier(self.event);
        call!(self.api, zeEventHostSynchronize(self.event, u64::MAX));
    }

    pub fn free(&self) {
        call!(self.api, zeMemFree(self.context, self.words.cast()));
    }

    /// Destroys all but the words and the context.
    pub fn leave(&self) {
        call!(self.api, zeCommandListDestroy(self.list));
        call!(self.api, zeEventDestroy(self.event));
        call!(self.api, zeEventPoolDestroy(self.pool));
    }

    pub fn close(self) {
        self.leave();
        call!(self.api, zeContextDestroy(self.context));
    }
}

/// An open list, with a queue and a fence to execute it.
pub struct Recorded {
    api: Api,
    pub list: ze_command_list_handle_t,
    queue: ze_command_queue_handle_t,
    fence: ze_fence_handle_t,
}

impl Recorded {
    pub fn new(&Bench { api, device, context, .. }: &Bench) -> Self {
        let (mut list, mut queue, mut fence) = Default::default();
        let description = ze_command_list_desc_t { commandQueueGroupOrdinal: 1, ..Default::default() };
        call!(api, zeCommandListCreate(context, device, &description, &mut list));
        call!(api, zeCommandQueueCreate(context, device, &compute_queue(), &mut queue));
        call!(api, zeFenceCreate(queue, &Default::default(), &mut fence));
        Self { api, list, queue, fence }
    }

    /// A closed list that copies the second word to the third, after `event` if there is one.
    pub fn copying(bench: &Bench, event: Option<ze_event_handle_t>) -> Self {
        let recorded = Self::new(bench);
        if let Some(mut event) = event {
            call!(bench.api, zeCommandListAppendBarrier(recorded.list, Default::default(), 1, &mut event));
        }
        bench.copy_in(recorded.list, 2, 1);
        call!(bench.api, zeCommandListClose(recorded.list));
        recorded
    }

    pub fn execute(&self) {
        call!(self.api, zeCommandQueueExecuteCommandLists(self.queue, 1, &mut { self.list }, self.fence));
    }

    pub fn wait(&self) {
        call!(self.api, zeFenceHostSynchronize(self.fence, u64::MAX));
    }

    pub fn destroy(self) {
        call!(self.api, zeCommandListDestroy(self.list));
        call!(self.api, zeFenceDestroy(self.fence));
        call!(self.api, zeCommandQueueDestroy(self.queue));
    }
}
