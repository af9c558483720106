//! Reloading a gate from its file.

mod cut;
mod file;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use catraca_policy::{Policy, PolicyError};
use parking_lot::Mutex;

use self::file::PolicyFile;
use super::Gate;

/// The file is read, rather than the system asked for events, so that renames, swapped links and network mounts all
/// look the same.
const INTERVAL: Duration = Duration::from_millis(500);

/// A watch on a policy file. It goes on when this is dropped, for as long as the gate lives.
#[derive(Clone, Debug)]
pub struct Watch {
    error: Arc<Mutex<Option<PolicyError>>>,
}

impl Gate {
    /// [Reloads](Self::reload) the policy from its file within about a second of each change, on a thread of its own.
    ///
    /// A file that is missing, invalid or cut short changes nothing, and the reason is logged once. Half a file is
    /// often valid, so one that was rewritten in place and has lost its last settings counts as cut short. To remove
    /// those on purpose, replace the file by a rename, or end it with the line `# end`. Once a file in force has
    /// that line, each later one must have it too.
    ///
    /// # Errors
    ///
    /// Unless the file holds the policy in force. Changes made in code would be lost at the first reload: make them
    /// in [`watch_file_with`](Self::watch_file_with).
    pub fn watch_file(&self, path: impl AsRef<Path>) -> Result<Watch, PolicyError> {
        self.watch_file_with(path, Ok)
    }

    /// As [`watch_file`](Self::watch_file), with `adjust` applied to each version of the file.
    pub fn watch_file_with(
        &self,
        path: impl AsRef<Path>,
        adjust: impl Fn(Policy) -> Result<Policy, PolicyError> + Send + 'static,
    ) -> Result<Watch, PolicyError> {
        let mut file = PolicyFile::open(path.as_ref(), Box::new(adjust), &self.policy())?;
        let (gate, error) = (Arc::downgrade(&self.0), Arc::default());
        let watch = Watch { error: Arc::clone(&error) };
        let run = move || {
            loop {
                std::thread::sleep(INTERVAL);
                let Some(gate) = gate.upgrade().map(Gate) else { return };
                if let Some(result) = file.poll(&gate) {
                    *error.lock() = result.err();
                }
            }
        };
        let thread = std::thread::Builder::new().name("catraca-watch".into()).spawn(run);
        thread.map_err(|error| format!("cannot start a thread to watch the policy: {error}"))?;
        Ok(watch)
    }
}

impl Watch {
    /// Why the file as it stands was turned down, if it was.
    pub fn error(&self) -> Option<PolicyError> {
        self.error.lock().clone()
    }
}
