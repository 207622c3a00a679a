//! Edits of the config file that a running Gateway has not put in force.

use outrigger_protocol::control::Gateway;

pub fn warnings(gateway: &Gateway) -> Vec<String> {
    let mut warnings = Vec::new();
    if !gateway.config_error.is_empty() {
        let error = &gateway.config_error;
        warnings.push(format!("the last good config stays in force: {error}"));
    }
    if !gateway.needs_restart.is_empty() {
        let keys = gateway.needs_restart.join(", ");
        warnings.push(format!(
            "the edit of {keys} takes effect only when you restart `gateway-svc serve`"
        ));
    }
    warnings
}
