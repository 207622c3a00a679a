//! Which host keys a server may show. Nothing is trusted on first use.

use russh::{
    Preferred,
    keys::{Algorithm, HashAlg, PublicKey, PublicKeyOrCertificate, ssh_key::certificate::CertType},
};

use super::Error;

#[derive(Clone, Debug, Default)]
pub struct Trust {
    keys: Vec<PublicKey>,
    authorities: Vec<PublicKey>,
    revoked: Vec<PublicKey>,
    /// The name that a host certificate must carry.
    principal: String,
}

impl Trust {
    pub fn pinned(server: &str, key: &str) -> Result<Self, Error> {
        let key = PublicKey::from_openssh(key.trim()).map_err(|_| Error::BadHostKey { server: server.into() })?;
        Ok(Self { keys: vec![key], ..Self::default() })
    }

    /// From the known_hosts lines that match a host.
    pub fn known(server: &str, principal: &str, lines: &str) -> Result<Self, Error> {
        let mut trust = Self { principal: principal.into(), ..Self::default() };
        for line in lines.lines().filter(|line| !line.starts_with('#')) {
            let (list, algorithm, data) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["@cert-authority", _, algorithm, data, ..] => (&mut trust.authorities, algorithm, data),
                ["@revoked", _, algorithm, data, ..] => (&mut trust.revoked, algorithm, data),
                [_, algorithm, data, ..] => (&mut trust.keys, algorithm, data),
                _ => continue,
            };
            list.extend(PublicKey::from_openssh(&format!("{algorithm} {data}")));
        }
        if trust.keys.is_empty() && trust.authorities.is_empty() {
            return Err(Error::NoHostKey { server: server.into() });
        }
        Ok(trust)
    }

    /// Asks first for the kinds of key that are pinned, since a server with several shows only one. The other kinds
    /// follow, so that a mismatch can name the server's key.
    pub fn prefer(&self, preferred: &mut Preferred) {
        let mut algorithms = preferred.key.to_vec();
        let same_kind = |a: &Algorithm, b: Algorithm| *a == b || a.clone().is_rsa() && b.is_rsa();
        algorithms.sort_by_key(|algorithm| !self.keys.iter().any(|key| same_kind(algorithm, key.algorithm())));
        if !self.authorities.is_empty() {
            preferred.host_key_certificates = algorithms.clone().into();
        }
        preferred.key = algorithms.into();
    }

    pub fn check(&self, server: &str, offered: &PublicKeyOrCertificate) -> Result<(), Error> {
        let listed = |list: &[PublicKey], data| list.iter().any(|key| key.key_data() == data);
        let (key, certified) = match offered {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), false),
            PublicKeyOrCertificate::Certificate(certificate) => {
                let authorities: Vec<_> = self.authorities.iter().map(|key| key.fingerprint(HashAlg::Sha256)).collect();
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
        let pinned = self.keys.iter().chain(&self.authorities).map(|key| key.fingerprint(HashAlg::Sha256).to_string());
        Err(Error::WrongHostKey {
            server: server.into(),
            offered: format!("{}{}", key.fingerprint(HashAlg::Sha256), if revoked { " (revoked)" } else { "" }),
            pinned: pinned.collect::<Vec<_>>().join(" or "),
        })
    }
}
