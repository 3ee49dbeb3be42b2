//! The settings of rustls, and the throwaway key, that all of a rank's sessions share.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, PeerIncompatible, ServerConfig,
    ServerConnection, SignatureScheme,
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
    pub(crate) fn new(provider: CryptoProvider) -> io::Result<Self> {
        Self::configure(Arc::new(provider)).map_err(io::Error::other)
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

    fn configure(provider: Arc<CryptoProvider>) -> Result<Self, Error> {
        let verifier = AnyKey(provider.signature_verification_algorithms);
        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        client.resumption = Resumption::disabled();

        let resolver = AlwaysResolvesServerRawPublicKeys::new(Arc::new(throwaway_key(&provider)?));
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

fn throwaway_key(provider: &CryptoProvider) -> Result<CertifiedKey, Error> {
    /// In PKCS #8 an Ed25519 key is these bytes, and then 32 random ones (RFC 8410).
    const PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    let mut seed = [0; 32];
    provider.secure_random.fill(&mut seed)?;
    let der = PrivatePkcs8KeyDer::from([PREFIX, &seed].concat());
    let key = provider.key_provider.load_private_key(der.into())?;
    let public = key.public_key().ok_or(Error::NoCertificatesPresented)?.to_vec();
    Ok(CertifiedKey::new(vec![public.into()], key))
}

#[cfg(test)]
mod tests {
    use std::io::IoSlice;

    use rustls::crypto::CipherSuiteCommon;
    use rustls::{SupportedCipherSuite, Tls13CipherSuite};

    use super::*;
    use crate::tls::provider;
    use crate::tls::session::tests::connect;

    /// The real limit is 2²⁴ records for one key, which is too much for a test.
    fn with_short_lived_keys(mut provider: CryptoProvider) -> Endpoint {
        let real = provider.cipher_suites[0].tls13().unwrap();
        assert!(real.common.confidentiality_limit <= 1 << 24);
        let common = CipherSuiteCommon { confidentiality_limit: 10, ..real.common };
        let suite = Box::leak(Box::new(Tls13CipherSuite { common, ..*real }));
        provider.cipher_suites = vec![SupportedCipherSuite::Tls13(suite)];
        Endpoint::new(provider).unwrap()
    }

    #[test]
    fn a_long_link_between_any_two_providers_renews_its_keys_far_more_than_32_times() {
        const KEY_UPDATE: usize = 27;
        let endpoints = Vec::from_iter(provider::all().map(with_short_lived_keys));
        assert_eq!(endpoints.len(), 1 + usize::from(cfg!(feature = "tls")));
        for (dialler, acceptor) in
            endpoints.iter().flat_map(|a| endpoints.iter().map(move |b| (a, b)))
        {
            let mut ends = connect(dialler, acceptor);
            // The receiver is silent through the first hundred updates, and then sends as many.
            for _ in 0..2 {
                let [(sender, near), (receiver, far)] = &mut ends;
                let mut updates = 0;
                for number in 0..1000 {
                    let (sent, mut received) = ([number as u8; 1000], [0; 1000]);
                    (0..3).find(|_| sender.write(near, &[IoSlice::new(&sent)]).is_ok()).unwrap();
                    updates += near.output.len() % (sent.len() + 22) / KEY_UPDATE;
                    near.pass_to(far);
                    assert_eq!(receiver.read(far, &mut received).unwrap(), sent.len());
                    assert_eq!(received, sent);
                }
                assert!(updates >= 99, "{updates} updates");
                ends.reverse();
            }
        }
    }
}
