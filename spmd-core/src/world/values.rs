//! Calls for any value that serde can describe. The crate `spmd-value` has their format.

use serde::Serialize;
use serde::de::DeserializeOwned;
use spmd_codec::{escape, truncate};

use super::World;
use super::terms::Terms;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::{Call, Method};
use crate::transport::Transport;
use crate::wire::Collective;

/// These need the feature `serde`. A value received as the type that was sent is the value that was
/// sent. Another type may receive it if it can hold it, and is otherwise a
/// [`Mismatch`](ErrorKind::Mismatch), as for a number out of range. An `f64` received as an `f32` is
/// rounded. A value with more than 256 levels of structs, enums and collections cannot be sent.
///
/// Serde reads the inside of a tagged or untagged enum, or of `flatten`, by rules of its own. There
/// it takes no `u128` or `i128`, and does not check the range of an `f32`. An untagged enum arrives
/// as the first variant that fits. A flattened map is sent only if its keys are texts or integers
/// from 0 to `u64::MAX`, and none is the name of another field.
impl<T: Transport> World<T> {
    /// As [`send`](Self::send), for [`recv_value`](Self::recv_value) to receive.
    #[track_caller]
    pub fn send_value<V: Serialize + ?Sized>(
        &self,
        dest: usize,
        tag: u32,
        value: &V,
    ) -> Result<()> {
        let bytes = encode(value);
        self.call(Terms::of(&Method::Tagged("send_value"), tag).value(), |state, call| {
            let bytes = bytes.map_err(|problem| call.invalid(self.world_rank(), problem))?;
            state.send(call, self.resolve(call, "destination", dest)?, &bytes)
        })
    }

    /// As [`recv`](Self::recv). A value of another type is refused, and can still be received.
    #[track_caller]
    pub fn recv_value<V: DeserializeOwned>(&self, source: usize, tag: u32) -> Result<V> {
        let terms = Terms::of(&Method::Tagged("recv_value"), tag).value();
        let (call, (source, bytes)) =
            (terms.call(&self.handle), self.receive_vector(terms, Some(source))?);
        self.decode(&call, source, &bytes).or_else(|refusal| {
            self.endpoint().with_state(&call, |state| {
                state.restore(&call, source, &bytes);
                Err(refusal)
            })
        })
    }

    /// Gives every rank the root's value. The root passes `Some`; what the others pass is ignored.
    #[doc(alias = "broadcast_object_list")]
    #[track_caller]
    pub fn broadcast_value<V>(&self, root: usize, value: Option<V>) -> Result<V>
    where
        V: Serialize + DeserializeOwned,
    {
        let terms = Terms::collective(Collective::BroadcastValue).value().root(root);
        let bytes = match value {
            _ if self.rank() != root => Ok(Vec::new()),
            Some(value) => encode(&value),
            None => Err("the root passed None; it must pass Some(value)".into()),
        };
        let bytes = self.collective((terms, &mut ()), async |context, _| {
            let mut bytes = bytes.map_err(|problem| context.invalid(problem))?;
            context.broadcast_vec(root, &mut bytes).await.map(|()| bytes)
        })?;
        // The root decodes too, so that all ranks have the same value if serde leaves some out.
        self.decode_part(&terms.call(&self.handle), root, &bytes)
    }

    /// Gives the root every rank's value, in rank order, and the others `None`.
    #[doc(alias = "gather_object")]
    #[track_caller]
    pub fn gather_value<V>(&self, root: usize, value: &V) -> Result<Option<Vec<V>>>
    where
        V: Serialize + DeserializeOwned,
    {
        let (terms, bytes) =
            (Terms::collective(Collective::GatherValue).value().root(root), encode(value));
        let parts = self.collective((terms, &mut ()), async |context, _| {
            let bytes = bytes.map_err(|problem| context.invalid(problem))?;
            context.gather(root, &bytes, None).await
        })?;
        let call = terms.call(&self.handle);
        parts.map(|parts| self.decode_parts(&call, &parts)).transpose()
    }

    /// Gives every rank every rank's value, in rank order.
    #[doc(alias = "all_gather_object")]
    #[track_caller]
    pub fn all_gather_value<V>(&self, value: &V) -> Result<Vec<V>>
    where
        V: Serialize + DeserializeOwned,
    {
        let (terms, bytes) = (Terms::collective(Collective::AllGatherValue).value(), encode(value));
        let parts = self.collective((terms, &mut ()), async |context, _| {
            let bytes = bytes.map_err(|problem| context.invalid(problem))?;
            context.all_gather(&bytes, None).await
        })?;
        self.decode_parts(&terms.call(&self.handle), &parts)
    }

    /// `source` is a rank of the whole world. The endpoint is not locked meanwhile, since this runs
    /// the program's own code, and may take long.
    fn decode<V: DeserializeOwned>(&self, call: &Call, source: usize, bytes: &[u8]) -> Result<V> {
        let why = match spmd_value::decode(bytes) {
            Ok(value) => return Ok(value),
            Err(why) => why.to_string(),
        };
        // The text may quote the value.
        let why = escape(truncate(&why, 500));
        let (rank, wanted) = (self.world_rank(), std::any::type_name::<V>());
        let message = format!(
            "rank {rank} called {call}, but the value from rank {source} is no {wanted}: {why}; receive it as the type that was sent"
        );
        Err(Error::new(ErrorKind::Mismatch, message))
    }

    /// What a rank of the group has given to a collective. Nonsense fails the world.
    fn decode_part<V: DeserializeOwned>(
        &self,
        call: &Call,
        rank: usize,
        bytes: &[u8],
    ) -> Result<V> {
        self.decode(call, self.handle.group.member(rank), bytes).or_else(|mismatch| {
            self.endpoint().with_state(call, |state| Err(state.fail_call(call, mismatch)))
        })
    }

    fn decode_parts<V: DeserializeOwned>(&self, call: &Call, parts: &[Vec<u8>]) -> Result<Vec<V>> {
        parts.iter().enumerate().map(|(rank, part)| self.decode_part(call, rank, part)).collect()
    }
}

fn encode<V: Serialize + ?Sized>(value: &V) -> Result<Vec<u8>, String> {
    spmd_value::encode(value).map_err(|why| format!("the value does not serialise: {why}"))
}
