//! The SSH keys of a box that we key ourselves. They derive from the stored seed, so a repeated call agrees.

use russh::keys::{
    PrivateKey,
    ssh_key::{LineEnding, private::Ed25519Keypair},
};

use super::Operation;
use gateway_domain::environment::{Dial, Endpoint, Identity, Route, Secret};

pub struct KeyPair {
    /// In OpenSSH's format.
    pub private: Secret,
    /// `ssh-ed25519 BASE64`.
    pub public: String,
}

impl Operation {
    pub(super) fn host_key(&self) -> KeyPair {
        self.derive("outrigger box host key")
    }

    pub(super) fn client_key(&self) -> KeyPair {
        self.derive("outrigger box client key")
    }

    /// The route to a box that has both of these keys.
    pub(super) fn route(&self, dial: Dial, user: &str) -> Route {
        let identity = Identity::Key(self.client_key().private);
        let host_key = self.host_key().public;
        Route::Endpoint(Endpoint {
            dial,
            user: user.into(),
            identity,
            host_key,
        })
    }

    fn derive(&self, purpose: &str) -> KeyPair {
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&blake3::derive_key(
            purpose,
            self.seed.0.as_bytes(),
        )));
        KeyPair {
            private: Secret(
                key.to_openssh(LineEnding::LF)
                    .expect("an Ed25519 key encodes")
                    .as_str()
                    .into(),
            ),
            public: key
                .public_key()
                .to_openssh()
                .expect("an Ed25519 key encodes"),
        }
    }
}
