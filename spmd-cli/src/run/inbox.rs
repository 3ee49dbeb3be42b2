//! Where the launcher's threads leave events for its one loop, and the ranks' output.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};

use parking_lot::Mutex;

use super::args::Args;
use super::os::{self, Signal};
use super::output::Output;
use super::protocol::{Listener, News, Stream};
use super::repeats::Repeats;

pub(super) enum Event {
    /// `host` is an index among the job's hosts, here and below.
    News {
        host: usize,
        attempt: u64,
        news: News,
    },
    /// The connection to a host has ended, or could not be made. Nothing more comes through it.
    Lost {
        host: usize,
        code: u8,
        why: String,
    },
    Signal(Signal),
    OutputFailed(io::Error),
    /// A line of the launcher's own is written, or cannot be.
    Announced,
}

pub(super) struct Inbox {
    events: SyncSender<Event>,
    output: Output,
    repeats: Mutex<Repeats>,
}

/// The inbox as one host sees it.
#[derive(Clone)]
pub(super) struct Slot {
    inbox: Arc<Inbox>,
    host: usize,
}

impl Inbox {
    pub(super) fn new(args: &Args, size: usize) -> (Arc<Self>, Receiver<Event>) {
        // The queue has room for each rank's exit, two streams and reports. A full one only delays.
        let (events, receiver) = mpsc::sync_channel(8 * size + 8);
        let repeats = Mutex::new(Repeats::new(size));
        (Arc::new(Self { events, output: Output::new(args), repeats }), receiver)
    }

    pub(super) fn slot(self: &Arc<Self>, host: usize) -> Slot {
        Slot { inbox: self.clone(), host }
    }

    pub(super) fn post(&self, event: Event) {
        // This fails only when the launcher is ending.
        let _ = self.events.send(event);
    }

    /// Lets a new attempt show errors that the last one has shown.
    pub(super) fn forget_errors(&self, size: usize) {
        *self.repeats.lock() = Repeats::new(size);
    }

    /// Writes a line of the launcher's own among the ranks' output, and then posts `Announced`. A
    /// thread does so, because the loop must not wait for whoever reads the output.
    pub(super) fn announce(self: &Arc<Self>, line: String) -> io::Result<()> {
        let inbox = self.clone();
        os::background(move || {
            if let Err(error) = inbox.output.say(&line) {
                inbox.post(Event::OutputFailed(error));
            }
            inbox.post(Event::Announced);
        })
    }
}

impl Slot {
    pub(super) fn lost(&self, code: u8, why: String) {
        self.inbox.post(Event::Lost { host: self.host, code, why });
    }
}

impl Listener for Slot {
    fn tell(&self, attempt: u64, news: News) {
        if let News::Reported(rank, report) = &news {
            self.inbox.repeats.lock().reported(*rank, report);
        }
        self.inbox.post(Event::News { host: self.host, attempt, news });
    }

    fn write(&self, rank: usize, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let Inbox { output, repeats, .. } = &*self.inbox;
        let written = match stream {
            _ if bytes.is_empty() => output.end(rank, stream),
            Stream::Err if !output.is_raw() => {
                let bytes = repeats.lock().filter(rank, bytes);
                output.write(rank, stream, &bytes)
            }
            _ => output.write(rank, stream, bytes),
        };
        written.map_err(|error| {
            let kind = error.kind();
            self.inbox.post(Event::OutputFailed(error));
            kind.into()
        })
    }
}
