//! `static-ssh`: a lease is a private folder in an account on an existing host. For development only.

use async_trait::async_trait;
use outrigger_protocol::ids::EnvironmentId;

use super::{BadSetting, Context, Error, Job, Operation, Presence, Provider, shell, spare::Spare};
use crate::domain::environment::Lease;

pub fn new(settings: toml::Table) -> Result<Box<dyn Provider>, BadSetting> {
    Ok(Box::new(StaticSsh(Spare::new(settings)?)))
}

struct StaticSsh(Spare);

/// Absence counts only where we can see. With the folder above our place missing too, a disk may merely be unmounted.
const INSPECT: &str = r#"
if [ -d "$D" ]; then echo is=alive
elif [ -x "$B" ] || { [ ! -e "$B" ] && [ -x "${B%/*}/" ]; }; then echo is=gone
fi"#;

/// Bootstrap links `worker` to the bundle. One that cannot run (126, 127) has started nothing that needs stopping.
const REMOVE: &str = r#"
[ -d "$D" ] || continue
"$D/worker" run --state "$D/state" --stop || [ $? -ge 126 ] || exit
rm -rf "$D" 2>/dev/null || { chmod -R u+rwx "$D"; rm -rf "$D"; } || exit
rm -rf "/tmp/outrigger-${D##*/}""#;

#[async_trait]
impl Provider for StaticSsh {
    async fn provision(&self, context: &Context, operation: &Operation) -> Result<Lease, Error> {
        let (name, route) = (operation.to_string(), self.0.route());
        let script = r#"mkdir -p -m 700 "$D""#;
        let job = Job { directory: self.0.directory.as_deref(), name: &name, script, input: "" };
        let (directory, _) = context.hosts.run_with_worker(&route, job).await?;
        Ok(Lease { directory: Some(directory), ..Lease::new(name, route) })
    }

    async fn inspect(&self, context: &Context, operation: &Operation, lease: &Lease) -> Result<Presence, Error> {
        let place = shell::quote(lease.directory.as_deref().unwrap_or_default());
        let script = format!("B={place}; D=$B/{operation}{INSPECT}");
        match shell::values(&context.hosts.run(&lease.route, &script).await?, "is").next() {
            Some("alive") => Ok(Presence::Alive),
            Some("gone") => Ok(Presence::Gone),
            _ => Err(Error::Unknown(format!("the lease's folder on {} cannot be read", self.0.host.name))),
        }
    }

    async fn destroy(&self, context: &Context, operation: &Operation, _: Option<&Lease>) -> Result<(), Error> {
        self.0.in_each_place(context, &format!("D=$B/{operation}{REMOVE}")).await.map(drop)
    }

    async fn list(&self, context: &Context) -> Result<Vec<EnvironmentId>, Error> {
        self.0.list(context, "").await
    }

    fn not_isolated(&self) -> Option<&'static str> {
        Some("static-ssh runs in an ordinary account, with its files and its network")
    }

    fn is_paid(&self) -> bool {
        false
    }
}
