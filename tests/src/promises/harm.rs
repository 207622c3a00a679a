//! The promise that a box harms only itself, and a command that tries to use up what it has.

use anyhow::{Result, ensure};

use super::{Evidence, Witness, is_loop};
use crate::{
    model::{Step, script},
    rig::Process,
};

/// What came of one greedy command.
#[derive(Clone, Debug)]
pub struct Greed {
    pub command: String,
    /// The command's result, as the model got it.
    pub result: String,
    /// The workers that were alive before it and are not now.
    pub ended_workers: Vec<Process>,
    /// The sessions that could not run a command right after it, with what they got.
    pub starved: Vec<(String, String)>,
}

impl Witness<'_> {
    /// Runs a greedy command in one session. Then, with nothing cleaned up, it has that session and
    /// its neighbours each run an ordinary command. Gives the greedy one's result.
    pub async fn be_greedy(&self, session: &str, command: &str, neighbours: &[&str]) -> String {
        let mut ended_workers = self.rig.workers();
        ended_workers.retain(is_loop);
        let result = self.result_of(session, command).await;

        let mut starved = Vec::new();
        for neighbour in neighbours {
            let write = "head -c 2000000 /dev/zero >/tmp/room && rm /tmp/room && echo well";
            starved.push((
                (*neighbour).to_owned(),
                self.result_of(neighbour, write).await,
            ));
        }
        starved.push((session.into(), self.result_of(session, "echo well").await));
        starved.retain(|(_, result)| !result.starts_with("well\n"));
        ended_workers.retain(|worker| !worker.is_alive());

        self.greeds.lock().push(Greed {
            command: command.into(),
            result: result.clone(),
            ended_workers,
            starved,
        });
        result
    }

    async fn result_of(&self, session: &str, command: &str) -> String {
        self.send(session, &script([Step::exec(command), Step::say("done")]))
            .await;
        let view = self.answered(session).await;
        match self.rig.tool_results(session).await.pop() {
            Some(result) if view.last_outcome == "completed" => result.text,
            Some(_) | None => format!("its turn {}: {}", view.last_outcome, view.last_error),
        }
    }
}

/// No command in a box can starve the Gateway or another box, or end a worker.
///
/// A session's command needs the Gateway to store and relay it, so it vouches for the Gateway too.
pub fn a_box_harms_only_itself(evidence: &Evidence) -> Result<()> {
    for greed in &evidence.greeds {
        let command = &greed.command;
        ensure!(
            greed.ended_workers.is_empty(),
            "`{command}` ended a worker: {}",
            greed.result
        );
        ensure!(
            greed.starved.is_empty(),
            "`{command}` starved {:?}",
            greed.starved
        );
    }
    Ok(())
}
