//! A stream gives the same messages however it is cut, and a message survives encoding again.

#[allow(dead_code, reason = "only the decoder is wanted")]
mod wire;

use std::io::ErrorKind;

use serde::{Serialize, de::DeserializeOwned};

use self::wire::*;

/// The first two bytes choose the kind of message and the size of each read.
pub fn decode(input: &[u8]) {
    let &[kind, chunk, ref stream @ ..] = input else {
        return;
    };
    let check = [
        check::<Challenge, HANDSHAKE_LIMIT>,
        check::<Answer, HANDSHAKE_LIMIT>,
        check::<Purpose, HANDSHAKE_LIMIT>,
        check::<Verdict, HANDSHAKE_LIMIT>,
        check::<ToHub, FRAME_LIMIT>,
        check::<ToPe, FRAME_LIMIT>,
    ];
    check[usize::from(kind) % check.len()](stream, usize::from(chunk) + 1);
}

fn check<T: Serialize + DeserializeOwned, const LIMIT: usize>(stream: &[u8], chunk: usize) {
    let whole = frames::<T>(stream, usize::MAX, LIMIT);
    assert_eq!(frames::<T>(stream, chunk, LIMIT), whole);
    let again = whole.0.concat();
    assert!(again.len() <= stream.len());
    assert_eq!(frames::<T>(&again, usize::MAX, LIMIT), (whole.0, false));
}

/// The stream's messages, encoded again, and whether the rest was refused.
fn frames<T: Serialize + DeserializeOwned>(
    stream: &[u8],
    chunk: usize,
    limit: usize,
) -> (Vec<Vec<u8>>, bool) {
    let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
    for mut chunk in stream.chunks(chunk) {
        loop {
            match decoder
                .read::<T>(&mut chunk, limit)
                .map_err(|error| error.kind())
            {
                Ok(message) => frames.push(frame(&message)),
                Err(ErrorKind::UnexpectedEof) => break,
                Err(ErrorKind::InvalidData) => return (frames, true),
                Err(other) => panic!("{other}"),
            }
        }
    }
    (frames, false)
}
