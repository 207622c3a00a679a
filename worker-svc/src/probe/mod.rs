//! `worker-svc probe`.

pub fn main(_args: Vec<std::ffi::OsString>) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
