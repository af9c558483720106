//! Streams a trace, a line at a time.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, bail};
use catraca_core::MAX_TIME;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use memchr::memchr;

use super::access_log::AccessLog;
use super::json;
use super::record::Record;

const MAX_LINE_BYTES: usize = 16 << 20;
const MAX_NAMED_SKIPS: u64 = 20;
/// How many unknown fields and operations are looked into.
const MAX_NAMES: usize = 100;

pub(super) struct Trace {
    name: String,
    input: BufReader<Box<dyn Read>>,
    progress: ProgressBar,
    skip_unreadable: bool,
}

impl Trace {
    pub(super) fn open(path: &Path, skip_unreadable: bool) -> anyhow::Result<Self> {
        let (name, input, progress): (String, Box<dyn Read>, _) = if path == "-" {
            let progress = if io::stdin().is_terminal() { ProgressBar::hidden() } else { ProgressBar::no_length() };
            (
                "stdin".to_owned(),
                Box::new(io::stdin()),
                progress.with_style(ProgressStyle::with_template("{spinner} {bytes}")?),
            )
        } else {
            let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
            let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?;
            let progress = ProgressBar::new(file.metadata()?.len()).with_style(style);
            (path.display().to_string(), Box::new(file), progress)
        };
        let progress = progress.with_finish(ProgressFinish::AndClear);
        let input = BufReader::with_capacity(1 << 18, Box::new(progress.wrap_read(input)) as Box<dyn Read>);
        Ok(Self { name, input, progress, skip_unreadable })
    }

    /// Plays each request, and says how many lines were skipped.
    pub(super) fn for_each(
        self,
        mut play: impl FnMut(&Record<'_>, &mut Warnings) -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        let Self { name, mut input, progress, skip_unreadable } = self;
        let mut warnings = Warnings { name, line: 0, progress, seen: HashSet::new() };
        let (mut bytes, mut log, mut skipped) = (Vec::new(), AccessLog::default(), 0);
        loop {
            bytes.clear();
            warnings.line += 1;
            let read = input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut bytes);
            if read.with_context(|| warnings.place())? == 0 {
                return Ok(skipped);
            }
            if bytes.len() > MAX_LINE_BYTES {
                bail!("{}: a line may be at most {} MiB", warnings.place(), MAX_LINE_BYTES >> 20);
            }
            let line = std::str::from_utf8(&bytes).map(|line| line.trim_start_matches('\u{feff}').trim_ascii());
            let record = match line {
                Ok("") => continue,
                Ok(line) if memchr(b'\r', line.as_bytes()).is_some() => {
                    Err("lines end in a bare CR; save the file with LF or CRLF".to_owned())
                }
                Ok(line) if line.starts_with('{') => {
                    let unknown = |name: String| {
                        let message =
                            || Some(format!("a request has no {:?}, so it is ignored", format!("{name:.40}")));
                        warnings.once(&name, message);
                    };
                    json::read(line, unknown).map(Some)
                }
                Ok(line) if line.starts_with('[') => {
                    Err("write one JSON object a line, with no list around them".to_owned())
                }
                Ok(line) => log.read(line),
                Err(_) => Err("this is not UTF-8; decompress the file, or save it as UTF-8".to_owned()),
            };
            let cause = match record.and_then(|record| record.map(in_range).transpose()) {
                Ok(Some(record)) => {
                    play(&record, &mut warnings).with_context(|| warnings.place())?;
                    continue;
                }
                Ok(None) => "not an HTTP request".to_owned(),
                Err(cause) if skip_unreadable => cause,
                Err(cause) => bail!("{}: {cause} (--skip-unreadable goes on past such lines)", warnings.place()),
            };
            skipped += 1;
            match skipped.cmp(&MAX_NAMED_SKIPS) {
                Ordering::Less => warnings.warn(&format!("skipped: {cause}")),
                Ordering::Equal => warnings.warn(&format!("skipped, and later ones will not be named: {cause}")),
                Ordering::Greater => {}
            }
        }
    }
}

fn in_range(record: Record<'_>) -> Result<Record<'_>, String> {
    if record.at_us > MAX_TIME {
        return Err("the time is too far ahead; at_us counts microseconds since 1970".to_owned());
    }
    Ok(record)
}

/// Writes to standard error about the line being read.
pub(super) struct Warnings {
    name: String,
    line: u64,
    progress: ProgressBar,
    /// Hashes, since a name may be as long as a line.
    seen: HashSet<u64>,
}

impl Warnings {
    fn place(&self) -> String {
        format!("{}:{}", self.name, self.line)
    }

    fn warn(&self, message: &str) {
        self.progress.suspend(|| eprintln!("warning: {}: {message}", self.place()));
    }

    /// Gives any warning about a name the first time that the trace uses it.
    pub(super) fn once(&mut self, name: &str, message: impl FnOnce() -> Option<String>) {
        if self.seen.len() < MAX_NAMES && self.seen.insert(self.seen.hasher().hash_one(name)) {
            message().into_iter().for_each(|message| self.warn(&message));
        }
    }
}
