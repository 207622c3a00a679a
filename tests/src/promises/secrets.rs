//! What must stay on the Gateway, and the places where it is looked for.

use anyhow::{Result, ensure};
use http::header::SET_COOKIE;
use outrigger_protocol::control::CreateLoginUrlRequest;

use super::{Evidence, Witness, persist};
use crate::rig::eventually;

/// No model key, forge token, SSH key or operator token reaches a box, a tool's environment, a log, a trace or a
/// transcript.
pub fn secrets_stay_home(evidence: &Evidence) -> Result<()> {
    for (place, content) in &evidence.exposed {
        for (secret, kind) in &evidence.secrets {
            ensure!(
                !content.contains(secret),
                "{place} holds {kind}, {secret:.12}"
            );
        }
    }
    Ok(())
}

impl Witness<'_> {
    /// Adds a text that must stay on the Gateway. `kind` names it in a failure.
    pub fn secret(&self, kind: &'static str, text: &str) {
        self.secrets.lock().insert(text.into(), kind);
    }

    /// Signs in to the web UI, so that the Gateway has handled an operator's tokens. [`Witness::gather`] does it too.
    pub async fn log_in(&self) {
        eventually("a login is granted", || self.try_log_in()).await;
    }

    /// Gives `None` if the Gateway died meanwhile, which takes its codes with it.
    async fn try_log_in(&self) -> Option<()> {
        let request = || async {
            self.rig
                .gateway_service()
                .create_login_url(CreateLoginUrlRequest {})
                .await
        };
        // A Gateway that a command hosts has no web UI, and so no tokens.
        let Ok(login) = persist("CreateLoginUrl", request).await else {
            return Some(());
        };
        self.secret(
            "a login code",
            login.url.split_once("code=").expect("a login URL").1,
        );
        // A test may have configured a public address, at which nothing of the rig's listens.
        if !login.url.starts_with("http://127.0.0.1:") {
            return Some(());
        }
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .expect("a client");
        let response = client.get(&login.url).send().await.ok()?;
        let cookie = response
            .headers()
            .get(SET_COOKIE)?
            .to_str()
            .expect("a plain cookie");
        self.secret(
            "a login cookie",
            cookie.split(['=', ';']).nth(1).expect("its value"),
        );
        let page = response.text().await.ok()?;
        let (_, key) = page
            .split_once(r#"name="key" content=""#)
            .expect("the page holds the login's key");
        self.secret("a login key", key.split('"').next().expect("its value"));
        Some(())
    }
}
