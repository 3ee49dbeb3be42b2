//! What a wait is for.

use crate::group::Group;
use crate::proto::call::Call;
use crate::proto::peers::Peers;
use crate::proto::recv::RecvOp;
use crate::wire::{Cap, Flow, Obstacle, Report, Signature};

/// Put together from the operations that a waiting call has not finished.
pub(crate) struct Blocked {
    call: Call,
    report: Report,
    /// The ranks whose messages are part of the way in.
    arriving: Vec<usize>,
}

impl Blocked {
    pub(crate) fn in_call(call: &Call) -> Self {
        Self { call: *call, report: Report::default(), arriving: Vec::new() }
    }

    pub(crate) fn call(&self) -> &Call {
        &self.call
    }

    pub(crate) fn arriving(&self) -> &[usize] {
        &self.arriving
    }

    pub(crate) fn awaits(&self, peer: usize) -> bool {
        self.report.waits_for.contains(&(peer as u32))
    }

    /// The rank that it waits for, if there is just one.
    pub(crate) fn sole_peer(&self) -> Option<usize> {
        let Report { partners, waits_for, .. } = &self.report;
        let (&first, rest) = partners.split_first().or(waits_for.split_first())?;
        rest.iter().all(|&peer| peer == first).then_some(first as usize)
    }

    /// A frame from this rank may move the call on.
    pub(crate) fn on(&mut self, peer: usize) {
        self.report.waits_for.push(peer as u32);
    }

    /// A message with that signature has to pass between the two ranks before the call can return.
    pub(crate) fn cannot_return_without(&mut self, peer: usize, signature: &Signature) {
        let Report { needs, partners, .. } = &mut self.report;
        if signature.is_collective() { needs } else { partners }.push(peer as u32);
    }

    /// A message from any other rank of the group may move the call on.
    pub(crate) fn on_any(&mut self, group: &Group, peers: &Peers) {
        let rank = group.member(group.rank());
        for peer in group.world_ranks().filter(|&peer| peer != rank) {
            match peers.has_left(peer) {
                true => drop(self.report.leaver.get_or_insert(peer)),
                false => self.on(peer),
            }
        }
    }

    /// The call cannot return before this collective has finished.
    pub(crate) fn on_collective(&mut self, signature: &Signature, group: &Group) {
        let (rank, root) = (group.member(group.rank()), signature.tag as usize);
        let needed =
            group.world_ranks().enumerate().filter(|&(place, peer)| match signature.flow() {
                _ if peer == rank => false,
                Some(Flow::All) => true,
                Some(Flow::FromRoot) => peer == root,
                Some(Flow::ToRoot) => rank == root,
                Some(Flow::Prefix) => place < group.rank(),
                None => false,
            });
        self.report.needs.extend(needed.map(|(_, peer)| peer as u32));
    }

    pub(crate) fn on_receive(&mut self, op: &RecvOp, group: &Group, peers: &Peers) {
        let Some(source) = op.source() else { return self.on_any(group, peers) };
        self.on(source);
        if !op.is_posted() {
            self.arriving.push(source);
        }
    }

    /// Adds what a collective beside the call waits for. If the call `needs` that collective, it
    /// needs the same ranks.
    pub(crate) fn include(&mut self, other: Self, needs: bool) {
        self.report.waits_for.extend(other.report.waits_for);
        self.report.needs.extend(other.report.needs.into_iter().filter(|_| needs));
        self.arriving.extend(other.arriving);
        if other.report.obstacle == Obstacle::Transient {
            self.transient();
        }
    }

    pub(crate) fn held_by(&mut self, dest: usize, cap: Cap) {
        if self.report.obstacle == Obstacle::Peers {
            self.report.obstacle = Obstacle::Limit(dest as u32, cap);
        }
    }

    /// The wait may end with no frame from a peer.
    pub(crate) fn transient(&mut self) {
        self.report.obstacle = Obstacle::Transient;
    }

    pub(crate) fn polling(&mut self) {
        self.report.obstacle = Obstacle::Polling;
    }

    /// The part of this rank's report that the operations decide.
    pub(in crate::proto) fn into_report(mut self) -> Report {
        let Report { waits_for, partners, needs, .. } = &mut self.report;
        for ranks in [waits_for, partners, needs] {
            ranks.sort_unstable();
            ranks.dedup();
        }
        self.report
    }
}
