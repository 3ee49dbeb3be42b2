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
use std::time::Duration;

use list::{CASES, Case};
use rig::Rig;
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
/// transport never returns; that is why `T` cannot borrow.
///
/// If single frames already go wrong, the cases that need a world are not run, and the report says so.
///
/// ```no_run
/// spmd_testkit::check(|size| spmd_mem::connect(size).unwrap())?;
/// # Ok::<(), spmd_testkit::Report>(())
/// ```
pub fn check<T: Transport + 'static>(make: impl Fn(usize) -> Vec<T>) -> Result<(), Report> {
    let mut report = Report { breaches: Vec::new(), not_run: 0 };
    for layer in CASES.chunk_by(|a, b| a.is_bare() == b.is_bare()) {
        if !report.breaches.is_empty() {
            report.not_run += layer.len();
            continue;
        }
        for case in layer {
            let patience = if report.breaches.is_empty() { PATIENCE } else { SHORT_PATIENCE };
            report.breaches.extend(run(case, &make, patience).err());
        }
    }
    if report.breaches.is_empty() { Ok(()) } else { Err(report) }
}

/// Not part of the API: the body of each test of [`conformance!`].
#[doc(hidden)]
#[track_caller]
pub fn __test<T: Transport + 'static>(name: &str, make: impl Fn(usize) -> Vec<T>) {
    let case = CASES.iter().find(|case| case.name == name).expect("both come from one list");
    if let Err(breach) = run(case, &make, PATIENCE) {
        panic!("{breach}");
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the transport broke {} of {} clauses:", self.breaches.len(), CASES.len())?;
        self.breaches.iter().try_for_each(|breach| write!(f, "\n{breach}"))?;
        if self.not_run > 0 {
            write!(f, "\n{} cases that build on these were not run", self.not_run)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Report {}

type Outcome<R = ()> = Result<R, BoxError>;

fn run<T: Transport + 'static>(
    case: &Case,
    make: &impl Fn(usize) -> Vec<T>,
    patience: Duration,
) -> Result<(), String> {
    let boxed = |size| make(size).into_iter().map(|end| Box::new(end) as _).collect();
    (case.run)(&Rig::new(&boxed, patience)).map_err(|seen| {
        let seen = seen.to_string().replace('\n', "\n    ");
        format!("{}: {}\n    {seen}", case.name, case.clause)
    })
}
