//! TLS to Postgres: how much of the server's certificate is checked, and the client's own.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::signature::{PROVIDER, verify_tls12_signature, verify_tls13_signature};
use crate::store::BadAddress;

pub(super) struct Tls {
    pub verification: Verification,
    /// The PEM files of the client's certificate and of its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// What is checked of the server's certificate.
#[derive(Debug)]
pub(super) enum Verification {
    None,
    /// That an authority in this PEM file signed it.
    Chain(PathBuf),
    /// That too, and that it names the host. With no file, the authorities are the system's.
    Full(Option<PathBuf>),
}

#[derive(Debug)]
struct Verifier {
    verification: Verification,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

impl Tls {
    /// Loads the certificate and key files.
    pub(super) fn into_client_config(self) -> Result<ClientConfig, BadAddress> {
        let trusted = match &self.verification {
            Verification::None => Vec::new(),
            Verification::Full(None) => rustls_native_certs::load_native_certs().certs,
            Verification::Chain(file) | Verification::Full(Some(file)) => {
                load_certificates("sslrootcert", file)?
            }
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let verifier = Verifier {
            verification: self.verification,
            trusted,
            roots,
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(PROVIDER.clone()))
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(map_file_error("sslkey"))?;
                let chain = load_certificates("sslcert", &certificate)?;
                (builder.with_client_auth_cert(chain, key)).map_err(map_file_error("sslkey"))?
            }
        };
        // `sslnegotiation=direct` needs it.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }
}

fn load_certificates(
    parameter: &str,
    file: &Path,
) -> Result<Vec<CertificateDer<'static>>, BadAddress> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(map_file_error(parameter))?;
    if certificates.is_empty() {
        return Err(map_file_error(parameter)("it contains no PEM certificate"));
    }
    Ok(certificates)
}

fn map_file_error<E: Display>(parameter: &str) -> impl Fn(E) -> BadAddress {
    move |cause| BadAddress(format!("cannot use the file in {parameter}: {cause}"))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if matches!(self.verification, Verification::None) {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        let roots = &self.roots;
        let algorithms = PROVIDER.signature_verification_algorithms.all;
        let chain = verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            algorithms,
        );
        match chain {
            // A self-signed certificate is often marked as an authority, which rustls refuses for
            // a server once it has checked the dates. This certificate is itself a trust anchor.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.trusted.contains(certificate) => {}
            chain => chain?,
        }
        if matches!(self.verification, Verification::Full(_)) {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER
            .signature_verification_algorithms
            .supported_schemes()
    }
}
