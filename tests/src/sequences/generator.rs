//! Random sequences that shrink.
//!
//! Steps drawn one by one would seldom line up into a conflict or a divergence. So a sequence is a few short episodes,
//! each of which aims at such a state. Shrinking drops episodes, their optional steps, edits and kills.

use proptest::{
    bool::weighted,
    collection::vec,
    option,
    prelude::{BoxedStrategy, Just, Strategy, any},
    prop_oneof,
    sample::select,
};

use super::{
    files::LINES,
    steps::{Action, Edit, Sequence, Side, Step},
};

/// The files of the user's first commit.
pub const COMMITTED: [&str; 3] = ["a", "b", "d/c"];
/// Few, so that the two sides often meet. `d` is a file where the others need a folder.
const PATHS: [&str; 10] = ["a", "a", "a", "b", "b", "d/c", "new", "new", "notes", "d"];
const UNCOMMITTED: [&str; 3] = ["notes", "new", "d/out"];
/// How often an action that has failpoints gets one.
const KILL_CHANCE: f64 = 0.2;

const COLLECTING: &[&str] = &[
    "workspace.staged",
    "workspace.scan.after",
    "checkpoint.stored.before",
];
const ADOPTING: &[&str] = &[
    "workspace.checkpoint.before",
    "workspace.checkpoint.after",
    "workspace.writing",
    "workspace.files_written",
    "workspace.refs_written",
    "workspace.adopted.after",
    "workspace.accept.after",
];
const EXPORTING: &[&str] = &["workspace.exporting", "workspace.export.before"];
const SENDING: &[&str] = &[
    "workspace.write.before",
    "workspace.write.after",
    "workspace.sent.after",
];
const MOVING: &[&str] = &[
    "move.request.after",
    "move.fence.after",
    "move.reconcile.before",
    "move.activate.before",
];
const EDITING: &[&str] = &[
    "anchor.edit.after",
    "anchor.edited.before",
    "anchor.sent.before",
];
const APPLYING: &[&str] = &[
    "workspace.apply.begin.before",
    "workspace.apply.begin.after",
    "apply.writing",
    "apply.written",
    "workspace.apply.after",
];
const PUBLISHING: &[&str] = &[
    "publish.push.before",
    "publish.push.after",
    "workspace.publish.after",
];
const DELETING: &[&str] = &[
    "workspace.delete.before",
    "workspace.delete.after",
    "session.delete.before",
];

type Episode = Vec<Option<Step>>;
type MaybeStep = BoxedStrategy<Option<Step>>;

pub fn sequence() -> impl Strategy<Value = Sequence> {
    let is_plain = weighted(0.1);
    let parts = (
        is_plain,
        vec(users_edit(), 0..4),
        weighted(0.4),
        turn_edits(),
        vec(episode(), 1..4),
    );
    parts.prop_map(
        |(is_plain, before, starts_on_box, first_turn, episodes)| Sequence {
            git: !is_plain,
            before,
            starts_on_box,
            first_turn,
            steps: episodes.into_iter().flatten().flatten().collect(),
        },
    )
}

fn episode() -> impl Strategy<Value = Episode> {
    prop_oneof![
        4 => wandering(),
        2 => applying(),
        3 => (select(&COMMITTED[..]), 1..=LINES).prop_flat_map(|(path, line)| colliding(path, line)),
        2 => restoring(),
        2 => publishing(),
        1 => setting_work_aside(),
        1 => leaving(),
        2 => diverging(),
    ]
}

fn wandering() -> Vec<MaybeStep> {
    vec![
        maybe(0.95, any_action()),
        maybe(0.7, any_action()),
        maybe(0.5, turn()),
    ]
}

fn applying() -> Vec<MaybeStep> {
    vec![
        maybe(0.7, edit_checkout()),
        maybe(0.95, apply()),
        maybe(0.4, prop_oneof![edit_checkout(), turn(), restore()]),
        maybe(0.6, Just(Action::Undo)),
        maybe(0.5, apply()),
    ]
}

/// The agent and the user edit one file, often at one line.
fn colliding(path: &'static str, line: usize) -> Vec<MaybeStep> {
    let edits = || edit_near(path, line).prop_map(|edit| vec![edit]);
    let settle = Just(Action::EditCheckout(vec![Edit::ChangeLine(
        path.into(),
        line,
    )]));
    vec![
        maybe(0.95, edits().prop_map(Action::Turn)),
        maybe(0.95, edits().prop_map(Action::EditCheckout)),
        maybe(0.95, apply()),
        maybe(
            0.5,
            prop_oneof![3 => edits().prop_map(Action::EditCheckout), 2 => settle, 1 => edits().prop_map(Action::Turn)],
        ),
        maybe(0.7, apply()),
        maybe(0.4, Just(Action::Undo)),
    ]
}

fn restoring() -> Vec<MaybeStep> {
    vec![
        maybe(0.5, ignoring_turn()),
        maybe(0.95, restore()),
        maybe(0.5, restore()),
        maybe(0.4, turn()),
    ]
}

fn publishing() -> Vec<MaybeStep> {
    vec![
        maybe(0.8, committing_turn()),
        maybe(0.95, publish()),
        maybe(0.6, prop_oneof![restore(), committing_turn()]),
        maybe(0.6, publish()),
    ]
}

fn setting_work_aside() -> Vec<MaybeStep> {
    let stash = (edit_near(COMMITTED[0], 1), any::<bool>())
        .prop_map(|(edit, untracked)| vec![edit, Edit::Stash { untracked }]);
    let pop = vec(file_edit(), 0..2)
        .prop_map(|edits| [edits, vec![Edit::CommitTracked, Edit::PopStash]].concat());
    vec![
        maybe(0.95, stash.prop_map(Action::Turn)),
        maybe(0.4, any_action()),
        maybe(0.7, pop.prop_map(Action::Turn)),
    ]
}

fn leaving() -> Vec<MaybeStep> {
    vec![
        maybe(0.5, Just(Action::CheckOutBranch)),
        maybe(0.7, committing_turn()),
        maybe(0.9, prop_oneof![apply(), publish()]),
        maybe(
            0.5,
            prop_oneof![any_action(), edit_anchor(), Just(Action::Undo)],
        ),
        maybe(0.9, Just(Action::Delete)),
    ]
}

fn diverging() -> Vec<MaybeStep> {
    vec![
        maybe(
            0.95,
            Just(Action::MoveToBox {
                unless_on_one: true,
            }),
        ),
        maybe(0.95, edit_anchor()),
        maybe(0.9, turn()),
        maybe(0.6, prop_oneof![restore(), any_action()]),
        maybe(0.2, any_action()),
        maybe(
            0.8,
            select(vec![Side::Box, Side::Anchor]).prop_map(Action::Resolve),
        ),
        maybe(0.4, restore()),
    ]
}

/// A step that is there with this chance, and that shrinking may remove.
fn maybe(chance: f64, action: impl Strategy<Value = Action> + 'static) -> MaybeStep {
    let step =
        (action, option::weighted(KILL_CHANCE, 0..1000_usize)).prop_map(|(action, choice)| {
            let names = failpoints(&action);
            let kill_at = choice
                .and_then(|choice| choice.checked_rem(names.len()))
                .map(|index| names[index].into());
            Step { action, kill_at }
        });
    option::weighted(chance, step).boxed()
}

fn failpoints(action: &Action) -> Vec<&'static str> {
    match action {
        Action::Turn(_) => [COLLECTING, ADOPTING, EXPORTING].concat(),
        Action::MoveToBox { .. } => [MOVING, SENDING].concat(),
        Action::MoveToLocal | Action::Reclaim => MOVING.into(),
        Action::Restore(_) | Action::Resolve(_) => [EDITING, ADOPTING, EXPORTING, SENDING].concat(),
        Action::Apply { .. } | Action::Undo => APPLYING.into(),
        Action::Publish { .. } => PUBLISHING.into(),
        Action::Delete => DELETING.into(),
        Action::EditCheckout(_) | Action::EditAnchor(_) | Action::CheckOutBranch | Action::Kill => {
            Vec::new()
        }
    }
}

fn any_action() -> impl Strategy<Value = Action> {
    prop_oneof![
        3 => turn(),
        1 => edit_checkout(),
        2 => edit_anchor(),
        3 => Just(Action::MoveToLocal),
        2 => Just(Action::MoveToBox { unless_on_one: false }),
        2 => Just(Action::Reclaim),
        1 => restore(),
        1 => apply(),
        1 => Just(Action::Undo),
        1 => publish(),
        1 => Just(Action::Delete),
        2 => Just(Action::Kill),
    ]
}

fn turn() -> impl Strategy<Value = Action> {
    turn_edits().prop_map(Action::Turn)
}

fn committing_turn() -> impl Strategy<Value = Action> {
    let commit = select(vec![
        Edit::CommitTracked,
        Edit::CommitAll,
        Edit::CommitAll,
        Edit::CommitAll,
        Edit::Amend,
        Edit::Rebase,
    ]);
    (vec(file_edit(), 1..3), commit)
        .prop_map(|(edits, commit)| Action::Turn([edits, vec![commit]].concat()))
}

/// A turn that makes an ignored file, as a build does.
fn ignoring_turn() -> impl Strategy<Value = Action> {
    select(&UNCOMMITTED[..])
        .prop_map(|path| Action::Turn(vec![Edit::Ignore(path.into()), Edit::Write(path.into())]))
}

fn edit_checkout() -> impl Strategy<Value = Action> {
    vec(users_edit(), 1..3).prop_map(Action::EditCheckout)
}

fn edit_anchor() -> impl Strategy<Value = Action> {
    let edit = prop_oneof![6 => users_edit(), 1 => Just(Edit::CollectGarbage)];
    vec(edit, 1..3).prop_map(Action::EditAnchor)
}

fn restore() -> impl Strategy<Value = Action> {
    select(vec![1, 1, 1, 0, 2, 3]).prop_map(Action::Restore)
}

fn apply() -> impl Strategy<Value = Action> {
    (weighted(0.4), any::<bool>()).prop_map(|(markers, rolls_back)| Action::Apply {
        markers,
        rolls_back,
    })
}

fn publish() -> impl Strategy<Value = Action> {
    any::<bool>().prop_map(|with_my_changes| Action::Publish { with_my_changes })
}

fn turn_edits() -> impl Strategy<Value = Vec<Edit>> {
    let git_edit = prop_oneof![
        4 => Just(Edit::CommitAll),
        2 => Just(Edit::CommitTracked),
        1 => Just(Edit::StageAll),
        1 => Just(Edit::Amend),
        2 => any::<bool>().prop_map(|untracked| Edit::Stash { untracked }),
                1 => Just(Edit::SideBranch),
        1 => Just(Edit::SwitchBranch),
        3 => Just(Edit::Rebase),
    ];
    let more = vec(prop_oneof![file_edit(), git_edit], 0..4);
    (file_edit(), more).prop_map(|(first, more)| [vec![first], more].concat())
}

fn users_edit() -> impl Strategy<Value = Edit> {
    prop_oneof![
        8 => file_edit(),
        2 => select(&UNCOMMITTED[..]).prop_map(|path| Edit::Write(path.into())),
        1 => Just(Edit::StageAll),
        2 => Just(Edit::CommitAll),
    ]
}

fn file_edit() -> impl Strategy<Value = Edit> {
    let path = || select(&PATHS[..]).prop_map(String::from);
    prop_oneof![
        4 => path().prop_map(Edit::Write),
        8 => (path(), 1..=LINES).prop_map(|(path, line)| Edit::ChangeLine(path, line)),
        2 => path().prop_map(Edit::Delete),
        3 => (path(), path()).prop_map(|(from, to)| Edit::Rename(from, to)),
        2 => path().prop_map(Edit::ToggleExecutable),
        1 => path().prop_map(Edit::Link),
        1 => path().prop_map(Edit::Ignore),
    ]
}

fn edit_near(path: &'static str, line: usize) -> impl Strategy<Value = Edit> {
    prop_oneof![
        4 => Just(Edit::ChangeLine(path.into(), line)),
        5 => (1..=LINES).prop_map(move |line| Edit::ChangeLine(path.into(), line)),
        2 => select(&UNCOMMITTED[..]).prop_map(move |to| Edit::Rename(path.into(), to.into())),
        1 => Just(Edit::ToggleExecutable(path.into())),
        1 => Just(Edit::Delete(path.into())),
    ]
}
