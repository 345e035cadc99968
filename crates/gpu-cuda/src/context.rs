//! A GPU's context, and the handles that live in it.

use std::marker::PhantomData;
use std::sync::Arc;

use gpu_core::{Result, require};

use crate::status::{Status, check, fetch};
use crate::sys::{self, CUcontext, CUdevice, CUdeviceptr, CUevent, CUevent_flags, CUstream};

/// A reference to a GPU's primary context, which the CUDA runtime and its libraries use too, or to a user's own.
pub(crate) struct Context {
    /// The GPU, if this is its primary context.
    retained: Option<CUdevice>,
    handle: CUcontext,
}

// SAFETY: a context may be current on any number of threads at once.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    pub fn retain(device: CUdevice) -> Result<Arc<Self>> {
        // SAFETY: the driver writes the handle.
        let handle = unsafe { fetch("open the device", |handle| sys::cuDevicePrimaryCtxRetain(handle, device)) }?;
        Ok(Arc::new(Self { retained: Some(device), handle }))
    }

    /// # Safety
    /// The context is valid, and outlives the result.
    pub unsafe fn borrowed(handle: CUcontext, device: CUdevice) -> Result<Arc<Self>> {
        let context = Arc::new(Self { retained: None, handle });
        let _entered = context.enter()?;
        // SAFETY: the driver writes the current context's device.
        let found = unsafe { fetch("find a context's device", |found| sys::cuCtxGetDevice(found)) }?;
        require!(found == device, "the context is on another GPU than the ordinal says");
        Ok(context)
    }

    pub fn handle(&self) -> CUcontext {
        self.handle
    }

    /// Makes the context current for as long as the guard lives. A thread that had none keeps a primary one, so that
    /// its next call costs one look-up; any other gets back what it had.
    #[inline]
    pub fn enter(&self) -> Result<Entered> {
        const ACTION: &str = "use the device on this thread";
        // SAFETY: the driver writes the current context, or null.
        let current = unsafe { fetch(ACTION, |current| sys::cuCtxGetCurrent(current)) }?;
        let pushed = current != self.handle && !(current.is_null() && self.retained.is_some());
        if pushed {
            // SAFETY: the context is retained.
            check(unsafe { sys::cuCtxPushCurrent_v2(self.handle) }, ACTION)?;
        } else if current.is_null() {
            // SAFETY: the context is retained.
            check(unsafe { sys::cuCtxSetCurrent(self.handle) }, ACTION)?;
        }
        Ok(Entered { pushed, same_thread: PhantomData })
    }

    /// Makes one driver call with the context current.
    #[inline]
    pub fn call(&self, action: &str, call: impl FnOnce() -> Status) -> Result<()> {
        let _entered = self.enter()?;
        check(call(), action)
    }

    /// Creates a driver object, which keeps the context alive.
    ///
    /// # Safety
    /// `create` writes a handle whenever it reports success, and `destroy` is the function that frees it.
    pub unsafe fn create<H: Copy>(
        self: &Arc<Self>,
        action: &str,
        create: impl FnOnce(*mut H) -> Status,
        destroy: unsafe fn(H) -> Status,
    ) -> Result<Owned<H>> {
        let _entered = self.enter()?;
        // SAFETY: the caller's promise.
        let handle = unsafe { fetch(action, create) }?;
        Ok(Owned { handle, destroy, context: Arc::clone(self) })
    }

    /// Holds an object that its owner destroys.
    pub fn adopt<H: Copy>(self: &Arc<Self>, handle: H) -> Owned<H> {
        Owned { handle, destroy: |_| Status::SUCCESS, context: Arc::clone(self) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(device) = self.retained {
            // SAFETY: this balances `retain`, and everything created in the context is gone.
            unsafe { sys::cuDevicePrimaryCtxRelease_v2(device) };
        }
    }
}

/// See [`Context::enter`].
pub(crate) struct Entered {
    pushed: bool,
    same_thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this thread pushed the context that is popped.
            unsafe { sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) };
        }
    }
}

/// A driver object, destroyed on drop.
pub(crate) struct Owned<H: Copy> {
    handle: H,
    destroy: unsafe fn(H) -> Status,
    context: Arc<Context>,
}

// SAFETY: the driver's objects belong to their context, not to a thread, and its calls are thread-safe.
unsafe impl<H: Copy> Send for Owned<H> {}
// SAFETY: as for `Send`.
unsafe impl<H: Copy> Sync for Owned<H> {}

impl<H: Copy> Owned<H> {
    pub fn handle(&self) -> &H {
        &self.handle
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }
}

impl<H: Copy> Drop for Owned<H> {
    fn drop(&mut self) {
        // This fails only on a lost device, whose objects go with its context.
        // SAFETY: `destroy` belongs to the handle, which is not used again.
        let _ = self.context.call("free an object", || unsafe { (self.destroy)(self.handle) });
    }
}

pub(crate) type Memory = Owned<CUdeviceptr>;

/// An in-order queue.
pub(crate) type Stream = Owned<CUstream>;

impl Stream {
    /// A stream that does not wait for the default one.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the two functions are a pair.
        unsafe { context.create("create a stream", |out| sys::cuStreamCreate(out, flags), sys::cuStreamDestroy_v2) }
    }

    /// # Safety
    /// The stream is valid, and outlives the result.
    pub unsafe fn borrowed(context: &Arc<Context>, handle: CUstream) -> Result<Self> {
        let _entered = context.enter()?;
        // SAFETY: the driver writes the stream's context: for a default stream, the current one.
        let found = unsafe { fetch("find a stream's context", |found| sys::cuStreamGetCtx(handle, found)) }?;
        require!(found == context.handle, "the stream belongs to another GPU or context than the handles say");
        Ok(context.adopt(handle))
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.context.call("finish its work", || unsafe { sys::cuStreamSynchronize(self.handle) })
    }
}

/// A point in a stream. It may be dropped before the device reaches it.
pub(crate) type Event = Owned<CUevent>;

impl Event {
    pub fn new(context: &Arc<Context>, flags: CUevent_flags) -> Result<Self> {
        // SAFETY: the two functions are a pair.
        unsafe {
            context.create("create an event", |out| sys::cuEventCreate(out, flags as u32), sys::cuEventDestroy_v2)
        }
    }

    /// Moves the event to the end of the work queued so far.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        self.context.call("record an event", || unsafe { sys::cuEventRecord(self.handle, stream.handle) })
    }

    /// Waits for the work before the event: none, if it was never recorded.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is alive.
        self.context.call("finish its work", || unsafe { sys::cuEventSynchronize(self.handle) })
    }
}
