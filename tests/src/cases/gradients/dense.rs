use super::*;

cases![rules_match_finite_differences];

pub fn samples() -> Vec<Sample> {
    Vec::new()
}

fn rules_match_finite_differences(device: &Device) -> Result<()> {
    check_samples(device, samples())
}
