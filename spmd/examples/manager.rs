//! A manager that gives each worker a new task when it finishes the last, so that tasks of uneven
//! length keep everyone busy. Tasks and answers are ordinary serde types.
//!
//! ```text
//! cargo run --release --example manager --features serde
//! ```

use std::ops::Range;

use serde::{Deserialize, Serialize};
use spmd::{Transport, World};

const MANAGER: usize = 0;
const TASK: u32 = 0;
const ANSWER: u32 = 1;

const LIMIT: u64 = 1_000_000;
/// Both are well known for numbers below a million.
const PRIMES: usize = 78_498;
const LONGEST_COLLATZ: (u32, u64) = (524, 837_799);

#[derive(Serialize, Deserialize)]
enum Task {
    CountPrimes(Range<u64>),
    LongestCollatz(Range<u64>),
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Primes(usize),
    Collatz { steps: u32, start: u64 },
}

fn main() -> Result<(), spmd::LaunchError> {
    spmd::run(|world| {
        if world.rank() != MANAGER {
            return Ok(work(world)?);
        }
        let ranges = (1..LIMIT).step_by(10_000).map(|start| start..LIMIT.min(start + 10_000));
        let tasks = ranges.flat_map(|r| [Task::CountPrimes(r.clone()), Task::LongestCollatz(r)]);

        let (mut primes, mut longest) = (0, (0, 1));
        for answer in manage(world, tasks)? {
            match answer {
                Answer::Primes(count) => primes += count,
                Answer::Collatz { steps, start } => longest = longest.max((steps, start)),
            }
        }
        println!("below {LIMIT} there are {primes} primes");
        println!("the longest Collatz sequence takes {} steps, from {}", longest.0, longest.1);
        if (primes, longest) != (PRIMES, LONGEST_COLLATZ) {
            return Err("those are not the known answers".into());
        }
        Ok(())
    })
}

/// The answers, in the order in which they came.
fn manage<T: Transport>(
    world: &mut World<T>,
    mut tasks: impl Iterator<Item = Task>,
) -> spmd::Result<Vec<Answer>> {
    let mut idle: Vec<usize> = (1..world.size()).collect();
    let mut busy = 0;
    let mut answers = Vec::new();
    loop {
        for worker in idle.drain(..) {
            // `None` sends the worker home.
            let task = tasks.next();
            world.send_value(worker, TASK, &task)?;
            busy += usize::from(task.is_some());
        }
        if busy == 0 {
            // Tasks are left only in a world of one, which has no workers.
            answers.extend(tasks.map(solve));
            return Ok(answers);
        }
        let worker = world.probe(None, Some(ANSWER))?.source();
        answers.push(world.recv_value(worker, ANSWER)?);
        idle.push(worker);
        busy -= 1;
    }
}

fn work<T: Transport>(world: &mut World<T>) -> spmd::Result<()> {
    let mut solved = 0;
    while let Some(task) = world.recv_value(MANAGER, TASK)? {
        world.send_value(MANAGER, ANSWER, &solve(task))?;
        solved += 1;
    }
    println!("worker {} solved {solved} tasks", world.rank());
    Ok(())
}

fn solve(task: Task) -> Answer {
    match task {
        Task::CountPrimes(range) => Answer::Primes(range.filter(|&n| is_prime(n)).count()),
        Task::LongestCollatz(range) => {
            let (steps, start) = range.map(|n| (collatz_steps(n), n)).max().unwrap_or((0, 1));
            Answer::Collatz { steps, start }
        }
    }
}

fn is_prime(n: u64) -> bool {
    n >= 2 && (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor))
}

fn collatz_steps(mut n: u64) -> u32 {
    let mut steps = 0;
    while n > 1 {
        n = if n.is_multiple_of(2) { n / 2 } else { 3 * n + 1 };
        steps += 1;
    }
    steps
}
