//! `SPMD_INTERFACE`, on hosts with two networks.

use rustix::process::{Signal, getpid, kill_process};

use crate::cluster::Cluster;
use crate::support::programs::{code_of, greet, program};
use crate::support::{command, finish};

#[test]
#[ignore = "needs root and sshd"]
fn all_links_between_hosts_use_it_also_after_a_rejoin() {
    let looking = program(|| {
        code_of(spmd::run(|world| {
            if world.rank() == 0 && std::env::var("SPMD_RESTART")? == "0" {
                kill_process(getpid(), Signal::KILL)?;
            }
            while world.barrier().is_err() {
                spmd::rejoin(world)?;
            }
            let others = ["-Htn", "state", "established", "not", "sport", "22"];
            let links = finish(command("ss").args(others)).succeeded().stdout;
            assert!(links.contains("198.51.100.") && !links.contains("192.0.2."), "{links}");
            greet(world)
        }))
    });
    let cluster = Cluster::new();
    for interface in [" ETH1 ", "198.51.100.0/24"] {
        let mut launcher = cluster.run("--hosts a:2,b:2,c --respawn 1");
        finish(launcher.args(&looking).env("SPMD_INTERFACE", interface)).greeted(&[5]);
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_without_it_says_what_it_has() {
    let greeter = program(|| code_of(spmd::run(greet)));
    let cluster = Cluster::new();
    let run = |hosts| {
        finish(cluster.run("--hosts").arg(hosts).args(&greeter).env("SPMD_INTERFACE", "eth1"))
    };
    cluster.on("b", "ip link delete eth1");
    for hosts in ["a,b", "b,a", "b:2"] {
        run(hosts)
            .refused("this host has no address there; it has lo (127.0.0.1), eth0 (192.0.2.2)");
    }
    cluster.on("c", "ip route replace 198.51.100.0/24 dev eth0");
    run("a,c").refused("no route from there to rank 0 at 198.51.100.1");
}
