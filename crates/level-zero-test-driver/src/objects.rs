//! Every live object, and the rules of their lifetimes.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::sync::{LazyLock, Mutex, MutexGuard};

use level_zero_sys::*;

use crate::commands::Command;
use crate::events::Event;
use crate::failures::{Call, Failures};
use crate::memory::{Allocation, Write};
use crate::modules::{Kernel, Module};
use crate::queues::{Fence, RecordedList};

/// An allocation's address, or for any other object a number below all addresses that is never used again.
pub type Handle = usize;

#[derive(Debug)]
pub enum Object {
    Context,
    Allocation(Allocation),
    ImmediateList,
    RecordedList(RecordedList),
    CommandQueue,
    Fence(Fence),
    EventPool { count: u32 },
    Event(Event),
    Module(Module),
    BuildLog(String),
    Kernel(Kernel),
}

impl Object {
    fn kind(&self) -> &'static str {
        match self {
            Self::Context => "a context",
            Self::Allocation(_) => "memory",
            Self::ImmediateList | Self::RecordedList(_) => "a command list",
            Self::CommandQueue => "a command queue",
            Self::Fence(_) => "a fence",
            Self::EventPool { .. } => "an event pool",
            Self::Event(_) => "an event",
            Self::Module(_) => "a module",
            Self::BuildLog(_) => "a build log",
            Self::Kernel(_) => "a kernel",
        }
    }
}

pub struct Entry {
    /// What the object was made from, and must not outlive.
    pub parent: Option<Handle>,
    pub object: Object,
}

#[derive(Default)]
pub struct Objects {
    pub entries: BTreeMap<Handle, Entry>,
    /// What has been submitted to each immediate list and command queue, and has not run, with its place in the order
    /// of all submissions.
    pub pending: BTreeMap<Handle, VecDeque<(usize, Command)>>,
    pub submitted: usize,
    pub launches: usize,
    /// The device's writes to host memory that the host cannot see yet, oldest first.
    pub unflushed: Vec<Write>,
    pub failures: Failures,
    created: usize,
}

/// Gives the fields of a live object of one kind.
macro_rules! live {
    ($objects:expr, $handle:expr, $pattern:pat => $fields:expr) => {
        match $objects.entries.get_mut(&$handle).map(|entry| &mut entry.object) {
            Some($pattern) => $fields,
            _ => panic!("{:#x} is not a live {}", $handle, stringify!($pattern)),
        }
    };
}
pub(crate) use live;

pub fn objects() -> MutexGuard<'static, Objects> {
    static OBJECTS: LazyLock<Mutex<Objects>> = LazyLock::new(|| {
        unsafe extern "C" {
            safe fn atexit(function: extern "C" fn()) -> c_int;
        }
        atexit(refuse_leaks);
        Mutex::default()
    });
    OBJECTS.lock().expect("a failed assertion ends the process")
}

extern "C" fn refuse_leaks() {
    let leaked: Vec<_> = objects().entries.values().map(|entry| entry.object.kind()).collect();
    assert!(leaked.is_empty(), "leaked at exit: {}", leaked.join(", "));
}

impl Objects {
    pub fn add(&mut self, parent: Option<Handle>, object: Object) -> Handle {
        assert!(parent.is_none_or(|parent| self.entries.contains_key(&parent)), "{parent:#x?} is not live");
        self.created += 1;
        let handle = if let Object::Allocation(allocation) = &object { allocation.start } else { self.created };
        self.entries.insert(handle, Entry { parent, object });
        handle
    }

    pub fn remove(&mut self, handle: Handle) {
        let entry = self.entries.get(&handle).unwrap_or_else(|| panic!("{handle:#x} was destroyed while not live"));
        let kind = entry.object.kind();
        let is_busy = self.pending.remove(&handle).is_some_and(|pending| !pending.is_empty());
        assert!(!is_busy && !self.is_used(handle) && !self.is_executing(handle), "{kind} was destroyed while in use");
        if let Some(child) = self.entries.values().find(|entry| entry.parent == Some(handle)) {
            panic!("{kind} was destroyed, and leaked {}", child.object.kind());
        }
        self.unflushed.retain(|write| write.allocation != handle);
        self.entries.remove(&handle);
    }

    /// Whether a pending command needs the object.
    pub fn is_used(&self, handle: Handle) -> bool {
        self.pending.values().flatten().any(|(_, command)| command.uses.contains(&handle))
    }

    pub fn context_of(&self, handle: Handle) -> Handle {
        let entry = self.entries.get(&handle).unwrap_or_else(|| panic!("{handle:#x} is not live"));
        entry.parent.map_or(handle, |parent| self.context_of(parent))
    }

    /// Creates an object for an entry point.
    pub fn create(&mut self, parent: Option<Handle>, object: Object, handle: &mut Handle) -> ze_result_t {
        self.attempt(Call::Allocation, |objects| *handle = objects.add(parent, object))
    }
}

pub extern "C" fn create_context(_driver: Handle, _: &ze_context_desc_t, context: &mut Handle) -> ze_result_t {
    objects().create(None, Object::Context, context)
}

pub extern "C" fn destroy(handle: Handle) -> ze_result_t {
    objects().remove(handle);
    ZE_RESULT_SUCCESS
}
