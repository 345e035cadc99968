//! Built-in functions on constants alone.

use super::*;

cases![constants_have_their_values, constants_serve_wherever_one_is_needed, assertions_may_start_with_a_parenthesis];

const TABLE: [(&str, f64); 45] = [
    ("mix(1.0, 2.0, 0.5)", 1.5),
    ("mix(1, 3, 0.25f)", 1.5),
    ("mix(vec3(), vec3(2, 4, 8), 0.5).z", 4.0),
    ("mix(vec2(1.0), vec2(3.0), vec2(0.0, 1.0)).y", 3.0),
    ("mix(mix(0, 8, 0.5), sqrt(64.0), smoothstep(0, 1, 0.5))", 6.0),
    ("(mix(1.0, 1.0 + 1e-12, 0.5) - 1) * 1e12", 0.500_044_450_291_170_5),
    ("mix(1e300, 0, 0.5) / 1e300", 0.5),
    ("mix(1h, 2h, 0.25)", 1.25),
    ("smoothstep(vec2(0), vec2(4), vec2(1, 9)).x", 0.156_25),
    ("ldexp(1.5, 3)", 12.0),
    ("ldexp(vec2f(1, 3), vec2(1, -1)).y", 1.5),
    ("modf(-2.25).fract", -0.25),
    ("modf(vec2(1.5, 2.5f)).whole.y", 2.0),
    ("frexp(12.0).fract", 0.75),
    ("frexp(12h).exp", 4.0),
    ("transpose(mat2x3(1, 2, 3, 4, 5, 6.0))[2].x", 3.0),
    ("determinant(mat2x2(1.0, 2, 3, 4))", -2.0),
    ("determinant(mat3x3f(2, 0, 1, 1, 3, 2, 1, 1, 4))", 18.0),
    ("quantizeToF16(0.1)", 0.099_975_585_937_5),
    ("bitcast<f32>(0xbfc00000)", -1.5),
    ("bitcast<u32>(-2.0) >> 28", 12.0),
    ("bitcast<i32>(0xffffffffu)", -1.0),
    ("bitcast<vec2<f16>>(0x40003c00u).y", 2.0),
    ("bitcast<vec2u>(vec2(-1, 7)).y", 7.0),
    ("pack4x8unorm(vec4(1, 0.5, 2, -1))", 0xff_80ff as f64),
    ("pack4x8snorm(vec4(-1, 0.5, 0, 0))", 0x4081 as f64),
    ("pack2x16unorm(vec2(0.5, 0))", 32768.0),
    ("pack2x16snorm(vec2(-1.0, 0))", 32769.0),
    ("pack2x16float(vec2(1.0, 0))", 0x3c00 as f64),
    ("pack4xI8(vec4(-1, 257, 0, 0))", 511.0),
    ("pack4xU8Clamp(vec4(300, 1, 0, 0))", 511.0),
    ("pack4xI8Clamp(vec4(-300, 300, 0, 0))", 0x7f80 as f64),
    ("unpack4x8unorm(0xff003300).y", 0.2),
    ("unpack4x8snorm(0x80).x", -1.0),
    ("unpack2x16snorm(0x7fff0000).y", 1.0),
    ("unpack2x16float(0xc0000000).y", -2.0),
    ("unpack4xI8(0xfe00).y", -2.0),
    ("unpack4xU8(0xfe00).y", 254.0),
    ("length(vec2(3, 4)) + distance(1, 3)", 7.0),
    ("normalize(vec2(3, 4)).x + dot(vec2(1, 2), vec2(3.0, 4))", 11.6),
    ("reflect(vec2(1, -1), vec2(0, 1)).y + cross(vec3(1, 0, 0), vec3(0, 1, 0)).z", 2.0),
    ("fma(2, 3, 4) + step(1, 2) + saturate(7) + clamp(5, 0, 1.5)", 13.5),
    ("countOneBits(7) + extractBits(0x70, 4, 3) + firstLeadingBit(8)", 5.0),
    ("select(1, 2.5, all(vec2(1, 2) < vec2(3)))", 2.5),
    ("(mat2x2(1.0, 2, 3, 4) * transpose(mat2x2(1.0, 2, 3, 4)) * vec2(1, 0)).y", 14.0),
];

fn assertions_may_start_with_a_parenthesis(_: &Device) -> Result<()> {
    let module =
        |outer: &str, inner: &str| Shader::new(&format!("{outer} @compute @workgroup_size(1) fn main() {{ {inner} }}"));
    for (start, right, wrong) in [("(1+1)==", "2", "3"), ("mix(1.0,2.0,0.5)==", "1.5", "1.0"), ("(1 <", "2)", "0)")] {
        let [holds, fails] = [right, wrong].map(|end| format!("const_assert {start}{end};"));
        module(&holds, &holds)?;
        expect_refusal(module(&fails, ""), &["const_assert", "fail"])?;
        expect_refusal(module("", &fails), &["const_assert", "fail"])?;
    }
    Ok(())
}

/// Each is a constant of the module, a constant of a function, and a plain expression.
fn constants_have_their_values(device: &Device) -> Result<()> {
    let (mut constants, mut statements) = (String::new(), String::new());
    for (at, (value, _)) in TABLE.iter().enumerate() {
        constants += &format!("const C{at} = {value};\n");
        statements += &format!("{{ const c = {value}; out[{at}] = array(f32(C{at}), f32(c), f32({value})); }}\n");
    }
    let shader = Shader::new(&format!(
        "enable f16; {constants}
        @group(0) @binding(0) var<storage, read_write> out: array<array<f32, 3>>;
        @compute @workgroup_size(1) fn main() {{ {statements} }}"
    ))?;
    let out = Tensor::<f32>::zeros(device, &[TABLE.len(), 3])?;
    shader.dispatch(device, [1, 1, 1]).bind("out", &out).run()?;
    TABLE.iter().zip(out.to_vec()?.chunks(3)).try_for_each(|(&(value, want), got)| {
        ensure!(got.iter().all(|&got| (f64::from(got) - want).abs() <= 1e-7 * want.abs()), "{value} is {got:?}");
        Ok(())
    })
}

fn constants_serve_wherever_one_is_needed(device: &Device) -> Result<()> {
    let source = "alias Bits = u32;
        struct Ends { low: f32, high: f32 }
        const COUNT = u32(mix(ENDS.low, ENDS.high, t));
        const ENDS = Ends(2, ldexp(1.5, 2));
        const t = 0.5;
        const PARTS = modf(vec2(2.5, 7.25));
        const_assert bitcast<Bits>(1.0) == 0x3f800000;
        override HALF = mix(0, 10, t);
        var<private> list: array<u32, COUNT>;
        fn smoothstep(a: u32, b: u32, c: u32) -> u32 { return a + b + c; }
        fn scaled(t: f32) -> f32 { return mix(0, 4, t); }
        fn each(i: u32) -> u32 {
            var total = HALF + PARTS.whole.y + scaled(2);
            for (var t = 0.0; t < 2; t += 1) { total += mix(0, 100, t); }
            { const t = 1; total += mix(0, 1000, t); }
            { let t = mix(0, 4, t); total += mix(0, 10000, t); }
            total += ldexp(1.0, i32(i % 8)) + mix(0, 2, t);
            list[i % 5] = 1;
            switch i { case bitcast<u32>(3i): { return 0; } default: {} }
            return u32(total) + smoothstep(1, 2, 3) + list[i % 5];
        }";
    expect_lanes(device, source, |i| if i == 3 { 0 } else { 21_127 + (1 << (i % 8)) + u32::from(i % 5 < 4) })
}
