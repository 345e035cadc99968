//! Runs the built program on the CPU backend, in a folder of files that the tests write.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use gpu_core::Element;
use gpu_io::Array;
use tempfile::TempDir;

/// `[[1, 0, 2], [0, 3, 0]]`.
const MATRIX: &str = "%%MatrixMarket matrix coordinate integer general\n2 3 3\n2 2 3\n1 3 2\n1 1 1\n";

struct Folder(TempDir);

impl Folder {
    /// A folder with `m.mtx`, and `v.npy`, which holds three f64.
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::write(folder.path("m.mtx"), MATRIX).unwrap();
        gpu_io::write_npy(folder.path("v.npy"), &vector(&[10.0f64, 20.0, 30.0])).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn text(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn npy<T: Element>(&self, name: &str, shape: &[usize], elements: &[T]) {
        gpu_io::write_npy(self.path(name), &Array::from_slice(shape, elements).unwrap()).unwrap();
    }

    fn gpuops(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuops"));
        command.args(line.split(' ')).current_dir(&self.0);
        command
    }

    #[track_caller]
    fn stdout(&self, line: &str) -> String {
        let output = self.gpuops(line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn result(&self, line: &str) -> Array {
        self.stdout(&format!("run {line} --backend cpu --output result.npy"));
        gpu_io::read_npy(self.path("result.npy")).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, line: &str, cause: &str) {
        let files = || fs::read_dir(&self.0).unwrap().count();
        let before = files();
        let output = self.gpuops(&format!("run {line}")).output().unwrap();
        let (op, message) = (line.split(' ').next().unwrap(), String::from_utf8(output.stderr).unwrap());
        assert!(matches!(output.status.code(), Some(1 | 2)), "{line}: {}", output.status);
        assert!(message.contains(op) && message.contains(cause), "{line}: {message}");
        assert_eq!(files(), before, "{line} left a file");
    }
}

fn vector<T: Element>(elements: &[T]) -> Array {
    Array::from_slice(&[elements.len()], elements).unwrap()
}

#[test]
fn devices_accounts_for_every_backend() {
    let listing = Folder::new().stdout("devices");
    for start in ["cuda", "vulkan", "levelzero", "cpu 0: ", "auto: "] {
        assert!(listing.lines().any(|line| line.starts_with(start)), "{listing}");
    }
}

#[test]
fn ops_lists_the_registry() {
    let folder = Folder::new();
    let listing = folder.stdout("ops");
    assert!(gpu_ops::registry::ops().all(|op| listing.lines().any(|line| line == op.signature())));
    assert_eq!(folder.stdout("ops cast").lines().next(), Some("cast(x; dtype)"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let folder = Folder::new();
    for (line, status) in [("ops", 0), ("--help", 0), ("ops nonesuch", 1), ("run add", 2)] {
        let (stdout, stderr) = (writer.try_clone().unwrap(), writer.try_clone().unwrap());
        assert_eq!(folder.gpuops(line).stdout(stdout).stderr(stderr).status().unwrap().code(), Some(status), "{line}");
    }
}

/// Ranks share standard error, where the pieces of their lines would mix. A datagram holds one write.
#[cfg(unix)]
#[test]
fn an_error_is_written_in_one_piece() {
    let (reader, writer) = std::os::unix::net::UnixDatagram::pair().unwrap();
    let (folder, line) = (Folder::new(), "run neg x=missing.npy --backend cpu --output y.npy");
    // Neither side may wait for the other: the queue holds few datagrams.
    reader.set_nonblocking(true).and(writer.set_nonblocking(true)).unwrap();
    folder.gpuops(line).stderr(std::os::fd::OwnedFd::from(writer)).status().unwrap();
    let mut first = [0; 4096];
    let length = reader.recv(&mut first).unwrap();
    let (first, whole) = (str::from_utf8(&first[..length]).unwrap(), folder.gpuops(line).output().unwrap().stderr);
    assert!(first.contains("missing.npy") && first.as_bytes() == whole, "{first}");
}

#[test]
fn a_matrix_is_dense_and_takes_the_float_type_of_the_others() {
    let folder = Folder::new();
    let sum = Array::from_slice(&[2, 3], &[11.0f64, 20.0, 32.0, 10.0, 23.0, 30.0]).unwrap();
    assert_eq!(folder.result("add a=m.mtx b=v.npy"), sum);
    assert_eq!(
        folder.result("mul a=m.mtx --set b=-1e1").to_vec::<f32>().unwrap(),
        [-10.0, 0.0, -20.0, 0.0, -30.0, 0.0]
    );
}

#[test]
fn a_matrix_named_csr_is_sparse() {
    let folder = Folder::new();
    assert_eq!(folder.result("spmv csr=m.mtx x=v.npy"), vector(&[70.0f64, 60.0]));
    folder.assert_refused("spmm csr=m.mtx x=m.mtx --output y.npy", "3 columns, but x has 2 rows");
    folder.stdout("run csr_transpose csr=m.mtx --backend cpu --output t.safetensors");
    let transposed = gpu_io::read_safetensors(folder.path("t.safetensors")).unwrap();
    assert_eq!(transposed["indices"], vector(&[0i64, 1, 0]));
    assert_eq!(transposed["values"], vector(&[1.0f32, 3.0, 2.0]));
}

#[test]
fn safetensors_are_taken_by_name_and_results_chain() {
    let folder = Folder::new();
    let (a, b) = (vector(&[1i64 << 60, 5]), vector(&[1i64, 7]));
    gpu_io::write_safetensors(folder.path("seed=1.SafeTensors"), [("b", &b), ("a", &a)]).unwrap();
    folder.stdout("run sub seed=1.SafeTensors --backend CPU --deterministic --output d.safetensors");
    assert_eq!(gpu_io::read_safetensors(folder.path("d.safetensors")).unwrap()["out"], vector(&[(1i64 << 60) - 1, -2]));
    assert_eq!(folder.result("neg x=d.safetensors"), vector(&[1 - (1i64 << 60), 2]));
}

#[test]
fn text_keeps_every_whole_number() {
    let folder = Folder::new();
    let matrix = |field, value| format!("%%MatrixMarket matrix coordinate {field} general\n1 1 1\n1 1 {value}\n");
    for (field, value, want) in [
        ("integer", "16777216", vector(&[-16777216f32])),
        ("integer", "16777217", vector(&[-16777217f64])),
        ("real", "16777217", vector(&[-16777217f64])),
        ("integer", "9007199254740993", vector(&[-9007199254740993i64])),
        ("real", "0.1", vector(&[-0.1f32])),
        ("real", "1e-60", vector(&[-1e-60f64])),
        ("real", "1e60", vector(&[-1e60f64])),
    ] {
        folder.text("n.mtx", &matrix(field, value));
        folder.text("n.csv", value);
        assert_eq!(folder.result("neg x=n.mtx").reshape(&[1]).unwrap(), want);
        assert_eq!(folder.result("neg x=n.csv"), want);
    }
    folder.text("n.mtx", &matrix("integer", "16777217"));
    folder.npy("float.npy", &[1], &[1f32]);
    folder.npy("integer.npy", &[1], &[1]);
    for line in ["add a=n.mtx b=float.npy", "spmv csr=n.mtx x=float.npy"] {
        folder.assert_refused(&format!("{line} --output y.npy"), "16777217 is not exact in f32");
    }
    assert_eq!(folder.result("spmv csr=n.mtx x=integer.npy"), vector(&[16777217]));
}

#[test]
fn a_table_takes_the_type_and_shape_that_its_input_needs() {
    let folder = Folder::new();
    folder.text("column.csv", "value\n1\n0\n1\n");
    assert_eq!(folder.result("index_select x=v.npy index=column.csv --set dim=0"), vector(&[20.0f64, 10.0, 20.0]));
    assert_eq!(folder.result("masked_select x=v.npy mask=column.csv"), vector(&[10.0f64, 30.0]));
    assert_eq!(folder.result("add a=v.npy b=column.csv"), vector(&[11.0f64, 20.0, 31.0]));
    assert_eq!(folder.result("spmm csr=m.mtx x=column.csv"), Array::from_slice(&[2, 1], &[3f32, 0.0]).unwrap());
    folder.assert_refused("neg x=column.csv --no-header x --output y.npy", "line 1: column 1: \"value\"");
    folder.assert_refused("neg x=column.csv --header y --output y.npy", "not y");
}

#[test]
fn data_of_entries_follows_the_files_order() {
    let folder = Folder::new();
    folder.text("p.mtx", "%%MatrixMarket matrix coordinate pattern general\n3 3 3\n2 2\n1 3\n1 1\n");
    folder.text("p.edges", "1 1\n2 0\n0 0\n");
    folder.npy("edges.npy", &[2, 3], &[1, 2, 0, 1, 0, 0]);
    gpu_io::write_npz(
        folder.path("ab.npz"),
        [("a", [1.0, 2.0, 3.0]), ("b", [10.0, 100.0, 1000.0])]
            .map(|(name, column)| (name, Array::from_slice::<f64>(&[3, 1], &column).unwrap()))
            .iter()
            .map(|(name, array)| (name, array)),
    )
    .unwrap();
    folder.npy("scores.npy", &[3, 2], &[5.0, 5.0, 0.0, -1e9, -1e9, 0.0f64]);
    folder.npy("y.npy", &[3], &[1.0, 0.5, 0.5f64]);
    for graph in ["p.mtx", "p.edges", "edges.npy"] {
        let result = |line: &str| folder.result(&format!("{line} csr={graph}")).to_vec::<f64>().unwrap();
        assert_eq!(result("sddmm ab.npz"), [200.0, 1000.0, 10.0]);
        assert_eq!(result("sddmm ab.npz --sorted-entries"), [10.0, 1000.0, 200.0]);
        assert_eq!(result("edge_softmax scores=scores.npy"), [1.0, 1.0, 1.0, 0.0, 0.0, 1.0]);
        assert_eq!(result("edge_softmax_backward grad=v.npy y=y.npy"), [0.0, -2.5, 2.5]);
        assert_eq!(result("spmv values=v.npy x=v.npy"), [900.0, 200.0, 0.0]);
    }
    for (text, cause) in [
        ("coordinate pattern symmetric\n3 3 2\n2 1\n3 3", "one triangle"),
        ("coordinate pattern general\n3 3 4\n1 1\n1 1\n2 1\n3 3", "twice"),
        ("array real general\n3 3\n1\n0\n0\n1\n0\n0\n1\n0\n0", "zeros"),
    ] {
        folder.text("p.mtx", &format!("%%MatrixMarket matrix {text}"));
        for line in ["sddmm ab.npz", "edge_softmax scores=v.npy"] {
            folder.assert_refused(&format!("{line} csr=p.mtx --output out.npy"), cause);
            assert_eq!(folder.result(&format!("{line} csr=p.mtx --sorted-entries")).shape(), [3]);
        }
    }
    folder.assert_refused("spmv csr=m.mtx values=v.npy x=v.npy --output out.npy", "given twice");
}

#[test]
fn an_edge_list_is_a_graph_of_as_many_nodes_as_its_operand_has_rows() {
    let folder = Folder::new();
    folder.text("g.csv", "0,1,2\n0,1,3\n");
    folder.assert_refused("spmv csr=g.csv x=v.npy --output y.npy", "--weights 3");
    assert_eq!(folder.result("spmv csr=g.csv x=v.npy --weights 3"), vector(&[0.0f64, 50.0, 0.0]));
    assert_eq!(folder.result("spmv csr=g.csv x=v.npy --weights none --undirected"), vector(&[40.0f64, 20.0, 0.0]));
    folder.text("g.txt", "1 2\n2 3\n");
    folder.assert_refused("spmv csr=g.txt x=v.npy --output y.npy", "count from 1");
    folder.text("g.txt", "cy ann\nann bob\n");
    folder.assert_refused("spmv csr=g.txt x=v.npy --renumber g.txt --output y.npy", "cannot be the edge list");
    assert_eq!(folder.result("spmv csr=g.txt x=v.npy --renumber names.txt"), vector(&[30.0f64, 10.0, 0.0]));
    assert_eq!(fs::read_to_string(folder.path("names.txt")).unwrap(), "ann\nbob\ncy\n");
}

#[test]
fn arrays_are_picked_from_an_archive_and_results_go_to_any_format() {
    let folder = Folder::new();
    let (x, other) = (vector(&[1.0f32, 2.0]), vector(&[7]));
    gpu_io::write_npz(folder.path("a.npz"), [("x", &x), ("k:0", &other)]).unwrap();
    gpu_io::write_safetensors(folder.path("a.safetensors"), [("x", &x), ("k:0", &other)]).unwrap();
    for file in ["a.npz", "a.safetensors"] {
        assert_eq!(folder.result(&format!("neg {file}")), vector(&[-1.0f32, -2.0]));
        assert_eq!(folder.result(&format!("neg x={file}:k:0")), vector(&[-7]));
        folder.assert_refused(&format!("neg x={file} --output y.npy"), "pick one");
        folder.assert_refused(&format!("neg x={file}:z --output y.npy"), "it has \"k:0\", \"x\"");
    }
    gpu_io::write_npz(folder.path("slip.npz"), [("x", &x), ("value", &x)]).unwrap();
    folder.assert_refused("spmv csr=m.mtx slip.npz --output y.npy", "rename it `values`");

    gpu_io::write_sparse_npz(folder.path("m.npz"), &gpu_io::read_mtx(folder.path("m.mtx")).unwrap()).unwrap();
    folder.stdout("run spmv csr=m.npz x=v.npy --backend cpu --output y.npz");
    folder.stdout("run neg x=y.npz --backend cpu --output y.mtx");
    assert_eq!(gpu_io::read_mtx(folder.path("y.mtx")).unwrap().values(), [-70.0, -60.0]);
}

#[test]
fn a_refusal_names_the_op_and_the_cause_and_writes_nothing() {
    let folder = Folder::new();
    fs::write(folder.path("c.mtx"), MATRIX.replace("integer", "complex")).unwrap();
    for (line, cause) in [
        ("nonesuch x=v.npy", "no op named"),
        ("neg", "`x`"),
        ("neg x=v.npy y=v.npy", "no input `y`"),
        ("neg x=v.npy x=m.mtx", "given twice"),
        ("neg x=v.npy --set slope=1", "no parameter `slope`"),
        ("neg x=v.npy --set slope", "KEY=VALUE"),
        ("neg x=v.npy --device 99", "device 99"),
        ("neg x=v.npy --fast", "--fast"),
        ("neg v.npy", "needs a name"),
        ("neg x=absent.npy", "absent.npy"),
        ("neg x=v.xlsx", "must end in .npy, .npz"),
        ("neg x=c.mtx", "complex"),
        ("neg csr=m.mtx", "takes no csr="),
        ("cast x=v.npy --set dtype=bf16", "no bf16"),
    ] {
        folder.assert_refused(&format!("{line} --backend cpu --output out.npy"), cause);
    }
    folder.assert_refused("neg x=v.npy --backend metal --output out.npy", "metal");
    folder.assert_refused("neg x=v.npy --backend cpu --output out.txt", "must end in");
    folder.assert_refused("neg x=v.npy --backend cpu --output absent/out.npy", "absent");
    folder.assert_refused("neg x=v.npy", "--output");
}

#[test]
fn eval_takes_the_shape_and_type_of_its_first_input() {
    let folder = Folder::new();
    folder.stdout("eval result[i]=v[i]*k+a[i]; a=m.mtx v=v.npy --set k=2 --backend cpu --output result.npy");
    let broadcast = Array::from_slice(&[2, 3], &[21.0f64, 40.0, 62.0, 20.0, 43.0, 60.0]).unwrap();
    assert_eq!(gpu_io::read_npy(folder.path("result.npy")).unwrap(), broadcast);
    let longer =
        folder.gpuops("eval result[i]=v[i]+a[i]; v=v.npy a=m.mtx --backend cpu --output no.npy").output().unwrap();
    assert!(String::from_utf8(longer.stderr).unwrap().contains("`a[i]` needs the shape of the first input"));
}

#[test]
fn a_shader_writes_its_buffers_or_names_its_mistake() {
    let folder = Folder::new();
    let source = "override k: f64;\n@group(0) @binding(0) var<storage, read_write> v: array<f64>;
        @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) { v[id.y] *= k; }";
    let line = "shader s.wgsl --groups 1,2 v=v.npy --set k=3 --backend cpu --output out.safetensors";
    fs::write(folder.path("s.wgsl"), source.replace("f64;", "f65;")).unwrap();
    let refused = folder.gpuops(line).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("s.wgsl: 1:13:"), "{refused:?}");
    assert!(!refused.status.success() && !folder.path("out.safetensors").exists());

    fs::write(folder.path("s.wgsl"), source).unwrap();
    folder.stdout(line);
    assert_eq!(gpu_io::read_safetensors(folder.path("out.safetensors")).unwrap()["v"], vector(&[30.0f64, 60.0, 30.0]));
}

#[test]
fn a_shader_runs_on_zeros_and_values_alone() {
    let folder = Folder::new();
    let source = "struct Point { place: vec3f, mass: f32 }
        @group(0) @binding(0) var<storage> origin: vec3f;
        @group(0) @binding(1) var<storage, read_write> points: array<Point>;
        @group(0) @binding(2) var<storage, read_write> count: atomic<i32>;
        @compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) {
            points[i] = Point(origin, f32(i));
            atomicSub(&count, 1);
        }";
    fs::write(folder.path("s.wgsl"), source).unwrap();
    let line =
        |zeros| format!("shader s.wgsl --groups 1 --set origin=7,8,9 {zeros} --backend cpu --output out.safetensors");
    let refusals = [
        ("--zeros points", "needs a count"),
        ("--zeros count=1", "takes no count"),
        ("--zeros pints=1", "no buffer `pints`"),
        ("--zeros count count=v.npy", "given twice"),
    ];
    for (zeros, cause) in refusals {
        let refused = folder.gpuops(&line(zeros)).output().unwrap();
        assert!(String::from_utf8_lossy(&refused.stderr).contains(cause), "{refused:?}");
    }
    folder.stdout(&line("--zeros points=2 --zeros count"));
    let results = gpu_io::read_safetensors(folder.path("out.safetensors")).unwrap();
    assert_eq!(results["points"].shape(), [2, 4]);
    assert_eq!(results["points"].bytes(), vector(&[7.0f32, 8.0, 9.0, 0.0, 7.0, 8.0, 9.0, 1.0]).bytes());
    assert_eq!(results["count"], vector(&[-2]));
}

#[cfg(feature = "dump")]
#[test]
fn code_is_dumped_for_a_target_without_its_device() {
    let folder = Folder::new();
    for (target, extension, start) in
        [("sm_90", "ptx", &b".version"[..]), ("vulkan", "wgsl", b"//"), ("levelzero", "spv", &[3, 2, 0x23, 7])]
    {
        folder.stdout(&format!("run neg x=v.npy --dump {target} --target {target} --output result.npy"));
        let files = fs::read_dir(folder.path(target)).unwrap().map(|entry| entry.unwrap().path());
        let files: Vec<_> = files.filter(|path| path.extension().unwrap() == extension).collect();
        assert!(fs::read(&files[0]).unwrap().starts_with(start));
        assert_eq!(gpu_io::read_npy(folder.path("result.npy")).unwrap(), vector(&[-10.0f64, -20.0, -30.0]));
    }
}

#[cfg(all(feature = "dump", unix))]
#[test]
fn a_dump_that_runs_out_of_room_leaves_no_part_of_a_file() {
    let folder = Folder::new();
    let script = "trap '' XFSZ; ulimit -f 1; exec \"$0\" run exp x=v.npy --dump code --target sm_90 --output y.npy";
    let mut shell = Command::new("sh");
    let output = shell.args(["-c", script, env!("CARGO_BIN_EXE_gpuops")]).current_dir(&folder.0).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("too large"), "{output:?}");
    assert_eq!(fs::read_dir(folder.path("code")).unwrap().count(), 0);
}

#[test]
fn vjp_gives_the_gradient_by_each_float_input() {
    let folder = Folder::new();
    folder.npy("seed.npy", &[2], &[1.0f32, 100.0]);
    folder.stdout("run spmv csr=m.mtx x=v.npy --vjp seed.npy --backend cpu --output gradients.safetensors");
    let gradients = gpu_io::read_safetensors(folder.path("gradients.safetensors")).unwrap();
    let want = [("values".into(), vector(&[2000.0f64, 30.0, 10.0])), ("x".into(), vector(&[1.0f64, 300.0, 2.0]))];
    assert_eq!(gradients, want.into());

    folder.assert_refused("exp x=v.npy --vjp seed.npy --backend cpu --output out.npy", "shape [2]");
    folder.assert_refused("argmax x=v.npy --vjp seed.npy --backend cpu --output out.npy", "result of floats");
}

#[test]
fn labelled_rows_follow_the_graphs_nodes() {
    let folder = Folder::new();
    folder.text("g.csv", "source,target\nbob,ann\n");
    folder.text("x.csv", ",f\nbob,1.5\nann,100.5\n");
    assert_eq!(folder.result("spmv x=x.csv csr=g.csv --renumber names.txt"), vector(&[1.5f32, 0.0]));
    folder.text("g.csv", "id,a,b,weight\n0,1,0,2\n");
    folder.text("x.csv", ",f\n1,7.5\n0,5.5\n");
    assert_eq!(folder.result("spmv csr=g.csv x=x.csv --ends 2,3"), vector(&[15f32, 0.0]));
}

#[test]
fn totals_of_integer_text_are_exact() {
    let folder = Folder::new();
    folder.text("n.csv", "16777216\n1\n");
    assert_eq!(folder.result("cumsum x=n.csv --set dim=0"), vector(&[16777216i64, 16777217]));
    assert_eq!(folder.result("sum x=m.mtx --set dim=1"), vector(&[3i64, 3]));
    folder.text("n.csv", "4294967296\n4294967296\n");
    assert_eq!(folder.result("cumprod x=n.csv --set dim=0"), vector(&[2f64.powi(32), 2f64.powi(64)]));
}

#[test]
fn an_input_takes_the_type_needed_if_every_value_is_exact() {
    let folder = Folder::new();
    folder.npy("ints.npy", &[3], &[1, 0, 1]);
    folder.npy("whole.npy", &[2], &[2.0, 0.0f64]);
    folder.npy("floats.npy", &[3], &[0.5, 1.0, 2.0f32]);
    assert_eq!(folder.result("masked_select x=v.npy mask=ints.npy"), vector(&[10.0f64, 30.0]));
    assert_eq!(folder.result("index_select x=floats.npy index=whole.npy --set dim=0"), vector(&[2f32, 0.5]));
    folder.assert_refused("index_select x=v.npy index=floats.npy --set dim=0 --backend cpu --output y.npy", "f32");
    folder.assert_refused("add a=floats.npy b=ints.npy --backend cpu --output y.npy", "cast");
    folder.text("r.mtx", "%%MatrixMarket matrix coordinate real general\n1 3 1\n1 3 0.5\n");
    gpu_io::write_sparse_npz(folder.path("r.npz"), &gpu_io::read_mtx(folder.path("r.mtx")).unwrap()).unwrap();
    assert_eq!(folder.result("spmv csr=r.npz x=ints.npy"), vector(&[0.5f64]));

    let result = |line: &str| {
        folder.stdout(&format!("{line} --backend cpu --output result.npy"));
        gpu_io::read_npy(folder.path("result.npy")).unwrap()
    };
    folder.text("ints.csv", "5\n6\n7\n");
    for inputs in ["a=ints.npy b=ints.csv", "a=ints.csv b=ints.npy"] {
        assert_eq!(result(&format!("eval result[i]=a[i]+b[i]; {inputs}")), vector(&[6, 6, 8]));
    }
    gpu_io::write_npz(folder.path("a.npz"), [("ids", &vector(&[1i64 << 40])), ("x", &vector(&[1f32, 2.0]))]).unwrap();
    assert_eq!(result("eval result[i]=-x[i]; a.npz"), vector(&[-1f32, -2.0]));
    let arrays = [("first", &vector(&[0f64; 3])), ("x", &vector(&[1f64]))];
    gpu_io::write_safetensors(folder.path("a.safetensors"), arrays).unwrap();
    assert_eq!(result("eval result[i]=-x[i]; a.safetensors"), vector(&[-1f64; 3]));
    let source = "@group(0) @binding(0) var<storage, read_write> v: array<u32>;
        @compute @workgroup_size(1) fn main() { v[0] += 1u; }";
    folder.text("s.wgsl", source);
    assert_eq!(result("shader s.wgsl --groups 1 v=ints.csv"), vector(&[6u32, 6, 7]));
    assert_eq!(result("shader s.wgsl --groups 1 v=ints.npy"), vector(&[2u32, 0, 1]));
}

#[test]
fn check_passes_on_the_cpu_and_reports_its_speed() {
    let report = Folder::new().stdout("check --backend cpu");
    assert!([" 0 failed, 0 skipped", " GB/s", " GFLOP/s"].iter().all(|part| report.contains(part)), "{report}");
}
