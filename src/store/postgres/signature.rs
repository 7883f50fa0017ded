//! Verifies the signatures of a TLS handshake with Postgres. Beyond what rustls does with ring,
//! this accepts X.509 v1 certificates and P-521 keys, as libpq does.

use std::sync::LazyLock;

use p521::ecdsa::signature::hazmat::PrehashVerifier as _;
use p521::ecdsa::{Signature, VerifyingKey};
use ring::digest;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
    SubjectPublicKeyInfoDer, alg_id,
};
use rustls::{DigitallySignedStruct, Error, SignatureScheme};
use webpki::RawPublicKeyEntity;

/// ring's provider, with P-521 signatures added.
pub(super) static PROVIDER: LazyLock<CryptoProvider> = LazyLock::new(|| {
    #[expect(deprecated, reason = "the post-quantum provider adds a long C build")]
    let mut provider = rustls::crypto::ring::default_provider();
    let WebPkiSupportedAlgorithms { all, mapping } = provider.signature_verification_algorithms;
    // Last, since a TLS 1.2 server may choose this scheme for a key on any curve.
    let schemes = [
        mapping,
        &[(
            SignatureScheme::ECDSA_NISTP521_SHA512,
            &P521_ALGORITHMS[..1],
        )],
    ];
    provider.signature_verification_algorithms = WebPkiSupportedAlgorithms {
        all: [all, &P521_ALGORITHMS].concat().leak(),
        mapping: schemes.concat().leak(),
    };
    provider
});

/// A handshake uses only the first. An authority may sign with any, and OpenSSL defaults to SHA-256.
static P521_ALGORITHMS: [&dyn SignatureVerificationAlgorithm; 3] = [
    &EcdsaP521 {
        hash: &digest::SHA512,
        id: alg_id::ECDSA_SHA512,
    },
    &EcdsaP521 {
        hash: &digest::SHA384,
        id: alg_id::ECDSA_SHA384,
    },
    &EcdsaP521 {
        hash: &digest::SHA256,
        id: alg_id::ECDSA_SHA256,
    },
];

#[derive(Debug)]
struct EcdsaP521 {
    hash: &'static digest::Algorithm,
    id: AlgorithmIdentifier,
}

impl SignatureVerificationAlgorithm for EcdsaP521 {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let key = VerifyingKey::from_sec1_bytes(public_key).map_err(|_| InvalidSignature)?;
        let signature = Signature::from_der(signature).map_err(|_| InvalidSignature)?;
        let hash = digest::digest(self.hash, message);
        (key.verify_prehash(hash.as_ref(), &signature)).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.id
    }
}

pub(super) fn verify_tls12_signature(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let public_key = extract_public_key(certificate)?;
    let public_key = RawPublicKeyEntity::try_from(&public_key).map_err(build_parse_error)?;
    // In TLS 1.2 a scheme does not fix the curve, so it has several algorithms.
    let is_valid = (PROVIDER.signature_verification_algorithms.mapping.iter())
        .filter(|(scheme, _)| *scheme == signature.scheme)
        .flat_map(|(_, algorithms)| *algorithms)
        .any(|algorithm| {
            (public_key.verify_signature(*algorithm, message, signature.signature())).is_ok()
        });
    (is_valid.then(HandshakeSignatureValid::assertion))
        .ok_or_else(|| build_signature_error(signature))
}

pub(super) fn verify_tls13_signature(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let public_key = extract_public_key(certificate)?;
    let algorithms = &PROVIDER.signature_verification_algorithms;
    verify_tls13_signature_with_raw_key(message, &public_key, signature, algorithms)
        .map_err(|_| build_signature_error(signature))
}

/// Only webpki's parser for trust anchors reads X.509 v1. Using it grants no trust.
fn extract_public_key(
    certificate: &CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let anchor = webpki::anchor_from_trusted_cert(certificate).map_err(build_parse_error)?;
    Ok(webpki::spki_for_anchor(&anchor))
}

// Neither error is `InvalidCertificate`, which is for failures that `sslmode=no-verify` avoids.
fn build_parse_error(cause: webpki::Error) -> Error {
    Error::General(format!("cannot parse the server's certificate ({cause})"))
}

fn build_signature_error(signature: &DigitallySignedStruct) -> Error {
    let scheme = signature.scheme;
    Error::General(format!(
        "cannot verify the server's {scheme:?} signature with its certificate's key"
    ))
}

#[cfg(test)]
mod tests {
    use p521::ecdsa::SigningKey;
    use p521::ecdsa::signature::Signer as _;

    use super::*;

    #[test]
    fn a_p521_signature_is_valid_only_for_its_message() {
        let key = SigningKey::from_slice(&[1; 66]).unwrap();
        let public_key = key.verifying_key().to_sec1_point(false);
        let signature: Signature = key.sign(b"signed");
        let signature = signature.to_der();
        let is_valid = |message| {
            (P521_ALGORITHMS[0].verify_signature(
                public_key.as_bytes(),
                message,
                signature.as_bytes(),
            ))
            .is_ok()
        };
        assert!(is_valid(b"signed"));
        assert!(!is_valid(b"edited"));
    }
}
