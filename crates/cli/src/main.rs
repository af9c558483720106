//! The `catraca` command.

mod check;
mod explain;
mod replay;
mod source;
mod table;
mod usage;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use catraca::PolicyError;
use catraca::policy::PolicySpec;
use clap::Parser;
use tracing_subscriber::filter::LevelFilter;

use crate::source::FileOrPreset;

/// Check, explain, replay and publish a rate-limit policy.
#[derive(Parser)]
#[command(name = "catraca", version)]
enum Command {
    /// Report a policy's errors, and warn of likely mistakes
    Check(check::Check),
    /// Show which rules apply to one request, and why the others do not
    Explain(explain::Explain),
    /// Play recorded requests or an access log through a policy
    Replay(replay::Replay),
    /// Print a policy as a Markdown limits page
    Docs(FileOrPreset),
    /// Show one client's usage in Redis
    Usage(usage::Client),
    /// Clear one client's usage and ban in Redis
    Reset(usage::Client),
    /// Print the JSON Schema of the policy file, for editors
    Schema,
}

fn run(command: Command, out: &mut impl Write) -> anyhow::Result<()> {
    match command {
        Command::Check(check) => check.run(out),
        Command::Explain(explain) => explain.run(out),
        Command::Replay(replay) => replay.run(out),
        Command::Docs(source) => Ok(out.write_all(source.load()?.limits_page().as_bytes())?),
        Command::Usage(client) => client.show(out),
        Command::Reset(client) => client.reset(out),
        Command::Schema => Ok(writeln!(out, "{:#}", schemars::schema_for!(PolicySpec).as_value())?),
    }
}

fn main() -> ExitCode {
    let command = Command::parse();
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(LevelFilter::WARN);
    log.without_time().with_target(false).init();

    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let result = run(command, &mut out);
    let flushed = out.flush();
    let Err(error) = result.and(flushed.map_err(Into::into)) else { return ExitCode::SUCCESS };
    // The reader has seen enough, as `head` does.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    match error.downcast_ref::<PolicyError>() {
        Some(error) => {
            error.problems().iter().for_each(|problem| check::report(annotate_snippets::Level::ERROR, problem))
        }
        None => eprintln!("error: {error:#}"),
    }
    ExitCode::FAILURE
}
