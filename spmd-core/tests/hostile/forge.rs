//! Frames written by hand, as a broken peer might. It restates the wire format on purpose, so a
//! change to that format fails the tests that use it.

pub(crate) const HEADER: usize = 64;
pub(crate) const SEGMENT: usize = 256 << 10;

pub(crate) const DATA: u8 = 1;
pub(crate) const GRANTED: u8 = 2;
pub(crate) const OFFER: u8 = 3;
pub(crate) const GRANT: u8 = 4;
pub(crate) const CREDIT: u8 = 5;
pub(crate) const HELLO: u8 = 6;
pub(crate) const SITE: u8 = 7;
pub(crate) const QUERY: u8 = 8;
pub(crate) const REPORT: u8 = 9;
pub(crate) const MOVING: u8 = 10;
pub(crate) const GOODBYE: u8 = 11;
pub(crate) const FAILURE: u8 = 12;

/// Element types.
pub(crate) const U8: u32 = 1 << 28 | 1;
pub(crate) const U32: u32 = 1 << 28 | 4;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Header {
    pub(crate) kind: u8,
    pub(crate) site: u8,
    /// Messages, bytes and window.
    pub(crate) credit: (u16, u32, u32),
    pub(crate) total: u64,
    pub(crate) signature: Signature,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Signature {
    pub(crate) group: u64,
    pub(crate) count: u64,
    pub(crate) tag: u32,
    pub(crate) sequence: u64,
    pub(crate) element: u32,
    pub(crate) collective: u8,
    pub(crate) op: u8,
}

impl Header {
    pub(crate) fn new(kind: u8) -> Self {
        Self { kind, ..Self::default() }
    }

    /// Of a message of `total` bytes, with tag 0.
    pub(crate) fn message(kind: u8, total: u64) -> Self {
        Self {
            total,
            signature: Signature { element: U8, ..Default::default() },
            ..Self::new(kind)
        }
    }

    /// The header alone, which says that `len` bytes follow.
    pub(crate) fn announcing(&self, len: u32) -> Vec<u8> {
        let (messages, bytes, window) = self.credit;
        let fields: [&[u8]; 7] = [
            &[self.kind, self.site],
            &messages.to_ne_bytes(),
            &bytes.to_ne_bytes(),
            &window.to_ne_bytes(),
            &len.to_ne_bytes(),
            &self.total.to_ne_bytes(),
            &self.signature.bytes(),
        ];
        fields.concat()
    }

    pub(crate) fn frame(&self, payload: &[u8]) -> Vec<u8> {
        [&self.announcing(payload.len() as u32), payload].concat()
    }
}

impl Signature {
    fn bytes(&self) -> Vec<u8> {
        let fields: [&[u8]; 8] = [
            &self.group.to_ne_bytes(),
            &self.count.to_ne_bytes(),
            &self.sequence.to_ne_bytes(),
            &self.tag.to_ne_bytes(),
            &self.element.to_ne_bytes(),
            &self.collective.to_ne_bytes(),
            &self.op.to_ne_bytes(),
            &[0; 6],
        ];
        fields.concat()
    }
}

/// A peer's first frame: its `max_message`, `max_pending` and `max_pending_bytes`.
pub(crate) fn hello(limits: [u64; 3]) -> Vec<u8> {
    let (version, no_place_program_or_recovery) =
        (spmd_core::transport::WIRE_VERSION.to_ne_bytes(), [0; 22]);
    let limits = limits.map(u64::to_ne_bytes);
    Header::new(HELLO)
        .frame(&[&version, limits.as_flattened(), &no_place_program_or_recovery].concat())
}

/// A source line, of a call with a primitive type.
pub(crate) fn site(line: &[u8]) -> Vec<u8> {
    Header::new(SITE).frame(&[text(line), text(b"")].concat())
}

/// A peer's first offer, of a message of `total` bytes with tag 0.
pub(crate) fn offer(total: u64) -> Vec<u8> {
    Header::message(OFFER, total).frame(&1_u64.to_ne_bytes())
}

/// `kind` is a place in `ErrorKind`, and `u32::MAX` is no culprit.
pub(crate) fn failure(kind: u8, culprit: u32, cause: &[u8]) -> Vec<u8> {
    let fields: [&[u8]; 4] = [&[kind], &culprit.to_ne_bytes(), &[0xff; 4], &text(cause)];
    Header::new(FAILURE).frame(&fields.concat())
}

pub(crate) fn goodbye(last_calls: &[(Signature, &[u8])]) -> Vec<u8> {
    Header::new(GOODBYE).frame(&[&[0; 8], &records(last_calls)[..]].concat())
}

/// What a waiting rank says about itself.
#[derive(Default)]
pub(crate) struct Report<'a> {
    pub(crate) call: &'a [u8],
    pub(crate) idle_micros: u64,
    pub(crate) obstacle: u8,
    pub(crate) waits_for: &'a [u32],
    /// A peer, and the frames sent to it and taken from it.
    pub(crate) counts: &'a [[u64; 3]],
    pub(crate) current: &'a [(Signature, &'a [u8])],
    pub(crate) earlier: &'a [(Signature, &'a [u8])],
}

impl Report<'_> {
    pub(crate) fn frame(&self) -> Vec<u8> {
        let mut out = text(self.call);
        out.extend(self.idle_micros.to_ne_bytes());
        out.push(self.obstacle);
        out.extend([0; 12]);
        out.extend((self.waits_for.len() as u32).to_ne_bytes());
        out.extend(self.waits_for.iter().flat_map(|rank| rank.to_ne_bytes()));
        out.extend((self.counts.len() as u32).to_ne_bytes());
        out.extend(self.counts.as_flattened().iter().flat_map(|count| count.to_ne_bytes()));
        out.extend(records(self.current));
        out.extend(records(self.earlier));
        // No partners, needs or groups, no leaver, and nothing in the background.
        out.extend([0; 12].into_iter().chain([0xff; 4]).chain([0; 4]));
        Header::new(REPORT).frame(&out)
    }
}

fn text(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_ne_bytes(), bytes].concat()
}

fn records(records: &[(Signature, &[u8])]) -> Vec<u8> {
    let each =
        records.iter().flat_map(|(signature, site)| [signature.bytes(), text(site), text(b"")]);
    std::iter::once(records.len() as u8).chain(each.flatten()).collect()
}
