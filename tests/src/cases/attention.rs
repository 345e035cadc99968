//! Attention and its gradients, against plain Rust.

use gpu_ops::prelude::{Attend, Attention};
use gpu_ops::{registry, vjp};

use crate::support::*;

pub const FILES: &[&[Case]] = &[CASES];

cases![
    on_the_matrix_unit,
    on_the_matrix_unit_with_wide_heads,
    in_every_type,
    at_any_lengths,
    with_tall_blocks,
    in_slices_and_pieces,
    masks_broadcast_and_may_hide_all,
    a_bias_has_a_gradient,
    scores_may_be_huge,
    values_may_be_huge,
    other_ranks_and_empty_inputs,
    heads_split_and_join_as_views,
    bad_inputs_are_refused;
    alone: memory_is_linear_in_the_length,
];

/// Each tensor has four dims.
#[derive(Clone)]
struct Call {
    inputs: Vec<Host>,
    causal: bool,
    scale: Option<f64>,
    as_views: bool,
}

impl Call {
    /// A batch of two. Each pair is for the queries and the keys, but `widths` for the keys and the values.
    fn new(dtype: DType, heads: [usize; 2], lengths: [usize; 2], widths: [usize; 2]) -> Self {
        let rng = &mut Rng::with_seed(lengths[1] as u64);
        let mut random = |side: usize, width| Host::random(rng, dtype, &[2, heads[side], lengths[side], width]);
        let inputs = vec![random(0, widths[0]), random(1, widths[0]), random(1, widths[1])];
        Self { inputs, causal: false, scale: None, as_views: false }
    }

    fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    fn masked(mut self, mask: Host) -> Self {
        self.inputs.push(mask);
        self
    }

    /// The result, and then the gradient by each input.
    fn reference(&self, by_out: &Host) -> (Host, Vec<Host>) {
        let (q, k, v, mask) = (&self.inputs[0], &self.inputs[1], &self.inputs[2], self.inputs.get(3));
        let scale = self.scale.unwrap_or((q.shape[3] as f64).sqrt().recip());
        let zeros = |like: &Host| Host::reference(like.dtype, &like.shape, vec![0.0; like.data.len()]);
        let (mut out, mut by) = (zeros(by_out), Vec::from_iter(self.inputs.iter().map(zeros)));
        let row = |x: &Host, [a, b, c]: [usize; 3]| x.position(&[a, b, c, 0])..x.position(&[a, b, c, 0]) + x.shape[3];
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let add = |sums: &mut [f64], factor: f64, x: &[f64]| sums.iter_mut().zip(x).for_each(|(a, b)| *a += factor * b);
        for at in coordinates(&q.shape[..3]) {
            let at @ [batch, head, i] = [at[0], at[1], at[2]];
            let key = |x: &Host, j| row(x, [batch, head / (q.shape[1] / k.shape[1]), j]);
            let (query, seed) = (&q.data[row(q, at)], &by_out.data[row(by_out, at)]);
            let score = |j| {
                let plain = scale * dot(query, &k.data[key(k, j)]);
                match mask.map(|mask| (mask.dtype, mask.at(&[batch, head, i, j]))) {
                    Some((Bool, 0.0)) => f64::NEG_INFINITY,
                    None | Some((Bool, _)) => plain,
                    Some((_, bias)) => plain + bias,
                }
            };
            let scores: Vec<_> = (0..k.shape[2]).filter(|&j| !self.causal || j <= i).map(score).collect();
            let peak = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            if scores.iter().all(|&score| score == f64::NEG_INFINITY) {
                continue;
            }
            let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
            let weights = || scores.iter().map(|score| (score - peak).exp() / total).enumerate();
            weights().for_each(|(j, weight)| add(&mut out.data[row(by_out, at)], weight, &v.data[key(v, j)]));
            let mean = dot(seed, &out.data[row(by_out, at)]);
            for (j, weight) in weights() {
                let by_score = weight * (dot(seed, &v.data[key(v, j)]) - mean);
                add(&mut by[0].data[row(q, at)], by_score * scale, &k.data[key(k, j)]);
                add(&mut by[1].data[key(k, j)], by_score * scale, query);
                add(&mut by[2].data[key(v, j)], weight, seed);
                mask.inspect(|mask| by[3].data[mask.position(&[batch, head, i, j])] += by_score);
            }
        }
        (out, by)
    }

    fn check_result(&self, device: &Device) -> Result<()> {
        self.compare(device, false)
    }

    fn check(&self, device: &Device) -> Result<()> {
        self.compare(device, true)
    }

    fn compare(&self, device: &Device, with_gradients: bool) -> Result<()> {
        let (rng, q) = (&mut Rng::with_seed(1), &self.inputs[0]);
        let by_out = Host::random(rng, q.dtype, &[&q.shape[..3], &self.inputs[2].shape[3..]].concat());
        let mut upload = |x: &Host| if self.as_views { x.upload_as_view(device, rng) } else { x.upload(device) };
        let (inputs, seed) = (self.inputs.iter().map(&mut upload).collect::<Result<Vec<_>>>()?, upload(&by_out)?);
        let texts = [("causal", Some(self.causal.to_string())), ("scale", self.scale.map(|scale| scale.to_string()))];
        let parameters: Vec<_> = texts.iter().filter_map(|(name, text)| Some((*name, text.as_deref()?))).collect();
        let attend = |inputs: &Vec<AnyTensor>| {
            let named: Vec<_> = ["q", "k", "v", "mask"].into_iter().zip(inputs).collect();
            registry::find("attention")?.run(device, &named, &parameters)
        };
        let (want, want_gradients) = self.reference(&by_out);
        let compare = || {
            let read = |out: &[AnyTensor]| anyhow::Ok(Host { op: Some("attention"), ..Host::read(out[0].raw())? });
            if !with_gradients {
                return expect_sums(&read(&attend(&inputs)?)?, &want, 1.0);
            }
            let (out, pullback) = vjp(&inputs, attend)?;
            expect_sums(&read(&out)?, &want, 1.0)?;
            let gradients = pullback.apply(vec![seed])?;
            let mut named = ["q", "k", "v", "mask"].into_iter().zip(gradients.iter().zip(&want_gradients));
            named.try_for_each(|(name, (got, want))| match want.dtype {
                Bool => Ok(()),
                _ => expect_sums(&Host::read(got.raw())?, want, 4.0).with_context(|| format!("the gradient by {name}")),
            })
        };
        compare().with_context(|| format!("{:?}", Vec::from_iter(self.inputs.iter().map(|x| (x.dtype, &x.shape)))))
    }
}

/// A gradient takes several rounded steps, and so gets a multiple of the tolerance.
fn expect_sums(got: &Host, want: &Host, steps: f64) -> Result<()> {
    let nearer =
        |(&got, &want): (&f64, &f64)| if steps > 1.0 && got != want { want + (got - want) / steps } else { got };
    ensure!(got.shape == want.shape, "got the shape {:?}, want {:?}", got.shape, want.shape);
    expect_close(&Host { data: got.data.iter().zip(&want.data).map(nearer).collect(), ..got.clone() }, want)
}

/// CI runs this one with each vendor's fragments. A device without any runs it in f16.
fn on_the_matrix_unit(device: &Device) -> Result<()> {
    let units = &device.info().target.matrix_units;
    let has_unit = |dtype: &DType| units.iter().any(|unit| unit.factor.format() == dtype.format());
    for dtype in [F32, F64, Bf16].into_iter().filter(has_unit).chain([F16]) {
        with_knobs(&[("matmul_cores", 1)], &|| Call::new(dtype, [2, 1], [37, 70], [32, 16]).causal().check(device))?;
    }
    let mask = Host::random(&mut Rng::with_seed(0), Bool, &[1, 1, 70, 19]);
    Call::new(F16, [1, 1], [70, 19], [5, 9]).masked(mask).check_result(device)
}

/// Some devices have plans of their own for these widths. The second sentence's peaks keep rising.
fn on_the_matrix_unit_with_wide_heads(device: &Device) -> Result<()> {
    let mut call = Call::new(F16, [1, 1], [140, 150], [64, 128]);
    for (at, key) in call.inputs[1].data[150 * 64..].iter_mut().enumerate() {
        *key *= f64::from(1 << (at / (40 * 64)));
    }
    with_knobs(&[("attention_tall", 1)], &|| call.clone().causal().check_result(device))?;
    let mask = Host::random(&mut Rng::with_seed(0), Bool, &[1, 1, 1, 70]);
    let call = Call::new(F16, [2, 1], [40, 70], [60, 64]).masked(mask);
    with_knobs(&[("attention_tall", 1)], &|| call.check(device))
}

fn in_every_type(device: &Device) -> Result<()> {
    supported(device, FLOATS)
        .into_iter()
        .try_for_each(|dtype| Call::new(dtype, [2, 2], [20, 70], [24, 8]).check(device))
}

fn at_any_lengths(device: &Device) -> Result<()> {
    let long = if is_fast(device) { 1030 } else { 150 };
    for lengths in [[1, 1], [1, long], [2, long], [long, 3], [64, 64], [65, 33], [129, long]] {
        let call = Call { as_views: true, ..Call::new(F32, [3, 1], lengths, [5, 7]) };
        call.causal().check(device)?;
    }
    // More heads than one band has.
    Call::new(F32, [9, 3], [70, 70], [5, 7]).causal().check(device)?;
    Call { as_views: true, scale: Some(-0.7), ..Call::new(F32, [2, 2], [9, long], [8, 8]) }.check_result(device)
}

/// The blocks of large problems.
fn with_tall_blocks(device: &Device) -> Result<()> {
    let widths: &[_] = if is_fast(device) { &[32, 64, 80, 128, 256] } else { &[32] };
    for (dtype, &width) in [F32, Bf16].into_iter().flat_map(|dtype| widths.iter().map(move |width| (dtype, width))) {
        let call = Call::new(dtype, [1, 1], [250, 250], [width; 2]);
        for causal in [false, true].into_iter().filter(|&causal| is_fast(device) || causal == (dtype == Bf16)) {
            with_knobs(&[("attention_tall", 1)], &|| Call { causal, ..call.clone() }.check(device))?;
        }
    }
    Ok(())
}

/// Rows that are too wide for the registers, and then for workgroup memory.
fn in_slices_and_pieces(device: &Device) -> Result<()> {
    Call::new(F32, [1, 1], [18, 35], [256, 200]).check(device)?;
    with_knobs(&[("attention_memory", 16 << 10)], &|| {
        Call::new(F16, [2, 1], [35, 18], [250, 40]).causal().check(device)
    })?;
    Call::new(F32, [1, 1], [2, 3], [1100, 8]).check_result(device)
}

fn masks_broadcast_and_may_hide_all(device: &Device) -> Result<()> {
    let (call, rng) = (Call::new(F32, [2, 1], [20, 40], [8, 8]), &mut Rng::with_seed(2));
    let padding = Host::from_fn(Bool, &[2, 1, 1, 40], |at| f64::from(at[0] == 0 && at[3] >= 35));
    call.clone().masked(padding).check(device)?;
    call.clone().masked(Host::random(rng, Bool, &[1, 2, 20, 40])).causal().check(device)?;
    call.masked(Host::random(rng, Bool, &[2, 2, 20, 1])).check_result(device)
}

fn a_bias_has_a_gradient(device: &Device) -> Result<()> {
    let mut bias = Host::random(&mut Rng::with_seed(3), F32, &[1, 2, 20, 40]);
    bias.data[..45].fill(f64::NEG_INFINITY);
    // What a padding mask of floats often holds. It swallows the products, so this row's keys get equal weights.
    bias.data[120..160].fill(f32::MIN.into());
    Call::new(F32, [2, 1], [20, 40], [8, 8]).masked(bias).causal().check(device)
}

fn scores_may_be_huge(device: &Device) -> Result<()> {
    let mut call = Call { scale: Some(1e12), ..Call::new(F32, [2, 2], [9, 150], [8, 8]) };
    call.check_result(device)?;
    call.inputs[0].data[3] = f64::NAN;
    call.check_result(device)
}

fn values_may_be_huge(device: &Device) -> Result<()> {
    let calls = [(F32, 8, 0), (Bf16, 64, 0), (Bf16, 128, 1)];
    for (dtype, width, tall) in calls.into_iter().take(if is_fast(device) { 3 } else { 2 }) {
        let mut call = Call::new(dtype, [1, 1], [70, 150], [width; 2]).causal();
        let values = &call.inputs[2];
        call.inputs[2] = Host::new(dtype, &values.shape, values.data.iter().map(|x| 2e38 + x.tanh() * 1e38));
        with_knobs(&[("attention_tall", tall)], &|| call.check_result(device))?;
    }
    Ok(())
}

fn other_ranks_and_empty_inputs(device: &Device) -> Result<()> {
    let call = Call::new(F32, [2, 2], [9, 150], [8, 8]);
    let typed = |position: usize| anyhow::Ok(call.inputs[position].upload(device)?.typed::<f32>()?);
    let (q, k, v) = (typed(0)?, typed(1)?, typed(2)?);
    let attend = |q: &Tensor<f32>, k: &Tensor<f32>, v: &Tensor<f32>| q.attention(k, v, Attend::all());
    let (whole, last) = (attend(&q, &k, &v)?, |x: &Tensor<f32>| x.select(0, 1));
    let expect_same =
        |got: Tensor<f32>, want: Tensor<f32>| expect_close(&Host::read(got.raw())?, &Host::read(want.raw())?);
    let (k3, v3) = (last(&k)?, last(&v)?);
    expect_same(attend(&last(&q)?, &k3, &v3)?, last(&whole)?)?;
    expect_same(attend(&last(&last(&q)?)?, &last(&k3)?, &last(&v3)?)?, last(&last(&whole)?)?)?;
    let (five, three) = (|x: &Tensor<f32>| x.unsqueeze(1), |x: &Tensor<f32>| x.expand(&[2, 3, 2, 9, 8]));
    expect_same(attend(&three(&five(&q)?)?, &five(&k)?, &five(&v)?)?, three(&five(&whole)?)?)?;
    expect_same(last(&attend(&q, &k3, &v3)?)?, last(&whole)?)?;

    ensure!(attend(&q.slice(2, ..0)?, &k, &v)?.shape() == [2, 2, 0, 8]);
    ensure!(attend(&q.slice(0, ..0)?, &k3, &v3)?.shape() == [0, 2, 9, 8]);
    let (out, pullback) = vjp(&q, |q| attend(q, &k.slice(2, ..0)?, &v.slice(2, ..0)?))?;
    ensure!(out.to_vec()? == [0.0; 288] && pullback.apply(&whole)?.to_vec()? == [0.0; 288]);
    Ok(())
}

fn heads_split_and_join_as_views(device: &Device) -> Result<()> {
    let rows = Host::random(&mut Rng::with_seed(4), F32, &[2, 150, 3, 2, 8]).upload(device)?.typed::<f32>()?;
    let [q, k, v] = [0, 1, 2].map(|part| rows.select(2, part)?.transpose(1, 2));
    let (q, k, v) = (q?, k?, v?);
    let (out, plain) = (q.attention(&k, &v, Attend::all())?, q.copy()?.attention(k.copy()?, v.copy()?, Attend::all())?);
    ensure!(out.transpose(1, 2)?.is_contiguous() && plain.is_contiguous());
    expect_equal(&Host::read(out.raw())?, &Host::read(plain.raw())?)
}

fn bad_inputs_are_refused(device: &Device) -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::<f32>::zeros(device, shape);
    let refused = |[q, k, v]: [&[usize]; 3], how, words: &str| {
        expect_refusal(zeros(q)?.attention(zeros(k)?, zeros(v)?, how), &["attention", words])
    };
    refused([&[8], &[4, 8], &[4, 8]], Attend::all(), "[.., length, d]")?;
    refused([&[4, 8], &[4, 7], &[4, 8]], Attend::all(), "same last dim")?;
    refused([&[4, 8], &[4, 8], &[5, 8]], Attend::all(), "same length")?;
    refused([&[3, 4, 8], &[2, 4, 8], &[2, 4, 8]], Attend::all(), "divide")?;
    refused([&[3, 4, 8], &[0, 4, 8], &[0, 4, 8]], Attend::all(), "divide")?;
    refused([&[2, 1, 4, 8], &[3, 1, 4, 8], &[3, 1, 4, 8]], Attend::all(), "broadcast")?;
    refused([&[4, 8]; 3], Attend::all().bias(&zeros(&[2, 4, 4])?), "[4, 4]")?;
    refused([&[4, 8]; 3], Attend::all().scale(f64::NAN), "`scale`")?;
    let elsewhere =
        Tensor::<bool>::zeros(&Device::from_runtime(gpu_core::internal::Runtime::new(gpu_cpu::driver())), &[4])?;
    refused([&[4, 8]; 3], Attend::all().mask(&elsewhere), "device")
}

fn memory_is_linear_in_the_length(device: &Device) -> Result<()> {
    let length = if is_fast(device) { 16384 } else { 512 };
    let x = Host::random(&mut Rng::with_seed(5), F32, &[length, 8]).upload(device)?.typed::<f32>()?;
    device.reset_peak_memory();
    let held = device.memory_usage().used;
    _ = vjp(&x, |x| x.attention(x, x, Attend::causal()))?.1.apply(&x)?;
    let taken = device.memory_usage().peak - held;
    ensure!(taken <= 8 * 32 * length as u64, "{length} rows took {taken} bytes");
    Ok(())
}
