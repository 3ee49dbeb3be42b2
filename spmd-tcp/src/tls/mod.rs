//! TLS 1.3 with no certificates.
//!
//! The keys of TLS are made for the occasion and prove nothing, so TLS alone gives a private channel
//! to somebody unknown. The usual handshake then runs inside it, and its proofs of the secret cover
//! the channel's [binding](Session::binding). Whoever ends TLS on both sides has two channels with
//! different bindings, and the proofs from one are of no use in the other.

mod endpoint;
#[cfg(test)]
mod interception;
mod policy;
mod provider;
mod session;

#[cfg(test)]
use endpoint::Endpoint;
pub(crate) use policy::Policy;
pub(crate) use session::Session;
