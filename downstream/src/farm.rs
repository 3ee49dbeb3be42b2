//! A task farm that goes on when a worker fails. Every rank needs `Options::recoverable`.

use bytemuck::Pod;
use spmd::{Error, ErrorKind, RequestSet, Result, Transport, World};

/// One task, or an empty message for "stop".
const TASK: u32 = 0;
const ANSWER: u32 = 1;

/// Gives rank 0 the answers to its `tasks`, and the workers nothing. A worker whose `work` gives
/// `None` gives up, and another gets its task.
pub fn farm<T: Transport, E: Pod + Send>(
    world: &mut World<T>,
    tasks: &[E],
    work: impl Fn(E) -> Option<E>,
) -> Result<Vec<E>> {
    let is_manager = world.rank() == 0;
    let mut answers = vec![None; if is_manager { tasks.len() } else { 0 }];
    loop {
        if is_manager && world.size() == 1 {
            return Err(world.abort("no worker is left"));
        }
        let round =
            if is_manager { manage(world, tasks, &mut answers) } else { serve(world, &work) };
        // The barrier keeps a worker that has been told to stop, in case another fails after that.
        match round.and_then(|()| world.barrier()) {
            Ok(()) => return Ok(answers.into_iter().flatten().collect()),
            Err(error) if is_loss_of_other_worker(&error, world.world_rank()) => world.recover()?,
            Err(error) => return Err(error),
        };
    }
}

fn is_loss_of_other_worker(error: &Error, this_rank: usize) -> bool {
    matches!(error.kind(), ErrorKind::Lost | ErrorKind::Failed | ErrorKind::Left)
        && error.culprit().is_some_and(|rank| rank != 0 && rank != this_rank)
}

/// Hands out every task that has no answer, because a recovery drops the messages under way.
fn manage<T: Transport, E: Pod + Send>(
    world: &World<T>,
    tasks: &[E],
    answers: &mut [Option<E>],
) -> Result<()> {
    let mut open: Vec<_> = (0..tasks.len()).filter(|&task| answers[task].is_none()).collect();
    let mut idle: Vec<_> = (1..world.size()).rev().collect();
    let mut replies = RequestSet::new();
    loop {
        while let (Some(&worker), Some(&task)) = (idle.last(), open.last()) {
            idle.pop();
            open.pop();
            world.send(worker, TASK, &[tasks[task]])?;
            let reply = world.start().recv_into(worker, ANSWER, [E::zeroed()]);
            replies.push(reply.map(move |([answer], _)| (worker, task, answer)));
        }
        let Some((_, reply)) = replies.next() else { break };
        let (worker, task, answer) = reply?;
        answers[task] = Some(answer);
        idle.push(worker);
    }
    idle.into_iter().try_for_each(|worker| world.send::<E>(worker, TASK, &[]))
}

fn serve<T: Transport, E: Pod>(world: &World<T>, work: impl Fn(E) -> Option<E>) -> Result<()> {
    while let [task] = world.recv(0, TASK)?[..] {
        let answer = work(task).ok_or_else(|| world.abort("the worker gave up"))?;
        world.send(0, ANSWER, &[answer])?;
    }
    Ok(())
}
