//! What the host gives a shader.

use super::*;

cases![
    views_are_bound_and_written_back, values_of_any_size, tensors_stand_in_for_values, dispatches_are_recorded,
    inputs_are_read_as_they_were, written_buffers_share_no_element, mistakes_launch_nothing; alone: only_overrides_compile_anew
];

const SCALE: &str = "struct Settings { factor: f32, count: u32, unused: u32 }
    @id(3) override shift = 0.0;
    @group(0) @binding(0) var<uniform> settings: Settings;
    @group(0) @binding(1) var<storage, read_write> data: array<vec2f>;
    @group(0) @binding(2) var picture: texture_2d<f32>;
    @compute @workgroup_size(8) fn scale(@builtin(local_invocation_index) i: u32) {
        if i < settings.count { data[i] = data[i] * settings.factor + shift; }
    }
    @compute @workgroup_size(1) fn sample() { data[0] = textureLoad(picture, vec2(0), 0).xy; }";

fn scale<'a>(shader: &'a Shader, device: &'a Device) -> gpu_wgsl::Dispatch<'a, Chosen> {
    shader.dispatch(device, [1, 1, 1]).entry("scale").set("factor", 2)
}

fn views_are_bound_and_written_back(device: &Device) -> Result<()> {
    let (shader, rng) = (Shader::new(SCALE)?, &mut Rng::with_seed(1));
    [5, 5, 5, 0].into_iter().try_for_each(|rows| {
        let host = Host::random(rng, F32, &[rows, 2]);
        let view = host.upload_as_view(device, rng)?;
        scale(&shader, device).set("count", 8).bind_any("data", &view).run()?;
        expect_equal(&Host::read(view.raw())?, &Host::new(F32, &host.shape, host.data.iter().map(|x| x * 2.0)))
    })
}

fn values_of_any_size(device: &Device) -> Result<()> {
    [2, 20, 60].into_iter().try_for_each(|count| {
        let shader = Shader::new(&format!(
            "@group(0) @binding(0) var<uniform> table: array<vec3i, {count}>;
            @group(0) @binding(1) var<storage, read_write> out: array<i32>;
            @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) i: u32) {{ out[i] = table[i].z; }}"
        ))?;
        let (table, out) =
            ((0..3 * count).map(|n| -n).collect::<Vec<i32>>(), Tensor::<i32>::zeros(device, &[count as usize])?);
        shader.dispatch(device, [1, 1, 1]).set("table", format!("{table:?}")).bind("out", &out).run()?;
        ensure!(out.to_vec()?.iter().eq(table[2..].iter().step_by(3)), "got {:?}", out.to_vec()?);
        Ok(())
    })
}

/// The loop is unrolled for values that are arguments, and a buffer in their place must not upset that.
fn tensors_stand_in_for_values(device: &Device) -> Result<()> {
    let shader = Shader::new(
        "struct Uniform { scale: u32, steps: array<u32, 2> }
        struct Stored { scale: u32, last: u32 }
        @group(0) @binding(0) var<uniform> first: Uniform;
        @group(0) @binding(1) var<storage> second: Stored;
        @group(0) @binding(2) var<storage, read_write> total: u32;
        @compute @workgroup_size(1) fn main() {
            var sum = second.last;
            for (var n = 0; n < 130; n++) { sum += first.steps[n % 2]; }
            total = sum * first.scale * second.scale;
        }",
    )?;
    let (total, words) = (Tensor::<u32>::zeros(device, &[])?, Tensor::from_slice(device, &[3], &[2u32, 3, 4])?);
    let dispatch = || shader.dispatch(device, [1, 1, 1]).bind("total", &total);
    dispatch().bind("first", &words).set("scale", 10).set("last", 5).run()?;
    ensure!(total.item()? == (5 + 65 * 7) * 20);
    dispatch().bind("second", &words).set("scale", 10).set("steps", "[[1], [0]]").run()?;
    ensure!(total.item()? == (3 + 65) * 20);
    Ok(())
}

/// A table and a long uniform are uploaded by each dispatch, and a view is copied there and back.
fn dispatches_are_recorded(device: &Device) -> Result<()> {
    let numbers = |factor: u32| (0..100).map(|n| (n * factor).to_string()).collect::<Vec<_>>().join(",");
    let shader = Shader::new(&format!(
        "const TABLE = array<u32, 100>({});
        @group(0) @binding(0) var<uniform> steps: array<u32, 100>;
        @group(0) @binding(1) var<storage, read_write> sums: array<u32>;
        @compute @workgroup_size(3) fn main(@builtin(local_invocation_index) i: u32) {{ sums[i] += TABLE[i] + steps[i]; }}",
        numbers(1000)
    ))?;
    let whole = Tensor::<u32>::zeros(device, &[4])?;
    let sums = whole.slice(0, 1..4)?;
    let add = |factor| shader.dispatch(device, [1, 1, 1]).set("steps", numbers(factor)).bind("sums", &sums).run();
    let (recording, ()) = device.record(|| add(1).and_then(|()| add(10)))?;
    add(100)?;
    recording.replay()?;
    recording.replay()?;
    let got = whole.to_vec()?;
    ensure!(got == [0, 0, 7133, 14_266], "got {got:?}");
    Ok(())
}

fn inputs_are_read_as_they_were(device: &Device) -> Result<()> {
    let shader = Shader::new(
        "@group(0) @binding(0) var<storage, read> input: array<u32>;
        @group(0) @binding(1) var<storage, read_write> unwritten: array<u32>;
        @group(0) @binding(2) var<uniform> first: u32;
        @group(0) @binding(3) var<storage, read_write> out: array<u32>;
        @compute @workgroup_size(1) fn main() {
            for (var i = 0u; i < 4; i++) { out[i] = input[3 - i] + 10 * unwritten[3 - i] + 100 * first; }
        }",
    )?;
    let x = Tensor::from_slice(device, &[8], &[1u32, 2, 3, 4, 5, 6, 7, 8])?;
    let (head, shifted) = (x.slice(0, 0..4)?, x.slice(0, 1..5)?);
    let dispatch = shader.dispatch(device, [1, 1, 1]).bind("input", &x).bind("unwritten", &shifted);
    dispatch.bind("first", &head).bind("out", &head).run()?;
    ensure!(x.to_vec()? == [154, 143, 132, 121, 5, 6, 7, 8], "got {x}");
    Ok(())
}

fn written_buffers_share_no_element(device: &Device) -> Result<()> {
    let shader = Shader::new(
        "@group(0) @binding(0) var<storage, read_write> a: array<u32>;
        @group(0) @binding(1) var<storage, read_write> b: array<u32>;
        fn put(to: ptr<storage, array<u32>, read_write>, i: u32) { to[i] = 2; }
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) { a[i] = 1; put(&b, i); }",
    )?;
    let x = Tensor::<u32>::zeros(device, &[2, 3])?;
    let run = |a: &Tensor<u32>, b: &Tensor<u32>| shader.dispatch(device, [1, 1, 1]).bind("a", a).bind("b", b).run();
    expect_refusal(run(&x, &x), &["`a` and `b`", "overlap"])?;
    expect_refusal(run(&x.slice(1, 0..2)?, &x.slice(1, 1..3)?), &["overlap"])?;
    run(&x.slice(1, 0..2)?, &x.slice(1, 2..3)?)?;
    ensure!(x.to_vec()? == [1, 1, 2, 1, 1, 2], "got {x}");
    Ok(())
}

fn mistakes_launch_nothing(device: &Device) -> Result<()> {
    let (shader, data) = (Shader::new(SCALE)?, Tensor::full(device, &[4], 1f32)?);
    let (odd, integers) = (data.slice(0, 0..3)?, Tensor::<i32>::zeros(device, &[4])?);
    let counted = || scale(&shader, device).set("count", 2);
    let bound = || counted().bind("data", &data);
    let mistakes = [
        (counted(), "`data` is not bound"),
        (counted().bind("data", &integers), "holds f32, and its tensor holds i32"),
        (counted().bind("data", &odd), "take 8 bytes each"),
        (bound().bind("data", &data), "bound twice"),
        (bound().bind("dta", &data), "no buffer `dta`"),
        (bound().bind("settings", &data), "both bound to a tensor and set"),
        (bound().set("settings.count", 1), "set twice"),
        (bound().set("cont", 1), "no value `cont`"),
        (bound().set("unused", -1), "not a value of u32"),
        (bound().set("shift", "1e39"), "not a value of f32"),
        (bound().set("unused", "1,2"), "takes 1 values"),
        (bound().entry("main"), "no compute entry point `main`"),
        (bound().entry("sample"), "5:27: `picture` is a texture"),
        (scale(&shader, device).bind("data", &data), "`settings.count` is not set"),
        (shader.dispatch(device, [1, 1, 1]), "name an entry point"),
    ];
    mistakes.into_iter().try_for_each(|(dispatch, words)| expect_refusal(dispatch.run(), &[words]))?;
    ensure!(data.to_vec()? == [1.0; 4]);
    Ok(())
}

fn only_overrides_compile_anew(device: &Device) -> Result<()> {
    let (shader, data) = (Shader::new(SCALE)?, Tensor::from_slice(device, &[4], &[1f32; 4])?);
    for (count, shift, kernels) in [(1, 0, 1), (2, 0, 1), (2, 10, 2), (1, 0, 2)] {
        scale(&shader, device).set("count", count).set("shift", shift).bind("data", &data).run()?;
        ensure!(device.compiled_kernels() == kernels);
    }
    ensure!(data.to_vec()? == [36.0, 36.0, 14.0, 14.0]);
    Ok(())
}
