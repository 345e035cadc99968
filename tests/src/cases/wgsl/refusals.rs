//! Source that is wrong, too large or mangled.

use std::time::{Duration, Instant};

use gpu_wgsl::Loop;

use super::*;
use crate::sample_shaders;

cases![mistakes_have_their_position, a_body_stays_in_its_template, limits_are_refused_quickly, mutants_never_panic];

const MAIN: &str = "@compute @workgroup_size(1) fn main() {";

/// Does all that a run does short of building for the device.
fn prepare(device: &Device, source: &str) -> gpu_core::Result<()> {
    Shader::new(source)?.dispatch(device, [0, 0, 0]).run()
}

fn mistakes_have_their_position(device: &Device) -> Result<()> {
    let table = [
        ("\n  let a = b;\n}", &["2:11:", "`b`"][..]),
        ("\r\n/* é */ let a = 1 +;\r\n}", &["2:20:", "expected expression"]),
        ("\n  var a = 1u;\n  let b = a + 2.0f;\n}", &["3:11:"]),
        ("\n  let a = (1;\n}", &["3:1:", "`(` is open"]),
        ("\n /* /* */ }", &["2:2:", "never closed"]),
        ("_ = n; }\noverride n: u32;", &["2:1:", "`n` is not set"]),
        ("_ = p.x; }\nvar<push_constant> p: Missing;", &["2:23:", "Missing"]),
        ("g(); }\n@fragment fn f() { discard; }\nfn g() { discard; }", &["3:10:", "only a fragment shader"]),
        ("g(); }\nfn g() {\n let v = vec2f();\n if v.x > 0 { _ = v[3]; } }", &["4:15:", "Index 3"]),
        ("}\nconst A = 1;\nalias B = array<f32, 1000000000>;\nconst C = 2;", &["3:1:", "exceeds"]),
        ("}\nvar<push_constant> p: u32; fn g() { p = q; }", &["2:41:", "`q`"]),
        (
            "\n g(&w); }\nvar<workgroup> w: u32; fn g(p: ptr<workgroup, f32>) {}",
            &["2:5:", "expected `ptr<workgroup, f32>`"],
        ),
        ("g(&r); }\nvar<storage> r: u32; fn g(p: ptr<storage, u32, read_write>) {}", &["1:43:", "expected `ptr<"]),
        ("g(&u); }\nvar<uniform> u: u32; fn g(p: ptr<uniform, u32>) { *p = 1; }", &["2:27:", "store"]),
        ("}\nfn g() -> u32 { loop { if true { break; } return 1; } }", &["2:", "return"]),
        ("\n let a = 0; var b = 1 / a;\n const c = 0; b = b / c; }", &["3:19:", "Division by zero"]),
        ("\n let a = 0; var b = 1 / a;\n a = 1; }", &["3:2:", "assignment"]),
        ("\n _ = vec4(vec3f(), 1).x + vec3(vec2(), 1).x + b; }", &["2:47:", "`b`"]),
        ("}\nstruct A { @align(1 << 30) a: u32 }\nstruct B { b: u32, a: A }", &["3:1:", "past 2 GiB"]),
        ("\n\n var big: array<f32, 100000>; big[0] = 1.0; }", &["3:2:", "limit is 16384"]),
    ];
    let half_frexp = format!("enable f16; {MAIN}\n var h = 3h; _ = frexp(h); }}");
    expect_refusal(prepare(device, &half_frexp), &["2:18:", "convert its argument to f32"])?;
    table.iter().try_for_each(|(rest, words)| expect_refusal(prepare(device, &format!("\u{feff}{MAIN}{rest}")), words))
}

fn a_body_stays_in_its_template(_: &Device) -> Result<()> {
    let body = |name: &str, body: &str| Loop::new("mine", F32).input(name).output("result").body(body);
    let table = [
        ("x", "result[i] = y[i];", "mine: 1:13:"),
        ("x", "let a = 1;\nresult[i] = i;", "mine: 2:"),
        ("x", "result[i] = x[i]", "mine: 1:17:"),
        ("x", "x[i] = 1.0;", "mine: 1:1:"),
        ("x", "let a = 1;\n  discard;", "mine: 2:3:"),
        ("x", "result[i] = dpdx(x[i]);", "mine: 1:13:"),
        ("x", "let v = vec2f();\n result[i] = v[3];\nreturn;", "mine: 2:2:"),
        ("x", "} fn other() {", "1:1: this `}` closes nothing"),
        ("x", "// \u{2028}} fn other() {", "closes nothing"),
        ("x", "result[i] = 1.0; /*", "never closed"),
        ("x: array<f32>; //", "", "not a WGSL identifier"),
        ("", "", "not a WGSL identifier"),
        ("loop", "", "reserved"),
        ("i", "", "reserved"),
        ("result", "", "twice"),
    ];
    table.iter().try_for_each(|&(name, text, words)| expect_refusal(body(name, text), &[words]))?;
    expect_refusal(Loop::new("a() {}", F32).input("x").output("y").body(""), &["cannot name an op"])
}

fn limits_are_refused_quickly(device: &Device) -> Result<()> {
    let numbered =
        |count: usize, line: fn(usize, usize) -> String| (1..=count).map(|n| line(n, n - 1)).collect::<String>();
    let table = [
        (" ".repeat(600_000), "limit is 524288"),
        ("const N = 1 << 30;\nconst a = array<f32, N>() + 1;".into(), "2:1: a type here is past the limit of 16384"),
        ("alias A = array<bool, 1 << 30>; fn f() {\n _ = 1; _ = all(A()); }".into(), "2:9: a type here"),
        ("struct S { a: array<vec2<f32>, 9999 * 9999> }\nconst s = S(); const a = s.a * 2;".into(), "2:1: a type here"),
        (format!("const a = array({}); fn f() {{ {} }}", "1,".repeat(2000), "_ = a[0];".repeat(40_000)), "are named"),
        (numbered(28, |n, m| format!("const c{m} = array(c{n}, c{n});")) + "const c28 = 1;", "written out"),
        (numbered(28, |n, m| format!("struct S{n} {{ a: S{m}, b: S{m} }}")) + "alias S0 = u32;", "written out"),
        (format!("const a = {}1;", "(".repeat(10_000)), "nested more than 64"),
        (format!("const a = 1{};", " + 1".repeat(100_000)), "chained"),
        (format!("{MAIN} if true {{}}{} }}", " else if true {}".repeat(10_000)), "chained"),
        (numbered(99, |n, m| format!("struct S{n} {{ a: S{m} }}")) + "alias S0 = u32;", "types are nested"),
        (
            numbered(60, |n, m| format!("fn g{n}() {{ g{m}(); g{m}(); }}")) + &format!("fn g0() {{}} {MAIN} g60(); }}"),
            "inlined",
        ),
        (
            numbered(300, |n, m| format!("fn g{n}() {{ g{m}(); }}")) + &format!("fn g0() {{}} {MAIN} g300(); }}"),
            "are nested more than",
        ),
    ];
    table.iter().try_for_each(|(source, words)| {
        let start = Instant::now();
        expect_refusal(prepare(device, source), &[words])?;
        ensure!(start.elapsed() < Duration::from_secs(10), "refusing {words:?} took {:?}", start.elapsed());
        Ok(())
    })
}

/// The mutants are parsed, validated and lowered, but not run, since one may loop for ever.
fn mutants_never_panic(device: &Device) -> Result<()> {
    const SPARE: [&str; 12] =
        ["0", "0u", "4294967295u", "-1", "1e38", "break", "continue", "return", "true", "{", "é", "loop"];
    let (rng, mut lowered) = (&mut Rng::with_seed(7), 0);
    for (_, make) in sample_shaders::ALL {
        let source = make(256, 128).source;
        let tokens: Vec<_> = source
            .as_bytes()
            .chunk_by(|a, b| [a, b].iter().all(|c| c.is_ascii_alphanumeric() || **c == b'_'))
            .collect();
        for _ in 0..40 {
            let (mut mutant, at) = (tokens.clone(), rng.usize(..tokens.len()));
            let alike = tokens.iter().filter(|other| other[0].is_ascii_digit() == tokens[at][0].is_ascii_digit());
            match rng.u32(..4) {
                0 => mutant[at] = SPARE[rng.usize(..SPARE.len())].as_bytes(),
                1 => _ = mutant.drain(at..tokens.len().min(at + rng.usize(1..20))),
                _ => mutant[at] = rng.choice(alike.collect::<Vec<_>>()).unwrap_or(&tokens[at]),
            }
            let mutant = String::from_utf8(mutant.concat())?;
            let outcome = Shader::new(&mutant).and_then(|shader| {
                let entry = shader.entry_points().next().unwrap_or("main");
                shader.dispatch(device, [0, 0, 0]).entry(entry).run()
            });
            let message = outcome.err().map(|error| error.to_string()).unwrap_or_default();
            ensure!(!message.contains("panicked"), "{message}:\n{mutant}");
            lowered += usize::from(message.starts_with("the buffer") || message.contains("is not set"));
        }
    }
    ensure!(lowered > 40, "only {lowered} mutants got as far as their bindings");
    Ok(())
}
