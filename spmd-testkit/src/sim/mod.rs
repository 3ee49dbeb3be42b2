//! Runs a program on a simulated network, with a virtual clock.
//!
//! Ranks are threads, but `schedule` lets only one run at a time, and they change turns only inside
//! `transport`. `network` decides when each frame arrives. Both draw from the seed alone.

mod network;
mod schedule;
#[cfg(test)]
mod tests;
mod transport;
mod windows;

use std::sync::Arc;
use std::time::Duration;

use spmd_core::{BoxError, Error, ErrorKind, LaunchError, Options, World};

use schedule::Scheduler;
pub use transport::Sim;
use windows::Windows;

/// Every rank is a thread, and every turn looks at every rank.
const MAX_RANKS: usize = 4096;

/// Runs `body` on `size` ranks, with the order of ranks and of deliveries drawn from `seed`, and
/// returns the results in rank order. The same seed gives the same run, and an error's text names
/// it. [`Simulation`] has the details, and adds faults.
///
/// ```
/// for seed in 0..20 {
///     let sums = spmd_testkit::simulate(seed, 3, |world| {
///         Ok(world.all_reduce_scalar(world.rank(), spmd_core::op::Sum)?)
///     });
///     assert_eq!(sums.unwrap(), [3, 3, 3]);
/// }
/// ```
pub fn simulate<R: Send>(
    seed: u64,
    size: usize,
    body: impl Fn(&mut World<Sim>) -> Result<R, BoxError> + Sync,
) -> Result<Vec<R>, LaunchError> {
    Simulation::new(seed, size).run(body)
}

/// A simulated run, with options and faults.
///
/// All times are on a virtual clock that starts at zero, so a ten-minute timeout passes in
/// milliseconds. A frame takes between a microsecond and a few milliseconds. A rank's own work,
/// [`std::thread::sleep`] included, takes no time at all.
///
/// One rank runs at a time, and they change turns inside their calls on the world. A rank that
/// makes no call for 10 s of real time, perhaps because it waits for another through a lock or a
/// channel, is left to run beside the others. Only then can two runs of one seed differ. A body
/// that neither calls nor returns cannot be stopped.
///
/// ```
/// use std::time::Duration;
///
/// let error = spmd_testkit::Simulation::new(7, 4)
///     .freeze(2, Duration::from_millis(5))
///     .run::<()>(|world| loop {
///         world.barrier()?;
///     })
///     .unwrap_err();
/// assert_eq!(error.culprit(), Some(2));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Simulation {
    seed: u64,
    size: usize,
    options: Options,
    faults: Vec<(Duration, Fault)>,
    liveness: Duration,
    max_time: Duration,
    max_turns: u64,
    /// The slowest network that a seed may draw.
    latency: Duration,
    /// The real time for which a rank may keep its turn.
    grace: Duration,
    /// Each rank's host, or empty where they are not known.
    hosts: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(usize),
    Freeze(usize),
    Stall(usize, Duration),
    Cut(usize, usize),
}

impl Simulation {
    /// A run of `size` ranks, with default options and no faults.
    pub fn new(seed: u64, size: usize) -> Self {
        Self {
            seed,
            size,
            options: Options::default(),
            faults: Vec::new(),
            liveness: Duration::from_secs(60),
            max_time: Duration::from_secs(2 * 3600),
            max_turns: 10_000_000,
            latency: Duration::from_micros(500),
            grace: Duration::from_secs(10),
            hosts: Vec::new(),
        }
    }

    /// Every rank's options. As among threads, there is no timeout unless they set one.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// How long a frozen rank or a cut link goes unnoticed. The default is 60 s, as on TCP.
    pub fn liveness(mut self, liveness: Duration) -> Self {
        self.liveness = liveness;
        self
    }

    /// Kills a rank at that time, unless it has finished. Some of its last frames may be lost, and
    /// the others find it [`Lost`](ErrorKind::Lost) at once. Its own calls fail, so that it ends.
    pub fn kill(self, rank: usize, at: Duration) -> Self {
        self.fault(at, Fault::Kill(rank))
    }

    /// Stops a rank for good at that time, unless it has finished. It is
    /// [`Lost`](ErrorKind::Lost) after the [liveness](Self::liveness).
    pub fn freeze(self, rank: usize, at: Duration) -> Self {
        self.fault(at, Fault::Freeze(rank))
    }

    /// Holds a rank up for `length` from that time, as a long computation would. It stays alive, so
    /// the others wait for it until their timeout.
    pub fn stall(self, rank: usize, at: Duration, length: Duration) -> Self {
        self.fault(at, Fault::Stall(rank, length))
    }

    /// From that time, the link between two ranks drops everything, both ways. After the
    /// [liveness](Self::liveness), each finds the other [`Lost`](ErrorKind::Lost).
    pub fn cut(self, a: usize, b: usize, at: Duration) -> Self {
        self.fault(at, Fault::Cut(a, b))
    }

    /// When a program that is still running gets [`Timeout`](ErrorKind::Timeout) on every rank. The
    /// default is two hours.
    pub fn max_time(mut self, time: Duration) -> Self {
        self.max_time = time;
        self
    }

    /// The same for a program that is busy for ever, counted in the turns that ranks take. A
    /// message takes about two. The default is ten million.
    pub fn max_turns(mut self, turns: u64) -> Self {
        self.max_turns = turns;
        self
    }

    /// Runs `body` on every rank, and returns the results in rank order.
    pub fn run<R: Send>(
        &self,
        body: impl Fn(&mut World<Sim>) -> Result<R, BoxError> + Sync,
    ) -> Result<Vec<R>, LaunchError> {
        self.validate().map_err(|error| LaunchError::new(0, error))?;
        let (scheduler, transports) = self.connect();
        let result = spmd_core::launch(transports, self.options.clone(), |world| {
            scheduler.begin(world.rank());
            body(world)
        });
        result.map_err(|error| error.with_note(self.how_to_repeat(&scheduler)))
    }

    fn fault(mut self, at: Duration, fault: Fault) -> Self {
        self.faults.push((at, fault));
        self
    }

    fn validate(&self) -> Result<(), Error> {
        let size = self.size;
        let is_possible = |fault: Fault| match fault {
            Fault::Kill(rank) | Fault::Freeze(rank) | Fault::Stall(rank, _) => rank < size,
            Fault::Cut(a, b) => a != b && a.max(b) < size,
        };
        let problem = if !(1..=MAX_RANKS).contains(&size) {
            format!("a simulation has 1 to {MAX_RANKS} ranks, not {size}")
        } else if let Some((_, fault)) = self.faults.iter().find(|(_, fault)| !is_possible(*fault))
        {
            format!("the fault {fault:?} fits no rank or link of a world of {size}")
        } else if self.liveness.is_zero() || self.max_time.is_zero() || self.max_turns == 0 {
            "liveness, max_time and max_turns must be above zero".into()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidArgument, problem))
    }

    fn connect(&self) -> (Arc<Scheduler>, Vec<Sim>) {
        let scheduler = Arc::new(Scheduler::new(self));
        let windows = Arc::new(Windows::new(self));
        let transport = |rank| Sim::new(scheduler.clone(), windows.clone(), rank);
        let transports = (0..self.size).map(transport).collect();
        (scheduler, transports)
    }

    fn how_to_repeat(&self, scheduler: &Scheduler) -> String {
        let Self { seed, size, grace, .. } = self;
        let advice = match scheduler.first_overdue() {
            None => "the same seed, size and settings repeat this run".into(),
            Some(rank) => format!("rank {rank} made no call for {grace:?}, so it may not repeat"),
        };
        format!("simulated with seed {seed} on {size} ranks; {advice}")
    }
}
