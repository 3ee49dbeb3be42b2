//! The ranks of the scale benchmarks. `python3 bench --scale` starts them and reads their figures,
//! which they print as JSON, an object on each line.

// `python3 bench --baseline` builds these files against another checkout's `spmd`. It sets
// the feature `no-arrays` for one that has none.
#![allow(unexpected_cfgs)]

#[cfg(not(feature = "no-arrays"))]
mod arrays;
mod counts;
mod exact_sum;
mod held;
mod idle_links;
mod profile;
mod programs;
mod values;

/// The method of `spmd bench`, for cases that are too long to be among its own.
#[path = "../../src/bench"]
#[allow(dead_code, unused_imports, reason = "only a part is used, and its tests do not run here")]
mod bench {
    pub(crate) mod case;
    pub(crate) mod line;
    pub(crate) mod page;
    pub(crate) mod report;
    pub(crate) mod sweep;
    pub(crate) mod timing;
    pub(crate) mod workload;
}

use std::time::Instant;
use std::{env, fs};

use bench::timing::median;
use spmd::op::{Max, Sum};
use spmd::{AnyTransport, BoxError};

type World = spmd::World<AnyTransport>;

fn main() -> Result<(), BoxError> {
    // `cargo bench` adds `--bench`.
    let args = Vec::from_iter(env::args().skip(1).filter(|arg| !arg.starts_with('-')));
    let benchmark = match args.first().map(String::as_str) {
        Some("count") => return counts::run(&args[1..]),
        Some("programs") => return Ok(spmd::run(|world| programs::run(world, &args[1..]))?),
        #[cfg(not(feature = "no-arrays"))]
        Some("files") => arrays::files,
        #[cfg(not(feature = "no-arrays"))]
        Some("ids") => arrays::ids,
        Some("profile") => profile::run,
        Some("values") => values::run,
        Some("ranks") => many_ranks,
        Some("held") => held::run,
        Some("idle-links") => idle_links::run,
        Some("memory") => long_buffer,
        Some("exact-sum") => exact_sum::run,
        Some(other) => return Err(format!("there is no benchmark called {other}").into()),
        None => {
            eprintln!("the scale benchmarks are run by `python3 bench --scale`");
            return Ok(());
        }
    };
    let before = resident_bytes("VmRSS:")?;
    spmd::run(benchmark)?;
    print_figure("grown_bytes", resident_bytes("VmHWM:")? - before);
    Ok(())
}

fn many_ranks(world: &mut World) -> Result<(), BoxError> {
    let (rank, ranks) = (world.rank(), world.size());
    world.barrier()?;
    let start = Instant::now();
    for round in 0..100 {
        world.barrier()?;
        let total = world.all_reduce_scalar(rank + round, Sum)?;
        if total != ranks * (ranks - 1) / 2 + ranks * round {
            return Err(format!("the sum of round {round} is wrong: {total}").into());
        }
    }
    print_slowest(world, "seconds", start.elapsed().as_secs_f64())
}

fn long_buffer(world: &mut World) -> Result<(), BoxError> {
    const LEN: usize = (1 << 30) / size_of::<f64>();
    let (rank, ranks) = (world.rank(), world.size());
    let mut buffer: Vec<f64> = (0..LEN).map(|index| (index + rank) as f64).collect();
    world.barrier()?;
    let start = Instant::now();
    world.all_reduce(&mut buffer, Sum)?;
    let seconds = start.elapsed().as_secs_f64();

    let expected = |index| (ranks * index + ranks * (ranks - 1) / 2) as f64;
    if let Some(index) = (0..LEN).find(|&index| buffer[index] != expected(index)) {
        return Err(format!("element {index} is wrong: {}", buffer[index]).into());
    }
    print_slowest(world, "seconds", seconds)
}

fn print_slowest(world: &mut World, name: &str, seconds: f64) -> Result<(), BoxError> {
    let slowest = world.all_reduce_scalar(seconds, Max)?;
    if world.rank() == 0 {
        print_figure(name, slowest);
    }
    Ok(())
}

fn print_figure(name: &str, value: f64) {
    println!(r#"{{"{name}":{value:e}}}"#);
}

/// One of the sizes that Linux keeps for this process.
fn resident_bytes(field: &str) -> Result<f64, BoxError> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(kib.ok_or("/proc/self/status has no resident size")?.trim().parse::<f64>()? * 1024.0)
}
