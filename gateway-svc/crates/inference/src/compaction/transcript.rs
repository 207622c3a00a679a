//! A conversation as plain text that fits a budget.

use std::{borrow::Cow, sync::Arc};

use gateway_domain::entry::{Assistant, Entry, EntryBody};
use gateway_model_api::framing::{
    FramingMark, NOTE_TAGS, TRANSCRIPT_MARKS, USER_QUOTE_MARK, escape,
};
use gateway_text::shorten;

/// What no text but the user's may hold, since a note can quote a child or a box, and a model can
/// repeat either.
pub const EVERY_MARK: &[&[FramingMark]] = &[NOTE_TAGS, TRANSCRIPT_MARKS, USER_QUOTE_MARK];

/// An entry cut to fewer bytes than this says too little, so old ones are left out instead.
const MIN_EXCERPT_BYTES: usize = 200;
/// Room for the brackets around a heading, and for the mark where an excerpt was cut.
const EXCERPT_OVERHEAD_BYTES: usize = 32;
/// Some servers pack a long signature into a call's id.
const MAX_CALL_ID_BYTES: usize = 64;

/// One entry of a transcript, before it is cut.
struct EntryExcerpt<'a> {
    heading: String,
    text: Cow<'a, str>,
    /// The marks that its author may not write.
    forbidden: &'static [&'static [FramingMark]],
    /// Whether it is the user's words or an earlier summary. Those are the last to be cut.
    is_essential: bool,
}

/// How a group of excerpts is made to fit: the longest are cut alike, and the oldest are left out
/// only if that is not enough.
struct CutPlan {
    /// How many of the oldest excerpts to leave out.
    left_out: usize,
    /// The length to which each of the others is cut.
    max_text_bytes: usize,
    total_bytes: usize,
}

/// The entries, each under a heading, in at most about `budget` bytes.
pub fn transcript(entries: &[Arc<Entry>], budget: usize) -> String {
    let excerpts: Vec<_> = entries
        .iter()
        .filter_map(|entry| EntryExcerpt::new(&entry.body, budget))
        .collect();

    // The essential excerpts may take all that the others do not need, and always half.
    let (essential, others): (Vec<_>, Vec<_>) =
        excerpts.iter().partition(|excerpt| excerpt.is_essential);
    let kept_for_others = total_bytes(&others, usize::MAX).min(budget / 2);
    let mut essential_plan = CutPlan::new(&essential, budget - kept_for_others);
    let mut others_plan = CutPlan::new(&others, budget.saturating_sub(essential_plan.total_bytes));

    let mut transcript = String::new();
    let mut is_in_gap = false;
    for excerpt in &excerpts {
        let plan = if excerpt.is_essential {
            &mut essential_plan
        } else {
            &mut others_plan
        };

        if plan.left_out > 0 {
            plan.left_out -= 1;
            if !is_in_gap {
                transcript += "\n[entries left out]\n";
            }
            is_in_gap = true;
        } else {
            transcript += &excerpt.render(plan.max_text_bytes);
            is_in_gap = false;
        }
    }
    transcript
}

impl<'a> EntryExcerpt<'a> {
    /// `None` for an entry that a model never sees.
    fn new(body: &'a EntryBody, budget: usize) -> Option<Self> {
        let excerpt = match body {
            EntryBody::User { text, .. } => Self::essential("user", text, &[]),
            // The note and the quotation in a summary were framed by the Gateway, and may stay.
            EntryBody::Summary { text } => {
                Self::essential("earlier summary", text, &[TRANSCRIPT_MARKS])
            }
            EntryBody::ModelNote { text } => Self::untrusted("note".into(), text.into()),
            EntryBody::Assistant(reply) => {
                Self::untrusted("assistant".into(), text_with_calls(reply, budget))
            }
            EntryBody::ToolResult(result) => {
                let call_id = shorten(&result.call_id, MAX_CALL_ID_BYTES);
                let heading = format!("result of {call_id}, {}", result.outcome.word());
                Self::untrusted(heading, Cow::from(&result.text))
            }
            EntryBody::UserNotice { .. } | EntryBody::Tools(_) => return None,
        };
        Some(excerpt)
    }

    fn essential(
        heading: &str,
        text: &'a str,
        forbidden: &'static [&'static [FramingMark]],
    ) -> Self {
        Self {
            heading: heading.into(),
            text: text.into(),
            forbidden,
            is_essential: true,
        }
    }

    fn untrusted(heading: String, text: Cow<'a, str>) -> Self {
        Self {
            heading,
            text,
            forbidden: EVERY_MARK,
            is_essential: false,
        }
    }

    fn bytes_when_cut_to(&self, max_text_bytes: usize) -> usize {
        self.heading.len() + self.text.len().min(max_text_bytes) + EXCERPT_OVERHEAD_BYTES
    }

    fn render(&self, max_text_bytes: usize) -> String {
        let text = shorten(&self.text, max_text_bytes);
        format!("\n[{}]\n{}\n", self.heading, escape(&text, self.forbidden))
    }
}

fn text_with_calls(reply: &Assistant, budget: usize) -> Cow<'_, str> {
    let mut text = Cow::from(&reply.text);
    for call in &reply.calls {
        let id = shorten(&call.id, MAX_CALL_ID_BYTES);
        let arguments = shorten(&call.arguments, budget);
        let line = format!("\ncall {id}: {} {arguments}", call.name);
        text.to_mut().push_str(&line);
    }
    text
}

impl CutPlan {
    fn new(excerpts: &[&EntryExcerpt], budget: usize) -> Self {
        // Keep as many of the newest as fit when each is cut as short as it may be.
        let mut left_out = excerpts.len();
        let mut least_bytes = 0;
        for excerpt in excerpts.iter().rev() {
            least_bytes += excerpt.bytes_when_cut_to(MIN_EXCERPT_BYTES);
            if least_bytes > budget {
                break;
            }
            left_out -= 1;
        }
        let kept = &excerpts[left_out..];

        // Then bisect for the longest cut at which they still fit.
        let mut fits = MIN_EXCERPT_BYTES;
        let mut too_long = budget.max(MIN_EXCERPT_BYTES) + 1;
        while too_long - fits > 1 {
            let middle = fits.midpoint(too_long);
            if total_bytes(kept, middle) <= budget {
                fits = middle;
            } else {
                too_long = middle;
            }
        }

        Self {
            left_out,
            max_text_bytes: fits,
            total_bytes: total_bytes(kept, fits),
        }
    }
}

fn total_bytes(excerpts: &[&EntryExcerpt], max_text_bytes: usize) -> usize {
    excerpts
        .iter()
        .map(|excerpt| excerpt.bytes_when_cut_to(max_text_bytes))
        .sum()
}
