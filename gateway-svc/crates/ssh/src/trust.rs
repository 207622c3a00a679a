//! Which host keys a server may show. Nothing is trusted on first use.

use std::path::PathBuf;

use russh::{
    Preferred,
    keys::{Algorithm, HashAlg, PublicKey, PublicKeyOrCertificate, ssh_key::certificate::CertType},
};

use super::{Error, revocation};

#[derive(Clone, Debug, Default)]
pub struct Trust {
    keys: Vec<PublicKey>,
    authorities: Vec<PublicKey>,
    /// From the `@revoked` lines of known_hosts.
    revoked: Vec<PublicKey>,
    /// From `RevokedHostKeys`.
    revocation_files: Vec<PathBuf>,
    /// The name that a host certificate must carry.
    principal: String,
}

impl Trust {
    pub fn pinned(server: &str, key: &str) -> Result<Self, Error> {
        let key = PublicKey::from_openssh(key.trim()).map_err(|_| Error::BadHostKey {
            server: server.into(),
        })?;
        Ok(Self {
            keys: vec![key],
            ..Self::default()
        })
    }

    /// From the known_hosts lines that match a host.
    pub fn known(server: &str, principal: &str, lines: &str) -> Result<Self, Error> {
        let mut trust = Self {
            principal: principal.into(),
            ..Self::default()
        };
        for line in lines.lines().filter(|line| !line.starts_with('#')) {
            let (list, algorithm, data) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["@cert-authority", _, algorithm, data, ..] => {
                    (&mut trust.authorities, algorithm, data)
                }
                ["@revoked", _, algorithm, data, ..] => (&mut trust.revoked, algorithm, data),
                [_, algorithm, data, ..] => (&mut trust.keys, algorithm, data),
                _ => continue,
            };
            list.extend(PublicKey::from_openssh(&format!("{algorithm} {data}")));
        }
        if trust.keys.is_empty() && trust.authorities.is_empty() {
            return Err(Error::NoHostKey {
                server: server.into(),
            });
        }
        Ok(trust)
    }

    pub fn with_revocation_files(self, revocation_files: Vec<PathBuf>) -> Self {
        Self {
            revocation_files,
            ..self
        }
    }

    /// Asks first for the kinds of key that are pinned, since a server with several shows only one. The other kinds
    /// follow, so that a mismatch can name the server's key.
    pub fn prefer(&self, preferred: &mut Preferred) {
        let mut algorithms = preferred.key.to_vec();
        algorithms.sort_by_key(|algorithm| !self.has_key_of_kind(algorithm));
        if !self.authorities.is_empty() {
            preferred.host_key_certificates = algorithms.clone().into();
        } else if !self.revocation_files.is_empty() {
            // A pinned key whose certificate or authority is revoked is refused too, so the server must show those.
            let pinned_kinds = algorithms
                .iter()
                .filter(|algorithm| self.has_key_of_kind(algorithm));
            preferred.host_key_certificates = pinned_kinds.cloned().collect::<Vec<_>>().into();
        }
        preferred.key = algorithms.into();
    }

    pub async fn check(&self, server: &str, offered: &PublicKeyOrCertificate) -> Result<(), Error> {
        for file in &self.revocation_files {
            revocation::check(file, server, offered).await?;
        }
        self.check_pins(server, offered)
    }

    fn has_key_of_kind(&self, kind: &Algorithm) -> bool {
        let mut pinned = self.keys.iter().map(PublicKey::algorithm);
        pinned.any(|pinned| pinned == *kind || pinned.is_rsa() && kind.clone().is_rsa())
    }

    fn check_pins(&self, server: &str, offered: &PublicKeyOrCertificate) -> Result<(), Error> {
        let listed = |list: &[PublicKey], data| list.iter().any(|key| key.key_data() == data);
        let (key, certified) = match offered {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), false),
            PublicKeyOrCertificate::Certificate(certificate) => {
                let authorities: Vec<_> = self
                    .authorities
                    .iter()
                    .map(|key| key.fingerprint(HashAlg::Sha256))
                    .collect();
                let valid = certificate.cert_type() == CertType::Host
                    && certificate.valid_principals().contains(&self.principal)
                    && certificate.critical_options().is_empty()
                    && !listed(&self.revoked, certificate.signature_key())
                    && certificate.validate(&authorities).is_ok();
                (certificate.public_key(), valid)
            }
        };
        let revoked = listed(&self.revoked, key);
        if (certified || listed(&self.keys, key)) && !revoked {
            return Ok(());
        }
        let pinned = self
            .keys
            .iter()
            .chain(&self.authorities)
            .map(|key| key.fingerprint(HashAlg::Sha256).to_string());
        Err(Error::WrongHostKey {
            server: server.into(),
            offered: format!(
                "{}{}",
                key.fingerprint(HashAlg::Sha256),
                if revoked { " (revoked)" } else { "" }
            ),
            pinned: pinned.collect::<Vec<_>>().join(" or "),
        })
    }
}
