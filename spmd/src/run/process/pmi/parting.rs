//! Ends the PMI session when the process exits.
//!
//! A process has one session, which an MPI library in it shares, before spmd or after. Ending it
//! sooner would take it from that library. Never ending it would make the launcher kill the job.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::Duration;

use super::client::Pmi;

/// How long an exit waits for the launcher's answer.
const PATIENCE: Duration = Duration::from_secs(5);

/// The session, and the process whose it is. A forked child has a copy, and must leave it alone.
static SESSION: Mutex<Option<(u32, Pmi<UnixStream>)>> = Mutex::new(None);

pub(super) fn at_exit(pmi: Pmi<UnixStream>) -> io::Result<()> {
    // The timeout belongs to the socket, so an MPI library's reads would have it too.
    pmi.stream().set_read_timeout(None)?;
    if let Ok(mut session) = SESSION.lock() {
        *session = Some((std::process::id(), pmi));
    }
    // SAFETY: `finish` takes no arguments, does not unwind, and lives as long as this code.
    match unsafe { libc::atexit(finish) } {
        0 => Ok(()),
        _ => Err(io::ErrorKind::OutOfMemory.into()),
    }
}

extern "C" fn finish() {
    if let Ok(mut session) = SESSION.try_lock()
        && let Some((owner, pmi)) = &mut *session
        && *owner == std::process::id()
        && !mpi_has_started()
    {
        let _ = pmi.stream().set_read_timeout(Some(PATIENCE)).and_then(|()| pmi.finish());
    }
}

/// If so, the session is MPI's to end, and an exit without `MPI_Finalize` must look like a crash.
fn mpi_has_started() -> bool {
    // SAFETY: the name ends with a zero byte, and the search changes nothing.
    let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"MPI_Initialized".as_ptr()) };
    if symbol.is_null() {
        return false;
    }
    let mut flag = 0;
    // SAFETY: the MPI standard gives the function this signature, and allows the call on any thread
    // and at any time, also before `MPI_Init` and after `MPI_Finalize`.
    unsafe {
        let initialized =
            std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*mut c_int) -> c_int>(symbol);
        initialized(&mut flag);
    }
    flag != 0
}
