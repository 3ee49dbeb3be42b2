//! The hosts that `cluster.sh` makes.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::{SPMD, command, eventually, finish};

pub(crate) const HOSTS: [&str; 3] = ["a", "b", "c"];

pub(crate) struct Cluster {
    script: Child,
    /// A process on the login node, and one on each host.
    pids: Vec<String>,
    _folder: TempDir,
}

impl Cluster {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut script = command(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hosts/cluster.sh"));
        script.arg(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut script, mut line) = (script.spawn().unwrap(), String::new());
        BufReader::new(script.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let pids: Vec<_> = line.split_whitespace().map(str::to_owned).collect();
        assert_eq!(pids.len(), 4, "the cluster needs root, iproute2 and openssh-server");
        Self { script, pids, _folder: folder }
    }

    /// `spmd run` on the login node, with these options, which have spaces between them.
    pub(crate) fn run(&self, options: &str) -> Command {
        let mut command = self.enter("login");
        command.args([SPMD, "run"]).args(options.split_whitespace());
        command
    }

    /// `spmd run` of a shell script.
    pub(crate) fn script(&self, options: &str, text: &str) -> Command {
        let mut command = self.run(options);
        command.args(["sh", "-c", text]);
        command
    }

    /// Runs a script on a host or on `login`, and returns what it prints.
    #[track_caller]
    pub(crate) fn on(&self, host: &str, script: &str) -> String {
        finish(self.enter(host).args(["sh", "-ec", script])).succeeded().stdout
    }

    /// Hides the folder that holds the launcher and all that was built with it.
    pub(crate) fn uninstall(&self, host: &str) {
        self.on(host, &format!(r#"mount -t tmpfs tmpfs "$(dirname '{SPMD}')""#));
    }

    #[track_caller]
    pub(crate) fn await_no_copies(&self) {
        eventually("no copy is left", || {
            HOSTS.iter().all(|host| self.on(host, "ls -A /run/tmp").is_empty())
        });
    }

    /// A command that runs its arguments on a host or on `login`, in the test's working folder.
    pub(crate) fn enter(&self, host: &str) -> Command {
        let index = HOSTS.iter().position(|&name| name == host).map_or(0, |index| index + 1);
        let mut command = command("nsenter");
        command.args(["--target", &self.pids[index], "--net", "--mount", "--uts", "--wd=."]);
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.script.wait();
    }
}
