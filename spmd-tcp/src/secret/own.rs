//! The user's own secret file: where it is, who may read it, and how it is made.
//!
//! It is in the home, which the hosts of a cluster usually share. A user who has no home to write to
//! gets one in a temporary folder, which does for a job on one host.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use log::info;
use spmd_core::Result;

use super::{Origin, Secret, file};
use crate::config::invalid;

/// On NFS a host may go on for a moment believing that a file is absent which another has made.
const LOOKS: u32 = 50;
const PAUSE: Duration = Duration::from_millis(100);

/// The files that may hold the secret.
pub(super) struct Places {
    home: Option<PathBuf>,
    /// In order of preference. Anybody may have put something there.
    temporary: Vec<PathBuf>,
}

enum Trouble {
    /// The file is there, and must not be used as it is. The text says what to do.
    Unfit(String),
    /// The file can neither be read nor made.
    Unavailable(io::Error),
}

impl Places {
    pub(super) fn of_process() -> Self {
        // By the XDG specification, a path that is not absolute counts as unset.
        let configured = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
        let mut folders =
            configured.into_iter().chain(env::home_dir().map(|home| home.join(".config")));
        let home = folders.find(|folder| folder.is_absolute());
        // A container with a read-only root often has only `/dev/shm` to write to.
        let shared_memory = cfg!(target_os = "linux").then(|| PathBuf::from("/dev/shm"));
        let temporary = [env::temp_dir()].into_iter().chain(shared_memory);
        Self {
            home: home.map(|folder| folder.join("spmd").join("secret")),
            temporary: temporary
                .map(|it| it.join(format!("spmd-{}", user())).join("secret"))
                .collect(),
        }
    }
}

pub(super) fn find_or_make(places: &Places) -> Result<Secret> {
    let why = match places.home.as_deref().map(|path| (path, read_or_make(path))) {
        Some((path, Ok(bytes))) => return Ok(Secret { bytes, origin: Origin::Own(path.into()) }),
        Some((path, Err(Trouble::Unfit(why)))) => {
            return Err(invalid(format_args!("the secret in {path:?} is refused: {why}")));
        }
        Some((path, Err(Trouble::Unavailable(why)))) => format!("{path:?} cannot be had ({why})"),
        None => "the user has no home".into(),
    };
    for path in &places.temporary {
        if make_folder(path).is_ok()
            && is_in_own_folder(path)
            && let Ok(bytes) = read_or_make(path)
        {
            info!("{why}, so the secret is in {path:?}, and serves only this host");
            return Ok(Secret { bytes, origin: Origin::Homeless(path.clone(), why) });
        }
    }
    Err(invalid(format_args!(
        "there is no private place for a secret: {why}, and no more can any of {:?}; set \
         XDG_CONFIG_HOME to a folder that you can write to, or name a file in SPMD_SECRET_FILE",
        places.temporary
    )))
}

/// The secret that [`find_or_make`] would give, if that need not make it.
pub(super) fn find(places: &Places) -> Option<Secret> {
    let temporary = places.temporary.iter().filter(|path| is_in_own_folder(path));
    let mut paths = places.home.iter().chain(temporary);
    paths.find_map(|path| {
        Some(Secret { bytes: read(path).ok()?, origin: Origin::Own(path.clone()) })
    })
}

fn read_or_make(path: &Path) -> Result<Vec<u8>, Trouble> {
    let is_absent = |outcome: &Result<_, _>| matches!(outcome, Err(Trouble::Unavailable(why)) if why.kind() == ErrorKind::NotFound);
    let mut outcome = read(path);
    if is_absent(&outcome) {
        make(path).map_err(Trouble::Unavailable)?;
        for look in 0..LOOKS {
            thread::sleep(PAUSE * look.min(1));
            outcome = read(path);
            if !is_absent(&outcome) || path.is_symlink() {
                break;
            }
        }
    }
    outcome
}

fn read(path: &Path) -> Result<Vec<u8>, Trouble> {
    // Opening a named pipe would wait for a writer.
    if !fs::metadata(path).map_err(Trouble::Unavailable)?.is_file() {
        return Err(Trouble::Unfit("it is not a file; remove it, and a new one is made".into()));
    }
    let file = File::open(path).map_err(Trouble::Unavailable)?;
    if let Some(why) = exposure(&file.metadata().map_err(Trouble::Unavailable)?) {
        return Err(Trouble::Unfit(why.into()));
    }
    file::read(file).map_err(|why| match why.kind() {
        ErrorKind::InvalidData => {
            Trouble::Unfit(format!("{why}; remove it, and a new one is made"))
        }
        _ => Trouble::Unavailable(why),
    })
}

/// Writes the file under another name, and gives it its own only if that is free. So of many ranks
/// that try at once one wins, and none sees half a file. On NFS that step is a `link`.
fn make(path: &Path) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(make_folder(path)?)?;
    if exposure(&draft.as_file().metadata()?).is_some() {
        return Err(io::Error::other("its file system keeps no file private"));
    }
    draft.write_all(file::generate()?.as_bytes())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => Err(lost.error),
        _ => Ok(()),
    }
}

/// Makes and returns the folder of that file.
fn make_folder(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().ok_or(ErrorKind::NotFound)?;
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).map(|()| folder)
}

fn is_in_own_folder(path: &Path) -> bool {
    let folder = path.parent().and_then(|folder| fs::symlink_metadata(folder).ok());
    folder.is_some_and(|folder| folder.is_dir() && exposure(&folder).is_none())
}

/// How another user can get at that file or folder, and what to do about it.
#[cfg(unix)]
fn exposure(metadata: &Metadata) -> Option<&'static str> {
    use std::os::unix::fs::MetadataExt;
    if metadata.uid() != user() {
        Some("it is another user's; use a home of your own, or name it in SPMD_SECRET_FILE")
    } else if metadata.mode() & 0o077 != 0 {
        Some("other users may read or change it; remove it to get a new one, or `chmod 600` it")
    } else {
        None
    }
}

/// On Windows a user's home and temporary folder are private, and what is made there inherits that.
#[cfg(not(unix))]
fn exposure(_: &Metadata) -> Option<&'static str> {
    None
}

fn user() -> u32 {
    #[cfg(unix)]
    return rustix::process::geteuid().as_raw();
    #[cfg(not(unix))]
    0
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
    use std::sync::Barrier;

    use tempfile::TempDir;

    use super::*;

    fn places() -> (TempDir, Places) {
        let root = tempfile::tempdir().unwrap();
        let [home, first, second] =
            ["home/.config/spmd", "first", "second"].map(|it| root.path().join(it).join("secret"));
        (root, Places { home: Some(home), temporary: vec![first, second] })
    }

    fn put(path: &Path, contents: &str, mode: u32) {
        make_folder(path).and_then(|_| fs::write(path, contents)).unwrap();
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }

    fn refusal(places: &Places) -> String {
        find_or_make(places).err().expect("it is refused").to_string()
    }

    #[test]
    fn many_ranks_at_once_make_one_private_line_and_leave_nothing_else() {
        for _ in 0..10 {
            let ((_root, places), start) = (places(), Barrier::new(16));
            assert!(find(&places).is_none());
            let secrets = thread::scope(|scope| {
                let rank = || {
                    start.wait();
                    find_or_make(&places).unwrap().bytes
                };
                [(); 16].map(|()| scope.spawn(rank)).map(|rank| rank.join().unwrap())
            });
            let path = places.home.as_deref().unwrap();
            let (text, folder) = (fs::read(path).unwrap(), path.parent().unwrap());
            assert!(text.len() == 65 && text[..64].iter().all(u8::is_ascii_hexdigit));
            assert!(secrets.iter().all(|secret| *secret == text[..64]));
            assert_eq!(
                [path, folder].map(|it| it.metadata().unwrap().mode() & 0o777),
                [0o600, 0o700]
            );
            assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
            assert_eq!(find(&places).unwrap().bytes, secrets[0]);
        }
    }

    #[test]
    fn a_file_that_is_exposed_or_blank_is_refused_and_left_as_it_is() {
        let (_root, places) = places();
        let path = places.home.as_deref().unwrap();
        let exposed = [0o644, 0o640, 0o604, 0o620].map(|mode| ("hush", mode, "chmod 600"));
        for (contents, mode, words) in exposed.into_iter().chain([(" \n", 0o600, "empty")]) {
            put(path, contents, mode);
            let text = refusal(&places);
            assert!(text.contains(words) && text.contains(path.to_str().unwrap()), "{text}");
            assert!(!text.contains("hush") && fs::read(path).unwrap() == contents.as_bytes());
        }
        put(path, "hush\n", 0o400);
        assert_eq!(find_or_make(&places).unwrap().bytes, b"hush");
        fs::remove_file(path).and_then(|()| fs::create_dir(path)).unwrap();
        assert!(refusal(&places).contains("not a file"));
    }

    #[test]
    fn without_a_home_it_is_in_the_first_temporary_folder_that_is_private() {
        let (root, places) = places();
        fs::write(root.path().join("home"), "a file, so nothing can be below it").unwrap();
        let secret = find_or_make(&places).unwrap();
        assert!(secret.advice().contains("only this host") && places.temporary[0].exists());
        assert_eq!(find_or_make(&places).unwrap().bytes, secret.bytes);

        let folders = ["first", "second"].map(|name| root.path().join(name));
        fs::set_permissions(&folders[0], Permissions::from_mode(0o777)).unwrap();
        assert_ne!(find_or_make(&places).unwrap().bytes, secret.bytes);

        let moved = root.path().join("moved");
        fs::rename(&folders[1], &moved).and_then(|()| symlink(&moved, &folders[1])).unwrap();
        assert!(refusal(&places).contains("SPMD_SECRET_FILE"));
    }
}
