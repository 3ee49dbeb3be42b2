//! Feeds recorders by hand, and reads what they write with other people's parsers.

use std::panic::Location;
use std::time::{Duration, Instant, SystemTime};

use tinyjson::JsonValue;

use crate::job::{Job, Record};
use crate::message::Message;
use crate::{Outputs, Recorder, Route, chrome, svg, table};

const SITE: &str = "C:\\a \"b\"\n<script>&]]>\u{1b}\u{ffff}é.rs:1";

/// Rank 1 sends rank 0 `count` messages, one a millisecond, each of which rank 0 waits 900 µs for.
/// Rank 1 starts 7 ms later than rank 0, and its system clock is wrong by an hour.
fn job(count: u32) -> Job {
    let start = Instant::now();
    let at = |micros: u32| start + Duration::from_micros(micros.into());
    let outputs = Outputs { trace: Some("job.json".into()), ..Outputs::default() };
    let clock = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let mut ranks = [(0, at(0), clock(0)), (1, at(7000), clock(3600))]
        .map(|(rank, now, system)| Recorder::new(rank, 2, outputs.clone(), (now, system)));

    let (mut frames, mut micros) = (ranks[0].begin_alignment(), 7000);
    while let Some((dest, payload)) = frames.pop() {
        micros += 10;
        ranks[dest].receive(1 - dest, &payload).unwrap();
        frames = ranks[dest].catch_up(at(micros));
    }
    let [receiver, sender] = &mut ranks;
    let (route, here) = (Some(Route { group: 0, tag: 5 }), Location::caller());
    let (recv, send) = (receiver.line("recv", here), sender.line("send", here));
    for micros in (0..count).map(|number| 10_000 + 1000 * number) {
        receiver.begin(recv, at(micros));
        receiver.wait(Some(1), None, at(micros));
        sender.begin(send, at(micros + 890));
        sender.sent(send, route, 0, 8);
        sender.end(at(micros + 895));
        receiver.received(recv, route, 1, 8);
        receiver.end_wait(None, at(micros + 900));
        receiver.end(at(micros + 900));
    }
    let end = at(10_000 + 1000 * count);
    sender.hand_in(end).iter().for_each(|(_, payload)| receiver.receive(1, payload).unwrap());
    receiver.finish(false, end).unwrap()
}

fn text(write: fn(&Job, &mut dyn std::io::Write) -> std::io::Result<()>, job: &Job) -> String {
    let mut bytes = Vec::new();
    write(job, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn events(job: &Job, phase: &str) -> Vec<JsonValue> {
    let trace: JsonValue = text(chrome::write, job).parse().unwrap();
    let events: &Vec<JsonValue> = trace["traceEvents"].get().unwrap();
    events.iter().filter(|event| string(&event["ph"]) == phase).cloned().collect()
}

fn string(value: &JsonValue) -> &str {
    value.get::<String>().unwrap()
}

#[test]
fn the_table_names_the_late_rank_and_the_line() {
    let job = job(90);
    let site = &job.ranks[0].1.profile.lines[0].site;
    let expected = format!(
        "spmd profile of 2 ranks, over 100 ms: 42% of the time in calls, 42% waiting.
Most waiting was for rank 1: 81.0 ms (100%), above all in recv at {site}.
It computed 92.4 ms more than the others, between send at {site} and send at {site}.

The costliest lines, summed over the ranks:
     Time  Waiting  Calls   Sent  Received       Most for  Line
  81.0 ms  81.0 ms     90    0 B     720 B  rank 1 (100%)  recv at {site}
   450 µs     0 ns     90  720 B       0 B              -  send at {site}

The ranks that were waited for:
  Rank  Waited for  Share  It computed  Others waited above all in
     1     81.0 ms   100%      92.5 ms  recv at {site}
"
    );
    assert_eq!(table::of(&job.title(), &job.profiles()), expected);
}

#[test]
fn calls_and_flows_are_on_the_clock_of_rank_0() {
    let job = job(3);
    let brief = |event: &JsonValue| {
        ["name", "pid", "ts"].map(|field| event[field].stringify().unwrap()).join(" ")
    };
    let calls = Vec::from_iter(events(&job, "X").iter().map(brief));
    assert_eq!(
        (calls.len(), &*calls[0], &*calls[3]),
        (6, r#""recv" 0 10000"#, r#""send" 1 10890"#)
    );
    let (starts, ends) = (events(&job, "s"), events(&job, "f"));
    assert_eq!((starts.len(), ends.len(), &starts[2]["id"]), (3, 3, &ends[2]["id"]));
    assert_eq!(
        [brief(&starts[2]), brief(&ends[2])],
        [r#""tag 5" 1 12890"#, r#""tag 5" 0 12899.999"#]
    );
}

#[test]
fn a_source_path_stays_text() {
    let mut job = job(1);
    job.ranks[0].1.profile.lines[0].site = SITE.into();
    assert_eq!(string(&events(&job, "X")[0]["args"]["line"]), SITE);
    let picture = text(svg::write, &job);
    let picture = roxmltree::Document::parse(&picture).unwrap();
    let has_path =
        |node: roxmltree::Node<'_, '_>| node.text().is_some_and(|t| t.contains("<script>&]]>"));
    assert!(picture.descendants().any(has_path));
    assert!(!table::of("", &job.profiles()).contains('\u{1b}'));
}

#[test]
fn a_long_job_says_what_it_left_out_and_still_counts_every_call() {
    let job = job(200_000);
    for (_, Record { profile, timeline, .. }) in &job.ranks {
        assert_eq!(profile.lines[0].calls, 200_000);
        assert!(timeline.calls.events.len() <= 75_000);
        assert_eq!(timeline.calls.events.len() as u64 + timeline.calls.left_out, 200_000);
    }
    let picture = text(svg::write, &job);
    assert!(picture.contains("Left out to bound memory: ") && picture.len() < 20_000);
    // Rank 0 waits for nine tenths of the time to the end, which is 25 of its row's 28 pixels.
    let waiting = picture.lines().find(|line| line.contains("#fee8b0") && line.contains("<path"));
    assert!(waiting.unwrap().contains("V107h7"), "{waiting:?}");
}

#[test]
fn damaged_frames_and_records_never_panic() {
    let (whole, mut random) = (job(3).ranks[1].1.encode(), fastrand::Rng::with_seed(1));
    let mut survivors = 0;
    for _ in 0..1500 {
        let mut bytes = whole.clone();
        let place = random.usize(..bytes.len() - 8);
        bytes[place..place + random.usize(1..=8)]
            .fill(*random.choice(&[0, 1, 0x7f, 0xff]).unwrap());
        assert!(Message::decode(&bytes, 2).is_none());
        let Some(record) = Record::decode(&bytes, 1, 2) else { continue };
        let job = Job::new(2, vec![(0.0, record)], false);
        events(&job, "X");
        roxmltree::Document::parse(&text(svg::write, &job)).unwrap();
        table::of("", &job.profiles());
        survivors += 1;
    }
    assert!(survivors > 100);
}
