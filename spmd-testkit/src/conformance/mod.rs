//! The conformance suite: what a transport must do on its own, and what a world over it must do.
//!
//! A case is a plain function of a `Rig`, and `list` names them all. Cases see every transport as
//! a `Box<dyn Transport>`, as the engine does, so they are compiled once and not in each user's test.
//!
//! A case must suit a transport that moves frames only while it is polled, and one that runs a
//! single rank at a time on a clock of its own. So ranks wait only inside `poll`, and tell the time
//! only by `Transport::now`.

/// Ends the case with this text unless the condition holds. A panic would print.
macro_rules! ensure {
    ($condition:expr, $($text:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($text)+).into());
        }
    };
}

mod bare;
mod board;
mod courier;
mod data;
mod end;
mod failures;
mod groups;
mod hosts;
mod limits;
mod list;
mod messages;
mod movement;
mod queues;
mod rank;
mod reductions;
mod requests;
mod rig;
#[cfg(feature = "serde")]
mod values;
mod watched;

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use board::Board;
use courier::Courier;
use list::{CASES, Case};
use rig::{Ranks, Rig};
use spmd_core::{BoxError, Transport};

/// How long a case bears with a transport that shows no progress. A busy machine stays far below it.
const PATIENCE: Duration = Duration::from_secs(6);
/// The same once a clause is broken, when waiting can no longer change the verdict.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);

/// The clauses that a transport broke, each with what was seen. `Debug` reads the same as `Display`.
#[derive(Clone)]
pub struct Report {
    breaches: Vec<String>,
    not_run: usize,
    /// The cases for which the job was too small: in every run, and in some.
    left_out: Vec<&'static str>,
    shortened: Vec<&'static str>,
}

/// Makes one `#[test]` of each case of [`check`], in the module where it stands.
///
/// ```
/// mod over_channels {
///     spmd_testkit::conformance!(|size| spmd_mem::connect(size).unwrap());
/// }
/// ```
#[macro_export]
macro_rules! conformance {
    ($make:expr $(,)?) => {
        $crate::__cases! { [$crate::__tests] $make }
    };
}

/// Holds a transport to its contract, first frame by frame and then under a world, at 1, 2, 3, 5
/// and 8 ranks. It takes a few seconds. The case about values needs this crate's feature `serde`.
///
/// `make` returns that many connected transports, in rank order. It is called many times, always on
/// this thread. Each transport then gets a thread of its own, which a watchdog leaves behind if the
/// transport never returns.
///
/// If single frames already go wrong, the cases that need a world are not run, and the report says so.
///
/// ```no_run
/// spmd_testkit::check(|size| spmd_mem::connect(size).unwrap())?;
/// # Ok::<(), spmd_testkit::Report>(())
/// ```
pub fn check<T: Transport>(make: impl Fn(usize) -> Vec<T>) -> Result<(), Report> {
    Report::of(Ranks::Here(&boxed(&make)), &Arc::default()).into_result()
}

/// The cases of [`check`], for a transport that has one rank in each process. Every process of a job
/// calls it, and all get the same verdict.
///
/// `make` connects the processes anew, and returns this one's transport. It is called a few hundred
/// times, always on this thread, and by all processes in step. The first transport stays open
/// throughout, for the processes to tell each other how far they are.
///
/// A case runs on as many of the job's first ranks as it needs. What needs more than the job has is
/// left out, and rank 0 says which cases those are on standard error. With 3 ranks every case runs,
/// and with 8 every size.
///
/// ```no_run
/// # fn connect_this_process() -> spmd_mem::Mem { unimplemented!() }
/// spmd_testkit::check_rank(connect_this_process)?;
/// # Ok::<(), spmd_testkit::Report>(())
/// ```
pub fn check_rank<T: Transport>(make: impl Fn() -> T) -> Result<(), Report> {
    check_apart(&|| Box::new(make()))
}

/// Not part of the API: the body of each test of [`conformance!`].
#[doc(hidden)]
#[track_caller]
pub fn __test<T: Transport>(name: &str, make: impl Fn(usize) -> Vec<T>) {
    let case = CASES.iter().find(|case| case.name == name).expect("both come from one list");
    if let Err(breach) = run(case, &Rig::new(Ranks::Here(&boxed(&make)), Arc::default(), PATIENCE))
    {
        panic!("{breach}");
    }
}

impl Report {
    fn new(breaches: Vec<String>, not_run: usize) -> Self {
        Self { breaches, not_run, left_out: Vec::new(), shortened: Vec::new() }
    }

    fn of(ranks: Ranks<'_>, board: &Arc<Board>) -> Self {
        let mut report = Self::new(Vec::new(), 0);
        for layer in CASES.chunk_by(|a, b| a.is_bare() == b.is_bare()) {
            let has_foundation = report.breaches.is_empty();
            for case in layer {
                let is_sound = report.breaches.is_empty();
                if !has_foundation || !is_sound && board.trouble().is_some() {
                    report.not_run += 1;
                    continue;
                }
                let rig = Rig::new(
                    ranks,
                    board.clone(),
                    if is_sound { PATIENCE } else { SHORT_PATIENCE },
                );
                report.breaches.extend(run(case, &rig).err());
                match rig.left_out() {
                    Some(true) => report.left_out.push(case.name),
                    Some(false) => report.shortened.push(case.name),
                    None => {}
                }
            }
        }
        report
    }

    fn into_result(self) -> Result<(), Self> {
        if self.breaches.is_empty() { Ok(()) } else { Err(self) }
    }

    /// A line for each kind of omission that the job's size has caused.
    fn omissions(&self) -> impl Iterator<Item = String> {
        let lists = [("these cases", &self.left_out), ("the larger sizes of", &self.shortened)];
        let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
        lists.map(|(what, names)| {
            format!("for lack of ranks, left out {what}: {}", names.join(", "))
        })
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the transport broke {} of {} clauses:", self.breaches.len(), CASES.len())?;
        self.breaches.iter().try_for_each(|breach| write!(f, "\n{breach}"))?;
        if self.not_run > 0 {
            write!(f, "\n{} cases that build on these were not run", self.not_run)?;
        }
        self.omissions().try_for_each(|line| write!(f, "\n{line}"))
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Report {}

type Outcome<R = ()> = Result<R, BoxError>;

fn boxed<T: Transport>(
    make: &impl Fn(usize) -> Vec<T>,
) -> impl Fn(usize) -> Vec<Box<dyn Transport>> {
    |size| make(size).into_iter().map(|end| Box::new(end) as _).collect()
}

fn check_apart(make: &dyn Fn() -> Box<dyn Transport>) -> Result<(), Report> {
    let board = Arc::new(Board::with_copies());
    let started = rig::caught(|| {
        let transport = make();
        let (rank, size) = (transport.rank(), transport.size());
        ensure!(rank < size, "returned rank {rank} of {size}");
        Ok((rank, size, Courier::start(transport, board.clone())?))
    });
    let (rank, job_size, _courier) =
        started.map_err(|why| Report::new(vec![format!("make {why}")], CASES.len()))?;
    let ranks = Ranks::Apart { make, rank, job_size };
    let report = Report::of(ranks, &board);
    // No courier may leave before all have the last verdict. The first to leave may cut this short.
    let _ = Rig::new(ranks, board, SHORT_PATIENCE).meet();
    if rank == 0 && report.breaches.is_empty() {
        report.omissions().for_each(|line| eprintln!("check_rank: {line}"));
    }
    report.into_result()
}

fn run(case: &Case, rig: &Rig<'_>) -> Result<(), String> {
    (case.run)(rig).map_err(|seen| {
        let seen = seen.to_string().replace('\n', "\n    ");
        format!("{}: {}\n    {seen}", case.name, case.clause)
    })
}
