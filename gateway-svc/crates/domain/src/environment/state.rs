//! The states of a box, and the events that lead between them.

use strum::{EnumString, IntoStaticStr, VariantArray};

/// Where a box is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum EnvironmentState {
    /// Waiting for a place under `limits.max_workers`. The provider has not been called.
    Requested,
    /// The provider is being asked for a lease.
    Provisioning,
    /// Leased. The worker's program is being installed, and the box checked.
    Bootstrapping,
    /// Never used, and free for any session.
    Ready,
    /// Held by a session.
    Attached,
    /// Used before, and free for a session of the same project.
    Idle,
    /// Its session has left, and its worker is being stopped.
    Draining,
    /// The provider is being asked to tear it down.
    Destroying,
    /// Proven gone.
    Destroyed,
    /// It never became ready, and no lease exists.
    Failed,
    /// A lease may exist, and teardown is being retried.
    Orphaned,
}

/// Something that happens to a box.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum EnvironmentEvent {
    /// The request has got a place under `limits.max_workers`.
    Admitted,
    /// The provider has granted a lease.
    Leased,
    /// The box has the worker's program, and has passed the first hygiene check.
    Bootstrapped,
    /// A session takes the box.
    Attached,
    /// The session gives the box back for reuse.
    Returned,
    /// The last session's worker and processes have ended.
    Drained,
    /// The box is to be torn down.
    Condemned,
    /// Every call to the provider is known to have made nothing.
    NeverLeased,
    /// The provider has proven that the lease is gone.
    TornDown,
    /// The provider could not prove that.
    TeardownFailed,
}

impl EnvironmentState {
    /// The word that the database and the control API use.
    pub fn word(self) -> &'static str {
        self.into()
    }

    /// Whether it is proven that no lease exists. Nothing follows such a state.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Destroyed | Self::Failed)
    }

    /// Whether the box is gone or on its way out.
    pub fn is_condemned(self) -> bool {
        self.has_ended() || matches!(self, Self::Destroying | Self::Orphaned)
    }

    /// Whether the box counts against `limits.max_workers`. An orphan does not, or one dead
    /// provider would block all the others.
    pub fn takes_a_place(self) -> bool {
        !self.has_ended() && !matches!(self, Self::Requested | Self::Orphaned)
    }

    /// The state after an event, or `None` if the event means nothing in this state.
    pub fn next(self, event: EnvironmentEvent) -> Option<Self> {
        use EnvironmentEvent as Event;

        let next = match (self, event) {
            (Self::Destroyed | Self::Failed, _) => return None,

            (Self::Requested, Event::Admitted) => Self::Provisioning,
            (Self::Provisioning, Event::Leased) => Self::Bootstrapping,
            (Self::Bootstrapping, Event::Bootstrapped) => Self::Ready,
            (Self::Ready | Self::Idle, Event::Attached) => Self::Attached,
            (Self::Attached, Event::Returned) => Self::Draining,
            (Self::Draining, Event::Drained) => Self::Idle,

            // The provider has not been called, so there is nothing to tear down.
            (Self::Requested, Event::Condemned) => Self::Destroyed,
            (_, Event::Condemned) => Self::Destroying,
            (Self::Provisioning | Self::Destroying, Event::NeverLeased) => Self::Failed,
            (Self::Destroying | Self::Orphaned, Event::TornDown) => Self::Destroyed,
            (Self::Destroying | Self::Orphaned, Event::TeardownFailed) => Self::Orphaned,

            _ => return None,
        };
        Some(next)
    }
}
