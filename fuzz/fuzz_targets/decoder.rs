//! Raw bytes from a peer. However they are cut, and whether they are handed over or read, the
//! program must see the same messages and the same errors.

#![no_main]
#![forbid(unsafe_code)]

#[allow(dead_code)]
#[path = "../../spmd-core/tests/hostile/forge.rs"]
mod forge;
#[allow(dead_code)]
#[path = "../../spmd-core/tests/hostile/script.rs"]
mod script;

use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use spmd_core::transport::Inbox;
use spmd_core::{Options, Result, World};

use script::Script;

/// An input starts with one byte of choices, one for the padding, and the lengths of the pieces.
const PREFIX: usize = 8;
/// After this many pieces, the rest come in longer ones.
const SHORT_PIECES: usize = 300;

fuzz_target!(|input: &[u8]| {
    let Some(([choices, padding, cuts @ ..], raw)) = input.split_first_chunk::<PREFIX>() else {
        return;
    };
    let mut stream = if choices & 1 == 0 { forge::hello([1 << 20; 3]) } else { Vec::new() };
    // Padding lets a short input hold a whole segment.
    let (front, back) = raw.split_at(raw.len().min(forge::HEADER * usize::from(padding % 4)));
    stream.extend(front);
    stream.resize(stream.len() + if *padding >= 248 { forge::SEGMENT } else { 0 }, 0);
    stream.extend(back);

    let (copy, cuts) = (stream.clone(), *cuts);
    let whole = observe(*choices, move |inbox| inbox.bytes(1, &copy));
    let in_pieces = observe(*choices, move |inbox| {
        let mut rest = &stream[..];
        for (index, cut) in cuts.iter().cycle().enumerate() {
            let len = usize::from(cut / 2 + 1) << if index < SHORT_PIECES { 0 } else { 10 };
            let mut piece = rest.split_off(..len.min(rest.len())).unwrap();
            if piece.is_empty() {
                return;
            } else if cut % 2 == 0 {
                inbox.bytes(1, piece);
                continue;
            }
            while !piece.is_empty() {
                assert_ne!(inbox.read(1, &mut piece).unwrap(), 0, "a false end of the stream");
            }
        }
    });
    assert_eq!(whole, in_pieces);
});

/// What a few receives return if the whole stream arrives during the first.
fn observe(
    choices: u8,
    mut deliver: impl FnMut(&mut Inbox<'_>) + Send + 'static,
) -> Vec<Result<Vec<u8>, String>> {
    let mut polls = 0;
    let script = Script::new(0, 2, move |inbox: &mut Inbox<'_>| {
        polls += 1;
        match polls {
            1 => deliver(inbox),
            12 => inbox.ended(1, "the end of the input"),
            _ => {}
        }
        true
    });
    let options = Options::default().timeout(Some(Duration::from_secs(1))).max_pending(8);
    let world = World::new(script, options).unwrap();
    let call = |step: u8| -> Result<Vec<u8>> {
        match (choices >> (1 + 2 * step)) % 4 {
            0 => world.recv(1, 0),
            1 => Ok(world.recv::<[u8; 3]>(1, 0)?.into_flattened()),
            2 => {
                let mut buffer = vec![0; if choices < 128 { 300 } else { forge::SEGMENT + 300 }];
                let len = world.recv_into(1, 0, &mut buffer)?;
                buffer.truncate(len);
                Ok(buffer)
            }
            _ => {
                let mut buffer = [1u32; 10];
                world.all_reduce(&mut buffer, |a: u32, b: u32| a.rotate_left(1) ^ b)?;
                Ok(buffer.map(u32::to_ne_bytes).as_flattened().to_vec())
            }
        }
    };
    (0..3).map(call).map(|result| result.map_err(|error| format!("{error:?}"))).collect()
}
