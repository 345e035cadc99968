//! Operators and built-in functions, on values that neither naga nor the lowering can fold.

use super::*;

cases![integers_and_bits, floats, wide_and_narrow_types];

/// Evaluates each expression as a `vec4` of `dtype`, where `o`, `s` and `f` are a `u32`, `i32` and `f32` 1 from a buffer.
fn expect_values(device: &Device, preamble: &str, dtype: DType, table: &[(&str, [f64; 4])]) -> Result<()> {
    let lines =
        table.iter().enumerate().map(|(at, (expression, _))| format!("out[{at}] = vec4<{dtype}>({expression});\n"));
    let shader = Shader::new(&format!(
        "{preamble}
        @group(0) @binding(0) var<uniform> o: u32;
        @group(0) @binding(1) var<storage, read_write> out: array<vec4<{dtype}>>;
        @compute @workgroup_size(1) fn main() {{ let s = i32(o); let f = f32(o);\n{} }}",
        lines.collect::<String>()
    ))?;
    let out = Host::from_fn(dtype, &[table.len(), 4], |_| 0.0).upload(device)?;
    shader.dispatch(device, [1, 1, 1]).set("o", 1).bind_any("out", &out).run()?;
    Host::read(out.raw())?.data.chunks(4).zip(table).try_for_each(|(got, (expression, want))| {
        let (got, want) = (Host::reference(dtype, &[4], got.to_vec()), Host::reference(dtype, &[4], *want));
        expect_close(&got, &want).with_context(|| format!("{expression} gave {:?}", got.data))
    })
}

fn integers_and_bits(device: &Device) -> Result<()> {
    let least = f64::from(i32::MIN);
    let table: &[(&str, [i32; 4])] = &[
        ("7 / (s - 1), 7 % (s - 1), (s << 31u) / -s, (s << 31u) % -s", [7, 0, least as i32, 0]),
        ("-7 * s / 2, -7 * s % 2, -7 * s >> 1u, i32(o << (32u + o))", [-3, -1, -4, 2]),
        ("i32(7u / (o - 1u)), i32((o - 2u) / 0x10000000u), i32((o - 2u) % 10u), i32(min(o - 2u, 5u))", [7, 15, 5, 5]),
        ("abs(-3 * s), sign(-3 * s), clamp(-9 * s, -2, 4), dot(vec2(s, 2), vec2(3, 4))", [3, -1, -2, 11]),
        ("i32(-2.9 * f), i32(u32(-f)), i32(f > 0.0), ~s", [-2, 0, 1, -2]),
        (
            "i32(5e9 * f), i32(-5e9 * f), i32(u32(5e9 * f)), i32(u32(3e9 * f) >> 8u)",
            [i32::MAX - 127, i32::MIN, -256, 11718750],
        ),
        ("countOneBits(-s), countLeadingZeros(s), countTrailingZeros(s - 1), reverseBits(s << 30u)", [32, 31, 32, 2]),
        ("firstLeadingBit(vec4(0, -1, -5, 9) * s)", [-1, -1, 2, 3]),
        ("firstTrailingBit(vec2(0, 12) * s), vec2i(firstLeadingBit(vec2(0u, 0x80000000u) * o))", [-1, 2, -1, 31]),
        (
            "extractBits(0xf0 * s, 4u, 4u), i32(extractBits(0xf0u * o, 4u, 4u)), extractBits(-s, o, o - 1u), extractBits(-4 * s, o, 99u * o)",
            [-1, 15, 0, -2],
        ),
        (
            "insertBits(0xff * s, 2, 4u, 4u), insertBits(s, 7, o - 1u, 32u), insertBits(s, 7, 40u * o, 2u), insertBits(s, 7, 4u, o - 1u)",
            [0x2f, 7, 1, 1],
        ),
        ("unpack4xI8(pack4xI8(vec4(-1, 2, 300, -128) * s))", [-1, 2, 44, -128]),
        ("unpack4xI8(pack4xI8Clamp(vec4(-300, 2, 300, 0) * s))", [-128, 2, 127, 0]),
        ("unpack4xU8(pack4xU8Clamp(vec4(1u, 200u, 300u, 0u) * o))", [1, 200, 255, 0]),
        ("unpack4xU8(pack4x8unorm(vec4(-1.0, 0.2, 1.0, 7.0) * f))", [0, 51, 255, 255]),
        ("unpack4xI8(pack4x8snorm(vec4(-2.0, -0.25, 0.25, 1.0) * f))", [-127, -32, 32, 127]),
        (
            "vec3i(vec3(pack2x16float(vec2(f, 2.0)), pack2x16unorm(vec2(f, 0.0)), pack2x16snorm(vec2(-f, 0.0)))), bitcast<i32>(f)",
            [0x4000_3c00, 0xffff, 0x8001, 0x3f80_0000],
        ),
        (
            "dot4I8Packed(0xff02u * o, 0x0304u), i32(dot4U8Packed(0xff02u * o, 0x0304u)), frexp(f * 12.0).exp, frexp(f / 8.0).exp",
            [5, 773, 4, -2],
        ),
        (
            "i32(all(vec2(s, 0) == vec2(1))), i32(any(vec2(s, 0) == vec2(1))), select(vec2(1, 2), vec2(3, 4), vec2(s > 0, s < 0))",
            [0, 1, 3, 2],
        ),
    ];
    expect_values(device, "", I32, &table.iter().map(|&(text, want)| (text, want.map(f64::from))).collect::<Vec<_>>())
}

fn floats(device: &Device) -> Result<()> {
    let x = 0.5f64;
    let table = [
        ("sin(f / 2), cos(f / 2), tan(f / 2), atan2(f, -2.0)", [x.sin(), x.cos(), x.tan(), 1f64.atan2(-2.0)]),
        ("asin(f / 2), acos(f / 2), atan(f / 2), tanh(f / 2)", [x.asin(), x.acos(), x.atan(), x.tanh()]),
        ("sinh(f / 2), cosh(f / 2), asinh(-f / 2), atanh(-f / 2)", [x.sinh(), x.cosh(), -x.asinh(), -x.atanh()]),
        ("acosh(f * 3), exp(f / 2), exp2(f / 2), log(f / 2)", [3f64.acosh(), x.exp(), x.exp2(), x.ln()]),
        ("log2(f * 3), pow(f * 3, 0.5), pow(f * -3, 2.0), inverseSqrt(f * 4)", [3f64.log2(), 3f64.sqrt(), 9.0, 0.5]),
        ("round(f * 2.5), floor(f * -2.5), ceil(f * -2.5), fract(f * -2.25)", [2.0, -3.0, -2.0, 0.75]),
        (
            "f * -7.5 % 2.0, modf(f * -2.25).fract, modf(vec2(f, 2.5)).whole.y, frexp(f * 12).fract",
            [-1.5, -0.25, 2.0, 0.75],
        ),
        (
            "ldexp(f * 3, -2), ldexp(f * 0x1p-100, 101 * s), radians(f * 90), degrees(f / 100)",
            [0.75, 2.0, 90f64.to_radians(), 0.01f64.to_degrees()],
        ),
        ("mix(vec2(f, 2), vec2(5.0), 0.25), step(f, 1.0), smoothstep(0.0, 4.0, f)", [2.0, 2.75, 1.0, 0.15625]),
        ("saturate(f * 3), sign(-f), fma(f, 2.0, 3.0), (quantizeToF16(f + 0.0007) - 1) * 1024", [1.0, -1.0, 5.0, 1.0]),
        ("cross(vec3(f, 2, 3), vec3(4.0, 5, 6)), distance(vec2(f), vec2(4.0, 5))", [-3.0, 6.0, -3.0, 5.0]),
        ("normalize(vec2(3, 4 * f)), faceForward(vec2(f, 2), vec2(f), vec2(f))", [0.6, 0.8, -1.0, -2.0]),
        (
            "refract(vec2(0.6, -0.8), vec2(0, f), 4.0 / 3), refract(vec2(0.6, -0.8), vec2(0, f), 2.0)",
            [0.8, -0.6, 0.0, 0.0],
        ),
        (
            "mat3x2(f, 2, 3, 4, 5, 6) * vec3(1.0, 0, 2), vec3(1.0, 0, 2) * mat2x3(f, 2, 3, 4, 5, 6)",
            [11.0, 14.0, 7.0, 16.0],
        ),
        (
            "(mat3x2(f, 2, 3, 4, 5, 6) * mat2x3(f, 2, 3, 4, 5, 6))[o], transpose(mat2x3(f, 2, 3, 4, 5, 6))[2]",
            [49.0, 64.0, 3.0, 6.0],
        ),
        (
            "(mat2x2(f, 2, 3, 4) * 2.0 - mat2x2(f, f, f, f))[1], determinant(mat2x2(f, 2, 3, 4)), determinant(mat4x4(f, 2, 0, 0, 3, 4, 0, 0, 0, 0, 2, 1, 7, 0, 1, 3))",
            [5.0, 7.0, -2.0, -10.0],
        ),
        ("unpack4x8snorm(0x807f00c0u * o)", [-64.0 / 127.0, 0.0, 1.0, -1.0]),
        ("unpack2x16unorm(0xffff3333u * o), unpack2x16snorm(0x80007fffu * o)", [0.2, 1.0, 1.0, -1.0]),
        ("unpack2x16float(0xc0003c00u * o), length(-f), length(vec2(3, 4 * f))", [1.0, -2.0, 1.0, 5.0]),
    ];
    expect_values(device, "", F32, &table)
}

fn wide_and_narrow_types(device: &Device) -> Result<()> {
    let table = [
        (
            "u32(f16(f) * 2048h + 1h), bitcast<u32>(vec2(f16(f), 2h)), vec2u(bitcast<vec2h>(0x42004000u * o))",
            [2048.0, f64::from(0x4000_3c00), 2.0, 3.0],
        ),
        (
            "u32((u64(o) << 40u) >> 38u), u32(i64(-s) * 5000000000li / -1000li), u32(countOneBits(i64(-s))), o",
            [4.0, 5e6, 64.0, 1.0],
        ),
        ("vec2u(vec2(u64(1e30 * f), u64(i64(1e30 * f))) >> vec2(32)), o, o", [4294967040.0, 2147483520.0, 1.0, 1.0]),
    ];
    expect_values(device, "enable f16;", U32, &table)?;
    let table = [(
        "f64(f) / 3lf, sqrt(f64(f) * 2lf), fract(f64(f) * 1.1lf), ldexp(f64(f), -s)",
        [1.0 / 3.0, 2f64.sqrt(), 0.1, 0.5],
    )];
    let outcome = expect_values(device, "", F64, &table);
    if device.info().target.f64 { outcome } else { expect_refusal(outcome, &["f64"]) }
}
