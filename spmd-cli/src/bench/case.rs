//! The cases: their names, and how often each is repeated.

use std::fmt;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Messages in one burst.
pub(crate) const BURST: usize = 64;

pub(crate) const CASES: [Case; 19] = [
    Case::new(Operation::PingPong, 8),
    Case::new(Operation::PingPong, 4 * KIB),
    Case::new(Operation::PingPong, 64 * KIB),
    Case::new(Operation::PingPong, MIB),
    Case::new(Operation::PingPong, 16 * MIB),
    Case::new(Operation::Burst, 8),
    Case::new(Operation::Barrier, 0),
    Case::new(Operation::AllReduce, 8),
    Case::new(Operation::AllReduce, 4 * KIB),
    Case::new(Operation::AllReduce, 64 * KIB),
    Case::new(Operation::AllReduce, MIB),
    Case::new(Operation::AllReduce, 16 * MIB),
    Case::new(Operation::Broadcast, 4 * KIB),
    Case::new(Operation::Broadcast, MIB),
    Case::new(Operation::AllToAll, 4 * KIB),
    Case::new(Operation::AllToAll, MIB),
    Case::new(Operation::PingPong, 64 * KIB).swept(),
    Case::new(Operation::AllReduce, 64 * KIB).swept(),
    Case::new(Operation::AllToAll, 4 * KIB).swept(),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    /// A message, and the received buffer sent back. Its time is one way.
    PingPong,
    /// [`BURST`] messages and one reply.
    Burst,
    Barrier,
    /// A sum of `f64`, in place.
    AllReduce,
    /// From each rank in turn, so that a root cannot run ahead of its receivers.
    Broadcast,
    AllToAll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Case {
    pub(crate) operation: Operation,
    /// Of one message, buffer or block.
    pub(crate) bytes: usize,
    /// Whether rank 1's buffer is tried at every offset in a page, and timed at the worst.
    pub(crate) is_swept: bool,
}

impl Case {
    pub(crate) const fn new(operation: Operation, bytes: usize) -> Self {
        Self { operation, bytes, is_swept: false }
    }

    const fn swept(self) -> Self {
        Self { is_swept: true, ..self }
    }

    /// Why this case does not run with that many ranks.
    pub(crate) fn obstacle(self, ranks: usize) -> Option<String> {
        match self.operation {
            operation
                if self.is_swept || matches!(operation, Operation::PingPong | Operation::Burst) =>
            {
                (ranks != 2).then(|| "needs exactly 2 ranks".to_owned())
            }
            Operation::AllToAll => {
                // Its two buffers grow with the world, and so a machine's total with the square.
                let most = 64 * MIB / self.bytes;
                (ranks > most).then(|| format!("takes too much memory with over {most} ranks"))
            }
            _ => None,
        }
    }

    /// The bytes that one rank contributes to one operation, which bandwidth is counted in.
    pub(crate) fn payload_bytes(self, ranks: usize) -> usize {
        match self.operation {
            Operation::Burst => BURST * self.bytes,
            Operation::AllToAll => (ranks - 1) * self.bytes,
            _ => self.bytes,
        }
    }

    /// Operations in one batch. It depends on no measurement, so that two runs do the same work.
    ///
    /// The weights make a batch over loopback TCP last about 30 ms with 8 ranks on two cores, and
    /// 10 ms with 2 ranks, where the cores must seldom move during one.
    pub(crate) fn iterations(self, ranks: usize) -> usize {
        const BATCH_BYTES: usize = 64 * MIB;
        const LATENCY_AS_BYTES: usize = 32 * KIB;
        let latencies = match self.operation {
            Operation::Burst => BURST / 4,
            Operation::AllToAll => ranks.div_ceil(4),
            _ => 1,
        };
        let crowding = (ranks * ranks / 4).clamp(3, 12);
        let weight = (latencies * LATENCY_AS_BYTES + self.payload_bytes(ranks)) * crowding;
        BATCH_BYTES.div_ceil(weight)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operation = match self.operation {
            Operation::PingPong => "ping-pong",
            Operation::Burst => "burst",
            Operation::Barrier => "barrier",
            Operation::AllReduce => "all-reduce",
            Operation::Broadcast => "broadcast",
            Operation::AllToAll => "all-to-all",
        };
        let name = match self.bytes {
            0 => operation.to_owned(),
            bytes @ 1..KIB => format!("{operation}/{bytes}B"),
            bytes @ KIB..MIB => format!("{operation}/{}KiB", bytes / KIB),
            bytes => format!("{operation}/{}MiB", bytes / MIB),
        };
        f.pad(&if self.is_swept { name + "@worst" } else { name })
    }
}

/// The cases whose name, operation or size is `filter`, or the swept ones for `worst`.
pub(crate) fn matching(filter: &str) -> Result<Vec<Case>, String> {
    let filter = filter.trim().replace('_', "-");
    let matches = |case: &Case| {
        let name = case.to_string();
        name.split(['/', '@']).chain([name.as_str()]).any(|part| part.eq_ignore_ascii_case(&filter))
    };
    let cases: Vec<Case> = CASES.into_iter().filter(matches).collect();
    if cases.is_empty() {
        let names = CASES.map(|case| case.to_string()).join(", ");
        return Err(format!("no such case, operation or size; the cases are {names}"));
    }
    Ok(cases)
}
