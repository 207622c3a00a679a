//! Logging in with keys, from files or the local agent. Nothing here ever prompts.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use russh::{
    client::{AuthResult, Handle},
    keys::{
        self, Certificate, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey,
        agent::{AgentIdentity, client::AgentClient},
    },
};
use tokio::net::UnixStream;

use super::{Error, connection::Client};
use gateway_domain::environment::Secret;

#[derive(Debug, Default)]
pub struct Login {
    pub user: String,
    pub key: Option<Secret>,
    pub files: Vec<PathBuf>,
    /// Whether a missing file is an error. Those that `ssh` lists by default are mostly absent.
    pub files_required: bool,
    pub certificates: Vec<PathBuf>,
    pub agent: Option<PathBuf>,
    /// Use the agent only for the keys that `files` names.
    pub identities_only: bool,
}

struct Attempts<'a> {
    handle: &'a mut Handle<Client>,
    server: &'a str,
    user: &'a str,
    tried: Vec<String>,
}

impl Login {
    pub async fn perform(&self, handle: &mut Handle<Client>, server: &str) -> Result<(), Error> {
        let mut attempts = Attempts {
            handle,
            server,
            user: &self.user,
            tried: Vec::new(),
        };
        if let Some(Secret(text)) = &self.key {
            let key = keys::decode_secret_key(text, None)
                .map_err(|error| bad_key("of the lease".into(), error))?;
            if attempts
                .key("the lease's key".into(), key, Vec::new())
                .await?
            {
                return Ok(());
            }
        }
        // What to blame if nothing works, and the keys that only the agent can sign with.
        let mut obstacle = None;
        let mut wanted = Vec::new();
        for path in &self.files {
            match keys::load_secret_key(path, None) {
                Ok(key) => {
                    let certificates = self.certificates_of(path, key.public_key());
                    if attempts
                        .key(path.display().to_string(), key, certificates)
                        .await?
                    {
                        return Ok(());
                    }
                }
                Err(keys::Error::IO(error))
                    if error.kind() == io::ErrorKind::NotFound && !self.files_required => {}
                Err(error) => {
                    let problem = match error {
                        keys::Error::KeyIsEncrypted => Error::LockedKey { path: path.clone() },
                        error => bad_key(path.display().to_string(), error),
                    };
                    wanted.push((public_half(path), problem));
                }
            }
        }
        let (mut agent, mut identities) = self.open_agent().await.unzip();
        let identities = identities.get_or_insert_default();
        let is = |key: &Option<PublicKey>, identity: &AgentIdentity| {
            key.as_ref()
                .is_some_and(|key| key.key_data() == identity.public_key().key_data())
        };
        let named = |identity: &AgentIdentity| wanted.iter().any(|(key, _)| is(key, identity));
        identities.retain(|identity| named(identity) || !self.identities_only);
        identities.sort_by_key(|identity| !named(identity));
        for (key, problem) in wanted {
            if !identities.iter().any(|identity| is(&key, identity)) {
                obstacle.get_or_insert(problem);
            }
        }
        if let Some(agent) = &mut agent {
            for identity in identities.drain(..) {
                if attempts.agent(agent, identity).await? {
                    return Ok(());
                }
            }
        }
        Err(obstacle.unwrap_or_else(|| attempts.denied()))
    }

    async fn open_agent(&self) -> Option<(AgentClient<UnixStream>, Vec<AgentIdentity>)> {
        let mut agent = AgentClient::connect_uds(self.agent.as_ref()?).await.ok()?;
        let identities = agent.request_identities().await.ok()?;
        Some((agent, identities))
    }

    fn certificates_of(&self, path: &Path, key: &PublicKey) -> Vec<Certificate> {
        let paths = self
            .certificates
            .iter()
            .cloned()
            .chain([with_suffix(path, "-cert.pub")]);
        let certificates = paths.filter_map(|path| keys::load_openssh_certificate(path).ok());
        certificates
            .filter(|certificate| certificate.public_key() == key.key_data())
            .collect()
    }
}

impl Attempts<'_> {
    /// OpenSSH hangs up after this many refused keys, which is a refusal and not a broken link.
    const USUAL_LIMIT: usize = 6;

    async fn key(
        &mut self,
        name: String,
        key: PrivateKey,
        certificates: Vec<Certificate>,
    ) -> Result<bool, Error> {
        let hash = self.hash_for(key.public_key()).await;
        let key = PrivateKeyWithHashAlg::new(Arc::new(key), hash);
        for certificate in certificates {
            let result = self
                .handle
                .authenticate_openssh_cert(self.user, key.clone(), certificate)
                .await;
            if self.judge(format!("the certificate of {name}"), result.ok())? {
                return Ok(true);
            }
        }
        // Signing at once saves the round trip that asks whether the key would do.
        let result = self
            .handle
            .authenticate_publickey_direct(self.user, key)
            .await;
        self.judge(name, result.ok())
    }

    async fn agent(
        &mut self,
        agent: &mut AgentClient<UnixStream>,
        identity: AgentIdentity,
    ) -> Result<bool, Error> {
        let key = identity.public_key().into_owned();
        let name = format!("{} from the agent", key.fingerprint(HashAlg::Sha256));
        let hash = self.hash_for(&key).await;
        let result = match identity {
            AgentIdentity::Certificate { certificate, .. } => {
                self.handle
                    .authenticate_certificate_with(self.user, certificate, hash, agent)
                    .await
            }
            AgentIdentity::PublicKey { .. } => {
                self.handle
                    .authenticate_publickey_with(self.user, key, hash, agent)
                    .await
            }
        };
        if result.is_err() && !self.handle.is_closed() {
            self.tried.push(format!("{name}, which would not sign"));
            return Ok(false);
        }
        self.judge(name, result.ok())
    }

    async fn hash_for(&mut self, key: &PublicKey) -> Option<HashAlg> {
        if !key.algorithm().is_rsa() {
            return None;
        }
        self.handle
            .best_supported_rsa_hash()
            .await
            .ok()
            .flatten()
            .unwrap_or(Some(HashAlg::Sha256))
    }

    fn judge(&mut self, name: String, result: Option<AuthResult>) -> Result<bool, Error> {
        self.tried.push(name);
        match result {
            Some(AuthResult::Success) => Ok(true),
            Some(AuthResult::Failure {
                remaining_methods, ..
            }) if !remaining_methods.is_empty() => Ok(false),
            _ if self.tried.len() >= Self::USUAL_LIMIT => Err(self.denied()),
            _ => Err(Error::Broken {
                server: self.server.into(),
                why: "it hung up during login".into(),
            }),
        }
    }

    fn denied(&self) -> Error {
        let tried = if self.tried.is_empty() {
            "none, for no key was found".into()
        } else {
            self.tried.join(", ")
        };
        Error::Denied {
            server: self.server.into(),
            user: self.user.into(),
            tried,
        }
    }
}

/// The public key of a file that cannot sign: a locked key shows its own, and `ssh` also takes a .pub file.
fn public_half(path: &Path) -> Option<PublicKey> {
    let locked = || {
        PrivateKey::from_openssh(std::fs::read(path).ok()?)
            .ok()
            .map(|key| key.public_key().clone())
    };
    locked().or_else(|| {
        keys::load_public_key(with_suffix(path, ".pub"))
            .or_else(|_| keys::load_public_key(path))
            .ok()
    })
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

fn bad_key(key: String, source: keys::Error) -> Error {
    Error::BadKey {
        key,
        source: Box::new(source),
    }
}
