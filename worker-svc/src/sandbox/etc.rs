//! A box's `/etc`: the public files of the host's, and those that are made for the box.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{account::Owner, loan::DEFAULT_HOME};

/// The folder of the box's own files, in the sandbox's folder.
pub const OWN_FOLDER: &str = "etc";
/// Inside the box.
pub const SSHD_CONFIG_PATH: &str = "/etc/outrigger/sshd_config";
/// Relative to the sandbox's folder. It is written last, so a box that has it is complete.
pub const HOST_KEY_PATH: &str = "etc/outrigger/host_key";

/// What the programs under `/usr` need from `/etc`. None of it is private. A trailing `*` stands
/// for a version.
const PUBLIC: &[&str] = &[
    "ImageMagick-*",
    "R",
    "alternatives",
    "ca-certificates",
    "chromium.d/README",
    "chromium.d/dev-shm",
    "crypto-policies",
    "debian_version",
    "fonts",
    "java*",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "localtime",
    "lsb-release",
    "manpath.config",
    "maven/logging",
    "maven/m2.conf",
    "mime.types",
    "mono",
    "os-release",
    "papersize",
    "php",
    "pki/ca-trust",
    "pki/java",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "postgresql-common/createcluster.conf",
    "protocols",
    "python3*",
    "services",
    "shells",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "texmf",
    "timezone",
    "xml",
];

/// The keys of a box's sshd.
pub struct SshKeys<'a> {
    /// The server's private key.
    pub host: &'a str,
    /// The Gateway's public key.
    pub client: &'a str,
}

/// Writes the box's own files, which ends the making of a box.
pub fn create(dir: &Path, owner: Owner, home: &Path, keys: &SshKeys<'_>) -> io::Result<()> {
    let etc = dir.join(OWN_FOLDER);
    fs::create_dir_all(etc.join("outrigger"))?;

    let id = owner.id_inside();
    let home = home_for_passwd(home);
    let machine_id = blake3::hash(dir.as_os_str().as_encoded_bytes()).to_hex();
    // The system's files belong to an id that is not mapped in the box, which shows as nobody's.
    let passwd = format!(
        "box:*:{id}:{id}:box:{home}:/bin/sh\nroot:*:0:0:root:/root:/bin/sh\n\
         nobody:*:65534:65534:nobody:/nonexistent:/bin/false\n"
    );
    let group = format!("box:x:{id}:\nroot:x:0:\nnogroup:x:65534:\n");
    let files: [(&str, &str); _] = [
        ("passwd", &passwd),
        ("group", &group),
        ("hostname", "box\n"),
        ("hosts", "127.0.0.1 localhost box\n::1 localhost\n"),
        ("machine-id", &format!("{}\n", &machine_id[..32])),
        ("nsswitch.conf", include_str!("nsswitch.conf")),
        // The worker answers there.
        ("resolv.conf", "nameserver 127.53.0.1\n"),
        ("outrigger/sshd_config", include_str!("sshd_config")),
        ("outrigger/authorized_keys", &format!("{}\n", keys.client)),
    ];
    for (name, text) in files {
        fs::write(etc.join(name), text)?;
    }

    let unfinished = dir.join("host_key");
    fs::write(&unfinished, keys.host)?;
    fs::set_permissions(&unfinished, Permissions::from_mode(0o600))?;
    owner.give(&unfinished)?;
    fs::rename(unfinished, dir.join(HOST_KEY_PATH))
}

/// The account's home as `passwd` can hold it. If that is not the home itself, it is a link to it.
pub fn home_for_passwd(home: &Path) -> &str {
    match home.to_str() {
        Some(text) if !text.contains([':', '\n']) => text,
        Some(_) | None => DEFAULT_HOME,
    }
}

/// The id that the box's account has inside it.
pub fn account_id(dir: &Path) -> Option<u32> {
    let passwd = fs::read_to_string(dir.join(OWN_FOLDER).join("passwd")).ok()?;
    passwd.split(':').nth(2)?.parse().ok()
}

/// The paths of [`PUBLIC`], with each `*` expanded. They need not exist.
pub fn public_paths() -> io::Result<Vec<PathBuf>> {
    let etc = Path::new("/etc");
    let mut paths = Vec::new();
    let mut prefixes = Vec::new();
    for name in PUBLIC {
        match name.strip_suffix('*') {
            Some(prefix) => prefixes.push(prefix),
            None => paths.push(etc.join(name)),
        }
    }

    for entry in fs::read_dir(etc)? {
        let name = entry?.file_name();
        if prefixes
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            paths.push(etc.join(name));
        }
    }
    Ok(paths)
}
