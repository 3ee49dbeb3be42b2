//! Calls for any value that serde can describe. The module `value` has their format.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::terms::{Terms, resolve};
use super::{World, messages};
use crate::collective::{Ranks, finish_now};
use crate::error::{Error, ErrorKind, Result};
use crate::proto::{Call, Method};
use crate::transport::Transport;
use crate::transport::codec::escape;
use crate::value;
use crate::wire::Collective;

/// These need the feature `serde`. A value received as the type that was sent is the value that was
/// sent. Another type may receive it if it can hold it, and is otherwise a
/// [`Mismatch`](ErrorKind::Mismatch), as for a number out of range. An `f64` received as an `f32` is
/// rounded. A value with more than 256 levels of structs, enums and collections cannot be sent.
///
/// Serde reads the inside of a tagged or untagged enum, or of `flatten`, by rules of its own. There
/// it takes no `u128` or `i128`, and does not check the range of an `f32`. An untagged enum arrives
/// as the first variant that fits.
impl<T: Transport> World<T> {
    /// As [`send`](Self::send), for [`recv_value`](Self::recv_value) to receive.
    #[track_caller]
    pub fn send_value<V: Serialize + ?Sized>(
        &mut self,
        dest: usize,
        tag: u32,
        value: &V,
    ) -> Result<()> {
        let bytes = encode(value);
        self.call(Terms::of(&Method::Tagged("send_value"), tag).value(), |driver, call| {
            let bytes = bytes.map_err(|problem| call.0.invalid(driver.engine().rank(), problem))?;
            messages::send(driver, call, dest, &bytes)
        })
    }

    /// As [`recv`](Self::recv). A value of another type is refused, and can still be received.
    #[track_caller]
    pub fn recv_value<V: DeserializeOwned>(&mut self, source: usize, tag: u32) -> Result<V> {
        self.call(Terms::of(&Method::Tagged("recv_value"), tag).value(), |driver, call| {
            let (source, bytes) =
                messages::recv(driver, call, Some(resolve(call, "source", source)?))?;
            let value = decode((driver.engine().rank(), call.0), source, &bytes);
            value.inspect_err(|_| driver.restore(call.0, source, &bytes))
        })
    }

    /// Gives every rank the root's value. The root passes `Some`; what the others pass is ignored.
    #[doc(alias = "broadcast_object_list")]
    #[track_caller]
    pub fn broadcast_value<V>(&mut self, root: usize, value: Option<V>) -> Result<V>
    where
        V: Serialize + DeserializeOwned,
    {
        let is_root = self.rank() == root;
        let terms = Terms::collective(Collective::BroadcastValue).value().root(root);
        self.collective((terms, &mut ()), |context, _| {
            let bytes = match value {
                _ if !is_root => Ok(Vec::new()),
                Some(value) => encode(&value),
                None => Err("the root passed None; it must pass Some(value)".into()),
            };
            let mut bytes = bytes.map_err(|problem| context.invalid(problem))?;
            finish_now(context.broadcast_vec(root, &mut bytes))?;
            // The root decodes too, so that all ranks have the same value if serde leaves some out.
            decode(context.call(), context.member(root), &bytes)
        })
    }

    /// Gives the root every rank's value, in rank order, and the others `None`.
    #[doc(alias = "gather_object")]
    #[track_caller]
    pub fn gather_value<V>(&mut self, root: usize, value: &V) -> Result<Option<Vec<V>>>
    where
        V: Serialize + DeserializeOwned,
    {
        self.collective(
            (Terms::collective(Collective::GatherValue).value().root(root), &mut ()),
            |context, _| {
                let bytes = encode(value).map_err(|problem| context.invalid(problem))?;
                finish_now(context.gather(root, &bytes, None))?
                    .map(|parts| decode_all(context, &parts))
                    .transpose()
            },
        )
    }

    /// Gives every rank every rank's value, in rank order.
    #[doc(alias = "all_gather_object")]
    #[track_caller]
    pub fn all_gather_value<V>(&mut self, value: &V) -> Result<Vec<V>>
    where
        V: Serialize + DeserializeOwned,
    {
        self.collective(
            (Terms::collective(Collective::AllGatherValue).value(), &mut ()),
            |context, _| {
                let bytes = encode(value).map_err(|problem| context.invalid(problem))?;
                let parts = finish_now(context.all_gather(&bytes, None))?;
                decode_all(context, &parts)
            },
        )
    }
}

fn encode<V: Serialize + ?Sized>(value: &V) -> Result<Vec<u8>, String> {
    value::encode(value).map_err(|why| format!("the value does not serialise: {why}"))
}

fn decode<V: DeserializeOwned>(
    (rank, call): (usize, &Call),
    source: usize,
    bytes: &[u8],
) -> Result<V> {
    let why = match value::decode(bytes) {
        Ok(value) => return Ok(value),
        Err(why) => why.to_string(),
    };
    // The text may quote the value.
    let why = escape(&String::from_utf8_lossy(&why.as_bytes()[..why.len().min(500)]));
    let wanted = std::any::type_name::<V>();
    let message = format!(
        "rank {rank} called {call}, but the value from rank {source} is no {wanted}: {why}; receive it as the type that was sent"
    );
    Err(Error::new(ErrorKind::Mismatch, message))
}

fn decode_all<V: DeserializeOwned>(context: &Ranks<'_>, parts: &[Vec<u8>]) -> Result<Vec<V>> {
    parts
        .iter()
        .enumerate()
        .map(|(rank, part)| decode(context.call(), context.member(rank), part))
        .collect()
}
