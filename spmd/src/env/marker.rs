//! Marks the executable of a program that can be a rank, and finds that mark in other processes.
//!
//! The mark is an ELF section, so it shows before the program has run any code of ours. The linker
//! keeps it only in a program that can reach `spmd::run` or `spmd::init`, and `strip` leaves it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

/// The most bytes of section names that are read. A program has a few hundred.
const MAX_NAMES_BYTES: usize = 1 << 16;

// SAFETY: the loader and the linker give this section's name no meaning, and the section holds
// only this byte, which is never written.
#[cfg(all(target_os = "linux", any(feature = "mpi", feature = "tcp")))]
#[allow(unsafe_code)]
#[unsafe(link_section = ".spmd_rank")]
static MARK: u8 = 1;

/// Whether a process runs a program that calls `spmd::run` or `spmd::init`.
pub(super) fn is_spmd_program(pid: u32) -> bool {
    #[cfg(all(target_os = "linux", any(feature = "mpi", feature = "tcp")))]
    std::hint::black_box(&MARK);
    let names = File::open(format!("/proc/{pid}/exe")).ok().and_then(section_names);
    names.is_some_and(|names| names.split(|&byte| byte == 0).any(|name| name == b".spmd_rank"))
}

/// The table of section names of an ELF file that has this machine's word size and byte order.
fn section_names(mut file: File) -> Option<Vec<u8>> {
    const WORD: usize = size_of::<usize>();
    let mut read = |offset: usize, length: usize| {
        let mut bytes = vec![0; length];
        file.seek(SeekFrom::Start(offset as u64)).ok()?;
        file.read_exact(&mut bytes).ok().map(|()| bytes)
    };
    let word = |bytes: &[u8], at: usize| Some(usize::from_ne_bytes(*bytes[at..].first_chunk()?));
    let half =
        |bytes: &[u8], at: usize| usize::from(u16::from_ne_bytes([bytes[at], bytes[at + 1]]));

    // The three fields are `e_shoff`, `e_shentsize` and `e_shstrndx`.
    let header = read(0, 40 + 3 * WORD)?;
    let sections = word(&header, 24 + 2 * WORD)?;
    let offset = half(&header, 34 + 3 * WORD) * half(&header, 38 + 3 * WORD);
    // The two fields are `sh_offset` and `sh_size`.
    let section = read(sections.checked_add(offset)?, 8 + 4 * WORD)?;
    read(word(&section, 8 + 2 * WORD)?, word(&section, 8 + 3 * WORD)?.min(MAX_NAMES_BYTES))
}

#[cfg(all(test, target_os = "linux", any(feature = "mpi", feature = "tcp")))]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn this_program_has_the_mark_and_another_has_not() {
        assert!(is_spmd_program(std::process::id()));
        let mut other = Command::new("echo").stdout(Stdio::null()).spawn().unwrap();
        other.wait().unwrap();
        assert!(!is_spmd_program(other.id()));
        let names = section_names(File::open("/bin/sh").unwrap()).unwrap();
        let names = String::from_utf8_lossy(&names);
        assert!(names.contains(".text") && !names.contains("spmd"));
    }
}
