//! Finding a data set's parts among the files of a folder or the arrays of a file, by their names.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::format::Format;
use crate::inputs::Location;

pub const GRAPH: &str = "graph";
pub const FEATURES: &str = "features";
pub const LABELS: &str = "labels";
pub const SPLITS: [&str; 3] = ["train", "val", "test"];

/// Each part's own name, and then the others that it goes by.
const NAMES: [&[&str]; 6] = [
    &[GRAPH, "edges", "edge", "edgelist", "adj", "adjacency"],
    &[FEATURES, "feature", "feats", "feat", "x"],
    &[LABELS, "label", "y"],
    &[SPLITS[0], "training"],
    &[SPLITS[1], "valid", "validation", "dev"],
    &[SPLITS[2], "testing"],
];
/// Words that may stand beside those, as in `node_labels`, `edge_index` and `train_mask`.
const FILLERS: [&str; 12] =
    ["", "node", "nodes", "mask", "masks", "idx", "index", "indices", "id", "ids", "list", "set"];

pub struct Parts {
    path: PathBuf,
    /// Each file's or array's name, in lower case and without extensions, and where it is.
    found: Vec<(String, Location)>,
}

impl Parts {
    pub fn list(path: &Path) -> Result<Self> {
        let mut found = Vec::new();
        if path.is_dir() {
            // OGB keeps its files in raw/ and in split/NAME/.
            let splits = files_in(&path.join("split")).unwrap_or_default();
            let below =
                [path.join("raw")].into_iter().chain(splits).flat_map(|folder| files_in(&folder).unwrap_or_default());
            for path in files_in(path)?.into_iter().chain(below).filter(|path| Format::of(path).is_some()) {
                let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
                let stem = name.trim_end_matches(".gz").rsplit_once('.').unwrap_or_default().0.into();
                found.push((stem, Location { path, key: None }));
            }
        } else {
            let is_archive = Format::of(path).is_some_and(Format::is_archive);
            ensure!(is_archive, "{} is not a folder, or an .npz or .safetensors file", path.display());
            for name in gpu_io::Archive::open(path)?.names() {
                found.push((name.to_lowercase(), Location { path: path.into(), key: Some(name.clone()) }));
            }
        }
        let parts = Self { path: path.into(), found };
        parts.warn_of_strays();
        Ok(parts)
    }

    pub fn names() -> [&'static str; 6] {
        NAMES.map(|names| names[0])
    }

    pub fn optional(&self, part: &str) -> Result<Option<Location>> {
        // Beside `labels.npy`, a `labels.txt` has the names of the classes.
        let is_foremost = |(name, location): &&(String, Location)| {
            let is_plain = matches!(location.format(), Some(Format::Npy | Format::Mtx));
            is_plain && location.path.parent() == Some(&self.path) && name == part && !SPLITS.contains(&part)
        };
        let mut candidates: Vec<_> = self.found.iter().filter(|(name, _)| part_named(name) == Some(part)).collect();
        if candidates.iter().any(is_foremost) {
            for (_, location) in candidates.extract_if(.., |candidate| !is_foremost(candidate)) {
                crate::report(format_args!("warning: {location} is not read, as another file is the {part}"));
            }
        }
        match candidates[..] {
            [] => Ok(None),
            [(_, only)] => Ok(Some(only.clone())),
            [(_, first), (_, second), ..] => bail!("both {first} and {second} could be the {part}; keep one"),
        }
    }

    pub fn required(&self, part: &str) -> Result<Location> {
        let extension = if part == GRAPH { "mtx" } else { "npy" };
        let path = self.path.display();
        self.optional(part)?.with_context(|| format!("{path} has no {part}, such as {part}.{extension} or {part}.csv"))
    }

    fn warn_of_strays(&self) {
        for (name, location) in self.found.iter().filter(|(name, _)| part_named(name).is_none()) {
            let is_split =
                |word: &str| NAMES[3..].concat().iter().any(|name| word.starts_with(name)) && !word.starts_with("valu");
            if words(name).any(|word| is_split(word) || word.starts_with("weight")) {
                crate::report(format_args!("warning: {location} is not read, as no part of a data set has that name"));
            }
        }
    }
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|letter: char| !letter.is_alphanumeric())
}

fn part_named(name: &str) -> Option<&'static str> {
    let mut telling = words(name).filter(|word| !FILLERS.contains(word));
    let word = telling.next().filter(|_| telling.next().is_none() && !name.starts_with('.'))?;
    // A filler may be joined on, as in `valSet`.
    let is_word = |name: &&str| {
        [word.strip_prefix(name), word.strip_suffix(name)].iter().flatten().any(|rest| FILLERS.contains(rest))
    };
    NAMES.iter().find(|names| names.iter().any(is_word)).map(|names| names[0])
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = listed.with_context(|| folder.display().to_string())?;
    paths.sort();
    Ok(paths)
}
