//! Ends the worlds that are still open when the process calls `exit`, which drops nothing.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::Endpoint;
use super::wait::warn;
use crate::proto::{Call, Method};

/// How long the exit waits for a call that another thread is making.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(1);

static OPEN: Mutex<Vec<Weak<Endpoint>>> = Mutex::new(Vec::new());

/// For a rank that may have peers in other processes.
pub(super) fn end_at_exit(endpoint: &Arc<Endpoint>) {
    spmd_host::at_exit(end_all);
    let mut open = OPEN.lock();
    if open.len() == open.capacity() {
        open.retain(|endpoint| endpoint.strong_count() > 0);
    }
    open.push(Arc::downgrade(endpoint));
}

fn end_all(code: Option<i32>) {
    // In a forked child, a thread that no longer exists may hold the list.
    let Some(open) = OPEN.try_lock_for(PATIENCE).map(|open| open.clone()) else { return };
    let mut open = Vec::from_iter(open.iter().filter_map(Weak::upgrade));
    open.retain(|endpoint| !endpoint.is_in_forked_child());
    // Rank 0 may stay until the others have left, so it comes last, and only if they have.
    open.sort_by_key(|endpoint| Reverse(endpoint.facts.rank));
    for endpoint in &open {
        if !end(endpoint, code.unwrap_or(0)) {
            break;
        }
    }
    // Dropping the last handle would run the program's destructors in the middle of its exit.
    std::mem::forget(open);
}

/// False if a call was under way all the time. Its peers then find the rank lost.
fn end(endpoint: &Endpoint, code: i32) -> bool {
    let call = Call::named(&Method::Named("exit"));
    for _ in 0..PATIENCE.as_millis() / RETRY.as_millis() {
        let ended = endpoint.with_state(&call, |state| {
            if code != 0 && !state.has_left {
                state.fail(format_args!("exited with code {code}"));
            }
            Ok(endpoint.leave_unasked(state, &call, |_| code == 0))
        });
        match ended {
            Ok(None) => {}
            Ok(Some(text)) => warn(&text),
            Err(_) => {
                thread::sleep(RETRY);
                continue;
            }
        }
        return true;
    }
    false
}
