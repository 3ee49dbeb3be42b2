//! `save` leaves either the old file or the new one, and nothing else for long.

#![cfg(unix)]

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Stdio;
use std::thread;

use spmd::ErrorKind::Io;
use spmd::array::{Field, Grid, Layout};

use crate::support::*;

/// 4 MiB, all of one value.
fn field(world: &World, value: u32) -> spmd::Result<Field<u32, 2>> {
    Ok(Field::new(&Grid::new(world, Layout::new([1024, 1024]))?, 0, value))
}

fn save(path: &Path, value: u32) {
    run(2, &|world| Ok(field(world, value)?.save(path)?));
}

/// The one value that the file has.
fn saved(path: &Path) -> u32 {
    let bytes = fs::read(path).unwrap();
    let value = bytes[128..132].try_into().map(u32::from_ne_bytes).unwrap();
    assert!(bytes[128..] == value.to_ne_bytes().repeat(1 << 20), "the file is torn");
    value
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string());
    let mut names = Vec::from_iter(entries.map(Result::unwrap));
    names.sort();
    names
}

#[test]
fn a_kill_leaves_a_whole_file_and_the_next_save_clears_up() {
    if let Some(path) = as_child() {
        (1..1000).for_each(|value| save(path.as_ref(), value));
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("u.npy");
    let has_partial = || {
        let mut entries = fs::read_dir(&folder).unwrap().flatten();
        entries.any(|it| it.path() != path && it.metadata().is_ok_and(|it| it.len() > 1 << 20))
    };
    let mut interrupted = 0;
    watched(|| {
        while interrupted < 3 {
            save(&path, 0);
            assert!(!has_partial());
            let mut writer = child(&[], &path).stdout(Stdio::null()).spawn().unwrap();
            while !has_partial() {
                thread::yield_now();
            }
            writer.kill().unwrap();
            writer.wait().unwrap();
            interrupted += usize::from(has_partial());
            saved(&path);
        }
    });
    save(&path, 7);
    assert!(!has_partial());
}

/// In a folder that takes the first file, but not a second beside it or a larger one.
fn save_without_room(folder: &Path, says: &str) {
    let path = folder.join("u.npy");
    save(&path, 1);
    run(3, &|world| {
        let mut larger = Field::new(&Grid::new(world, Layout::new([3 << 20]))?, 1, 2_u32);
        assert_error(&larger.save(&path).unwrap_err(), Io, &["cannot save", "u.npy", says]);
        Ok(larger.exchange()?)
    });
    assert_eq!((saved(&path), names(folder)), (1, vec!["u.npy".into()]));
}

#[test]
fn a_limit_on_the_size_leaves_the_old_file() {
    if let Some(folder) = as_child() {
        return save_without_room(folder.as_ref(), "File too large");
    }
    // Shells count in blocks of 512 bytes, or of 1,024.
    let limited = ["sh", "-c", r#"trap '' XFSZ; ulimit -f 10000; exec "$@""#, "sh"];
    let folder = tempfile::tempdir().unwrap();
    assert_prints(&mut child(&limited, folder.path()), "1 passed");
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_full_disk_leaves_the_old_file() {
    if let Some(folder) = as_child() {
        return save_without_room(folder.as_ref(), "No space left");
    }
    let folder = tempfile::tempdir().unwrap();
    let (script, at) = (r#"mount -t tmpfs -o size=6m none "$0" && exec "$@""#, folder.path());
    let small = ["unshare", "--mount", "--map-root-user", "sh", "-c", script, at.to_str().unwrap()];
    assert_prints(&mut child(&small, at), "1 passed");
}

#[test]
fn jobs_that_save_one_file_at_once_all_succeed() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("x".repeat(255));
    thread::scope(|scope| {
        for value in 1..=3 {
            scope.spawn(move || (0..3).for_each(|_| save(path, value)));
        }
    });
    assert!((1..=3).contains(&saved(path)) && names(folder.path()).len() == 1);
}

#[test]
fn links_and_permissions_stay() {
    let folder = tempfile::tempdir().unwrap();
    let [link, file, plain] = ["link", "u.npy", "plain"].map(|name| folder.path().join(name));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    symlink("u.npy", &link).unwrap();
    fs::write(&plain, "").unwrap();
    save(&link, 1);
    assert_eq!((saved(&file), mode(&file)), (1, mode(&plain)));

    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    save(&link, 2);
    assert_eq!((saved(&file), mode(&file), link.is_symlink()), (2, 0o640, true));

    fs::set_permissions(&file, Permissions::from_mode(0o440)).unwrap();
    let errors = run(2, &|world| Ok(field(world, 3)?.save(&link).unwrap_err()));
    assert_error(&errors[1], Io, &["read-only"]);
    assert_eq!((saved(&file), names(folder.path()).len()), (2, 3));
}
