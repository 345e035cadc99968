//! Shaders that need subgroups of some size.

use super::*;

cases![quads_are_right_or_refused, shuffles_stay_within_a_subgroup, a_fixed_subgroup_size_is_kept];

fn width(device: &Device) -> u32 {
    device.info().target.subgroup_size
}

fn quads_are_right_or_refused(device: &Device) -> Result<()> {
    let source = "const THIRD: i32 = 2;
        fn each(i: u32) -> u32 {
            return quadSwapX(i) + 64 * quadSwapY(i) + 4096 * quadSwapDiagonal(i) + 262144 * quadBroadcast(i, THIRD);
        }";
    let outcome = expect_lanes(device, source, |i| (i ^ 1) + 64 * (i ^ 2) + 4096 * (i ^ 3) + 262_144 * (i & !3 | 2));
    if width(device) < 4 { expect_refusal(outcome, &["quad operations", "have 1"]) } else { outcome }
}

fn shuffles_stay_within_a_subgroup(device: &Device) -> Result<()> {
    let expect = |least: u32, value: &str, reference: &dyn Fn(u32) -> u32| {
        let outcome = expect_lanes(device, &format!("fn each(i: u32) -> u32 {{ return {value}; }}"), reference);
        if width(device) < least { expect_refusal(outcome, &["shuffles need"]) } else { outcome }
    };
    expect(4, "subgroupShuffle(i, i32(i & 3))", &|i| i / width(device) * width(device) + i % 4)?;
    expect(32, "subgroupShuffleXor(i, 16)", &|i| i ^ 16)
}

fn a_fixed_subgroup_size_is_kept(device: &Device) -> Result<()> {
    let shader = Shader::new(
        "enable subgroups, subgroup_size_control;
        override SIZE: u32;
        @group(0) @binding(0) var<storage, read_write> out: array<u32>;
        @compute @subgroup_size(SIZE) @workgroup_size(128)
        fn main(@builtin(local_invocation_index) i: u32, @builtin(subgroup_size) size: u32) {
            out[i] = subgroupAdd(1u) + 1000 * size;
        }",
    )?;
    let out = Tensor::<u32>::zeros(device, &[128])?;
    let run = |size: u32| shader.dispatch(device, [1, 1, 1]).set("SIZE", size).bind("out", &out).run();
    run(width(device))?;
    ensure!(out.to_vec()? == [1001 * width(device); 128], "got {out}");
    expect_refusal(run(128), &["asks for subgroups of 128"])?;
    expect_refusal(run(24), &["5:", "power of two"])
}
