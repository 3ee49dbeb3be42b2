//! What the ranks of a job prove to each other that they know, and where a rank has it from.

mod file;
mod own;

use std::path::{Path, PathBuf};

use spmd_core::Result;

use crate::config::invalid;
use crate::handshake::Key;

/// The type is not `Debug`, so that nothing can show it.
#[derive(Clone)]
pub(crate) struct Secret {
    bytes: Vec<u8>,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    Given,
    File(PathBuf),
    /// The user's own file.
    Own(PathBuf),
    /// The user's file on this host alone, and why the one in the home cannot be had.
    Homeless(PathBuf, String),
}

impl Secret {
    pub(crate) fn given(bytes: &[u8]) -> Self {
        Self { bytes: bytes.to_vec(), origin: Origin::Given }
    }

    pub(crate) fn from_file(path: &Path) -> Result<Self> {
        let bytes = std::fs::File::open(path).and_then(file::read);
        let bytes =
            bytes.map_err(|why| invalid(format_args!("{path:?} gives no secret: {why}")))?;
        Ok(Self { bytes, origin: Origin::File(path.into()) })
    }

    /// The user's own, which is made if there is none yet.
    pub(crate) fn own() -> Result<Self> {
        own::find_or_make(&own::Places::of_process())
    }

    /// The user's own, if some rank has made it.
    pub(crate) fn own_if_made() -> Option<Self> {
        own::find(&own::Places::of_process())
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn key(&self) -> Key {
        Key::new(Some(&self.bytes)).with_advice(self.advice())
    }

    /// What to do about a peer that has another.
    fn advice(&self) -> String {
        const USERS: &str = "ranks of different users need a common one (SPMD_SECRET_FILE or \
            Config::secret), or else SPMD_ALLOW_UNAUTHENTICATED=1 or Config::allow_unauthenticated";
        match &self.origin {
            Origin::Given => "give every rank the same one".into(),
            Origin::File(path) => format!("copy {path:?} from rank 0's host to every other"),
            Origin::Own(path) => {
                format!("copy {path:?} from rank 0's host to every other; {USERS}")
            }
            Origin::Homeless(path, why) => format!(
                "this rank's is in {path:?}, which serves only this host, because {why}; put one \
                 file on every host, and name it in SPMD_SECRET_FILE; {USERS}"
            ),
        }
    }
}
