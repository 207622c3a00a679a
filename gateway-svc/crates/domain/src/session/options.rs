//! A session's effort, and the limit on what it and its children may cost.

use gateway_text::dollars;
use outrigger_protocol::ids::SessionId;

use super::{Draft, SessionState};
use crate::advice::{Problem, Remedy};

/// What the user has set for one session.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SessionOptions {
    /// The reasoning effort, in place of the model's configured one.
    pub effort: Option<String>,
    /// The cost at which the session pauses, in millionths of a US dollar.
    pub max_cost_micros: Option<u64>,
}

/// A change of [`SessionOptions`]. `None` keeps a value, and `Some(None)` unsets it.
#[derive(Clone, Debug, Default)]
pub struct OptionsChange {
    /// The new effort.
    pub effort: Option<Option<String>>,
    /// The new limit.
    pub max_cost_micros: Option<Option<u64>>,
}

impl SessionOptions {
    /// These options, after a change.
    #[must_use]
    pub fn changed(&self, change: &OptionsChange) -> Self {
        Self {
            effort: change.effort.as_ref().unwrap_or(&self.effort).clone(),
            max_cost_micros: change.max_cost_micros.unwrap_or(self.max_cost_micros),
        }
    }
}

impl SessionState {
    /// What the session's children have cost, in millionths of a US dollar.
    pub fn children_cost_micros(&self) -> u64 {
        let costs = self.child_costs.values().copied();
        costs.fold(0, u64::saturating_add)
    }

    /// Fails if the session with this name, and its children, have cost `limit` or more.
    pub fn check_cost(&self, name: &str, limit: u64) -> Result<(), Problem> {
        let of_children = self.children_cost_micros();
        let cost = self.usage.cost_micros.saturating_add(of_children);
        if cost < limit {
            return Ok(());
        }
        let who = if of_children > 0 {
            format!("session {name} and its children have")
        } else {
            format!("session {name} has")
        };
        let cause = format!(
            "{who} cost {}, and the limit is {}",
            dollars(cost),
            dollars(limit)
        );
        Err(Problem::new(cause, Remedy::RaiseMaxCost.on(name)))
    }
}

impl Draft {
    /// Changes the options, from the next model call on.
    pub fn change_options(&mut self, change: &OptionsChange) {
        self.state.options = self.state.options.changed(change);
    }

    /// Records all that a child has cost so far. Safe to repeat, and in any order.
    pub fn record_child_cost(&mut self, child: SessionId, cost_micros: u64) {
        if cost_micros > self.state.child_costs.get(&child).copied().unwrap_or(0) {
            self.state.child_costs.insert(child, cost_micros);
        }
    }
}
