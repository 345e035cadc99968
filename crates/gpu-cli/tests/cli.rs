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
        ("neg x=v.csv", ".npy, .mtx or .safetensors"),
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
