//! Logging in with keys, from files or the local agent. Nothing here ever prompts.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use gateway_config::expand_home;
use gateway_domain::environment::Secret;
use russh::{
    client::{AuthResult, Handle},
    keys::{
        self, Certificate, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey,
        agent::{AgentIdentity, client::AgentClient},
    },
};
use tokio::net::UnixStream;

use crate::{error::Error, handler::ClientHandler};

/// By default, OpenSSH hangs up after this many refused keys. Such a hang-up is a refusal, and not
/// a broken link.
const USUAL_MAX_AUTH_TRIES: usize = 6;

/// Whom to log in as, and the keys to try: first `lease_key`, then `files`, then the agent's.
#[derive(Debug, Default)]
pub struct SshLogin {
    pub user: String,
    /// A private key that came with the box's lease.
    pub lease_key: Option<Secret>,
    /// Private key files.
    pub files: Vec<PathBuf>,
    /// Whether a missing file is an error. The files that `ssh` lists by default are mostly absent.
    pub files_required: bool,
    /// Certificate files, apart from the `-cert.pub` beside each key.
    pub certificates: Vec<PathBuf>,
    /// The socket of the SSH agent.
    pub agent: Option<PathBuf>,
    /// Whether to use the agent only for the keys that `files` names.
    pub identities_only: bool,
}

/// A key file that we cannot sign with, though the agent may hold the same key.
struct UnusableKey {
    public_key: Option<PublicKey>,
    /// What to report if the agent does not hold the key, and no other key works.
    error: Error,
}

impl UnusableKey {
    fn new(path: &Path, error: keys::Error) -> Self {
        let error = match error {
            keys::Error::KeyIsEncrypted => Error::LockedKey { path: path.into() },
            error => bad_key(path.display().to_string(), error),
        };
        Self {
            public_key: public_half(path),
            error,
        }
    }

    fn is_same_as(&self, identity: &AgentIdentity) -> bool {
        self.public_key
            .as_ref()
            .is_some_and(|key| key.key_data() == identity.public_key().key_data())
    }

    fn is_among(&self, identities: &[AgentIdentity]) -> bool {
        identities.iter().any(|identity| self.is_same_as(identity))
    }
}

impl SshLogin {
    /// This login, restricted to the key in one file.
    pub fn with_only_key(self, file: &Path) -> Self {
        Self {
            files: vec![expand_home(file)],
            files_required: true,
            identities_only: true,
            ..self
        }
    }

    /// Tries each key until the server accepts one.
    pub async fn perform(
        &self,
        handle: &mut Handle<ClientHandler>,
        server: &str,
    ) -> Result<(), Error> {
        let mut attempts = LoginAttempts {
            handle,
            server,
            user: &self.user,
            tried: Vec::new(),
        };

        if let Some(Secret(text)) = &self.lease_key {
            let key = keys::decode_secret_key(text, None)
                .map_err(|error| bad_key("of the lease".into(), error))?;
            if attempts
                .try_key("the lease's key".into(), key, Vec::new())
                .await?
            {
                return Ok(());
            }
        }

        let mut unusable = Vec::new();
        for path in &self.files {
            match keys::load_secret_key(path, None) {
                Ok(key) => {
                    let name = path.display().to_string();
                    let certificates = self.certificates_of(path, key.public_key());
                    if attempts.try_key(name, key, certificates).await? {
                        return Ok(());
                    }
                }
                Err(keys::Error::IO(error))
                    if error.kind() == io::ErrorKind::NotFound && !self.files_required => {}
                Err(error) => unusable.push(UnusableKey::new(path, error)),
            }
        }

        if let Some((mut agent, identities)) = self.open_agent().await {
            let identities = self.choose_identities(identities, &unusable);
            // A file whose key the agent holds is not to blame if logging in fails.
            unusable.retain(|key| !key.is_among(&identities));
            for identity in identities {
                if attempts.try_agent_identity(&mut agent, identity).await? {
                    return Ok(());
                }
            }
        }

        match unusable.into_iter().next() {
            Some(key) => Err(key.error),
            None => Err(attempts.denied()),
        }
    }

    /// The agent's identities that are worth trying. Those that stand in for a key file come first.
    fn choose_identities(
        &self,
        identities: Vec<AgentIdentity>,
        unusable: &[UnusableKey],
    ) -> Vec<AgentIdentity> {
        let (mut chosen, others): (Vec<_>, Vec<_>) = identities
            .into_iter()
            .partition(|identity| unusable.iter().any(|key| key.is_same_as(identity)));
        if !self.identities_only {
            chosen.extend(others);
        }
        chosen
    }

    /// Connects to the agent and lists its identities. An agent that fails counts as no agent.
    async fn open_agent(&self) -> Option<(AgentClient<UnixStream>, Vec<AgentIdentity>)> {
        let mut agent = AgentClient::connect_uds(self.agent.as_ref()?).await.ok()?;
        let identities = agent.request_identities().await.ok()?;
        Some((agent, identities))
    }

    /// The certificates for `key`, whose private half is in the file at `path`.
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

/// The keys offered so far on one connection.
///
/// Each `try_` method gives `true` if the server accepted the key, `false` if it refused but will
/// hear another, and an error if it will hear no more.
struct LoginAttempts<'a> {
    handle: &'a mut Handle<ClientHandler>,
    server: &'a str,
    user: &'a str,
    /// A name for each key, to show if all of them fail.
    tried: Vec<String>,
}

impl LoginAttempts<'_> {
    async fn try_key(
        &mut self,
        name: String,
        key: PrivateKey,
        certificates: Vec<Certificate>,
    ) -> Result<bool, Error> {
        let hash = self.rsa_hash_for(key.public_key()).await;
        let key = PrivateKeyWithHashAlg::new(Arc::new(key), hash);
        for certificate in certificates {
            let result = self
                .handle
                .authenticate_openssh_cert(self.user, key.clone(), certificate)
                .await;
            if self.record(format!("the certificate of {name}"), result.ok())? {
                return Ok(true);
            }
        }

        // Signing at once saves the round trip that asks whether the key would do.
        let result = self
            .handle
            .authenticate_publickey_direct(self.user, key)
            .await;
        self.record(name, result.ok())
    }

    async fn try_agent_identity(
        &mut self,
        agent: &mut AgentClient<UnixStream>,
        identity: AgentIdentity,
    ) -> Result<bool, Error> {
        let key = identity.public_key().into_owned();
        let name = format!("{} from the agent", key.fingerprint(HashAlg::Sha256));
        let hash = self.rsa_hash_for(&key).await;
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
        self.record(name, result.ok())
    }

    /// The hash to sign with, if `key` is an RSA key.
    async fn rsa_hash_for(&mut self, key: &PublicKey) -> Option<HashAlg> {
        if !key.algorithm().is_rsa() {
            return None;
        }
        match self.handle.best_supported_rsa_hash().await {
            Ok(Some(hash)) => hash,
            // The server did not say which hashes it takes.
            Ok(None) | Err(_) => Some(HashAlg::Sha256),
        }
    }

    /// Notes an attempt, and interprets the server's answer. `None` means that there was no answer.
    fn record(&mut self, name: String, result: Option<AuthResult>) -> Result<bool, Error> {
        self.tried.push(name);
        match result {
            Some(AuthResult::Success) => Ok(true),
            Some(AuthResult::Failure {
                remaining_methods, ..
            }) if !remaining_methods.is_empty() => Ok(false),
            _ if self.tried.len() >= USUAL_MAX_AUTH_TRIES => Err(self.denied()),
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

/// The public key of a file that we cannot sign with. A locked key shows its public half, and `ssh`
/// also lets a `.pub` file name a key that is in the agent.
fn public_half(path: &Path) -> Option<PublicKey> {
    if let Ok(bytes) = std::fs::read(path)
        && let Ok(locked) = PrivateKey::from_openssh(bytes)
    {
        return Some(locked.public_key().clone());
    }
    keys::load_public_key(with_suffix(path, ".pub"))
        .or_else(|_| keys::load_public_key(path))
        .ok()
}

/// The agent that the Gateway's own environment names.
pub fn agent_from_env() -> Option<PathBuf> {
    std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from)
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
