//! WGSL's layout and its guarantees on memory.

use gpu_core::f16;

use super::*;

cases![
    variables_start_at_zero,
    out_of_bounds_is_harmless,
    indexed_values_and_tables,
    atomics,
    nested_structs_have_their_layout,
    half_floats_in_buffers,
    ids_in_three_dimensions,
];

fn variables_start_at_zero(device: &Device) -> Result<()> {
    let source = "struct Cell { flag: bool, pair: vec2u }
        var<workgroup> cells: array<Cell, 100>;
        var<private> own: array<u32, 300>;
        fn each(i: u32) -> u32 {
            var local: array<u32, 40>;
            let before = cells[99u - i].pair.y + u32(cells[i].flag) + own[i * 4u] + local[i % 40u];
            workgroupBarrier();
            cells[i] = Cell(i % 2u == 1u, vec2(7u, i));
            own[i * 4u] = 9u;
            local[i % 40u] = 9u;
            workgroupBarrier();
            return before + cells[i ^ 1u].pair.y + 100u * u32(cells[i].flag);
        }";
    // The second run meets what the first left behind.
    (0..2).try_for_each(|_| expect_lanes(device, source, |i| (i ^ 1) + 100 * (i % 2)))
}

fn out_of_bounds_is_harmless(device: &Device) -> Result<()> {
    let source = "var<workgroup> common_: array<u32, 64>;
        fn each(i: u32) -> u32 {
            var few = array(1u, 2u, 3u);
            var many: array<u32, 50>;
            let far = i * 0x4000000u + 64u;
            few[i + 3u] = 50u;
            many[far] = 50u;
            common_[far] = 50u;
            out[far] = 50u;
            out[-1 - i32(i)] = 50u;
            for (var k = 0u; k < 5u; k++) { few[k] += 1u; }
            workgroupBarrier();
            return few[i] + many[i] + many[far] + common_[i] + common_[far] + out[far] + vec2(5u, 6u)[i];
        }";
    expect_lanes(device, source, |i| [7, 9, 4].get(i as usize).copied().unwrap_or(0))
}

fn indexed_values_and_tables(device: &Device) -> Result<()> {
    let squares: Vec<_> = (0..40).map(|n| format!("{}u", n * n)).collect();
    let source = format!(
        "const SQUARES = array({});
        fn filled(i: u32) -> array<vec2u, 20> {{
            var all: array<vec2u, 20>;
            for (var k = 0u; k < 20u; k++) {{ all[k] = vec2(k, k + i); }}
            return all;
        }}
        fn each(i: u32) -> u32 {{
            var grid: array<array<u32, 3>, 3>;
            grid[i % 3u][i / 3u % 3u] = 1000u;
            var sum = grid[1][2] + filled(i)[i % 20u].y;
            for (var k = 0u; k < i; k++) {{ sum += SQUARES[k % 40u]; }}
            return sum + SQUARES[i % 7u];
        }}",
        squares.join(", ")
    );
    let reference = |i: u32| {
        1000 * u32::from(i % 9 == 7) + i % 20 + i + (0..i).map(|k| (k % 40).pow(2)).sum::<u32>() + (i % 7).pow(2)
    };
    expect_lanes(device, &source, reference)
}

fn atomics(device: &Device) -> Result<()> {
    let source = "struct Tallies { least: atomic<i32>, most: atomic<u32>, bits: atomic<u32>, left: atomic<i32>, sum: atomic<u32> }
        var<workgroup> t: Tallies;
        fn each(i: u32) -> u32 {
            atomicMin(&t.least, 5 - i32(i));
            atomicMax(&t.most, i);
            atomicOr(&t.bits, 1u << (i % 5u));
            atomicSub(&t.left, 2);
            var seen = atomicLoad(&t.sum);
            loop {
                let swap = atomicCompareExchangeWeak(&t.sum, seen, seen + i);
                if swap.exchanged { break; }
                seen = swap.old_value;
            }
            workgroupBarrier();
            let all = array(u32(-atomicLoad(&t.least)), atomicLoad(&t.most), atomicLoad(&t.bits), u32(-atomicLoad(&t.left)), atomicLoad(&t.sum));
            return all[i % 5u];
        }";
    expect_lanes(device, source, |i| [58, 63, 31, 128, 2016][i as usize % 5])
}

fn nested_structs_have_their_layout(device: &Device) -> Result<()> {
    let shader = Shader::new(
        "struct Item { id: u32, @align(16) frame: mat2x3f, @size(8) weight: f32, pair: vec2i }
        struct List { count: atomic<u32>, items: array<Item> }
        @group(2) @binding(5) var<storage, read_write> list: List;
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) {
            atomicAdd(&list.count, arrayLength(&list.items));
            list.items[i] = Item(i + 1u, mat2x3f(1, 2, 3, 4, 5, 6), 7, vec2(8, 9));
            list.items[i].frame[1][i] = 0.0;
        }",
    )?;
    const UNTOUCHED: u32 = 77;
    let list = Tensor::full(device, &[4 + 2 * 16], UNTOUCHED)?;
    shader.dispatch(device, [1, 1, 1]).bind("list", &list).run()?;
    let mut want = vec![UNTOUCHED; 36];
    want[0] += 4 * 2;
    for (i, item) in want[4..].chunks_mut(16).enumerate() {
        [(4, 1f32), (5, 2.0), (6, 3.0), (8, 4.0), (9, 5.0), (10, 6.0), (12, 7.0)]
            .iter()
            .for_each(|&(at, x)| item[at] = x.to_bits());
        (item[0], item[8 + i], item[14], item[15]) = (i as u32 + 1, 0, 8, 9);
    }
    ensure!(list.to_vec()? == want, "got {:?}", list.to_vec()?);
    Ok(())
}

fn half_floats_in_buffers(device: &Device) -> Result<()> {
    let shader = Shader::new(
        "enable f16;
        @group(0) @binding(0) var<uniform> scale: f16;
        @group(0) @binding(1) var<storage, read_write> data: array<vec4h>;
        @compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) {
            data[i] = data[i].wzyx * scale;
            data[i].y = 0.5h;
        }",
    )?;
    let data = Tensor::from_slice(device, &[8], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0].map(f16::from_f32))?;
    shader.dispatch(device, [1, 1, 1]).set("scale", 2).bind("data", &data).run()?;
    expect_equal(&Host::read(data.raw())?, &Host::new(F16, &[8], [8.0, 0.5, 4.0, 2.0, 16.0, 0.5, 12.0, 10.0]))
}

fn ids_in_three_dimensions(device: &Device) -> Result<()> {
    let shader = Shader::new(
        "@group(0) @binding(0) var<storage, read_write> out: array<u32>;
        @compute @workgroup_size(3, 2, 5)
        fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u, @builtin(local_invocation_index) i: u32) {
            let size = groups * vec3(3u, 2u, 5u);
            out[(id.z * size.y + id.y) * size.x + id.x] = i + 1u;
        }",
    )?;
    [[2, 3, 4], [1, 1, 2], [3, 2, 1]].into_iter().try_for_each(|groups: [u32; 3]| {
        let shape = [groups[2] * 5, groups[1] * 2, groups[0] * 3].map(|size| size as usize);
        let out = Tensor::<u32>::zeros(device, &shape)?;
        shader.dispatch(device, groups).bind("out", &out).run()?;
        let want = Host::from_fn(U32, &shape, |at| (at[0] % 5 * 6 + at[1] % 2 * 3 + at[2] % 3 + 1) as f64);
        expect_equal(&Host::read(out.raw())?, &want)
    })
}
