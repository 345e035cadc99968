//! Compiling PTX with the driver, and launching it.

use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use gpu_core::internal::Binding;
use gpu_core::{Error, ErrorKind, Result};
use gpu_ir::code::{BoxMap, Kernel, MAX_ARGUMENTS, MAX_MAPS};

use crate::architecture::MAX_BUFFERS;
use crate::context::{Context, Memory, Owned, Stream};
use crate::status::{check, fetch};
use crate::sys::{self, CUfunction, CUfunction_attribute, CUjit_option, CUmodule, CUtensorMap};
use crate::{box_map, ptx};

const LOG_BYTES: usize = 8 << 10;

/// A module of one kernel.
pub(crate) struct Source {
    pub ptx: String,
    pub entry: String,
    pub maps: Vec<BoxMap>,
    pub has_clusters: bool,
    pub workgroup_size: u32,
    pub dynamic_shared_bytes: u32,
}

impl Source {
    pub fn of(kernel: &Kernel, sm: u32) -> Result<Self> {
        Ok(Self {
            ptx: ptx::emit(kernel, sm)?,
            entry: ptx::entry_name(kernel),
            maps: kernel.maps.clone(),
            has_clusters: kernel.cluster_size.is_some(),
            workgroup_size: kernel.workgroup_size,
            dynamic_shared_bytes: ptx::dynamic_shared_bytes(kernel),
        })
    }
}

/// A kernel, ready to launch.
pub(crate) struct Program {
    pub source: Source,
    pub function: Arc<Function>,
    pub has_run: AtomicBool,
    early_starter: OnceLock<Function>,
}

impl Program {
    pub fn compile(context: &Arc<Context>, source: Source) -> Result<Self> {
        let function = Function::load(context, &source, &source.ptx)?.into();
        Ok(Self { source, function, has_run: false.into(), early_starter: OnceLock::new() })
    }

    /// The kernel's [twin that may start early](ptx::starting_early), compiled on first use. It needs sm_90.
    pub fn early_starter(&self) -> Result<Option<&Function>> {
        if self.early_starter.get().is_none() {
            let ptx = ptx::starting_early(&self.source.ptx);
            _ = self.early_starter.set(Function::load(self.function.module.context(), &self.source, &ptx)?);
        }
        Ok(self.early_starter.get())
    }

    /// Queues the kernel.
    ///
    /// # Safety
    /// The buffers and arguments fit its signature, and it stays within the buffers.
    #[inline]
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        groups: u32,
        buffers: &[Binding<'_, Memory>],
        arguments: &[u64],
    ) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        self.with_parameters(buffers, arguments, |values| unsafe { self.function.launch(stream, groups, values) })
    }

    #[inline]
    pub fn maps(&self, buffers: &[Binding<'_, Memory>], arguments: &[u64]) -> Result<Vec<CUtensorMap>> {
        self.source
            .maps
            .iter()
            .map(|map| box_map::encode(map, self.function.module.context(), buffers, arguments))
            .collect()
    }

    /// A kernel's parameters are its maps, its buffers' addresses and its arguments.
    #[inline]
    pub fn with_parameters(
        &self,
        buffers: &[Binding<'_, Memory>],
        arguments: &[u64],
        call: impl FnOnce(Parameters) -> Result<()>,
    ) -> Result<()> {
        let maps = self.maps(buffers, arguments)?;
        let words = buffers.iter().map(|buffer| buffer.memory.handle()).chain(arguments).map(ptr::from_ref);
        Parameters::with(maps.iter().map(|map| map.opaque.as_ptr()).chain(words), call)
    }
}

/// An array with a pointer to each parameter's value. The driver reads each parameter's own size: of a 32-bit one, the
/// low half, as CUDA hosts are little-endian.
#[repr(transparent)]
pub(crate) struct Parameters(*mut *mut c_void);

impl Parameters {
    /// The array lasts until `call` returns.
    #[inline]
    pub fn with<R>(values: impl Iterator<Item = *const u64>, call: impl FnOnce(Self) -> R) -> R {
        let mut pointers = [MaybeUninit::<*const u64>::uninit(); MAX_MAPS + MAX_BUFFERS as usize + MAX_ARGUMENTS];
        values.enumerate().for_each(|(position, value)| _ = pointers[position].write(value));
        call(Self(pointers.as_mut_ptr().cast()))
    }
}

/// `CUDA_KERNEL_NODE_PARAMS_v1`: a launch in a graph.
#[repr(C)]
pub(crate) struct KernelNode {
    function: CUfunction,
    grid: [u32; 3],
    workgroup: [u32; 3],
    dynamic_shared_bytes: u32,
    parameters: Parameters,
    extra: *mut *mut c_void,
}

/// A kernel's machine code, loaded on a device.
pub(crate) struct Function {
    handle: CUfunction,
    workgroup_size: u32,
    dynamic_shared_bytes: u32,
    module: Owned<CUmodule>,
}

// SAFETY: a function belongs to its module, not to a thread, and is not changed after `load`.
unsafe impl Send for Function {}
// SAFETY: as for `Send`.
unsafe impl Sync for Function {}

impl Function {
    fn load(context: &Arc<Context>, source: &Source, ptx: &str) -> Result<Self> {
        let action = format!("compile the kernel {}", source.entry);
        let _entered = context.enter()?;
        let module = load_module(context, &action, &c_string(ptx)?)?;
        let entry = c_string(&source.entry)?;
        // SAFETY: the module is loaded, and the driver writes the function.
        let handle = unsafe { fetch(&action, |out| sys::cuModuleGetFunction(out, *module.handle(), entry.as_ptr())) }?;

        if source.dynamic_shared_bytes > 0 {
            let opt_in = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let bytes = source.dynamic_shared_bytes.cast_signed();
            // SAFETY: the function's module is loaded.
            check(unsafe { sys::cuFuncSetAttribute(handle, opt_in, bytes) }, &action)?;
        }
        let Source { workgroup_size, dynamic_shared_bytes, .. } = *source;
        Ok(Self { handle, workgroup_size, dynamic_shared_bytes, module })
    }

    /// # Safety
    /// There is a value for each parameter, and the kernel stays within the buffers among them.
    #[inline]
    pub unsafe fn launch(&self, stream: &Stream, groups: u32, values: Parameters) -> Result<()> {
        let Self { handle, workgroup_size, dynamic_shared_bytes: shared, .. } = *self;
        // SAFETY: the caller's promise, and the driver copies the values before it returns.
        stream.context().call("launch a kernel", || unsafe {
            let (stream, extra) = (*stream.handle(), ptr::null_mut());
            sys::cuLaunchKernel(handle, groups, 1, 1, workgroup_size, 1, 1, shared, stream, values.0, extra)
        })
    }

    pub fn node(&self, groups: u32, parameters: Parameters) -> KernelNode {
        KernelNode {
            function: self.handle,
            grid: [groups, 1, 1],
            workgroup: [self.workgroup_size, 1, 1],
            dynamic_shared_bytes: self.dynamic_shared_bytes,
            parameters,
            extra: ptr::null_mut(),
        }
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::new(ErrorKind::Compile, "a kernel's name holds a zero byte"))
}

/// Compiles PTX, or finds it in the driver's cache on disk. An error carries the compiler's log.
fn load_module(context: &Arc<Context>, action: &str, ptx: &CStr) -> Result<Owned<CUmodule>> {
    let mut log = vec![0u8; LOG_BYTES];
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    // A number is passed in place of a pointer. The log's last byte stays zero.
    let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES - 1)];
    // SAFETY: each option has its value, the log outlives the call, and the two functions are a pair.
    let module = unsafe {
        let load =
            |out| sys::cuModuleLoadDataEx(out, ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr());
        context.create(action, load, sys::cuModuleUnload)
    };
    module.map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        Error::new(error.kind(), format!("{error}\n{log}").trim_end())
    })
}
