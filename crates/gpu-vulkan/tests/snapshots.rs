//! Emitted WGSL, kept so that a change to it is seen in review. `UPDATE_EXPECT=1` rewrites the files. The conformance
//! suite is what runs such kernels.

use expect_test::expect_file;
use gpu_ir::internal::{Format, Options, Type, argument, buffer, build};
use gpu_ir::{Array, Target, Value, barrier, global_id, local_id, subgroup, when};

fn wgsl(name: &str, body: impl FnOnce()) -> String {
    let mut target = Target::MINIMAL;
    target.subgroup_size = 32;
    (target.byte_access, target.half_access, target.f16_conversion) = (true, true, true);
    let options = Options { name, target: &target, workgroup_size: 128, wide: false, checked: false };
    let kernel = build(options, body).unwrap();
    // The drivers' caches know a kernel by its SPIR-V, which the order of a hash map must not change.
    let spirv = || gpu_vulkan::emit_spirv(&kernel).unwrap();
    assert!((0..8).all(|_| spirv() == spirv()));
    gpu_vulkan::emit(&kernel).unwrap()
}

fn tensor<T: gpu_ir::Kind>(position: u32, format: Format) -> Array<T> {
    buffer(position, format, Value::from(0), Value::from(0), true).assume()
}

#[test]
fn narrow_elements() {
    let source = wgsl("narrow_elements", || {
        let (input, output) = (tensor::<f32>(0, Format::F16), tensor::<bool>(1, Format::Bool));
        let (index, len) = (global_id(), argument(Type::U32).assume::<usize>());
        when(index.lt(len), || output.streaming().store(index, input.load(index).lt(f32::INFINITY)));
    });
    expect_file!["snapshots/narrow_elements.wgsl"].assert_eq(&source);
}

#[test]
fn workgroup_tile() {
    let source = wgsl("workgroup_tile", || {
        let data = tensor::<u32>(0, Format::Word(Type::U32));
        let tile = Array::<u32>::workgroup(1024);
        let first = local_id() * 4_u32;
        tile.store_many(first + 512_u32, &data.load_many(first, 4));
        barrier();
        _ = data.atomic_add(0_u32, subgroup::shuffle_xor(tile.load((local_id() + 256_u32) * 2_u32 + 1_u32), 1));
    });
    expect_file!["snapshots/workgroup_tile.wgsl"].assert_eq(&source);
}
