//! The `train` example outlives its ranks, on hosts that have nothing installed.

use std::path::Path;

use crate::cluster::{Cluster, HOSTS};
use crate::support::{Finished, Running, SPMD, finish, spmd_run};

/// Enough to outlast the kills.
const EPOCHS: &str = "90";

#[test]
#[ignore = "needs root, sshd and the example: cargo build --example train --features train"]
fn training_ends_with_the_same_bits_though_two_ranks_are_killed() {
    let train = Path::new(SPMD).with_file_name("examples/train");
    let checksum = |run: Finished| run.succeeded().stdout.lines().last().unwrap().to_owned();
    let undisturbed = checksum(finish(spmd_run(5).arg(&train).arg(EPOCHS)));
    assert!(undisturbed.contains("checksum"), "{undisturbed}");

    let cluster = Cluster::new();
    for host in HOSTS {
        cluster.uninstall(host);
    }
    let mut launcher = cluster.run("--hosts a:2,b:2,c:1 --copy --respawn 2");
    let launcher = Running::start(launcher.arg(&train).arg(EPOCHS));
    for host in ["a", "c"] {
        assert!(launcher.line().starts_with("epoch"));
        cluster.on(host, "kill -s KILL $(pgrep --ns $$ --nslist net --oldest --exact train)");
    }
    let run = launcher.finish();
    for rank in [0, 4] {
        assert!(
            run.stderr.contains(&format!("rank {rank} was killed by SIGKILL; respawn")),
            "{run}"
        );
    }
    assert_eq!(checksum(run), undisturbed);
    cluster.await_no_copies();
}
