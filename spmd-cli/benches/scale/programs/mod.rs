//! Programs, the cases of `spmd bench` and longer ones, timed by its method and printed in its format.
//!
//! The arguments are names, each followed by the operations in one batch. `bench/programs.c` and
//! `bench/cases.c` in the repository do the same with MPI. Change them together.

#[cfg(not(feature = "no-arrays"))]
mod arrays;
mod precision;
mod requests;
mod solver;
mod step;
mod transpose;

use std::time::Instant;

use half::{bf16, f16};
use spmd::{AnyTransport, BoxError};

use crate::World;
use crate::bench::case::{CASES, Case, Operation};
use crate::bench::line::Line;
use crate::bench::timing::{self, Work};
use crate::bench::{report, workload::Workload};

pub(crate) fn run(world: &mut World, args: &[String]) -> Result<(), BoxError> {
    let mut line = Line::open(world)?;
    timing::settle(world)?;
    let mut cases = Vec::new();
    for pair in args.chunks(2) {
        let [name, iterations] = pair else { return Err("each name needs its iterations".into()) };
        let mut work = named(name, world)?;
        let timing = timing::measure(world, &mut *work, iterations.parse()?, line.as_mut())?;
        let batches = report::json_batches(&timing);
        cases.push(format!(
            r#"{{"name":"{name}","iterations":{iterations},"batches":[{batches}]}}"#
        ));
    }
    if world.rank() == 0 {
        println!(r#"{{"ranks":{},"cases":[{}]}}"#, world.size(), cases.join(","));
    }
    Ok(())
}

fn named(name: &str, world: &mut World) -> Result<Box<dyn Work<AnyTransport>>, BoxError> {
    if let Some(case) = CASES.into_iter().find(|case| case.to_string() == name) {
        if let Some(why) = case.obstacle(world.size()) {
            return Err(format!("{case} {why}").into());
        }
        let mut workload = Workload::new(case, world.size());
        workload.sweep(world)?;
        return Ok(Box::new(workload));
    }
    let long = |operation, mib: &str| -> Result<_, BoxError> {
        let mib: usize = mib.strip_suffix("MiB").ok_or("a size is in MiB")?.parse()?;
        Ok(Box::new(Workload::new(Case::new(operation, mib << 20), world.size())))
    };
    Ok(match name.split_once('/').unwrap_or((name, "")) {
        ("solver", "") => Box::new(solver::Solver::new(world)?),
        ("transpose", "") => Box::new(transpose::Transpose::new(world)?),
        ("step", "8B") => Box::new(step::Step::new(world, 8)),
        ("step", "3KiB") => Box::new(step::Step::new(world, 3 << 10)),
        ("sum", "f32") => Box::new(precision::Precision::new(|value| value)),
        ("sum", "f16") => Box::new(precision::Precision::new(f16::from_f32)),
        ("sum", "bf16") => Box::new(precision::Precision::new(bf16::from_f32)),
        ("exchange", "") => Box::new(requests::Exchange { has_own_scope: false }),
        ("scope", "") => Box::new(requests::Exchange { has_own_scope: true }),
        #[cfg(not(feature = "no-arrays"))]
        ("halo", "walls" | "periodic") => Box::new(arrays::Halo::new(world, name != "halo/walls")?),
        #[cfg(not(feature = "no-arrays"))]
        ("turn", "slabs") => Box::new(arrays::Turn::slabs(world)?),
        #[cfg(not(feature = "no-arrays"))]
        ("turn", "pencils") => Box::new(arrays::Turn::pencils(world)?),
        ("hiding", "") => Box::new(requests::Hiding::new()),
        ("all-reduce", size) => long(Operation::AllReduce, size)?,
        ("broadcast", size) => long(Operation::Broadcast, size)?,
        _ => return Err(format!("there is no program called {name}").into()),
    })
}

/// Adds the time of a call to `seconds`.
fn timed<R>(seconds: &mut f64, call: impl FnOnce() -> R) -> R {
    let start = Instant::now();
    let result = call();
    *seconds += start.elapsed().as_secs_f64();
    result
}
