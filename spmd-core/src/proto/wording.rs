//! The text of a call that cannot go on, and of the messages that a rank holds.

use std::fmt::Display;

use super::call::Call;
use super::recv::Unexpected;
use crate::error::{Error, ErrorKind};
use crate::group::Groups;
use crate::wire::WHOLE_WORLD;

pub(super) struct Wording<'a> {
    rank: usize,
    groups: &'a Groups,
    held: &'a Unexpected,
}

impl<'a> Wording<'a> {
    pub(super) fn new(rank: usize, groups: &'a Groups, held: &'a Unexpected) -> Self {
        Self { rank, groups, held }
    }

    /// A call in words, with its group and the likeliest reason that it gets nothing from `source`.
    pub(super) fn describe(&self, call: &Call, source: Option<usize>) -> String {
        let (ours, mut text) = (&call.signature, call.to_string());
        if ours.group != WHOLE_WORLD {
            text += &format!(" in {}", self.groups.name(ours.group));
        }
        let held = source.filter(|_| !ours.is_collective());
        if let Some((source, theirs)) = held.and_then(|s| Some((s, self.held.near_miss(s, ours)?)))
        {
            let place = (theirs.group != ours.group)
                .then(|| format!(" in {}", self.groups.name(theirs.group)));
            text += &format!(
                " (it holds a message with tag {} from rank {source}{})",
                theirs.tag,
                place.unwrap_or_default()
            );
        }
        text
    }

    /// The error of a call whose possible partners have all left, `leaver` among them.
    #[cold]
    pub(super) fn nobody_left(&self, call: &Call, leaver: Option<usize>) -> Error {
        let Some(leaver) = leaver else {
            let message =
                format!("rank {} called {call}, but there is no other rank to send", self.rank);
            return Error::new(ErrorKind::Left, message);
        };
        left(leaver, self.rank, self.describe(call, Some(leaver)))
    }

    /// Describes the messages that are held, if there are any.
    pub(super) fn unreceived(&self) -> Option<String> {
        let (count, (from, header)) = self.held.messages()?;
        let (tag, group) = (header.signature.tag, header.signature.group);
        let place = (group != WHOLE_WORLD).then(|| format!(" in {}", self.groups.name(group)));
        let what =
            if count == 1 { "a message:".into() } else { format!("{count} messages, among them") };
        Some(format!(
            "{what} {} bytes with tag {tag} from rank {from}{}",
            header.total,
            place.unwrap_or_default()
        ))
    }
}

pub(super) fn left(leaver: usize, rank: usize, call: impl Display) -> Error {
    let message = format!(
        "rank {leaver} has left the world, but rank {rank} needs it in {call}; \
         check that rank {leaver} makes the matching call before it finishes"
    );
    Error::blaming(leaver, ErrorKind::Left, message)
}
