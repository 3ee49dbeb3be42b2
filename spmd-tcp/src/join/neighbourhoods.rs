//! Which ranks try to share memory with each other. Rank 0 decides that.
//!
//! Ranks with the same host number do. But a container may show a boot id of its own, and so have
//! another number, while it is in its host's network. So ranks that have come from the same address
//! try too. If that address only hides several hosts, their first try fails and they use TCP.

use std::collections::HashMap;
use std::net::IpAddr;

use crate::handshake::{Neighbour, Offer};

pub(super) struct Neighbourhoods {
    /// The members of each, in rank order.
    members: Vec<Vec<Neighbour>>,
    /// The index in `members` for each rank that has offered to share.
    of_rank: HashMap<usize, usize>,
}

impl Neighbourhoods {
    /// Takes each rank's offer, and the address from which it has come, or `None` for rank 0's host.
    pub(super) fn new(ranks: impl Iterator<Item = (Option<Offer>, Option<IpAddr>)>) -> Self {
        let (mut members, mut of_rank) = (Vec::<Vec<Neighbour>>::new(), HashMap::new());
        let (mut of_host, mut of_address) = (HashMap::new(), HashMap::new());
        for (rank, (offer, address)) in ranks.enumerate() {
            let Some(offer) = offer else { continue };
            let known = of_host.get(&offer.host).or(of_address.get(&address));
            let index = known.copied().unwrap_or(members.len());
            if index == members.len() {
                members.push(Vec::new());
            }
            members[index].push(Neighbour { rank, offer });
            of_rank.insert(rank, index);
            of_host.insert(offer.host, index);
            of_address.entry(address).or_insert(index);
        }
        Self { members, of_rank }
    }

    /// That rank and its neighbours, if it has any.
    pub(super) fn of(&self, rank: usize) -> Option<Vec<Neighbour>> {
        let members = &self.members[*self.of_rank.get(&rank)?];
        (members.len() > 1).then(|| members.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_neighbours_by_their_number_or_by_their_address() {
        let ranks = [(1, 0), (2, 0), (3, 5), (3, 6), (4, 6), (5, 7), (0, 7)].map(|(host, last)| {
            let offer = (host > 0).then_some(Offer { host, name: [0; 16] });
            (offer, (last > 0).then_some(IpAddr::from([192, 0, 2, last])))
        });
        let all = Neighbourhoods::new(ranks.into_iter());
        let of = |rank| Vec::from_iter(all.of(rank).into_iter().flatten().map(|one| one.rank));
        assert_eq!([0, 4, 5, 6].map(of), [vec![0, 1], vec![2, 3, 4], vec![], vec![]]);
    }
}
