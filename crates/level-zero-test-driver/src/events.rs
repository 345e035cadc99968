//! Events, as the host sees them.

use level_zero_sys::*;

use crate::objects::{Entry, Handle, Object, Objects, live, objects};

#[derive(Debug)]
pub struct Event {
    index: u32,
    /// Whether a signal shows the device's writes to the host.
    pub reaches_host: bool,
    /// Whether it shows them to a list that waits for it.
    pub reaches_lists: bool,
    pub signalled: bool,
}

pub extern "C" fn create_pool(
    context: Handle,
    description: &ze_event_pool_desc_t,
    _device_count: u32,
    _devices: *const Handle,
    pool: &mut Handle,
) -> ze_result_t {
    assert_eq!(description.flags, ZE_EVENT_POOL_FLAG_HOST_VISIBLE, "only events for the host are offered");
    objects().create(Some(context), Object::EventPool { count: description.count }, pool)
}

pub extern "C" fn create(pool: Handle, description: &ze_event_desc_t, event: &mut Handle) -> ze_result_t {
    let (mut objects, &ze_event_desc_t { index, signal, wait, .. }) = (objects(), description);
    assert!(index < live!(objects, pool, Object::EventPool { count } => *count), "the pool is too small");
    let has_the_place = |entry: &Entry| {
        entry.parent == Some(pool) && matches!(&entry.object, Object::Event(other) if other.index == index)
    };
    assert!(!objects.entries.values().any(has_the_place), "two events have one place in a pool");
    let reaches_host = signal & ZE_EVENT_SCOPE_FLAG_HOST != 0;
    let reaches_lists = [signal, wait].iter().all(|&scope| scope >= ZE_EVENT_SCOPE_FLAG_DEVICE);
    objects.create(Some(pool), Object::Event(Event { index, reaches_host, reaches_lists, signalled: false }), event)
}

pub extern "C" fn reset(event: Handle) -> ze_result_t {
    let mut objects = objects();
    assert!(!objects.is_used(event), "an event was reset while in use");
    objects.event(event).signalled = false;
    ZE_RESULT_SUCCESS
}

pub extern "C" fn synchronize(event: Handle, timeout: u64) -> ze_result_t {
    objects().host_wait(event, timeout, |objects| objects.event(event).signalled)
}

impl Objects {
    pub fn event(&mut self, event: Handle) -> &mut Event {
        live!(self, event, Object::Event(event) => event)
    }
}
