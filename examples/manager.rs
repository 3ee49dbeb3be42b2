//! A manager that gives each worker a new task when it finishes the last, so that tasks of uneven
//! length keep everyone busy. Tasks and answers are ordinary serde types. When a worker dies, the
//! others recover, and the manager hands out the unfinished tasks again.
//!
//! ```text
//! cargo run --release --example manager --features manager
//! spmd run -n 6 --keep-going target/release/examples/manager 10000000    # and kill some workers
//! ```

use std::ops::Range;

use serde::{Deserialize, Serialize};
use spmd::{BoxError, ErrorKind, Options, Transport, World};

const MANAGER: usize = 0;
const TASK: u32 = 0;
const ANSWER: u32 = 1;

/// Limits, each with the number of primes below it, and the steps and the start of the longest
/// Collatz sequence that starts below it. All are well known.
const KNOWN: [(u64, usize, (u32, u64)); 3] = [
    (1_000_000, 78_498, (524, 837_799)),
    (10_000_000, 664_579, (685, 8_400_511)),
    (100_000_000, 5_761_455, (949, 63_728_127)),
];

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
    spmd::run_with(Options::default().recoverable(true), |world| {
        if world.rank() != MANAGER {
            return work(world);
        }
        let asked = std::env::args_os().nth(1).unwrap_or("1000000".into());
        let known = KNOWN.into_iter().find(|(limit, ..)| asked == *limit.to_string());
        let (limit, known_primes, known_longest) =
            known.ok_or("the limit must be 1000000, 10000000 or 100000000")?;
        let ranges = (1..limit).step_by(10_000).map(|start| start..limit.min(start + 10_000));
        let tasks = ranges.flat_map(|r| [Task::CountPrimes(r.clone()), Task::LongestCollatz(r)]);

        let mut farm = Farm { waiting: tasks.collect(), given: Vec::new(), answers: Vec::new() };
        println!("handing out {} tasks", farm.waiting.len());
        while let Err(error) = farm.manage(world) {
            let gone = recover(world, error)?;
            println!("going on without ranks {gone:?}, after {} tasks", farm.answers.len());
        }

        let (mut primes, mut longest) = (0, (0, 1));
        for answer in farm.answers {
            match answer {
                Answer::Primes(count) => primes += count,
                Answer::Collatz { steps, start } => longest = longest.max((steps, start)),
            }
        }
        println!("below {limit} there are {primes} primes");
        println!("the longest Collatz sequence takes {} steps, from {}", longest.0, longest.1);
        if (primes, longest) != (known_primes, known_longest) {
            return Err("those are not the known answers".into());
        }
        Ok(())
    })
}

/// The manager's books. Each task is waiting, given to one worker, or answered.
struct Farm {
    waiting: Vec<Task>,
    /// The task of each rank.
    given: Vec<Option<Task>>,
    answers: Vec<Answer>,
}

impl Farm {
    /// Has all tasks solved, and sends the workers home. After a recovery, it is called again.
    fn manage<T: Transport>(&mut self, world: &mut World<T>) -> spmd::Result<()> {
        // A recovery renumbers the ranks and voids the messages under way, so all start afresh.
        self.waiting.extend(self.given.drain(..).flatten());
        self.given.resize_with(world.size(), || None);
        for worker in 1..world.size() {
            self.give(world, worker)?;
        }
        while self.given.iter().any(Option::is_some) {
            let worker = world.probe(None, Some(ANSWER))?.source();
            self.answers.push(world.recv_value(worker, ANSWER)?);
            self.give(world, worker)?;
        }
        // Tasks are left only if there are no workers.
        self.answers.extend(self.waiting.drain(..).map(solve));
        (1..world.size()).try_for_each(|worker| world.send_value(worker, TASK, &None::<Task>))
    }

    /// A worker for which there is no task stays, since another may yet die with one.
    fn give<T: Transport>(&mut self, world: &mut World<T>, worker: usize) -> spmd::Result<()> {
        self.given[worker] = self.waiting.pop();
        match &self.given[worker] {
            None => Ok(()),
            task => world.send_value(worker, TASK, task),
        }
    }
}

fn work<T: Transport>(world: &mut World<T>) -> Result<(), BoxError> {
    let mut solved = 0;
    let mut serve = |world: &mut World<T>| {
        while let Some(task) = world.recv_value(MANAGER, TASK)? {
            world.send_value(MANAGER, ANSWER, &solve(task))?;
            solved += 1;
        }
        Ok(())
    };
    while let Err(error) = serve(world) {
        if recover(world, error)?.contains(&MANAGER) {
            return Err("the manager is gone".into());
        }
    }
    println!("worker {} solved {solved} tasks", world.world_rank());
    Ok(())
}

/// Goes on after a worker's death, and returns the ranks that are gone. Any other error stands.
fn recover<T: Transport>(world: &mut World<T>, error: spmd::Error) -> spmd::Result<Vec<usize>> {
    let is_loss = matches!(error.kind(), ErrorKind::Lost | ErrorKind::Failed | ErrorKind::Left);
    if is_loss && error.culprit() != Some(MANAGER) { world.recover() } else { Err(error) }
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
