//! Writes a loan in the form that `worker-svc sandbox up` reads: `name=value` fields, each ended by a
//! NUL.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use gateway_domain::environment::{LentKind, Loan};

pub fn encode(loan: &Loan) -> Vec<u8> {
    let mut fields = Fields::default();
    fields.add("workspace", &loan.workspace);
    if loan.home.is_absolute() {
        fields.add("home", &loan.home);
    }
    for path in loan.toolchains.iter().flat_map(|it| &it.paths) {
        fields.add("toolchain", path);
    }
    for link in &loan.links {
        fields.add("link", &link.path);
        fields.add("target", &link.target);
    }
    for files in &loan.copies {
        fields.add("root", &files.root);
        if matches!(files.kind, LentKind::Build | LentKind::Generated) {
            fields.add("screened", "");
        }
        for entry in &files.entries {
            fields.add("entry", entry);
        }
        for path in &files.left_out {
            fields.add("left-out", path);
        }
    }
    for file in &loan.files {
        fields.add("file", &file.path);
        fields.add("text", &file.text);
    }
    fields.add("end", "");
    fields.0
}

#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    /// A NUL in the value is dropped. Text from a project's files could otherwise add a field.
    fn add(&mut self, name: &str, value: impl AsRef<OsStr>) {
        let value = value.as_ref().as_bytes().iter();
        self.0.extend(name.bytes().chain([b'=']));
        self.0.extend(value.filter(|&&byte| byte != 0));
        self.0.push(0);
    }
}

#[cfg(test)]
mod tests {
    use gateway_domain::environment::MadeFile;

    use super::*;

    #[test]
    fn the_text_of_a_made_file_cannot_lend_more() {
        let loan = Loan {
            workspace: "/app".into(),
            files: vec![MadeFile {
                path: "/rc".into(),
                text: "a\0toolchain=/private".into(),
            }],
            ..Loan::default()
        };
        let expected = b"workspace=/app\0file=/rc\0text=atoolchain=/private\0end=\0";
        assert_eq!(encode(&loan), expected);
    }
}
