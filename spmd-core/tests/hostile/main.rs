//! A world against peers that send what no sound one would, or at the worst moment.

#![forbid(unsafe_code)]

mod forge;
mod recovery;
mod script;

use std::sync::atomic::Ordering;
use std::time::Duration;

use spmd_core::transport::Inbox;
use spmd_core::{Error, ErrorKind, Options, Transport, World};

use forge::*;
use script::Script;

const GIB: u64 = 1 << 30;
const LIMITS: [u64; 3] = [16 * GIB, 4096, 64 << 20];
const BARRIER: u8 = 1;
const ALL_GATHER: u8 = 4;
const BROADCAST: u8 = 13;

#[test]
fn an_announced_length_allocates_nothing() {
    let segment = |kind| Header::message(kind, 16 * GIB).frame(&vec![0; SEGMENT]);
    let offer = offer(16 * GIB);
    let part = |total: u64| Header { total, ..collective(ALL_GATHER, 1, 0) };
    let gathered = [part(8).frame(&(16 * GIB).to_ne_bytes()), part(1 << 20).announcing(1 << 18)];
    for (frames, gathers) in [
        (vec![offer.clone()], false),
        (vec![offer, segment(GRANTED)], false),
        (vec![segment(DATA)], false),
        (gathered.to_vec(), true),
    ] {
        let world = world(Options::default().max_pending_bytes(u64::MAX), frames);
        let memory = allocation_counter::measure(|| {
            let error = match gathers {
                true => world.all_gather::<u8>(&[]).unwrap_err(),
                false => world.recv::<u8>(1, 0).unwrap_err(),
            };
            assert_blames_peer(&error, ErrorKind::Timeout);
        });
        assert!(memory.bytes_max < 8 * SEGMENT as u64, "{memory:?}");
    }
}

#[test]
fn a_notice_that_no_sound_rank_sends_is_refused() {
    const EXCHANGE: u8 = 28;
    let notice = |source: u32, dest: u32, bytes: u64| {
        [&source.to_ne_bytes()[..], &dest.to_ne_bytes(), &bytes.to_ne_bytes()].concat()
    };
    let exchange = |notices: Vec<u8>| {
        let header = Header { total: notices.len() as u64, ..collective(EXCHANGE, 1, 0) };
        world(Options::default(), vec![header.frame(&notices)]).exchange(None::<(usize, &[u8])>)
    };
    assert_eq!(exchange(notice(1, 0, 0)).unwrap(), [(1, vec![])]);
    for notices in [vec![0; 15], notice(1, 0, 1), notice(0, 0, 0), notice(1, 1, 0), notice(3, 0, 0)]
    {
        assert_blames_peer(&exchange(notices).unwrap_err(), ErrorKind::Protocol);
    }
}

#[test]
fn a_peer_that_ignores_the_limits_gets_pending_cap() {
    let short = Header::message(DATA, 60).frame(&[0; 60]);
    let long = Header { total: SEGMENT as u64, ..collective(BROADCAST, 1, 1) };
    let unasked = Header::message(GRANTED, 1).frame(&[0]);
    for (options, frames, limit) in [
        (Options::default().max_pending(3), vec![short.clone(); 4], "max_pending (3"),
        (Options::default().max_pending_bytes(100), vec![short; 2], "max_pending_bytes (100"),
        (Options::default(), vec![long.frame(&vec![0; SEGMENT]); 64], "window"),
        (Options::default(), vec![unasked.clone()], "limits"),
        (Options::default(), vec![offer(1), unasked], "limits"),
    ] {
        let error = world(options, frames).recv::<u8>(1, 99).unwrap_err();
        assert_blames_peer(&error, ErrorKind::PendingCap);
        assert!(error.to_string().contains(limit), "{error}");
    }
}

#[test]
fn a_message_past_max_message_is_refused_at_its_header() {
    for (kind, len) in [(DATA, 1001), (OFFER, 8)] {
        let frames = vec![Header::message(kind, 1001).announcing(len)];
        let error = world(Options::default().max_message(1000), frames).recv::<u8>(1, 0);
        assert_blames_peer(&error.unwrap_err(), ErrorKind::TooLarge);
    }
}

#[test]
fn nonsense_is_a_protocol_error_that_names_the_sender() {
    let begun = Header::message(DATA, SEGMENT as u64 + 1).frame(&vec![0; SEGMENT]);
    let offer = offer(5);
    let site = site(b"main.rs:1");
    let cases = [
        ("zeros", vec![vec![0; 1024]]),
        ("ones", vec![vec![0xff; 1024]]),
        ("HTTP", vec![b"GET / HTTP/1.1\r\n".repeat(8)]),
        ("a second greeting", vec![hello(LIMITS)]),
        ("a frame of 4 GiB", vec![Header::message(DATA, 1).announcing(u32::MAX)]),
        ("a control frame of 4 GiB", vec![Header::new(REPORT).announcing(u32::MAX)]),
        ("a short segment", vec![Header::message(DATA, 9).frame(&[0; 8])]),
        ("mixed messages", vec![begun.clone(), Header::message(DATA, 1).frame(&[0])]),
        ("a goodbye in a message", vec![begun, goodbye(&[])]),
        ("two offers", vec![offer.clone(), offer.clone()]),
        ("not the offered length", vec![offer, Header::message(DATA, 1).frame(&[0])]),
        ("false credit", vec![Header { credit: (1, 0, 0), ..Header::new(CREDIT) }.frame(&[])]),
        ("a long site", vec![forge::site(&[b'a'; 1000])]),
        ("endless sites", vec![site; 300]),
        ("an empty report", vec![Header::new(REPORT).frame(&[])]),
        ("a wait for no rank", vec![Report { waits_for: &[2], ..Default::default() }.frame()]),
        ("a failure of no kind", vec![failure(200, 1, b"")]),
        ("a culprit that is no rank", vec![failure(4, 2, b"")]),
        ("an endless cause", vec![failure(4, 1, &[b'a'; 10_000])]),
        ("a grant after goodbye", vec![[goodbye(&[]), Header::new(GRANT).frame(&[])].concat()]),
    ];
    for (name, frames) in cases {
        let world = world(Options::default(), frames);
        let error = world.recv::<u8>(1, 99).unwrap_err();
        assert_eq!(
            (error.kind(), error.culprit()),
            (ErrorKind::Protocol, Some(1)),
            "{name}: {error}"
        );
        assert_eq!(world.barrier().unwrap_err().to_string(), error.to_string(), "{name}");
    }
}

#[test]
fn a_peer_must_begin_with_a_greeting_in_our_version() {
    let foreign = Header::new(HELLO).frame(&[1; 37]);
    for first in [foreign, Header::new(QUERY).frame(&[])] {
        let world = start(2, Options::default(), vec![(1, first)]);
        assert_blames_peer(&world.recv::<u8>(1, 0).unwrap_err(), ErrorKind::Protocol);
    }
}

#[test]
fn a_granted_message_must_have_the_type_that_was_offered() {
    let mut other = Header::message(GRANTED, GIB);
    other.signature.element = U32;
    let frames = vec![offer(GIB), other.frame(&vec![0; SEGMENT])];
    let error = world(Options::default(), frames).recv::<u8>(1, 0).unwrap_err();
    assert_blames_peer(&error, ErrorKind::Protocol);
}

#[test]
fn a_peers_text_is_bounded_and_escaped() {
    let text = |len: usize| [b"\x1b[2J\r\n\xe2\x80\xae\xff".to_vec(), vec![0x1b; len]].concat();
    let (site, cause) = (text(350), text(8000));
    let unlike = Header { site: 1, ..collective(BROADCAST, 1, 1) };
    let waiting = Report { call: &site, waits_for: &[0], ..Default::default() };
    let reports = vec![waiting.frame(); 300];
    for (frames, kind, most) in [
        (vec![failure(4, 1, &cause)], ErrorKind::Failed, 8400),
        (vec![forge::site(&site), unlike.frame(&[])], ErrorKind::Mismatch, 800),
        (vec![goodbye(&[(unlike.signature, &site)])], ErrorKind::Mismatch, 800),
        (reports, ErrorKind::Deadlock, 800),
    ] {
        let world = world(Options::default(), frames);
        let error = match kind {
            ErrorKind::Mismatch => world.barrier().unwrap_err(),
            _ => world.recv::<u8>(1, 0).unwrap_err(),
        };
        let shown = error.to_string();
        assert_eq!(error.kind(), kind, "{shown}");
        assert!(shown.contains(r"\u{1b}[2J\r\n\u{202e}"), "{shown}");
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
        assert!(shown.len() <= most, "{kind:?} has {} bytes", shown.len());
    }
}

#[test]
fn a_collective_may_run_ahead_of_the_greeting() {
    let reply = Header { credit: (0, 0, 512), ..collective(BARRIER, 1, 0) }.frame(&[]);
    let world = start(2, Options::default(), vec![(1, hello([1, 1, 1])), (1, reply)]);
    world.barrier().unwrap();
}

#[test]
fn a_stray_frame_that_a_barrier_overtook_is_a_mismatch() {
    const PONG: u8 = 17;
    let mut frames: Vec<_> = (1..4).map(|peer| (peer, hello(LIMITS))).collect();
    frames.extend((1..4).map(|peer| (peer, Header::new(PONG).frame(&[]))));
    frames.extend([1, 2].map(|peer| (peer, collective(BARRIER, 2, 0).frame(&[]))));
    frames.push((3, collective(BROADCAST, 1, 3).frame(&[])));
    let world = start(4, Options::default(), frames);
    world.broadcast::<u8>(0, &mut []).unwrap();
    world.barrier().unwrap();
    let error = world.close().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
    assert!(error.to_string().contains("rank 0 called broadcast(root 0)"), "{error}");
}

#[test]
fn a_message_that_trickles_in_does_not_time_out() {
    for way in ["recv", "late recv", "recv_any", "probe", "probe for any tag"] {
        let mut header = Header::message(DATA, 3000);
        header.signature.tag = 7;
        let mut first = Some([hello(LIMITS), header.announcing(3000)].concat());
        let mut bytes = 0..3000;
        let script = Script::new(0, 2, move |inbox: &mut Inbox<'_>| {
            match (first.take(), bytes.next()) {
                (Some(first), _) => inbox.bytes(1, &[first, vec![9]].concat()),
                (_, Some(..1500)) => inbox.bytes(1, &[9]),
                (_, Some(_)) => assert_eq!(inbox.read(1, &mut &[9][..]).unwrap(), 1),
                _ => {}
            }
            true
        });
        let kinds_sent = script.kinds_sent.clone();
        let options = Options::default().timeout(Some(Duration::from_millis(300)));
        let world = World::new(script, options).unwrap();
        match way {
            "late recv" => assert_eq!(world.try_probe(None, None).unwrap(), None),
            "probe" => assert_eq!(world.probe(None, Some(7)).unwrap().bytes(), 3000),
            "probe for any tag" => assert_eq!(world.probe(Some(1), None).unwrap().tag(), 7),
            _ => {}
        }
        let message = match way {
            "recv_any" => world.recv_any::<u8>(7).map(|(_, message)| message),
            _ => world.recv(1, 7),
        };
        assert_eq!(message.expect(way), [9; 3000]);
        assert_ne!(kinds_sent.load(Ordering::Relaxed) & 1 << MOVING, 0, "{way} tells no sender");
    }
}

/// Rank 0 of two. Rank 1 greets, and then sends these.
fn world(options: Options, frames: Vec<Vec<u8>>) -> World<impl Transport> {
    start(2, options, [hello(LIMITS)].into_iter().chain(frames).map(|frame| (1, frame)).collect())
}

/// Rank 0, which gets one of these in each poll.
fn start(size: usize, options: Options, frames: Vec<(usize, Vec<u8>)>) -> World<impl Transport> {
    let mut frames = frames.into_iter();
    let peers = move |inbox: &mut Inbox<'_>| {
        frames.next().map(|(from, bytes)| inbox.bytes(from, &bytes)).is_some()
    };
    World::new(Script::new(0, size, peers), options).unwrap()
}

/// An empty frame of a collective on bytes.
fn collective(collective: u8, sequence: u64, root: u32) -> Header {
    let signature =
        Signature { collective, sequence, tag: root, element: U8, ..Default::default() };
    Header { signature, ..Header::new(DATA) }
}

#[track_caller]
fn assert_blames_peer(error: &Error, kind: ErrorKind) {
    assert_eq!((error.kind(), error.culprit()), (kind, Some(1)), "{error}");
}
