//! Owning a DLPack tensor, so that its deleter runs exactly once.

use std::ffi::c_void;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::abi::{Legacy, MAJOR_VERSION, READ_ONLY, Versioned, View};
use crate::{Error, ErrorKind, Result, refuse, require};

/// A [DLPack](https://dmlc.github.io/dlpack/latest/) tensor on its way from one library to another, such as PyTorch,
/// JAX, CuPy or NumPy. Dropping it calls its deleter.
///
/// [`Tensor::to_dlpack`](crate::Tensor::to_dlpack) makes one and [`Tensor::from_dlpack`](crate::Tensor::from_dlpack)
/// takes one. In Python, the raw pointers are those of the capsules `"dltensor_versioned"` and `"dltensor"`.
pub struct DlPack(NonNull<Versioned>);

// SAFETY: the structure is never changed, and its deleter may be called from any thread.
unsafe impl Send for DlPack {}
// SAFETY: as for `Send`.
unsafe impl Sync for DlPack {}

impl DlPack {
    /// Takes over a `DLManagedTensorVersioned*`.
    ///
    /// # Errors
    /// If it is null, or its major version is not 1. Its deleter has then been called.
    ///
    /// # Safety
    /// It is null or valid. Nothing else calls its deleter, which may be called from any thread.
    pub unsafe fn from_raw(managed: *mut c_void) -> Result<Self> {
        let packed = Self(non_null(managed)?);
        // SAFETY: every version starts with its number.
        let major = unsafe { (*packed.0.as_ptr()).major };
        if major != MAJOR_VERSION {
            let message = format!("the DLPack tensor has the major version {major}, and only {MAJOR_VERSION} is known");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(packed)
    }

    /// Takes over a `DLManagedTensor*`, the structure from before DLPack 1.0.
    ///
    /// # Errors
    /// If it is null.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw).
    pub unsafe fn from_legacy_raw(managed: *mut c_void) -> Result<Self> {
        let legacy = OwnedLegacy(non_null(managed)?);
        // SAFETY: the caller's promise.
        Ok(Self::new(unsafe { legacy.0.as_ref() }.view, 0, legacy))
    }

    /// Gives up a `DLManagedTensorVersioned*`, whose deleter the receiver must call.
    #[must_use = "the tensor leaks unless its deleter is called"]
    pub fn into_raw(self) -> *mut c_void {
        ManuallyDrop::new(self).0.as_ptr().cast()
    }

    /// Gives up a `DLManagedTensor*`, for a receiver from before DLPack 1.0, which must call its deleter.
    ///
    /// # Errors
    /// If the tensor is read-only, which that structure cannot say.
    pub fn into_legacy_raw(self) -> Result<*mut c_void> {
        unsafe extern "C" fn delete(legacy: *mut Legacy) {
            // SAFETY: these are the box and the tensor that were given up below.
            drop(unsafe { DlPack(NonNull::new_unchecked(Box::from_raw(legacy).context.cast())) });
        }
        require!(!self.is_read_only(), "the tensor is read-only, which DLPack's legacy structure cannot say; copy it");
        let legacy = Legacy { view: *self.view(), context: self.into_raw(), deleter: Some(delete) };
        Ok(Box::into_raw(Box::new(legacy)).cast())
    }

    /// The `DLDeviceType` and the device's number, as Python's `__dlpack_device__` gives them: `(1, 0)` is the CPU, and
    /// `(2, n)` is CUDA's GPU `n`.
    pub fn device(&self) -> (i32, i32) {
        (self.view().device_type, self.view().device_id)
    }

    /// A tensor whose deleter drops `owner`, which keeps alive all that `view` points to.
    pub(super) fn new<O>(view: View, flags: u64, owner: O) -> Self {
        unsafe extern "C" fn delete<O>(managed: *mut Versioned) {
            // SAFETY: these are the two boxes that were given up below.
            drop(unsafe { Box::from_raw(Box::from_raw(managed).context.cast::<O>()) });
        }
        let context = Box::into_raw(Box::new(owner)).cast();
        let managed = Versioned { major: MAJOR_VERSION, minor: 0, context, deleter: Some(delete::<O>), flags, view };
        Self(NonNull::from(Box::leak(Box::new(managed))))
    }

    pub(super) fn view(&self) -> &View {
        &self.managed().view
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.managed().flags & READ_ONLY != 0
    }

    fn managed(&self) -> &Versioned {
        // SAFETY: the structure lives until its deleter is called, and has the known version.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for DlPack {
    fn drop(&mut self) {
        let managed = self.0.as_ptr();
        // SAFETY: every version has its deleter in this place, and nothing else calls it.
        unsafe { (*managed).deleter.inspect(|delete| delete(managed)) };
    }
}

impl fmt::Debug for DlPack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DlPack").field("device", &self.device()).finish_non_exhaustive()
    }
}

struct OwnedLegacy(NonNull<Legacy>);

impl Drop for OwnedLegacy {
    fn drop(&mut self) {
        let managed = self.0.as_ptr();
        // SAFETY: the structure is valid, and nothing else calls its deleter.
        unsafe { (*managed).deleter.inspect(|delete| delete(managed)) };
    }
}

fn non_null<T>(managed: *mut c_void) -> Result<NonNull<T>> {
    let Some(managed) = NonNull::new(managed) else { refuse!("the pointer to the DLPack tensor is null") };
    Ok(managed.cast())
}
