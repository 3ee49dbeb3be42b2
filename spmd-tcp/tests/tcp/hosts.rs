//! Several hosts, with the addresses, firewalls and faults of real networks.

use std::thread::sleep;
use std::time::Instant;

use spmd_core::ErrorKind::{Io, Lost};
use spmd_core::Transport;
use spmd_core::op::Max;
use spmd_tcp::Topology::{self, Auto, Mesh, Star};

use crate::support::job::{Cues, Job, Part, Program, say};
use crate::support::network::{Network, address, address_v6};
use crate::support::*;

const PORT: u16 = 7000;

/// Each rank's host, and the address by which it knows rank 0's.
fn start<'a>(
    program: &'a Program,
    network: &Network,
    part: &Part,
    places: &[(usize, &str)],
) -> Job<'a> {
    let mut job = program.job();
    for (rank, (host, ip)) in places.iter().enumerate() {
        job.spawn(&part.of(rank, format!("{ip}:{PORT}")), &network.hosts[*host].prefix());
    }
    job
}

fn start_one_per_host<'a>(program: &'a Program, network: &Network, part: &Part) -> Job<'a> {
    let first = address(0);
    start(program, network, part, &Vec::from_iter((0..part.size).map(|host| (host, &*first))))
}

fn talk_to_everyone(part: &Part, _: &Cues) -> spmd_core::Result<()> {
    let mut world = part.join()?;
    exercise(&mut world)?;
    world.close()
}

fn expect_full_mesh(job: &mut Job<'_>, size: usize) {
    job.expect_success();
    for rank in 1..size {
        job.expect(rank, &format!("direct links to {} ranks", size - 1));
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_mesh_forms_between_ranks_that_joined_by_loopback_and_remote_ones() {
    let program = Program::new(talk_to_everyone);
    side_by_side([Auto, Mesh], |topology| {
        let (network, first) = (Network::new(2), address(0));
        // Debian makes a host's own name 127.0.1.1. Local ranks are above and below remote ones.
        let places = [(0, "0.0.0.0"), (0, "127.0.1.1"), (1, &first), (0, "127.0.0.1"), (1, &first)];
        expect_full_mesh(&mut start(&program, &network, &Part::new(5, topology), &places), 5);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_mesh_forms_over_ipv6_and_over_both_families() {
    let program = Program::new(talk_to_everyone);
    let (v4, v6) = (address(0), format!("[{}]", address_v6(0)));
    side_by_side([&v6, &v4], |other| {
        let places = [(0, "[::]"), (0, "[::1]"), (1, other), (2, &v6), (1, &v6), (2, other)];
        let network = Network::new(3);
        expect_full_mesh(&mut start(&program, &network, &Part::new(6, Mesh), &places), 6);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_container_bridge_with_the_same_address_on_every_host_misleads_nobody() {
    let program = Program::new(talk_to_everyone);
    side_by_side([Auto, Mesh], |topology| {
        let (network, first, bridge) = (Network::new(3), address(0), "198.51.100.1");
        for host in &network.hosts {
            host.run(&format!(
                "ip link add docker0 up type bridge; ip address add {bridge}/24 dev docker0"
            ));
        }
        let places =
            [(0, "0.0.0.0"), (0, bridge), (1, &first), (2, &first), (1, &first), (2, &first)];
        expect_full_mesh(&mut start(&program, &network, &Part::new(6, topology), &places), 6);
    });
}

#[test]
#[ignore = "needs root, for network namespaces and nftables"]
fn behind_a_firewall_auto_falls_back_and_mesh_names_the_pair() {
    let program = Program::new(talk_to_everyone);
    let cases = ["drop", "reject"].map(|action| [Auto, Star, Mesh].map(|t| (t, action)));
    side_by_side(cases.concat(), |(topology, action): (Topology, _)| {
        let network = Network::new(3);
        for host in &network.hosts {
            host.filter(&format!("tcp dport != {PORT} tcp flags == syn {action}"));
        }
        let mut job = start_one_per_host(&program, &network, &Part::new(3, topology));
        let all_there = job.expect(0, ": 3 of 3").time;
        let pair = format!("rank 2 cannot reach rank 1 at {}:", address(1));
        if topology == Mesh {
            for rank in 0..3 {
                let line = job.expect_error(rank, Lost, Some(1));
                assert!(line.text.contains(&pair), "{}", line.text);
            }
            return;
        }
        job.expect_success();
        assert!(all_there.elapsed() < 6 * SECOND, "it took {:?}", all_there.elapsed());
        if topology == Auto {
            job.expect(0, "WARN all 3 ranks have joined, but the mesh falls back on rank 0");
            job.expect(2, &format!("WARN {pair}"));
        } else {
            assert!(!job.transcript().contains("WARN"), "{}", job.transcript());
        }
    });
}

#[test]
#[ignore = "needs root, for network namespaces and nftables"]
fn only_the_pair_that_cannot_connect_goes_through_rank_0() {
    let program = Program::new(|part, _| {
        let mut world = part.join()?;
        exercise(&mut world)?;
        let (rank, mut answer) = (part.rank, vec![0; 8 * MIB]);
        if rank % 2 == 1 {
            // Rank 0 has left, and still has to route.
            assert_error(world.probe(Some(0), None), spmd_core::ErrorKind::Left, Some(0), &[]);
            world.send_recv(4 - rank, 4 - rank, 0, &pattern(8 * MIB, rank), &mut answer)?;
            assert!(answer == pattern(8 * MIB, 4 - rank));
        }
        world.close()
    });
    let network = Network::new(4);
    network.hosts[1].filter(&format!("ip saddr {} drop", address(3)));
    let mut job = start_one_per_host(&program, &network, &Part::new(4, Auto));
    job.expect_success();
    job.expect(0, "such as ranks 1 and 3");
    for (rank, links) in [(1, 2), (2, 3), (3, 2)] {
        job.expect(rank, &format!("direct links to {links} ranks"));
    }
}

#[test]
#[ignore = "needs root, for network namespaces and tc"]
fn a_throttled_message_may_take_ten_times_the_liveness_and_the_timeout() {
    let program = Program::new(|part, _| {
        let (world, message) = (part.join()?, pattern(12 * MIB, 0));
        // The barrier's last frame to rank 2 may be behind the first part of the message.
        let (start, answered) = (Instant::now(), part.variant == 1);
        world.barrier()?;
        world.set_timeout(Some(SECOND))?;
        if part.rank == 1 {
            world.send(2, 0, &message)?;
            if answered {
                world.recv::<u8>(2, 0)?;
            }
        } else if part.rank == 2 {
            assert!(world.recv::<u8>(1, 0)? == message);
            assert!(start.elapsed() > 10 * SECOND, "the link is not slow enough");
            if answered {
                world.send(1, 0, &[0_u8])?;
            }
        }
        world.close()
    });
    // The sender either closes at once, or waits for an answer.
    side_by_side(crossed([0, 1]), |(topology, variant)| {
        let network = Network::new(3);
        network.switch.run("tc qdisc add dev port2 root tbf rate 9mbit burst 32kb latency 50ms");
        let part = Part { liveness: SECOND, variant, ..Part::new(3, topology) };
        start_one_per_host(&program, &network, &part).expect_success();
    });
}

#[test]
#[ignore = "needs root, for network namespaces and nftables"]
fn a_link_that_drops_everything_is_lost_on_every_rank() {
    let program = Program::new(|part, _| {
        let (world, mut buffer) = (part.join()?, vec![0_u8; 4 * MIB]);
        world.barrier()?;
        say("reducing");
        loop {
            world.all_reduce(&mut buffer, Max)?;
        }
    });
    side_by_side([(Star, 0, 2), (Mesh, 0, 2), (Mesh, 1, 3)], |(topology, a, b)| {
        let (network, liveness) = (Network::new(4), 2 * SECOND);
        let part = Part { liveness, ..Part::new(4, topology) };
        let mut job = start_one_per_host(&program, &network, &part);
        job.expect_from_all("reducing");
        sleep(SECOND / 5);
        network.hosts[a].filter(&format!("ip saddr {} drop", address(b)));
        network.hosts[b].filter(&format!("ip saddr {} drop", address(a)));
        let cut = Instant::now();
        for rank in 0..4 {
            let line = job.expect(rank, "outcome: Lost");
            let names = |end| line.text.contains(&format!("Lost Some({end})"));
            assert!(names(a) || names(b), "{}", job.transcript());
            assert!(line.time - cut < liveness + 2 * SECOND, "it took {:?}", line.time - cut);
        }
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn ranks_share_memory_and_a_number_within_a_host_and_use_tcp_between_hosts() {
    let program = Program::new(|part, _| {
        let transport = part.transport()?;
        let host = transport.host().unwrap();
        let mut world = World::new(transport, Default::default())?;
        let hosts = world.all_gather(&[host])?.concat();
        assert!((0..5).all(|rank| (hosts[rank] == host) == (rank % 2 == part.rank % 2)));
        let mut buffer = vec![part.rank as u8; 4 * MIB];
        world.all_reduce(&mut buffer, Max)?;
        assert!(buffer.iter().all(|&byte| byte == 4));
        exercise(&mut world)?;
        world.close()
    });
    let (network, first) = (Network::new(2), address(0));
    let places = Vec::from_iter((0..5).map(|rank| (rank % 2, &*first)));
    let mut job = start(&program, &network, &Part::new(5, Shared), &places);
    expect_full_mesh(&mut job, 5);
    for rank in 0..5 {
        job.expect(rank, &format!("shares memory with {} ranks", 2 - rank % 2));
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_host_without_loopback_says_so_at_once() {
    let program = Program::new(talk_to_everyone);
    side_by_side([0, 1], |rank| {
        let (mut job, part) =
            (program.job(), Part::new(2, Auto).of(rank, format!("127.0.0.1:{PORT}")));
        job.spawn(&part, &["unshare", "--net"].map(String::from));
        assert!(job.expect_error(rank, Io, None).text.contains("loopback interface is down"));
    });
}
