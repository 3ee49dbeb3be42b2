//! The collectives of a scope. They run one at a time, in the order in which they were started,
//! which keeps their flow control and the checks for mismatches valid.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use parking_lot::Mutex;

use super::ticket::{Completion, Identity, Unclaimed};
use super::turn::Core;
use crate::collective::{Context, Exchange, Scratch};
use crate::driver::{Awaited, Gate, Incoming, Many, Outgoing, Step};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::proto::{Append, Call, Combine, OpId};

/// Holds the scope's core. The running collective takes it from here during each of its polls.
pub(super) struct Collectives<'env> {
    queue: VecDeque<Queued<'env>>,
    /// Whether the first of the queue has begun.
    is_running: bool,
    mailbox: Option<Mailbox<'env>>,
}

type Mailbox<'env> = Arc<Mutex<Option<Box<Core<'env>>>>>;

struct Queued<'env> {
    id: OpId,
    call: Call,
    group: Group,
    task: Box<dyn Task + 'env>,
}

/// A collective's future, and the way back to its request.
trait Task: Send {
    fn poll(&mut self) -> Poll<Result<()>>;
    fn finish(self: Box<Self>, outcome: Result<()>, op: Identity<'_>, unclaimed: &mut Unclaimed);
}

struct Running<F, R> {
    future: Pin<Box<F>>,
    output: Option<R>,
    completion: Completion<R>,
}

/// What a collective's future owns besides its buffer.
pub(super) struct Job<'env> {
    exchange: Background<'env>,
    call: Call,
    group: Group,
    scratch: Scratch,
}

/// Returns `Pending` from a step that cannot finish now.
pub(super) struct Background<'env> {
    mailbox: Mailbox<'env>,
    op: Box<dyn Combine + Send + 'env>,
}

impl<'env> Collectives<'env> {
    pub(super) fn new() -> Self {
        Self { queue: VecDeque::new(), is_running: false, mailbox: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn oldest(&self) -> Option<(OpId, Call)> {
        self.queue.front().map(|queued| (queued.id, queued.call))
    }

    pub(super) fn push<R: Send + 'env, F: Future<Output = Result<R>> + Send + 'env>(
        &mut self,
        (id, call, group): (OpId, Call, &Group),
        op: Box<dyn Combine + Send + 'env>,
        algorithm: impl FnOnce(Job<'env>) -> F,
        completion: Completion<R>,
    ) {
        let exchange = Background { mailbox: self.mailbox.get_or_insert_default().clone(), op };
        let future = Box::pin(algorithm(Job {
            exchange,
            call,
            group: group.clone(),
            scratch: Scratch::default(),
        }));
        let task = Box::new(Running { future, output: None, completion });
        self.queue.push_back(Queued { id, call, group: group.clone(), task });
    }

    /// Runs collectives until one has to wait. `core` is empty while a future is polled.
    pub(super) fn advance(&mut self, core: &mut Option<Box<Core<'env>>>) {
        while let (Some(Queued { call, group, task, .. }), Some(mailbox)) =
            (self.queue.front_mut(), &self.mailbox)
        {
            let Some(ours) = core.take_if(|core| core.driver.check().is_ok()) else { return };
            if !std::mem::replace(&mut self.is_running, true) {
                ours.driver.engine_mut().begin_collective(call);
            }
            *mailbox.lock() = Some(ours);
            let polled = task.poll();
            *core = mailbox.lock().take();
            let (Poll::Ready(outcome), Some(core)) = (polled, core.as_mut()) else { return };
            let engine = core.driver.engine_mut();
            let outcome = outcome
                .and_then(|()| engine.finish_collective(call, group))
                .map_err(|error| engine.fail(error));
            self.is_running = false;
            if let Some(Queued { id, call, task, .. }) = self.queue.pop_front() {
                task.finish(outcome, (id, &call), &mut core.unclaimed);
            }
        }
    }

    /// The core, if a panic has left it with a future.
    pub(super) fn recover_core(&mut self) -> Option<Box<Core<'env>>> {
        self.mailbox.as_ref()?.lock().take()
    }

    /// Ends every collective with the world's failure.
    pub(super) fn fail(&mut self, failure: &Error, unclaimed: &mut Unclaimed) {
        for Queued { id, call, task, .. } in take(&mut self.queue) {
            task.finish(Err(failure.clone()), (id, &call), unclaimed);
        }
    }
}

impl<R: Send, F: Future<Output = Result<R>> + Send> Task for Running<F, R> {
    fn poll(&mut self) -> Poll<Result<()>> {
        let polled = self.future.as_mut().poll(&mut task::Context::from_waker(Waker::noop()));
        polled.map_ok(|output| self.output = Some(output))
    }

    fn finish(self: Box<Self>, outcome: Result<()>, op: Identity<'_>, unclaimed: &mut Unclaimed) {
        let Self { output, completion, .. } = *self;
        completion.fill(outcome.map(|()| output.expect("the future has finished")), op, unclaimed);
    }
}

impl<'env> Job<'env> {
    /// To be called once, from inside the future.
    pub(super) fn begin(&mut self) -> (Context<'_, Background<'env>>, &mut Scratch) {
        let max_message = with_core(&self.exchange.mailbox, |core| {
            self.scratch = take(core.scratch);
            core.driver.engine().limits().message
        });
        (
            Context::new(&mut self.exchange, (&self.call, &self.group), max_message),
            &mut self.scratch,
        )
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if let Some(core) = self.exchange.mailbox.lock().as_mut() {
            *core.scratch = take(&mut self.scratch);
        }
    }
}

impl Exchange for Background<'_> {
    async fn step<A: Append>(
        &mut self,
        call: (&Call, &Group),
        sends: &[Outgoing<'_>],
        recvs: &mut [Incoming<'_, A>],
    ) -> Result<()> {
        let mut send_ops = Vec::from_iter(sends.iter().map(|message| message.op(call.0)));
        let mut recv_ops =
            Vec::from_iter(recvs.iter().map(|message| message.op(call.0, &*self.op)));
        let mut is_new = true;
        poll_fn(|_| {
            let mut step = Step::new(
                call,
                (&mut send_ops, sends),
                Many::new(&mut recv_ops, recvs, &mut *self.op),
            );
            with_core(&self.mailbox, |core| {
                if take(&mut is_new) {
                    step.start(core.driver);
                }
                core.drive(&mut step)
            })
        })
        .await?;
        with_core(&self.mailbox, |core| core.driver.record_receives(&recv_ops));
        Ok(())
    }

    async fn wait_for(&mut self, call: (&Call, &Group), awaited: Awaited) -> Result<()> {
        let mut gate = Gate::new(call, awaited);
        with_core(&self.mailbox, |core| gate.start(core.driver));
        poll_fn(|_| with_core(&self.mailbox, |core| core.drive(&mut gate))).await
    }

    fn op(&mut self) -> &mut dyn Combine {
        &mut *self.op
    }
}

fn with_core<'env, R>(mailbox: &Mailbox<'env>, work: impl FnOnce(&mut Core<'env>) -> R) -> R {
    work(mailbox.lock().as_mut().expect("a future has the core while it is polled"))
}
