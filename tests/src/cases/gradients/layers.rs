use super::*;

cases![rules_match_finite_differences];

pub fn samples() -> Vec<Sample> {
    let affine = |op| sample(op).floats("x", &[4, 3]).floats("weight", &[3]);
    let classes = || sample("cross_entropy").floats("logits", &[4, 3]);
    let attention = || sample("attention").floats("q", &[2, 3, 2]).floats("k", &[1, 4, 2]).floats("v", &[1, 4, 3]);
    vec![
        affine("layer_norm").floats("bias", &[3]),
        affine("rms_norm").set("eps", 0.1),
        affine("batch_norm").floats("bias", &[3]),
        affine("batch_norm").floats("mean", &[3]).fractions("var", &[3]),
        classes().indices("labels", &[4], 3),
        (classes().with("labels", Host::new(I64, &[4], [2.0, -100.0, 0.0, 2.0])))
            .set("ignore_index", -100)
            .set("label_smoothing", 0.2),
        attention().mask("mask", &[3, 4]).set("causal", true),
        attention().floats("mask", &[2, 1, 4]).set("scale", 0.7),
        sample("mse_loss").floats("a", &[4, 3]).floats("b", &[4, 3]),
        sample("bce_with_logits").floats("logits", &[4, 3]).fractions("targets", &[4, 3]),
    ]
}

fn rules_match_finite_differences(device: &Device) -> Result<()> {
    check_samples(device, samples())
}
