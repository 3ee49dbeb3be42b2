//! Access to environment variables, with errors that name them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use spmd_core::{Error, ErrorKind, Result};

use super::values;

/// The variables of this process, of another one, or of a test's table.
#[derive(Clone)]
pub(crate) struct Env(Arc<Lookup>);

type Lookup = dyn Fn(&str) -> Option<OsString> + Send + Sync;

impl Env {
    pub(crate) fn of_process() -> Self {
        Self(Arc::new(|name| std::env::var_os(name)))
    }

    /// Reads `NAME=value` entries with `separator` between them. A later entry wins.
    pub(super) fn of_entries(entries: &str, separator: char) -> Self {
        let pairs = entries.split(separator).filter_map(|entry| entry.split_once('='));
        let table: HashMap<String, OsString> =
            pairs.map(|(name, value)| (name.trim().into(), value.into())).collect();
        Self(Arc::new(move |name| table.get(name).cloned()))
    }

    #[cfg(test)]
    pub(crate) fn of(table: &str) -> Self {
        Self::of_entries(table, ';')
    }

    /// The same variables, with one of them unset.
    pub(super) fn without(self, hidden: &'static str) -> Self {
        Self(Arc::new(move |name| (self.0)(name).filter(|_| name != hidden)))
    }

    /// The value exactly as it is. Empty means unset.
    pub(super) fn raw(&self, name: &str) -> Option<OsString> {
        (self.0)(name).filter(|value| !value.is_empty())
    }

    /// The value without surrounding spaces. Blank means unset.
    pub(crate) fn text(&self, name: &str) -> Option<String> {
        let text = self.raw(name)?.to_string_lossy().trim().to_owned();
        (!text.is_empty()).then_some(text)
    }

    /// The same for a file's name, which need not be text.
    pub(super) fn path(&self, name: &str) -> Option<PathBuf> {
        let raw = self.raw(name)?;
        if raw.to_str().is_some() { self.text(name).map(PathBuf::from) } else { Some(raw.into()) }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    /// The value in lower case, through `parse`, whose error says what it expected.
    pub(crate) fn parse<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>> {
        let Some(text) = self.text(name) else { return Ok(None) };
        parse(&text.to_lowercase()).map(Some).map_err(|expected| {
            let shown: String = text.chars().take(100).collect();
            invalid(format_args!("{name} is {shown:?}, but must be {expected}"))
        })
    }

    pub(crate) fn number(&self, name: &str) -> Result<Option<usize>> {
        self.parse(name, values::number)
    }

    pub(crate) fn count(&self, name: &str) -> Result<Option<usize>> {
        self.parse(name, values::count)
    }
}

pub(crate) fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

/// The FNV-1a hash of some values. Unlike std's hasher, it gives the same result in every build,
/// so different programs derive the same ports and names from it.
pub(crate) fn hash(text: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    #[test]
    fn bytes_that_are_not_text_are_refused_by_name() {
        let env = Env(Arc::new(|_| Some(OsString::from_vec(vec![b'4', 0xff]))));
        assert!(env.count("SPMD_SIZE").unwrap_err().to_string().contains("SPMD_SIZE"));
    }
}
