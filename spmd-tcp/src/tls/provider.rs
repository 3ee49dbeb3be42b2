//! The cryptography that this build can use on this processor.

use rustls::crypto::CryptoProvider;
use rustls::{CipherSuite, NamedGroup};

/// The best that there is, limited to X25519 and AES-128-GCM, which every provider has.
pub(super) fn best() -> Option<CryptoProvider> {
    all().next()
}

pub(super) fn all() -> impl Iterator<Item = CryptoProvider> {
    built_in().into_iter().chain(in_c()).map(|mut provider| {
        provider.cipher_suites.retain(|it| it.suite() == CipherSuite::TLS13_AES_128_GCM_SHA256);
        provider.kx_groups.retain(|group| group.name() == NamedGroup::X25519);
        provider
    })
}

/// Graviola needs no C compiler, but panics on a processor that lacks its instructions.
fn built_in() -> Option<CryptoProvider> {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    if graviola::util::is_cpu_supported() {
        return Some(rustls_graviola::default_provider());
    }
    None
}

fn in_c() -> Option<CryptoProvider> {
    #[cfg(feature = "tls")]
    #[allow(deprecated, reason = "the post-quantum provider is a far larger build of C")]
    return Some(rustls::crypto::ring::default_provider());
    #[cfg(not(feature = "tls"))]
    None
}
