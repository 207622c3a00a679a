//! Boxes: leasing them, making them ready, reaching them, and proving them gone.
//!
//! An *environment* is the Gateway's stored record of one box. The record is stored before the
//! provider is called, and each box has one reconciler that acts on the stored state alone. So
//! recovery after a crash is the everyday path, and a slow provider delays only its own box.
//!
//! A module uses only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `doctor` | Takes one trial box through the steps of a real one, outside the Gateway. |
//! | `fleet` | [`Environments`]: all boxes, their queue, the warm pools and the sweep. |
//! | `handle` | [`Environment`]: one box, as other crates hold it. |
//! | `reconciler` | Provisions, bootstraps, prepares, renews and destroys one box. |
//! | `hygiene` | Checks what a box holds and what it can reach. |
//! | `connection` | [`BoxConnection`]: SSH to one box, its tunnel, and the worker's commands. |
//! | `lease` | The provider's calls for one box, with their retries. |
//! | `record` | One box's record, and the one way to change it. |
//! | `context` | What all boxes share. |
//! | `snapshots` | The records of set-up snapshots. |
//! | `secrets` | The values of the secrets that a box gets. |
//! | `lent_files` | Whether the files that were lent to a box have changed at home. |
//! | `access` | The SSH dialer, and putting the worker's program on a machine. |
//! | `egress` | The hosts that one box may reach now. |
//! | `open_connections` | What must be closed to cut one box off. |
//! | `trial_hold` | Holds back the teardown of a box that `doctor` is trying. |
//! | `profiles`, `origin` | The configured profiles, and the one that a box was made from. |
//! | `customization` | What a project adds to a profile, and the key of its set-up. |

mod access;
mod connection;
mod context;
mod customization;
mod doctor;
mod egress;
mod error;
mod fleet;
mod handle;
mod hygiene;
mod lease;
mod lent_files;
mod open_connections;
mod origin;
mod profiles;
mod reconciler;
mod record;
mod secrets;
mod snapshots;
mod trial_hold;

pub use gateway_domain::environment::Claim;
pub use gateway_ssh::Duplex;

pub use self::{
    connection::{BoxConnection, CommandResult, Greeting, OnExistingWorker, ServeTunnel, Tunnel},
    customization::{BoxRequest, Customization},
    doctor::{DoctorFinding, DoctorOutcome, PaidBoxes, TrialRegistry, diagnose},
    error::Error,
    fleet::{Environments, FleetLoad, FreeBoxPolicy, SnapshotFate},
    handle::{Environment, ReleaseMode},
    profiles::{check_config, is_paid, lends, not_isolated},
    reconciler::{PendingPreparation, PreparationEvent},
};
