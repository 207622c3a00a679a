//! What the Gateway asks to be run. It comes on stdin, so that no process list shows a secret.
//!
//! Each field ends with a NUL: any number of `variable=NAME=VALUE` and `secret=NAME=VALUE`, and last
//! `command=TEXT`. So half of a request is never taken for a whole one.

use anyhow::{Context, bail};

/// A shell command, with its additions to the environment.
pub struct Request {
    pub command: String,
    /// Names and values, those of the secrets included. A later one replaces an earlier one.
    pub variables: Vec<(String, String)>,
    /// Those of them whose values must appear neither in the output nor in a file.
    pub secrets: Vec<(String, String)>,
}

impl Request {
    pub fn parse(input: &str) -> anyhow::Result<Self> {
        let mut variables = Vec::new();
        let mut secrets = Vec::new();
        let fields = input.split_inclusive('\0');
        for field in fields.filter_map(|field| field.strip_suffix('\0')) {
            let (kind, text) = field.split_once('=').context("a field has no kind")?;
            if kind == "command" {
                return Ok(Self {
                    command: text.into(),
                    variables,
                    secrets,
                });
            }

            let (name, value) = text.split_once('=').context("a variable has no value")?;
            variables.push((name.into(), value.into()));
            if kind == "secret" {
                secrets.push((name.into(), value.into()));
            }
        }
        bail!("the request was cut short")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_is_cut_anywhere_is_refused() {
        let input = "variable=A=b=c\0secret=TOKEN=long enough\0command=x=1 make\0";
        let request = Request::parse(input).unwrap();
        assert_eq!(request.command, "x=1 make");
        assert_eq!(request.variables[0], ("A".into(), "b=c".into()));
        assert_eq!(request.variables.len(), 2);
        assert_eq!(request.secrets.len(), 1);

        for length in 0..input.len() {
            assert!(Request::parse(&input[..length]).is_err(), "{length}");
        }
    }
}
