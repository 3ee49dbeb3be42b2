//! The variables that a user sets to configure a job.

use std::path::PathBuf;
use std::time::Duration;

use spmd_core::{Options, Result};

use super::interface::Interface;
use super::values::{self, Address, Topology};
use super::variables::{Env, invalid};

/// The user's settings. All are checked whatever the backend, so a mistake shows before the program
/// reaches a cluster.
///
/// The type is not `Debug`, because it holds the secret.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) size: Option<usize>,
    pub(crate) address: Option<Address>,
    pub(crate) interface: Option<Interface>,
    pub(crate) secret: Option<Secret>,
    pub(crate) allow_unauthenticated: bool,
    /// In this field and the next two, `Some(None)` means `off`.
    pub(crate) timeout: Option<Option<Duration>>,
    pub(crate) liveness: Option<Option<Duration>>,
    warn_after: Option<Option<Duration>>,
    strict: Option<bool>,
    pub(crate) topology: Option<Topology>,
    pub(crate) shared_memory: bool,
    /// `None` means `auto`.
    pub(crate) tls: Option<bool>,
    profile: Option<bool>,
    trace: Option<PathBuf>,
}

#[derive(Clone)]
pub(crate) enum Secret {
    Given(Vec<u8>),
    /// The backend reads it, and only once, since it may be a pipe.
    File(PathBuf),
}

impl Settings {
    pub(crate) fn read(env: &Env) -> Result<Self> {
        Ok(Self {
            tls: env.parse("SPMD_TLS", values::switch_or_auto)?.flatten(),
            size: env.count("SPMD_SIZE")?,
            address: env.parse("SPMD_ADDR", values::address)?,
            interface: env.parse("SPMD_INTERFACE", Interface::parse)?,
            secret: read_secret(env)?,
            allow_unauthenticated: env.parse("SPMD_ALLOW_UNAUTHENTICATED", values::switch)?
                == Some(true),
            timeout: env.parse("SPMD_TIMEOUT", values::duration)?,
            liveness: env.parse("SPMD_LIVENESS", values::duration)?,
            warn_after: env.parse("SPMD_WARN_AFTER", values::duration)?,
            strict: env.parse("SPMD_STRICT", values::switch)?,
            topology: env.parse("SPMD_TOPOLOGY", values::topology)?,
            shared_memory: env.parse("SPMD_SHM", values::switch)?.unwrap_or(true),
            profile: env.parse("SPMD_PROFILE", values::switch)?,
            trace: env.path("SPMD_TRACE"),
        })
    }

    /// `SPMD_MPI` is read before the rest, since it decides which variables are meant for this process.
    pub(crate) fn wants_mpi(env: &Env) -> Result<Option<bool>> {
        env.parse("SPMD_MPI", values::switch_or_library)
    }

    /// Overrides the program's options with these settings, and checks the result.
    pub(crate) fn apply(&self, options: &mut Options) -> Result<()> {
        if let Some(timeout) = self.timeout {
            *options = options.clone().timeout(timeout);
        }
        if let Some(wait) = self.warn_after {
            *options = options.clone().warn_after(wait);
        }
        if let Some(strict) = self.strict {
            *options = options.clone().strict(strict);
        }
        if let Some(print) = self.profile {
            *options = options.clone().print_profile(print);
        }
        if self.trace.is_some() {
            *options = options.clone().trace(self.trace.clone());
        }
        options.validate()
    }
}

fn read_secret(env: &Env) -> Result<Option<Secret>> {
    match (env.raw("SPMD_SECRET"), env.path("SPMD_SECRET_FILE")) {
        (Some(_), Some(_)) => {
            Err(invalid("SPMD_SECRET and SPMD_SECRET_FILE are both set; unset one of them"))
        }
        (secret, None) => Ok(secret.map(|secret| Secret::Given(secret.into_encoded_bytes()))),
        (None, Some(path)) => match path.metadata() {
            Ok(_) => Ok(Some(Secret::File(path))),
            Err(why) => Err(invalid(format_args!(
                "SPMD_SECRET_FILE is {path:?}, which gives no secret: {why}"
            ))),
        },
    }
}

#[cfg(test)]
mod tests {
    use spmd_core::ErrorKind;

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
            let names =
                "SIZE ADDR SECRET_FILE ALLOW_UNAUTHENTICATED TIMEOUT LIVENESS TOPOLOGY SHM TLS";
            let table: String = names.split(' ').map(|n| format!("SPMD_{n}={blank};")).collect();
            let s = read(&format!("{table}SPMD_SECRET="));
            assert_eq!((s.size, s.address, s.tls), (None, None, None));
            assert_eq!((s.timeout, s.liveness, s.topology), (None, None, None));
            assert!(!s.allow_unauthenticated && s.shared_memory && s.secret.is_none());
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
    fn tls() {
        for (typed, tls) in [(" On", Some(true)), ("off", Some(false)), ("AUTO ", None)] {
            assert_eq!(read(&format!("SPMD_TLS={typed}")).tls, tls, "{typed}");
        }
        assert_refused("SPMD_TLS", &["1.3", "always"]);
    }

    #[test]
    fn mpi() {
        let wants = |typed| Settings::wants_mpi(&Env::of(&format!("SPMD_MPI={typed}")));
        for typed in [" On ", "1", "/opt/MPI/lib/libmpi.so", "libmpi.so.40", "lib/mpi"] {
            assert_eq!(wants(typed).unwrap(), Some(true), "{typed}");
        }
        assert_eq!((wants("OFF").unwrap(), wants(" ").unwrap()), (Some(false), None));
        for typed in ["mpich", "auto", "2"] {
            assert!(wants(typed).unwrap_err().to_string().contains("path of an MPI library"));
        }
    }

    #[test]
    fn secret() {
        let secret = read("SPMD_SECRET= Key ").secret;
        assert!(matches!(secret, Some(Secret::Given(bytes)) if bytes == b" Key "));
        let cases = [
            ("SPMD_SECRET_FILE=absent/key", "absent/key"),
            ("SPMD_SECRET_FILE=.;SPMD_SECRET=hush", "both set"),
        ];
        for (table, words) in cases {
            let text = Settings::read(&Env::of(table)).err().unwrap().to_string();
            assert!(text.contains("SPMD_SECRET_FILE") && text.contains(words), "{text}");
            assert!(!text.contains("hush"));
        }
    }
}
