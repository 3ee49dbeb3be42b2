//! Runs a program on whichever backend its environment calls for.

mod any;
#[cfg(any(feature = "mpi", feature = "tcp"))]
#[cfg_attr(not(feature = "tcp"), allow(dead_code))]
mod calls;
mod mpi;
#[cfg(feature = "tcp")]
mod process;
mod solo;

use std::panic::Location;

use spmd_core::{BoxError, LaunchError, Options, Result, Transport, World, launch};

pub use any::AnyTransport;

use crate::env::{Env, Place, Settings, invalid, locate, warn_if_crowded};

/// Runs `body` once for each of this process's ranks, on the backend that the environment calls for.
///
/// Started alone, as by `cargo run`, the process runs one rank per core, each on a thread. Started
/// by `spmd run`, `mpirun`, `mpiexec`, `srun` or `torchrun`, it is one rank, and reaches the others
/// through shared memory on its own host and over TCP beyond.
///
/// ```
/// use spmd::op::Sum;
///
/// fn main() -> Result<(), spmd::LaunchError> {
///     spmd::run(|world| {
///         let total = world.all_reduce_scalar(1_u64, Sum)?;
///         assert_eq!(total, world.size() as u64);
///         Ok(())
///     })
/// }
/// ```
///
/// | Variable | Meaning |
/// |---|---|
/// | `SPMD_SIZE` | The number of ranks. Alone: that many threads. |
/// | `SPMD_RANK` | With `SPMD_SIZE` and `SPMD_ADDR`: this process is that rank. |
/// | `SPMD_ADDR` | Rank 0's `host:port`. It overrides what a launcher says. |
/// | `SPMD_SECRET`, `SPMD_SECRET_FILE` | What every connection must prove that it knows. The default is the user's own, in `~/.config/spmd/secret`. |
/// | `SPMD_ALLOW_UNAUTHENTICATED` | `1` uses no secret, so that anyone may join. |
/// | `SPMD_TIMEOUT` | The longest wait with no progress: `90` (seconds), `90s`, `10m` or `off`. |
/// | `SPMD_LIVENESS` | How long a process may give no sign of life, in the same forms. |
/// | `SPMD_WARN_AFTER` | How long a call may make no progress before it warns, in the same forms. |
/// | `SPMD_STRICT` | `on` or `off`, for [`Options::strict`]. |
/// | `SPMD_PROFILE` | `on` or `off`, for [`Options::print_profile`]. |
/// | `SPMD_TRACE` | A `.json` or `.svg` file, for [`Options::trace`]. |
/// | `SPMD_TOPOLOGY` | `auto`, `star` or `mesh`. |
/// | `SPMD_INTERFACE` | An interface or a network, such as `ib0` or `10.1.0.0/16`, for the links between hosts. |
/// | `SPMD_SHM` | `off` keeps the processes of one host to TCP. |
/// | `SPMD_MPI` | `on`, or the path of a library: the ranks talk through MPI, and need no address or secret. |
/// | `SPMD_TLS` | `auto` encrypts every connection but those on loopback, `on` those too, and `off` none. |
///
/// Empty means unset. Letter case and surrounding spaces matter only in the secret, and
/// letter case in the names of files. How the job
/// starts is logged through the `log` crate.
///
/// A process that a launcher started has one world at a time. It may call `run` again when the last
/// call has returned, and then meets the next call of every other rank. Calls from threads that
/// run side by side are refused, so run tests under a launcher with `--test-threads=1`.
///
/// # Errors
///
/// If a rank of this process returns an error or panics, if the ranks cannot meet, or if a variable
/// makes no sense. Also if the environment calls for a backend whose feature is off, except that
/// without `mem` a process that is started alone is a world of one.
#[doc(alias = "MPI_Init", alias = "init_process_group")]
#[track_caller]
pub fn run(
    body: impl Fn(&mut World<AnyTransport>) -> Result<(), BoxError> + Sync,
) -> Result<(), LaunchError> {
    run_with(Options::default(), body)
}

/// Like [`run`], with options. A variable that is set overrides its option.
///
/// ```
/// let options = spmd::Options::default().max_message(1 << 20);
/// spmd::run_with(options, |world| Ok(world.barrier()?))?;
/// # Ok::<(), spmd::LaunchError>(())
/// ```
#[track_caller]
pub fn run_with(
    options: Options,
    body: impl Fn(&mut World<AnyTransport>) -> Result<(), BoxError> + Sync,
) -> Result<(), LaunchError> {
    run_collect(options, body).map(drop)
}

/// Like [`run_with`], and returns the rank and result of each of this process's ranks, in rank
/// order: all of them on threads, and one under a launcher.
///
/// ```
/// let results = spmd::run_collect(spmd::Options::default(), |world| {
///     Ok(world.gather(0, &[world.rank()])?)
/// })?;
/// if let Some((0, Some(parts))) = results.first() {
///     println!("{} ranks have answered", parts.len());
/// }
/// # Ok::<(), spmd::LaunchError>(())
/// ```
#[track_caller]
pub fn run_collect<R: Send>(
    mut options: Options,
    body: impl Fn(&mut World<AnyTransport>) -> Result<R, BoxError> + Sync,
) -> Result<Vec<(usize, R)>, LaunchError> {
    let refused = |error| LaunchError::new(0, error);
    if let Some(transport) =
        mpi::connect_if_chosen(&mut options, Location::caller()).map_err(refused)?
    {
        let rank = transport.rank();
        return Ok((rank..).zip(launch(vec![transport], options, body)?).collect());
    }
    let (place, env) = locate(Env::of_process()).map_err(refused)?;
    let Some(place) = place else {
        let transports = size_alone(&env, &mut options).and_then(threads).map_err(refused)?;
        warn_if_crowded(transports.len(), &env);
        return Ok(launch(transports, options, body)?.into_iter().enumerate().collect());
    };
    let results = run_as_rank(place, env, options, Location::caller(), body)?;
    Ok(results.into_iter().map(|result| (place.rank, result)).collect())
}

/// Returns this process's rank as a world that the caller owns, to be kept in a struct.
///
/// It reads the environment as [`run`] does, with the same launchers, variables and rules, but never
/// starts threads: a process that is started alone is a world of one.
///
/// ```
/// use spmd::{AnyTransport, Options, World, op::Sum};
///
/// struct Solver {
///     world: World<AnyTransport>,
/// }
///
/// let solver = Solver { world: spmd::init(Options::default())? };
/// let ranks = solver.world.all_reduce_scalar(1_u64, Sum)?;
/// assert_eq!(ranks, solver.world.size() as u64);
/// solver.world.close()?;
/// # Ok::<(), spmd::Error>(())
/// ```
///
/// Dropping the world tells the other ranks that this one has left, or during a panic that it has
/// failed. To give them the reason for any other failure, call [`World::abort`]. To learn of a
/// failure that shows only at the end, call [`World::close`].
///
/// # Errors
///
/// If the ranks cannot meet, or if a variable makes no sense. Also if `SPMD_SIZE` is above 1 in a
/// process that was started alone, and if a rank's earlier world is still open.
#[doc(alias = "MPI_Init", alias = "init_process_group")]
#[track_caller]
pub fn init(mut options: Options) -> Result<World<AnyTransport>> {
    if let Some(transport) = mpi::connect_if_chosen(&mut options, Location::caller())? {
        return World::new(transport, options);
    }
    let (place, env) = locate(Env::of_process())?;
    if let Some(place) = place {
        return init_as_rank(place, env, options, Location::caller());
    }
    if let Some(size @ 2..) = size_alone(&env, &mut options)? {
        return Err(invalid(format_args!(
            "SPMD_SIZE asks for {size} threads, but spmd::init makes a process one rank; start \
             the program with `spmd run -n {size}`, or unset SPMD_SIZE"
        )));
    }
    log::info!("running as a world of one");
    World::new(AnyTransport::solo(), options)
}

/// Waits for new processes to take the places of the ranks that are gone, and then makes `world`
/// whole again, with its old ranks and size. Every rank that remains calls it, after a call has
/// failed with [`Lost`](crate::ErrorKind::Lost), [`Failed`](crate::ErrorKind::Failed) or
/// [`Left`](crate::ErrorKind::Left).
///
/// A new process just calls [`run`] or [`init`]. `spmd run --respawn N` starts one, and so may
/// Kubernetes or a script. Any rank may be replaced, also several, and also during this call.
///
/// ```
/// use spmd::ErrorKind::{Failed, Lost};
///
/// # fn solve(world: &spmd::World<spmd::AnyTransport>) -> spmd::Result<()> { world.barrier() }
/// spmd::run(|world| loop {
///     match solve(world) {
///         Err(error) if matches!(error.kind(), Lost | Failed) => spmd::rejoin(world)?,
///         result => return Ok(result?),
///     }
/// })?;
/// # Ok::<(), spmd::LaunchError>(())
/// ```
///
/// Messages that were under way, requests, groups and the rank's other handles are void. Survivors
/// and new processes must then make the same calls, so `solve` begins by agreeing on where to go on.
/// Only the environment can make a new world, so this call takes no other transport. `solve` may be
/// generic.
///
/// # Errors
///
/// [`Timeout`](crate::ErrorKind::Timeout) names a rank that has not come in time. A process that the
/// others have given up gets `Lost` or [`Rejected`](crate::ErrorKind::Rejected), and should exit.
/// The world stays failed after these.
///
/// It is [`InvalidArgument`](crate::ErrorKind::InvalidArgument), and changes nothing, on a sound
/// world, after another kind of failure, on any handle but the first, and where the ranks are not
/// processes that meet over TCP. So it is in a process that has finished an earlier world, since a
/// new process would start with that one.
#[doc(alias = "respawn")]
#[track_caller]
#[cfg_attr(not(feature = "tcp"), allow(unused_variables))]
pub fn rejoin(world: &mut World<AnyTransport>) -> Result<()> {
    #[cfg(feature = "tcp")]
    if let Some(seat) = process::Seat::current() {
        return seat.rejoin(world);
    }
    Err(invalid(format_args!(
        "rejoin at {}: only a rank that is a process of its own can be replaced; start the program \
         with `spmd run --respawn N`",
        Location::caller()
    )))
}

type Site = &'static Location<'static>;

#[cfg(feature = "tcp")]
#[track_caller]
fn run_as_rank<R: Send>(
    place: Place,
    env: Env,
    mut options: Options,
    site: Site,
    body: impl Fn(&mut World<AnyTransport>) -> Result<R, BoxError> + Sync,
) -> Result<Vec<R>, LaunchError> {
    let rank = process::Rank::new(place, env);
    let (transport, seat) =
        rank.join(&mut options, site).map_err(|error| LaunchError::new(place.rank, error))?;
    // The seat must be given up when the world ends, even if the body has ended it early.
    let held = std::sync::Arc::downgrade(&seat);
    let has_started = std::sync::OnceLock::new();
    let watched = |world: &mut World<AnyTransport>| {
        let _ = has_started.set(());
        held.upgrade().expect("the world holds its seat").watch(world);
        body(world)
    };
    launch(vec![AnyTransport::process(transport, seat)], options, watched)
        .map_err(|error| if has_started.get().is_some() { error } else { rank.unstarted(error) })
        .inspect_err(|error| rank.blame(error))
}

#[cfg(feature = "tcp")]
fn init_as_rank(
    place: Place,
    env: Env,
    mut options: Options,
    site: Site,
) -> Result<World<AnyTransport>> {
    let rank = process::Rank::new(place, env);
    let (transport, seat) = rank.join(&mut options, site)?;
    let world = World::new(AnyTransport::process(transport, seat.clone()), options)
        .inspect_err(|error| rank.failed(error))?;
    seat.watch(&world);
    Ok(world)
}

#[cfg(not(feature = "tcp"))]
fn run_as_rank<R>(
    place: Place,
    _: Env,
    _: Options,
    _: Site,
    _: impl Fn(&mut World<AnyTransport>) -> Result<R, BoxError>,
) -> Result<Vec<R>, LaunchError> {
    Err(LaunchError::new(place.rank, needs_tcp(place)))
}

#[cfg(not(feature = "tcp"))]
fn init_as_rank(place: Place, _: Env, _: Options, _: Site) -> Result<World<AnyTransport>> {
    Err(needs_tcp(place))
}

#[cfg(not(feature = "tcp"))]
fn needs_tcp(Place { launcher, rank, size, .. }: Place) -> spmd_core::Error {
    invalid(format_args!(
        "this process is rank {rank} of {size}, according to {launcher}, but it was built without \
         spmd's feature \"tcp\"; turn that on, or start the program alone{}",
        if cfg!(feature = "mpi") { ", or set SPMD_MPI=on" } else { "" }
    ))
}

/// Reads the settings of a process that runs alone into `options`, and returns `SPMD_SIZE`.
fn size_alone(env: &Env, options: &mut Options) -> Result<Option<usize>> {
    let settings = Settings::read(env)?;
    settings.apply(options)?;
    Ok(settings.size)
}

#[cfg(feature = "mem")]
fn threads(size: Option<usize>) -> Result<Vec<AnyTransport>> {
    let size = size.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    log::info!("running {size} ranks on threads");
    Ok(spmd_mem::connect(size)?.into_iter().map(AnyTransport::mem).collect())
}

#[cfg(not(feature = "mem"))]
fn threads(size: Option<usize>) -> Result<Vec<AnyTransport>> {
    if let Some(size @ 2..) = size {
        return Err(invalid(format_args!(
            "SPMD_SIZE asks for {size} threads, but this program was built without spmd's feature \
             \"mem\"; turn that on, or unset SPMD_SIZE"
        )));
    }
    log::info!("running as a world of one");
    Ok(vec![AnyTransport::solo()])
}
