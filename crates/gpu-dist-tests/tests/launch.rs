//! Starts `ranks` under MPICH's `mpiexec`, which `cargo xtask` provides, and as `torchrun` would with the mock of NCCL.

use std::collections::HashMap;
use std::env::{self, consts::DLL_PREFIX, consts::DLL_SUFFIX};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, ExitCode, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use libtest_mimic::{Arguments, Trial};
use tempfile::TempDir;

const RANKS: &str = env!("CARGO_BIN_EXE_ranks");
const MPIEXEC: &str = "GPU_TEST_MPIEXEC";
/// Those that `ranks` runs by default.
const CASES: usize = 9;

/// Some ranks, and all that they have printed.
struct Job {
    folder: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Job {
    fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new() }
    }

    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    fn command(&self, program: &str) -> Command {
        let mock = env::current_exe().unwrap().with_file_name(format!("{DLL_PREFIX}mock_nccl{DLL_SUFFIX}"));
        let mut command = Command::new(program);
        command.current_dir(&self.folder).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env("GPU_NCCL_LIBRARY", mock).env("MOCK_NCCL_FOLDER", self.folder.path());
        command.env("GPU_DIST_TIMEOUT", "60").env("RAYON_NUM_THREADS", "1").envs(self.variables.iter().cloned());
        command
    }

    /// The launcher lets the others live when a rank dies, so that they can tell what they saw.
    fn mpiexec(&self, ranks: usize, line: &str) -> Printed {
        let mut command = self.command(&env::var(MPIEXEC).unwrap());
        command.args(["-disable-auto-cleanup", "-n", &ranks.to_string(), RANKS]).args(line.split(' '));
        Printed::by(vec![command])
    }

    /// Starts `started` of the ranks.
    fn torchrun(&self, started: usize, ranks: usize, line: &str) -> Printed {
        let port = serve_store();
        let rank = |rank: usize| {
            let mut command = self.command(RANKS);
            command.envs(
                [("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", ranks), ("MASTER_PORT", port.into())]
                    .map(|(name, number)| (name, number.to_string())),
            );
            command
                .envs([("MASTER_ADDR", "127.0.0.1"), ("TORCHELASTIC_USE_AGENT_STORE", "True")])
                .args(line.split(' '));
            command
        };
        Printed::by((0..started).map(rank).collect())
    }
}

struct Printed {
    text: String,
    is_success: bool,
}

impl Printed {
    fn by(commands: Vec<Command>) -> Self {
        let children: Vec<_> = commands.into_iter().map(|mut command| command.spawn().unwrap()).collect();
        let outputs: Vec<_> = children.into_iter().map(|child| child.wait_with_output().unwrap()).collect();
        let text = outputs
            .iter()
            .flat_map(|output| [&output.stdout, &output.stderr])
            .map(|bytes| String::from_utf8_lossy(bytes));
        Self { text: text.collect(), is_success: outputs.iter().all(|output| output.status.success()) }
    }

    #[track_caller]
    fn has(self, times: usize, words: &str) -> Self {
        assert_eq!(self.text.matches(words).count(), times, "{words:?} in:\n{}", self.text);
        self
    }

    #[track_caller]
    fn succeeds(self, is_success: bool) {
        assert_eq!(self.is_success, is_success, "{}", self.text);
    }
}

type Store = (Mutex<HashMap<Vec<u8>, Vec<u8>>>, Condvar);

/// A mock of torchrun's store, on a port of the loopback interface.
fn serve_store() -> u16 {
    let (listener, store) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Store>::default());
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let store = store.clone();
            thread::spawn(move || answer(client, &store));
        }
    });
    port
}

fn answer(client: TcpStream, (values, changed): &Store) -> io::Result<()> {
    let read = |length: usize| {
        let mut bytes = vec![0; length];
        (&client).read_exact(&mut bytes).map(|()| bytes)
    };
    let counted = || read(usize::from_ne_bytes(read(8)?.try_into().unwrap()));
    assert_eq!(read(5)?, [0, 0xCE, 0xF7, 0x85, 0x3C]);
    loop {
        let reply = match read(1)?[0] {
            1 => {
                let (key, value) = (counted()?, counted()?);
                values.lock().unwrap().insert(key, value);
                changed.notify_all();
                Vec::new()
            }
            3 => {
                let value = counted().map(|key| values.lock().unwrap()[&key].clone())?;
                [&value.len().to_ne_bytes(), &value[..]].concat()
            }
            6 => {
                let (_, key) = (read(8)?, counted()?);
                drop(changed.wait_while(values.lock().unwrap(), |values| !values.contains_key(&key)));
                vec![0]
            }
            8 => counted().map(|key| i64::from(values.lock().unwrap().remove(&key).is_some()))?.to_ne_bytes().into(),
            request => panic!("the request {request}"),
        };
        (&client).write_all(&reply)?;
    }
}

type Test = (&'static str, fn());

const OVER_MPI: &[Test] = &[
    ("one_rank", || Job::new().mpiexec(1, "cpu").has(CASES, "of 1 over nothing passed").succeeds(true)),
    ("two_ranks", || Job::new().mpiexec(2, "cpu").has(2 * CASES, "of 2 over MPI passed").succeeds(true)),
    ("three_ranks", || Job::new().mpiexec(3, "cpu").has(3 * CASES, "of 3 over MPI passed").succeeds(true)),
    ("standard_interface", || {
        let library = env::var(MPIEXEC).unwrap().replace("bin/mpiexec", "lib/libmpi_abi.so.1");
        Job::new().with("GPU_MPI_LIBRARY", library).mpiexec(2, "cpu edges").has(2, "passed edges").succeeds(true);
    }),
    ("vulkan", || Job::new().mpiexec(2, "vulkan bytes").has(2, "over MPI passed").succeeds(true)),
    ("a_quarter_of_a_mesh_takes_a_quarter_of_the_memory", || {
        Job::new().with("MESH_SIDE", 100).mpiexec(4, "cpu memory").has(4, "passed memory").succeeds(true);
    }),
    ("a_rank_leaves", || Job::new().mpiexec(3, "cpu leaves").has(3, "passed leaves").succeeds(true)),
    ("a_rank_exits", || Job::new().mpiexec(3, "cpu exits").has(2, "passed exits").succeeds(true)),
    ("a_rank_stalls", || {
        Job::new()
            .mpiexec(2, "cpu stalls")
            .has(1, "rank 1 did not answer within the timeout of 500ms")
            .has(1, "passed")
            .succeeds(false);
    }),
    ("a_rank_dies", || Job::new().mpiexec(3, "cpu dies").has(2, "died").has(2, "passed dies").succeeds(false)),
    ("nccl_takes_its_ids_through_mpi", || {
        Job::new().mpiexec(2, "mock edges").has(2, "over NCCL passed").succeeds(true)
    }),
    ("a_missing_mpi_is_named", || {
        let printed = Job::new().with("GPU_MPI_LIBRARY", "./none.so").mpiexec(2, "cpu");
        printed.has(2, "MPI could not be loaded").has(2, "install MPICH").succeeds(false);
    }),
];

const WITHOUT_MPI: &[Test] = &[
    ("no_launcher", || {
        let job = Job::new().with("GPU_MPI_LIBRARY", "./none.so");
        let mut command = job.command(RANKS);
        command.args(["cpu", "edges"]);
        Printed::by(vec![command]).has(1, "rank 0 of 1 over nothing passed").succeeds(true);
    }),
    ("nccl_on_three_ranks", || {
        Job::new().torchrun(3, 3, "mock").has(3 * CASES, "of 3 over NCCL passed").succeeds(true)
    }),
    ("nccl_rank_leaves", || Job::new().torchrun(2, 2, "mock leaves").has(2, "passed leaves").succeeds(true)),
    ("nccl_rank_dies", || {
        Job::new().torchrun(3, 3, "mock dies").has(2, "did not answer").has(2, "passed dies").succeeds(false)
    }),
    ("nccl_rank_dies_in_a_kernel", || {
        Job::new().with("MOCK_NCCL_DIES_IN_SUM", 1).torchrun(2, 2, "mock dies-in-sum").has(1, "passed").succeeds(true);
    }),
    ("nccl_rank_never_joins", || {
        let printed = Job::new().with("GPU_DIST_TIMEOUT", 0.5).torchrun(1, 2, "mock");
        printed.has(1, "a rank that should join did not answer").succeeds(false);
    }),
    ("a_missing_nccl_is_named", || {
        let printed = Job::new().with("GPU_NCCL_LIBRARY", "./none.so").torchrun(2, 2, "mock");
        printed.has(2, "NCCL could not be loaded").has(2, "install NVIDIA's libnccl2").succeeds(false);
    }),
    ("torchrun_needs_cuda", || Job::new().torchrun(1, 2, "cpu").has(1, "use mpiexec or srun").succeeds(false)),
];

fn main() -> ExitCode {
    let trial = |&(name, test): &Test| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    let lacks = |name| env::var_os(MPIEXEC).is_none() || name == "vulkan" && env::var_os("VK_DRIVER_FILES").is_none();
    let over_mpi = OVER_MPI.iter().map(|test| trial(test).with_ignored_flag(lacks(test.0)));
    libtest_mimic::run(&Arguments::from_args(), over_mpi.chain(WITHOUT_MPI.iter().map(trial)).collect()).exit_code()
}
