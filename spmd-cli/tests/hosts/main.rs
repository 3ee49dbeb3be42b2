//! `spmd run` on several hosts, through a real `sshd` on each. The tests need root:
//!
//! ```text
//! cargo test -p spmd-cli --test hosts -- --ignored
//! ```
#![cfg(target_os = "linux")]

mod cluster;
mod endings;
mod interface;
mod refusals;
mod respawn;
mod streams;
#[path = "../support/mod.rs"]
mod support;

use cluster::{Cluster, HOSTS};
use support::finish;
use support::programs::{code_of, greet, program};

/// The options and command line with which `--copy` sends a [`program`] itself, and not `env`.
fn copied(program: &[String]) -> Vec<&str> {
    ["--copy", "-x"].into_iter().chain(program[1..].iter().map(String::as_str)).collect()
}

#[test]
#[ignore = "needs root and sshd"]
fn one_world_forms_on_hosts_that_have_nothing_installed() {
    let looking = program(|| {
        code_of(spmd::run(|world| {
            let neighbours = world.split_host()?.size();
            assert_eq!(neighbours, [2, 2, 2, 2, 1][world.rank()]);
            let maps = std::fs::read_to_string("/proc/self/maps")?;
            assert!(neighbours == 1 || maps.contains("/memfd:"));
            greet(world)
        }))
    });
    let cluster = Cluster::new();
    for host in HOSTS {
        cluster.uninstall(host);
    }
    for hosts in ["a:2,tester@b:2,c", "localhost:2,b:2,c", "a:2,localhost:2,192.0.2.3"] {
        finish(cluster.run("--hosts").arg(hosts).args(copied(&looking))).greeted(&[5]);
        assert!(HOSTS.iter().all(|host| cluster.on(host, "ls -A /run/tmp").is_empty()));
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn ranks_are_where_the_host_file_says_and_start_in_the_same_folder_or_at_home() {
    let (cluster, folder) = (Cluster::new(), tempfile::tempdir().unwrap());
    let work = folder.path().join("my work");
    std::fs::create_dir(&work).unwrap();
    std::fs::write(work.join("hosts"), "\u{feff}b slots=2 # fast\r\n\r\nlocalhost\r\na:5").unwrap();
    cluster.on("a", &format!("mount -t tmpfs tmpfs {}", folder.path().display()));
    let text = r#"echo "$SPMD_RANK $(hostname) $(pwd)""#;
    let run = finish(cluster.script("--hostfile hosts -n 4", text).current_dir(&work)).succeeded();
    let at_work = ["0 b", "1 b", "2 login"].map(|start| format!("{start} {}", work.display()));
    assert_eq!(run.sorted_lines()[..3], at_work);
    assert_eq!(run.sorted_lines()[3..], ["3 a /run/home"]);
}

#[test]
#[ignore = "needs root and sshd"]
fn rank_0_listens_where_the_user_says() {
    let greeter = program(|| {
        assert_eq!(std::env::var("SPMD_ADDR").unwrap(), "198.51.100.1:7000");
        code_of(spmd::run(greet))
    });
    let cluster = Cluster::new();
    let mut launcher = cluster.run("--hosts a,b");
    finish(launcher.args(greeter).env("SPMD_ADDR", "198.51.100.1:7000")).greeted(&[2]);
}
