//! The built command, run as a user runs it.

mod inspect;
mod replay;

use std::io::{Seek, Write};
use std::process::Command;

use tempfile::NamedTempFile;

struct Run {
    is_ok: bool,
    out: String,
    err: String,
}

/// Runs `line`, split at spaces. The word POLICY stands for a file that holds `policy`.
fn catraca(line: &str, policy: &str, input: impl AsRef<[u8]>) -> Run {
    let (mut file, mut stdin) = (NamedTempFile::new().unwrap(), tempfile::tempfile().unwrap());
    file.write_all(policy.as_bytes()).unwrap();
    stdin.write_all(input.as_ref()).unwrap();
    stdin.rewind().unwrap();
    let path = file.path().to_str().unwrap();
    let words = line.split(' ').map(|word| word.replace("POLICY", path));
    let output = Command::new(env!("CARGO_BIN_EXE_catraca")).env_clear().args(words).stdin(stdin).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap().replace(path, "POLICY");
    assert_ne!(output.status.code(), Some(101), "it panicked");
    Run { is_ok: output.status.success(), out: text(output.stdout), err: text(output.stderr) }
}

/// Ignores how columns are padded.
#[track_caller]
fn assert_shows(text: &str, expected: &[&str]) {
    let squeezed = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    for part in expected {
        assert!(squeezed.contains(part), "no {part:?} in:\n{text}");
    }
}
