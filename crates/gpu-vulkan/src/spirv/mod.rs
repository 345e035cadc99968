//! Compiles WGSL with naga, and mends the SPIR-V where the IR promises more than WGSL does.
//!
//! Each pass has a test which finds what it adds, and finds that naga alone does not add it. The pass for
//! lavapipe has the conformance case `subgroup_barriers_hold_up_no_other_subgroup`.

mod edit;
mod floats;
mod matrices;
mod memory;
#[cfg(test)]
mod tests;

use naga::back::spv;
use naga::valid::{ValidationFlags, Validator};
use rspirv::binary::Assemble;
use rspirv::dr::{Builder, Module};

use self::memory::STREAMING_SET;
use crate::wgsl::Shader;

/// The error is the compiler's log.
pub fn compile(shader: &Shader) -> Result<Vec<u32>, String> {
    let mut builder = Builder::new_from_module(unmended(shader)?);
    if let Some(unit) = shader.matrix_unit {
        matrices::shape_matrices(&mut builder, unit);
    }
    floats::keep_float_semantics(&mut builder);
    floats::set_float_modes(&mut builder);
    floats::add_f64_atomically(&mut builder);
    memory::narrow_bytes(&mut builder);
    memory::loosen_arrays(&mut builder);
    memory::forget_initializers(&mut builder);
    memory::declare_aliasing(&mut builder);
    memory::mark_streaming(&mut builder);
    memory::widen_subgroup_barriers(&mut builder);
    if shader.for_lavapipe {
        memory::drop_subgroup_waits(&mut builder);
    }
    matrices::publish_accesses(&mut builder);
    Ok(builder.module().assemble())
}

fn unmended(shader: &Shader) -> Result<Module, String> {
    rspirv::dr::load_words(translate(shader)?).map_err(|error| error.to_string())
}

fn translate(shader: &Shader) -> Result<Vec<u32>, String> {
    let source = &shader.source;
    let module = naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
    // Kernels keep their barriers uniform in ways that WGSL's analysis cannot see.
    let checks = ValidationFlags::all() - ValidationFlags::CONTROL_FLOW_UNIFORMITY;
    let info = Validator::new(checks, spv::supported_capabilities())
        .validate(&module)
        .map_err(|error| error.emit_to_string(source))?;

    let views = shader.views.iter().map(|view| (if view.streaming { STREAMING_SET } else { 0 }, view.buffer));
    let binding_map = (0..).zip(views.chain([(0, shader.spill_binding)])).map(|(from, (descriptor_set, binding))| {
        let to = spv::BindingInfo { descriptor_set, binding, binding_array_size: None, external_texture: false };
        (naga::ResourceBinding { group: 0, binding: from }, to)
    });
    let options = spv::Options {
        lang_version: (1, 3),
        flags: spv::WriterFlags::empty(),
        fake_missing_bindings: false,
        binding_map: binding_map.collect(),
        // The builder has put in the checks that a kernel needs.
        bounds_check_policies: naga::proc::BoundsCheckPolicies::default(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        use_storage_input_output_16: false,
        ..spv::Options::default()
    };
    spv::write_vec(&module, &info, &options, None).map_err(|error| error.to_string())
}
