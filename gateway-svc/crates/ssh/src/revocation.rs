//! The files that `RevokedHostKeys` names: plain lists of keys, or OpenSSH's key revocation lists
//! (KRLs).
//!
//! As with `ssh`, a file that cannot be read refuses every host.

use std::{
    io,
    path::{Path, PathBuf},
    process::Stdio,
};

use russh::keys::{
    Certificate, HashAlg, PublicKey, PublicKeyOrCertificate, ssh_key::public::KeyData,
};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::error::Error;

const KRL_MAGIC: &[u8] = b"SSHKRL\n\0";
/// How `ssh-keygen -Q` exits when a key is revoked. It exits with 255 when it cannot tell.
const REVOKED_STATUS: i32 = 1;

/// Refuses a key or certificate that the file revokes, or whose authority it revokes.
pub async fn check(
    file: &Path,
    server: &str,
    offered: &PublicKeyOrCertificate,
) -> Result<(), Error> {
    let server = server.to_owned();
    let path = PathBuf::from(file);
    match is_revoked(file, offered).await {
        Ok(false) => Ok(()),
        Ok(true) => {
            let offered = host_key_of(offered)
                .fingerprint(HashAlg::Sha256)
                .to_string();
            Err(Error::RevokedHostKey {
                server,
                offered,
                path,
            })
        }
        Err(source) => Err(Error::BadRevocations {
            server,
            path,
            source,
        }),
    }
}

async fn is_revoked(file: &Path, offered: &PublicKeyOrCertificate) -> io::Result<bool> {
    let content = tokio::fs::read(file).await?;
    if content.starts_with(KRL_MAGIC) {
        return is_in_krl(file, offered).await;
    }

    let revoked = parse_list(&String::from_utf8_lossy(&content))?;
    let authority_is_revoked = match offered {
        PublicKeyOrCertificate::Certificate(certificate) => {
            revoked.contains(certificate.signature_key())
        }
        PublicKeyOrCertificate::PublicKey { .. } => false,
    };
    Ok(authority_is_revoked || revoked.contains(host_key_of(offered)))
}

/// The key that a server offers, whether bare or inside a certificate.
pub fn host_key_of(offered: &PublicKeyOrCertificate) -> &KeyData {
    match offered {
        PublicKeyOrCertificate::PublicKey { key, .. } => key.key_data(),
        PublicKeyOrCertificate::Certificate(certificate) => certificate.public_key(),
    }
}

/// Parses a plain list of keys. A line that is not a key is an error, since it may be the damaged
/// entry of the very key that is offered.
fn parse_list(list: &str) -> io::Result<Vec<KeyData>> {
    let mut keys = Vec::new();
    for (index, line) in list.lines().map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let key = parse_key(line)
            .ok_or_else(|| io::Error::other(format!("line {} is not a public key", index + 1)))?;
        keys.push(key);
    }
    Ok(keys)
}

/// Parses one line of a list. A certificate stands for the key that it certifies.
fn parse_key(line: &str) -> Option<KeyData> {
    let mut words = line.split_whitespace();
    let algorithm = words.next()?;
    let data = words.next()?;
    let without_comment = format!("{algorithm} {data}");

    if let Ok(certificate) = Certificate::from_openssh(&without_comment) {
        return Some(certificate.public_key().clone());
    }
    let key = PublicKey::from_openssh(&without_comment).ok()?;
    Some(key.key_data().clone())
}

/// Whether a KRL revokes the key. This asks `ssh-keygen`, because a KRL can also revoke by hash,
/// serial number and key id.
async fn is_in_krl(file: &Path, offered: &PublicKeyOrCertificate) -> io::Result<bool> {
    let encoded = match offered {
        PublicKeyOrCertificate::PublicKey { key, .. } => key.to_openssh(),
        PublicKeyOrCertificate::Certificate(certificate) => certificate.to_openssh(),
    };
    let line = encoded.map_err(io::Error::other)? + "\n";

    let mut child = Command::new("ssh-keygen")
        .args(["-Q", "-f"])
        .arg(file)
        .arg("/dev/stdin")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| io::Error::other(format!("cannot run ssh-keygen: {error}")))?;
    if let Some(mut input) = child.stdin.take() {
        // On a damaged list, ssh-keygen exits without reading, and its stderr says why.
        input.write_all(line.as_bytes()).await.ok();
    }

    let output = child.wait_with_output().await?;
    match output.status.code() {
        Some(0) => Ok(false),
        Some(REVOKED_STATUS) => Ok(true),
        _ => {
            let stderr = String::from_utf8_lossy(&output.stderr);
            Err(io::Error::other(gateway_text::one_line(&stderr, 500)))
        }
    }
}
