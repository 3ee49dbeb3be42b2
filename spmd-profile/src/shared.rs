//! A recorder whose timeline is also written if a signal ends the process.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use spmd_host::BeforeInterrupt;

use crate::{OutputError, Recorder};

/// A rank's [`Recorder`], which another thread can reach while the rank is in a call.
#[derive(Debug)]
pub struct SharedRecorder {
    recorder: Arc<Mutex<Recorder>>,
    rescue: Option<BeforeInterrupt>,
}

impl SharedRecorder {
    /// Shares it with nobody yet.
    pub fn new(recorder: Recorder) -> Self {
        Self { recorder: Arc::new(Mutex::new(recorder)), rescue: None }
    }

    /// Has the timeline, if there is one, written as after a failure when the process is interrupted.
    /// The recorder must run on the system's clock.
    pub fn write_if_interrupted(&mut self) -> io::Result<()> {
        if self.lock().outputs().trace.is_some() {
            let recorder = self.recorder.clone();
            self.rescue = Some(BeforeInterrupt::new(move || rescue(&recorder))?);
        }
        Ok(())
    }

    /// It waits only if the process is about to end.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock()
    }

    /// Writes what the rank has to report. It ended at `now`.
    pub fn write(&mut self, has_failed: bool, now: Instant) -> Result<(), OutputError> {
        let written = self.lock().write(has_failed, now);
        self.rescue = None;
        written
    }
}

fn rescue(recorder: &Mutex<Recorder>) {
    let (mut recorder, now) = (recorder.lock(), Instant::now());
    // The call in which a rank is stuck is often what the user looks for.
    recorder.end_wait(None, now);
    recorder.end(now);
    if let Err(error) = recorder.write(true, now) {
        let _ = writeln!(io::stderr(), "spmd: warning: {error}");
    }
    // The rank makes no further call.
    MutexGuard::leak(recorder);
}
