//! The operator's key, which signs orders and records so that a NATS server cannot forge them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use upkeep_fleet_model::{FleetId, Signable, Signed};

use crate::{Error, ErrorExt, Result};

#[derive(Debug)]
pub struct Signer {
    fleet: FleetId,
    key: Ed25519KeyPair,
}

#[derive(Debug, Clone)]
pub struct Verifier {
    fleet: FleetId,
    key: UnparsedPublicKey<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    #[error("it is not signed by the key of this fleet's operator")]
    BadSignature,
    #[error("it is signed, but this version of upkeep does not understand it: {0}")]
    NotUnderstood(#[from] serde_json::Error),
}

impl Signer {
    /// A new private key, in Base64.
    pub fn generate_key() -> Result<String> {
        let mut seed = [0; 32];
        let failed = |cause| Error::failed(format!("cannot make a key: {cause}"));
        getrandom::fill(&mut seed).map_err(failed)?;
        Ok(BASE64.encode(seed))
    }

    /// `None` unless `private_key` came from [`Self::generate_key`].
    pub fn new(fleet: FleetId, private_key: &str) -> Option<Self> {
        let seed = BASE64.decode(private_key.trim()).ok()?;
        Some(Self { fleet, key: Ed25519KeyPair::from_seed_unchecked(&seed).ok()? })
    }

    /// In Base64.
    pub fn public_key(&self) -> String {
        BASE64.encode(self.key.public_key())
    }

    pub fn sign<T: Signable>(&self, value: &T) -> Signed {
        let body = serde_json::to_string(value).expect("signed types have only string keys");
        let signature =
            BASE64.encode(self.key.sign(signed_text::<T>(self.fleet, &body).as_bytes()));
        Signed { body, signature }
    }
}

impl Verifier {
    /// A `public_key` that is not valid verifies nothing.
    pub fn new(fleet: FleetId, public_key: &str) -> Self {
        let key = BASE64.decode(public_key).unwrap_or_default();
        Self { fleet, key: UnparsedPublicKey::new(&ED25519, key) }
    }

    pub fn verify<T: Signable>(&self, signed: &Signed) -> Result<T, VerifyError> {
        let signature = BASE64.decode(&signed.signature).unwrap_or_default();
        let text = signed_text::<T>(self.fleet, &signed.body);
        self.key.verify(text.as_bytes(), &signature).map_err(|_| VerifyError::BadSignature)?;
        Ok(serde_json::from_str(&signed.body)?)
    }
}

/// Names the fleet and the type, so that a signature is valid for no other.
fn signed_text<T: Signable>(fleet: FleetId, body: &str) -> String {
    format!("upkeep-fleet 1 {fleet} {}\n{body}", T::KIND)
}

#[cfg(test)]
mod tests {
    use upkeep_fleet_model::member::Member;
    use upkeep_fleet_model::order::{Generation, IssuedGeneration};

    use super::*;

    #[test]
    fn a_signature_holds_for_one_body_type_fleet_and_key() {
        let new_signer = || Signer::new(FleetId(1), &Signer::generate_key().unwrap()).unwrap();
        let signer = new_signer();
        let value =
            IssuedGeneration { project: "shop".parse().unwrap(), generation: Generation(7) };
        let signed = signer.sign(&value);
        let verifier = Verifier::new(FleetId(1), &signer.public_key());
        assert_eq!(verifier.verify::<IssuedGeneration>(&signed).unwrap(), value);

        let edited = Signed { body: signed.body.replace('7', "8"), ..signed.clone() };
        let other_fleet = Verifier::new(FleetId(2), &signer.public_key());
        for error in [
            verifier.verify::<IssuedGeneration>(&edited).unwrap_err(),
            verifier.verify::<Member>(&signed).unwrap_err(),
            verifier.verify::<IssuedGeneration>(&new_signer().sign(&value)).unwrap_err(),
            other_fleet.verify::<IssuedGeneration>(&signed).unwrap_err(),
        ] {
            assert!(matches!(error, VerifyError::BadSignature), "{error}");
        }
    }
}
