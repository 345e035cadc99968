//! The few requests that it takes to pass bytes through the store of keys and values that `torchrun` serves its ranks.

use std::env;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use gpu_core::Result;

use crate::launcher::Place;
use crate::library::unavailable;
use crate::waiting::no_answer;

// PyTorch's `TCPStore` has had these since 2.2.
const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const WAIT: u8 = 6;
const DELETE_KEY: u8 = 8;
const MAGIC: u32 = 0x3C85_F7CE;

/// Overwrites every rank's bytes with rank 0's, which are as many.
pub(super) fn broadcast(place: Place, mut bytes: Vec<u8>, timeout: Duration) -> Result<Vec<u8>> {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let variable = |name| env::var(name).unwrap_or_default();
    if variable("TORCHELASTIC_USE_AGENT_STORE") != "True" {
        return Err(unavailable("the launcher serves no store, as torchrun does since PyTorch 2.4".into()));
    }
    let (host, port) = (variable("MASTER_ADDR"), variable("MASTER_PORT"));
    let (restarts, call) = (variable("TORCHELASTIC_RESTART_COUNT"), CALLS.fetch_add(1, Relaxed));
    let key = |rank: usize| counted(format!("/gpu-dist/{restarts}/{call}/{rank}").as_bytes());
    let mut talk = || {
        let mut store = connect(&host, port.parse().map_err(io::Error::other)?, timeout)?;
        if place.rank == 0 {
            let set = |rank| store.write_all(&[&[SET][..], &key(rank), &counted(&bytes)].concat());
            return (1..place.ranks).try_for_each(set);
        }
        let key = key(place.rank);
        store.write_all(&[&[WAIT][..], &1u64.to_ne_bytes(), &key].concat())?;
        store.read_exact(&mut [0])?;
        // The store outlives its ranks, and the next ones must not find this.
        store.write_all(&[&[GET][..], &key, &[DELETE_KEY], &key].concat())?;
        let mut length = [0; 8];
        store.read_exact(&mut length)?;
        if u64::from_ne_bytes(length) != bytes.len() as u64 {
            return Err(io::Error::other("its answer has the wrong length"));
        }
        store.read_exact(&mut bytes)?;
        store.read_exact(&mut [0; 8])
    };
    talk().map(|()| bytes).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => no_answer("rank 0", timeout),
        _ => unavailable(format!("torchrun's store at {host}:{port} failed: {error}")),
    })
}

fn connect(host: &str, port: u16, timeout: Duration) -> io::Result<TcpStream> {
    let mut connected = Err(io::Error::other("the name has no address"));
    for address in (host, port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let mut store = connected?;
    store.set_read_timeout(Some(timeout))?;
    store.set_write_timeout(Some(timeout))?;
    store.write_all(&[&[VALIDATE][..], &MAGIC.to_ne_bytes()].concat())?;
    Ok(store)
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_ne_bytes(), bytes].concat()
}
