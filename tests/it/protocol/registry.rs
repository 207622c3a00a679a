//! A package registry of the test's own: one small package each for pip, npm, cargo and git, over HTTP and HTTPS.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use outrigger_protocol::transport::Io;
use outrigger_tests::rig::{Project, Rig};
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

/// Loopback, but not the address that commands reach without the proxy.
const ADDRESS: &str = "127.0.0.2";

pub struct Registry {
    pub http: SocketAddr,
    pub https: SocketAddr,
    /// What it serves. `cert.pem` there is its certificate.
    pub files: Project,
    accepted: Arc<AtomicUsize>,
    _servers: JoinSet<()>,
}

impl Registry {
    /// Serves files. A POST is answered with its own body.
    pub async fn start(rig: &Rig) -> Self {
        let files = rig.empty_project("registry");
        // Behind a proxy, Node checks a server that it knows only by address against the name `localhost`.
        files.sh(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=registry \
             -addext subjectAltName=IP:{ADDRESS},DNS:localhost,DNS:web.test -keyout key.pem -out cert.pem 2>&1"
        ));
        let chain = vec![CertificateDer::from_pem_file(files.path.join("cert.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(files.path.join("key.pem")).unwrap();
        let tls = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions();
        let tls = Arc::new(
            tls.unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        );
        let plain = TcpListener::bind((ADDRESS, 0)).await.unwrap();
        let secure = TcpListener::bind((ADDRESS, 0)).await.unwrap();
        let http = plain.local_addr().unwrap();
        let https = secure.local_addr().unwrap();
        let accepted = Arc::new(AtomicUsize::new(0));
        let mut servers = JoinSet::new();
        servers.spawn(listen(plain, None, files.path.clone(), accepted.clone()));
        servers.spawn(listen(
            secure,
            Some(tls.into()),
            files.path.clone(),
            accepted.clone(),
        ));
        Self {
            http,
            https,
            files,
            accepted,
            _servers: servers,
        }
    }

    /// How many connections it has taken so far.
    pub fn connections(&self) -> usize {
        self.accepted.load(Relaxed)
    }

    /// Publishes `demo` 1.0.0 under `/pip`, `/npm` and `/cargo`, and the repository `/demo.git`.
    pub fn publish(&self) {
        let files = &self.files;
        let url = format!("https://{}", self.https);
        files.write("wheel/demo.py", "print('from pip')\n");
        files.write(
            "wheel/demo-1.0.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: demo\nVersion: 1.0.0\n",
        );
        files.write(
            "wheel/demo-1.0.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        );
        files.write("wheel/demo-1.0.0.dist-info/RECORD", "");
        files.write(
            "pip/demo/index.html",
            r#"<!DOCTYPE html><a href="/demo-1.0.0-py3-none-any.whl">demo</a>"#,
        );
        files.sh("cd wheel; /usr/bin/python3 -m zipfile -c ../demo-1.0.0-py3-none-any.whl *");

        files.write(
            "package/package.json",
            r#"{"name": "demo", "version": "1.0.0"}"#,
        );
        files.write("package/index.js", "// from npm\n");
        let release = json!({ "name": "demo", "version": "1.0.0", "dist": { "tarball": format!("{url}/demo.tgz") } });
        let index = json!({ "name": "demo", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": release } });
        files.write("npm/demo", index.to_string());
        files.sh("tar czf demo.tgz package");

        files.write(
            "demo-1.0.0/Cargo.toml",
            "[package]\nname = 'demo'\nversion = '1.0.0'\n",
        );
        files.write("demo-1.0.0/src/lib.rs", "// from cargo\n");
        let sum = files.sh("tar czf demo.crate demo-1.0.0; sha256sum demo.crate");
        let release = json!({ "name": "demo", "vers": "1.0.0", "deps": [], "cksum": sum[..64], "features": {} });
        files.write("cargo/de/mo/demo", release.to_string());
        files.write(
            "cargo/config.json",
            json!({ "dl": format!("{url}/{{crate}}.crate") }).to_string(),
        );

        files.write("source/README", "from git\n");
        files.sh("cd source; git init -q; git add .; git commit -qm one; git clone -q --bare . ../demo.git");
        files.sh("git -C demo.git update-server-info");
    }
}

async fn listen(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    root: PathBuf,
    accepted: Arc<AtomicUsize>,
) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        accepted.fetch_add(1, Relaxed);
        let tls = tls.clone();
        let root = root.clone();
        connections.spawn(async move {
            match tls {
                Some(tls) => serve(tls.accept(stream).await.ok()?, root).await,
                None => serve(stream, root).await,
            }
        });
    }
}

async fn serve(stream: impl Io, root: PathBuf) -> Option<()> {
    http1::Builder::new()
        .serve_connection(
            TokioIo::new(stream),
            service_fn(|request| answer(request, &root)),
        )
        .await
        .ok()
}

async fn answer(request: Request<Incoming>, root: &Path) -> hyper::Result<Response<Full<Bytes>>> {
    assert!(
        request.uri().host().is_none() && !request.headers().contains_key("proxy-connection"),
        "{request:?}"
    );
    if request.method() == "POST" {
        return Ok(Response::new(
            request.into_body().collect().await?.to_bytes().into(),
        ));
    }
    let path = root.join(request.uri().path().trim_start_matches('/'));
    let (path, kind) = if path.is_dir() {
        (path.join("index.html"), "text/html")
    } else {
        (path, "text/plain")
    };
    let (status, body) = std::fs::read(path).map_or((StatusCode::NOT_FOUND, vec![]), |body| {
        (StatusCode::OK, body)
    });
    Ok(Response::builder()
        .status(status)
        .header(CONTENT_TYPE, kind)
        .body(body.into())
        .unwrap())
}
