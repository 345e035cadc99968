//! A stand-in for `libnccl.so.2`, on the host's memory, whose messages are files in `$MOCK_NCCL_FOLDER`.
//!
//! It keeps NCCL's habits: calls return before their work is queued, work runs on a stream while the host goes on, a
//! message that never comes is waited for until an abort, and an abort leaves garbage. It panics, and so ends the
//! process, at any use that NCCL forbids.
#![allow(missing_docs, non_snake_case, clippy::missing_safety_doc, reason = "nccl.h documents these")]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{env, fs, slice, thread};

const SUCCESS: c_int = 0;
const IN_PROGRESS: c_int = 7;
const UINT8: c_int = 1;
const FLOAT32: c_int = 7;
const FLOAT64: c_int = 8;

/// How much work has been queued on it, and how much is done.
type Stream = [AtomicUsize; 2];

#[repr(C)]
pub struct UniqueId([u8; 128]);

#[repr(C)]
pub struct Config {
    size: usize,
    magic: u32,
    version: u32,
    blocking: c_int,
}

pub struct Comm {
    name: String,
    rank: c_int,
    ranks: c_int,
    /// The messages so far, by their sender and receiver, and whether this rank sent them.
    counts: std::sync::Mutex<HashMap<(c_int, c_int, bool), usize>>,
    is_in_progress: AtomicBool,
    is_gone: AtomicBool,
}

impl Comm {
    fn path(&self, from: c_int, to: c_int, is_sent: bool) -> String {
        let mut counts = self.counts.lock().unwrap();
        let count = counts.entry((from, to, is_sent)).or_default();
        *count += 1;
        format!("{}/{}-{from}-{to}-{count}", env::var("MOCK_NCCL_FOLDER").unwrap(), self.name)
    }

    fn send(&self, to: c_int, bytes: &[u8]) {
        let path = self.path(self.rank, to, true);
        fs::write(format!("{path}.part"), bytes).unwrap();
        fs::rename(format!("{path}.part"), path).unwrap();
    }

    fn receive(&self, from: c_int, length: usize) -> Vec<u8> {
        let path = self.path(from, self.rank, false);
        while !self.is_gone.load(SeqCst) {
            if let Ok(bytes) = fs::read(&path) {
                assert_eq!(bytes.len(), length, "a send and its receive differ");
                fs::remove_file(path).unwrap();
                return bytes;
            }
            thread::sleep(Duration::from_micros(100));
        }
        vec![0x55; length]
    }

    fn gather(&self, own: &[u8]) -> Vec<u8> {
        (0..self.ranks).for_each(|to| self.send(to, own));
        (0..self.ranks).flat_map(|from| self.receive(from, own.len())).collect()
    }
}

struct Work {
    comm: &'static Comm,
    stream: &'static Stream,
    /// Sends go first, since all calls of a group make progress together.
    is_send: bool,
    run: Box<dyn FnOnce() + Send>,
}

thread_local! {
    static GROUP: RefCell<Option<Vec<Work>>> = const { RefCell::new(None) };
}

/// `run` gives the bytes to write to `to`, from those at `from`.
fn add(
    (comm, stream): (&'static Comm, &'static Stream),
    (from, length): (*const u8, usize),
    to: *mut u8,
    run: impl FnOnce(&[u8]) -> Vec<u8> + Send + 'static,
) -> c_int {
    assert!(!comm.is_gone.load(SeqCst) && !comm.is_in_progress.load(SeqCst), "the communicator is not ready");
    let (from, to) = (from as usize, to as usize);
    let run = Box::new(move || {
        // SAFETY: NCCL's caller keeps both buffers for work on the stream.
        let result = run(if length == 0 { &[] } else { unsafe { slice::from_raw_parts(from as *const u8, length) } });
        if to != 0 {
            // SAFETY: as above.
            unsafe { (to as *mut u8).copy_from(result.as_ptr(), result.len()) };
        }
    });
    GROUP.with_borrow_mut(|group| group.as_mut().expect("a group").push(Work { comm, stream, is_send: to == 0, run }));
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGetVersion(version: &mut c_int) -> c_int {
    *version = 22_809;
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGetUniqueId(id: &mut UniqueId) -> c_int {
    id.0.fill_with(|| fastrand::alphanumeric() as u8);
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclCommInitRankConfig(
    comm: &mut *const Comm,
    ranks: c_int,
    id: UniqueId,
    rank: c_int,
    config: &Config,
) -> c_int {
    assert_eq!((config.size, config.magic, config.version, config.blocking), (40, 0xcafe_beef, 21_700, 0));
    let (name, is_in_progress) = (String::from_utf8(id.0.into()).unwrap(), true.into());
    let new = &*Box::leak(Box::new(Comm {
        name,
        rank,
        ranks,
        counts: Default::default(),
        is_in_progress,
        is_gone: false.into(),
    }));
    thread::spawn(|| {
        new.gather(&[]);
        new.is_in_progress.store(false, SeqCst);
    });
    *comm = new;
    IN_PROGRESS
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclCommGetAsyncError(comm: &Comm, status: &mut c_int) -> c_int {
    assert!(!comm.is_gone.load(SeqCst), "the communicator was freed");
    *status = if comm.is_in_progress.load(SeqCst) { IN_PROGRESS } else { SUCCESS };
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclCommAbort(comm: &Comm) -> c_int {
    assert!(!comm.is_gone.swap(true, SeqCst), "the communicator was freed");
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclCommDestroy(comm: &Comm) -> c_int {
    // The ranks of one machine must all call it.
    comm.gather(&[]);
    ncclCommAbort(comm)
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGetErrorString(_: c_int) -> *const c_char {
    c"an error".as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGetLastError(_: *const Comm) -> *const c_char {
    c"".as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGroupStart() -> c_int {
    assert!(GROUP.replace(Some(Vec::new())).is_none(), "a group was left open");
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGroupEnd() -> c_int {
    let mut group = GROUP.take().expect("a group");
    group.sort_by_key(|work| !work.is_send);
    let Some(&Work { comm, stream: [queued, done], .. }) = group.first() else { return SUCCESS };
    comm.is_in_progress.store(true, SeqCst);
    thread::spawn(move || {
        let turn = queued.fetch_add(1, SeqCst);
        comm.is_in_progress.store(false, SeqCst);
        while done.load(SeqCst) < turn {
            thread::yield_now();
        }
        group.into_iter().for_each(|work| (work.run)());
        done.fetch_add(1, SeqCst);
    });
    IN_PROGRESS
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclSend(
    from: *const u8,
    count: usize,
    dtype: c_int,
    peer: c_int,
    comm: &'static Comm,
    stream: &'static Stream,
) -> c_int {
    assert_eq!(dtype, UINT8);
    add((comm, stream), (from, count), std::ptr::null_mut(), move |bytes| {
        comm.send(peer, bytes);
        Vec::new()
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclRecv(
    to: *mut u8,
    count: usize,
    dtype: c_int,
    peer: c_int,
    comm: &'static Comm,
    stream: &'static Stream,
) -> c_int {
    assert_eq!(dtype, UINT8);
    add((comm, stream), (to, 0), to, move |_| comm.receive(peer, count))
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclAllGather(
    from: *const u8,
    to: *mut u8,
    count: usize,
    dtype: c_int,
    comm: &'static Comm,
    stream: &'static Stream,
) -> c_int {
    assert_eq!(dtype, UINT8);
    add((comm, stream), (from, count), to, |own| comm.gather(own))
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclAllReduce(
    from: *const u8,
    to: *mut u8,
    count: usize,
    dtype: c_int,
    reduction: c_int,
    comm: &'static Comm,
    stream: &'static Stream,
) -> c_int {
    macro_rules! sum {
        ($ty:ty) => {
            add((comm, stream), (from, count * size_of::<$ty>()), to, move |own| {
                let all = comm.gather(own);
                let total = |at| {
                    all.as_chunks().0.iter().skip(at).step_by(count).map(|&x| <$ty>::from_ne_bytes(x)).sum::<$ty>()
                };
                (0..count).flat_map(|at| total(at).to_ne_bytes()).collect()
            })
        };
    }
    // A rank that dies after it has agreed to a collective.
    if env::var("MOCK_NCCL_DIES_IN_SUM").is_ok_and(|rank| rank == comm.rank.to_string()) {
        std::process::exit(0);
    }
    match (dtype, reduction) {
        (FLOAT32, 0) => sum!(f32),
        (FLOAT64, 0) => sum!(f64),
        other => panic!("no sum of a float: {other:?}"),
    }
}
