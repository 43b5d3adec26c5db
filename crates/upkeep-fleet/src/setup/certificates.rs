//! The fleet's own certificate authority (CA), and its servers' certificates.
//!
//! None of them expires. Only this fleet trusts them, and an expiry would cut off every host at once.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use upkeep_fleet_model::FleetId;

use super::read_input;
use crate::{Error, ErrorExt, Result};

pub(super) struct Ca(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its private key, in PEM.
pub(super) struct Identity {
    pub(super) certificate: String,
    pub(super) key: String,
}

impl Ca {
    pub(super) fn generate(fleet: FleetId) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("upkeep fleet {fleet}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        issuer.map(Self).map_err(failed)
    }

    pub(super) fn identity(&self) -> Identity {
        Identity { certificate: self.0.pem(), key: self.0.key().serialize_pem() }
    }

    /// `host` is a DNS name or an IP address.
    pub(super) fn issue(&self, server_name: &str, host: &str) -> Result<Identity> {
        let mut params = CertificateParams::new([host.to_owned()]).map_err(failed)?;
        params.distinguished_name.push(DnType::CommonName, server_name);
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        // In a cluster, each server is also a client of the others.
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate().map_err(failed)?;
        let certificate = params.signed_by(&key, &self.0).map_err(failed)?;
        Ok(Identity { certificate: certificate.pem(), key: key.serialize_pem() })
    }
}

/// Reads the CA of servers that exist. Only the certificates are kept, because every host gets the
/// result and the file may also have a private key.
pub(super) fn read_ca(path: &Path) -> Result<String> {
    let text = read_input(path)?;
    let certificates = CertificateDer::pem_slice_iter(text.as_bytes()).flatten();
    let is_usable = |der: &CertificateDer<'_>| RootCertStore::empty().add(der.clone()).is_ok();
    let pem = String::from_iter(certificates.filter(is_usable).map(|der| to_pem(&der)));
    if pem.is_empty() {
        return Err(Error::refused(format!("{} has no certificate in PEM", path.display())));
    }
    Ok(pem)
}

fn to_pem(der: &[u8]) -> String {
    const BYTES_PER_LINE: usize = 48;
    let lines = String::from_iter(der.chunks(BYTES_PER_LINE).map(|it| BASE64.encode(it) + "\n"));
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

fn failed(cause: rcgen::Error) -> Error {
    Error::failed(format!("cannot make a certificate: {cause}"))
}
