//! Debian's packages, unpacked into a folder of ours. The system's packages and apt's lists stay as they are.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use duct::cmd;

const RELEASE: &str = "bookworm";

/// Takes the packages from the release's backports where it has them, with what they need and the system lacks.
pub fn unpack(packages: &str, prefix: &Path) -> Result<()> {
    let release = format!("Codename: {RELEASE}");
    let mirrors = cmd!("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", release).read()?;
    let mirror = mirrors.lines().next().context("apt has no lists of this release")?;

    let state = tempfile::tempdir()?;
    let source =
        |suite| format!("deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirror} {suite} main\n");
    let backports = format!("{RELEASE}-backports");
    fs::write(state.path().join("sources.list"), source(RELEASE) + &source(&backports))?;
    for folder in ["lists/partial", "archives/partial"] {
        fs::create_dir_all(state.path().join(folder))?;
    }
    let apt = |arguments: &str| {
        let here = state.path().display();
        let settings = [
            format!("Dir::Etc::SourceList={here}/sources.list"),
            "Dir::Etc::SourceParts=-".into(),
            format!("Dir::State::Lists={here}/lists"),
            format!("Dir::Cache={here}"),
            "Debug::NoLocking=true".into(),
        ];
        let settings = settings.iter().flat_map(|setting| ["--option", setting]);
        cmd("apt-get", settings.chain(arguments.split(' '))).stdin_null().stdout_to_stderr().run()
    };
    apt("-qq update")?;
    apt(&format!("-qq install --download-only --reinstall --no-install-recommends -t {backports} {packages}"))?;
    for entry in fs::read_dir(state.path().join("archives"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "deb") {
            cmd!("dpkg-deb", "--extract", path, prefix).run()?;
        }
    }
    Ok(())
}
