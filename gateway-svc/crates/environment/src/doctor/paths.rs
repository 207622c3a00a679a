//! Whether a profile's `path` and `mounts` are of any use inside its box.
//!
//! That can be seen only from inside: the box may be another account, and a link may lead to a
//! place that it was not given.

use gateway_config::profile::Profile;
use gateway_provider::shell;
use gateway_text::one_line;

use super::DoctorOutcome;

/// How many faults are named. The box chooses the words, so each is cut short too.
const MAX_FAULTS: usize = 8;
const MAX_PATH_CHARS: usize = 200;

/// `look KEY PATH` prints each fault as three fields, which end in NUL: its kind, the path, and for
/// a link where that leads.
const LOOK: &str = r#"
look() {
    if [ ! -e "$2" ]; then
        printf '%s\0%s\0\0' "missing-$1" "$2"
    elif [ ! -r "$2" ] || { [ -d "$2" ] && [ ! -x "$2" ]; }; then
        printf '%s\0%s\0\0' unreadable "$2"
    else
        for file in "$2"/* "$2"/bin/*; do
            if [ -L "$file" ] && [ ! -e "$file" ]; then
                printf '%s\0%s\0%s\0' dangling "$file" "$(readlink "$file")"
            fi
        done
    fi
}
"#;

/// The script that looks at each entry. `None` if the profile has none.
pub(super) fn script(profile: &Profile, home_on_box: &str) -> Option<String> {
    let mounts = profile
        .settings
        .get("mounts")
        .and_then(|mounts| mounts.as_array());
    let mounts = mounts
        .into_iter()
        .flatten()
        .filter_map(|mount| mount.as_str());
    let mut entries: Vec<_> = mounts.map(|mount| ("mount", mount)).collect();
    entries.extend(profile.path.iter().map(|folder| ("path", folder.as_str())));

    let mut calls = String::new();
    for (key, entry) in entries {
        let path = match entry.strip_prefix("~/") {
            Some(rest) => format!("{home_on_box}/{rest}"),
            None => entry.to_owned(),
        };
        // A relative folder is in the workspace, which this box does not have.
        if path.starts_with('/') {
            calls += &format!("look {key} {}\n", shell::quote(path.trim_end_matches('/')));
        }
    }
    if calls.is_empty() {
        return None;
    }
    Some(format!("{LOOK}{calls}"))
}

/// Each fault that the script printed, with its fix.
pub(super) fn faults(profile: &Profile, printed: &str) -> Vec<(DoctorOutcome, String)> {
    let fields: Vec<_> = printed.split('\0').collect();
    let mut faults = Vec::new();
    for [kind, path, target] in fields.as_chunks().0 {
        let fault = describe(profile, kind, path, target);
        if !faults.contains(&fault) && faults.len() < MAX_FAULTS {
            faults.push(fault);
        }
    }
    faults
}

fn describe(profile: &Profile, kind: &str, path: &str, target: &str) -> (DoctorOutcome, String) {
    let path = one_line(path, MAX_PATH_CHARS);
    let target = one_line(target, MAX_PATH_CHARS);
    let bring_in = if profile.provider == "sandbox" {
        "add its folder to the profile's `settings.mounts`"
    } else {
        "install it on the box"
    };
    let detail = match kind {
        "missing-path" if profile.setup.is_some() => {
            let detail = format!("{path} is in `path`, and is there only if the set-up makes it");
            return (DoctorOutcome::Warning, detail);
        }
        "missing-path" => {
            format!("{path} is in `path`, but not in the box; {bring_in}, or take it out")
        }
        "dangling" => format!("the link {path} leads to {target}, which the box lacks; {bring_in}"),
        _ => format!("the box's account cannot read {path}; make it readable (chmod -R a+rX)"),
    };
    (DoctorOutcome::Failed, detail)
}
