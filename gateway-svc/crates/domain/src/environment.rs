//! The life of a box, from the intent to lease it until its teardown is proven.
//!
//! No path reaches `destroyed` or `failed` without proof that no lease exists.
//!
//! - `state` has the states, and the table of the events that lead between them.
//! - `record` has all that the Gateway stores about one box, and the changes made to it.
//! - `preparation` says how far a box is with its set-up command and its seal.
//! - `snapshot` has what is stored about a kept result of set-up.
//! - `lease` has what a provider hands out, and `loan` what a box borrows from the user's machine.

mod lease;
mod loan;
mod preparation;
mod record;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;

pub use self::{
    lease::{Dial, Lease, Route, Secret, SshEndpoint, SshHost, SshIdentity},
    loan::{LentFiles, LentKind, LentLink, Loan, MadeFile, Toolchain},
    preparation::{Preparation, SetUpEffect},
    record::{Claim, EnvironmentRecord},
    snapshot::{SnapshotRecord, SnapshotRetention, SnapshotState},
    state::{EnvironmentEvent, EnvironmentState},
};
