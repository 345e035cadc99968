//! Physical devices: which can serve, and what they can do.

use std::ffi::CStr;

use ash::vk::Handle;
use ash::{amd, ext, khr, nv, vk};
use gpu_core::{Backend, DeviceInfo, DeviceKind, Result};
use gpu_ir::Target;
use gpu_ir::code::{Factor, MatrixUnit};

use crate::cooperative::{BFLOAT16_EXTENSION, Bfloat16Features, best_unit};
use crate::error::{During, unavailable};
use crate::instance::Instance;
use crate::{Features, Handles, Vulkan};

/// The push descriptors that every device with the extension has: a kernel's buffers, and its spilled arguments.
pub const MAX_DESCRIPTORS: usize = 32;

/// Lavapipe 22.3 silently ends loops after 65,535 iterations. This is the oldest version seen not to.
const OLDEST_LAVAPIPE: u32 = 26;

/// MoltenVK 1.4.0, as it numbers itself. Earlier ones compile with fast math, whatever a shader asks for.
const OLDEST_MOLTENVK: u32 = 10_400;

/// Metal binds 31 buffers, and a kernel's arguments are one of them.
const METAL_BUFFERS: u32 = 30;

const INTEL: u32 = 0x8086;
const APPLE: u32 = 0x106b;

/// A physical device that can serve.
pub struct Adapter {
    pub handle: vk::PhysicalDevice,
    pub info: DeviceInfo,
    pub limits: vk::PhysicalDeviceLimits,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    /// The heaps that tensors live in, best first.
    pub heaps: Vec<u32>,
    pub queue_family: u32,
    pub timestamp_bits: u32,
    /// Whether a pipeline has to ask for the target's subgroup size, because the device has several.
    pub pins_subgroup_size: bool,
    /// Without them, kernels compute with pairs of words.
    pub int64: bool,
    pub push_descriptors: bool,
    /// Whether it has `VK_KHR_portability_subset`, which must then be enabled.
    pub portability_subset: bool,
    /// Whether its driver translates shaders to Metal's language.
    pub is_metal: bool,
    pub is_lavapipe: bool,
    /// Whether pipelines keep their compiler's statistics, as tests ask.
    pub keeps_statistics: bool,
}

impl Adapter {
    /// What its target needs enabled.
    pub fn features(&self) -> Features {
        let target = &self.info.target;
        let multiplies = |factor| target.matrix_units.iter().any(|unit| unit.factor == factor);
        Features {
            shader_float64: target.f64,
            shader_float16: target.f16_conversion || multiplies(Factor::F16),
            storage_buffer_16bit_access: target.half_access,
            storage_buffer_8bit_access: target.byte_access,
            shader_buffer_int64_atomics: target.atomics64,
            shader_shared_int64_atomics: target.workgroup_atomics64,
            shader_subgroup_extended_types: target.subgroup_arithmetic,
            subgroup_size_control: target.subgroup_size > 1,
            shader_buffer_float32_atomic_add: target.f32_atomic_add,
            shader_buffer_float64_atomic_add: target.f64_atomic_add,
            cooperative_matrix: !target.matrix_units.is_empty(),
            shader_bfloat16_cooperative_matrix: multiplies(Factor::Bf16),
        }
    }
}

/// The physical device behind a user's device, as if it had only the features that they declare.
///
/// # Safety
/// The physical device is the instance's.
pub unsafe fn declared(instance: &Instance, handles: &Handles) -> Result<Adapter> {
    let handle = vk::PhysicalDevice::from_raw(handles.physical_device);
    let mut report = Report::query(&instance.functions, handle)?;
    report.keep_only(handles.features);
    report.adapter(instance, handle, Some(handles.queue_family))
}

/// The devices that can serve, best first and never none.
pub fn usable() -> Result<Vec<Adapter>> {
    let instance = Instance::own()?;
    // SAFETY: the instance is never destroyed.
    let handles = match unsafe { instance.functions.enumerate_physical_devices() } {
        // The loader's answer when drivers are installed, but none finds its hardware.
        Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Vec::new(),
        handles => handles.during("list its devices")?,
    };
    let (mut adapters, mut refusals) = (Vec::new(), Vec::new());
    for handle in handles {
        match Report::query(&instance.functions, handle).and_then(|report| report.adapter(instance, handle, None)) {
            Ok(adapter) => adapters.push(adapter),
            Err(refusal) => refusals.push(refusal.to_string()),
        }
    }
    adapters.sort_by_key(|adapter| adapter.info.kind);
    match (adapters.is_empty(), refusals.is_empty()) {
        (false, _) => Ok(adapters),
        (true, true) => Err(unavailable("no Vulkan driver found a device")),
        (true, false) => Err(unavailable(format!("no Vulkan device is usable: {}", refusals.join("; ")))),
    }
}

/// What a driver says of a device. The parts for extensions that it lacks are zero.
#[derive(Default)]
struct Report {
    name: String,
    has_push_descriptors: bool,
    has_portability_subset: bool,
    properties: vk::PhysicalDeviceProperties,
    properties11: vk::PhysicalDeviceVulkan11Properties<'static>,
    properties12: vk::PhysicalDeviceVulkan12Properties<'static>,
    subgroup_sizes: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
    nvidia_cores: vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV<'static>,
    amd_cores: vk::PhysicalDeviceShaderCoreProperties2AMD<'static>,
    features: vk::PhysicalDeviceFeatures,
    features11: vk::PhysicalDeviceVulkan11Features<'static>,
    features12: vk::PhysicalDeviceVulkan12Features<'static>,
    subgroup_control: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    float_atomics: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    cooperative: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    bfloat16: Bfloat16Features,
}

fn all<const N: usize>(flags: [vk::Bool32; N]) -> bool {
    !flags.contains(&vk::FALSE)
}

impl Report {
    fn query(instance: &ash::Instance, handle: vk::PhysicalDevice) -> Result<Self> {
        // SAFETY: the handle is this instance's.
        let (properties, extensions) = unsafe {
            (instance.get_physical_device_properties(handle), instance.enumerate_device_extension_properties(handle))
        };
        let name = properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned();
        if properties.api_version < vk::API_VERSION_1_2 {
            return Err(unavailable(format!("{name} lacks Vulkan 1.2")));
        }
        let extensions = extensions.during("list a device's extensions")?;
        let has = |name: &CStr| extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name));

        let (has_push_descriptors, has_portability_subset) =
            (has(khr::push_descriptor::NAME), has(khr::portability_subset::NAME));
        let mut report = Self { name, has_push_descriptors, has_portability_subset, properties, ..Self::default() };
        let mut properties = vk::PhysicalDeviceProperties2::default()
            .push_next(&mut report.properties11)
            .push_next(&mut report.properties12);
        let mut features =
            vk::PhysicalDeviceFeatures2::default().push_next(&mut report.features11).push_next(&mut report.features12);
        if has(ext::subgroup_size_control::NAME) {
            properties = properties.push_next(&mut report.subgroup_sizes);
            features = features.push_next(&mut report.subgroup_control);
        }
        if has(ext::shader_atomic_float::NAME) {
            features = features.push_next(&mut report.float_atomics);
        }
        if has(khr::cooperative_matrix::NAME) {
            features = features.push_next(&mut report.cooperative);
        }
        if has(BFLOAT16_EXTENSION) {
            features = features.push_next(&mut report.bfloat16);
        }
        if has(nv::shader_sm_builtins::NAME) {
            properties = properties.push_next(&mut report.nvidia_cores);
        }
        if has(amd::shader_core_properties2::NAME) {
            properties = properties.push_next(&mut report.amd_cores);
        }
        // SAFETY: the chains hold only structures of Vulkan 1.2 and of extensions that the device has.
        unsafe {
            instance.get_physical_device_properties2(handle, &mut properties);
            instance.get_physical_device_features2(handle, &mut features);
        }
        report.features = features.features;
        Ok(report)
    }

    fn keep_only(&mut self, enabled: Features) {
        let flags = [
            (&mut self.features.shader_float64, enabled.shader_float64),
            (&mut self.features12.shader_float16, enabled.shader_float16),
            (&mut self.features11.storage_buffer16_bit_access, enabled.storage_buffer_16bit_access),
            (&mut self.features12.storage_buffer8_bit_access, enabled.storage_buffer_8bit_access),
            (&mut self.features12.shader_buffer_int64_atomics, enabled.shader_buffer_int64_atomics),
            (&mut self.features12.shader_shared_int64_atomics, enabled.shader_shared_int64_atomics),
            (&mut self.features12.shader_subgroup_extended_types, enabled.shader_subgroup_extended_types),
            (&mut self.subgroup_control.subgroup_size_control, enabled.subgroup_size_control),
            (&mut self.float_atomics.shader_buffer_float32_atomic_add, enabled.shader_buffer_float32_atomic_add),
            (&mut self.float_atomics.shader_buffer_float64_atomic_add, enabled.shader_buffer_float64_atomic_add),
            (&mut self.cooperative.cooperative_matrix, enabled.cooperative_matrix),
            (&mut self.bfloat16.cooperative_matrix, enabled.shader_bfloat16_cooperative_matrix),
        ];
        flags.into_iter().for_each(|(flag, is_enabled)| *flag &= vk::Bool32::from(is_enabled));
    }

    /// With the queue family that is `wanted`, or else the first that can serve.
    fn adapter(&self, instance: &Instance, handle: vk::PhysicalDevice, wanted: Option<u32>) -> Result<Adapter> {
        let refuse = |reason: &str| unavailable(format!("{} {reason}", self.name));
        if let Some(reason) = self.shortcoming() {
            return Err(refuse(&reason));
        }
        // SAFETY: the handle is this instance's.
        let (families, memory) = unsafe {
            (
                instance.functions.get_physical_device_queue_family_properties(handle),
                instance.functions.get_physical_device_memory_properties(handle),
            )
        };
        let (queue_family, family) = (0..)
            .zip(families)
            .filter(|&(index, _)| wanted.is_none_or(|wanted| wanted == index))
            .find(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE) && family.timestamp_valid_bits > 0)
            .ok_or_else(|| {
                let place = wanted.map_or_else(String::new, |family| format!(" in family {family}"));
                refuse(&format!("lacks a compute queue with timestamps{place}"))
            })?;
        let heaps = self.heaps(&memory);
        let sizes: Vec<_> = heaps.iter().map(|&heap| memory.memory_heaps[heap as usize].size).collect();
        let mut info = self.info(&sizes);
        info.target.matrix_units = self.matrix_units(instance, handle)?;
        Ok(Adapter {
            handle,
            info,
            limits: self.properties.limits,
            memory,
            heaps,
            queue_family,
            timestamp_bits: family.timestamp_valid_bits,
            pins_subgroup_size: self.pins_subgroup_size(),
            int64: self.int64(),
            push_descriptors: self.has_push_descriptors,
            portability_subset: self.has_portability_subset,
            is_metal: self.is_metal(),
            is_lavapipe: self.is_lavapipe(),
            keeps_statistics: false,
        })
    }

    /// With 16 lanes, lavapipe's compiler crashes on some values of 64 bits, and on its 8 × 8 matrices.
    fn int64(&self) -> bool {
        all([self.features.shader_int64])
            && !(self.is_lavapipe() && self.subgroup_size().is_some_and(|lanes| lanes > 8))
    }

    fn is_lavapipe(&self) -> bool {
        self.properties12.driver_id == vk::DriverId::MESA_LLVMPIPE
    }

    fn is_metal(&self) -> bool {
        self.properties12.driver_id == vk::DriverId::MOLTENVK
    }

    /// The first local heap. An integrated GPU's may be a small carve-out, and its other heaps are the same memory.
    fn heaps(&self, memory: &vk::PhysicalDeviceMemoryProperties) -> Vec<u32> {
        use vk::MemoryPropertyFlags as Property;
        let unusable = Property::PROTECTED | Property::LAZILY_ALLOCATED;
        let mut types = memory.memory_types_as_slice().to_vec();
        types.retain(|ty| !ty.property_flags.intersects(unusable));
        types.sort_by_key(|ty| !ty.property_flags.contains(Property::DEVICE_LOCAL));
        let is_integrated = self.properties.device_type == vk::PhysicalDeviceType::INTEGRATED_GPU;
        let mut heaps = Vec::new();
        for ty in types {
            if heaps.is_empty() || is_integrated && !heaps.contains(&ty.heap_index) {
                heaps.push(ty.heap_index);
            }
        }
        heaps
    }

    fn matrix_units(&self, instance: &Instance, handle: vk::PhysicalDevice) -> Result<Vec<MatrixUnit>> {
        let (lanes, features12) = (self.target().subgroup_size, &self.features12);
        // Once the memory model is on, the other kernels' atomics need its device scope.
        let memory_model = all([features12.vulkan_memory_model, features12.vulkan_memory_model_device_scope]);
        if !(all([self.cooperative.cooperative_matrix]) && self.int64() && memory_model && lanes > 1) {
            return Ok(Vec::new());
        }
        let extension = khr::cooperative_matrix::Instance::new(&instance.entry, &instance.functions);
        // SAFETY: the device has the extension.
        let kinds = unsafe { extension.get_physical_device_cooperative_matrix_properties(handle) }
            .during("list a device's cooperative matrices")?;
        let factors = [
            (Factor::F16, [features12.shader_float16, self.properties12.shader_signed_zero_inf_nan_preserve_float16]),
            (Factor::Bf16, [self.bfloat16.ty, self.bfloat16.cooperative_matrix]),
        ];
        let present = factors.into_iter().filter(|&(_, needs)| all(needs));
        Ok(present.filter_map(|(factor, _)| best_unit(&kinds, factor, lanes)).collect())
    }

    fn shortcoming(&self) -> Option<String> {
        if self.is_lavapipe() && vk::api_version_major(self.properties.driver_version) < OLDEST_LAVAPIPE {
            let version = self.properties12.driver_info_as_c_str().unwrap_or_default().to_string_lossy();
            return Some(format!(
                "is from {version}, which may cut long loops short: it needs Mesa {OLDEST_LAVAPIPE} or later"
            ));
        }
        if self.is_metal() && self.properties.driver_version < OLDEST_MOLTENVK {
            return Some("has a MoltenVK that ignores NaN and infinities: it needs version 1.4 or later".into());
        }
        let needs = [
            (all([self.features12.timeline_semaphore, self.features12.host_query_reset]), "parts of Vulkan 1.2"),
            (all([self.properties12.shader_signed_zero_inf_nan_preserve_float32]), "infinities and NaN in f32"),
        ];
        needs.iter().find(|(met, _)| !met).map(|(_, need)| format!("lacks {need}"))
    }

    fn info(&self, heaps: &[u64]) -> DeviceInfo {
        let limits = &self.properties.limits;
        let kind = match self.properties.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => DeviceKind::DiscreteGpu,
            vk::PhysicalDeviceType::CPU => DeviceKind::Software,
            _ => DeviceKind::IntegratedGpu,
        };
        let largest = heaps.iter().copied().max().unwrap_or(0).min(limits.max_storage_buffer_range.into());
        let mut info = DeviceInfo::new(Vulkan::NAME, self.name.clone(), kind);
        let driver = [self.properties12.driver_name_as_c_str(), self.properties12.driver_info_as_c_str()];
        info.driver = driver.map(|text| text.unwrap_or_default().to_string_lossy()).join(", ");
        info.memory = heaps.iter().sum();
        info.max_allocation = largest.min(self.properties11.max_memory_allocation_size) & !15;
        info.compute_units = self.compute_units(kind);
        info.max_workgroups = limits.max_compute_work_group_count[0];
        info.target = self.target();
        info
    }

    fn compute_units(&self, kind: DeviceKind) -> u32 {
        match (self.nvidia_cores.shader_sm_count.max(self.amd_cores.active_compute_unit_count), kind) {
            (0, DeviceKind::Software) => std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
            (0, DeviceKind::DiscreteGpu) => 32,
            (0, _) => 8,
            (reported, _) => reported,
        }
    }

    fn target(&self) -> Target {
        let (limits, floats, features12) = (&self.properties.limits, &self.properties12, &self.features12);
        let mut target = Target::MINIMAL;
        target.max_workgroup_size =
            limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
        target.workgroup_memory = limits.max_compute_shared_memory_size;
        // Vulkan does not say. Intel's and mobile GPUs have few, so only these are trusted with more than the least.
        if self.nvidia_cores.shader_sm_count > 0 || self.properties.device_type == vk::PhysicalDeviceType::CPU {
            target.registers = 255;
        } else if self.amd_cores.active_compute_unit_count > 0 {
            // It has 256, but RADV spills what NVIDIA fits in 255, and before RDNA a second wave needs half of them.
            target.registers = 120;
        } else if self.properties.vendor_id == APPLE {
            target.registers = 128;
        }
        // Spilled arguments take a descriptor too.
        target.max_buffers = (if self.is_metal() { METAL_BUFFERS } else { MAX_DESCRIPTORS as u32 - 1 })
            .min(limits.max_per_stage_descriptor_storage_buffers)
            .min(limits.max_descriptor_set_storage_buffers)
            .min(limits.max_per_stage_resources - 1);
        target.f64 =
            self.int64() && all([self.features.shader_float64, floats.shader_signed_zero_inf_nan_preserve_float64]);
        // Vulkan lets `fma` round twice and has no way to ask. NVIDIA's hardware has only the fused kind.
        target.fused_fma = floats.driver_id == vk::DriverId::NVIDIA_PROPRIETARY;
        // It also has one NaN for every result in f32, and takes -0 to be less than 0.
        target.steady_f32 = target.fused_fma;
        // It rounds through integers on a host without SSE4.1, and in vectors wider than the host's.
        target.loose_rounding = self.is_lavapipe();
        target.byte_access = all([features12.storage_buffer8_bit_access]);
        target.half_access = all([self.features11.storage_buffer16_bit_access]);
        target.f16_conversion = self.converts_f16_exactly();
        target.atomics64 = self.int64() && all([features12.shader_buffer_int64_atomics]);
        target.workgroup_atomics64 = self.int64() && all([features12.shader_shared_int64_atomics]);
        target.f32_atomic_add = all([self.float_atomics.shader_buffer_float32_atomic_add]);
        target.f64_atomic_add =
            target.f64 && target.atomics64 && all([self.float_atomics.shader_buffer_float64_atomic_add]);
        if let Some(size) = self.subgroup_size() {
            target.subgroup_size = size;
            target.subgroup_arithmetic = all([features12.shader_subgroup_extended_types])
                && self.properties11.subgroup_supported_operations.contains(vk::SubgroupFeatureFlags::ARITHMETIC);
            if self.pins_subgroup_size() {
                let most = size.saturating_mul(self.subgroup_sizes.max_compute_workgroup_subgroups);
                target.max_workgroup_size = target.max_workgroup_size.min(most);
            }
        }
        target
    }

    fn converts_f16_exactly(&self) -> bool {
        let floats = &self.properties12;
        let independence = [floats.denorm_behavior_independence, floats.rounding_mode_independence];
        !independence.contains(&vk::ShaderFloatControlsIndependence::NONE)
            && all([
                self.features12.shader_float16,
                floats.shader_denorm_preserve_float16,
                floats.shader_rounding_mode_rte_float16,
                floats.shader_signed_zero_inf_nan_preserve_float16,
            ])
    }

    fn pins_subgroup_size(&self) -> bool {
        let sizes = &self.subgroup_sizes;
        sizes.min_subgroup_size != sizes.max_subgroup_size
            && sizes.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)
    }

    /// The width that kernels run at, if the device has shuffles and ballots.
    fn subgroup_size(&self) -> Option<u32> {
        use vk::SubgroupFeatureFlags as Ops;
        let (sizes, control) = (&self.subgroup_sizes, &self.subgroup_control);
        let operations = Ops::BASIC | Ops::BALLOT | Ops::SHUFFLE | Ops::SHUFFLE_RELATIVE;
        let usable = self.properties11.subgroup_supported_stages.contains(vk::ShaderStageFlags::COMPUTE)
            && self.properties11.subgroup_supported_operations.contains(operations)
            && all([control.subgroup_size_control, control.compute_full_subgroups]);
        let size = if self.pins_subgroup_size() {
            // Intel's GPUs divide a fixed number of registers among the lanes, and run out at 32.
            let preferred = if self.properties.vendor_id == INTEL { 16 } else { 32 };
            preferred.max(sizes.min_subgroup_size).min(sizes.max_subgroup_size)
        } else {
            // Full subgroups have this size unless a pipeline lets it vary.
            self.properties11.subgroup_size
        };
        // Metal cannot be held to that, and only Apple's own GPUs always have one width.
        let varies =
            self.is_metal() && self.properties.vendor_id != APPLE && sizes.min_subgroup_size != sizes.max_subgroup_size;
        (usable && !varies && (4..=64).contains(&size)).then_some(size)
    }
}
