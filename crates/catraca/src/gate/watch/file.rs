use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use catraca_policy::{Policy, PolicyError};

use super::cut;
use crate::Gate;

type Adjust = Box<dyn Fn(Policy) -> Result<Policy, PolicyError> + Send>;

/// A policy file as it was at the last look.
pub(super) struct PolicyFile {
    path: PathBuf,
    adjust: Adjust,
    in_force: Vec<u8>,
    seen: Result<Version, String>,
    /// Set from the look that finds a change until the one that finds it unchanged: whether another file was swapped in.
    change: Option<bool>,
}

#[derive(Clone, PartialEq)]
struct Version {
    /// The target of any links, and its inode where there is one.
    identity: (PathBuf, u64),
    bytes: Vec<u8>,
}

impl Version {
    fn read(path: &Path) -> Result<Self, String> {
        let read = || {
            let (target, mut bytes) = (path.canonicalize()?, Vec::new());
            let file = File::open(&target)?;
            #[cfg(unix)]
            let inode = std::os::unix::fs::MetadataExt::ino(&file.metadata()?);
            #[cfg(not(unix))]
            let inode = 0;
            file.take(Policy::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            Ok(Self { identity: (target, inode), bytes })
        };
        read().map_err(|error: io::Error| format!("{}: cannot read the policy: {error}", path.display()))
    }
}

impl PolicyFile {
    pub(super) fn open(path: &Path, adjust: Adjust, in_force: &Policy) -> Result<Self, PolicyError> {
        let version = Version::read(path)?;
        if adjust(Policy::from_file_contents(path, &version.bytes)?)?.spec() != in_force.spec() {
            return Err(format!(
                "{}: this is not the policy in force, so a reload would undo the difference; make the gate from this \
                 file, and give any changes made in code to watch_file_with",
                path.display()
            )
            .into());
        }
        let path = std::path::absolute(path).map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Self { path, adjust, in_force: version.bytes.clone(), seen: Ok(version), change: None })
    }

    /// Takes a look. A change is acted on once, when a second look finds that its writer has gone no further.
    pub(super) fn poll(&mut self, gate: &Gate) -> Option<Result<(), PolicyError>> {
        let now = Version::read(&self.path);
        if now != self.seen {
            self.change = Some(matches!((&self.seen, &now), (Ok(old), Ok(new)) if old.identity != new.identity));
            self.seen = now;
            return None;
        }
        let was_swapped_in = self.change.take()?;
        if now.as_ref().is_ok_and(|version| version.bytes == self.in_force) {
            return Some(Ok(()));
        }
        let result = now.map_err(PolicyError::from).and_then(|version| self.apply(gate, version.bytes, was_swapped_in));
        gate.report_reload(&result);
        Some(result)
    }

    fn apply(&mut self, gate: &Gate, bytes: Vec<u8>, was_swapped_in: bool) -> Result<(), PolicyError> {
        let policy = Policy::from_file_contents(&self.path, &bytes)?;
        cut::check(&String::from_utf8_lossy(&self.in_force), &String::from_utf8_lossy(&bytes), was_swapped_in)
            .map_err(|cause| format!("{}: {cause}", self.path.display()))?;
        gate.replace_policy((self.adjust)(policy)?)?;
        self.in_force = bytes;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    fn rules(names: &str) -> String {
        names
            .chars()
            .map(|name| format!("[[rule]]\nname = '{name}'\nkey = []\nalgorithm = 'gcra'\nlimit = '1/s'\n"))
            .collect()
    }

    struct Rig(Gate, PolicyFile);

    impl Rig {
        fn new(path: &Path) -> Self {
            let policy = Policy::from_file(path).unwrap();
            Self(Gate::new(policy.clone()), PolicyFile::open(path, Box::new(Ok), &policy).unwrap())
        }

        /// The rules in force once a change has settled, and why it was turned down.
        fn settle(&mut self) -> (String, String) {
            let [first, second, third] = [(); 3].map(|()| self.1.poll(&self.0));
            assert!(first.is_none() && third.is_none(), "a change is acted on once, at the second look");
            let error = second.unwrap().err().map(|error| error.to_string());
            (self.0.policy().rules().iter().map(|rule| rule.name()).collect(), error.unwrap_or_default())
        }
    }

    fn start(names: &str) -> (TempDir, PathBuf, Rig) {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("limits.toml");
        fs::write(&path, rules(names)).unwrap();
        let rig = Rig::new(&path);
        (directory, path, rig)
    }

    #[test]
    fn a_bad_empty_cut_or_missing_file_changes_nothing_and_says_why() {
        let (_directory, path, mut rig) = start("ab");
        for (text, cause) in [
            (Some(rules("ab").replace("1/s", "1/0s")), "limits.toml:5:9"),
            (Some(String::new()), "no rules"),
            (Some(rules("a")), "limits.toml: the file may be half written"),
            (None, "cannot read the policy"),
            (Some(rules("a")), "half written"),
        ] {
            text.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
            let (in_force, error) = rig.settle();
            assert!(in_force == "ab" && error.contains(cause), "{in_force}: {error}");
        }
        fs::write(&path, rules("cab")).unwrap();
        assert_eq!(rig.settle(), ("cab".into(), String::new()));
    }

    #[test]
    fn a_file_that_is_still_growing_is_left_alone() {
        let (_directory, path, mut rig) = start("a");
        for names in ["ab", "abc", "abcd"] {
            fs::write(&path, rules(names)).unwrap();
            assert!(rig.1.poll(&rig.0).is_none());
        }
        fs::write(&path, rules("abcde")).unwrap();
        assert_eq!(rig.settle().0, "abcde");
    }

    #[cfg(unix)]
    #[test]
    fn a_rename_is_followed_and_may_drop_the_last_rule() {
        let (directory, path, mut rig) = start("abc");
        for names in ["ab", "a"] {
            fs::write(directory.path().join("new"), rules(names)).unwrap();
            fs::rename(directory.path().join("new"), &path).unwrap();
            assert_eq!(rig.settle().0, names);
        }
    }

    /// As Kubernetes mounts a ConfigMap: the file is a link through `..data`, which is itself swapped.
    #[cfg(unix)]
    #[test]
    fn a_swapped_link_is_followed() {
        use std::os::unix::fs::symlink;
        let directory = TempDir::new().unwrap();
        let at = |name: &str| directory.path().join(name);
        let publish = |names| {
            fs::create_dir(at(names)).unwrap();
            fs::write(at(names).join("limits.toml"), rules(names)).unwrap();
            symlink(names, at("..data_tmp")).unwrap();
            fs::rename(at("..data_tmp"), at("..data")).unwrap();
        };
        publish("ab");
        symlink("..data/limits.toml", at("limits.toml")).unwrap();
        let mut rig = Rig::new(&at("limits.toml"));
        publish("a");
        assert_eq!(rig.settle().0, "a");
    }
}
