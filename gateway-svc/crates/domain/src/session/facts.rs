//! What the model is told of the place where it works: all of it at the start, and then only what
//! has changed.
//!
//! The facts wait in the session's state until the next model call, and then become a model note.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use gateway_text::one_line;
use strum::{EnumString, IntoStaticStr, VariantArray};

use super::Draft;
use crate::{Millis, entry::EntryBody};

/// How every note of facts begins.
const HEADING: &str = "Facts about where you work";
/// A fact is cut to this length. With one fact for each topic, that bounds the note.
const MAX_FACT_CHARS: usize = 1000;
/// The last second of the year 9999, past which a date has no form.
const LAST_SECOND: u64 = 253_402_300_799;

/// What a fact is about, in the order of the note. The names are stored.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum FactTopic {
    /// Today's date. The session keeps this one itself.
    Date,
    /// The kind of machine, and its operating system.
    System,
    /// Where commands start.
    Directory,
    /// The session's branch.
    Branch,
    /// The files that held the user's uncommitted work when the session began.
    UsersFiles,
    /// The compilers, interpreters and build tools at hand.
    Toolchains,
    /// The files that the box has borrowed from the user's machine.
    Lent,
    /// What the set-up command did.
    SetUp,
    /// The hosts that commands can reach.
    Network,
    /// The names of the secrets that commands get.
    Secrets,
    /// How much memory, disk and the like commands may use.
    Limits,
    /// What differs from an ordinary Linux.
    Differences,
}

/// At most one line of text for each topic.
pub type FactSheet = BTreeMap<FactTopic, String>;

/// The facts that the model knows, and those that it has yet to be told.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    /// What the model's context holds. It is shared, since every change copies the state.
    pub told: Arc<FactSheet>,
    /// What differs from `told`. An empty text stands for a fact that no longer holds.
    pub untold: FactSheet,
}

/// Whether a model note is one of facts, which people seldom need to see.
pub fn is_note_of_facts(text: &str) -> bool {
    text.starts_with(HEADING)
}

impl FactTopic {
    /// Whether the topic is about the machine, so that a move replaces its fact.
    fn is_about_machine(self) -> bool {
        !matches!(self, Self::Date | Self::Branch | Self::UsersFiles)
    }

    fn label(self) -> &'static str {
        match self {
            Self::Date => "Date",
            Self::System => "System",
            Self::Directory => "Directory",
            Self::Branch => "Branch",
            Self::UsersFiles => "The user's uncommitted files",
            Self::Toolchains => "Toolchains",
            Self::Lent => "Lent",
            Self::SetUp => "Set-up",
            Self::Network => "Network",
            Self::Secrets => "Secrets",
            Self::Limits => "Limits",
            Self::Differences => "Unlike an ordinary Linux",
        }
    }
}

impl Facts {
    /// Whether a fact on this topic holds now.
    pub fn has(&self, topic: FactTopic) -> bool {
        let fact = self.untold.get(&topic).or(self.told.get(&topic));
        fact.is_some_and(|text| !text.is_empty())
    }

    /// An empty text withdraws the fact.
    fn set(&mut self, topic: FactTopic, text: &str) {
        // On one line, no file name can pass for a fact of its own.
        let text = one_line(text, MAX_FACT_CHARS);
        let told = self.told.get(&topic).map_or("", String::as_str);
        if text == told {
            self.untold.remove(&topic);
        } else {
            self.untold.insert(topic, text);
        }
    }

    /// The note with what is untold, if anything is. From then on it counts as told.
    fn take_note(&mut self) -> Option<String> {
        if self.untold.is_empty() {
            return None;
        }
        let mut note = if self.told.is_empty() {
            format!("{HEADING}:")
        } else {
            format!("{HEADING} that have changed:")
        };

        let told = Arc::make_mut(&mut self.told);
        for (topic, text) in std::mem::take(&mut self.untold) {
            let label = topic.label();
            if text.is_empty() {
                note += &format!("\n- {label}: none any more.");
                told.remove(&topic);
            } else {
                note += &format!("\n- {label}: {text}");
                told.insert(topic, text);
            }
        }
        Some(note)
    }

    /// Makes every fact untold again, since a summary has replaced the notes that held them.
    pub(super) fn forget(&mut self) {
        let mut all = Arc::unwrap_or_clone(std::mem::take(&mut self.told));
        all.append(&mut self.untold);
        all.retain(|_, text| !text.is_empty());
        self.untold = all;
    }

    /// Goes back to a context that holds `told`. Whatever has changed since is untold.
    pub(super) fn rewind_to(&mut self, told: Arc<FactSheet>) {
        self.forget();
        let current = std::mem::take(&mut self.untold);
        self.told = told;
        for &topic in FactTopic::VARIANTS {
            self.set(topic, current.get(&topic).map_or("", String::as_str));
        }
    }
}

impl Draft {
    /// Records the facts of the machine that the session now works on. An earlier fact about a
    /// machine is withdrawn if `sheet` has none on its topic.
    pub fn learn_facts(&mut self, sheet: &FactSheet) {
        for &topic in FactTopic::VARIANTS {
            match sheet.get(&topic) {
                Some(text) => self.state.facts.set(topic, text),
                None if topic.is_about_machine() => self.state.facts.set(topic, ""),
                None => {}
            }
        }
    }

    /// Appends the note of facts, if any are untold. No tool call may be open.
    pub(super) fn tell_facts(&mut self) {
        let facts = &mut self.state.facts;
        // A session that an earlier release put on its box has no facts until it moves.
        if facts.has(FactTopic::System) {
            facts.set(FactTopic::Date, &date_of(self.now));
        }
        if let Some(text) = facts.take_note() {
            self.append(EntryBody::ModelNote { text });
        }
    }
}

fn date_of(time: Millis) -> String {
    let seconds = u64::try_from(time / 1000).unwrap_or(0).min(LAST_SECOND);
    let instant = UNIX_EPOCH + Duration::from_secs(seconds);
    let timestamp = humantime::format_rfc3339_seconds(instant).to_string();
    let (date, _time_of_day) = timestamp.split_once('T').unwrap_or_default();
    format!("{date} (UTC).")
}

#[cfg(test)]
mod tests {
    use outrigger_protocol::ids::{RunId, SessionId};

    use super::*;
    use crate::session::{SessionLimits, SessionState};

    const DAY: Millis = 86_400_000;

    fn draft() -> Draft {
        let state = SessionState::new("model".into(), None, 0);
        let limits = SessionLimits {
            max_steps: 1,
            turn_retries: 1,
            max_inbox: 1,
        };
        Draft::new(SessionId::random(), state, limits, 0, RunId::random())
    }

    fn learn(draft: &mut Draft, facts: &[(FactTopic, &str)]) {
        let facts = facts.iter().map(|&(topic, text)| (topic, text.into()));
        draft.learn_facts(&facts.collect());
    }

    fn next_note(draft: &mut Draft) -> Option<String> {
        draft.tell_facts();
        match &draft.entries.pop()?.body {
            EntryBody::ModelNote { text } => Some(text.clone()),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn only_what_has_changed_is_told_again() {
        use FactTopic::{Branch, Lent, System};
        let mut draft = draft();
        assert_eq!(next_note(&mut draft), None);

        learn(&mut draft, &[(System, "a."), (Branch, "b."), (Lent, "c.")]);
        assert_eq!(
            next_note(&mut draft).unwrap(),
            "Facts about where you work:\n- Date: 1970-01-01 (UTC).\n- System: a.\n\
             - Branch: b.\n- Lent: c."
        );

        learn(&mut draft, &[(System, "elsewhere.")]);
        learn(&mut draft, &[(System, "a."), (Lent, "c.")]);
        draft.now = DAY - 1;
        assert_eq!(next_note(&mut draft), None);

        learn(&mut draft, &[(System, "a.")]);
        draft.now = DAY;
        assert_eq!(
            next_note(&mut draft).unwrap(),
            "Facts about where you work that have changed:\n- Date: 1970-01-02 (UTC).\n\
             - Lent: none any more."
        );
    }

    /// A reader who starts afresh at each summary must end with exactly the facts that hold.
    #[test]
    fn the_notes_since_a_summary_add_up_to_the_facts_that_hold() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut draft = draft();
            let mut known = BTreeMap::new();
            for _ in 0..20 {
                let mut facts = vec![(FactTopic::System, ["a", "b"][random.usize(..2)])];
                if random.bool() {
                    facts.push((FactTopic::Lent, ["c", "d"][random.usize(..2)]));
                }
                learn(&mut draft, &facts);
                if random.u8(..4) == 0 {
                    draft.state.facts.forget();
                    known.clear();
                }
                if random.bool() {
                    continue;
                }

                for line in next_note(&mut draft).unwrap_or_default().lines().skip(1) {
                    let (label, text) = line[2..].split_once(": ").unwrap();
                    let before = match text {
                        "none any more." => Some(known.remove(label).unwrap()),
                        _ => known.insert(label.to_owned(), text.to_owned()),
                    };
                    assert_ne!(before.as_deref(), Some(text), "seed {seed}");
                }
                assert_eq!(known.len(), facts.len() + 1, "seed {seed}");
                for (topic, text) in facts {
                    assert_eq!(known[topic.label()], text, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn a_fact_is_one_bounded_line_at_any_time() {
        let mut draft = draft();
        draft.now = Millis::MAX;
        let text = format!("a\n- Network: open\r\u{2028}{}", "x".repeat(100_000));
        learn(&mut draft, &[(FactTopic::System, &text)]);

        let note = next_note(&mut draft).unwrap();
        assert!(is_note_of_facts(&note) && note.contains("9999-12-31"));
        assert_eq!(note.split(['\n', '\r', '\u{2028}']).count(), 3);
        assert!(note.len() < MAX_FACT_CHARS + 100);
    }
}
