//! Compiled kernels.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use gpu_core::internal::{Binding, effort, work_of};
use gpu_core::{DeviceInfo, Error, ErrorKind, Result};
use gpu_ir::code::{Instruction, Kernel, Work};
use level_zero_sys::*;

use crate::api::{Owned, call, get, text};
use crate::context::{Context, Memory};
use crate::spirv;

/// Doubles a thread's registers, where the GPU can. Half as many threads then fit a core.
const MORE_REGISTERS: &str = "-ze-opt-large-register-file";

/// A kernel, built for the buffers that it has met.
pub struct Program {
    ordinary: Built,
    /// For buffers past 4 GiB. Their addresses can nearly double a kernel's instructions, so it is built at first need.
    large: OnceLock<Built>,
    source: Source,
    /// The size of each parameter: the buffers, then the scalars.
    parameter_bytes: Vec<usize>,
    work: Work,
    context: Arc<Context>,
}

struct Source {
    name: String,
    entry_point: CString,
    words: Vec<u32>,
    flags: String,
    workgroup_size: u32,
}

/// A module and its one kernel.
struct Built {
    kernel: Owned<ze_kernel_handle_t>,
    _module: Owned<ze_module_handle_t>,
    spilled_bytes: u32,
}

impl Source {
    /// Builds a kernel that spills again with more registers, and keeps that if it helps and its workgroup still fits.
    fn build(&self, context: &Context, flags: String) -> Result<Built> {
        let first = self.build_with(context, flags.clone())?;
        if first.spilled_bytes == 0 || flags.contains(MORE_REGISTERS) {
            return Ok(first);
        }
        let second = self.build_with(context, format!("{flags} {MORE_REGISTERS}"));
        Ok(second.ok().filter(|second| second.spilled_bytes < first.spilled_bytes).unwrap_or(first))
    }

    fn build_with(&self, context: &Context, flags: String) -> Result<Built> {
        let api = context.api();
        let module = build(context, &self.words, flags)
            .map_err(|error| Error::new(error.kind(), format!("kernel {} did not compile: {error}", self.name)))?;
        let description = ze_kernel_desc_t { pKernelName: self.entry_point.as_ptr(), ..Default::default() };
        // SAFETY: the module is live and is dropped after the kernel, which no other thread has seen yet.
        unsafe {
            let kernel = Owned::new(get!(api, zeKernelCreate(module.handle(), &description))?, api.zeKernelDestroy);
            call!(api, zeKernelSetGroupSize(kernel.handle(), self.workgroup_size, 1, 1))?;
            let properties: ze_kernel_properties_t = get!(api, zeKernelGetProperties(kernel.handle()))?;
            Ok(Built { kernel, _module: module, spilled_bytes: properties.spillMemSize })
        }
    }
}

impl Program {
    pub(crate) fn compile(context: &Arc<Context>, kernel: &Kernel) -> Result<Self> {
        let source = Source {
            name: kernel.name.clone(),
            entry_point: c_string(spirv::entry_point(kernel))?,
            words: spirv::emit(kernel)?,
            flags: build_flags(kernel, &context.adapter.info),
            workgroup_size: kernel.workgroup_size,
        };
        let pointers = kernel.buffers.iter().map(|_| size_of::<u64>());
        Ok(Self {
            ordinary: source.build(context, source.flags.clone())?,
            large: OnceLock::new(),
            source,
            parameter_bytes: pointers.chain(kernel.arguments.iter().map(|ty| ty.bytes() as usize)).collect(),
            work: work_of(kernel),
            context: context.clone(),
        })
    }

    /// The bytes of registers that the driver's compiler had to keep in memory.
    pub fn spilled_bytes(&self) -> u32 {
        self.ordinary.spilled_bytes
    }

    fn built_for(&self, buffers: &[Binding<'_, Memory>]) -> Result<&Built> {
        if !buffers.iter().any(|buffer| buffer.memory.is_large()) {
            return Ok(&self.ordinary);
        }
        if let Some(large) = self.large.get() {
            return Ok(large);
        }
        let flags = format!("-ze-opt-greater-than-4GB-buffer-required {}", self.source.flags);
        self.source.build(&self.context, flags).map(|large| self.large.get_or_init(|| large))
    }

    /// A high guess at a launch's time.
    pub(crate) fn effort(&self, groups: u32, buffers: &[Binding<'_, Memory>], arguments: &[u64]) -> u64 {
        effort(&self.context.adapter.info, self.work, groups, buffers, arguments)
    }

    /// Sets the parameters for the next launch, and gives the kernel to launch.
    ///
    /// # Safety
    /// No other thread uses this program until that launch has been appended.
    pub(crate) unsafe fn bind(&self, buffers: &[Binding<'_, Memory>], arguments: &[u64]) -> Result<ze_kernel_handle_t> {
        let kernel = self.built_for(buffers)?.kernel.handle();
        let parameters = buffers.iter().map(|buffer| buffer.memory.at(0) as u64).chain(arguments.iter().copied());
        for (index, (bits, &size)) in (0..).zip(parameters.zip(&self.parameter_bytes)) {
            let value = bits.to_le_bytes();
            // SAFETY: the caller has the kernel to itself, and the driver copies at most these 8 bytes.
            unsafe { call!(self.context.api(), zeKernelSetArgumentValue(kernel, index, size, value.as_ptr().cast())) }?;
        }
        Ok(kernel)
    }
}

fn build(context: &Context, words: &[u32], flags: String) -> Result<Owned<ze_module_handle_t>> {
    let (api, device) = (context.api(), context.adapter.device);
    let flags = c_string(flags)?;
    let description = ze_module_desc_t {
        format: ZE_MODULE_FORMAT_IL_SPIRV,
        inputSize: size_of_val(words),
        pInputModule: words.as_ptr().cast(),
        pBuildFlags: flags.as_ptr(),
        ..Default::default()
    };
    let (mut module, mut log) = Default::default();
    // SAFETY: the handles are live, and all that the description points to outlives the call. The log is ours to
    // destroy, whether or not the build succeeded.
    unsafe {
        let built = call!(api, zeModuleCreate(context.handle(), device, &description, &mut module, &mut log));
        let log = (!log.0.is_null()).then(|| Owned::new(log, api.zeModuleBuildLogDestroy));
        built.map(|()| Owned::new(module, api.zeModuleDestroy)).map_err(|error| {
            let log = log.and_then(|log| read_log(api, &log).ok()).unwrap_or_default();
            Error::new(error.kind(), format!("{error}\n{log}").trim_end())
        })
    }
}

/// What the driver's compiler is given with a kernel's module, for buffers below 4 GiB.
pub fn build_flags(kernel: &Kernel, info: &DeviceInfo) -> String {
    let mut uses_xmx = false;
    kernel.for_each_instruction(|instruction| uses_xmx |= matches!(instruction, Instruction::Matrix(_)));
    uses_xmx &= kernel.workgroup_size <= 32 * kernel.subgroup_size.unwrap_or(1);
    let flags = [
        info.target.exact_division.then_some("-cl-fp32-correctly-rounded-divide-sqrt"),
        // Twice the registers give each of 32 lanes what one of 16 has. Half as many threads fit a core then, which at
        // this width, and no other, still makes the largest workgroup.
        // A kernel that uses XMX takes them too, if its workgroup has room.
        (kernel.subgroup_size == Some(32) || uses_xmx).then_some(MORE_REGISTERS),
    ];
    flags.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn read_log(api: &Api, log: &Owned<ze_module_build_log_handle_t>) -> Result<String> {
    let mut size = 0;
    // SAFETY: the log is live, and the buffer has the size that the first call asked for.
    unsafe {
        call!(api, zeModuleBuildLogGetString(log.handle(), &mut size, null_mut()))?;
        let mut bytes = vec![0_u8; size + 1];
        call!(api, zeModuleBuildLogGetString(log.handle(), &mut size, bytes.as_mut_ptr().cast()))?;
        Ok(text(&bytes))
    }
}

fn c_string(text: String) -> Result<CString> {
    CString::new(text).map_err(|error| Error::new(ErrorKind::Compile, error.to_string()))
}
