//! The operations that are under way. No change to it looks at more than a few of them.
//!
//! Each operation has a *slot*, which is used again once it has finished, and an *id*, which says
//! when it was started. A blocking call has the slot [`CALLER`]. It is newer than every request, so
//! it needs no place in the index.

use std::collections::VecDeque;
use std::ops;
use std::sync::Arc;

use parking_lot::Mutex;

use super::index::{Index, Key};
use super::unclaimed::Claim;
use crate::group::Group;
use crate::proto::{Call, Engine, Method, OpId, Posted, RecvOp};
use crate::wire::Signature;
use crate::work::{Gate, Work};

pub(super) const CALLER: usize = u32::MAX as usize;
/// An [`OpId`] is a slot above the place of a message in its step, which takes these bits.
const PLACE_BITS: u32 = 8;
/// An emptied table gives its memory back if it had more slots than this.
const KEPT_SLOTS: usize = 1 << 12;
/// The source in the key of a receive from any rank, and in that of a group's collectives.
const ANY_SOURCE: u32 = u32::MAX;
const COLLECTIVES: u32 = u32::MAX - 1;

pub(super) struct Table {
    caller: Operation,
    /// Those of requests.
    slots: Vec<Operation>,
    free: Vec<usize>,
    /// The requests' receives that may still be posted, and each group's collectives in their order.
    index: Index,
    /// How many of the requests are receives from any rank.
    wildcards: usize,
    /// The requests' slots that may be able to go on.
    touched: VecDeque<usize>,
    /// The scopes that are open, and some that have ended and wait to be used again.
    scopes: Vec<Scope>,
    last_id: u64,
}

pub(super) struct Operation {
    pub(super) call: Call,
    /// It is kept for a collective, and for a receive from any rank.
    pub(super) group: Option<Group>,
    pub(super) work: Work,
    pub(super) phase: Phase,
    /// Where to put its number in a set of requests when it finishes.
    pub(super) watcher: Option<(Watcher, usize)>,
    /// 0 unless it is a request's.
    id: u64,
    scope: ScopeId,
    is_touched: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Finished,
    /// A collective behind another of its group.
    Queued,
    /// The step has yet to begin.
    New,
    /// The step waits for its gate.
    Gated,
    /// The step's receives are posted, and its sends have yet to start.
    Posted,
    Moving,
    /// The step waits for parts in other ranks' shared windows.
    Meeting,
    /// The step is done, but receivers may still be reading its sends' buffers.
    Lent,
}

/// A request's operation, until that has finished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(super) slot: usize,
    pub(super) id: u64,
}

/// The numbers of the requests in a set that have finished, in that order.
pub(crate) type Watcher = Arc<Mutex<Vec<usize>>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ScopeId {
    /// Never given out twice.
    serial: u64,
    place: usize,
}

#[derive(Default)]
struct Scope {
    id: Option<ScopeId>,
    pending: usize,
    /// Its operations, oldest first. At most about half of them have finished.
    entries: Vec<Entry>,
}

impl ScopeId {
    /// That of the requests which outlast every scope.
    pub(super) const LASTING: Self = Self { serial: 0, place: 0 };
}

impl Table {
    pub(super) fn new() -> Self {
        Self {
            caller: Operation::new(),
            slots: Vec::new(),
            free: Vec::new(),
            index: Index::default(),
            wildcards: 0,
            touched: VecDeque::new(),
            scopes: vec![Scope { id: Some(ScopeId::LASTING), ..Scope::default() }],
            last_id: 0,
        }
    }

    #[inline]
    pub(super) fn has_requests(&self) -> bool {
        self.slots.len() > self.free.len()
    }

    /// A number that is higher than any given out before.
    #[inline]
    pub(super) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// A slot for a request in a scope that is open.
    #[inline]
    pub(super) fn add(&mut self, scope: ScopeId, call: &Call) -> Entry {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Operation::new());
            self.slots.len() - 1
        });
        let entry = Entry { slot, id: self.next_id() };
        let op = &mut self.slots[slot];
        (op.call, op.id, op.scope) = (*call, entry.id, scope);
        let scope = &mut self.scopes[scope.place];
        if scope.entries.len() > 2 * scope.pending + 16 {
            scope.entries.retain(|entry| entry.is_in(&self.slots));
        }
        scope.entries.push(entry);
        scope.pending += 1;
        entry
    }

    /// Lets frames find a request's receive, or puts a collective in its group's order.
    #[inline]
    pub(super) fn list(&mut self, slot: usize) {
        let Operation { call, work, group, .. } = &self.slots[slot];
        let Signature { group: id, tag, .. } = call.signature;
        if call.signature.is_collective() {
            self.index.add((id, 0, COLLECTIVES), slot);
        } else if let Some(receive) = work.step.receives.first() {
            self.wildcards += usize::from(group.is_some());
            self.index.add((id, tag, receive.source().map_or(ANY_SOURCE, |it| it as u32)), slot);
        }
    }

    /// Frees a request's slot.
    #[inline]
    pub(super) fn remove(&mut self, slot: usize) {
        let op = &mut self.slots[slot];
        (op.id, op.phase, op.watcher) = (0, Phase::Finished, None);
        if op.group.take().is_some() && !op.call.signature.is_collective() {
            self.wildcards -= 1;
        }
        self.scopes[op.scope.place].pending -= 1;
        self.index.remove(slot);
        self.free.push(slot);
    }

    /// Gives back the memory of a burst of requests that is over. Nothing may be touched.
    #[inline(always)]
    pub(super) fn shrink(&mut self) {
        if self.slots.len() > KEPT_SLOTS && !self.has_requests() {
            (self.slots, self.free, self.index, self.touched) = Default::default();
            for scope in &mut self.scopes {
                scope.entries = Vec::new();
            }
        }
    }

    #[inline]
    pub(super) fn is_pending(&self, entry: Entry) -> bool {
        entry.is_in(&self.slots)
    }

    pub(super) fn entry(&self, slot: usize) -> Entry {
        Entry { slot, id: self[slot].id }
    }

    /// The slots of all unfinished operations, oldest first.
    pub(super) fn in_order(&self) -> Vec<usize> {
        let unfinished = |&slot: &usize| self[slot].phase != Phase::Finished;
        let mut slots = Vec::from_iter((0..self.slots.len()).filter(unfinished));
        slots.sort_unstable_by_key(|&slot| self.slots[slot].id);
        slots.extend(Some(CALLER).filter(unfinished));
        slots
    }

    /// The collective of a group whose turn it is.
    #[inline(always)]
    pub(super) fn first_collective(&self, group: u64) -> Option<usize> {
        if self.has_requests()
            && let Some(slot) = self.index.oldest((group, 0, COLLECTIVES))
        {
            return Some(slot);
        }
        let Operation { call: Call { signature, .. }, phase, .. } = &self.caller;
        let is_callers = signature.is_collective() && signature.group == group;
        (is_callers && *phase != Phase::Finished).then_some(CALLER)
    }

    /// The newest of a group's collectives that are requests.
    pub(super) fn last_collective(&self, group: u64) -> Option<usize> {
        self.index.newest((group, 0, COLLECTIVES))
    }

    /// Notes that an operation may be able to go on.
    #[inline(always)]
    pub(super) fn touch(&mut self, slot: usize) {
        if !std::mem::replace(&mut self[slot].is_touched, true) && slot != CALLER {
            self.touched.push_back(slot);
        }
    }

    #[inline(always)]
    pub(super) fn has_touched(&self) -> bool {
        self.caller.is_touched || self.has_touched_requests()
    }

    #[inline(always)]
    pub(super) fn has_touched_requests(&self) -> bool {
        !self.touched.is_empty()
    }

    #[inline(always)]
    pub(super) fn take_caller_touch(&mut self) -> bool {
        self.caller.is_touched && std::mem::take(&mut self.caller.is_touched)
    }

    #[inline(always)]
    pub(super) fn next_touched(&mut self) -> Option<usize> {
        let request = self.touched.pop_front().inspect(|&slot| self.slots[slot].is_touched = false);
        request.or_else(|| self.take_caller_touch().then_some(CALLER))
    }

    /// The slot of the oldest request with this key whose receive no message has matched.
    #[inline(always)]
    fn first_posted(&mut self, key: Key) -> Option<usize> {
        loop {
            let slot = self.index.oldest(key)?;
            if self.slots[slot].work.step.receives.first().is_some_and(RecvOp::is_posted) {
                return Some(slot);
            }
            self.index.remove(slot);
        }
    }

    #[inline(never)]
    fn find_among_all(&mut self, source: usize, signature: &Signature) -> Option<OpId> {
        let Signature { group, tag, .. } = *signature;
        let slot = if signature.is_collective() {
            self.index.oldest((group, 0, COLLECTIVES))
        } else if self.wildcards == 0 {
            self.first_posted((group, tag, source as u32))
        } else {
            let both =
                [source as u32, ANY_SOURCE].map(|from| self.first_posted((group, tag, from)));
            both.into_iter().flatten().min_by_key(|&slot| self.slots[slot].id)
        };
        let slot = slot.unwrap_or(CALLER);
        Some(message_id(slot, self[slot].find(source, signature)?))
    }
}

/// Scopes. A program has only a few open at once.
impl Table {
    pub(super) fn open_scope(&mut self) -> ScopeId {
        let ended = self.scopes.iter().position(|scope| scope.id.is_none());
        let place = ended.unwrap_or_else(|| {
            self.scopes.push(Scope::default());
            self.scopes.len() - 1
        });
        let id = ScopeId { serial: self.next_id(), place };
        self.scopes[place].id = Some(id);
        id
    }

    /// All its operations must have finished.
    pub(super) fn end_scope(&mut self, id: ScopeId) {
        if let Some(scope) = self.scopes.get_mut(id.place).filter(|scope| scope.id == Some(id)) {
            assert_eq!(scope.pending, 0, "a scope outlasts its operations");
            scope.id = None;
            scope.entries.clear();
        }
    }

    pub(super) fn has_open_scope(&self) -> bool {
        self.scopes.iter().any(|scope| scope.id.is_some_and(|id| id != ScopeId::LASTING))
    }

    /// How many of a scope's operations are unfinished. `None` if it has ended.
    #[inline]
    pub(super) fn pending_in(&self, id: ScopeId) -> Option<usize> {
        self.scope(id).map(|scope| scope.pending)
    }

    /// The slots of a scope's unfinished operations, oldest first.
    pub(super) fn slots_in(&self, id: ScopeId) -> impl Iterator<Item = usize> {
        let entries = self.scope(id).map_or(&[][..], |scope| &scope.entries).iter();
        entries.filter(|&&entry| self.is_pending(entry)).map(|entry| entry.slot)
    }

    #[inline]
    fn scope(&self, id: ScopeId) -> Option<&Scope> {
        self.scopes.get(id.place).filter(|scope| scope.id == Some(id))
    }
}

impl Posted for Table {
    #[inline(always)]
    fn find(&mut self, source: usize, signature: &Signature) -> Option<OpId> {
        if self.has_requests() {
            return self.find_among_all(source, signature);
        }
        Some(message_id(CALLER, self.caller.find(source, signature)?))
    }

    #[inline(always)]
    fn get(&mut self, id: OpId) -> Option<(&Call, &mut RecvOp<'static>)> {
        let (slot, place) = slot_and_place(id);
        let op = if slot == CALLER { &mut self.caller } else { self.slots.get_mut(slot)? };
        let receive = op.work.step.receives.get_mut(place)?;
        if !std::mem::replace(&mut op.is_touched, true) && slot != CALLER {
            self.touched.push_back(slot);
        }
        Some((&op.call, receive))
    }

    fn probe_has_moved(&mut self) {
        self.touch(CALLER);
    }

    /// A wildcard takes in all that has come, or the source that is read first could starve the rest.
    /// So does a lone send, because ranks may all send first. Any send may need its receiver's credit.
    fn awaits(&self, source: usize) -> bool {
        let Operation { call, work: Work { step, .. }, group, phase, .. } = &self.caller;
        let is_open =
            !call.signature.is_collective() && (group.is_some() || step.receives.is_empty());
        self.has_requests()
            || is_open
            || !matches!(phase, Phase::Posted | Phase::Moving | Phase::Meeting)
            || step.receives.iter().any(|op| !op.is_done() && op.source() == Some(source))
            || step.sends.iter().any(|op| !op.is_done() && op.dest() == source)
    }
}

impl ops::Index<usize> for Table {
    type Output = Operation;

    #[inline(always)]
    fn index(&self, slot: usize) -> &Operation {
        if slot == CALLER { &self.caller } else { &self.slots[slot] }
    }
}

impl ops::IndexMut<usize> for Table {
    #[inline(always)]
    fn index_mut(&mut self, slot: usize) -> &mut Operation {
        if slot == CALLER { &mut self.caller } else { &mut self.slots[slot] }
    }
}

impl Operation {
    fn new() -> Self {
        Self {
            call: Call::named(&Method::Named("no call")),
            group: None,
            work: Work::default(),
            phase: Phase::Finished,
            watcher: None,
            id: 0,
            scope: ScopeId::LASTING,
            is_touched: false,
        }
    }

    pub(super) fn claim(&self) -> Claim {
        Claim(self.scope, self.id)
    }

    pub(super) fn is_watched_by(&self, watcher: &Watcher) -> bool {
        self.watcher.as_ref().is_some_and(|(its, _)| Arc::ptr_eq(its, watcher))
    }

    pub(super) fn scope(&self) -> ScopeId {
        self.scope
    }

    /// A rank whose frame the step's gate still waits for.
    pub(super) fn missing_at_gate(&self, engine: &Engine) -> Option<usize> {
        let is_starting = |&peer: &usize| engine.peers().is_starting(peer);
        match self.work.step.gate? {
            Gate::Greeting(peer) => Some(peer).filter(is_starting),
            Gate::Places if engine.peers().learns_places() => {
                self.group.as_ref()?.world_ranks().find(is_starting)
            }
            Gate::Places => None,
            Gate::Receipts => engine.missing_receipt(self.group.as_ref()?),
        }
    }

    /// The place of the step's receive that takes a frame with that signature.
    #[inline(always)]
    fn find(&self, source: usize, theirs: &Signature) -> Option<usize> {
        let ours = &self.call.signature;
        let is_on_channel = ours.group == theirs.group
            && if ours.is_collective() {
                theirs.is_collective()
            } else {
                !theirs.is_collective() && ours.tag == theirs.tag
            };
        if !is_on_channel {
            return None;
        }
        self.work.step.receives.iter().position(|receive| receive.is_posted_for(source))
    }

    /// Whether it is a point-to-point receive that no message has matched.
    pub(super) fn is_unmatched(&self) -> bool {
        !self.call.signature.is_collective()
            && self.work.step.receives.first().is_some_and(RecvOp::is_posted)
    }
}

impl Entry {
    /// For a request that never had an operation.
    pub(super) const NONE: Self = Self { slot: usize::MAX, id: 0 };

    #[inline]
    fn is_in(self, slots: &[Operation]) -> bool {
        slots.get(self.slot).is_some_and(|op| op.id == self.id)
    }
}

/// What the engine calls the send, or the receive, at that place of a slot's step.
#[inline(always)]
pub(super) fn message_id(slot: usize, place: usize) -> OpId {
    (slot as u64) << PLACE_BITS | place as u64
}

#[inline(always)]
pub(super) fn slot_and_place(id: OpId) -> (usize, usize) {
    ((id >> PLACE_BITS) as usize, (id % (1 << PLACE_BITS)) as usize)
}
