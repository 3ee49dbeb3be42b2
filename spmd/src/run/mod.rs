//! Runs a program on whichever backend its environment calls for.

mod any;
#[cfg(feature = "tcp")]
mod process;
mod solo;

use spmd_core::{BoxError, LaunchError, Options, Result, World, launch};

pub use any::AnyTransport;

use crate::env::{Env, Place, Settings};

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
/// | `SPMD_SECRET`, `SPMD_SECRET_FILE` | What every connection must prove that it knows. Ranks on several hosts need one. |
/// | `SPMD_ALLOW_UNAUTHENTICATED` | `1` lets ranks on several hosts do without a secret. |
/// | `SPMD_TIMEOUT` | The longest wait with no progress: `90` (seconds), `90s`, `10m` or `off`. |
/// | `SPMD_LIVENESS` | How long a process may give no sign of life, in the same forms. |
/// | `SPMD_TOPOLOGY` | `auto`, `star` or `mesh`. |
/// | `SPMD_SHM` | `off` keeps the processes of one host to TCP. |
///
/// Empty means unset. Letter case and surrounding spaces matter only in the secret. How the job
/// starts is logged through the `log` crate.
///
/// # Errors
///
/// If a rank of this process returns an error or panics, if the ranks cannot meet, or if a variable
/// makes no sense. Also if the environment calls for a backend whose feature is off, except that
/// without `mem` a process that is started alone is a world of one.
#[doc(alias = "MPI_Init", alias = "init_process_group")]
pub fn run(
    body: impl Fn(&mut World<AnyTransport>) -> Result<(), BoxError> + Sync,
) -> Result<(), LaunchError> {
    run_with(Options::default(), body)
}

/// Like [`run`], with options. `SPMD_TIMEOUT` overrides their timeout.
///
/// ```
/// let options = spmd::Options::default().max_message(1 << 20);
/// spmd::run_with(options, |world| Ok(world.barrier()?))?;
/// # Ok::<(), spmd::LaunchError>(())
/// ```
pub fn run_with(
    mut options: Options,
    body: impl Fn(&mut World<AnyTransport>) -> Result<(), BoxError> + Sync,
) -> Result<(), LaunchError> {
    let env = Env::of_process();
    let place = Place::read(&env).map_err(|error| LaunchError::new(0, error))?;
    let rank = place.as_ref().map_or(0, |place| place.rank);
    let refused = |error| LaunchError::new(rank, error);
    let settings = Settings::read(&env).map_err(refused)?;
    if let Some(timeout) = settings.timeout {
        options = options.timeout(timeout);
    }
    options.validate().map_err(refused)?;

    let size = match place {
        None => settings.size,
        #[cfg(feature = "tcp")]
        Some(place) => match process::Rank::claim(place, &env) {
            Some(rank) => return rank.run(&env, &settings, options, &body),
            // What came with an inherited `SPMD_RANK` is the size of the parent's job.
            None => settings.size.filter(|_| env.text("SPMD_RANK").is_none()),
        },
        #[cfg(not(feature = "tcp"))]
        Some(Place { launcher, rank, size }) => {
            return Err(refused(crate::env::invalid(format_args!(
                "this process is rank {rank} of {size}, according to {launcher}, but it was built \
                 without spmd's feature \"tcp\"; turn that on, or start the program alone"
            ))));
        }
    };
    launch(threads(size).map_err(refused)?, options, body).map(drop)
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
        return Err(crate::env::invalid(format_args!(
            "SPMD_SIZE asks for {size} threads, but this program was built without spmd's feature \
             \"mem\"; turn that on, or unset SPMD_SIZE"
        )));
    }
    log::info!("running as a world of one");
    Ok(vec![AnyTransport::solo()])
}
