//! The memory that an operation works on, with its lifetime erased.
//!
//! An operation is a sequence of [`Step`]s. A send or a receive has one. A collective is a future
//! that [`suspend`]s at each. The endpoint keeps the steps of all operations in one table, though
//! each borrows from somewhere else: a caller's stack, a suspended future, or a request's buffer.
//!
//! # Why it is sound
//!
//! A `'static` in a step is false. What it refers to is alive and otherwise untouched until the step
//! is cleared, which also ends its loans, and the endpoint copies no reference out of a step.
//!
//! - [`lend`] clears the step and forgets the future before it returns or unwinds.
//! - A future is suspended while its step borrows from it. [`Work`] clears the step before it polls
//!   or drops the future. The algorithms await each step where they make it, so its borrows last
//!   until that poll.
//! - A request's [`Owner`] is on the heap, and is reached only through its plan until [`Work`] has
//!   cleared the step and dropped the future.
//! - A reference in an argument must stay valid until its function returns, but an operation may end
//!   and free its owner inside the call that starts it. So a plan travels there as an [`ErasedPlan`].
//!
//! A [`Work`] may change threads. What `lend` gives it need not be `Send`, but the lending thread
//! has the only access to the holder meanwhile. A request's owner is `Send`, and its plan holds
//! nothing but parts of that, a call, a group and plain data.

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit, transmute};
use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

use crate::error::Result;
use crate::proto::{RecvOp, SendOp};
use crate::recycled::Recycled;
use crate::transport::Loans;
use crate::window::Meeting;

/// A collective's algorithm.
pub(crate) type Algorithm<'a> = dyn Future<Output = Result<()>> + 'a;

/// The source of a message, and its length in bytes.
pub(crate) type Received = (usize, usize);

/// Messages that move at once: at most one to each rank, and one from each.
#[derive(Default)]
pub(crate) struct Step {
    pub(crate) sends: Vec<SendOp<'static>>,
    pub(crate) receives: Vec<RecvOp<'static>>,
    /// A step that has this has no messages.
    pub(crate) meeting: Option<Meeting<'static>>,
    /// What has to come before the messages start.
    pub(crate) gate: Option<Gate>,
    pub(crate) loans: Loans<'static>,
}

/// Control frames that a step waits for.
#[derive(Clone, Copy)]
pub(crate) enum Gate {
    /// That rank's `Hello`. A sender obeys the receiver's limits, so it has to hear of them first.
    Greeting(usize),
    /// Every member's `Hello`, after which the group knows its placement.
    Places,
    /// A `Pong` from each member that a barrier has to ping.
    Receipts,
}

/// Adds messages that borrow for `'b` to a step.
pub(crate) struct StepBuilder<'s, 'b>(&'s mut Step, PhantomData<fn(&'b ()) -> &'b ()>);

/// What an operation is to do.
pub(crate) enum Plan<'b> {
    Messages(Option<SendOp<'b>>, Option<RecvOp<'b>>),
    Collective(HeapAlgorithm<'b>),
}

/// An algorithm that never moves again.
pub(crate) struct HeapAlgorithm<'b>(Recycled<Algorithm<'b>>);

/// Holds a request's buffer, and the way back to the request.
pub(crate) trait Owner {
    /// Called once. `order` counts the rank's operations as they finish. Returns whether the request
    /// still exists.
    fn finish(&mut self, order: u64, outcome: Result<Received>) -> bool;
}

/// A request's owner, and a plan that borrows from it. The owner itself may borrow for `'env`.
pub(crate) struct Prepared<'env> {
    // Fields are dropped in this order.
    plan: ErasedPlan,
    owner: Recycled<dyn Owner>,
    borrows: PhantomData<&'env ()>,
}

/// Always holds a plan, of whose references the compiler assumes nothing.
struct ErasedPlan(MaybeUninit<Plan<'static>>);

/// An operation's current step, and whatever that borrows from.
#[derive(Default)]
pub(crate) struct Work {
    // Fields are dropped in this order.
    pub(crate) step: Step,
    lent_algorithm: Option<Pin<&'static mut Algorithm<'static>>>,
    own_algorithm: Option<HeapAlgorithm<'static>>,
    owner: Option<Recycled<dyn Owner>>,
}

// SAFETY: see the module's argument.
unsafe impl Send for Work {}

/// Marks the waker whose data points to the step that a future is to fill. Its clones do nothing.
static STEP_WAKER: RawWakerVTable = RawWakerVTable::new(
    |_| RawWaker::new(ptr::null(), Waker::noop().vtable()),
    |_| (),
    |_| (),
    |_| (),
);

/// Suspends an algorithm until the step that `fill` makes is done.
#[inline(always)]
pub(crate) fn suspend<'b>(fill: impl FnOnce(&mut StepBuilder<'_, 'b>)) -> impl Future<Output = ()> {
    Suspension(Some(fill), PhantomData)
}

struct Suspension<'b, F>(Option<F>, PhantomData<&'b ()>);

impl<F> Unpin for Suspension<'_, F> {}

impl<'b, F: FnOnce(&mut StepBuilder<'_, 'b>)> Future for Suspension<'b, F> {
    type Output = ();

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Some(fill) = self.0.take() else { return Poll::Ready(()) };
        assert!(ptr::eq(context.waker().vtable(), &STEP_WAKER), "only `Work` polls an algorithm");
        // SAFETY: `resume` has made this waker from a `&mut Step`, which it does not use meanwhile.
        let step = unsafe { &mut *context.waker().data().cast::<Step>().cast_mut() };
        fill(&mut StepBuilder(step, PhantomData));
        let is_empty = step.sends.is_empty()
            && step.receives.is_empty()
            && step.meeting.is_none()
            && step.gate.is_none();
        if is_empty { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// Gives the holder's work a step or an algorithm that borrows, for as long as `during` runs.
#[inline(always)]
pub(crate) fn lend<'b, H: AsMut<Work>, R>(
    holder: &mut H,
    fill: impl FnOnce(&mut StepBuilder<'_, 'b>),
    algorithm: Option<Pin<&'b mut Algorithm<'b>>>,
    during: impl FnOnce(&mut H) -> R,
) -> R {
    struct Reclaim<'a, H: AsMut<Work>>(&'a mut H);

    impl<H: AsMut<Work>> Drop for Reclaim<'_, H> {
        #[inline(always)]
        fn drop(&mut self) {
            let work = self.0.as_mut();
            work.step.clear();
            work.lent_algorithm = None;
        }
    }

    let holder = Reclaim(holder);
    let work = holder.0.as_mut();
    fill(&mut StepBuilder(&mut work.step, PhantomData));
    // SAFETY: only lifetimes change. See the module's argument.
    work.lent_algorithm = algorithm.map(|algorithm| unsafe {
        transmute::<Pin<&'b mut Algorithm<'b>>, Pin<&'static mut Algorithm<'static>>>(algorithm)
    });
    during(holder.0)
}

impl Step {
    #[inline(always)]
    fn clear(&mut self) {
        self.loans.revoke();
        self.sends.clear();
        while let Some(receive) = self.receives.pop() {
            receive.discard();
        }
        (self.meeting, self.gate) = (None, None);
    }
}

impl<'b> StepBuilder<'_, 'b> {
    #[inline(always)]
    pub(crate) fn send(&mut self, op: SendOp<'b>) {
        // SAFETY: only a lifetime changes. See the module's argument.
        push(&mut self.0.sends, unsafe { transmute::<SendOp<'b>, SendOp<'static>>(op) });
    }

    #[inline(always)]
    pub(crate) fn receive(&mut self, op: RecvOp<'b>) {
        // SAFETY: only a lifetime changes. See the module's argument.
        push(&mut self.0.receives, unsafe { transmute::<RecvOp<'b>, RecvOp<'static>>(op) });
    }

    #[inline]
    pub(crate) fn meet(&mut self, meeting: Meeting<'b>) {
        // SAFETY: only a lifetime changes. See the module's argument.
        self.0.meeting = Some(unsafe { transmute::<Meeting<'b>, Meeting<'static>>(meeting) });
    }

    #[inline]
    pub(crate) fn gate(&mut self, gate: Gate) {
        self.0.gate = Some(gate);
    }
}

impl<'b> Plan<'b> {
    #[inline(always)]
    pub(crate) fn collective<A: Future<Output = Result<()>> + 'b>(
        make: impl FnOnce() -> A,
    ) -> Self {
        // SAFETY: it is the same pointer.
        let erased = unsafe { Recycled::new(make).erase(|it| it as NonNull<Algorithm<'b>>) };
        Self::Collective(HeapAlgorithm(erased))
    }
}

impl ErasedPlan {
    #[inline(always)]
    fn into_inner(self) -> Plan<'static> {
        // SAFETY: it holds a plan, which is not dropped here too.
        unsafe { ManuallyDrop::new(self).0.assume_init_read() }
    }
}

impl Drop for ErasedPlan {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it holds a plan.
        unsafe { self.0.assume_init_drop() }
    }
}

impl<'env> Prepared<'env> {
    /// Also returns whatever else `plan` has found out about the owner.
    #[inline(always)]
    pub(crate) fn new<O: Owner + Send + 'env, X>(
        owner: O,
        plan: impl for<'a> FnOnce(&'a mut O) -> (Plan<'a>, X),
    ) -> (Self, X) {
        let owner = Recycled::new(|| owner);
        let mut pointer = owner.pointer();
        // SAFETY: it is the same pointer. A lifetime changes too, and `borrows` stands for it.
        let owner = unsafe {
            owner.erase(|it| transmute::<NonNull<dyn Owner + 'env>, NonNull<dyn Owner>>(it))
        };
        // SAFETY: nothing else follows the pointer until the plan has been dropped.
        let (plan, extra) = plan(unsafe { pointer.as_mut() });
        // SAFETY: only a lifetime changes. See the module's argument.
        let plan = unsafe { transmute::<Plan<'_>, Plan<'static>>(plan) };
        (Self { plan: ErasedPlan(MaybeUninit::new(plan)), owner, borrows: PhantomData }, extra)
    }

    /// # Safety
    ///
    /// The result must be dropped within `'env`, or the work that adopts it be finished by then.
    #[inline(always)]
    pub(crate) unsafe fn outlive(self) -> Prepared<'static> {
        Prepared { plan: self.plan, owner: self.owner, borrows: PhantomData }
    }
}

impl Work {
    /// For work that is new or finished.
    #[inline(always)]
    pub(crate) fn adopt(&mut self, Prepared { plan, owner, .. }: Prepared<'static>) {
        assert!(self.owner.is_none(), "the last operation has finished");
        self.owner = Some(owner);
        let mut step = StepBuilder(&mut self.step, PhantomData);
        match plan.into_inner() {
            Plan::Messages(send, receive) => {
                if let Some(op) = send {
                    step.send(op);
                }
                if let Some(op) = receive {
                    step.receive(op);
                }
            }
            Plan::Collective(algorithm) => self.own_algorithm = Some(algorithm),
        }
    }

    /// Runs the algorithm until it has made its next step, or has ended.
    #[inline(always)]
    pub(crate) fn resume(&mut self) -> Poll<Result<()>> {
        self.step.clear();
        let algorithm = match (&mut self.lent_algorithm, &mut self.own_algorithm) {
            (Some(lent), _) => lent.as_mut(),
            // SAFETY: this owns the algorithm, which stays in its block until it is dropped.
            (None, Some(own)) => unsafe { Pin::new_unchecked(own.0.pointer().as_mut()) },
            (None, None) => return Poll::Ready(Ok(())),
        };
        // SAFETY: no function of that table follows the pointer.
        let waker = unsafe { Waker::new(ptr::from_mut(&mut self.step).cast(), &STEP_WAKER) };
        algorithm.poll(&mut Context::from_waker(&ManuallyDrop::new(waker)))
    }

    /// Gives a request its buffer and its outcome. Returns whether the request still exists.
    #[inline]
    pub(crate) fn finish(&mut self, order: u64, outcome: Result<Received>) -> bool {
        self.step.clear();
        self.own_algorithm = None;
        let Some(owner) = self.owner.take() else { return false };
        // SAFETY: this owns it, and all that borrowed from it is gone.
        unsafe { owner.pointer().as_mut() }.finish(order, outcome)
    }
}

/// Most steps have one message, and there may be very many, so a list starts with room for one.
#[inline(always)]
fn push<T>(list: &mut Vec<T>, item: T) {
    if list.len() == list.capacity() {
        list.reserve_exact(list.len().max(1));
    }
    list.push(item);
}
