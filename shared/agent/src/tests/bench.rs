//! A served agent in a scratch workspace.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use outrigger_protocol::worker::{terminal::Reason, *};
use parking_lot::MutexGuard;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{sync::mpsc, task::JoinHandle, time};

use super::fake::{FakeGateway, FakeGatewayState};
use crate::{Agent, MachineKind, Workplace};

/// Only a failing test waits this long.
const DEADLINE: Duration = Duration::from_secs(120);

pub struct AgentBench {
    pub agent: Arc<Agent>,
    pub fake: Arc<FakeGateway>,
    pub serving: JoinHandle<()>,
    pub orders: Option<mpsc::Sender<Order>>,
    pub reports: mpsc::Receiver<Report>,
    pub scratch: TempDir,
    runs: u32,
}

impl AgentBench {
    pub fn new() -> Self {
        Self::at(MachineKind::Box, "")
    }

    pub fn at(site: MachineKind, working_directory: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let workplace = Workplace {
            secrets: Default::default(),
            root: scratch.path().join("root"),
            working_directory: working_directory.into(),
            state_dir: scratch.path().join("state"),
            path_entries: Vec::new(),
            variables: vec![("GIVEN".into(), "yes".into())],
            site,
        };
        fs::create_dir_all(workplace.root.join(working_directory)).unwrap();
        let fake = Arc::new(FakeGateway::default());
        let agent = Arc::new(Agent::new(workplace, fake.clone()));
        let (orders, order_queue) = mpsc::channel(16);
        let (report_queue, reports) = mpsc::channel(16);
        let served = agent.clone();
        let serving = tokio::spawn(async move { served.serve(order_queue, report_queue).await });
        Self {
            agent,
            fake,
            serving,
            orders: Some(orders),
            reports,
            scratch,
            runs: 0,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, FakeGatewayState> {
        self.fake.state.lock()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.scratch.path().join("root").join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> bstr::BString {
        fs::read(self.path(name)).unwrap().into()
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    pub fn fifo(&self, name: &str) {
        rustix::fs::mkfifoat(rustix::fs::CWD, self.path(name), rustix::fs::Mode::RWXU).unwrap();
    }

    pub async fn order(&self, order: order::Order) {
        self.orders
            .as_ref()
            .unwrap()
            .send(Order { order: Some(order) })
            .await
            .unwrap();
    }

    /// Makes a new run the Gateway's current one, with these replies, and orders it started.
    pub async fn start(&mut self, replies: impl IntoIterator<Item = Vec<ToolCall>>) -> Scope {
        self.runs += 1;
        let scope = Scope {
            session_id: "s".into(),
            run_id: self.runs.to_string(),
            owner_epoch: 1,
            ..Scope::default()
        };
        {
            let mut state = self.state();
            state.run = scope.run_id.clone();
            state.cursors = [0; 5];
            state.is_fenced = false;
            state.open.clear();
            state.replies = replies.into_iter().collect();
            for (index, call) in state.replies.iter_mut().flatten().enumerate() {
                call.id = format!("call-{}-{index}", self.runs);
            }
        }
        self.order(self.start_order(&scope)).await;
        scope
    }

    pub fn start_order(&self, scope: &Scope) -> order::Order {
        let scope = Some(scope.clone());
        let leaf = self.state().leaf;
        order::Order::StartTurn(StartTurn {
            scope,
            leaf,
            model: "lab/coder".into(),
            traceparent: "trace".into(),
        })
    }

    async fn next_report(&mut self) -> Option<report::Report> {
        within(self.reports.recv()).await?.report
    }

    /// Waits for the next report, which must be a Terminal.
    pub async fn terminal(&mut self) -> Terminal {
        match self.next_report().await {
            Some(report::Report::Terminal(terminal)) => terminal,
            other => panic!("{other:?} is not a Terminal"),
        }
    }

    /// Waits for the run to end for this reason, and gives the results stored since the last time.
    pub async fn ends(&mut self, reason: Reason) -> Vec<ToolResult> {
        let terminal = self.terminal().await;
        assert_eq!(terminal.reason(), reason, "{terminal:?}");
        let mut state = self.state();
        assert_eq!(state.violations, [""; 0]);
        std::mem::take(&mut state.results)
    }

    /// Sends Close, which must be the next thing answered, and gives the commands that it ended.
    pub async fn close(&mut self) -> Vec<String> {
        self.order(order::Order::Close(Close {})).await;
        match self.next_report().await {
            Some(report::Report::Closed(closed)) => closed.ended_processes,
            other => panic!("{other:?} is not Closed"),
        }
    }

    pub async fn until(&self, holds: impl Fn(&FakeGatewayState) -> bool) {
        within(self.fake.until(holds)).await;
    }

    /// Runs a turn of one call, and gives its result.
    pub async fn tool(&mut self, name: &str, arguments: Value) -> ToolResult {
        self.start([vec![call(name, arguments)]]).await;
        self.ends(Reason::Ended).await.remove(0)
    }

    /// The text of a call that must succeed.
    pub async fn ok(&mut self, name: &str, arguments: Value) -> String {
        text_of(self.tool(name, arguments).await, ToolOutcome::Ok)
    }

    /// The text of a call that must fail.
    pub async fn error(&mut self, name: &str, arguments: Value) -> String {
        text_of(self.tool(name, arguments).await, ToolOutcome::Error)
    }

    /// The output of a command that must succeed.
    pub async fn sh(&mut self, command: &str) -> String {
        self.ok("exec", json!({"command": command})).await
    }
}

fn text_of(result: ToolResult, outcome: ToolOutcome) -> String {
    assert_eq!(result.outcome(), outcome, "{}", result.text);
    result.text
}

/// A tool call. `publish` stands for any of the Gateway's tools.
pub fn call(name: &str, arguments: Value) -> ToolCall {
    ToolCall {
        id: String::new(),
        name: name.into(),
        arguments: arguments.to_string(),
        on_gateway: name == "publish",
    }
}

pub fn exec(command: &str) -> ToolCall {
    call("exec", json!({"command": command}))
}

pub fn outcomes(results: &[ToolResult]) -> Vec<ToolOutcome> {
    results.iter().map(ToolResult::outcome).collect()
}

/// Panics if `work` takes longer than [`DEADLINE`].
pub async fn within<T>(work: impl Future<Output = T>) -> T {
    time::timeout(DEADLINE, work)
        .await
        .expect("it ends before the deadline")
}

pub async fn eventually(holds: impl Fn() -> bool) {
    within(async {
        while !holds() {
            time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:.2000}");
}

/// A PNG of this size in pixels, padded to about this many bytes.
pub fn png(width: u32, height: u32, bytes: usize) -> Vec<u8> {
    let header = [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR".as_slice(),
        &width.to_be_bytes(),
        &height.to_be_bytes(),
    ]
    .concat();
    [
        header,
        vec![0; bytes],
        b"\0\0\0\0IEND\xae\x42\x60\x82".to_vec(),
    ]
    .concat()
}
