//! Reads the text files of `/proc` and `/sys`.

use std::fs;
use std::path::Path;

/// These files hold names of programs, mounts and cgroups, which are any bytes. Linux also cuts a
/// program's name at 15 bytes, even inside a character. So a file need not be valid UTF-8.
pub(crate) fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

/// What follows `label` on the line of that file that starts with it.
pub(crate) fn field(path: &str, label: &str) -> Option<String> {
    read(path)?.lines().find_map(|line| Some(line.strip_prefix(label)?.trim().to_owned()))
}
