//! The calls that the world makes.

use arbitrary::Arbitrary;
use spmd_core::{Group, Parts, Result, Transport, World};

use crate::forge::{Signature, U8, U32};
use crate::peers::Hint;

/// The element type of a serialised value.
const VALUE: u32 = 4 << 28 | 1;
/// The code of an operator that is a closure.
const CLOSURE: u8 = 1;

#[derive(Arbitrary, Debug)]
pub(crate) struct Call {
    kind: Kind,
    peer: u8,
    len: u8,
    in_group: bool,
}

/// The collectives have the numbers that they have on the wire.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Kind {
    Barrier = 1,
    AllReduce,
    ReduceScatter,
    AllGather,
    AllGatherInto,
    AllToAll,
    AllToAllInto,
    ExactSum,
    Split,
    AllGatherValue,
    Scan,
    ExclusiveScan,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    BroadcastValue,
    GatherValue,
    ReduceScatterInPlace,
    AllGatherInPlace,
    BroadcastVec,
    GatherParts,
    AllGatherParts,
    AllToAllParts,
    Send,
    Recv,
    RecvInto,
    RecvAny,
    SendRecv,
    Probe,
    TryProbe,
    SendValue,
    RecvValue,
    Requests,
}

#[derive(Default)]
pub(crate) struct Program {
    /// The latest.
    group: Option<Group>,
    /// Collectives begun in the world, and in that group.
    begun: [u64; 2],
    splits: u64,
    parts: Parts<u32>,
}

impl Call {
    pub(crate) fn is_collective(&self) -> bool {
        (self.kind as u8) < Kind::Send as u8
    }

    /// Mostly short, for speed, and otherwise past each threshold.
    fn elements(&self) -> usize {
        match self.len {
            255 => 600_000,
            254 => 70_000,
            250.. => 4500,
            245.. => 1100,
            len => usize::from(len % 10),
        }
    }
}

impl Program {
    /// Tells `cue` what frames would fit the call, and makes it.
    pub(crate) fn make<T: Transport>(
        &mut self,
        world: &mut World<T>,
        call: &Call,
        cue: impl FnOnce(Hint),
    ) -> Result<()> {
        match self.group.clone().filter(|_| call.in_group) {
            Some(group) => world.within(&group, |world| self.run(world, Some(&group), call, cue)),
            None => self.run(world, None, call, cue),
        }
    }

    fn run<T: Transport>(
        &mut self,
        world: &mut World<T>,
        group: Option<&Group>,
        call: &Call,
        cue: impl FnOnce(Hint),
    ) -> Result<()> {
        let (size, peer) = (world.size(), usize::from(call.peer) % world.size());
        let block = call.elements().div_ceil(size);
        let signature = self.signature(call, group, peer, (block, block * size));
        cue(Hint { signature, bytes: 4 * (block * size) as u64, size: size as u64 });
        let (data, mut buffer) = (vec![0u32; block * size], vec![0u32; block * size]);
        let (part, op) = (&data[..block], u32::wrapping_add);
        let value = vec![String::from("a value"); block.min(3)];
        let maybe_peer = Some(peer).filter(|_| call.peer < 128);
        match call.kind {
            Kind::Barrier => world.barrier(),
            Kind::AllReduce => world.all_reduce(&mut buffer, op),
            Kind::ReduceScatter => world.reduce_scatter(&data, &mut buffer[..block], op),
            Kind::AllGather => world.all_gather(part).map(drop),
            Kind::AllGatherInto => world.all_gather_into(part, &mut buffer),
            Kind::AllToAll => world.all_to_all(vec![part; size]).map(drop),
            Kind::AllToAllInto => world.all_to_all_into(&data, &mut buffer),
            Kind::ExactSum => world.exact_sum([1.5, -1e300]).map(drop),
            Kind::Split => world.split(0, call.len.into()).map(|group| {
                (self.group, self.begun[1]) = (Some(group), 0);
                self.splits += 1;
            }),
            Kind::AllGatherValue => world.all_gather_value(&value).map(drop),
            Kind::Scan => world.scan(&mut buffer, op),
            Kind::ExclusiveScan => world.exclusive_scan(&mut buffer, 0, op),
            Kind::Broadcast => world.broadcast(peer, &mut buffer),
            Kind::Reduce => world.reduce(peer, &mut buffer, op),
            Kind::Gather => world.gather(peer, part).map(drop),
            Kind::Scatter => world.scatter(peer, Some(vec![part; size])).map(drop),
            Kind::BroadcastValue => world.broadcast_value(peer, Some(value)).map(drop),
            Kind::GatherValue => world.gather_value(peer, &value).map(drop),
            Kind::ReduceScatterInPlace => world.reduce_scatter_in_place(&mut buffer, op),
            Kind::AllGatherInPlace => world.all_gather_in_place(&mut buffer),
            Kind::BroadcastVec => world.broadcast_vec(peer, &mut buffer),
            Kind::GatherParts => world.gather_parts(peer, part, &mut self.parts),
            Kind::AllGatherParts => world.all_gather_parts(part, &mut self.parts),
            Kind::AllToAllParts => world.all_to_all_parts(vec![part; size], &mut self.parts),
            Kind::Requests => world.overlap(|ops| {
                let any = ops.recv_any::<u32>(0);
                ops.recv_into(peer, 0, &mut buffer);
                ops.send(peer, 0, &data);
                ops.send(peer, 1, part);
                if any.is_done() { Ok(()) } else { any.cancel().map(drop) }
            }),
            Kind::Send => world.send(peer, 0, &data),
            Kind::Recv => world.recv::<u32>(peer, 0).map(drop),
            Kind::RecvInto => world.recv_into(peer, 0, &mut buffer).map(drop),
            Kind::RecvAny => world.recv_any::<u32>(0).map(drop),
            Kind::SendRecv => {
                let dest = usize::from(call.peer / 8) % size;
                world.send_recv(dest, maybe_peer, 0, &data, &mut buffer).map(drop)
            }
            Kind::Probe => world.probe(maybe_peer, None).map(drop),
            Kind::TryProbe => world.try_probe(maybe_peer, Some(0)).map(drop),
            Kind::SendValue => world.send_value(peer, 0, &value),
            Kind::RecvValue => world.recv_value::<Vec<String>>(peer, 0).map(drop),
        }
    }

    fn signature(
        &mut self,
        call: &Call,
        group: Option<&Group>,
        root: usize,
        (block, len): (usize, usize),
    ) -> Signature {
        use Kind::*;
        let element = match call.kind {
            Barrier | ExactSum | Split => U8,
            AllGatherValue | BroadcastValue | GatherValue | SendValue | RecvValue => VALUE,
            _ => U32,
        };
        // Right whenever this rank is the group's first, or that rank has not lied.
        let id = group.map_or(0, |group| self.splits << 20 | group.members()[0] as u64);
        let message = Signature { group: id, element, ..Default::default() };
        if !call.is_collective() {
            return message;
        }
        let begun = &mut self.begun[usize::from(group.is_some())];
        *begun += 1;
        let reduces = matches!(
            call.kind,
            AllReduce | ReduceScatter | Scan | ExclusiveScan | Reduce | ReduceScatterInPlace
        );
        let count = match call.kind {
            AllGatherInto => block,
            AllToAllInto | Broadcast | AllGatherInPlace => len,
            _ if reduces => len,
            _ => 0,
        };
        let is_rooted = (Broadcast as u8..=GatherValue as u8).contains(&(call.kind as u8))
            || matches!(call.kind, BroadcastVec | GatherParts);
        let root = group.map_or(root, |group| group.members()[root]);
        Signature {
            count: count as u64,
            tag: if is_rooted { root as u32 } else { 0 },
            sequence: *begun,
            collective: call.kind as u8,
            op: if reduces { CLOSURE } else { 0 },
            ..message
        }
    }
}
