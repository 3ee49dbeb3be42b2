//! Tells a task of a Slurm step from the other processes that have a step's variables.
//!
//! Slurm's variables are passed on too freely to settle this, so the code also looks at the task,
//! which is the process that Slurm started.

use std::time::Duration;

use super::procfs;
use super::variables::Env;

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
    let task = env.text("SLURM_TASK_PID").and_then(|pid| pid.parse().ok());
    // A script that was submitted from a step has that step's variables.
    let title = task.and_then(procfs::parent).and_then(procfs::command_line);
    let in_batch_script = title.is_some_and(|title| title.concat().contains(".batch]"));
    let typed = || env.has("SLURM_PTY_PORT") && task.is_none_or(|task| was_typed(task, env));
    !in_batch_script && !typed()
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
