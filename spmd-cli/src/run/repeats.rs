//! Shows the failure of a world once, though every rank prints it on standard error.
//!
//! Each rank reports the text of its error before its program can print it. So the launcher knows
//! exactly which lines are the library's, and never leaves out anything that a program adds.

use std::borrow::Cow;
use std::collections::HashMap;

use super::protocol::Report;

/// How the library starts the line that it adds to say in which call a rank met the failure.
const CONTEXT: &str = "  seen by rank ";

/// The most different messages that are remembered. Later ones are shown as often as they come.
const MAX_SHOWN: usize = 256;

pub(super) struct Repeats {
    ranks: Vec<RankState>,
    /// For a failure and the words that a program put before its text, the rank that showed it.
    shown: HashMap<(Failure, String), usize>,
}

#[derive(Clone, Default)]
struct RankState {
    /// How many worlds the rank has set out to join, and whom it blames in the latest.
    worlds: u64,
    culprit: Option<usize>,
    /// The failure that the rank saw last, and the text of its error.
    seen: Option<(Failure, String)>,
    /// Whether the rank is in the middle of printing a repeat.
    is_repeating: bool,
}

/// What the ranks' errors have in common when they stem from one cause. Their texts may differ,
/// since several ranks can find the same fault at once.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Failure {
    world: u64,
    kind: String,
    culprit: Option<usize>,
    /// The first line of an error that is not a world's, since unrelated ones share their kind.
    headline: Option<String>,
}

impl Repeats {
    pub(super) fn new(size: usize) -> Self {
        Self { ranks: vec![RankState::default(); size], shown: HashMap::new() }
    }

    pub(super) fn reported(&mut self, rank: usize, report: &Report) {
        let state = &mut self.ranks[rank];
        match report {
            Report::Joining => (state.worlds, state.culprit) = (state.worlds + 1, None),
            Report::Joined | Report::Closed | Report::Asks(_) => {}
            Report::Recovered(_) => state.culprit = None,
            Report::Blames(culprit) => state.culprit = Some(*culprit),
            Report::Sees { kind, text } => {
                let RankState { worlds: world, culprit, .. } = *state;
                let is_the_worlds = culprit.is_some() || report.collective_fault().is_some();
                let headline = text.lines().next().filter(|_| !is_the_worlds).map(str::to_owned);
                let failure = Failure { world, kind: kind.clone(), culprit, headline };
                state.seen = Some((failure, text.clone()));
            }
        }
    }

    /// What a rank has written to standard error, without the lines that repeat another rank's.
    pub(super) fn filter<'a>(&mut self, rank: usize, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.ranks[rank].seen.is_none() {
            return bytes.into();
        }
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        lines.filter(|line| !self.is_repeat(rank, line)).flatten().copied().collect()
    }

    fn is_repeat(&mut self, rank: usize, line: &[u8]) -> bool {
        let RankState { seen: Some((failure, text)), is_repeating, .. } = &mut self.ranks[rank]
        else {
            return false;
        };
        let Some(line) = str::from_utf8(line).ok().and_then(|line| line.strip_suffix('\n')) else {
            *is_repeating = false;
            return false;
        };
        let headline = text.lines().next().filter(|headline| !headline.is_empty());
        *is_repeating = match headline.and_then(|headline| line.strip_suffix(headline)) {
            Some(lead_in) => {
                let key = (failure.clone(), lead_in.to_owned());
                let first = self.shown.get(&key).copied();
                if first.is_none() && self.shown.len() < MAX_SHOWN {
                    self.shown.insert(key, rank);
                }
                first.is_some_and(|first| first != rank)
            }
            None => *is_repeating && (line.starts_with(CONTEXT) || text.lines().any(|l| l == line)),
        };
        *is_repeating
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is shown when each rank in turn sees an error of this kind and text, and prints.
    fn shown(ranks: &[(&str, &str, &str)]) -> String {
        let (mut repeats, mut shown) = (Repeats::new(ranks.len()), Vec::new());
        for (rank, &(kind, text, printed)) in ranks.iter().enumerate() {
            repeats.reported(rank, &Report::Sees { kind: kind.into(), text: text.into() });
            shown.extend_from_slice(&repeats.filter(rank, printed.as_bytes()));
        }
        String::from_utf8(shown).unwrap()
    }

    #[test]
    fn only_the_librarys_lines_of_a_repeat_are_left_out() {
        let first = ("Mismatch", "differs:\n  a", "Error: differs:\n  a\n");
        let second =
            ("Mismatch", "differs:\n  b", "x\nError: differs:\n  b\n  seen by rank 1\n  y\n");
        assert_eq!(shown(&[first, second]), "Error: differs:\n  a\nx\n  y\n");
    }

    #[test]
    fn a_message_with_words_of_its_own_or_another_cause_is_shown() {
        let ranks = [
            ("Io", "no port", "Error: no port\n"),
            ("Io", "no port", "saved step 7 after no port\n"),
            ("Io", "no memory", "Error: no memory\n"),
            ("Io", "no port", "Error: no port\n"),
        ];
        assert_eq!(shown(&ranks), "Error: no port\nsaved step 7 after no port\nError: no memory\n");
    }
}
