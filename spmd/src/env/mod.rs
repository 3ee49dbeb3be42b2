//! Reads the environment into types: the user's settings, and this process's place in a job.

mod launcher;
mod nodelist;
pub(crate) mod procfs;
mod secret;
mod values;

use std::ffi::OsString;
use std::fmt::Display;
use std::time::Duration;

use spmd_core::{Error, ErrorKind, Result};

pub(crate) use launcher::Place;
pub(crate) use values::{Address, Topology};
#[cfg(feature = "tcp")]
pub(crate) use {launcher::Launcher, nodelist::first_host};

/// Where variables come from: the process, or a test's table.
pub(crate) struct Env(Box<Lookup>);

type Lookup = dyn Fn(&str) -> Option<OsString>;

impl Env {
    pub(crate) fn of_process() -> Self {
        Self(Box::new(|name| std::env::var_os(name)))
    }

    /// Reads `NAME=value` words with `;` between them. A later one wins.
    #[cfg(test)]
    pub(crate) fn of(table: &str) -> Self {
        let table = table.to_owned();
        Self(Box::new(move |name| {
            let mut pairs = table.rsplit(';').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.into())
        }))
    }

    /// The value exactly as it is. Empty means unset.
    fn raw(&self, name: &str) -> Option<OsString> {
        (self.0)(name).filter(|value| !value.is_empty())
    }

    /// The value without surrounding spaces. Blank means unset.
    pub(crate) fn text(&self, name: &str) -> Option<String> {
        let text = self.raw(name)?.to_string_lossy().trim().to_owned();
        (!text.is_empty()).then_some(text)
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

/// The user's variables. All are checked whatever the backend, so a mistake shows on the laptop.
///
/// It is not `Debug`, because of the secret.
pub(crate) struct Settings {
    pub(crate) size: Option<usize>,
    pub(crate) address: Option<Address>,
    pub(crate) secret: Option<Vec<u8>>,
    pub(crate) allow_unauthenticated: bool,
    /// `Some(None)` is `off`, here and in the next.
    pub(crate) timeout: Option<Option<Duration>>,
    pub(crate) liveness: Option<Option<Duration>>,
    pub(crate) topology: Option<Topology>,
    pub(crate) shared_memory: bool,
}

impl Settings {
    pub(crate) fn read(env: &Env) -> Result<Self> {
        Ok(Self {
            size: env.count("SPMD_SIZE")?,
            address: env.parse("SPMD_ADDR", values::address)?,
            secret: secret::read(env)?,
            allow_unauthenticated: env.parse("SPMD_ALLOW_UNAUTHENTICATED", values::switch)?
                == Some(true),
            timeout: env.parse("SPMD_TIMEOUT", values::duration)?,
            liveness: env.parse("SPMD_LIVENESS", values::duration)?,
            topology: env.parse("SPMD_TOPOLOGY", values::topology)?,
            shared_memory: env.parse("SPMD_SHM", values::switch)?.unwrap_or(true),
        })
    }
}

pub(crate) fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn read(table: &str) -> Settings {
        Settings::read(&Env::of(table)).unwrap()
    }

    #[track_caller]
    fn assert_refused(name: &str, values: &[&str]) {
        for value in values {
            let Err(error) = Settings::read(&Env::of(&format!("{name}={value}"))) else {
                panic!("{name}={value} was accepted");
            };
            assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            assert!(error.to_string().contains(&format!("{name} is {value:?}, but")), "{error}");
        }
    }

    #[test]
    fn empty_and_blank_mean_unset() {
        for blank in ["", " ", "\t\r\n"] {
            let names = "SIZE ADDR SECRET_FILE ALLOW_UNAUTHENTICATED TIMEOUT LIVENESS TOPOLOGY SHM";
            let table: String = names.split(' ').map(|n| format!("SPMD_{n}={blank};")).collect();
            let s = read(&format!("{table}SPMD_SECRET="));
            assert_eq!((s.size, s.address, s.secret), (None, None, None));
            assert_eq!((s.timeout, s.liveness, s.topology), (None, None, None));
            assert!(!s.allow_unauthenticated && s.shared_memory);
        }
    }

    #[test]
    fn size() {
        for typed in ["4", " 4 ", "04", "+4", "4\r"] {
            assert_eq!(read(&format!("SPMD_SIZE={typed}")).size, Some(4));
        }
        let huge = "99999999999999999999999";
        assert_refused("SPMD_SIZE", &["0", "-1", "four", "4.5", "4 4", "1,000", "0x4", huge]);
        assert_refused("SPMD_SIZE", &["4000000000"]);
    }

    #[test]
    fn address() {
        let cases = [
            ("node1:7000", "node1"),
            (" Node-1.Example.TEST:7000\n", "node-1.example.test"),
            ("LOCALHOST:7000", "localhost"),
            ("my_host.:7000", "my_host."),
            ("127.0.0.1:7000", "127.0.0.1"),
            ("[::1]:7000", "::1"),
            ("[FE80::1%2]:7000", "fe80::1%2"),
            ("tcp://node1:7000", "node1"),
        ];
        for (typed, host) in cases {
            let address = read(&format!("SPMD_ADDR={typed}")).address;
            assert_eq!(address, Some(Address { host: host.to_owned(), port: 7000 }));
        }
        assert_refused("SPMD_ADDR", &["node1", "7000", ":7000", "node1:", "node1:0", "n:70000"]);
        assert_refused("SPMD_ADDR", &["n:ssh", "::1:7000", "[::1]", "[n]:7000", "a b:7000"]);
        assert_refused("SPMD_ADDR", &["http://n:7000", "$HOST:7000", "127.0.0.256:7000"]);
    }

    #[test]
    fn allow_unauthenticated() {
        let allowed = |typed| read(&format!("SPMD_ALLOW_UNAUTHENTICATED={typed}"));
        for typed in ["1", "true", "TRUE", " Yes ", "on", "y"] {
            assert!(allowed(typed).allow_unauthenticated, "{typed}");
        }
        for typed in ["0", "false", "False", "NO", " off", "n"] {
            assert!(!allowed(typed).allow_unauthenticated, "{typed}");
        }
        assert_refused("SPMD_ALLOW_UNAUTHENTICATED", &["2", "maybe", "-1", "tru"]);
    }

    #[test]
    fn timeout_and_liveness() {
        let cases = [
            ("90", Some(90_000)),
            ("90s", Some(90_000)),
            (" 90 S ", Some(90_000)),
            ("90 seconds", Some(90_000)),
            ("1.5", Some(1_500)),
            (".25s", Some(250)),
            ("500ms", Some(500)),
            ("10m", Some(600_000)),
            ("10M", Some(600_000)),
            ("10 min", Some(600_000)),
            ("2h", Some(7_200_000)),
            ("1d", Some(86_400_000)),
            ("off", None),
            (" OFF ", None),
            ("none", None),
        ];
        for (typed, milliseconds) in cases {
            let settings = read(&format!("SPMD_TIMEOUT={typed};SPMD_LIVENESS={typed}"));
            let expected = Some(milliseconds.map(Duration::from_millis));
            assert_eq!((settings.timeout, settings.liveness), (expected, expected), "{typed}");
        }
        for name in ["SPMD_TIMEOUT", "SPMD_LIVENESS"] {
            assert_refused(name, &["0", "0s", "0.0000000001", "-5", "soon", "s", ".", "1.2.3"]);
            assert_refused(name, &["1,5", "10:00", "10x", "nan", "inf", "1e3", "1m30s"]);
            assert_refused(name, &["18446744073709551615", "99999999999999999999999h"]);
        }
    }

    #[test]
    fn topology() {
        let cases = [("auto", Topology::Auto), (" Star", Topology::Star), ("MESH", Topology::Mesh)];
        for (typed, topology) in cases {
            assert_eq!(read(&format!("SPMD_TOPOLOGY={typed}")).topology, Some(topology));
        }
        assert_refused("SPMD_TOPOLOGY", &["ring", "1", "star,mesh"]);
    }

    #[test]
    fn shared_memory() {
        for (typed, on) in [("on", true), ("1", true), (" OFF ", false), ("0", false)] {
            assert_eq!(read(&format!("SPMD_SHM={typed}")).shared_memory, on, "{typed}");
        }
        assert_refused("SPMD_SHM", &["auto", "4MiB"]);
    }

    #[test]
    #[cfg(unix)]
    fn bytes_that_are_not_text_are_refused_by_name() {
        use std::os::unix::ffi::OsStringExt;
        let env = Env(Box::new(|_| Some(OsString::from_vec(vec![b'4', 0xff]))));
        assert!(env.count("SPMD_SIZE").unwrap_err().to_string().contains("SPMD_SIZE"));
    }
}
