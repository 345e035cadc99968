//! The calls that are checked, or turned into what lavapipe takes.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::slice;
use std::sync::Mutex;

use ash::{khr, vk};

use crate::{DEVICE, Device, real};

type Callbacks<'a> = *const vk::AllocationCallbacks<'a>;

/// Of the carve-out, other programs leave no larger piece.
const LARGEST_LOCAL_PIECE: u64 = 32 << 20;

// SPIR-V's numbers.
const HEADER_WORDS: usize = 5;
const OP_CAPABILITY: u32 = 17;
const OP_DECORATE: u32 = 71;
const OP_F_ADD: u32 = 129;
const OP_F_SUB: u32 = 131;
const OP_F_MUL: u32 = 133;
const GROUP_NON_UNIFORM: u32 = 61;
const NO_CONTRACTION: u32 = 42;

/// Whether each shader module has subgroup operations.
static USES_SUBGROUPS: Mutex<BTreeMap<vk::ShaderModule, bool>> = Mutex::new(BTreeMap::new());

pub unsafe extern "system" fn create_device(
    physical: vk::PhysicalDevice,
    info: &vk::DeviceCreateInfo<'_>,
    callbacks: Callbacks<'_>,
    device: *mut vk::Device,
) -> vk::Result {
    // SAFETY: the caller's contract.
    unsafe {
        let names = (0..info.enabled_extension_count as usize).map(|at| *info.pp_enabled_extension_names.add(at));
        let (subset, others): (Vec<_>, Vec<_>) =
            names.partition(|&name| CStr::from_ptr(name) == khr::portability_subset::NAME);
        assert_eq!(
            subset.len(),
            usize::from(DEVICE.is_metal()),
            "the portability subset is enabled where it is listed"
        );
        real::<vk::PFN_vkCreateDevice>(c"vkCreateDevice")(
            physical,
            &info.enabled_extension_names(&others),
            callbacks,
            device,
        )
    }
}

pub unsafe extern "system" fn allocate_memory(
    device: vk::Device,
    info: &vk::MemoryAllocateInfo<'_>,
    callbacks: Callbacks<'_>,
    memory: *mut vk::DeviceMemory,
) -> vk::Result {
    if *DEVICE == Device::CarveOut && info.memory_type_index == 0 && info.allocation_size > LARGEST_LOCAL_PIECE {
        return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
    }
    // SAFETY: the caller's contract, and lavapipe's first type of memory serves every use.
    unsafe {
        real::<vk::PFN_vkAllocateMemory>(c"vkAllocateMemory")(device, &info.memory_type_index(0), callbacks, memory)
    }
}

/// Each instruction's opcode and operands.
fn instructions(code: &[u32]) -> impl Iterator<Item = (u32, &[u32])> {
    let mut rest = &code[HEADER_WORDS..];
    std::iter::from_fn(move || {
        let words = rest.split_off(..(rest.first()? >> 16) as usize)?;
        Some((words[0] & 0xffff, &words[1..]))
    })
}

fn with_a_fault(code: &[u32]) -> Vec<u32> {
    let (mut faulty, mut at) = (code.to_vec(), HEADER_WORDS);
    for (opcode, operands) in instructions(code) {
        if opcode == OP_F_ADD {
            faulty[at] += OP_F_SUB - OP_F_ADD;
        }
        at += 1 + operands.len();
    }
    faulty
}

pub unsafe extern "system" fn create_shader_module(
    device: vk::Device,
    info: &vk::ShaderModuleCreateInfo<'_>,
    callbacks: Callbacks<'_>,
    module: &mut vk::ShaderModule,
) -> vk::Result {
    // SAFETY: the caller's contract.
    let code = unsafe { slice::from_raw_parts(info.p_code, info.code_size / 4) };
    let compiled = if *DEVICE == Device::Faulty { with_a_fault(code) } else { code.to_vec() };
    // SAFETY: the caller's contract, and a subtraction takes the operands of an addition.
    let result = unsafe {
        real::<vk::PFN_vkCreateShaderModule>(c"vkCreateShaderModule")(device, &info.code(&compiled), callbacks, module)
    };
    for instruction in instructions(code).filter(|_| DEVICE.is_metal()) {
        assert!(!matches!(instruction, (OP_DECORATE, [_, NO_CONTRACTION])), "Metal would not optimise this shader");
        assert!(instruction.0 != OP_F_MUL, "Metal might fuse this product with a sum");
    }
    let uses_subgroups = instructions(code).any(|found| matches!(found, (OP_CAPABILITY, [GROUP_NON_UNIFORM])));
    USES_SUBGROUPS.lock().expect("no holder panics").insert(*module, uses_subgroups);
    result
}

pub unsafe extern "system" fn create_pipelines(
    device: vk::Device,
    cache: vk::PipelineCache,
    count: u32,
    infos: *const vk::ComputePipelineCreateInfo<'_>,
    callbacks: Callbacks<'_>,
    pipelines: *mut vk::Pipeline,
) -> vk::Result {
    // SAFETY: the caller's contract.
    for info in unsafe { slice::from_raw_parts(infos, count as usize) } {
        let is_full = info.stage.flags.contains(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
        let uses_subgroups = USES_SUBGROUPS.lock().expect("no holder panics")[&info.stage.module];
        assert!(is_full || !uses_subgroups, "a kernel numbers its lanes, and does not require full subgroups");
    }
    // SAFETY: the caller's contract.
    unsafe {
        let create = real::<vk::PFN_vkCreateComputePipelines>(c"vkCreateComputePipelines");
        create(device, cache, count, infos, callbacks, pipelines)
    }
}
