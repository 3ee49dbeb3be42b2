//! Worlds on threads, watchdogs and assertions, for all the tests.

#[cfg(target_os = "linux")]
pub(crate) mod job;
pub(crate) mod mock;
#[cfg(target_os = "linux")]
pub(crate) mod network;
pub(crate) mod proxy;

use std::fmt::Debug;
use std::net::{SocketAddr, ToSocketAddrs};
use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use spmd_core::op::Sum;
use spmd_core::{Error, ErrorKind, Options, Result};
use spmd_tcp::{Config, Listener, Tcp, Topology};

pub(crate) use Setup::{Plain, Shared, Tls};

pub(crate) type World = spmd_core::World<Tcp>;

/// How the ranks of a world are linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setup {
    Plain(Topology),
    Tls(Topology),
    /// Ranks of one host share memory, and others use plain TCP.
    Shared,
}

pub(crate) const TOPOLOGIES: [Topology; 2] = [Topology::Star, Topology::Mesh];
pub(crate) const OVER_TCP: [Setup; 4] =
    [Plain(Topology::Star), Plain(Topology::Mesh), Tls(Topology::Star), Tls(Topology::Mesh)];
pub(crate) const SETUPS: [Setup; 5] = [OVER_TCP[0], OVER_TCP[1], OVER_TCP[2], OVER_TCP[3], Shared];
pub(crate) const SECRET: &str = "correct horse battery staple";
pub(crate) const MIB: usize = 1 << 20;
pub(crate) const SECOND: Duration = Duration::from_secs(1);
/// Far more than any test needs on a busy machine, and far less than the default timeout.
pub(crate) const WATCHDOG: Duration = Duration::from_secs(100);

impl From<Topology> for Setup {
    fn from(topology: Topology) -> Self {
        Plain(topology)
    }
}

/// Fails a test that hangs.
pub(crate) fn watched(test: impl FnOnce() + Send + 'static) {
    let (alive, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _alive = alive;
        test();
    });
    assert_ne!(ended.recv_timeout(WATCHDOG), Err(RecvTimeoutError::Timeout), "the test hangs");
    finish(thread);
}

pub(crate) fn finish<R>(thread: JoinHandle<R>) -> R {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// A thread for each case, named after it so that a panic says which one failed.
pub(crate) fn side_by_side<C: Debug + Send, R: Send>(
    cases: impl IntoIterator<Item = C>,
    test: impl Fn(C) -> R + Sync,
) -> Vec<R> {
    let (test, parent) = (&test, thread::current().name().unwrap_or_default().to_owned());
    thread::scope(|scope| {
        let start = |case| {
            let builder = thread::Builder::new().name(format!("{parent} {case:?}"));
            builder.spawn_scoped(scope, move || test(case)).unwrap()
        };
        let threads: Vec<_> = cases.into_iter().map(start).collect();
        threads.into_iter().map(|t| t.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}

/// Every case under every topology.
pub(crate) fn crossed<C: Clone>(cases: impl IntoIterator<Item = C>) -> Vec<(Topology, C)> {
    under(TOPOLOGIES, cases)
}

/// Every case under each of these setups.
pub(crate) fn under<S: Copy, C: Clone, const N: usize>(
    setups: [S; N],
    cases: impl IntoIterator<Item = C>,
) -> Vec<(S, C)> {
    cases.into_iter().flat_map(|case| setups.map(|setup| (setup, case.clone()))).collect()
}

/// Runs a test under each topology at once, with a watchdog.
pub(crate) fn each_topology(test: impl Fn(Config) + Send + Sync + 'static) {
    each(TOPOLOGIES.map(Plain), test);
}

pub(crate) fn each<const N: usize>(
    setups: [Setup; N],
    test: impl Fn(Config) + Send + Sync + 'static,
) {
    watched(move || drop(side_by_side(setups, |setup| test(config(setup)))));
}

/// The defaults, but without the user's secret file, which a test must leave alone.
pub(crate) fn open() -> Config {
    Config::default().allow_unauthenticated(true)
}

pub(crate) fn config(setup: impl Into<Setup>) -> Config {
    match setup.into() {
        Plain(topology) => open().topology(topology),
        Tls(topology) => config(topology).secret(SECRET).tls(true),
        Shared => open().shared_memory(true),
    }
}

pub(crate) fn with_timeout(timeout: Duration) -> Config {
    open().options(Options::default().timeout(Some(timeout)))
}

/// Starts rank 0 on a free port.
pub(crate) fn host(size: usize, config: &Config) -> (SocketAddr, JoinHandle<Result<World>>) {
    host_on("127.0.0.1:0", size, config)
}

pub(crate) fn host_on(
    addr: &str,
    size: usize,
    config: &Config,
) -> (SocketAddr, JoinHandle<Result<World>>) {
    let (listener, config) = (Listener::bind(addr).unwrap(), config.clone());
    (listener.local_addr(), thread::spawn(move || listener.accept(size, &config)))
}

pub(crate) fn guest(
    addr: impl ToSocketAddrs + Send + 'static,
    config: &Config,
) -> JoinHandle<Result<World>> {
    let config = config.clone();
    thread::spawn(move || spmd_tcp::join(addr, &config))
}

/// The worlds of ranks that were started, in the same order.
pub(crate) fn formed(ranks: impl IntoIterator<Item = JoinHandle<Result<World>>>) -> Vec<World> {
    let ranks = Vec::from_iter(ranks);
    ranks.into_iter().map(|rank| finish(rank).unwrap()).collect()
}

/// A world's ranks, in order.
pub(crate) fn form(size: usize, config: &Config) -> Vec<World> {
    let (addr, first) = host(size, config);
    let others = (1..size).map(|rank| guest(addr, &config.clone().rank(rank)));
    formed([first].into_iter().chain(others))
}

/// The last rank's link to rank 0 goes through the proxy.
pub(crate) fn form_with_proxy(size: usize, config: &Config) -> (Vec<World>, proxy::Proxy) {
    let (addr, first) = host(size, config);
    let proxy = proxy::Proxy::to(addr);
    let via = |rank| if rank + 1 == size { proxy.addr } else { addr };
    let others = (1..size).map(|rank| guest(via(rank), &config.clone().rank(rank)));
    (formed([first].into_iter().chain(others)), proxy)
}

/// Gives each rank a thread, and returns their results in the same order.
pub(crate) fn drive<R: Send>(worlds: Vec<World>, body: impl Fn(World) -> R + Sync) -> Vec<R> {
    side_by_side(worlds, body)
}

/// Sends a message each way between every two ranks, and checks who it came from.
pub(crate) fn exercise(world: &mut World) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let received = world.all_to_all((0..size).map(|peer| [rank, peer]))?;
    assert_eq!(received, Vec::from_iter((0..size).map(|peer| [peer, rank])));
    assert_eq!(world.all_reduce_scalar(rank, Sum)?, size * (size - 1) / 2);
    Ok(())
}

pub(crate) fn assert_works(worlds: Vec<World>) {
    drive(worlds, |mut world| exercise(&mut world).and_then(|()| world.close()).unwrap());
}

/// Bytes in which a piece that is lost, repeated or moved shows.
pub(crate) fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let period = Vec::from_iter((0..4099).map(|i| ((i + seed) % 251) as u8));
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

#[track_caller]
pub(crate) fn assert_error<R>(
    result: Result<R>,
    kind: ErrorKind,
    culprit: Option<usize>,
    words: &[&str],
) -> Error {
    let Err(error) = result else { panic!("it succeeded, instead of giving {kind:?}") };
    assert_eq!((error.kind(), error.culprit()), (kind, culprit), "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is not in: {error}");
    }
    error
}
