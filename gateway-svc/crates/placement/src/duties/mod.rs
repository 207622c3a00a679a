//! The duties of a session's driver. They run side by side, and each follows the stored state.
//!
//! | Module | Job |
//! |---|---|
//! | `folder_copier` | Copies the user's folder into a new anchor. |
//! | `local_loop` | Runs the agent loop while the Gateway owns the session. |
//! | `worker_link` | Keeps a worker connected on each of the session's boxes. |
//! | `mover` | Takes the steps of a move. |
//! | `checkpointer` | Takes checkpoints, and makes the operator's edits to the anchor. |
//! | `cancel_deadline` | Ends a cancelled turn whose loop does not stop. |
//! | `idle_reaper` | Leaves a box that is idle, too old, or about to expire. |
//! | `children` | Resumes a session's children, and reports a child's result to its parent. |

pub(crate) mod cancel_deadline;
pub(crate) mod checkpointer;
pub(crate) mod children;
pub(crate) mod folder_copier;
pub(crate) mod idle_reaper;
pub(crate) mod local_loop;
pub(crate) mod mover;
pub(crate) mod worker_link;
