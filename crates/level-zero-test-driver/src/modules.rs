//! Modules and kernels.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use level_zero_sys::*;
use rspirv::dr::{self, Operand};
use rspirv::spirv::{Capability, ExecutionMode, Op};

use crate::cache;
use crate::device::{MAX_GROUP_SIZE, SETTINGS};
use crate::objects::{Handle, Object, live, objects};
use crate::opencl::{self, Argument};

/// A compiled module of one kernel.
#[derive(Debug)]
pub struct Module {
    program: opencl::Program,
    signature: Signature,
}

/// What a module says of its kernel. OpenCL cannot tell us which parameters are pointers.
#[derive(Clone, Debug)]
struct Signature {
    parameters: Vec<Parameter>,
    group_size: Option<u32>,
    /// Whether it was built for buffers past 4 GiB.
    large_buffers: bool,
}

#[derive(Clone, Copy, Debug)]
enum Parameter {
    Pointer,
    Number { bytes: usize },
}

#[derive(Debug)]
pub struct Kernel {
    compiled: Arc<opencl::Kernel>,
    signature: Signature,
    group_size: Option<u32>,
    arguments: Vec<Option<Argument>>,
}

/// A kernel with the arguments that it had when it was appended.
#[derive(Clone, Debug)]
pub struct Launch {
    kernel: Arc<opencl::Kernel>,
    groups: u32,
    group_size: u32,
    arguments: Vec<Argument>,
    pub large_buffers: bool,
}

impl Kernel {
    pub fn launch(&self, groups: u32) -> Launch {
        let group_size = self.group_size.expect("a kernel was launched without a group size");
        let arguments = self.arguments.iter().map(|argument| argument.expect("a kernel's argument was not set"));
        Launch {
            kernel: self.compiled.clone(),
            groups,
            group_size,
            arguments: arguments.collect(),
            large_buffers: self.signature.large_buffers,
        }
    }
}

impl Launch {
    pub fn addresses(&self) -> impl Iterator<Item = usize> {
        self.arguments.iter().filter_map(|argument| match *argument {
            Argument::Pointer(address) => Some(address),
            Argument::Number { .. } => None,
        })
    }

    pub fn run(&self) {
        self.kernel.run(self.groups, self.group_size, &self.arguments);
    }
}

pub unsafe extern "C" fn create_module(
    context: Handle,
    _device: Handle,
    description: &ze_module_desc_t,
    module: &mut Handle,
    log: Option<&mut Handle>,
) -> ze_result_t {
    assert_eq!(description.format, ZE_MODULE_FORMAT_IL_SPIRV, "only SPIR-V is offered");
    // SAFETY: the caller's contract.
    let (spirv, flags) = unsafe {
        let flags = description.pBuildFlags.as_ref().map_or(c"", |flags| CStr::from_ptr(flags));
        (std::slice::from_raw_parts(description.pInputModule, description.inputSize), flags)
    };
    let (result, text) = match build(spirv, &flags.to_string_lossy()) {
        Ok(built) => (objects().create(Some(context), Object::Module(built), module), String::new()),
        Err(text) => (ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, text),
    };
    if let Some(log) = log {
        *log = objects().add(Some(context), Object::BuildLog(text));
    }
    result
}

fn build(spirv: &[u8], flags: &str) -> Result<Module, String> {
    let parsed = dr::load_bytes(spirv).map_err(|error| format!("the module is not SPIR-V: {error}"))?;
    refuse_what_the_device_lacks(&parsed)?;
    let large_buffers = flags.contains("-ze-opt-greater-than-4GB-buffer-required");
    if large_buffers && !SETTINGS.large_buffers {
        return Err("the device has no code for large buffers".into());
    }
    let signature =
        signature(&parsed, large_buffers).ok_or("the module is not one kernel with pointer and number parameters")?;
    let flags: Vec<_> = flags.split_whitespace().filter(|flag| !flag.starts_with("-ze-opt-")).collect();
    let flags = CString::new(flags.join(" ")).expect("they were a C string");
    Ok(Module { program: cache::build(spirv, &flags)?, signature })
}

fn refuse_what_the_device_lacks(module: &dr::Module) -> Result<(), String> {
    for capability in module.capabilities.iter().map(|instruction| instruction.operands[0].unwrap_capability()) {
        let offered = match capability {
            Capability::Float64 => SETTINGS.f64,
            Capability::AtomicFloat32AddEXT | Capability::AtomicFloat64AddEXT => SETTINGS.float_atomics,
            _ => true,
        };
        if !offered {
            return Err(format!("the device lacks the capability {capability:?}"));
        }
    }
    match execution_mode(module, ExecutionMode::SubgroupSize) {
        Some(size) if size != SETTINGS.subgroup_size => Err(format!("the device has no subgroups of {size}")),
        _ => Ok(()),
    }
}

/// The first number of an execution mode.
fn execution_mode(module: &dr::Module, mode: ExecutionMode) -> Option<u32> {
    module.execution_modes.iter().find_map(|instruction| match instruction.operands[1..] {
        [Operand::ExecutionMode(other), Operand::LiteralBit32(value), ..] if other == mode => Some(value),
        _ => None,
    })
}

fn signature(module: &dr::Module, large_buffers: bool) -> Option<Signature> {
    let [function] = &module.functions[..] else { return None };
    let parameter = |parameter: &dr::Instruction| {
        let ty = module.types_global_values.iter().find(|ty| ty.result_id == parameter.result_type)?;
        match (ty.class.opcode, ty.operands.first()?) {
            (Op::TypePointer, _) => Some(Parameter::Pointer),
            (Op::TypeInt, &Operand::LiteralBit32(bits)) | (Op::TypeFloat, &Operand::LiteralBit32(bits @ ..=32)) => {
                Some(Parameter::Number { bytes: bits as usize / 8 })
            }
            _ => None,
        }
    };
    let parameters = function.parameters.iter().map(parameter).collect::<Option<_>>()?;
    Some(Signature { parameters, group_size: execution_mode(module, ExecutionMode::LocalSize), large_buffers })
}

pub unsafe extern "C" fn read_log(log: Handle, size: &mut usize, to: *mut u8) -> ze_result_t {
    let text = live!(objects(), log, Object::BuildLog(text) => format!("{text}\0"));
    if !to.is_null() {
        assert!(*size >= text.len(), "the buffer for a build log is too small");
        // SAFETY: the caller says that there is room.
        unsafe { to.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
    }
    *size = text.len();
    ZE_RESULT_SUCCESS
}

pub unsafe extern "C" fn create_kernel(
    module: Handle,
    description: &ze_kernel_desc_t,
    kernel: &mut Handle,
) -> ze_result_t {
    let mut objects = objects();
    let Module { program, signature } = live!(objects, module, Object::Module(module) => &*module);
    // SAFETY: the caller's contract.
    let Some(compiled) = program.kernel(unsafe { CStr::from_ptr(description.pKernelName) }) else {
        return ZE_RESULT_ERROR_INVALID_KERNEL_NAME;
    };
    let arguments = vec![None; signature.parameters.len()];
    let created = Kernel { compiled: Arc::new(compiled), signature: signature.clone(), group_size: None, arguments };
    objects.create(Some(module), Object::Kernel(created), kernel)
}

pub extern "C" fn set_group_size(kernel: Handle, x: u32, y: u32, z: u32) -> ze_result_t {
    let mut objects = objects();
    let kernel = live!(objects, kernel, Object::Kernel(kernel) => kernel);
    if !(1..=MAX_GROUP_SIZE).contains(&x) || (x, y, z) != (kernel.signature.group_size.unwrap_or(x), 1, 1) {
        return ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION;
    }
    kernel.group_size = Some(x);
    ZE_RESULT_SUCCESS
}

pub unsafe extern "C" fn set_argument(kernel: Handle, index: u32, bytes: usize, value: *const u8) -> ze_result_t {
    let mut objects = objects();
    let kernel = live!(objects, kernel, Object::Kernel(kernel) => kernel);
    let mut bits = [0; 8];
    // SAFETY: the caller's contract.
    bits[..bytes].copy_from_slice(unsafe { std::slice::from_raw_parts(value, bytes) });
    kernel.arguments[index as usize] = Some(match kernel.signature.parameters[index as usize] {
        Parameter::Pointer if bytes == 8 => Argument::Pointer(usize::from_ne_bytes(bits)),
        Parameter::Number { bytes: wanted } if bytes == wanted => Argument::Number { bits, bytes },
        parameter => panic!("{bytes} bytes were given for {parameter:?}"),
    });
    ZE_RESULT_SUCCESS
}

pub extern "C" fn kernel_properties(kernel: Handle, properties: &mut ze_kernel_properties_t) -> ze_result_t {
    let arguments = live!(objects(), kernel, Object::Kernel(kernel) => kernel.arguments.len());
    (properties.numKernelArgs, properties.spillMemSize) = (arguments as u32, 0);
    ZE_RESULT_SUCCESS
}
