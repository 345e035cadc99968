//! Ops made from a loop's body.

use gpu_wgsl::{Loop, LoopOp};

use crate::support::*;

cases![
    each_type_on_views,
    math_in_f64,
    inputs_at_i_are_broadcast_or_refused,
    reading_past_a_short_input_is_a_bad_index,
    equal_products_cancel,
    remainders_are_exact,
    outputs_of_their_own_lengths_by_name
];

fn each_type_on_views(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(2);
    for dtype in supported(device, &[F32, F64, I32, U32]) {
        let declared = Loop::new("capped", dtype).input("data").parameter("factor").parameter("limit").output("result");
        let op = declared.body("result[i] = min(data[i] * factor, limit); // no line end")?;
        for shape in [&[3, 101][..], &[], &[0, 2]] {
            let data = Host::random(rng, dtype, shape);
            let outputs =
                op.run(device, &[("data", &data.upload_as_view(device, rng)?)], &[("limit", "5"), ("factor", "3")])?;
            let want = Host::reference(dtype, shape, data.data.iter().map(|x| (x * 3.0).min(5.0)));
            expect_close(&Host::read(outputs[0].raw())?, &want)?;
        }
    }
    Ok(())
}

fn math_in_f64(device: &Device) -> Result<()> {
    let declared = Loop::new("wide", F64).input("x").parameter("log").output("result");
    let op = declared.body("result[i] = exp(x[i]) * 0.1 + pow(abs(x[i]), 0.3) + sin(1.0) * log;")?;
    supported(device, &[F64]).into_iter().try_for_each(|dtype| {
        let x = Host::random(&mut Rng::with_seed(3), dtype, &[50]);
        let outputs = op.run(device, &[("x", &x.upload(device)?)], &[("log", "0.7")])?;
        let want = x.data.iter().map(|x| x.exp() * 0.1 + x.abs().powf(0.3) + 1f64.sin() * 0.7);
        expect_close(&Host::read(outputs[0].raw())?, &Host::reference(dtype, &[50], want))
    })
}

/// `result` for the f32 inputs `a` and `b`, which count up from 1 and 2.
fn of_shapes(device: &Device, op: &LoopOp, a: &[usize], b: &[usize]) -> Result<Vec<f32>> {
    let counting = |shape: &[usize], first: usize| {
        Host::new(F32, shape, (first..first + shape.iter().product::<usize>()).map(|n| n as f64)).upload(device)
    };
    let outputs = op.run(device, &[("a", &counting(a, 1)?), ("b", &counting(b, 2)?)], &[])?;
    Ok(outputs[0].typed::<f32>()?.to_vec()?)
}

fn inputs_at_i_are_broadcast_or_refused(device: &Device) -> Result<()> {
    let inputs = || Loop::new("pairs", F32).input("a").input("b");
    let product = inputs().output("result").body("let at = i32(i); result[i] = a[i] * b[at];")?;
    ensure!(of_shapes(device, &product, &[3], &[])? == [2.0, 4.0, 6.0]);
    ensure!(of_shapes(device, &product, &[2, 2], &[2])? == [2.0, 6.0, 6.0, 12.0]);
    ensure!(of_shapes(device, &product, &[2, 2], &[2, 1])? == [2.0, 4.0, 9.0, 12.0]);
    ensure!(of_shapes(device, &product, &[2, 2], &[4])? == [2.0, 6.0, 12.0, 20.0]);
    for (a, b) in
        [(&[3][..], &[2][..]), (&[3], &[4]), (&[3], &[0]), (&[], &[3]), (&[2, 3], &[3, 2]), (&[3, 1], &[1, 3])]
    {
        expect_refusal(of_shapes(device, &product, a, b), &["pairs", "`b[i]`", &format!("{b:?}")])?;
    }
    let shaped = inputs().output_shaped("result", |_| vec![3]).body("result[i] = a[i] * b[i];")?;
    expect_refusal(of_shapes(device, &shaped, &[3], &[]), &["`b[i]` needs 3 elements"])?;

    let steps = inputs().output("result").body("result[i] = b[i + 1] * b[i];")?;
    ensure!(of_shapes(device, &steps, &[2], &[3])? == [6.0, 12.0]);
    expect_refusal(of_shapes(device, &steps, &[2], &[1]), &["`b[i]`"])?;
    let padded = inputs().output("result").body("if i < arrayLength(&b) { result[i] = b[i]; }")?;
    ensure!(of_shapes(device, &padded, &[3], &[1])? == [2.0, 0.0, 0.0]);
    Ok(())
}

fn reading_past_a_short_input_is_a_bad_index(device: &Device) -> Result<()> {
    let inputs = || Loop::new("pairs", F32).input("a").input("b");
    let bad = ["smaller than its output", "index"];
    for index in ["j", "i + 0u", "min(i, 2u)"] {
        let op = inputs().output("result").body(&format!("var j = i; result[i] = a[j] * b[{index}];"))?;
        [&[][..], &[1], &[2]].iter().try_for_each(|b| expect_refusal(of_shapes(device, &op, &[3], b), &bad))?;
        ensure!(of_shapes(device, &op, &[3], &[3])? == [2.0, 6.0, 12.0]);
    }
    let shaped = inputs().output_shaped("result", |_| vec![3]).body("var j = i; result[i] = a[j] * b[j];")?;
    expect_refusal(of_shapes(device, &shaped, &[3], &[]), &bad)?;
    ensure!(of_shapes(device, &shaped, &[3], &[2])? == [2.0, 6.0, 0.0]);

    let stencil = "result[i] = a[i - 1] * b[0] + a[i + 1] * b[1];";
    let guarded = "var j = i; if j < 2 && b[j] > 2 { result[i] = b[j]; } if j > 1 { return; } result[i] += b[j];";
    let measured = "var j = i; result[i] = b[j] * f32(arrayLength(&b));";
    for (body, want) in [(stencil, [6.0, 11.0, 4.0]), (guarded, [2.0, 6.0, 0.0]), (measured, [4.0, 6.0, 0.0])] {
        ensure!(of_shapes(device, &inputs().output("result").body(body)?, &[3], &[2])? == want, "{body}");
    }
    Ok(())
}

/// Fusing one of two equal products with their sum would leave the other's rounding error.
fn equal_products_cancel(device: &Device) -> Result<()> {
    let zeros = [
        "sqrt(p - q)",
        "x[i] * x[i] - x[i] * x[i]",
        "a * a - kept",
        "a * a + negated",
        "-a * a + a * a",
        "a * a - squares[i]",
        "p + -squares[i]",
        "length(cross(vec3(a, 0.3, a * a), vec3(a, 0.3, a * a)))",
        "determinant(mat2x2(a, 0.3, a, 0.3))",
        "dot(vec2(a, a), vec2(a, -a))",
    ];
    let stores: String = zeros.iter().enumerate().map(|(at, zero)| format!("r[{at} + 10 * i] = {zero};")).collect();
    let op = Loop::new("zeros", F32).input("x").input("squares").output_shaped("r", |_| vec![40]).iterations(|_| 4);
    let op = op.body(&format!(
        "let a = x[i]; let p = x[i] * x[i]; let q = x[i] * x[i]; var kept = a * a; var negated = -(a * a); {stores}"
    ))?;
    let x = [0.7f32, 0.1, 1.3, 3.3e7];
    let (squares, x) = (Tensor::from_slice(device, &[4], &x.map(|x| x * x))?, Tensor::from_slice(device, &[4], &x)?);
    let got = op.run(device, &[("x", &x.into()), ("squares", &squares.into())], &[])?[0].typed::<f32>()?.to_vec()?;
    got.iter().zip(zeros.iter().cycle()).try_for_each(|(&got, zero)| {
        ensure!(got == 0.0, "{zero} is {got}");
        Ok(())
    })
}

/// By way of a rounded quotient, these are negative, or as large as the divisor.
fn remainders_are_exact(device: &Device) -> Result<()> {
    let op = Loop::new("rest", F32).input("a").input("b").output("result").body("result[i] = a[i] % b[i];")?;
    let (a, b) = ([1.0f32, 1e10, -7.5, 41.0, 5.0], [0.1f32, 7.0, 2.0, 41.0, f32::INFINITY]);
    let (x, y) = (Tensor::from_slice(device, &[5], &a)?, Tensor::from_slice(device, &[5], &b)?);
    let got = op.run(device, &[("a", &x.into()), ("b", &y.into())], &[])?[0].typed::<f32>()?.to_vec()?;
    ensure!(got.iter().copied().eq(a.iter().zip(b).map(|(a, b)| a % b)), "got {got:?}");
    Ok(())
}

fn outputs_of_their_own_lengths_by_name(device: &Device) -> Result<()> {
    let op = Loop::new("user_pairs", I32)
        .input("x")
        .output_shaped("sums", |shapes| vec![shapes[0][0] / 2])
        .output_shaped("odd", |shapes| vec![2, shapes[0][0]])
        .iterations(|shapes| shapes[0][0])
        .body("sums[i] = x[2 * i] + x[2 * i + 1]; if i % 2 == 0 { return; } odd[i] = x[i] + 1;")?;
    gpu_ops::registry::register(&op.signature(), &[I32], "Pairs.", move |device, inputs, values| {
        op.run(device, inputs, values)
    })?;
    let x = Host::new(I32, &[4], [1.0, 2.0, 3.0, 4.0]).upload(device)?;
    let outputs = run(device, "user_pairs", &[("x", &x)], &[])?;
    expect_equal(&outputs[0], &Host::new(I32, &[2], [3.0, 7.0]))?;
    expect_equal(&outputs[1], &Host::new(I32, &[2, 4], [0.0, 3.0, 0.0, 5.0, 0.0, 0.0, 0.0, 0.0]))?;
    expect_refusal(run(device, "user_pairs", &[("y", &x)], &[]), &["user_pairs", "`y`"])?;
    let register = |signature| gpu_ops::registry::register(signature, &[I32], "", |_, _, _| Ok(Vec::new()));
    expect_refusal(register("relu(x)"), &["already"])?;
    expect_refusal(register("two words(x)"), &["form"])
}
