//! What can be checked on any machine. The conformance suite runs the kernels, or has `ptxas` assemble them.
//!
//! `UPDATE_EXPECT=1` rewrites the snapshots.

use expect_test::expect_file;
use gpu_core::{Backend, ErrorKind};
use gpu_cuda::{Cuda, emit, target};
use gpu_ir::code::Kernel;
use gpu_ir::internal::{Options, Type, argument, buffer, build, hint_resident_groups};
use gpu_ir::{Array, Scalar, Var, barrier, for_range, global_id, local_id, subgroup, when};

fn kernel(name: &str, sm: u32, body: impl FnOnce()) -> Kernel {
    build(Options { name, target: &target(sm), workgroup_size: 256, wide: false, checked: false }, body).unwrap()
}

fn parameter<T: Scalar>(position: u32) -> Array<T> {
    buffer(position, T::format(), 0usize.into(), 0usize.into(), true).assume()
}

#[test]
fn streaming_vectors_on_sm_60() {
    let scale = kernel("scale", 60, || {
        let (input, output) = (parameter::<f32>(0).streaming(), parameter::<f32>(1).streaming());
        let (factor, first) = (argument(Type::F32).assume::<f32>(), global_id() * 4);
        let scaled: Vec<_> = input.load_many(first, 4).into_iter().map(|x| x * factor + 1.0).collect();
        output.store_many(first, &scaled);
    });
    expect_file!["snapshots/scale.ptx"].assert_eq(&emit(&scale, 60).unwrap());
}

#[test]
fn dynamic_shared_memory_subgroups_and_atomics_on_sm_90() {
    let count = kernel("count", 90, || {
        hint_resident_groups(2);
        subgroup::allow_partial();
        let (near, far) = (Array::<u32>::workgroup(256), Array::<u32>::workgroup(16 << 10));
        near.store(local_id(), local_id());
        far.store(local_id() + 256 + 256, 1);
        barrier();
        let total = Var::<u32>::new(0u32);
        for_range::<u32>(0u32, 256, 1, |i| total.update(|total| total + near.load(i) * far.load(i + 512)));
        when(subgroup::any(total.get().ne(0)), || {
            let output = parameter::<u32>(0);
            _ = output.atomic_add(0, subgroup::shuffle_xor(output.atomic_load(1), 1));
        });
    });
    expect_file!["snapshots/count.ptx"].assert_eq(&emit(&count, 90).unwrap());
}

#[test]
fn a_future_gpu_gets_the_newest_ptx_and_an_old_one_is_refused() {
    let empty = kernel("empty", 90, || {});
    assert_eq!(emit(&empty, 200).unwrap(), emit(&empty, 90).unwrap());
    assert_eq!(emit(&empty, 52).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn an_absent_driver_or_device_is_unavailable() {
    assert_eq!(Cuda::open_runtime(usize::MAX).err().map(|error| error.kind()), Some(ErrorKind::Unavailable));
}
