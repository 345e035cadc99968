//! A damaged file is refused by name, or read as something consistent. It never panics.
//!
//! With `GPU_IO_FUZZ_SECONDS` set, each test goes on for so long.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gpu_core::{DType, Result};
use gpu_io::{
    Array, EdgeList, SparseMatrix, TextOptions, read_npy, read_npz, read_safetensors, read_sparse_npz, read_tu,
};

use crate::{gzip, npy, npz, safetensors, saved_otherwise};

const INPUTS: u64 = 500;
const PIECES: [&str; 28] = [
    "0",
    "1",
    "7",
    "-",
    " ",
    "\n",
    "\r",
    "\t",
    ",",
    ";",
    ".",
    "e",
    "(",
    "'",
    "\"",
    "\"\"",
    "#",
    "%",
    " {'",
    "}",
    "é",
    "\u{a0}",
    "\u{feff}",
    "nan",
    "source",
    "weight",
    "4294967296",
    "18446744073709551615",
];

fn damaged(rng: &mut fastrand::Rng, sample: &[u8]) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    let most = if rng.bool() { 2 } else { 12 };
    for _ in 0..rng.usize(1..=most) {
        let (at, piece) = (rng.usize(..bytes.len()), rng.choice(PIECES).unwrap().bytes());
        let span = at..bytes.len().min(at + rng.usize(1..12));
        match rng.u8(..12) {
            0 | 1 => bytes[at] = rng.u8(..),
            2 => bytes.truncate(at + 1),
            3 if span.len() < bytes.len() => drop(bytes.drain(span)),
            4 => drop(bytes.splice(at..at, bytes[span].repeat(rng.usize(1..40)))),
            5..8 => drop(bytes.splice(at..at, piece)),
            _ => drop(bytes.splice(at..bytes.len().min(at + piece.len()), piece)),
        }
    }
    bytes
}

/// `attempt` damages something, saves it at the path, and reads it.
fn fuzz<T>(attempt: impl Fn(&mut fastrand::Rng, &Path) -> Result<T>, check: impl Fn(T)) {
    let seconds = std::env::var("GPU_IO_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let (folder, end) = (tempfile::tempdir().unwrap(), Instant::now() + Duration::from_secs(seconds));
    let path = folder.path().join("sample");
    let mut rng = fastrand::Rng::with_seed(4 + seconds);
    let (mut read, mut refused) = (0, 0);
    while read + refused < INPUTS || Instant::now() < end {
        match attempt(&mut rng, &path) {
            Ok(value) => {
                check(value);
                read += 1;
            }
            Err(error) => {
                assert!(error.to_string().contains("sample"), "{error}");
                refused += 1;
            }
        }
    }
    println!("{read} read, {refused} refused");
    assert!(read > 0 && refused > 0);
}

fn mutate<T>(samples: &[impl AsRef<[u8]>], reader: impl Fn(&TextOptions, PathBuf) -> Result<T>, check: impl Fn(T)) {
    let plain = TextOptions::new;
    let labelled = plain().node_rows(Some(&["2", "1", "0"].map(String::from)));
    let options =
        [labelled, plain(), plain(), plain().renumber(), plain().header(true), plain().header(false), plain().nodes(3)];
    let attempt = |rng: &mut fastrand::Rng, path: &Path| {
        let sample = rng.choice(samples).unwrap();
        fs::write(path, damaged(rng, sample.as_ref())).unwrap();
        let options = rng.choice(&options).unwrap().clone();
        let options = match rng.u8(..8) {
            0 => options.unweighted(),
            1 => options.weight_column(rng.usize(..5)),
            2 => options.weight_named("weight"),
            _ => options,
        };
        reader(&options, path.into())
    };
    fuzz(attempt, check);
}

fn check_array(array: Array) {
    assert_eq!(array.bytes().len(), array.shape().iter().product::<usize>() * array.dtype().size());
}

fn check_matrix(matrix: SparseMatrix) {
    assert_eq!(matrix.indptr()[matrix.rows()], matrix.values().len() as i64);
    if matrix.rows().max(matrix.cols()) < 1000 {
        for ends in matrix.indptr().windows(2) {
            let row = &matrix.indices()[ends[0] as usize..ends[1] as usize];
            assert!(row.is_sorted_by(|a, b| a < b) && row.iter().all(|&col| (col as usize) < matrix.cols()));
        }
        check_array(matrix.to_dense(matrix.dtype().unwrap_or(DType::F32)).unwrap());
    }
}

fn check_edges(edges: EdgeList) {
    let count = edges.sources().len();
    assert!(edges.targets().len() == count && edges.weights().is_none_or(|weights| weights.shape() == [count]));
    assert!(edges.sources().iter().chain(edges.targets()).all(|&node| (node as usize) < edges.nodes()));
    assert!(edges.names().is_none_or(|names| names.len() == edges.nodes()));
}

#[test]
fn npy() {
    let shape = format!("(2, 3, 1,{:20})", "");
    let samples = [("'>f4'", 24), ("'<i2'", 12), ("'<u8'", 48)]
        .map(|(descr, bytes)| npy::file(2, descr, "True", &shape, &vec![1; bytes]));
    mutate(&samples, |_, path| read_npy(path), check_array);
}

#[test]
fn safetensors() {
    let samples = [("F32", 2), ("I8", 8)].map(|(dtype, count)| safetensors::one_tensor(dtype, count, 8, &[1; 8]));
    mutate(&samples, |_, path| read_safetensors(path), |arrays| arrays.into_values().for_each(check_array));
}

#[test]
fn npz() {
    let array = Array::from_slice(&[2, 3], &[1; 6]).unwrap();
    let compressed = crate::written(|path| gpu_io::write_npz_compressed(path, [("a", &array), ("b", &array)]));
    let samples = [compressed.unwrap(), npz::archive(&npz::scipy("coo", &[0], &[0])[3..])];
    mutate(&samples, |_, path| read_npz(path), |arrays| arrays.into_values().for_each(check_array));
}

/// A member is damaged before it is packed, or its checksum would keep it from the parser.
#[test]
fn scipy() {
    let samples = [("csr", &[0, 2, 3][..]), ("csc", &[0, 1, 2, 3]), ("coo", &[1, 0, 1])];
    let attempt = |rng: &mut fastrand::Rng, path: &Path| {
        let (format, first) = rng.choice(samples).unwrap();
        let mut members = npz::scipy(format, first, &[1, 0, 1]);
        let (_, bytes) = &mut members[rng.usize(..5)];
        let at = bytes.len() - rng.usize(1..=12);
        if rng.bool() {
            *bytes = damaged(rng, bytes)
        } else {
            bytes[at] = rng.choice([0, 1, 2, 3, 255]).unwrap()
        }
        fs::write(path, npz::archive(&members)).unwrap();
        read_sparse_npz(path)
    };
    fuzz(attempt, check_matrix);
}

#[test]
fn mtx() {
    let samples = [
        "%%MatrixMarket matrix coordinate real symmetric\n3 3 4\n1 1 1.5\n3 1 -2e3\n3 2 4\n3 1 1\n",
        "%%MatrixMarket matrix coordinate pattern general\n2 3 2\n1 3\n2 1\n",
        "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n0\n3\n",
    ];
    let samples: Vec<_> = samples.map(Vec::from).into_iter().chain([gzip(samples[0].as_bytes())]).collect();
    mutate(&samples, |options, path| options.read_mtx(path), check_matrix);
}

#[test]
fn edge_list() {
    let samples = [
        saved_otherwise("source,target", "0,1\n2,0\n1,1\n"),
        saved_otherwise("from,to,weight", "a,b,0.5\nb,c,2\n"),
        vec![Vec::from("0 1 {'weight': np.float64(2.5), 'a': [1, 'b']}\n1 2 {}\n"); 20],
    ];
    mutate(&samples.concat(), |options, path| options.read_edges(path), check_edges);
}

#[test]
fn table() {
    let samples = [saved_otherwise("id,y,z", "0,1,2\n1,0.25,\n2,True,1e-7\n"), saved_otherwise("0", "0\n1.5\n2\n")];
    mutate(&samples.concat(), |options, path| options.read_csv(path), check_array);
}

#[test]
fn tu() {
    let files = [("A", "1, 2\n2, 1\n4, 3\n"), ("graph_indicator", "1\n1\n2\n2\n"), ("graph_labels", "1\n-1\n")];
    let attempt = |rng: &mut fastrand::Rng, folder: &Path| {
        fs::create_dir_all(folder).unwrap();
        let chosen = rng.usize(..files.len());
        for (at, (part, text)) in files.into_iter().enumerate() {
            let bytes = if at == chosen { damaged(rng, text.as_bytes()) } else { text.into() };
            fs::write(folder.join(format!("X_{part}.txt")), bytes).unwrap();
        }
        read_tu(folder)
    };
    fuzz(attempt, |data| {
        assert!(data.node_graphs.to_vec::<i64>().unwrap().iter().all(|&graph| (graph as usize) < data.graphs));
        check_edges(data.edges);
    });
}
