//! PyTorch's `torchrun`.

use crate::support::{Running, command};
use crate::{SECRET, assert_solved, assert_two_jobs_stay_apart, cg, provided, words};

#[test]
#[ignore = "needs PyTorch: run .ci/launchers --all"]
fn on_one_host_it_needs_no_settings_and_keeps_jobs_apart() {
    assert_two_jobs_stay_apart("RANK", |size| {
        let port = 29_500 + size;
        let arguments = format!("--no-python --nproc-per-node {size} --master-port {port}");
        words(&provided("TORCHRUN"), &arguments)
    });
}

#[test]
#[ignore = "needs PyTorch and two hosts: run .ci/launchers --all"]
fn across_hosts_it_needs_only_the_secret() {
    let agent = |node, host: &str| {
        let line = format!(
            "SPMD_SECRET='{SECRET}' {} --no-python --nnodes 2 --nproc-per-node 2 \
             --node-rank {node} --master-addr n03 {}",
            provided("TORCHRUN"),
            cg().join(" ")
        );
        Running::start(command("ssh").args([host, &line]))
    };
    let (first, second) = (agent(0, "n03"), agent(1, "n01"));
    assert_solved(first.finish(), 4);
    assert_eq!(second.finish().succeeded().stdout, "");
}
