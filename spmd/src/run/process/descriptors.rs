//! Makes room for a world's links under the limit on open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The most descriptors that a peer takes while a world forms: its connection, and for shared
/// memory a socket and the memory's own descriptors.
const PER_PEER: u64 = 4;
/// Room for the listener, the pollers, and the files that the program opens later.
const SPARE: u64 = 128;

/// Raises the soft limit to what a world of `size` needs, as far as the hard limit allows. A limit
/// that suffices is left alone, since programs that use `select` rely on a low one.
pub(super) fn make_room(size: usize) {
    let Rlimit { current: Some(current), maximum } = getrlimit(Resource::Nofile) else { return };
    // Failing to open the folder is a sign that every descriptor is in use.
    let open = std::fs::read_dir("/dev/fd").map_or(current, |entries| entries.count() as u64);
    let wanted = (open + PER_PEER * size as u64 + SPARE).min(maximum.unwrap_or(u64::MAX));
    if current < wanted {
        // If the system refuses, joining fails with the need and the limit.
        let outcome = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
        log::debug!("raising the limit on descriptors from {current} to {wanted}: {outcome:?}");
    }
}
