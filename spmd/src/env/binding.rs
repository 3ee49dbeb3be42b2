//! Notices ranks that a launcher has bound to too few cores, as `mpirun -n 1` binds its one process.

use std::fs;
use std::io::{self, Write};

use super::launcher::Launcher;
use super::variables::Env;

const CPUS: &str = "/sys/devices/system/cpu";

/// Warns if that many ranks, which all have this process's cores, could have had more of them.
pub(crate) fn warn_if_crowded(ranks: usize, env: &Env) {
    let Some(launcher) = Launcher::candidates(env).into_iter().find(|it| it.binds()) else {
        return;
    };
    let allowed = spmd_host::allowed_cores();
    let (Some(first), Some(online)) = (allowed.first(), count("online")) else { return };
    let is_one_core = count(&format!("cpu{first}/topology/thread_siblings_list"))
        .is_some_and(|threads| allowed.len() <= threads);
    if ranks < 2 || allowed.len() >= online || (allowed.len() >= ranks && !is_one_core) {
        return;
    }
    let advice = match launcher {
        Launcher::OpenMpi => "give mpirun `--bind-to none`".into(),
        Launcher::Srun | Launcher::SrunPmi => format!("give srun `-c {ranks}`"),
        _ => format!("ask it for {ranks} cores for each process, or for no binding"),
    };
    let text = format!(
        "{ranks} ranks share the CPUs {allowed:?} of this host's {online}, because this process is \
         bound to them under {launcher}; {advice}"
    );
    if log::max_level() == log::LevelFilter::Off {
        let _ = io::stderr().write_all(format!("spmd: warning: {text}\n").as_bytes());
    } else {
        log::warn!(target: "spmd", "{text}");
    }
}

/// The number of CPUs in a file that lists them, as in `0-3,8`.
fn count(file: &str) -> Option<usize> {
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<usize>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    fs::read_to_string(format!("{CPUS}/{file}")).ok()?.trim().split(',').map(length).sum()
}
