//! Programs, and cases too long for `spmd bench`, timed by its method and printed in its format.
//!
//! The arguments are names, each followed by the operations in one batch. `bench/programs.c` and
//! `bench/cases.c` in the repository do the same with MPI. Change them together.

mod requests;
mod solver;
mod transpose;

use std::time::Instant;

use spmd::{AnyTransport, BoxError};

use crate::World;
use crate::bench::case::{Case, Operation};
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

fn named(name: &str, world: &World) -> Result<Box<dyn Work<AnyTransport>>, BoxError> {
    let long = |operation, mib: &str| -> Result<_, BoxError> {
        let mib: usize = mib.strip_suffix("MiB").ok_or("a size is in MiB")?.parse()?;
        Ok(Box::new(Workload::new(Case::new(operation, mib << 20), world.size())))
    };
    Ok(match name.split_once('/').unwrap_or((name, "")) {
        ("solver", "") => Box::new(solver::Solver::new(world)?),
        ("transpose", "") => Box::new(transpose::Transpose::new(world)?),
        ("exchange", "") => Box::new(requests::Exchange { has_own_scope: false }),
        ("scope", "") => Box::new(requests::Exchange { has_own_scope: true }),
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
