//! Times each op of the two GCN steps on its own, in microseconds: `step_ops BACKEND small|large [FILTER:KNOB=N,..]...`.

use anyhow::Result;
use gpu_auto::Auto;
use gpu_core::internal::with_knob;
use gpu_ops::prelude::*;

type Call<'a> = &'a dyn Fn() -> gpu_ops::Result<()>;

fn time(device: &Device<Auto>, repeats: usize, knobs: &[(&str, usize)], call: Call<'_>) -> Result<String> {
    if let [(name, value), rest @ ..] = knobs {
        return with_knob(name, *value, || time(device, repeats, rest, call));
    }
    let (recording, ()) = device.record(|| (0..repeats).try_for_each(|_| call()))?;
    let marks: Vec<_> =
        (0..8).map(|_| recording.replay().and_then(|()| device.timestamp())).collect::<Result<_, _>>()?;
    let mut times: Vec<_> = marks.windows(2).map(|pair| pair[1].since(&pair[0])).collect::<Result<_, _>>()?;
    times.sort();
    Ok(format!("{:9.2} us {recording:?}", times[2].as_secs_f64() * 1e6 / repeats as f64))
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let device = Auto::open_backend(&arguments[0], 0)?;
    let (nodes, edges, [inputs, width, classes], repeats) = match &*arguments[1] {
        "small" => (2708, 13264, [1433, 16, 7], 50),
        "large" => (1 << 20, 1 << 24, [128, 128, 40], 2),
        _ => (50, 200, [20, 16, 7], 1),
    };
    let g = Generator::new(&device, 0)?;
    let ends = || {
        let ranks = map(&g.uniform::<f32>(&[edges])?, |u| (u * u * nodes as f32).cast::<i64>().min(nodes as i64 - 1))?;
        g.randperm(nodes)?.index_select(0, &ranks)
    };
    let a = Csr::<Auto, f32>::from_edges(&ends()?, &ends()?, nodes)?;
    let a = a.with_values(&g.uniform::<f32>(&[a.entries()])?)?;
    let new = |shape: &[usize]| g.uniform::<f32>(shape);
    let (x, h, y) = (new(&[nodes, inputs])?, new(&[nodes, width])?, new(&[nodes, classes])?);
    let (w1, b1, w2, b2) = (new(&[inputs, width])?, new(&[width])?, new(&[width, classes])?, new(&[classes])?);
    let (labels, parameters) = (g.randint(&[nodes], 0..classes as i64)?, [&w1, &b1, &w2, &b2]);
    let adam = Optimizer::adam(&parameters, 0.0, Adam::default())?;
    let gradients = [w1.copy()?, b1.copy()?, w2.copy()?, b2.copy()?];
    let ops: &[(&str, Call<'_>)] = &[
        ("copy_tiny", &|| b2.copy().map(drop)),
        ("copy_x", &|| x.copy().map(drop)),
        ("dropout_x", &|| x.dropout(0.5, &g).map(drop)),
        ("mm_x_w1", &|| x.matmul(&w1).map(drop)),
        ("fused_x_w1", &|| x.matmul_map(&w1, &b1, |sum, bias| (sum + bias).relu()).map(drop)),
        ("spmm_h", &|| a.spmm(&h).map(drop)),
        ("bias_relu", &|| map((&h, &b1), |sum, bias| (sum + bias).relu()).map(drop)),
        ("dropout_h", &|| h.dropout(0.5, &g).map(drop)),
        ("mm_h_w2", &|| h.matmul(&w2).map(drop)),
        ("spmm_y", &|| a.spmm(&y).map(drop)),
        ("bias_y", &|| (&y + &b2).map(drop)),
        ("cross_entropy", &|| y.cross_entropy(&labels).map(drop)),
        ("mm_y_w2t", &|| y.matmul_map(&w2.transpose(0, 1)?, &h, |g, h| h.gt(0.0).select(g * 2.0, 0.0)).map(drop)),
        ("mm_xt_h", &|| x.transpose(0, 1)?.matmul(&h).map(drop)),
        ("mm_ht_y", &|| h.transpose(0, 1)?.matmul(&y).map(drop)),
        ("sum_h", &|| h.sum(0).map(drop)),
        ("sum_y", &|| y.sum(0).map(drop)),
        ("adam", &|| adam.step(&gradients.each_ref())),
    ];
    let (ballast, started) = (new(&[nodes.min(2048), 1 << 14])?, std::time::Instant::now());
    while started.elapsed().as_millis() < 500 {
        (0..100).try_for_each(|_| ballast.copy().map(drop))?;
        device.wait()?;
    }
    for (name, call) in ops {
        for variant in [":"].into_iter().chain(arguments[2..].iter().map(String::as_str)) {
            let (filter, settings) = variant.split_once(':').unwrap_or((variant, ""));
            if name.starts_with(filter) {
                let knobs = settings.split(',').filter_map(|setting| setting.split_once('='));
                let knobs: Vec<_> = knobs.map(|(name, value)| Ok((name, value.parse()?))).collect::<Result<_>>()?;
                let time = time(&device, repeats, &knobs, call).unwrap_or_else(|error| format!("{error:#}"));
                println!("{} {} {name:14} {time} {settings}", arguments[0], arguments[1]);
            }
        }
    }
    Ok(())
}
