//! Writes a file under another name, and moves it into place once all of it is on disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

use super::header::invalid;

const SUFFIX: &str = ".spmd-partial";
/// The characters of the file's name that the other name starts with. Even at four bytes each, they
/// leave room for the rest.
const NAME: usize = 56;

/// Dropping it removes what has been written.
pub(super) struct Replacement {
    partial: NamedTempFile,
    path: PathBuf,
}

impl Replacement {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let old = match fs::metadata(path) {
            Ok(old) if !old.is_file() => return Err(invalid("it is not a regular file")),
            Ok(old) if old.permissions().readonly() => return Err(invalid("it is read-only")),
            Ok(old) => Some(old),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        // A link stays, and the file that it names is replaced. `metadata` has refused a loop of links.
        let mut path = path::absolute(path)?;
        while let Ok(target) = fs::read_link(&path) {
            path.pop();
            path.push(target);
        }
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(invalid("it does not name a file"));
        };

        let prefix = String::from_iter(name.to_string_lossy().chars().take(NAME)) + ".";
        remove_abandoned(folder, &prefix);
        let mut builder = tempfile::Builder::new();
        // The default would be a file that only its owner can read.
        let partial =
            builder.prefix(&prefix).suffix(SUFFIX).make_in(folder, |it| File::create_new(it))?;
        // Where files cannot be locked, none is taken for abandoned either.
        let _ = partial.as_file().try_lock();
        if let Some(old) = old {
            // File systems that have no permissions refuse this.
            let _ = partial.as_file().set_permissions(old.permissions());
        }
        Ok(Self { partial, path })
    }

    pub(super) fn write(self, bytes: &[u8]) -> io::Result<Self> {
        self.partial.as_file().write_all(bytes)?;
        Ok(self)
    }

    pub(super) fn commit(mut self) -> io::Result<()> {
        self.partial.as_file().sync_all()?;
        self.partial.persist(&self.path)?;
        // This makes the new name outlast a crash, on the systems that can sync a folder.
        self.path.pop();
        let _ = File::open(&self.path).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

/// Removes what killed writers of this file have left, which would otherwise fill the disk. A living
/// writer has its file locked from before the first byte.
fn remove_abandoned(folder: &Path, prefix: &str) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name.to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(SUFFIX))
            && entry.metadata().is_ok_and(|it| it.is_file() && it.len() > 0)
            && File::options().write(true).open(entry.path()).is_ok_and(|it| it.try_lock().is_ok())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
