//! PyTorch's `torchrun`.

use std::time::Duration;

use crate::support::programs::{code_of, greet, program};
use crate::support::{Running, command};
use crate::{assert_shares_memory, assert_solved, assert_two_jobs_stay_apart, cg, provided, words};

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
fn across_hosts_it_needs_no_settings() {
    let agent = |node, host: &str| {
        let line = format!(
            "{} --no-python --nnodes 2 --nproc-per-node 2 \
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

#[test]
#[ignore = "needs PyTorch: run .ci/launchers --all"]
fn it_shares_memory() {
    let arguments = "--no-python --nproc-per-node 2 --master-port 29510";
    assert_shares_memory(&mut words(&provided("TORCHRUN"), arguments));
}

#[test]
#[ignore = "needs PyTorch and two hosts: run .ci/launchers --all"]
fn a_job_forms_again_when_its_agents_have_counted_restarts_differently() {
    let failing_once = program(|| {
        code_of(spmd::run(|world| {
            let is_first_attempt = !std::fs::exists("/run/torchrun-failed")?;
            world.barrier()?;
            if is_first_attempt && world.rank() == 1 {
                std::fs::write("/run/torchrun-failed", "")?;
                return Err("the first attempt fails".into());
            } else if is_first_attempt {
                // This rank's agent restarts it without counting a failure.
                std::thread::sleep(Duration::from_secs(600));
            }
            greet(world)
        }))
    });
    let agent = |host: &str| {
        let line = format!(
            "{} --no-python --nnodes 2 --max-restarts 2 --rdzv-backend c10d \
             --rdzv-endpoint 10.77.0.2:29400 --rdzv-conf is_host={} --local-addr {host} {}",
            provided("TORCHRUN"),
            u8::from(host == "n02"),
            failing_once.join(" ")
        );
        Running::start(command("ssh").args([host, &line]))
    };
    let [mut first, second] = [agent("n02"), agent("n01")].map(|agent| agent.finish().succeeded());
    first.stdout += &second.stdout;
    first.greeted(&[2]);
}
