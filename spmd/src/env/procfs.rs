//! What Linux tells of processes and threads. On other systems every answer is `None` or empty.

use std::fs;
use std::path::PathBuf;

use super::variables::Env;

/// A process as it was started.
#[derive(Clone)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    /// The first 15 bytes of the program's name.
    pub(crate) name: String,
    /// The variables that the process was started with, or none if it is another user's.
    pub(crate) env: Env,
}

impl Process {
    pub(crate) fn read(pid: u32) -> Self {
        let name = read(pid, "comm").unwrap_or_default().trim_end().to_owned();
        Self { pid, name, env: Env::of_entries(&read(pid, "environ").unwrap_or_default(), '\0') }
    }
}

/// This process's parent, that one's parent, and so on.
pub(super) fn ancestors() -> Vec<Process> {
    // The bound is for process ids that are reused during the walk, which could form a circle.
    let pids = std::iter::successors(parent(std::process::id()), |&pid| parent(pid)).take(64);
    pids.map(Process::read).collect()
}

pub(super) fn parent(pid: u32) -> Option<u32> {
    // The file reads `PID (NAME) STATE PARENT ...`, and the name may hold anything.
    let stat = read(pid, "stat")?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok().filter(|&parent| parent > 0)
}

pub(crate) fn children(pid: u32) -> Option<Vec<u32>> {
    let of_thread = |thread| read(pid, &format!("task/{thread}/children"));
    let lists: Vec<_> = threads(pid).into_iter().filter_map(of_thread).collect();
    let pids = lists.iter().flat_map(|list| list.split_whitespace());
    (!lists.is_empty()).then(|| pids.filter_map(|pid| pid.parse().ok()).collect())
}

/// The ids of a process's threads. The main thread has the id of the process.
pub(crate) fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The real id of this process's user.
pub(super) fn user() -> Option<u32> {
    let status = read(std::process::id(), "status")?;
    status.split_once("\nUid:")?.1.split_whitespace().next()?.parse().ok()
}

pub(crate) fn current_thread() -> Option<u32> {
    fs::read_link("/proc/thread-self").ok()?.file_name()?.to_str()?.parse().ok()
}

/// Whether this process's main thread is asleep until another thread wakes it, as in a join.
pub(crate) fn main_thread_is_parked() -> bool {
    read(std::process::id(), "wchan").is_some_and(|function| function.contains("futex"))
}

/// The program and its arguments.
pub(super) fn command_line(pid: u32) -> Option<Vec<String>> {
    Some(read(pid, "cmdline")?.split_terminator('\0').map(str::to_owned).collect())
}

pub(super) fn control_groups(pid: u32) -> Option<String> {
    read(pid, "cgroup")
}

/// The file that is a process's standard input.
pub(super) fn input(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/0")).ok()
}

fn read(pid: u32, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
