pub fn generate() -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}

pub fn lint() -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
