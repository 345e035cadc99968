//! The file that results go to.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use gpu_io::Array;

use crate::format::Format;

#[derive(clap::Args)]
pub struct Output {
    /// Where the results go: a .safetensors or .npz file, or .npy or .mtx for a single result
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    path: PathBuf,
}

impl Output {
    /// Refuses a file that cannot take results of these names, before they are computed.
    pub fn check(&self, names: &[&str]) -> Result<()> {
        let path = self.path.display();
        match Format::of(&self.path) {
            Some(Format::Safetensors | Format::Npz) => {}
            Some(Format::Npy | Format::Mtx) => {
                ensure!(
                    names.len() == 1,
                    "{path} holds one array; write .safetensors or .npz for {}",
                    names.join(", ")
                );
            }
            _ => bail!("the output {path} must end in .safetensors, .npz, .npy or .mtx"),
        }
        Ok(())
    }

    /// Writes results whose names have been [checked](Self::check).
    pub fn write(&self, results: &[(&str, Array)]) -> Result<()> {
        let named = results.iter().map(|(name, array)| (name, array));
        Ok(match (Format::of(&self.path), results) {
            (Some(Format::Npy), [(_, array)]) => gpu_io::write_npy(&self.path, array),
            (Some(Format::Mtx), [(_, array)]) => gpu_io::write_dense_mtx(&self.path, array),
            (Some(Format::Npz), _) => gpu_io::write_npz(&self.path, named),
            _ => gpu_io::write_safetensors(&self.path, named),
        }?)
    }
}
