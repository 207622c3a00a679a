//! `static-ssh`: a lease is a private folder in an account on an existing host. For development only.

use async_trait::async_trait;
use outrigger_protocol::ids::EnvironmentId;

use super::{BadSetting, Context, Error, Job, Operation, Presence, Provider, shell, spare::Spare};
use gateway_domain::environment::{Lease, Route};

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
rm -rf "/tmp/outrigger-${D##*/}" || exit
echo removed=yes"#;

/// For a lease whose folder someone else has removed. Its worker is found by its arguments, and on USR1 ends its
/// commands and itself. The brackets keep grep from finding its own arguments.
const END_STRAY_WORKER: &str = r#"
for try in 1 2 3 4 5 6 7 8 9 10; do
found=
for file in $(grep -ls "/$NAME/stat[e]" /proc/[0-9]*/cmdline); do
case $(tr '\0' ' ' <"$file") in *" run --state "*"/$NAME/state --detached "*) ;; *) continue ;; esac
found=${file#/proc/}; found=${found%/*}
kill -s USR1 "$found"; kill -s CONT "$found"
done
[ -n "$found" ] || exit 0
sleep 1
done
echo "the box's folder is gone, but its worker (process $found) still runs" >&2; exit 1"#;

#[async_trait]
impl Provider for StaticSsh {
    async fn provision(&self, context: &Context, operation: &Operation) -> Result<Lease, Error> {
        let name = operation.to_string();
        let route = self.0.route();
        let script = r#"mkdir -p -m 700 "$D""#;
        let job = Job {
            directory: self.0.directory.as_deref(),
            name: &name,
            script,
            input: "",
        };
        let (directory, _) = context.hosts.run_with_worker(&route, job).await?;
        Ok(Lease {
            directory: Some(directory),
            ..Lease::new(name, route)
        })
    }

    async fn inspect(
        &self,
        context: &Context,
        operation: &Operation,
        lease: &Lease,
    ) -> Result<Presence, Error> {
        let place = shell::quote(lease.directory.as_deref().unwrap_or_default());
        let script = format!("B={place}; D=$B/{operation}{INSPECT}");
        match shell::values(&context.hosts.run(&lease.route, &script).await?, "is").next() {
            Some("alive") => Ok(Presence::Alive),
            Some("gone") => Ok(Presence::Gone),
            _ => Err(Error::Unknown(format!(
                "the lease's folder on {} cannot be read",
                self.0.host.name
            ))),
        }
    }

    async fn destroy(
        &self,
        context: &Context,
        operation: &Operation,
        _: Option<&Lease>,
    ) -> Result<(), Error> {
        let output = self
            .0
            .in_each_place(context, &format!("D=$B/{operation}{REMOVE}"))
            .await?;
        if shell::values(&output, "removed").next().is_none() {
            context
                .hosts
                .run(
                    &self.0.route(),
                    &format!("NAME={operation}{END_STRAY_WORKER}"),
                )
                .await?;
        }
        Ok(())
    }

    async fn list(&self, context: &Context) -> Result<Vec<EnvironmentId>, Error> {
        self.0.list(context, "").await
    }

    fn not_isolated(&self) -> Option<&'static str> {
        Some("static-ssh runs in an ordinary account, with its files and its network")
    }

    fn host(&self) -> Option<Route> {
        Some(self.0.route())
    }

    fn is_paid(&self) -> bool {
        false
    }
}
