//! Who gets in.

use http::{StatusCode, header};
use outrigger_tests::{
    model::{Step, script},
    rig::Rig,
};
use reqwest::{Client, RequestBuilder};

struct Visitor {
    client: Client,
    site: String,
    cookie: String,
    key: String,
}

impl Visitor {
    /// Spends a login URL, and gives the cookie's whole header too.
    async fn log_in(url: &str) -> (Self, String) {
        let client = Client::builder().no_proxy().build().unwrap();
        let response = client.get(url).send().await.unwrap();
        let set_cookie = response.headers()[header::SET_COOKIE]
            .to_str()
            .unwrap()
            .to_owned();
        let page = response.text().await.unwrap();
        let key = page
            .split_once(r#"name="key" content=""#)
            .unwrap()
            .1
            .split('"')
            .next()
            .unwrap()
            .into();
        let site = url.split_once("/login").unwrap().0.into();
        let cookie = set_cookie.split(';').next().unwrap().into();
        (
            Self {
                client,
                site,
                cookie,
                key,
            },
            set_cookie,
        )
    }

    fn bare(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.site))
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.bare(path)
            .header(header::COOKIE, format!("other=1; {}", self.cookie))
            .header("outrigger-key", &self.key)
    }
}

fn upgrade(request: RequestBuilder) -> RequestBuilder {
    let request = request
        .header(header::CONNECTION, "upgrade")
        .header(header::UPGRADE, "websocket");
    request
        .header(header::SEC_WEBSOCKET_VERSION, "13")
        .header(header::SEC_WEBSOCKET_KEY, "AAAAAAAAAAAAAAAAAAAAAA==")
}

async fn status(request: RequestBuilder) -> StatusCode {
    request.send().await.unwrap().status()
}

#[tokio::test]
async fn data_needs_the_cookie_the_key_our_host_and_our_origin() {
    let rig = Rig::serving().await;
    rig.run(
        "private-name",
        &rig.plain_project("app"),
        "local",
        &script([Step::say("private words")]),
    )
    .await;
    let url = rig.login_url().await;
    let (visitor, set_cookie) = Visitor::log_in(&url).await;
    assert!(
        set_cookie.contains("; HttpOnly; SameSite=Strict"),
        "{set_cookie}"
    );
    assert_eq!(
        status(visitor.client.get(&url)).await,
        401,
        "a code works once"
    );

    let export = "/api/sessions/private-name/export/markdown";
    assert!(
        visitor
            .get(export)
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
            .contains("private words")
    );
    let others = [
        "/api/sessions/private-name/patch",
        "/api/sessions/private-name/images/1/0",
        "/api/socket",
    ];
    for path in others.into_iter().chain([export]) {
        assert_eq!(status(visitor.bare(path)).await, 401, "{path}");
        // Any other server on this host is sent the cookie.
        assert_eq!(
            status(visitor.bare(path).header(header::COOKIE, &visitor.cookie)).await,
            401,
            "{path}"
        );
        assert_eq!(
            status(visitor.bare(path).header("outrigger-key", &visitor.key)).await,
            401,
            "{path}"
        );
        assert_eq!(
            status(
                visitor
                    .get(path)
                    .header(header::HOST, "rebound.example.com")
            )
            .await,
            403,
            "{path}"
        );
    }
    let socket = |origin: &str| upgrade(visitor.get("/api/socket")).header(header::ORIGIN, origin);
    assert_eq!(status(socket(&visitor.site)).await, 101);
    for origin in ["http://127.0.0.1:1", "https://example.com", "null"] {
        assert_eq!(status(socket(origin)).await, 403, "{origin}");
    }
    assert_eq!(status(upgrade(visitor.get("/api/socket"))).await, 403);

    assert_eq!(status(visitor.bare("/")).await, 401);
    let page = visitor.get("/s/private-name").send().await.unwrap();
    let policy = page.headers()[header::CONTENT_SECURITY_POLICY]
        .to_str()
        .unwrap()
        .to_owned();
    assert!(
        policy.starts_with("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"),
        "{policy}"
    );
    assert!(!page.text().await.unwrap().contains("private"));

    rig.stop().await;
    for file in std::fs::read_dir(rig.home()).unwrap().flatten() {
        let bytes = std::fs::read(file.path()).unwrap_or_default();
        for secret in [visitor.cookie.split_once('=').unwrap().1, &visitor.key] {
            assert!(
                !String::from_utf8_lossy(&bytes).contains(secret),
                "{file:?} holds a secret"
            );
        }
    }
}

#[tokio::test]
async fn behind_a_proxy_links_and_checks_follow_web_url() {
    let rig = Rig::serving().await;
    let first = rig.login_url().await;
    // Its connection keeps the kernel from giving the port to anyone else during the restart.
    let _holder = Visitor::log_in(&first).await;
    let direct = first.split_once("/login").unwrap().0;
    let address = direct.trim_start_matches("http://");
    rig.configure(&format!(
        "gateway = {{ web = {address:?}, web_url = 'https://agents.example.com/' }}"
    ));
    rig.restart().await;

    let url = rig.login_url().await;
    let path = url.strip_prefix("https://agents.example.com").unwrap();
    let (visitor, set_cookie) = Visitor::log_in(&format!("{direct}{path}")).await;
    assert!(set_cookie.ends_with("; Secure"), "{set_cookie}");
    let socket = || upgrade(visitor.get("/api/socket")).header(header::HOST, "agents.example.com");
    assert_eq!(
        status(socket().header(header::ORIGIN, "https://agents.example.com")).await,
        101
    );
    assert_eq!(
        status(socket().header(header::ORIGIN, "http://agents.example.com")).await,
        403
    );

    rig.stop().await;
    rig.configure("gateway.web_url = 'https://example.com/agents'");
    rig.cli(["serve"]).await.fails_with(&["web_url", "no path"]);
}

#[tokio::test]
async fn signing_out_everywhere_ends_other_logins_and_a_new_link_gets_back_in() {
    let rig = Rig::serving().await;
    let spent = rig.login_url().await;
    let (other, _) = Visitor::log_in(&spent).await;
    let browser = rig.browser().await;
    assert_eq!(
        browser.path().await,
        "/",
        "the code does not stay in the address bar"
    );

    browser.click("#sidebar .menu summary").await;
    browser
        .click("#sidebar button | Sign out all browsers")
        .await;
    browser.sees("#sign-in | gateway-svc open").await;
    assert_eq!(status(other.get("/api/login")).await, 401);

    browser.visit(&spent).await;
    browser.sees("#spent").await;
    browser.visit(&rig.login_url().await).await;
    browser.sees("#sessions | No sessions yet").await;
}
