//! One-time codes, and the logins that they buy.
//!
//! A login is two secrets, and every request for data needs both. The cookie is out of reach of scripts, but browsers
//! send it to every port of the host, so any other local server that the user visits sees it. The key is in the
//! page's own storage, which no other port can read.

use std::{collections::VecDeque, time::Duration};

use http::{HeaderMap, header};
use outrigger_protocol::ids::random_bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use gateway_store::Store;
use gateway_support::clock::{self, Deadline};

/// `serve` prints a code once, and its user may come to it much later.
const CODE_LIFE: Duration = Duration::from_hours(24);
/// Unused codes. A further one replaces the oldest.
const MAX_CODES: usize = 64;
const LOGIN_LIFE: Duration = Duration::from_hours(30 * 24);

pub struct Logins {
    store: Store,
    codes: Mutex<VecDeque<(blake3::Hash, Deadline)>>,
    revoked: watch::Sender<()>,
}

/// What a browser showed, hashed. It may or may not be a stored login.
#[derive(Clone)]
pub struct Login(String);

/// A new login's secrets.
pub struct Grant {
    pub set_cookie: String,
    pub key: String,
}

impl Logins {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            codes: Mutex::default(),
            revoked: watch::Sender::new(()),
        }
    }

    pub fn new_code(&self) -> String {
        let code = secret();
        let mut codes = self.codes.lock();
        codes.push_front((blake3::hash(code.as_bytes()), Deadline::after(CODE_LIFE)));
        codes.truncate(MAX_CODES);
        code
    }

    /// Spends a code. Gives `None` if it is unknown, used or too old.
    pub async fn redeem(
        &self,
        code: &str,
        secure: bool,
    ) -> Result<Option<Grant>, gateway_store::Error> {
        if self.take_code(code).is_none_or(Deadline::has_passed) {
            return Ok(None);
        }
        let token = secret();
        let key = secret();
        self.store
            .add_login(
                Login::new(&token, &key).0,
                clock::now() + clock::millis(LOGIN_LIFE),
            )
            .await?;
        let name = self.cookie_name();
        let life = LOGIN_LIFE.as_secs();
        let secure = if secure { "; Secure" } else { "" };
        let set_cookie =
            format!("{name}={token}; Path=/; Max-Age={life}; HttpOnly; SameSite=Strict{secure}");
        Ok(Some(Grant { set_cookie, key }))
    }

    /// The value of this Gateway's cookie.
    pub fn cookie<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let name = self.cookie_name();
        // As bytes, since the cookies of the host's other servers come in the same header and can hold anything.
        let mut pairs = headers
            .get_all(header::COOKIE)
            .iter()
            .flat_map(|line| line.as_bytes().split(|&b| b == b';'));
        str::from_utf8(pairs.find_map(|pair| {
            pair.trim_ascii()
                .strip_prefix(name.as_bytes())?
                .strip_prefix(b"=")
        })?)
        .ok()
    }

    pub async fn is_valid(&self, login: &Login) -> Result<bool, gateway_store::Error> {
        self.store.has_login(&login.0).await
    }

    /// Ends one login, or with `None` all of them.
    pub async fn revoke(&self, login: Option<Login>) -> Result<(), gateway_store::Error> {
        self.store.remove_logins(login.map(|login| login.0)).await?;
        self.revoked.send_replace(());
        Ok(())
    }

    /// Changes after any login is ended.
    pub fn revocations(&self) -> watch::Receiver<()> {
        self.revoked.subscribe()
    }

    fn take_code(&self, code: &str) -> Option<Deadline> {
        let hash = blake3::hash(code.as_bytes());
        let mut codes = self.codes.lock();
        let index = codes.iter().position(|(known, _)| *known == hash)?;
        codes.remove(index).map(|(_, expiry)| expiry)
    }

    /// Two Gateways on one host share a cookie jar, so each has a name of its own.
    fn cookie_name(&self) -> String {
        format!("outrigger-{}", self.store.gateway_id())
    }
}

impl Login {
    pub fn new(token: &str, key: &str) -> Self {
        Self(blake3::hash(format!("{token};{key}").as_bytes()).to_string())
    }
}

fn secret() -> String {
    hex::encode(random_bytes::<24>())
}
