//! Tells a task of a Slurm step from the other processes that have a step's variables.
//!
//! Slurm's variables are passed on too freely to settle this, so the code also looks at the task,
//! which is the process that Slurm started.

use std::time::Duration;

use super::procfs::{self, Process};
use super::variables::Env;

/// The name of the process that starts tasks and batch scripts.
pub(super) const DAEMON: &str = "slurmstepd";

/// How long the tasks that get no terminal under `srun --pty` may take to find their input empty
/// and exit.
const EMPTY_INPUT_EXIT: Duration = Duration::from_millis(200);

/// Whether this program runs once for each task of a step.
pub(super) fn runs_in_every_task(env: &Env) -> bool {
    // `SLURM_PROCID` is no sign of a step: a batch script has it too, and is one process.
    if !env.has("SLURM_STEP_NUM_TASKS") {
        return false;
    }
    if env.text("SLURM_PROCID").is_some_and(|rank| rank != "0") {
        return true;
    }
    let task = task(env);
    // A script that was submitted from a step has that step's variables.
    let in_batch_script = task.is_some_and(|task| is_batch_script(task, env));
    let typed = || env.has("SLURM_PTY_PORT") && task.is_none_or(|task| was_typed(task, env));
    !in_batch_script && !typed()
}

/// Where `/proc` hides other users' processes, the daemon is known only as the task's parent.
pub(super) fn name_hidden_daemon(ancestors: &mut [Process], env: &Env) {
    let daemon = task(env).and_then(procfs::parent);
    for process in ancestors.iter_mut().filter(|it| Some(it.pid) == daemon && it.name.is_empty()) {
        process.name = DAEMON.into();
    }
}

/// Whether PMI's variables come from this step's `srun --mpi=pmi2`, and not from another launcher.
pub(super) fn provides_pmi(env: &Env) -> bool {
    let same = |pmi, slurm| env.has(slurm) && env.text(pmi) == env.text(slurm);
    match (env.text("PMI_JOBID"), env.text("SLURM_JOB_ID"), env.text("SLURM_STEP_ID")) {
        (Some(id), Some(job), Some(step)) => id == format!("{job}.{step}"),
        _ => {
            !env.has("MPI_LOCALNRANKS")
                && same("PMI_RANK", "SLURM_PROCID")
                && same("PMI_SIZE", "SLURM_STEP_NUM_TASKS")
        }
    }
}

/// The ranks of the step that are on this node.
pub(crate) fn local_ranks(env: &Env) -> Option<Vec<usize>> {
    env.text("SLURM_GTIDS")?.split(',').map(|rank| rank.parse().ok()).collect()
}

fn task(env: &Env) -> Option<u32> {
    env.text("SLURM_TASK_PID")?.parse().ok()
}

/// The daemon's title tells. Where that is hidden, the task has to show it.
fn is_batch_script(task: u32, env: &Env) -> bool {
    if let Some(title) = procfs::parent(task).and_then(procfs::command_line) {
        return title.concat().contains(".batch]");
    }
    // A batch script is the only task of its node, whatever the step that it came from had.
    if local_ranks(env).is_none_or(|ranks| ranks != [0]) {
        return false;
    }
    let is_one = |count: &str| count == "1" || count.starts_with("1(");
    let words = procfs::command_line(task).unwrap_or_default();
    env.text("SLURM_STEP_TASKS_PER_NODE").is_some_and(|counts| !counts.split(',').any(is_one))
        || words.iter().take(3).any(|word| word.ends_with("/slurm_script"))
        || procfs::control_groups(task).is_some_and(|groups| groups.contains("/step_batch"))
}

/// Whether this program was typed into the shell or debugger that `srun --pty` started as task 0.
fn was_typed(task: u32, env: &Env) -> bool {
    // An `srun` that is typed there passes `SLURM_PTY_PORT` on, but its tasks read no terminal.
    let has_terminal = procfs::input(task).is_none_or(|input| input.starts_with("/dev/pts"));
    if task == std::process::id() || !has_terminal {
        return false;
    }
    if procfs::command_line(task).is_none_or(|words| is_interactive_shell(&words)) {
        return true;
    }
    // The task is a wrapper or an interactive program. Only a wrapper stays alive without input.
    std::thread::sleep(EMPTY_INPUT_EXIT);
    let alive = procfs::parent(task).and_then(procfs::children);
    alive.zip(local_ranks(env)).is_none_or(|(alive, started)| alive.len() < started.len())
}

/// Whether a command line names a shell and gives it no script or command to run.
fn is_interactive_shell(words: &[String]) -> bool {
    words.split_first().is_some_and(|(program, arguments)| {
        program.ends_with("sh") && arguments.iter().all(|argument| argument.starts_with('-'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_is_interactive_without_a_script_or_command() {
        let interactive = |line: &str| {
            is_interactive_shell(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())
        };
        assert!(["bash", "/usr/bin/zsh -l", "-bash", "fish -i"].into_iter().all(interactive));
        assert!(!["/bin/sh ./wrap.sh", "bash -c ./solver", "time"].into_iter().any(interactive));
    }

    #[test]
    fn pmi_variables_of_another_step_or_launcher_are_not_this_steps() {
        let step = "SLURM_JOB_ID=7;SLURM_STEP_ID=1;SLURM_PROCID=0;SLURM_STEP_NUM_TASKS=4;\
            PMI_RANK=0;PMI_SIZE=4";
        let provides = |more| provides_pmi(&Env::of(&format!("{step};{more}")));
        assert!(["", "PMI_JOBID=7.1;MPI_LOCALNRANKS=1"].into_iter().all(provides));
        assert!(!["PMI_JOBID=7.0", "MPI_LOCALNRANKS=4", "PMI_SIZE=1"].into_iter().any(provides));
    }
}
