//! Hiding the values of secrets in what tools answer and commands print.

use std::{cmp::Reverse, fmt, sync::Arc};

use memchr::memmem;

/// The secrets that a loop's commands get as environment variables. Clones share them.
#[derive(Clone, Default)]
pub struct Secrets(Arc<[NamedSecret]>);

struct NamedSecret {
    name: String,
    /// Never empty.
    value: String,
}

/// Masks output that arrives in parts, where a value may lie across two of them.
pub struct StreamMask {
    secrets: Secrets,
    /// The end of the output so far, if it could be the start of a value.
    held_back: Vec<u8>,
}

impl Secrets {
    /// Takes each secret's name and value.
    pub fn new(secrets: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut secrets: Vec<_> = secrets
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| NamedSecret { name, value })
            .collect();
        // Of two values that start at one place, the longer is masked.
        secrets.sort_by_key(|secret| Reverse(secret.value.len()));
        Self(secrets.into())
    }

    /// Each name with its value.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|secret| (&*secret.name, &*secret.value))
    }

    /// Puts `[secret NAME]` in place of each value.
    pub fn mask(&self, text: &mut String) {
        for secret in self.0.iter() {
            if text.contains(&secret.value) {
                *text = text.replace(&secret.value, &secret.placeholder());
            }
        }
    }

    /// The secret that starts first in `bytes`, with its position.
    fn first_in(&self, bytes: &[u8]) -> Option<(usize, &NamedSecret)> {
        let found = self
            .0
            .iter()
            .filter_map(|secret| Some((memmem::find(bytes, secret.value.as_bytes())?, secret)));
        found.min_by_key(|(position, _)| *position)
    }

    /// Where the longest end of `bytes` starts that more bytes could turn into a value.
    fn start_of_unfinished(&self, bytes: &[u8]) -> usize {
        let longest = self.0.first().map_or(0, |secret| secret.value.len());
        let is_unfinished = |end: &[u8]| {
            self.0.iter().any(|secret| {
                secret.value.len() > end.len() && secret.value.as_bytes().starts_with(end)
            })
        };
        (bytes.len().saturating_sub(longest)..bytes.len())
            .find(|&start| is_unfinished(&bytes[start..]))
            .unwrap_or(bytes.len())
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_list()
            .entries(self.0.iter().map(|secret| &secret.name))
            .finish()
    }
}

impl NamedSecret {
    fn placeholder(&self) -> String {
        format!("[secret {}]", self.name)
    }
}

impl StreamMask {
    /// Starts at the beginning of the output.
    pub fn new(secrets: Secrets) -> Self {
        Self {
            secrets,
            held_back: Vec::new(),
        }
    }

    /// Replaces the next part of the output by what may be shown of it so far.
    pub fn mask(&mut self, part: &mut Vec<u8>, is_last: bool) {
        if self.secrets.0.is_empty() {
            return;
        }
        let mut output = std::mem::take(&mut self.held_back);
        output.append(part);

        let mut rest = &output[..];
        loop {
            let undecided = if is_last {
                rest.len()
            } else {
                self.secrets.start_of_unfinished(rest)
            };
            let first = self.secrets.first_in(rest);
            let Some((position, secret)) = first.filter(|(position, _)| *position < undecided)
            else {
                part.extend(&rest[..undecided]);
                self.held_back = rest[undecided..].to_vec();
                return;
            };
            part.extend(&rest[..position]);
            part.extend(secret.placeholder().bytes());
            rest = &rest[position + secret.value.len()..];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_masked_alike_wherever_it_is_cut() {
        let secrets = Secrets::new([
            ("SHORT".into(), "abab".into()),
            ("LONG".into(), "ababcc".into()),
        ]);
        let output = "a abab ababcc aabab\nababc aba";
        let expected = "a [secret SHORT] [secret LONG] a[secret SHORT]\n[secret SHORT]c aba";

        let mut whole = output.to_owned();
        secrets.mask(&mut whole);
        assert_eq!(whole, expected);

        for size in 1..=output.len() {
            let mut mask = StreamMask::new(secrets.clone());
            let mut shown = Vec::new();
            for part in output.as_bytes().chunks(size).chain([&b""[..]]) {
                let is_last = part.is_empty();
                let mut part = part.to_vec();
                mask.mask(&mut part, is_last);
                shown.extend(part);
            }
            assert_eq!(
                String::from_utf8(shown).unwrap(),
                expected,
                "in parts of {size}"
            );
        }
    }
}
