//! WGSL that browsers run, and naga alone refuses or gets wrong.

use super::*;

cases![
    pointers_to_shared_memory,
    directives_and_endless_functions,
    long_tables,
    constant_vectors_in_vectors,
    a_let_is_no_constant,
    aligned_members_align_their_struct
];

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

fn constant_vectors_in_vectors(device: &Device) -> Result<()> {
    let table = [
        ("vec4f(vec2f(), 1, 2).yzwx", [0, 1, 2, 0]),
        ("vec4(BLACK.w, BLACK[2], vec4(7, vec3()).zx)", [1, 0, 0, 7]),
        ("vec4(Three(Two(), 5,).z, vec3u(vec3(Flags(), true).zyx))", [5, 1, 0, 0]),
        ("select(vec4f(vec3f(3), 9), vec4(vec2(4, 5), 6, 7), vec4(vec2(true, false), vec2<bool>()))", [4, 3, 3, 9]),
        ("vec4(mat3x3f(vec3f(1, 0, 0), vec3f(0, 1, 0), vec3f(vec2f(1, 2), 1)) * vec3f(1), 8)", [2, 3, 1, 8]),
        ("vec4(vec3h(4, 5), vec3h(1, 1), vec2(i, 3).y, 0)", [9, 2, 3, 0]),
    ];
    let rows: Vec<_> = table.iter().map(|(vector, _)| format!("vec4u({vector})")).collect();
    let source = format!(
        "alias Scalar = bool; alias Flags = vec2<Scalar>; alias Two = Pair; alias Pair = vec2<u32>; alias Three = vec3u;
        const BLACK = vec4f(vec3f(), 1);
        fn vec3h(a: u32, b: u32) -> u32 {{ return a + b; }}
        fn each(i: u32) -> u32 {{ return array({})[i / 4 % {}][i % 4]; }}",
        rows.join(", "),
        rows.len()
    );
    expect_lanes(device, &source, |i| table[i as usize / 4 % table.len()].1[i as usize % 4])
}

fn a_let_is_no_constant(device: &Device) -> Result<()> {
    let source = "const NONE = 0u;
        fn each(i: u32) -> u32 {
            var items = array(1u, 2u);
            let all = (&items);
            let same = all;
            let zero = NONE;
            let copy = zero;
            let before = -1;
            let past: u32 = 33;
            same[before] = 7;
            return i / zero + i % copy + same[past] + (i << past) + 1000 * items[0];
        }";
    expect_lanes(device, source, |i| 3 * i + 1000)?;
    // Filling in overrides evaluates each `let` again.
    let source = "override PARTS = 0u;
        struct Place { at: vec2u }
        fn each(i: u32) -> u32 {
            let parts = PARTS;
            let origin = Place();
            let one = vec3(origin.at, 1).z;
            if parts > 0 { return i / parts; }
            return i + 5 / (one - 1);
        }";
    expect_lanes(device, source, |i| i + 5)
}

fn aligned_members_align_their_struct(device: &Device) -> Result<()> {
    let shader = Shader::new(
        "const LINE = 32;
        struct Inner { @align(LINE / 2) a: u32 }
        alias Inners = array<Inner, 2>;
        struct Middle { @size(8) b: u32, inners: Inners, c: u32 }
        struct Wide { @align(4) d: u32, @size(12) @align(LINE,) e: vec2u }
        struct Outer { head: u32, middle: Middle, f: u32, rest: array<Wide> }
        @group(0) @binding(0) var<storage, read_write> out: Outer;
        @compute @workgroup_size(1) fn main() {
            out.head = arrayLength(&out.rest);
            out.middle = Middle(3, Inners(Inner(4), Inner(5)), 6);
            out.f = u32(frexp(vec3f(f32(out.head) * 32)).exp.z);
            out.rest[1] = Wide(8, vec2(9, 10));
        }",
    )?;
    // `middle` has 64 bytes from byte 16, and `rest` 64 for each element from byte 96.
    let mut want = [0u32; 56];
    for (byte, value) in [(0, 2), (16, 3), (32, 4), (48, 5), (64, 6), (80, 7), (160, 8), (192, 9), (196, 10)] {
        want[byte / 4] = value;
    }
    let out = Tensor::<u32>::zeros(device, &[want.len()])?;
    shader.dispatch(device, [1, 1, 1]).bind("out", &out).run()?;
    ensure!(out.to_vec()? == want, "got {out}");
    Ok(())
}
