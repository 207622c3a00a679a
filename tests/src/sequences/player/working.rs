//! Turns, edits of the anchor, and moves.

use outrigger_protocol::control::{
    DestroyEnvironmentRequest, ListEntriesRequest, MoveRequest, Placement, SendRequest, Session,
};

use super::{Player, answer, expect_success};
use crate::{
    model::{self, script},
    sequences::{
        lane::PROFILES,
        oracle::Oracle,
        scripts::{self, Edited},
        steps::Edit,
    },
};

/// The prompt of a turn that makes the edits in one command.
pub fn prompt(edits: &[Edit], step: usize, oracle: &Oracle) -> String {
    let command = scripts::edit(edits, &format!("agent-{step}"), &oracle.start.head);
    script([model::Step::exec(command), model::Step::say("done")])
}

fn placement(session: Session) -> Placement {
    session.placement.expect("every session has a placement")
}

impl Player<'_> {
    pub(super) async fn turn(&mut self, edits: &[Edit]) {
        if self.placement().await.state == "reclaimed" {
            self.oracle.enter_box();
            self.tally.count("move: a turn wakes a reclaimed session");
        }
        let request = SendRequest {
            session: self.session.clone(),
            text: prompt(edits, self.step, &self.oracle),
            idempotency_key: self.step.to_string(),
            ..SendRequest::default()
        };
        let send = async |player: &Self| {
            let sent = player.lane.rig.sessions().send(request.clone()).await;
            player.lane.rig.settled(&player.session).await;
            sent
        };
        let sent = match self.interruptible("a turn", send).await {
            Some(sent) => sent,
            None => send(self).await,
        };
        expect_success("send", sent);
        self.finish_turn().await;
    }

    /// Waits until the turn is saved, and gives the oracle what its script found and left.
    pub(super) async fn finish_turn(&mut self) {
        let is_over = |view: &Session| {
            view.messages_saved >= view.messages_sent || !view.checkpoint_error.is_empty()
        };
        let view = self
            .lane
            .rig
            .wait_for(&self.session, "the turn is saved", is_over)
            .await;
        let has_succeeded = view.last_outcome == "completed" && view.checkpoint_error.is_empty();
        assert!(
            has_succeeded,
            "work_is_kept: a turn fails or is not saved\n{view:?}"
        );

        let request = ListEntriesRequest {
            session: self.session.clone(),
            limit: 1000,
            ..Default::default()
        };
        let entries = answer("watch", self.lane.rig.sessions().list_entries(request))
            .await
            .entries;
        let result = entries
            .iter()
            .rfind(|entry| entry.kind == "tool_result")
            .expect("the turn ran its command");
        let Edited {
            before,
            done,
            after,
        } = Edited::parse(&result.text);
        self.oracle.turn(&before, after);
        let live = self.oracle.live().clone();
        let newest = self.newest_checkpoint().await;
        self.oracle.name_checkpoint(newest, &live, "that of a turn");

        self.tally.count(if self.oracle.on_box.is_some() {
            "turn: on a box"
        } else {
            "turn: local"
        });
        for edit in done {
            self.tally.count(format!("agent: {edit}"));
        }
    }

    pub(super) fn edit_anchor(&mut self, edits: &[Edit]) {
        let script = scripts::edit(
            edits,
            &format!("anchor-{}", self.step),
            &self.oracle.start.head,
        );
        let Edited {
            before,
            done,
            after,
        } = Edited::parse(&self.anchor.sh(&script));
        self.oracle.edit_anchor(&before, after);
        if !done.is_empty() {
            self.tally.count("user: edits the anchor");
        }
    }

    pub(super) async fn move_to_local(&mut self) {
        if self.placement().await.state != "local" {
            self.move_to("local").await;
            self.oracle.leave_box();
            self.tally.count("move: to local");
        }
    }

    pub(super) async fn move_to_box(&mut self, unless_on_one: bool) {
        let is_on_one = self.oracle.on_box.is_some();
        if is_on_one && unless_on_one {
            return;
        }
        let current = self.placement().await.profile;
        self.move_to(if current == PROFILES[0] {
            PROFILES[1]
        } else {
            PROFILES[0]
        })
        .await;
        self.oracle.enter_box();
        self.tally.count(if is_on_one {
            "move: from box to box"
        } else {
            "move: to a box"
        });
    }

    pub(super) async fn reclaim(&mut self) {
        if self.oracle.on_box.is_none() {
            return;
        }
        let request = DestroyEnvironmentRequest {
            environment: self.placement().await.environment_id,
            force: false,
        };
        let destroy = async |player: &Self| {
            player
                .lane
                .rig
                .environments()
                .destroy_environment(request.clone())
                .await
        };
        match self.interruptible("env destroy", destroy).await {
            Some(destroyed) => expect_success("env destroy", destroyed),
            None => answer("env destroy", destroy(self)).await,
        };
        self.lane
            .rig
            .wait_for(&self.session, "the session is reclaimed", |view| {
                view.status == "reclaimed"
            })
            .await;
        self.oracle.leave_box();
        self.tally.count("move: env destroy");
    }

    async fn move_to(&mut self, destination: &str) {
        let request = MoveRequest {
            session: self.session.clone(),
            to: destination.into(),
            force: false,
        };
        let call = async |player: &Self| player.lane.rig.sessions().r#move(request.clone()).await;
        match self.interruptible("a move", call).await {
            Some(moved) => expect_success("move", moved),
            None => answer("move", call(self)).await,
        };
    }

    async fn placement(&self) -> Placement {
        placement(self.lane.rig.session(&self.session).await)
    }
}
