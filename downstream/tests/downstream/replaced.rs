//! Training on processes that are started by hand, of which one is killed and replaced.

use std::env;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Child, Command, Stdio};

use downstream::replicas::train;
use rustix::process::{Signal, getpid, kill_process};

use crate::watchdog;

const TEST: &str = "replaced::a_killed_rank_changes_no_bit_of_the_weights";

/// Runs the test again as one of three ranks.
fn start(rank: usize, fatal_step: Option<usize>) -> Child {
    // An address of this test's own, on which no port is taken.
    let [_, a, b, c] = process::id().to_be_bytes();
    Command::new(env::current_exe().unwrap())
        .args([TEST, "--exact", "--nocapture"])
        .envs([("SPMD_SIZE", "3"), ("SPMD_SECRET", "of this test"), ("SPMD_TIMEOUT", "60")])
        .env("SPMD_ADDR", format!("127.{}.{b}.{c}:7000", a + 1))
        .env("SPMD_RANK", rank.to_string())
        .envs(fatal_step.map(|step| ("FATAL_STEP", step.to_string())))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

fn be_a_rank() {
    let fatal_step = env::var("FATAL_STEP").ok().map(|step| step.parse().unwrap());
    let outcome = spmd::run(|world| {
        let weights = train(world, |step| {
            if Some(step) == fatal_step {
                kill_process(getpid(), Signal::KILL).unwrap();
            }
        });
        println!("weights: {:?}", weights?);
        Ok(())
    });
    outcome.unwrap();
}

fn weights(rank: Child) -> String {
    let output = rank.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    text.split_once("weights: ").unwrap().1.lines().next().unwrap().to_owned()
}

#[test]
fn a_killed_rank_changes_no_bit_of_the_weights() {
    if env::var_os("SPMD_RANK").is_some() {
        return be_a_rank();
    }
    watchdog(|| {
        let undisturbed = [0, 1, 2].map(|rank| start(rank, None)).map(weights);
        assert!(!undisturbed[0].starts_with("[0.0,"), "{undisturbed:?}");
        for victim in [0, 2] {
            let mut ranks = [0, 1, 2].map(|rank| start(rank, (rank == victim).then_some(7)));
            assert_eq!(ranks[victim].wait().unwrap().signal(), Some(Signal::KILL.as_raw()));
            ranks[victim] = start(victim, None);
            assert_eq!(ranks.map(weights), undisturbed, "rank {victim} was killed");
        }
    });
}
