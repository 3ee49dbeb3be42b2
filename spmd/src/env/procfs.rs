//! What Linux tells of other processes. On other systems every answer is `None`.

use std::fs;
use std::path::PathBuf;

pub(crate) fn parent(pid: u32) -> Option<u32> {
    // `PID (NAME) STATE PARENT ...`, where the name may hold anything.
    let stat = read(pid, "stat")?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok().filter(|&parent| parent > 0)
}

pub(super) fn command_line(pid: u32) -> Option<String> {
    read(pid, "cmdline")
}

/// What its standard input is.
pub(super) fn input(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/0")).ok()
}

fn read(pid: u32, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
