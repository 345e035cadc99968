//! WGSL that browsers run, and naga alone refuses.

use super::*;

cases![pointers_to_shared_memory, directives_and_endless_functions, lanes_named_by_plain_integers, long_tables];

fn pointers_to_shared_memory(device: &Device) -> Result<()> {
    let source = "struct Cell { count: atomic<u32>, items: array<u32, 8> }
        var<workgroup> cells: array<Cell, 8>;
        var<workgroup> spare: array<u32, 8>;
        fn put(items: ptr<workgroup, array<u32, 8>>, at: u32, item: u32) { items[at] = item; }
        fn enter(cell: ptr<workgroup, Cell>, i: u32) {
            atomicAdd(&cell.count, i);
            put(&cell.items, i % 8, i * i);
        }
        fn sum(a: ptr<workgroup, u32>, b: ptr<workgroup, u32>) -> u32 { return *a + *b; }
        fn length_of(words: ptr<storage, array<u32>, read_write>) -> u32 { return arrayLength(words); }
        override SCALE = 1000u;
        fn each(i: u32) -> u32 {
            let mine = &cells[i / 8];
            enter(mine, i);
            put(&spare, i, i * SCALE);
            workgroupBarrier();
            return sum(&mine.items[7 - i % 8], &spare[i]) + atomicLoad(&mine.count) + length_of(&out);
        }";
    expect_lanes(device, source, |i| (i ^ 7).pow(2) + if i < 8 { i * 1000 } else { 0 } + i / 8 * 64 + 28 + LANES)
}

fn directives_and_endless_functions(device: &Device) -> Result<()> {
    let source = "requires unrestricted_pointer_parameters, uniform_buffer_standard_layout;
        enable chromium_experimental_subgroups, subgroups_f16;
        diagnostic(off, subgroup_uniformity);
        fn root(square: u32) -> u32 {
            var n = 0u;
            loop {
                switch n { case 0u: { break; } default: {} }
                @diagnostic(off, derivative_uniformity) if n * n >= square { return n; }
                n++;
            }
        }
        fn each(i: u32) -> u32 {
            if i % 2 == 0 { return root(i); } else { return 99; }
            out[0] = 1;
        }";
    expect_lanes(device, source, |i| if i % 2 == 0 { f64::from(i).sqrt().ceil() as u32 } else { 99 })
}

fn lanes_named_by_plain_integers(device: &Device) -> Result<()> {
    let source = "const THIRD: i32 = 2;
        fn each(i: u32) -> u32 {
            return subgroupShuffleXor(i, 1) + 64 * subgroupShuffle(i, i32(i & 1)) + 4096 * quadBroadcast(i, THIRD);
        }";
    let width = device.info().target.subgroup_size;
    let lane = |i: u32, from: u32| i / width * width + from % width;
    expect_lanes(device, source, |i| lane(i, i ^ 1) + 64 * lane(i, i & 1) + 4096 * lane(i, i & !3 | 2))
}

/// Together they are more than private memory holds. One is written, and so must be copied after all.
fn long_tables(device: &Device) -> Result<()> {
    let list = |count: u32, item: fn(u32) -> String| (0..count).map(|n| item(n) + ",\n").collect::<String>();
    let source = format!(
        "const SQUARES = array<u32, 4093>({});
        var<private> triples: array<vec3<u32>, 4092> = array({});
        const ODD = array({});
        var<private> marks = array({});
        fn each(i: u32) -> u32 {{
            marks[i] += 5;
            return SQUARES[2015 + i] + SQUARES[4060 + i] + triples[i * 65].z + u32(ODD[i]) + marks[i] + marks[i + 1];
        }}",
        list(4093, |n| (n * n).to_string()),
        list(4092, |n| format!("vec3(0, 1, {n})")),
        list(70, |n| (n % 2 == 1).to_string()),
        list(70, |n| format!("{n}u")),
    );
    let at = |index: u32, len: u32| if index < len { index } else { 0 };
    expect_lanes(device, &source, |i| {
        (2015 + i).pow(2) + at(4060 + i, 4093).pow(2) + at(i * 65, 4092) + i % 2 + 2 * i + 6
    })
}
