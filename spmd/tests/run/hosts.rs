//! Jobs with no settings, among other users and across hosts. All of these tests need root.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::*;
use crate::network::{Network, address};
use crate::processes::Job;

/// All that passes the switch of a network.
struct Capture(Child, TempDir);

impl Capture {
    fn start(network: &Network) -> Self {
        let (folder, prefix) = (tempfile::tempdir().unwrap(), network.switch.prefix());
        let file = fs::File::create(folder.path().join("wire")).unwrap();
        let mut tcpdump = Command::new(&prefix[0]);
        tcpdump.args([&prefix[1], "tcpdump", "--immediate-mode", "-s", "16384", "-B", "16384"]);
        tcpdump.args(["-Uni", "switch", "-w", "-", "tcp"]).stdout(file).stderr(Stdio::piped());
        let mut capture = Self(tcpdump.spawn().unwrap(), folder);
        let mut lines = BufReader::new(capture.0.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("listening on")), "tcpdump has failed");
        capture
    }

    fn finish(self) -> Vec<u8> {
        thread::sleep(Duration::from_millis(500));
        fs::read(self.1.path().join("wire")).unwrap()
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

const TEXT: &[u8] = b"the weights of the model";

fn start_on(network: &Network, host: usize, variables: &str) -> Process {
    start_under(&network.hosts[host].prefix().join(" "), variables)
}

#[test]
#[ignore = "needs root, for network namespaces and tcpdump"]
fn with_only_a_rank_a_size_and_an_address_nothing_on_the_wire_is_readable() {
    program(|world| {
        let message = TEXT.repeat(100);
        assert!(world.all_gather(&message)?.iter().all(|theirs| *theirs == message));
        greet(world)
    });
    for (setting, is_readable) in
        [("", false), ("SPMD_TOPOLOGY=star", false), ("SPMD_TLS=off", true)]
    {
        let (network, home) = (Network::new(3), tempfile::tempdir().unwrap());
        let capture = Capture::start(&network);
        let job = format!("XDG_CONFIG_HOME=;HOME={};SPMD_SIZE=4;{setting}", home.path().display());
        let start = |(rank, host)| {
            start_on(
                &network,
                host,
                &format!("{job};SPMD_ADDR={}:7000;SPMD_RANK={rank}", address(0)),
            )
        };
        assert_greeted([(0, 0), (1, 1), (2, 2), (3, 0)].map(start), 4);

        let wire = capture.finish();
        let shows = |part: &[u8]| wire.windows(part.len()).any(|window| window == part);
        let secret = fs::read(home.path().join(".config/spmd/secret")).unwrap();
        assert!(wire.len() > 6 * 100 * TEXT.len(), "only {} bytes were seen", wire.len());
        assert_eq!([shows(TEXT), shows(b"\0spmd")], [is_readable; 2], "{setting}");
        assert!(!shows(secret.trim_ascii()));
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_master_that_is_told_localhost_or_an_address_that_only_leads_to_it_is_found() {
    program(greet);
    let (network, service) = (Network::new(2), "198.51.100.7");
    network.hosts[1].run(&format!(
        "ip route add default dev eth0
         nft add table ip test
         nft add chain ip test output '{{ type nat hook output priority -100; }}'
         nft add rule ip test output ip daddr {service} dnat to {}",
        address(0)
    ));
    for masters in [["localhost", &address(0)], [service, service]] {
        let start = |rank: usize| {
            let job = format!("WORLD_SIZE=2;MASTER_PORT=23456;MASTER_ADDR={}", masters[rank]);
            start_on(&network, rank, &format!("{job};RANK={rank};SPMD_TIMEOUT=30"))
        };
        assert_greeted([0, 1].map(start), 2);
    }
}

/// A folder that every user can write to, with this test's program in it.
fn public_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o1777)).unwrap();
    // Another thread's child could keep a file that this process has written from being run.
    let mut copy = Command::new("install");
    copy.arg(std::env::current_exe().unwrap()).arg(folder.path().join("program"));
    assert!(copy.status().unwrap().success());
    folder
}

#[test]
#[ignore = "needs root, to be two users"]
fn another_user_with_the_same_variables_cannot_take_a_rank() {
    program(greet);
    const OWNER: u32 = 60_001;
    const OTHER: u32 = 60_002;
    let folder = public_folder();
    let [own_home, other_home] = [OWNER, OTHER].map(|user| {
        let home = folder.path().join(user.to_string());
        fs::create_dir(&home).and_then(|()| chown(&home, Some(user), Some(user))).unwrap();
        home.display().to_string()
    });
    for homes in [[&*own_home, &other_home], [&own_home, &own_home], ["/nonexistent"; 2]] {
        let job = Job::new(2, "localhost");
        let port = job.variables.rsplit(':').next().unwrap();
        let start = |user, home, rank| {
            let mut command = Command::new(folder.path().join("program"));
            command.uid(user).gid(user).env("TMPDIR", folder.path());
            let mpirun = "OMPI_COMM_WORLD_SIZE=2;OMPI_COMM_WORLD_LOCAL_SIZE=2;OMPI_COMM_WORLD_RANK";
            let variables =
                format!("XDG_CONFIG_HOME=;HOME={home};PMIX_NAMESPACE={port};{mpirun}={rank}");
            start_as(command, &variables)
        };
        let first = start(OWNER, homes[0], 0);
        let intruder = start(OTHER, homes[1], 1);
        // It keeps trying for some seconds, since that rank 0 may be another job's. The job forms
        // after it has given up in one case, and while it still tries in the others.
        if homes[1] == other_home {
            assert_failed(intruder, "the secrets differ");
        } else {
            thread::sleep(Duration::from_secs(1));
        }
        assert_greeted([first, start(OWNER, homes[0], 1)], 2);
    }
}
