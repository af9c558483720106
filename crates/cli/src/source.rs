//! The arguments that name a policy or a store.

use std::path::PathBuf;
use std::time::Duration;

use catraca::{Policy, PolicyError, RedisStore, RedisStoreBuilder};
use clap::Args;

#[derive(Args)]
#[group(id = "source", required = true, multiple = false)]
pub(crate) struct Source {
    /// A policy file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A preset: chatwoot, joinotify, notti or smsbat
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
}

impl Source {
    pub(crate) fn load(&self) -> Result<Policy, PolicyError> {
        match &self.policy {
            Some(file) => Policy::from_file(file),
            None => Policy::preset(self.preset.as_deref().unwrap_or_default()),
        }
    }
}

/// For a command that takes nothing else, so that the file needs no flag.
#[derive(Args)]
pub(crate) struct FileOrPreset {
    #[command(flatten)]
    source: Source,
    /// A policy file
    #[arg(group = "source")]
    file: Option<PathBuf>,
}

impl FileOrPreset {
    pub(crate) fn load(&self) -> Result<Policy, PolicyError> {
        self.file.as_ref().map_or_else(|| self.source.load(), Policy::from_file)
    }
}

/// Nobody's request is waiting, so Redis gets longer than a server would give it.
pub(crate) fn redis(url: &str) -> RedisStoreBuilder {
    RedisStore::builder(url).deadline(Duration::from_secs(5))
}
