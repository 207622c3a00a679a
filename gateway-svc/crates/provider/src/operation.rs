//! One attempt to lease a box, and the SSH keys that belong to it.

use std::{fmt, time::Duration};

use gateway_domain::environment::{Dial, Loan, Route, Secret, SshEndpoint, SshIdentity};
use gateway_support::clock::Millis;
use outrigger_protocol::ids::{EnvironmentId, GatewayId};
use russh::keys::{
    PrivateKey,
    ssh_key::{LineEnding, private::Ed25519Keypair},
};

/// One attempt to lease a box. It is stored before the provider is called, so a repeated call sees
/// the same values. Its `Display` form is the operation id, `GATEWAY-ENVIRONMENT`.
#[derive(Clone, Debug)]
pub struct Operation {
    /// The Gateway that asks.
    pub gateway: GatewayId,
    /// The record that will hold the lease.
    pub environment: EnvironmentId,
    /// Random text from which the box's SSH keys are derived.
    pub seed: Secret,
    /// When the box was first asked for.
    pub created_at: Millis,
    /// The profile's `ttl`: the age at which the Gateway means to release the box.
    pub ttl: Duration,
    /// What the box borrows from the Gateway's machine. Only a provider that lends is given one.
    pub loan: Option<Loan>,
    /// The name of the snapshot to start the box from. If that is missing or damaged, the provider
    /// starts an ordinary box, and says so in the lease.
    pub snapshot: Option<String>,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.gateway, self.environment)
    }
}

/// An Ed25519 key for SSH.
pub(crate) struct KeyPair {
    /// The private key, in OpenSSH's format.
    pub private: Secret,
    /// The public key, as `ssh-ed25519 BASE64`.
    pub public: String,
}

impl Operation {
    /// The key that the box's sshd shows, for a provider that lets us choose it.
    pub(crate) fn host_key(&self) -> KeyPair {
        self.derive_key("outrigger box host key")
    }

    /// The key that the Gateway logs in with, for a provider that lets us choose it.
    pub(crate) fn client_key(&self) -> KeyPair {
        self.derive_key("outrigger box client key")
    }

    /// The route to a box that has both of these keys.
    pub(crate) fn route(&self, dial: Dial, user: &str) -> Route {
        let identity = SshIdentity::Key(self.client_key().private);
        let host_key = self.host_key().public;
        Route::Endpoint(SshEndpoint {
            dial,
            user: user.into(),
            identity,
            host_key,
        })
    }

    fn derive_key(&self, purpose: &str) -> KeyPair {
        let seed = blake3::derive_key(purpose, self.seed.0.as_bytes());
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));

        let private = key
            .to_openssh(LineEnding::LF)
            .expect("an Ed25519 key encodes");
        let public = key
            .public_key()
            .to_openssh()
            .expect("an Ed25519 key encodes");
        KeyPair {
            private: Secret(private.as_str().into()),
            public,
        }
    }
}
