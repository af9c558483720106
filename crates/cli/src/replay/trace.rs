//! Streams a trace, a line at a time.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use catraca::ManualClock;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::access_log::AccessLog;
use super::json;
use super::record::Record;

const MAX_LINE_BYTES: usize = 16 << 20;
const MAX_WARNINGS: usize = 20;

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
    pub(super) fn for_each(mut self, mut play: impl FnMut(&Record<'_>) -> anyhow::Result<()>) -> anyhow::Result<u64> {
        let latest = ManualClock::at(u64::MAX).now();
        let (mut bytes, mut log) = (Vec::new(), AccessLog::default());
        let (mut unknown_names, mut skipped) = (HashSet::new(), 0);
        for number in 1u64.. {
            bytes.clear();
            let read = self.input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut bytes);
            let place = || format!("{}:{number}", self.name);
            if read.with_context(place)? == 0 {
                break;
            }
            ensure!(bytes.len() <= MAX_LINE_BYTES, "{}: a line may be at most {} MiB", place(), MAX_LINE_BYTES >> 20);
            let warn = |message: &str| self.progress.suspend(|| eprintln!("warning: {}: {message}", place()));
            let unknown = |name: String| {
                if unknown_names.len() < MAX_WARNINGS && !unknown_names.contains(&name) {
                    warn(&format!(
                        "a request has no {:?}, so it is ignored",
                        name.chars().take(40).collect::<String>()
                    ));
                    unknown_names.insert(name);
                }
            };
            let record = match std::str::from_utf8(&bytes).map(|line| line.trim_start_matches('\u{feff}').trim_ascii())
            {
                Ok("") => continue,
                Ok(line) if line.starts_with('{') => json::read(line, unknown).map(Some),
                Ok(line) => log.read(line),
                Err(_) => Err("this is not UTF-8; decompress the file, or save it as UTF-8".to_owned()),
            };
            let cause = match record {
                Ok(Some(record)) if record.at_us <= latest => {
                    play(&record).with_context(place)?;
                    continue;
                }
                Ok(Some(_)) => Some("the time is too far ahead; at_us counts microseconds since 1970".to_owned()),
                Ok(None) => None,
                Err(cause) => Some(cause),
            };
            if let Some(cause) = cause.as_ref().filter(|_| !self.skip_unreadable) {
                bail!("{}: {cause} (--skip-unreadable goes on past such lines)", place());
            }
            skipped += 1;
            match skipped.cmp(&(MAX_WARNINGS as u64 + 1)) {
                std::cmp::Ordering::Less => {
                    warn(&format!("skipped: {}", cause.as_deref().unwrap_or("not an HTTP request")))
                }
                std::cmp::Ordering::Equal => warn("skipped, and later ones will not be named"),
                std::cmp::Ordering::Greater => {}
            }
        }
        Ok(skipped)
    }
}
