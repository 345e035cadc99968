//! The driver's functions, with cudarc's types.
//!
//! cudarc's own functions will not do. They try `libcuda.so` first, which may be a toolkit's stub, and they return an
//! enum, for which a newer driver's code would be undefined behaviour.

#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

pub(crate) use cudarc::driver::sys::*;
use libloading::Library;

use crate::program::KernelNode;
use crate::status::Status;

pub(crate) const LIBRARY_NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

// SAFETY: the driver's library may be loaded from any thread.
static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new(LIBRARY_NAME) }.ok());

pub(crate) fn is_installed() -> bool {
    LIBRARY.is_some()
}

pub(crate) fn has_function(name: &str) -> bool {
    // SAFETY: the function is not called.
    unsafe { find::<unsafe extern "C" fn()>(name) }.is_some()
}

/// # Safety
/// `F` is the function's type.
unsafe fn find<F: Copy>(name: &str) -> Option<F> {
    // SAFETY: the caller's promise, and the library is never unloaded.
    unsafe { LIBRARY.as_ref()?.get::<F>(name) }.ok().map(|symbol| *symbol)
}

/// Each has the contract of its namesake in `cuda.h`, and gives `NOT_SUPPORTED` on a driver that lacks it.
macro_rules! functions {
    ($($name:ident($($parameter:ident: $ty:ty),* $(,)?);)*) => {$(
        #[inline]
        pub(crate) unsafe fn $name($($parameter: $ty),*) -> Status {
            type Function = unsafe extern "C" fn($($ty),*) -> Status;
            // SAFETY: the type is the header's.
            static FUNCTION: LazyLock<Option<Function>> = LazyLock::new(|| unsafe { find(stringify!($name)) });
            match *FUNCTION {
                // SAFETY: the caller's promise.
                Some(function) => unsafe { function($($parameter),*) },
                None => Status::of(CUresult::CUDA_ERROR_NOT_SUPPORTED),
            }
        }
    )*};
}

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorString(status: Status, text: *mut *const c_char);

    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);

    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxGetDevice(device: *mut CUdevice);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxSynchronize();

    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    cuStreamSynchronize(stream: CUstream);

    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuEventQuery(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);

    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(address: *mut c_void);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuPointerGetAttributes(
        count: c_uint, attributes: *mut CUpointer_attribute, places: *mut *mut c_void, address: CUdeviceptr,
    );
    cuTensorMapEncodeTiled(
        map: *mut CUtensorMap, element: CUtensorMapDataType, rank: u32, address: *mut c_void, sizes: *const u64,
        strides: *const u64, box_sizes: *const u32, element_strides: *const u32, interleave: CUtensorMapInterleave,
        swizzle: CUtensorMapSwizzle, promotion: CUtensorMapL2promotion, fill: CUtensorMapFloatOOBfill,
    );

    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut CUjit_option,
        values: *mut *mut c_void,
    );
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    );

    // The successors of these need younger drivers.
    cuGraphAddKernelNode(
        node: *mut CUgraphNode, graph: CUgraph, before: *const CUgraphNode, count: usize, kernel: *const KernelNode,
    );
    cuGraphExecKernelNodeSetParams(graph: CUgraphExec, node: CUgraphNode, kernel: *const KernelNode);
    cuGraphInstantiate_v2(
        result: *mut CUgraphExec, graph: CUgraph, error_node: *mut CUgraphNode, log: *mut c_char, log_bytes: usize,
    );

    cuGraphAddDependencies_v2(
        graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode, edges: *const CUgraphEdgeData, count: usize,
    );
    cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    cuGraphDestroy(graph: CUgraph);
    cuGraphExecDestroy(graph: CUgraphExec);
    cuGraphLaunch(graph: CUgraphExec, stream: CUstream);
}
