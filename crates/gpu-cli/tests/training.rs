//! Runs `gpuops gcn` and `gpuops gat` on the CPU backend, on a small data set that the tests write.

use std::fs;
use std::process::{Command, Output};

use gpu_core::Element;
use gpu_io::Array;
use tempfile::TempDir;

const NODES: usize = 12;

/// Two rings, of the even and of the odd nodes. The first four nodes have no features, so only edges tell their class.
struct Rings(TempDir);

impl Rings {
    fn new() -> Self {
        let rings = Self(tempfile::tempdir().unwrap());
        rings.matrix("graph.mtx", NODES, (0..NODES).map(|node| (node, (node + NODES - 2) % NODES, 1.0)));
        rings.matrix("features.mtx", 2, (4..NODES).map(|node| (node, node % 2, 3.0)));
        rings.list("labels.npy", &[0i64, 1].repeat(NODES / 2));
        rings.list("train.npy", &[8i64, 9, 10, 11]);
        rings.list("test.npy", &[0i32, 1, 6, 7]);
        rings
    }

    fn matrix(&self, name: &str, cols: usize, entries: impl IntoIterator<Item = (usize, usize, f32)>) {
        let lines: Vec<_> =
            entries.into_iter().map(|(row, col, value)| format!("{} {} {value}\n", row + 1, col + 1)).collect();
        let header = format!("%%MatrixMarket matrix coordinate real general\n{NODES} {cols} {}\n", lines.len());
        fs::write(self.0.path().join(name), header + &lines.concat()).unwrap();
    }

    fn array<T: Element>(&self, name: &str, shape: &[usize], elements: &[T]) {
        gpu_io::write_npy(self.0.path().join(name), &Array::from_slice(shape, elements).unwrap()).unwrap();
    }

    fn list<T: Element>(&self, name: &str, elements: &[T]) {
        self.array(name, &[elements.len()], elements);
    }

    fn text(&self, name: &str, header: &str, line: impl Fn(usize) -> String) {
        let lines: Vec<_> = (0..NODES).map(line).collect();
        fs::write(self.0.path().join(name), format!("{header}{}\n", lines.join("\n"))).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.0.path().join(name)).unwrap();
    }

    fn dense_features(&self, shape: &[usize], value: impl Fn(usize) -> f64) {
        self.remove("features.mtx");
        self.array("features.npy", shape, &(0..shape.iter().product()).map(value).collect::<Vec<_>>());
    }

    fn run(&self, line: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuops"));
        command.args(line.split(' ')).args(["--backend", "cpu"]).current_dir(&self.0).output().unwrap()
    }

    /// The loss and the test accuracy.
    #[track_caller]
    fn train(&self, line: &str) -> (f32, f32) {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout).unwrap();
        let loss = text.lines().find_map(|line| line.strip_prefix("training loss "));
        let accuracy = text.lines().last().unwrap().strip_prefix("test accuracy ");
        (loss.unwrap().parse().unwrap(), accuracy.unwrap().parse().unwrap())
    }
}

#[test]
fn the_generated_graph_is_learned() {
    let rings = Rings::new();
    assert!(rings.train("gcn --epochs 0").1 < 0.4);
    assert!(rings.train("gcn --epochs 60").1 > 0.8);
}

#[test]
fn both_models_learn_from_sparse_and_dense_features() {
    let (sparse, dense) = (Rings::new(), Rings::new());
    dense.dense_features(&[NODES, 2], |at| if at >= 8 && at / 2 % 2 == at % 2 { 7.0 } else { 0.0 });
    for model in ["gcn", "gat"] {
        for rings in [&sparse, &dense] {
            assert_eq!(rings.train(&format!("{model} . --epochs 60")).1, 1.0, "{model}");
        }
        let untrained = [&sparse, &dense].map(|rings| rings.train(&format!("{model} . --epochs 0")).0);
        assert!((untrained[0] - untrained[1]).abs() < 1e-6, "{model}: {untrained:?}");
    }
}

/// Under the `mpiexec` that `cargo xtask` provides. Without it, that row of its report shows the skip.
#[test]
fn ranks_train_as_one_process_does() {
    let Some(mpiexec) = std::env::var_os("GPU_TEST_MPIEXEC") else { return };
    let rings = Rings::new();
    let on_ranks = |ranks: usize, line: &str| {
        let mut command = Command::new(&mpiexec);
        command.args(["-n", &ranks.to_string(), env!("CARGO_BIN_EXE_gpuops")]).args(line.split(' '));
        let output = command
            .args(["--backend", "cpu", "--distributed", "--timeout", "60"])
            .current_dir(&rings.0)
            .output()
            .unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let predictions = |name| gpu_io::read_npy(rings.0.path().join(name)).unwrap().to_vec::<f32>().unwrap();
    let assert_like_one = |ranks, line: &str, more: &str| {
        let one = String::from_utf8(rings.run(&format!("{line} --predictions one.npy")).stdout).unwrap();
        let (is_success, text) = on_ranks(ranks, &format!("{line} --predictions all.npy{more}"));
        assert!(is_success && text.matches("test accuracy").count() == 1, "{text}");
        assert_eq!(text.lines().last(), one.lines().last());
        let (one, all) = (predictions("one.npy"), predictions("all.npy"));
        assert!(
            one.len() == all.len() && one.iter().zip(&all).all(|(a, b)| (a - b).abs() < 1e-4),
            "{line}: {one:?} {all:?}"
        );
    };
    // Rank 1 has no node to train on, and rank 2 none at all.
    rings.text("graph.part.3", "", |node| usize::from(node < 5).to_string());
    assert_like_one(3, "gcn . --dropout 0 --epochs 5", " --partition graph.part.3 --save gcn.safetensors");
    assert_like_one(2, "gcn . --dropout 0 --epochs 2 --load gcn.safetensors", "");
    rings.dense_features(&[NODES, 2], |at| (at as f64).sin());
    assert_like_one(3, "gatv2 . --dropout 0 --epochs 3 --residual --hidden 8 --heads 2", "");

    let saved = || fs::read(rings.0.path().join("gcn.safetensors")).unwrap();
    let (before, (is_success, text)) = (saved(), on_ranks(2, "sage . --load gcn.safetensors --save gcn.safetensors"));
    assert!(
        !is_success && text.contains("rank 0: gcn.safetensors must be") && text.contains("rank 0 has left"),
        "{text}"
    );
    assert_eq!(saved(), before);
    rings.list("owners.npy", &[2i64; NODES]);
    assert!(on_ranks(2, "gcn . --partition owners.npy").1.contains("`owners[0]` is 2, out of range for 2 parts"));
}

#[test]
fn a_deterministic_training_depends_on_its_seed_alone() {
    let rings = Rings::new();
    for model in ["gcn", "gat"] {
        let losses = [1, 1, 2].map(|seed| rings.train(&format!("{model} --deterministic --epochs 3 --seed {seed}")).0);
        assert!(losses[0] == losses[1] && losses[0] != losses[2], "{model}: {losses:?}");
    }
}

#[test]
fn masks_columns_and_unlabelled_nodes_read_like_lists() {
    let rings = Rings::new();
    let want = rings.train("gcn . --epochs 5");
    rings.list("train.npy", &(0..NODES).map(|node| node >= 8).collect::<Vec<_>>());
    rings.array("labels.npy", &[NODES, 1], &[0, 1, -1, -1, 0, 1, 0, 1, 0, 1, 0, 1]);
    assert_eq!(rings.train("gcn . --epochs 5"), want);
}

#[test]
fn a_mask_of_any_type_and_name_is_a_mask() {
    let rings = Rings::new();
    rings.list("val.npy", &[4, 5]);
    let scores =
        || String::from_utf8(rings.run("gcn . --epochs 2").stdout).unwrap().split_once("loss").unwrap().1.to_owned();
    let want = scores();
    assert!(want.contains("validation accuracy"));
    let mask = |nodes: &[usize]| (0..NODES).map(|node| i32::from(nodes.contains(&node))).collect::<Vec<_>>();
    rings.list("train.npy", &mask(&[8, 9, 10, 11]));
    rings.array("test.npy", &[NODES, 1], &mask(&[0, 1, 6, 7]).iter().map(|&set| set as f32).collect::<Vec<_>>());
    rings.remove("val.npy");
    for name in ["valid.npy", "Validation.NPY", "val_mask.npy", "idx_val.npy", "valSet.npy"] {
        rings.list(name, &mask(&[4, 5]));
        assert_eq!(scores(), want, "{name}");
        rings.remove(name);
    }
}

#[test]
fn text_and_archives_train_like_the_plain_files() {
    let rings = Rings::new();
    let feature = |node: usize, column| if node >= 4 && node % 2 == column { 3.0 } else { 0.0 };
    rings.dense_features(&[NODES, 2], |at| feature(at / 2, at % 2));
    let want = rings.train("gcn . --epochs 3");

    let features = gpu_io::read_npy(rings.0.path().join("features.npy")).unwrap();
    let edges: Vec<_> = (0..NODES as i64).flat_map(|node| [node, (node + 2) % NODES as i64]).collect();
    let one_hot = Array::from_slice(&[NODES, 2], &[true, false, false, true].repeat(NODES / 2)).unwrap();
    let masks = |nodes: [usize; 4]| {
        let second: Vec<_> = (0..2 * NODES).map(|at| at == 2 || at >= NODES && nodes.contains(&(at - NODES))).collect();
        Array::from_slice(&[2, NODES], &second).unwrap()
    };
    let arrays = [
        ("edges", &Array::from_slice(&[NODES, 2], &edges).unwrap()),
        ("node_features", &features),
        ("node_labels", &one_hot),
        ("train_masks", &masks([8, 9, 10, 11])),
        ("test_masks", &masks([0, 1, 6, 7])),
    ];
    gpu_io::write_npz_compressed(rings.0.path().join("all.npz"), arrays).unwrap();
    assert_eq!(rings.train("gcn all.npz --split 1 --epochs 3"), want);

    ["graph.mtx", "features.npy", "labels.npy", "train.npy"].iter().for_each(|name| rings.remove(name));
    rings.text("edges.csv", "target,source\n", |node| format!("{},{node}", (node + 2) % NODES));
    rings.text("features.tsv", "id\ta\tb\n", |node| format!("{node}\t{}\t{}", feature(node, 0), feature(node, 1)));
    rings.text("labels.csv", "0\n", |node| format!("{}.0", node % 2));
    rings.text("train_mask.txt", "", |node| (node >= 8).to_string());
    assert_eq!(rings.train("gcn . --epochs 3"), want);

    rings.remove("train_mask.txt");
    fs::write(rings.0.path().join("train.csv"), "0\n8\n9\n10\n11\n").unwrap();
    assert!(String::from_utf8(rings.run("gcn .").stderr).unwrap().contains("line 1: 0 could be pandas' header"));
    assert_eq!(rings.train("gcn . --epochs 3 --header train"), want);

    rings.text("edges.csv", "target,source\n", |node| format!("p{:02},p{node:02}", (node + 2) % NODES));
    let row = |node| format!("p{node:02}\t{}\t{}", feature(node, 0), feature(node, 1));
    rings.text("features.tsv", "id\ta\tb\n", |line| row(NODES - 1 - line));
    assert_eq!(rings.train("gcn . --epochs 3 --header train --renumber names.out"), want);
}

#[test]
fn a_faulty_folder_is_refused_with_its_file_and_cause() {
    let refused = |spoil: fn(&Rings), file: &str, cause: &str| {
        let rings = Rings::new();
        spoil(&rings);
        let output = rings.run("gcn .");
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && message.contains(file) && message.contains(cause), "{message}");
    };
    refused(|rings| rings.remove("graph.mtx"), "graph.mtx", "has no graph");
    refused(|rings| rings.remove("features.mtx"), "features.npy", "has no features");
    refused(|rings| rings.list("features.npy", &[1]), "features.npy", "both");
    refused(|rings| rings.matrix("graph.mtx", 5, []), "graph.mtx", "12 by 5");
    refused(|rings| rings.matrix("graph.mtx", NODES, [(0, 1, -2.0)]), "graph.mtx", "-2");
    refused(|rings| rings.matrix("features.mtx", 1 << 30, []), "features.mtx", "limit");
    refused(|rings| rings.dense_features(&[11, 2], |_| 1.0), "features.npy", "[11, 2]");
    refused(|rings| rings.dense_features(&[NODES, 2], |_| f64::NAN), "features.npy", "NaN");
    refused(|rings| rings.list("labels.npy", &[0; 11]), "labels.npy", "11 labels");
    refused(|rings| rings.list("labels.npy", &[0.5f32; NODES]), "labels.npy", "integers");
    refused(|rings| rings.list("labels.npy", &[1i64 << 40; NODES]), "labels.npy", "1099511627776");
    refused(|rings| rings.list("labels.npy", &[-1; NODES]), "train.npy", "needs a class");
    refused(|rings| rings.list("train.npy", &[0, 12]), "train.npy", "node 12");
    refused(|rings| rings.list("train.npy", &[8, 6]), "test.npy", "node 6 is in both train and test");
    refused(|rings| rings.list("valid.npy", &[7]), "test.npy", "node 7 is in both val and test");
    refused(|rings| rings.list("train.npy", &[8, 9, 8]), "train.npy", "node 8 twice");
    refused(|rings| rings.list("train.npy", &[0, 1, 1, 0]), "train.npy", "the mask has 4 elements");
    refused(|rings| rings.list("train_mask.npy", &[true; NODES]), "train_mask.npy", "keep one");
    refused(|rings| rings.array("labels.npy", &[NODES, 2], &[1; 2 * NODES]), "labels.npy", "one 1 among zeros");
    refused(|rings| rings.text("train_mask.csv", "", |_| "1".into()), "train_mask.csv", "keep one");
    refused(|rings| rings.list("val.npy", &[-1]), "val.npy", "node -1");
    refused(|rings| rings.list::<i64>("test.npy", &[]), "test.npy", "no node");
}

#[test]
fn each_model_learns_in_both_forms() {
    let rings = Rings::new();
    for model in ["gcn", "sage", "gat --heads 2", "gatv2 --heads 2", "transformer --heads 2"] {
        for form in ["--layers 3", "--residual"] {
            let line = format!("{model} . {form} --undirected --hidden 8 --dropout 0 --lr 0.05 --epochs 25");
            assert!(rings.train(&line).0 < 0.1, "{line}");
        }
    }
}

#[test]
fn saved_weights_predict_the_same() {
    let rings = Rings::new();
    let trained = rings.train("sage . --epochs 20 --save model.safetensors --predictions trained.npy");
    assert_eq!(rings.train("sage . --epochs 0 --seed 5 --load model.safetensors --predictions loaded.npy"), trained);
    let [trained, loaded] =
        ["trained.npy", "loaded.npy"].map(|name| gpu_io::read_npy(rings.0.path().join(name)).unwrap());
    assert_eq!((trained.shape(), trained.bytes()), (&[NODES, 2][..], loaded.bytes()));
    let last = &loaded.to_vec::<f32>().unwrap()[2 * NODES - 2..];
    assert!(last[1] > 0.5 && (last[0] + last[1] - 1.0).abs() < 1e-6, "{last:?}");

    for (line, cause) in [
        ("gcn . --load model.safetensors", "the file lacks"),
        ("sage . --hidden 8 --load model.safetensors", "[8, 2]"),
        ("sage . --save absent/model.safetensors", "a folder that exists"),
        ("sage . --predictions p.csv", ".npy"),
        ("sage . --heads 2", "no --heads"),
        ("gat . --hidden 10 --heads 4", "multiple"),
        ("gcn . --dropout 1", "below 1"),
    ] {
        let output = rings.run(line);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && message.contains(cause), "{line}: {message}");
    }
}

#[test]
fn the_auc_counts_a_tie_as_half() {
    // Without edges, the nodes 0 and 1 score alike, and between the nodes 6 and 7: three and a half pairs of four.
    let rings = Rings::new();
    rings.matrix("graph.mtx", NODES, []);
    let text = String::from_utf8(rings.run("gcn . --epochs 60").stdout).unwrap();
    assert_eq!(text.lines().nth_back(1), Some("test AUC 0.8750"), "{text}");
}
