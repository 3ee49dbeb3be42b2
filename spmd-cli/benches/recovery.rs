//! How soon processes are at work again after one is killed, and what it costs to be able to.
//!
//! `cargo bench -p spmd-cli --bench recovery` starts itself under `spmd run --keep-going`, and
//! under `spmd run --respawn`. With `-- rejoin` it does only the latter.

#[cfg(target_os = "linux")]
fn main() -> Result<(), spmd::BoxError> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["--keep-going", kills] => ranks::recover(kills.parse()?),
        ["--respawn", kills] => ranks::rejoin(kills.parse()?),
        ["rejoin", ..] => table::print_rejoins(),
        _ => table::print_recoveries().and_then(|()| table::print_rejoins()),
    }
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("this benchmark needs Linux");
}

#[cfg(target_os = "linux")]
mod table {
    use std::process::Command;
    use std::time::Instant;

    use spmd::{BoxError, Options, World};

    const RUNS: usize = 5;
    const LINKS: [(&str, &str); 2] = [("shared memory", "on"), ("TCP", "off")];

    pub(crate) fn print_rejoins() -> Result<(), BoxError> {
        const KILLS: usize = 21;
        for ranks in [8, 64] {
            for (links, shm) in LINKS {
                let mut times = launch("--respawn", ranks, shm, KILLS)?;
                times.sort_by(|a, b| a.0.total_cmp(&b.0));
                let (median, worst) = (times[KILLS / 2].0, times[KILLS - 1].0);
                println!(
                    "rejoin of {ranks} processes, {links}: median {median:.1} ms, worst {worst:.1} ms"
                );
            }
        }
        Ok(())
    }

    pub(crate) fn print_recoveries() -> Result<(), BoxError> {
        for (ranks, (links, shm)) in [8, 64].into_iter().flat_map(|n| LINKS.map(|links| (n, links)))
        {
            let runs = (0..RUNS).map(|_| Ok(launch("--keep-going", ranks, shm, 1)?[0].0));
            let mut times = runs.collect::<Result<Vec<_>, BoxError>>()?;
            times.sort_by(f64::total_cmp);
            let (median, worst) = (times[RUNS / 2], times[RUNS - 1]);
            println!("{ranks} processes, {links}: median {median:.1} ms, worst {worst:.1} ms");
        }
        for (links, shm) in LINKS {
            let recoveries = launch("--keep-going", 64, shm, 60)?;
            let sizes = [1, 10, 30, 60].map(|nth| format!("{nth}: {}", recoveries[nth - 1].1));
            println!("KiB of one of 64 processes, {links}, after recovery {}", sizes.join(", "));
        }
        let [plain, recoverable] = message_nanos()?;
        println!(
            "an 8 B message: {plain:.0} ns, or {recoverable:.0} ns if the world is recoverable"
        );
        Ok(())
    }

    /// One thread drives both ranks, so this is the work alone. It is the best of many batches.
    fn message_nanos() -> Result<[f64; 2], BoxError> {
        const BATCH: u32 = 10_000;
        let mut best = [f64::MAX; 2];
        for recoverable in [false, true].repeat(50) {
            let options = Options::default().recoverable(recoverable);
            let start = |mem| World::new(mem, options.clone());
            let worlds =
                spmd::mem::connect(2)?.into_iter().map(start).collect::<Result<Vec<_>, _>>()?;
            let began = Instant::now();
            for _ in 0..BATCH {
                worlds[0].send(1, 0, &[0_u64])?;
                worlds[1].recv_into(0, 0, &mut [0_u64])?;
            }
            let best = &mut best[usize::from(recoverable)];
            *best = best.min((began.elapsed() / BATCH).as_nanos() as f64);
        }
        Ok(best)
    }

    /// The milliseconds and the KiB of each recovery.
    fn launch(
        option: &str,
        ranks: usize,
        shm: &str,
        kills: usize,
    ) -> Result<Vec<(f64, u64)>, BoxError> {
        let output = Command::new(env!("CARGO_BIN_EXE_spmd"))
            .args(["run", "-n", &ranks.to_string(), option])
            .args((option == "--respawn").then(|| kills.to_string()))
            .arg(std::env::current_exe()?)
            .args([option, &kills.to_string()])
            .envs([("SPMD_SHM", shm), ("SPMD_TOPOLOGY", "mesh"), ("SPMD_TIMEOUT", "60")])
            .output()?;
        let figures = |line: &str| {
            let (millis, kib) = line.split_once(' ')?;
            Some((millis.parse().ok()?, kib.parse().ok()?))
        };
        let figures = Vec::from_iter(str::from_utf8(&output.stdout)?.lines().filter_map(figures));
        if output.status.success() && figures.len() == kills {
            Ok(figures)
        } else {
            Err(format!("the job failed: {}", String::from_utf8_lossy(&output.stderr)).into())
        }
    }
}

#[cfg(target_os = "linux")]
mod ranks {
    use std::time::{Duration, SystemTime, UNIX_EPOCH};
    use std::{fs, thread};

    use rustix::process::{Signal, getpid, kill_process};
    use spmd::op::{Max, Sum};
    use spmd::{AnyTransport, BoxError, Options, World};

    /// Long enough for every rank to be in its loop.
    const NOTICE: Duration = Duration::from_millis(100);

    /// Each time, rank 0 is killed, which is the worst case because it would lead the recovery.
    pub(crate) fn recover(kills: usize) -> Result<(), BoxError> {
        let mut world = spmd::init(Options::default().recoverable(true))?;
        for _ in 0..kills {
            let (size, doomed) = (world.size(), world.world_rank() - world.rank());
            let death = lose_rank_0(&world)?;
            if world.recover()? != [doomed] || world.all_reduce_scalar(1, Sum)? != size - 1 {
                return Err("the wrong ranks went on".into());
            }
            let at_work = world.all_reduce_scalar(now()?, Max)?;
            if world.rank() == world.size() - 1 {
                println!("{} {}", (at_work - death) * 1e3, private_kib()?);
            }
        }
        Ok(world.close()?)
    }

    /// Each time, rank 0 is killed, which is the worst case because the others must find it again.
    pub(crate) fn rejoin(kills: usize) -> Result<(), BoxError> {
        let mut world = spmd::init(Options::default())?;
        let (mut done, mut death) = (0, 0.0);
        loop {
            done = world.all_reduce_scalar(done, Max)?;
            let at_work = world.all_reduce_scalar(now()?, Max)?;
            if done > 0 && world.rank() == world.size() - 1 {
                println!("{} {}", (at_work - death) * 1e3, private_kib()?);
            }
            if done == kills {
                return Ok(world.close()?);
            }
            death = lose_rank_0(&world)?;
            spmd::rejoin(&mut world)?;
            done += 1;
        }
    }

    /// Makes calls until one fails, and returns the time at which rank 0 has killed itself.
    fn lose_rank_0(world: &World<AnyTransport>) -> Result<f64, BoxError> {
        let death = world.all_reduce_scalar(now()? + NOTICE.as_secs_f64(), Max)?;
        if world.rank() == 0 {
            let rest = Duration::from_secs_f64((death - now()?).max(0.0));
            thread::spawn(move || {
                thread::sleep(rest);
                kill_process(getpid(), Signal::KILL)
            });
        }
        while world.all_reduce_scalar(1, Sum).is_ok() {}
        Ok(death)
    }

    fn now() -> Result<f64, BoxError> {
        Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64())
    }

    fn private_kib() -> Result<u64, BoxError> {
        let status = fs::read_to_string("/proc/self/status")?;
        let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        Ok(kib.ok_or("/proc/self/status has no resident size")?.trim().parse()?)
    }
}
