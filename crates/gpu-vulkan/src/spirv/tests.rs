use gpu_ir::code::{Factor, Holding, MatrixUnit};
use gpu_ir::internal::{Dyn, Format, Options, Type, buffer, build};
use gpu_ir::matrix::{Accuracy, Engine};
use gpu_ir::{Array, Target, global_id, local_id, storage_barrier, subgroup, target};
use rspirv::binary::Disassemble;

use super::{compile, unmended};
use crate::arguments::{ArgumentLayout, GUARANTEED_PUSH_BYTES};

/// The kernel's SPIR-V as text, from naga and after the passes.
fn before_and_after(body: impl FnOnce()) -> [String; 2] {
    let mut target = Target::MINIMAL;
    (target.subgroup_size, target.byte_access, target.half_access, target.f16_conversion) = (16, true, true, true);
    (target.f64, target.f64_atomic_add) = (true, true);
    target.matrix_units =
        vec![MatrixUnit { factor: Factor::Bf16, shape: [8, 8, 16], lanes: 16, holding: Holding::Opaque }];
    let options = Options { name: "test", target: &target, workgroup_size: 16, wide: false, checked: false };
    let kernel = build(options, body).unwrap();
    let shader = crate::wgsl::emit(&kernel, &ArgumentLayout::new(&kernel, GUARANTEED_PUSH_BYTES)).unwrap();
    [unmended(&shader).unwrap(), rspirv::dr::load_words(compile(&shader).unwrap()).unwrap()].map(|it| it.disassemble())
}

#[track_caller]
fn expect_changes(body: impl FnOnce(), added: &[&str], removed: &[&str]) {
    let [before, after] = before_and_after(body);
    for text in added {
        assert!(!before.contains(text) && after.contains(text), "`{text}` is not added:\n{before}\n\n{after}");
    }
    for text in removed {
        assert!(before.contains(text) && !after.contains(text), "`{text}` is not removed:\n{before}\n\n{after}");
    }
}

fn tensor(position: u32, format: impl Into<Format>) -> Array<Dyn> {
    buffer(position, format.into(), 0usize.into(), 0usize.into(), true)
}

fn product() {
    let engine = Engine::of(&target(), Format::Bf16, Accuracy::Full);
    engine.enter();
    let (tile, sums, out) = (engine.tile(8, 16), engine.zeros(8, 8), tensor(0, Type::F32));
    sums.add_product(&tile.left(), &tile.transposed().right());
    sums.scale_rows(&[out.load(0)]);
    sums.elements().for_each(|row, column, sum| out.store(row * 8 + column, sum));
    storage_barrier();
}

#[test]
fn floats_are_not_contracted_and_nan_is_unequal_and_loses() {
    let body = || {
        let x = tensor(0, Type::F32).load(global_id());
        tensor(1, Type::F32).store(0, x.is_nan().select(x.min(x * x + x), x.max(1)));
    };
    expect_changes(body, &["NoContraction", "OpFUnordNotEqual", " NMin ", " NMax "], &["OpFOrdNotEqual", " FMin "]);
}

#[test]
fn special_values_are_kept_and_f16_rounds_to_even() {
    let body = || tensor(1, Format::F16).store(0, tensor(0, Type::F32).load(0));
    expect_changes(body, &["SignedZeroInfNanPreserve 32", "DenormPreserve 16", "RoundingModeRTE 16"], &[]);
}

#[test]
fn f64_is_added_atomically() {
    let body = || _ = tensor(0, Type::F64).atomic_add(global_id(), 0.5);
    expect_changes(body, &["OpAtomicFAddEXT", "AtomicFloat64AddEXT"], &[" Step "]);
}

#[test]
fn a_byte_has_eight_bits_and_needs_only_storage() {
    let body = || tensor(1, Format::Bool).store(0, tensor(0, Format::Bool).load(0));
    expect_changes(body, &["OpTypeInt 8 0", "ArrayStride 1", "StorageBuffer8BitAccess"], &["OpCapability Int16"]);
}

#[test]
fn a_workgroup_array_has_no_layout() {
    expect_changes(|| Array::<u32>::workgroup(16).store(local_id(), 1), &[], &["ArrayStride"]);
}

#[test]
fn a_private_array_is_not_cleared() {
    let texts = before_and_after(|| Array::<u32>::private(64).store(local_id(), 1));
    let is_set = |line: &str| line.contains("OpVariable") && line.contains("Function %");
    assert_eq!(texts.map(|text| text.lines().any(is_set)), [true, false]);
}

#[test]
fn only_the_views_of_a_written_buffer_alias() {
    let body = || {
        let (input, out) = (tensor(0, Type::F32), tensor(1, Type::F32));
        out.store_many(4, &[input.load(0), out.load(0)]);
    };
    let counts = |text: String| ["Aliased", "Restrict"].map(|decoration| text.matches(decoration).count());
    assert_eq!(before_and_after(body).map(counts), [[0, 0], [2, 1]]);
}

#[test]
fn streaming_accesses_are_marked_and_in_the_one_set() {
    expect_changes(|| tensor(0, Type::F32).streaming().store(0, 1), &["Nontemporal"], &["DescriptorSet 1"]);
}

#[test]
fn a_subgroup_barrier_orders_workgroup_memory() {
    // `AcquireRelease` with `WorkgroupMemory`.
    let semantics = |text: String| {
        let id = text.lines().find(|line| line.contains("OpControlBarrier")).unwrap().split(' ').next_back().unwrap();
        text.lines().any(|line| line.starts_with(&format!("{id} = OpConstant")) && line.ends_with(" 264"))
    };
    assert_eq!(before_and_after(subgroup::barrier).map(semantics), [false, true]);
}

#[test]
fn matrices_get_their_shape_type_and_elementwise_product() {
    expect_changes(product, &["OpTypeFloat 16 BFloat16KHR", "BFloat16CooperativeMatrixKHR", "OpFMul"], &["OpFSub"]);
    let sizes = |text: String| {
        let value = |id: &str| {
            let line = text.lines().find(|line| line.starts_with(&format!("{id} = "))).unwrap();
            line.split(' ').next_back().unwrap().parse::<u32>().unwrap()
        };
        let types = text.lines().filter(|line| line.contains("OpTypeCooperativeMatrixKHR"));
        let mut sizes: Vec<Vec<_>> = types.map(|line| line.rsplit(' ').take(3).map(value).collect()).collect();
        sizes.sort();
        sizes
    };
    // Each is its use, its columns and its rows.
    let [before, after] = before_and_after(product).map(sizes);
    assert_eq!(before, [[0, 16, 16], [1, 16, 16], [2, 16, 16]]);
    assert_eq!(after, [[0, 16, 8], [1, 8, 16], [2, 8, 8]]);
}

#[test]
fn beside_matrices_accesses_are_published() {
    expect_changes(product, &["MakePointerAvailable", "MakePointerVisible", "NonPrivatePointer"], &["Coherent"]);
}
