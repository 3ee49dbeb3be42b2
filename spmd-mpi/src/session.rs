//! MPI as the whole process has it: who starts and ends it, and which threads may call it.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::Mutex;
use spmd_core::transport::FOREVER;
use spmd_core::{Error, ErrorKind, Result};
use spmd_host::Parent;

use crate::ffi::{self, Comm, Library, Threads};
use crate::launcher::Launcher;
use crate::links::Links;
use crate::pause::wait_for;
use crate::{find, invalid};

/// How long a process that exits with an error waits for the others to exit too. After that it
/// leaves without `MPI_Finalize`, which has the launcher end them.
const GRACE: Duration = Duration::from_secs(2);

/// MPICH 4.0 over UCX hangs in `MPI_Finalize` if one rank begins it while another is still in an
/// earlier call. So each pauses after their last meeting, for much longer than it naps in that.
const PAUSE_BEFORE_END: Duration = Duration::from_millis(50);

static SESSION: OnceLock<Session> = OnceLock::new();
/// Held while a world forms. Ranks would not agree on the order of two that form at once.
static FORMING: Mutex<()> = Mutex::new(());

/// The lock is for the end of MPI, which may come on any thread while a world is open.
pub(crate) type SharedLinks = Arc<Mutex<Links>>;

/// It exists from the first use of an MPI that has been started.
pub(crate) struct Session {
    library: &'static Library,
    process: Parent,
    host: Option<u64>,
    /// The one thread that may call MPI, unless all may.
    only_thread: Option<ThreadId>,
    /// Those that may not have wound down yet.
    links: Mutex<Vec<SharedLinks>>,
    /// The ranks of the job meet here before MPI ends, since `MPI_Finalize` may spin while it waits.
    meeting: Mutex<Option<Comm>>,
    /// That of the latest world, for the waits at the exit.
    timeout: Mutex<Duration>,
    /// Whether a collective of MPI has been given up, after which the ranks are out of step.
    has_given_up: AtomicBool,
}

impl Session {
    /// The transport of a world over the whole job. It starts MPI if nobody has.
    pub(crate) fn connect_job(timeout: Duration) -> Result<(&'static Self, SharedLinks)> {
        let _forming = FORMING.try_lock().ok_or_else(concurrent)?;
        let launcher = Launcher::of_process();
        let library = find::library(&launcher)?;
        if !library.has_started() {
            launcher.check_before_start(&library.version())?;
            log::info!("starting {}", library.version());
            with_watchdog(timeout, not_all_came(timeout), || library.start())?;
            spmd_host::last_at_exit(exiting);
        }
        let (session, job) = (Self::of(library)?, library.world());
        launcher.check_size(job.size()?, &library.version())?;
        if session.meeting.lock().is_none() {
            let meeting = session.duplicate(&job, timeout)?;
            *session.meeting.lock() = Some(meeting);
        }
        Ok((session, session.open_links(&job, timeout)?))
    }

    /// The same over a duplicate of `parent`.
    pub(crate) fn connect(&self, parent: &Comm, timeout: Duration) -> Result<SharedLinks> {
        let _forming = FORMING.try_lock().ok_or_else(concurrent)?;
        self.open_links(parent, timeout)
    }

    /// The session of an MPI that somebody has started.
    pub(crate) fn existing() -> Result<&'static Self> {
        let library = find::loaded_library()?.filter(|library| library.has_started());
        Self::of(library.ok_or_else(|| {
            invalid(
                "MPI has not been started; call MPI_Init first, or have spmd::run start it with \
                 SPMD_MPI=on",
            )
        })?)
    }

    pub(crate) fn library(&self) -> &'static Library {
        self.library
    }

    pub(crate) fn host(&self) -> Option<u64> {
        self.host
    }

    pub(crate) fn allows_all_threads(&self) -> bool {
        self.only_thread.is_none()
    }

    pub(crate) fn is_of_this_process(&self) -> bool {
        !self.process.is_in_child()
    }

    #[inline]
    pub(crate) fn check_thread(&self) -> Result<()> {
        match self.only_thread {
            Some(only) if only != thread::current().id() => Err(wrong_thread()),
            _ => Ok(()),
        }
    }

    pub(crate) fn forget_finished_links(&self) {
        let is_finished = |links: &Links| links.is_over() && !links.has_failed();
        self.links.lock().retain(|links| !links.try_lock().is_some_and(|it| is_finished(&it)));
    }

    /// The session, if this thread may call MPI now. The library must have been started.
    fn of(library: &'static Library) -> Result<&'static Self> {
        if library.has_ended() {
            return Err(invalid("MPI has been finalized, and cannot be started again"));
        }
        let threads = library.threads()?;
        if threads == Threads::Main && !library.is_on_main_thread() {
            return Err(wrong_thread());
        }
        let mut registered = Ok(());
        let session = SESSION.get_or_init(|| {
            registered = library.before_end(finalizing);
            let only_thread = (threads != Threads::All).then(|| thread::current().id());
            let (process, host) = (Parent::this_process(), spmd_host::host_id());
            let (links, meeting, timeout, has_given_up) = Default::default();
            Self { library, process, host, only_thread, links, meeting, timeout, has_given_up }
        });
        if !session.is_of_this_process() {
            return Err(invalid("a forked child cannot use the MPI of its parent"));
        }
        registered.and(session.check_thread()).map(|()| session)
    }

    fn open_links(&self, parent: &Comm, timeout: Duration) -> Result<SharedLinks> {
        let is_open_mpi = self.library.version().starts_with("Open MPI");
        let links = Links::new(self.duplicate(parent, timeout)?, is_open_mpi)?;
        let links = Arc::new(Mutex::new(links));
        // A library may make a world in each of its calls, and MPI has few communicators.
        for mut earlier in self.links.lock().iter().filter_map(|links| links.try_lock()) {
            while !earlier.is_open() && earlier.wind_down().unwrap_or(false) {}
        }
        self.forget_finished_links();
        self.links.lock().push(links.clone());
        Ok(links)
    }

    fn duplicate(&self, parent: &Comm, timeout: Duration) -> Result<Comm> {
        if self.has_given_up.load(Relaxed) {
            return Err(invalid("an earlier world over MPI did not form, so no later one can"));
        }
        *self.timeout.lock() = timeout;
        let mut duplicate = parent.duplicate()?;
        wait_for(timeout, || duplicate.duplicated())?.ok_or_else(|| {
            self.has_given_up.store(true, Relaxed);
            not_all_came(timeout)
        })
    }

    /// Ends all links, and waits for up to `limit` until their peers have answered. After an error,
    /// `MPI_Finalize` might never return.
    fn conclude(&self, limit: Duration) -> Result<()> {
        let all = std::mem::take(&mut *self.links.lock());
        // This thread may have a lock itself, if it has called `exit` from inside an operator.
        let mut held = Vec::from_iter(all.iter().filter_map(|links| links.try_lock_for(GRACE)));
        held.iter_mut().for_each(|links| links.close());
        let wound_down = wait_for(limit, || {
            for links in &mut held {
                while links.wind_down()? {}
            }
            Ok(held.iter().all(|links| links.is_over()).then_some(()))
        });
        let silent = held.iter().find_map(|links| links.silent_peer());
        held.iter_mut().for_each(|links| links.abandon());
        let problem = match (wound_down?, silent) {
            (None, Some(peer)) => format!("rank {peer} has not answered for {limit:?}"),
            (None, None) => format!("some rank has not taken its messages for {limit:?}"),
            _ if held.len() < all.len() => "a call is still under way".to_owned(),
            _ if held.iter().any(|links| links.has_failed()) => "it has failed".to_owned(),
            _ if self.has_given_up.load(Relaxed) => "a world did not form".to_owned(),
            _ => return Ok(()),
        };
        Err(cannot_end(&problem))
    }

    /// Waits until every rank of the job is about to end MPI.
    fn meet(&self, limit: Duration) -> Result<()> {
        let Some(comm) = self.meeting.lock().take() else { return Ok(()) };
        let mut barrier = comm.barrier()?;
        wait_for(limit, || barrier.finished())?.ok_or_else(|| cannot_end("other ranks go on"))?;
        comm.free()
    }
}

/// Runs inside `MPI_Finalize`. That waits for the other ranks without limit, and so may this.
fn finalizing() {
    if let Some(session) = SESSION.get() {
        // The links' errors have been reported to their worlds.
        let _ = session.conclude(FOREVER).and_then(|()| session.meet(FOREVER));
        thread::sleep(PAUSE_BEFORE_END);
    }
}

/// Runs inside `exit`, if MPI was started here.
fn exiting(code: Option<i32>) {
    let Some(session) = SESSION.get().filter(|it| it.is_of_this_process()) else { return };
    if session.library.has_ended() || session.check_thread().is_err() {
        return;
    }
    let has_failed = code.is_some_and(|code| code != 0);
    let timeout = if has_failed { GRACE } else { *session.timeout.lock() };
    // If MPI is not ended, the launcher takes the exit for a crash, and ends the other ranks.
    let ended = session.conclude(timeout).and_then(|()| {
        session.meet(if has_failed { GRACE } else { FOREVER })?;
        let message = format_args!("MPI_Finalize has not returned within {timeout:?}");
        with_watchdog(timeout, Error::new(ErrorKind::Timeout, message), || session.library.end())
    });
    if let (Err(error), false) = (ended, has_failed) {
        let _ = writeln!(io::stderr(), "spmd: {error}");
    }
}

/// Ends the process with `late` if `work` outlasts the timeout. MPI's start and end wait for every
/// rank, and cannot be interrupted.
fn with_watchdog(timeout: Duration, late: Error, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (done, until_done) = mpsc::channel::<()>();
    let watch = move || {
        let is_done =
            || Ok((until_done.try_recv() != Err(mpsc::TryRecvError::Empty)).then_some(()));
        if matches!(wait_for(timeout, is_done), Ok(None)) {
            let _ = writeln!(io::stderr(), "spmd: {late}");
            ffi::exit_at_once(1);
        }
    };
    let watchdog = spmd_host::spawn("spmd mpi watch".into(), watch)?;
    let outcome = work();
    drop(done);
    let _ = watchdog.join();
    outcome
}

fn not_all_came(timeout: Duration) -> Error {
    let message = format_args!(
        "not every rank started its world over MPI within {timeout:?}, and MPI does not say which \
         is missing; look for one that exited early or lacks SPMD_MPI, or raise the timeout"
    );
    Error::new(ErrorKind::Timeout, message)
}

fn cannot_end(problem: &str) -> Error {
    Error::new(ErrorKind::Io, format_args!("this process cannot end MPI, because {problem}"))
}

fn concurrent() -> Error {
    invalid(
        "several threads of this process start a world over MPI, so the ranks cannot tell which \
         calls belong together; start one world at a time",
    )
}

#[cold]
fn wrong_thread() -> Error {
    invalid(
        "MPI was started without MPI_THREAD_MULTIPLE, so only one thread may call it, and this is \
         another; make all calls on that thread, or ask MPI_Init_thread for MPI_THREAD_MULTIPLE",
    )
}
