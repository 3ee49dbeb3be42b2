//! What ranks tell each other in a recovery. Each note is the payload of one `Recovery` frame.

use super::Ranks;
use crate::wire::codec::{Reader, Writer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    /// The sender has called `recover`. It serves only to name the right rank in a timeout.
    Arrived,
    /// The sender follows the receiver from now on, and no lower rank.
    Promise(Promise),
    /// The sender leads, and proposes these survivors.
    Propose(Ranks),
    Accept,
    /// These are the survivors. It is the sender's last frame of the epoch.
    Decided(Ranks),
    /// The sender ends its links, and has had no part in this epoch's agreement.
    Resigned,
    /// The sender ends its links, and may have voted.
    Withdrawn,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Promise {
    /// The last proposal that the sender has accepted, and the leader that made it.
    pub(super) accepted: Option<(usize, Ranks)>,
    pub(super) unreachable: Ranks,
    pub(super) resigned: Ranks,
    /// The rank that the sender blames for the epoch's failure.
    pub(super) suspect: Option<usize>,
}

impl Note {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        match self {
            Self::Arrived => out.put(0_u8),
            Self::Promise(Promise { accepted, unreachable, resigned, suspect }) => {
                put_ranks(out.put(1_u8), accepted.iter().map(|(leader, _)| leader));
                put_ranks(&mut out, accepted.iter().flat_map(|(_, survivors)| survivors));
                put_ranks(put_ranks(&mut out, unreachable), resigned);
                put_ranks(&mut out, suspect)
            }
            Self::Propose(survivors) => put_ranks(out.put(2_u8), survivors),
            Self::Accept => out.put(3_u8),
            Self::Decided(survivors) => put_ranks(out.put(4_u8), survivors),
            Self::Resigned => out.put(5_u8),
            Self::Withdrawn => out.put(6_u8),
        };
        out.into_bytes()
    }

    /// `None` for nonsense, which includes any rank that is not one of `members`.
    pub(super) fn decode(bytes: &[u8], members: &Ranks) -> Option<Self> {
        let mut input = Reader::new(bytes);
        let code: u8 = input.get()?;
        let mut ranks = || {
            let ranks = Ranks::from_iter(input.list::<u32>()?.into_iter().map(|r| r as usize));
            ranks.is_subset(members).then_some(ranks)
        };
        let note = match code {
            0 => Self::Arrived,
            1 => Self::Promise(Promise {
                accepted: ranks()?.pop_first().zip(Some(ranks()?)),
                unreachable: ranks()?,
                resigned: ranks()?,
                suspect: ranks()?.pop_first(),
            }),
            2 => Self::Propose(ranks()?),
            3 => Self::Accept,
            4 => Self::Decided(ranks()?),
            5 => Self::Resigned,
            6 => Self::Withdrawn,
            _ => return None,
        };
        input.is_empty().then_some(note)
    }
}

fn put_ranks<'a>(out: &mut Writer, ranks: impl IntoIterator<Item = &'a usize>) -> &mut Writer {
    out.list(&Vec::from_iter(ranks.into_iter().map(|&rank| rank as u32)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_comes_back_whole_or_is_refused() {
        let (members, some) = (Ranks::from([0, 2, 5]), Ranks::from([2, 5]));
        let promise = |accepted| {
            Note::Promise(Promise {
                accepted,
                unreachable: [0].into(),
                resigned: Ranks::new(),
                suspect: Some(2),
            })
        };
        let bare = [Note::Arrived, Note::Accept, Note::Resigned, Note::Withdrawn, promise(None)];
        let listing =
            [promise(Some((2, some.clone()))), Note::Propose(some.clone()), Note::Decided(some)];
        for note in bare.iter().chain(&listing) {
            let bytes = note.encode();
            assert_eq!(Note::decode(&bytes, &members).as_ref(), Some(note));
            assert!((0..bytes.len()).all(|len| Note::decode(&bytes[..len], &members).is_none()));
            assert_eq!(Note::decode(&[&bytes[..], &[0]].concat(), &members), None);
        }
        assert!(listing.iter().all(|note| Note::decode(&note.encode(), &[0, 2].into()).is_none()));
    }
}
