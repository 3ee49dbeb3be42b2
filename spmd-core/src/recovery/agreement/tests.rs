//! Agreements on one thread, with links that end and ranks that die.

use std::collections::VecDeque;

use super::*;

/// Agreements whose notes arrive, and whose links end, in an order drawn from a seed.
struct Run {
    ranks: Vec<Agreement>,
    verdicts: Vec<Option<Verdict>>,
    /// The ranks that have been killed, as a launcher would tell.
    dead: Ranks,
    suspects: Vec<Option<usize>>,
    /// By sender and receiver. `None` is the end of the link, and nothing is read after it.
    links: BTreeMap<(usize, usize), VecDeque<Option<Note>>>,
}

impl Run {
    fn new(size: usize) -> Self {
        let pairs = (0..size).flat_map(|a| (0..size).map(move |b| (a, b)));
        Self {
            ranks: (0..size).map(|rank| Agreement::new(rank, (0..size).collect())).collect(),
            verdicts: (0..size).map(|_| None).collect(),
            dead: Ranks::new(),
            suspects: vec![None; size],
            links: pairs.filter(|(a, b)| a != b).map(|pair| (pair, VecDeque::new())).collect(),
        }
    }

    fn cut(&mut self, a: usize, b: usize) {
        for pair in [(a, b), (b, a)] {
            self.links.entry(pair).and_modify(|link| *link = [None].into());
        }
    }

    /// What the rank has sent still arrives.
    fn kill(&mut self, rank: usize) {
        self.dead.insert(rank);
        self.verdicts[rank].get_or_insert(Verdict::NoQuorum);
        for (_, link) in self.links.iter_mut().filter(|((from, _), _)| *from == rank) {
            link.push_back(None);
        }
    }

    /// Delivers everything in a fixed order, and returns the living ranks' verdicts.
    fn finish(mut self) -> Vec<Verdict> {
        let size = self.ranks.len();
        for turn in 0..100 * size * size {
            let (from, to) = (turn % size, turn / size % size);
            if !self.dead.contains(&to) {
                self.deliver(from, to);
                self.advance(to);
            }
        }
        let living = (0..size).filter(|rank| !self.dead.contains(rank));
        living.map(|rank| self.verdicts[rank].take().expect("it ends")).collect()
    }

    fn deliver(&mut self, from: usize, to: usize) {
        match self.links.get_mut(&(from, to)).and_then(VecDeque::pop_front) {
            Some(Some(note)) => assert!(self.ranks[to].receive(from, note)),
            Some(None) => {
                self.links.remove(&(from, to));
                self.ranks[to].link_ended(from);
            }
            None => {}
        }
    }

    fn advance(&mut self, rank: usize) {
        if self.verdicts[rank].is_some() {
            return;
        }
        let mut outbox = Outbox::new();
        let are_dead = |ranks: &[usize]| ranks.iter().all(|rank| self.dead.contains(rank));
        let verdict = self.ranks[rank].advance(self.suspects[rank], are_dead, &mut outbox);
        let last = match &verdict {
            Verdict::Awaits(_) => None,
            Verdict::Decided(survivors) => Some(Note::Decided(survivors.clone())),
            Verdict::NoQuorum | Verdict::GivenUp => Some(Note::Withdrawn),
        };
        if let Some(note) = last {
            self.ranks[rank].tell_all(&note, &mut outbox);
            self.verdicts[rank] = Some(verdict);
        }
        for (to, note) in outbox {
            self.links.entry((rank, to)).and_modify(|link| link.push_back(Some(note)));
        }
    }
}

#[test]
fn of_two_ranks_whose_link_has_ended_the_one_that_the_others_blame_is_left_out() {
    for (frozen, healthy) in [(0, 1), (1, 0), (1, 2), (2, 1), (0, 2)] {
        let mut run = Run::new(3);
        run.suspects = vec![Some(frozen); 3];
        run.suspects[frozen] = Some(healthy);
        for (rank, peer) in [(frozen, healthy), (healthy, frozen)] {
            run.links.remove(&(peer, rank));
            run.ranks[rank].link_ended(peer);
        }
        let expected = Verdict::Decided((0..3).filter(|&rank| rank != frozen).collect());
        let verdicts = run.finish();
        let survivors = (0..3).filter(|&rank| rank != frozen);
        assert!(survivors.into_iter().all(|rank| verdicts[rank] == expected), "{verdicts:?}");
    }
}

#[test]
fn however_many_ranks_are_known_to_have_died_and_whenever_the_rest_decide_alike() {
    for seed in 0..5_000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let size = rng.usize(2..=5);
        let mut run = Run::new(size);
        for _ in 0..rng.usize(..150) {
            let (a, b) = (rng.usize(..size), rng.usize(..size));
            if rng.usize(..20) == 0 && run.dead.len() + 1 < size {
                run.kill(a);
            }
            if !run.dead.contains(&b) {
                run.deliver(a, b);
                run.advance(b);
            }
        }
        let mut verdicts = run.finish();
        verdicts.dedup();
        assert!(matches!(verdicts[..], [Verdict::Decided(_)]), "seed {seed}: {verdicts:?}");
    }
}

#[test]
fn deaths_do_not_count_while_a_rank_that_cannot_be_reached_may_be_alive() {
    let mut run = Run::new(4);
    run.cut(2, 3);
    run.kill(0);
    run.kill(1);
    assert_eq!(run.finish(), [Verdict::NoQuorum, Verdict::NoQuorum]);
}

#[test]
fn all_end_and_none_decide_differently_whenever_links_are_cut() {
    for seed in 0..10_000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (size, calm) = (rng.usize(3..=5), rng.usize(20..200));
        let mut run = Run::new(size);
        for turn in 0.. {
            let (a, b) = (rng.usize(..size), rng.usize(..size));
            if rng.usize(..calm) == 0 && turn < 500 {
                run.cut(a, b);
            }
            run.deliver(a, b);
            let was_undecided = run.verdicts[b].is_none();
            run.advance(b);
            // The worst moment to lose a rank is when only it knows the decision.
            if was_undecided && run.verdicts[b].is_some() && rng.bool() {
                (0..size).for_each(|peer| run.cut(b, peer));
            }
            if run.verdicts.iter().all(Option::is_some) {
                break;
            }
            assert!(turn < 20_000, "seed {seed} does not end");
        }
        let mut decisions = Vec::from_iter(run.verdicts.into_iter().flatten());
        decisions.retain(|verdict| *verdict != Verdict::NoQuorum);
        decisions.dedup();
        assert!(decisions.len() <= 1, "seed {seed} decides {decisions:?}");
    }
}
