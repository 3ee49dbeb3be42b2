//! What a wait is for.

use crate::group::Group;
use crate::proto::call::Call;
use crate::proto::peers::Peers;
use crate::wire::{Cap, Flow, Obstacle, Report, Signature};

/// Put together from the operations that a waiting call has not finished.
pub(crate) struct Blocked {
    call: Call,
    report: Report,
    /// The running collective that the call waits for.
    collective: Option<Call>,
}

impl Blocked {
    pub(crate) fn in_call(call: &Call) -> Self {
        Self { call: *call, report: Report::default(), collective: None }
    }

    pub(crate) fn call(&self) -> &Call {
        &self.call
    }

    pub(crate) fn collective(&self) -> Option<&Call> {
        self.collective.as_ref()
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

    /// The call waits for this running collective. A report has room for only one, so this returns
    /// whether it is the first.
    pub(crate) fn in_collective(&mut self, call: &Call) -> bool {
        let is_first = self.collective.is_none();
        self.collective.get_or_insert(*call);
        is_first
    }

    /// The call cannot return before its collective, which is of that group, has finished.
    pub(crate) fn needs_collective(&mut self, group: &Group) {
        let Some(Call { signature, .. }) = &self.collective else { return };
        let (rank, root) = (group.member(group.rank()), signature.tag as usize);
        let needed =
            group.world_ranks().enumerate().filter(|&(place, peer)| match signature.flow() {
                _ if peer == rank => false,
                Some(Flow::All) => true,
                Some(Flow::FromRoot) => peer == root,
                Some(Flow::ToRoot) => rank == root,
                Some(Flow::Prefix) => place < group.rank(),
                Some(Flow::Neighbors) | None => false,
            });
        self.report.needs.extend(needed.map(|(_, peer)| peer as u32));
    }

    /// Adds what a collective waits for that runs beside the call.
    pub(crate) fn in_background(&mut self, collective: Self) {
        self.report.background.extend(collective.report.waits_for);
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

    /// Notes whether the call returns even if nothing comes.
    pub(crate) fn polling(mut self, only_polls: bool) -> Self {
        if only_polls {
            self.report.obstacle = Obstacle::Polling;
        }
        self
    }

    /// The part of this rank's report that the operations decide.
    pub(in crate::proto) fn into_report(mut self) -> Report {
        let Report { waits_for, background, partners, needs, .. } = &mut self.report;
        for ranks in [waits_for, background, partners, needs] {
            ranks.sort_unstable();
            ranks.dedup();
        }
        self.report
    }
}
