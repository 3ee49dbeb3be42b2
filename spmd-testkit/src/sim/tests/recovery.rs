//! What a recovery promises, checked on jobs that lose ranks at random moments.
//!
//! `SPMD_SEEDS=100000` runs that many seeds, and `SPMD_SEEDS=17..18` a range.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use spmd_core::ErrorKind::{Failed, Left, Lost};

use super::losses::{DELAY, End, Job, LIVENESS, Record};
use super::random::each_seed;

#[test]
fn survivors_of_any_losses_go_on_as_one_world() {
    static COUNTS: [AtomicU64; 5] = [const { AtomicU64::new(0) }; 5];
    each_seed(1000, |seed| {
        let job = Job::draw(seed);
        let records = job.run();
        let faults = || job.simulation.faults.iter().map(|(at, _)| at);
        let cases: [&dyn Fn(&Record) -> bool; 5] = [
            &|_| true,
            &|record| !record.lists.is_empty(),
            &|record| record.lists.len() > 1,
            &|record| faults().any(|at| record.recoveries.iter().any(|[a, b]| a < at && at < b)),
            &|record| matches!(&record.end, End::Refused(e) if e.to_string().contains("too few")),
        ];
        for (count, case) in COUNTS.iter().zip(cases) {
            count.fetch_add(records.iter().any(case).into(), Relaxed);
        }
        check(&job, &records).map_err(|problem| format!("{problem}\n{job:?}\n{records:#?}"))
    });
    let counts = COUNTS.each_ref().map(|count| count.load(Relaxed));
    let [seeds, once, twice, during, refused] = counts;
    println!(
        "{seeds} seeds: {once} recovered, {twice} more than once, {during} had a fault during a \
         recovery, and {refused} had ranks with no quorum"
    );
    assert!(seeds < 1000 || counts.iter().all(|&count| count > seeds / 20), "a case is too rare");
}

#[test]
fn a_job_with_recoveries_repeats_to_the_nanosecond() {
    each_seed(30, |seed| {
        let [first, second] = [(); 2].map(|()| format!("{:#?}", Job::draw(seed).run()));
        if first == second { Ok(()) } else { Err(format!("{first}\nbut then {second}")) }
    });
}

fn check(job: &Job, records: &[Record]) -> Result<(), &'static str> {
    let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
    require(records.len() == job.simulation.size, "a rank panicked")?;
    let history = records.iter().map(|record| &record.lists).max_by_key(|lists| lists.len());
    let history = history.expect("a job has ranks");
    // Each fault holds the job up once, and so may a slow rank in each epoch.
    let patience = (LIVENESS + DELAY) * (job.simulation.faults.len() as u32).min(4) + 2 * DELAY;
    for record in records {
        require(history.starts_with(&record.lists), "ranks got different lists")?;
        let is_a_loss = |kind| [Lost, Failed, Left].contains(&kind);
        require(record.failures.iter().all(|error| is_a_loss(error.kind())), "a false failure")?;
        let is_refusal = |end: &End| matches!(end, End::Refused(error) if error.kind() != Lost);
        require(!is_refusal(&record.end), "recover gave another kind of error")?;
        require(record.recoveries.iter().all(|&[a, b]| b - a < patience), "a slow recovery")?;
    }

    let has_closed = |rank: usize| matches!(records[rank].end, End::Finished | End::Exited);
    let mut members = BTreeSet::from_iter(0..records.len());
    for gone in history {
        require(gone.is_sorted(), "a list is out of order")?;
        require(gone.iter().all(|rank| members.remove(rank)), "a rank is gone twice")?;
        let lost = BTreeSet::from_iter(gone.iter().copied().filter(|&rank| !has_closed(rank)));
        let wins_tie = members.len() == lost.len() && members.first() < lost.first();
        require(members.len() > lost.len() || wins_tie, "too few went on")?;
    }

    // Unharmed ranks that outnumber the harmed must get to the end. Only those that close after
    // others have finished can be too few.
    let stays = |rank: &usize| !job.harmed.contains(rank) && job.exits[*rank].is_none();
    let unharmed = Vec::from_iter((0..records.len()).filter(stays));
    if unharmed.len() > job.harmed.len() {
        let finished = records.iter().filter(|record| matches!(record.end, End::Finished));
        let first_finish = finished.map(|record| record.lists.len()).min();
        let first_finish = first_finish.ok_or("no rank finished")?;
        for rank in unharmed {
            let is_spared = !history[..first_finish].iter().flatten().any(|&gone| gone == rank);
            require(is_spared, "an unharmed rank was left out")?;
            require(records[rank].lists.len() >= first_finish, "an unharmed rank gave up")?;
        }
    }
    let casualties = history.iter().flatten().filter(|&&rank| !has_closed(rank)).count();
    require(job.simulation.faults.len() != 1 || casualties <= 1, "one fault cost two ranks")
}
