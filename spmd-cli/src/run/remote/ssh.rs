//! Gets an agent running on another host.
//!
//! ssh hands its command to a shell, so the command is a constant. All that varies goes through its
//! standard input, and only after the script has spoken, so that no login script can swallow it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::link::{self, AGENT_MARK, CHUNK_BYTES, Setup};
use crate::run::args::{self, Args, CommandLine};
use crate::run::os;
use crate::run::placement::Place;
use crate::run::protocol::{Flow, Program};
use crate::run::verdict::Ending;

/// The library's default.
const LIVENESS: Duration = Duration::from_secs(60);

const OPTIONS: [&str; 5] = [
    // These keep ssh from asking questions, and from waiting minutes for a host that is down.
    "-T",
    "-oBatchMode=yes",
    "-oConnectTimeout=10",
    // It uses a shared connection, but offers none: other sessions would end with this job.
    "-oControlMaster=no",
    // A command that is configured for logins would make ssh refuse ours.
    "-oRemoteCommand=none",
];

const HOST_MARK: &str = "@spmd-host ";

// The scripts are single-quoted for any login shell, csh and fish too, so they have no `'`, `!`,
// backslash or line break. A mark is split, in case the command itself is printed.
const GREET: &str = r#"echo @spmd""-host $(uname -sm)"#;

/// Reads the launcher's path, and runs it.
const RUN_INSTALLED: &str =
    r#"IFS= read -r p || exit; test -x "$p" && exec "$p" agent; echo @spmd""-agent missing"#;

/// Reads the launcher's length and bytes, and runs them. The file has lost its name before it is
/// written, so it cannot be left behind.
const RUN_COPY: &str = concat!(
    r#"read -r n && f=$(mktemp) && chmod 700 "$f" && exec 3>"$f" 4<"$f" && rm "$f" && "#,
    r#"head -c "$n" >&3 && exec 3>&- && exec /proc/self/fd/4 agent"#,
);

/// What is the same for every host.
pub(in crate::run) struct Ssh {
    command: CommandLine,
    launcher: PathBuf,
    pub(super) setup: Setup,
}

/// Why a host cannot be used.
pub(super) enum Trouble {
    /// The stream has ended at this step. What ssh has printed may tell more.
    Ended(String),
    /// The launcher's exit code, and the whole story.
    Known(u8, String),
}

impl Ssh {
    pub(in crate::run) fn new(args: &Args, program: &Program) -> Result<Self, Ending> {
        let failed = |what: &str, error| Ending::error(1, format!("cannot find {what}: {error}"));
        let launcher = env::current_exe().map_err(|error| failed("the launcher's file", error))?;
        let mut program = program.clone();
        let mut found_at = None;
        if Path::new(&program.path).components().count() == 1 {
            found_at = find_on_path(&program.path).map(OsString::from);
        } else {
            program.path =
                path::absolute(&program.path).map_err(|e| failed("the program", e))?.into();
        }
        // What `-x` names comes last, and so wins.
        program.variables.splice(..0, env::vars_os().filter(|(name, _)| is_always_passed(name)));
        if program.flow == Flow::Direct {
            program.flow = Flow::Bytes;
        }
        let folder = env::current_dir().ok().map(OsString::from);
        let liveness = liveness(&program).map_err(|why| Ending::error(2, why))?;
        let setup = Setup { program, found_at, is_copied: args.copy, folder, liveness };
        let ssh = Self { command: args.ssh.clone(), launcher, setup };
        if args.copy && !(ssh.program_file().is_absolute() && ssh.program_file().is_file()) {
            let name = args.command[0].display();
            let why = "no such program; write ./NAME for one in this folder";
            return Err(Ending::error(127, format!("cannot copy {name}: {why}")));
        }
        Ok(ssh)
    }

    pub(super) fn program_file(&self) -> &Path {
        Path::new(self.setup.found_at.as_ref().unwrap_or(&self.setup.program.path))
    }

    pub(super) fn command(&self, place: &Place) -> Command {
        let CommandLine { program, arguments } = &self.command;
        let mut command = Command::new(program);
        // ssh keeps the first value of an option, so the user's own win. Another program may not
        // know ours.
        command.args(arguments);
        if program.file_stem().is_some_and(|name| name == "ssh") {
            command.args(OPTIONS);
        }
        let script = if self.setup.is_copied { RUN_COPY } else { RUN_INSTALLED };
        command.arg(place.to_string()).arg(format!("exec sh -c '{GREET}; {script}'"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env_remove("SSH_CONNECTION");
        command
    }

    /// Talks to the script until the agent has answered. `progress` is called at each step.
    pub(super) fn start_agent(
        &self,
        to: &mut impl Write,
        from: &mut impl BufRead,
        progress: impl Fn(),
    ) -> Result<(), Trouble> {
        let theirs = link::line_after(from, HOST_MARK);
        let theirs = theirs.map_err(|_| Trouble::Ended("cannot log in".into()))?;
        let ours = os::platform();
        if theirs != ours {
            return Err(Trouble::Known(1, format!("it is {theirs}, but this host is {ours}")));
        }
        let path = self.launcher.display();
        let advice = "install this version at that path, or add --copy";
        let (sent, failure) = if self.setup.is_copied {
            let failure = "cannot run a copy of the launcher in its $TMPDIR or /tmp".to_owned();
            (self.send_launcher(to, progress), failure)
        } else {
            let line = [self.launcher.as_os_str().as_encoded_bytes(), b"\n"].concat();
            (to.write_all(&line), format!("{path} is another version or does not run; {advice}"))
        };
        if let Err(error) = sent
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            return Err(Trouble::Known(1, format!("cannot send it {path}: {error}")));
        }
        let theirs = link::line_after(from, AGENT_MARK).map_err(|_| Trouble::Ended(failure))?;
        match link::version() {
            ours if theirs == ours => Ok(()),
            _ if theirs == "missing" => {
                Err(Trouble::Known(127, format!("it has no {path}; {advice}")))
            }
            ours => {
                Err(Trouble::Known(1, format!("{path} is version {theirs}, not {ours}; {advice}")))
            }
        }
    }

    fn send_launcher(&self, to: &mut impl Write, progress: impl Fn()) -> io::Result<()> {
        let file = File::open(&self.launcher)?;
        to.write_all(format!("{}\n", file.metadata()?.len()).as_bytes())?;
        for_each_chunk(file, |chunk| to.write_all(&chunk).inspect(|()| progress()))
    }
}

pub(super) fn for_each_chunk(
    mut file: File,
    mut take: impl FnMut(Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        if (&mut file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? == 0 {
            return Ok(());
        }
        take(chunk)?;
    }
}

fn is_always_passed(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"SPMD_") || name == "RUST_LOG" || name == "RUST_BACKTRACE"
}

fn find_on_path(name: &OsStr) -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    let found = env::split_paths(&folders).map(|folder| folder.join(name)).find(|it| it.is_file());
    path::absolute(found?).ok()
}

/// The ranks' `SPMD_LIVENESS`, which holds for the connections to their hosts too.
fn liveness(program: &Program) -> Result<Duration, String> {
    let variable = program.variables.iter().rfind(|(name, _)| name == "SPMD_LIVENESS");
    let text = variable.map(|(_, value)| value.to_string_lossy()).unwrap_or_default();
    match args::duration(&text) {
        _ if text.trim().is_empty() => Ok(LIVENESS),
        Ok(liveness) if !liveness.is_zero() => Ok(liveness),
        _ => Err(format!("SPMD_LIVENESS is {text:?}, but must be a time such as 90s, or off")),
    }
}
