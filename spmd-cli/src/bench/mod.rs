//! `spmd bench`: measures latency and bandwidth between the ranks that it is started as.

mod case;
mod line;
mod page;
mod report;
mod sweep;
mod timing;
mod workload;

use std::io::{self, Write};
use std::process::ExitCode;

use spmd::{BoxError, Transport, World};

use case::{CASES, Case};
use line::Line;
use report::{Progress, Row};
use workload::Workload;

/// Measure latency and bandwidth
///
/// This is an spmd program like any other. Alone it runs on threads (SPMD_SIZE says how many);
/// under `spmd run`, mpirun or srun it measures the links between the processes. Every case checks
/// the data that it moves. Ping-pong and burst need exactly 2 ranks.
///
/// So do the cases that end in @worst. They try a buffer at every offset in a page and time the
/// slowest, since some processors copy slowly between certain addresses.
///
/// If two ranks on one Linux machine are seen both on cores that share a cache and on cores that do
/// not, the latency is also given for each placement.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Run only these: a case (all-reduce/4KiB), an operation (all-reduce), a size (4KiB) or worst
    #[arg(value_name = "CASE", value_parser = case::matching)]
    filters: Vec<Vec<Case>>,

    /// Print the results as one line of JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> ExitCode {
    match spmd::run(|world| bench(world, &args)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "spmd bench: {error}");
            ExitCode::FAILURE
        }
    }
}

fn bench<T: Transport>(world: &mut World<T>, args: &Args) -> Result<(), BoxError> {
    let ranks = world.size();
    let cases = select(&args.filters, ranks)?;
    let progress = (world.rank() == 0).then(|| Progress::new(cases.len()));

    let mut line = Line::open(world)?;
    timing::settle(world)?;
    let mut rows = Vec::new();
    for case in cases {
        if let Some(progress) = &progress {
            progress.show(rows.len(), case);
        }
        let iterations = case.iterations(ranks);
        let mut workload = Workload::new(case, ranks);
        let offset = workload.sweep(world)?;
        let timing = timing::measure(world, &mut workload, iterations, line.as_mut())?;
        rows.push(Row { case, iterations, offset, timing });
    }
    drop(progress);

    if world.rank() == 0 {
        let text = if args.json { report::json(ranks, &rows) } else { report::table(ranks, &rows) };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                return Err(format!("cannot write the results: {error}").into());
            }
            _ => {}
        }
    }
    Ok(())
}

/// The cases to run, in the order of [`CASES`]. A filter that is left with none is an error.
fn select(filters: &[Vec<Case>], ranks: usize) -> Result<Vec<Case>, String> {
    let runs = |case: &Case| case.obstacle(ranks).is_none();
    for filter in filters.iter().filter(|filter| !filter.iter().any(runs)) {
        if let Some((case, why)) = filter.iter().find_map(|c| Some((c, c.obstacle(ranks)?))) {
            return Err(format!("{case} {why}, and this world has {ranks}"));
        }
    }
    let wanted = |case: &Case| filters.is_empty() || filters.iter().any(|f| f.contains(case));
    Ok(CASES.into_iter().filter(wanted).filter(runs).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(filters: &[&str], ranks: usize) -> Result<Vec<String>, String> {
        let filters: Vec<_> =
            filters.iter().map(|f| case::matching(f)).collect::<Result<_, _>>()?;
        Ok(select(&filters, ranks)?.iter().map(Case::to_string).collect())
    }

    #[test]
    fn a_size_selects_that_size_and_not_those_that_end_like_it() {
        let expected = ["all-reduce/4KiB", "broadcast/4KiB", "all-to-all/4KiB"];
        assert_eq!(names(&["4kib"], 3).unwrap(), expected);
    }

    #[test]
    fn filters_add_up_without_repeats() {
        let selected = names(&["all_reduce/8B", "Barrier", "barrier"], 2).unwrap();
        assert_eq!(selected, ["barrier", "all-reduce/8B"]);
    }

    #[test]
    fn an_unknown_filter_lists_the_cases() {
        assert!(names(&["reduce"], 2).unwrap_err().contains("all-reduce/16MiB"));
    }

    #[test]
    fn a_filter_that_cannot_run_says_why() {
        let error = names(&["barrier", "burst"], 8).unwrap_err();
        assert_eq!(error, "burst/8B needs exactly 2 ranks, and this world has 8");
    }

    #[test]
    fn large_worlds_leave_out_what_would_exhaust_memory() {
        assert_eq!(names(&["all-to-all"], 1024).unwrap(), ["all-to-all/4KiB"]);
    }
}
