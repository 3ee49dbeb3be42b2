//! The error of a whole launch, which tells the cause from its consequences.

use std::error::Error as StdError;
use std::fmt::{self, Display};

use crate::{BoxError, Error, ErrorKind};

/// The most different errors, and the most ranks for one of them, that the text shows.
const SHOWN: usize = 8;

/// The ranks of this process that failed. It reads well when `main` returns it: the cause comes
/// first, and once.
pub struct LaunchError {
    failures: Vec<RankFailure>,
    /// Lines to end the text with.
    notes: String,
}

/// How one rank failed.
#[derive(Debug)]
pub struct RankFailure {
    rank: usize,
    error: BoxError,
    role: Role,
}

#[derive(Debug)]
enum Role {
    /// The world never started.
    Start,
    /// The rank's own error or panic.
    Own { panicked: bool },
    /// The rank's error came after a call had returned this failure of the world.
    After(Error),
}

impl LaunchError {
    /// The error of a rank whose world could not start.
    pub fn new(rank: usize, error: impl Into<BoxError>) -> Self {
        Self::of(vec![RankFailure { rank, error: error.into(), role: Role::Start }])
    }

    /// Adds a line to the end of the text, for a launcher to say how the run can be repeated.
    #[must_use]
    pub fn with_note(mut self, note: impl Display) -> Self {
        self.notes += &format!("\n{note}");
        self
    }

    /// This process's failed ranks, in rank order.
    pub fn failures(&self) -> &[RankFailure] {
        &self.failures
    }

    /// The rank where the trouble began, or the lowest if several began at once. `None` when no one
    /// rank is to blame, as in a deadlock.
    pub fn culprit(&self) -> Option<usize> {
        self.first().and_then(RankFailure::culprit)
    }

    /// The kind of the cause, if that is an [`Error`] or has one in its `source()` chain. `None` for
    /// a rank's own panic, or an error of the program's that does not come from spmd.
    pub fn kind(&self) -> Option<ErrorKind> {
        let first = self.first()?;
        match &first.role {
            Role::After(cause) => Some(cause.kind()),
            _ => sources(first.error()).find_map(|error| error.downcast_ref()).map(Error::kind),
        }
    }

    pub(super) fn of(mut failures: Vec<RankFailure>) -> Self {
        failures.sort_by_key(RankFailure::rank);
        Self { failures, notes: String::new() }
    }

    /// The failure that best shows the cause: a rank's own if there is one, and the culprit's view
    /// of the world's failure before a bystander's.
    fn first(&self) -> Option<&RankFailure> {
        self.failures.iter().min_by_key(|failure| {
            let culprit = failure.culprit();
            (failure.is_consequence(), culprit.unwrap_or(usize::MAX), culprit != Some(failure.rank))
        })
    }
}

impl RankFailure {
    /// The rank, numbered as in the whole world.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// What its body returned, or its panic.
    pub fn error(&self) -> &(dyn StdError + Send + Sync + 'static) {
        &*self.error
    }

    pub(super) fn new(rank: usize, error: BoxError, panicked: bool, told: Option<Error>) -> Self {
        Self { rank, error, role: told.map_or(Role::Own { panicked }, Role::After) }
    }

    fn culprit(&self) -> Option<usize> {
        match &self.role {
            Role::Start => self.error.downcast_ref().and_then(responsible_rank),
            Role::Own { .. } => Some(self.rank),
            Role::After(cause) => responsible_rank(cause),
        }
    }

    fn is_consequence(&self) -> bool {
        matches!(self.role, Role::After(_)) && self.culprit() != Some(self.rank)
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, ranks: &[usize]) -> fmt::Result {
        let text = chain(self.error());
        match &self.role {
            Role::Start => f.write_str(&text),
            Role::Own { panicked: true } => write!(f, "{} {text}", Ranks(ranks)),
            // The engine's own errors name their rank.
            Role::Own { .. } if text.starts_with(&format!("{} ", Ranks(ranks))) => {
                f.write_str(&text)
            }
            Role::Own { panicked: false } => write!(f, "{} failed: {text}", Ranks(ranks)),
            Role::After(cause) if text.contains(cause.cause()) => f.write_str(&text),
            Role::After(cause) => write!(f, "{cause}\nrank {} then ended with: {text}", self.rank),
        }
    }
}

impl Display for LaunchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = self.first() else { return Ok(()) };
        // The ranks that failed for reasons of their own are grouped by the text of their errors.
        let mut causes = vec![(first, chain(first.error()), vec![first.rank])];
        let mut followers = Vec::new();
        for failure in self.failures.iter().filter(|failure| failure.rank != first.rank) {
            let text = chain(failure.error());
            if matches!(failure.role, Role::After(_)) {
                followers.push(failure.rank);
            } else if let Some((.., ranks)) = causes.iter_mut().find(|cause| cause.1 == text) {
                ranks.push(failure.rank);
            } else {
                causes.push((failure, text, vec![failure.rank]));
            }
        }
        for (index, (failure, _, ranks)) in causes.iter().take(SHOWN).enumerate() {
            f.write_str(if index == 0 { "" } else { "\n" })?;
            failure.write(f, ranks)?;
        }
        if causes.len() > SHOWN {
            write!(f, "\nand {} more errors", causes.len() - SHOWN)?;
        }
        if !followers.is_empty() {
            write!(f, "\n{} stopped because of this", Ranks(&followers))?;
        }
        f.write_str(&self.notes)
    }
}

/// The same as `Display`, since that is what a `main` that returns it shows.
impl fmt::Debug for LaunchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// A `LaunchError` has no `source`, because its text already holds the cause's whole chain.
impl StdError for LaunchError {}

/// An error and its sources, on one line.
pub(super) fn chain(error: &(dyn StdError + 'static)) -> String {
    let mut text = error.to_string();
    for source in sources(error).skip(1) {
        let source = source.to_string();
        if !text.ends_with(&source) {
            text = format!("{text}: {source}");
        }
    }
    text
}

/// An error, its source, that one's source, and so on.
fn sources<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    // The bound is for an error that is its own source.
    std::iter::successors(Some(error), |error| (*error).source()).take(33)
}

/// An error's culprit or, for the kinds that have none, the rank that made the mistake.
fn responsible_rank(error: &Error) -> Option<usize> {
    error.culprit().or(error.origin())
}

/// Shows a list of ranks, as in "ranks 1, 2 and 5".
struct Ranks<'a>(&'a [usize]);

impl Display for Ranks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |ranks: &[usize]| ranks.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        match self.0 {
            [only] => write!(f, "rank {only}"),
            many if many.len() > SHOWN => {
                write!(f, "ranks {} and {} more", list(&many[..SHOWN]), many.len() - SHOWN)
            }
            [first @ .., last] => write!(f, "ranks {} and {last}", list(first)),
            [] => Ok(()),
        }
    }
}
