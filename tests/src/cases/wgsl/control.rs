//! Control flow, against the same code in Rust.

use std::fmt::Write;

use super::*;

cases![
    random_programs,
    pointers_and_private_variables,
    short_circuits,
    a_long_switch,
    a_long_else_if_chain,
    many_early_exits,
    a_long_function,
    subgroups_cover_active_lanes
];

/// A statement over the variables `v[0..3]`, the lane and the innermost loop's counter `k`.
enum Statement {
    Mix(usize, Operand),
    If(Operand, Vec<Statement>, Vec<Statement>),
    /// Up to the operand, modulo 4.
    For(Operand, Vec<Statement>),
    Switch(Operand, Vec<Statement>, Vec<Statement>),
    /// Of a function that is passed `&v`.
    Call(Vec<Statement>),
    Jump(Jump),
}

#[derive(Clone, Copy)]
enum Operand {
    Constant(u32),
    Lane,
    Counter,
    Variable(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Jump {
    Break,
    Continue,
    Return,
}

fn random_block(rng: &mut Rng, depth: u32, jumps: &[Jump]) -> Vec<Statement> {
    let mut block = Vec::new();
    for _ in 0..rng.usize(1..4) {
        let operand =
            [Operand::Constant(rng.u32(1..8)), Operand::Lane, Operand::Counter, Operand::Variable(rng.usize(..3))]
                [rng.usize(..4)];
        let (kind, target) = (if depth == 0 { 0 } else { rng.u32(..8) }, rng.usize(..3));
        let mut inner = |added: &[Jump]| random_block(rng, depth - 1, &[jumps, added].concat());
        block.push(match kind {
            0 | 1 => Statement::Mix(target, operand),
            2 | 3 => Statement::If(operand, inner(&[]), inner(&[])),
            4 | 5 => Statement::For(operand, inner(&[Jump::Break, Jump::Continue])),
            6 => Statement::Switch(operand, inner(&[Jump::Break]), inner(&[Jump::Break])),
            _ => Statement::Call(random_block(rng, depth - 1, &[Jump::Return])),
        });
    }
    block.extend(rng.choice(jumps).filter(|_| rng.u32(..4) == 0).map(|&jump| Statement::Jump(jump)));
    block
}

fn spell(block: &[Statement], functions: &mut String) -> String {
    let operand = |operand: &Operand| match operand {
        Operand::Constant(number) => format!("{number}u"),
        Operand::Lane => "i".into(),
        Operand::Counter => "k".into(),
        Operand::Variable(at) => format!("(*v)[{at}]"),
    };
    let mut statement = |statement: &Statement| match statement {
        Statement::Mix(at, x) => format!("(*v)[{at}] = (*v)[{at}] * 3u + {} + 1u;", operand(x)),
        Statement::If(x, a, b) => {
            format!("if {} % 3u == 0u {{ {} }} else {{ {} }}", operand(x), spell(a, functions), spell(b, functions))
        }
        Statement::For(x, body) => {
            format!("{{ let n = {} % 4u; for (var k = 0u; k < n; k++) {{ {} }} }}", operand(x), spell(body, functions))
        }
        Statement::Switch(x, a, b) => {
            format!(
                "switch {} % 4u {{ case 0u, 2u {{ {} }} case 3u {{}} default {{ {} }} }}",
                operand(x),
                spell(a, functions),
                spell(b, functions)
            )
        }
        Statement::Call(body) => {
            let (body, name) = (spell(body, functions), functions.len());
            _ = writeln!(functions, "fn f_{name}(v: ptr<function, array<u32, 3>>, i: u32, k: u32) {{ {body} }}");
            format!("f_{name}(v, i, k);")
        }
        Statement::Jump(jump) => ["break;", "continue;", "return;"][*jump as usize].into(),
    };
    block.iter().map(&mut statement).collect::<Vec<_>>().join("\n")
}

fn interpret(block: &[Statement], v: &mut [u32; 3], i: u32, k: u32) -> Option<Jump> {
    block.iter().find_map(|statement| {
        let now = *v;
        let value = |operand: &Operand| match *operand {
            Operand::Constant(number) => number,
            Operand::Lane => i,
            Operand::Counter => k,
            Operand::Variable(at) => now[at],
        };
        match statement {
            Statement::Mix(at, x) => {
                v[*at] = v[*at].wrapping_mul(3).wrapping_add(value(x)).wrapping_add(1);
                None
            }
            Statement::If(x, a, b) => interpret(if value(x) % 3 == 0 { a } else { b }, v, i, k),
            Statement::For(x, body) => (0..value(x) % 4)
                .find_map(|k| interpret(body, v, i, k).filter(|&jump| jump != Jump::Continue))
                .filter(|&jump| jump == Jump::Return),
            Statement::Switch(x, a, b) => {
                interpret([&a[..], b, a, &[]][value(x) as usize % 4], v, i, k).filter(|&jump| jump != Jump::Break)
            }
            Statement::Call(body) => interpret(body, v, i, k).and(None),
            Statement::Jump(jump) => Some(*jump),
        }
    })
}

/// Constant and varying conditions, mixed with every kind of jump, are where unrolling and folding can go wrong.
fn random_programs(device: &Device) -> Result<()> {
    let is_compiled = device.info().kind != gpu_core::DeviceKind::Cpu;
    (0..if is_compiled { 12 } else { 100 }).try_for_each(|seed| {
        let program = [Statement::Call(random_block(&mut Rng::with_seed(seed), 4, &[Jump::Return]))];
        let mut source = String::new();
        let call = spell(&program, &mut source);
        _ = write!(source, "fn each(i: u32) -> u32 {{ var all: array<u32, 3>; let v = &all; let k = 1u; {call} return all[0] ^ (all[1] * 5u) ^ (all[2] * 7u); }}");
        let reference = |i| {
            let mut v = [0; 3];
            interpret(&program, &mut v, i, 1);
            v[0] ^ v[1].wrapping_mul(5) ^ v[2].wrapping_mul(7)
        };
        expect_lanes(device, &source, reference).with_context(|| source.clone())
    })
}

fn pointers_and_private_variables(device: &Device) -> Result<()> {
    let source = "var<private> calls = 10u;
        fn swap(a: ptr<function, u32>, b: ptr<function, u32>) { let t = *a; *a = *b; *b = t; calls++; }
        fn bump(counter: ptr<private, u32>) { *counter += 100u; }
        fn each(i: u32) -> u32 {
            var a = 1u;
            var b = 2u;
            loop {
                let is_last = calls >= 10u + i;
                if is_last { continue; }
                var fresh: u32;
                fresh += 1u;
                a += fresh - 1u;
                swap(&a, &b);
                continuing { break if is_last; }
            }
            bump(&calls);
            return a * 1000u + calls;
        }";
    expect_lanes(device, source, |i| (1 + i % 2) * 1000 + 110 + i)
}

fn short_circuits(device: &Device) -> Result<()> {
    let source = "var<private> count: u32;
        fn counted() -> bool { count++; return true; }
        fn each(i: u32) -> u32 {
            let a = i < 10u && counted();
            let b = i < 20u || counted();
            return count + 10u * u32(a) + 100u * u32(b);
        }";
    expect_lanes(device, source, |i| 100 + 11 * u32::from(i < 10) + u32::from(i >= 20))
}

fn a_long_switch(device: &Device) -> Result<()> {
    let cases: String = (-150..0).map(|n| format!("case {n} {{ return {}u; }}", n * n)).collect();
    let source =
        format!("fn each(i: u32) -> u32 {{ switch -3 * i32(i) {{ case 7, default {{ return 1u; }} {cases} }} }}");
    expect_lanes(device, &source, |i| if (1..=50).contains(&i) { 9 * i * i } else { 1 })
}

/// The conditions overlap and have effects, and some arms jump.
fn a_long_else_if_chain(device: &Device) -> Result<()> {
    let link = |n: u32| {
        let arm = ["break;", "continue;", "return tests;"].get(n as usize % 7).unwrap_or(&"sum += tests;");
        format!("if tested(3 * i) <= {n} && i + 1 - 1 >= 0 || i >= 1000 {{ {arm} }} else ")
    };
    let source = format!(
        "var<private> tests = 0u;
        fn tested(x: u32) -> u32 {{ tests++; return x; }}
        fn each(i: u32) -> u32 {{
            var sum = 0u;
            for (var turn = 0u; turn <= i % 2; turn++) {{ {} {{ sum += 7; }} sum += 1000; }}
            return sum + 100000 * tests;
        }}",
        (0..150).map(link).collect::<String>()
    );
    expect_lanes(device, &source, |i| {
        let (turns, tests) = (1 + i % 2, (3 * i + 1).min(150));
        match 3 * i % 7 {
            _ if 3 * i >= 150 => turns * (1007 + 100_000 * tests),
            0 => 100_000 * tests,
            1 => turns * 100_000 * tests,
            2 => tests,
            _ => (1..=turns).map(|turn| turn * tests + 1000 + 100_000 * tests).sum(),
        }
    })
}

fn many_early_exits(device: &Device) -> Result<()> {
    let exits = |jump: &str| (0..120).map(|n| format!("if 2 * i <= {n} {{ {jump} }} out[i]++;")).collect::<String>();
    let shader = Shader::new(&format!(
        "@group(0) @binding(0) var<storage, read_write> out: array<u32>;
        fn inner(i: u32) {{ {0} }}
        @compute @workgroup_size({LANES}) fn main(@builtin(local_invocation_index) i: u32) {{
            inner(i);
            for (var turn = 0u; turn <= i % 2; turn++) {{ {1} }}
            {0}
        }}",
        exits("return;"),
        exits("continue;")
    ))?;
    let out = Tensor::<u32>::zeros(device, &[LANES as usize])?;
    shader.dispatch(device, [1, 1, 1]).bind("out", &out).run()?;
    ensure!(out.to_vec()?.into_iter().eq((0..LANES).map(|i| (3 + i % 2) * (2 * i).min(120))), "got {out}");
    Ok(())
}

/// Its statements are parsed in pieces, across which each kind of name must keep its meaning.
fn a_long_function(device: &Device) -> Result<()> {
    let steps = "{ let x = x + STEP; sum += x - *p + pair.y; } ".repeat(500);
    let source = format!(
        "fn bump(p: ptr<function, u32>) {{ *p += 1; }}
        fn each(i: u32) -> u32 {{
            const STEP = 2;
            let x = i;
            var sum: u32;
            var bumped = 0u;
            let parts = modf(f32(i) + 0.5);
            let p = &bumped;
            for (var turn = 0u; turn < 3; turn++) {{
                var pair: vec2u;
                pair.y += turn;
                {0}
                if turn == 1 {{ continue; }}
                bump(p);
                {1}
            }}
            return sum + u32(parts.whole) + x;
        }}",
        steps.replace("- *p ", ""),
        &steps[..steps.len() / 50]
    );
    expect_lanes(device, &source, |i| 500 * (3 * (i + 2) + 3) + 10 * (2 * (i + 2) - 3 + 2) + 2 * i)?;
    expect_refusal(Shader::new(&source.replace("return sum", "x = 1; return sum")), &["17:13:"])
}

fn subgroups_cover_active_lanes(device: &Device) -> Result<()> {
    let size = device.info().target.subgroup_size;
    for step in [1, 3] {
        let source = format!(
            "fn each(i: u32) -> u32 {{
                var out = 0u;
                if i % {step}u == 0u {{
                    let ballot = countOneBits(subgroupBallot(i % 2u == 0u));
                    out = subgroupAdd(i) + 3u * subgroupExclusiveAdd(i) + 5u * u32(subgroupInclusiveAdd(f32(i)))
                        + 7u * subgroupExclusiveMul(i | 1u) + 11u * subgroupXor(i) + 13u * u32(subgroupMax(vec2(f32(i))).y)
                        + 17u * subgroupBroadcastFirst(i) + 19u * (ballot.x + ballot.y) + 23u * u32(subgroupAny(i == 9u))
                        + 29u * subgroupAnd(i) + 31u * subgroupShuffleXor(i, 0u);
                }}
                return out;
            }}"
        );
        expect_lanes(device, &source, |i| {
            let active = || (i / size * size..i / size * size + size).filter(|lane| lane % step == 0);
            let before = || active().filter(|&lane| lane < i);
            let terms = [
                active().sum::<u32>() + 3 * before().sum::<u32>() + 5 * (before().sum::<u32>() + i),
                before().fold(7, |product, lane| product.wrapping_mul(lane | 1)),
                11 * active().fold(0, |a, b| a ^ b)
                    + 13 * active().max().unwrap_or(0)
                    + 17 * active().min().unwrap_or(0),
                19 * active().filter(|lane| lane % 2 == 0).count() as u32
                    + 23 * u32::from(active().any(|lane| lane == 9)),
                29 * active().fold(LANES - 1, |a, b| a & b) + 31 * i,
            ];
            if i % step == 0 { terms.into_iter().fold(0, u32::wrapping_add) } else { 0 }
        })?;
    }
    Ok(())
}
