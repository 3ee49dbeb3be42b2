//! A world makes calls of every kind while its peers send frames that are well formed, and mostly
//! fit the call, but may say anything. No call may hang or panic, a failure must be final, and an
//! error's text must be safe to show.

#![no_main]
#![forbid(unsafe_code)]

mod calls;
#[allow(dead_code)]
#[path = "../../../spmd-core/tests/hostile/forge.rs"]
mod forge;
mod peers;
#[allow(dead_code)]
#[path = "../../../spmd-core/tests/hostile/script.rs"]
mod script;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use spmd_core::transport::Inbox;
use spmd_core::{Error, ErrorKind, Options, World};

use calls::{Call, Program};
use peers::{Event, Peers};
use script::Script;

const MAX_CALLS: usize = 12;
const MAX_TEXT: usize = 16 << 10;

#[derive(Arbitrary, Debug)]
struct Input {
    size: u8,
    rank: u8,
    our_limits: [u8; 3],
    their_limits: [u8; 3],
    /// A bit for each peer that does not greet before the first call.
    late: u8,
    /// Each with what the peers do meanwhile.
    calls: Vec<(Call, Vec<Event>)>,
}

fuzz_target!(|input: Input| {
    let size = usize::from(input.size % 5) + 2;
    let rank = usize::from(input.rank) % size;
    let peers = Peers::new(rank, size, input.their_limits.map(limit), input.late);
    let peers = Arc::new(Mutex::new(peers));
    let actors = peers.clone();
    let script =
        Script::new(rank, size, move |inbox: &mut Inbox<'_>| actors.lock().unwrap().act(inbox));
    let [message, pending, bytes] = input.our_limits.map(|choice| limit(choice).max(1));
    let options = Options::default()
        .timeout(Some(Duration::from_secs(2)))
        .warn_after(None)
        .max_message(message)
        .max_pending(pending as usize)
        .max_pending_bytes(bytes);
    let mut world = World::new(script, options).unwrap();
    let mut program = Program::default();
    let mut failure = None;
    for (call, events) in input.calls.into_iter().take(MAX_CALLS) {
        let result =
            program.make(&mut world, &call, |hint| peers.lock().unwrap().cue(hint, events));
        check(result, call.is_collective(), size, &mut failure);
    }
    check(world.close(), true, size, &mut failure);
});

fn limit(choice: u8) -> u64 {
    [1 << 34, 0, 1, 2, 100, 300_000, 1 << 22, u64::MAX][usize::from(choice % 8)]
}

fn check(result: Result<(), Error>, fatal: bool, size: usize, failure: &mut Option<String>) {
    use ErrorKind::{InvalidArgument, Left, Mismatch, TooLarge};
    let text = result.as_ref().err().map(|error| format!("{error:?}"));
    if failure.is_some() {
        return assert_eq!(&text, failure, "a failure is not final");
    }
    let (Err(error), Some(text)) = (result, text) else { return };
    assert!(error.culprit().is_none_or(|culprit| culprit < size), "{text}");
    assert!(text.len() <= MAX_TEXT, "an error of {} bytes", text.len());
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    if fatal || !matches!(error.kind(), InvalidArgument | TooLarge | Mismatch | Left) {
        *failure = Some(text);
    }
}
