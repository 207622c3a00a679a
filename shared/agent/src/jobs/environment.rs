//! The environment variables that a command gets. Nothing is inherited unless it is named here.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
};

use crate::workplace::Workplace;

/// The variables that say who and where the user is, and where toolchains are. None holds a secret.
const INHERITED: &str = "\
    HOME USER LOGNAME SHELL TZ TMPDIR XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME \
    SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS \
    NIX_SSL_CERT_FILE \
    CC CXX CFLAGS CXXFLAGS LDFLAGS CPATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH \
    CMAKE_PREFIX_PATH CUDA_HOME \
    CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN GOROOT GOPATH GOBIN GOCACHE GOMODCACHE \
    JAVA_HOME MAVEN_HOME GRADLE_USER_HOME ANDROID_HOME SDKMAN_DIR DOTNET_ROOT \
    VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYTHONPATH \
    NVM_DIR NODE_PATH PNPM_HOME VOLTA_HOME BUN_INSTALL DENO_DIR \
    GEM_HOME GEM_PATH RBENV_ROOT ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR NIX_PATH NIX_PROFILES";

/// These are inherited, in upper or lower case, only if they hold no user name or password.
const PROXIES: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];

/// These keep programs from waiting for a person, and make their output the same on every machine.
const FIXED: [(&str, &str); 9] = [
    ("LANG", "C.UTF-8"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("PYTHONUNBUFFERED", "1"),
];

/// The `PATH` of commands when this process has none.
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The whole environment of a command, given this process's own variables.
pub fn for_commands(
    workplace: &Workplace,
    own_variables: impl Iterator<Item = (OsString, OsString)>,
) -> BTreeMap<String, OsString> {
    let mut variables = BTreeMap::new();
    let mut inherited_path = OsString::from(DEFAULT_PATH);
    for (name, value) in own_variables {
        let Ok(name) = name.into_string() else {
            continue;
        };
        if name == "PATH" && !value.is_empty() {
            inherited_path = value;
        } else if may_inherit(&name, &value) {
            variables.insert(name, value);
        }
    }

    let mut path = OsString::new();
    for entry in &workplace.path_entries {
        path.push(entry);
        path.push(":");
    }
    path.push(inherited_path);
    variables.insert("PATH".into(), path);

    for (name, value) in FIXED {
        variables.insert(name.into(), value.into());
    }
    for (name, value) in &workplace.variables {
        variables.insert(name.clone(), value.into());
    }
    for (name, value) in workplace.secrets.variables() {
        variables.insert(name.into(), value.into());
    }
    variables
}

fn may_inherit(name: &str, value: &OsStr) -> bool {
    if PROXIES.contains(&name.to_lowercase().as_str()) {
        let has_credentials = value.as_encoded_bytes().contains(&b'@');
        return !has_credentials;
    }
    INHERITED.split(' ').any(|allowed| allowed == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workplace::MachineKind;

    #[test]
    fn toolchains_are_inherited_and_secrets_are_not() {
        let workplace = Workplace {
            secrets: Default::default(),
            root: "/project".into(),
            working_directory: "".into(),
            state_dir: "/state".into(),
            path_entries: vec!["/opt/a".into(), "/opt/b".into()],
            variables: vec![("http_proxy".into(), "http://127.0.0.1:1".into())],
            site: MachineKind::Gateway,
        };
        let inherited = [
            ("PATH", "/bin"),
            ("CARGO_HOME", "/cargo"),
            ("CARGO_REGISTRY_TOKEN", "secret"),
            ("LAB_KEY", "secret"),
            ("SSH_AUTH_SOCK", "/agent"),
            ("HTTPS_PROXY", "http://me:secret@proxy.example.com"),
            ("NO_PROXY", "example.com"),
            ("http_proxy", "http://proxy.example.com"),
        ];
        let mut given = for_commands(
            &workplace,
            inherited
                .into_iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        given.retain(|name, _| FIXED.iter().all(|(fixed, _)| fixed != name));
        let given: Vec<_> = given
            .iter()
            .map(|(name, value)| format!("{name}={}", value.display()))
            .collect();
        let expected = [
            "CARGO_HOME=/cargo",
            "NO_PROXY=example.com",
            "PATH=/opt/a:/opt/b:/bin",
            "http_proxy=http://127.0.0.1:1",
        ];
        assert_eq!(given, expected);
    }
}
