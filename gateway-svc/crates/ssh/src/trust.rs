//! Which host keys a server may show. Nothing is trusted on first use.

use std::path::PathBuf;

use russh::{
    Preferred,
    keys::{
        Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate,
        ssh_key::{certificate::CertType, public::KeyData},
    },
};

use crate::{error::Error, revocation};

/// The host keys that one server may show.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// The pinned keys.
    keys: Vec<PublicKey>,
    /// The certificate authorities whose host certificates are accepted.
    authorities: Vec<PublicKey>,
    /// The keys on the `@revoked` lines of known_hosts.
    revoked: Vec<PublicKey>,
    /// The files that `RevokedHostKeys` names.
    revocation_files: Vec<PathBuf>,
    /// The name that a host certificate must carry.
    principal: String,
}

impl Trust {
    /// Trusts one key, given as in a `.pub` file.
    pub fn pinned(server: &str, key: &str) -> Result<Self, Error> {
        let key = PublicKey::from_openssh(key.trim()).map_err(|_| Error::BadHostKey {
            server: server.into(),
        })?;
        Ok(Self {
            keys: vec![key],
            ..Self::default()
        })
    }

    /// Trusts what these lines of known_hosts say. The caller has chosen the lines that match the
    /// host.
    pub fn from_known_hosts(server: &str, principal: &str, lines: &str) -> Result<Self, Error> {
        let mut trust = Self {
            principal: principal.into(),
            ..Self::default()
        };
        for line in lines.lines().filter(|line| !line.starts_with('#')) {
            let words: Vec<_> = line.split_whitespace().collect();
            let (list, algorithm, data) = match words[..] {
                ["@cert-authority", _, algorithm, data, ..] => {
                    (&mut trust.authorities, algorithm, data)
                }
                ["@revoked", _, algorithm, data, ..] => (&mut trust.revoked, algorithm, data),
                [_, algorithm, data, ..] => (&mut trust.keys, algorithm, data),
                _ => continue,
            };
            if let Ok(key) = PublicKey::from_openssh(&format!("{algorithm} {data}")) {
                list.push(key);
            }
        }

        if trust.keys.is_empty() && trust.authorities.is_empty() {
            return Err(Error::NoHostKey {
                server: server.into(),
            });
        }
        Ok(trust)
    }

    /// Also refuses whatever these files revoke.
    pub fn with_revocation_files(self, revocation_files: Vec<PathBuf>) -> Self {
        Self {
            revocation_files,
            ..self
        }
    }

    /// Asks first for the kinds of key that are pinned, since a server with several keys shows only
    /// one. The other kinds follow, so that a mismatch can still name the server's key.
    pub fn prefer_pinned_algorithms(&self, preferred: &mut Preferred) {
        let mut algorithms = preferred.key.to_vec();
        algorithms.sort_by_key(|algorithm| !self.has_key_of_kind(algorithm));
        if !self.authorities.is_empty() {
            preferred.host_key_certificates = algorithms.clone().into();
        } else if !self.revocation_files.is_empty() {
            // A pinned key is refused too if its certificate or authority is revoked. We can tell
            // only if the server shows its certificate, so ask for it.
            let pinned_kinds = algorithms
                .iter()
                .filter(|algorithm| self.has_key_of_kind(algorithm));
            preferred.host_key_certificates = pinned_kinds.cloned().collect::<Vec<_>>().into();
        }
        preferred.key = algorithms.into();
    }

    /// Fails unless the offered key is trusted and not revoked.
    pub async fn check(&self, server: &str, offered: &PublicKeyOrCertificate) -> Result<(), Error> {
        for file in &self.revocation_files {
            revocation::check(file, server, offered).await?;
        }
        self.check_pins(server, offered)
    }

    fn has_key_of_kind(&self, kind: &Algorithm) -> bool {
        // One RSA key serves every RSA algorithm, since those differ only in their hash.
        let mut pinned_kinds = self.keys.iter().map(PublicKey::algorithm);
        pinned_kinds.any(|pinned| pinned == *kind || (pinned.is_rsa() && kind.clone().is_rsa()))
    }

    fn check_pins(&self, server: &str, offered: &PublicKeyOrCertificate) -> Result<(), Error> {
        let key = revocation::host_key_of(offered);
        let is_certified = match offered {
            PublicKeyOrCertificate::PublicKey { .. } => false,
            PublicKeyOrCertificate::Certificate(certificate) => self.accepts(certificate),
        };
        let is_trusted = is_certified || contains_key(&self.keys, key);
        let is_revoked = contains_key(&self.revoked, key);
        if is_trusted && !is_revoked {
            return Ok(());
        }

        let mut offered = key.fingerprint(HashAlg::Sha256).to_string();
        if is_revoked {
            offered += " (revoked)";
        }
        let pinned: Vec<_> = self
            .keys
            .iter()
            .chain(&self.authorities)
            .map(|key| key.fingerprint(HashAlg::Sha256).to_string())
            .collect();
        Err(Error::WrongHostKey {
            server: server.into(),
            offered,
            pinned: pinned.join(" or "),
        })
    }

    /// Whether this is a valid certificate for our host, from an authority that we trust.
    fn accepts(&self, certificate: &Certificate) -> bool {
        let authorities: Vec<_> = self
            .authorities
            .iter()
            .map(|key| key.fingerprint(HashAlg::Sha256))
            .collect();
        certificate.cert_type() == CertType::Host
            && certificate.valid_principals().contains(&self.principal)
            && certificate.critical_options().is_empty()
            && !contains_key(&self.revoked, certificate.signature_key())
            && certificate.validate(&authorities).is_ok()
    }
}

fn contains_key(list: &[PublicKey], key: &KeyData) -> bool {
    list.iter().any(|listed| listed.key_data() == key)
}
