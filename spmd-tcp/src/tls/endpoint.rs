//! The settings of rustls, and the throwaway key, that all of a rank's sessions share.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::{cipher_suite, sign};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, PeerIncompatible, ServerConfig,
    ServerConnection, SignatureScheme, SupportedCipherSuite,
};

use super::session::Session;

pub(crate) struct Endpoint {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

/// Takes any key whose owner can sign with it. Who that is, the secret shows afterwards.
#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

impl Endpoint {
    pub(crate) fn new() -> io::Result<Self> {
        Self::with_suite(cipher_suite::TLS13_AES_128_GCM_SHA256).map_err(io::Error::other)
    }

    pub(crate) fn dial(&self) -> io::Result<Session> {
        // An address, unlike a name, is not sent to the other end.
        let name = ServerName::from(Ipv4Addr::UNSPECIFIED);
        let connection = ClientConnection::new(self.client.clone(), name);
        Ok(Session::new(connection.map_err(io::Error::other)?.into()))
    }

    pub(crate) fn accept(&self) -> io::Result<Session> {
        let connection = ServerConnection::new(self.server.clone());
        Ok(Session::new(connection.map_err(io::Error::other)?.into()))
    }

    fn with_suite(suite: SupportedCipherSuite) -> Result<Self, Error> {
        #[allow(deprecated, reason = "the post-quantum provider is a far larger build of C")]
        let defaults = rustls::crypto::ring::default_provider();
        let provider = Arc::new(CryptoProvider { cipher_suites: vec![suite], ..defaults });
        let verifier = AnyKey(provider.signature_verification_algorithms);
        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        client.resumption = Resumption::disabled();

        let resolver = AlwaysResolvesServerRawPublicKeys::new(Arc::new(throwaway_key()?));
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(resolver));
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        Ok(Self { client: Arc::new(client), server: Arc::new(server) })
    }
}

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

fn throwaway_key() -> Result<CertifiedKey, Error> {
    let pair = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new());
    let pair = pair.map_err(|_| Error::FailedToGetRandomBytes)?;
    let key = sign::any_eddsa_type(&pair.as_ref().into())?;
    let public = key.public_key().ok_or(Error::NoCertificatesPresented)?.to_vec();
    Ok(CertifiedKey::new(vec![public.into()], key))
}

#[cfg(test)]
mod tests {
    use std::io::IoSlice;

    use rustls::Tls13CipherSuite;
    use rustls::crypto::CipherSuiteCommon;

    use super::*;
    use crate::tls::session::tests::connect;

    /// The real limit is 2²⁴ records for one key, which is too much for a test.
    #[test]
    fn a_long_link_renews_its_keys() {
        const KEY_UPDATE: usize = 27;
        let real = cipher_suite::TLS13_AES_128_GCM_SHA256.tls13().unwrap();
        assert!(real.common.confidentiality_limit <= 1 << 24);
        let common = CipherSuiteCommon { confidentiality_limit: 10, ..real.common };
        let suite = Box::leak(Box::new(Tls13CipherSuite { common, ..*real }));
        let endpoint = Endpoint::with_suite(SupportedCipherSuite::Tls13(suite)).unwrap();
        let [(mut sender, mut near), (mut receiver, mut far)] = connect(&endpoint);
        let mut updates = 0;
        for number in 0..100 {
            let (sent, mut received) = ([number; 1000], [0; 1000]);
            while sender.write(&mut near, &[IoSlice::new(&sent)]).is_err() {}
            updates += near.output.len() % (sent.len() + 22) / KEY_UPDATE;
            near.pass_to(&mut far);
            assert_eq!(receiver.read(&mut far, &mut received).unwrap(), sent.len());
            assert_eq!(received, sent);
        }
        assert!(updates >= 9, "{updates} updates");
    }
}
