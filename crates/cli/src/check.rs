use std::io::{self, IsTerminal, Write};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use anyhow::ensure;
use catraca::policy::Problem;
use clap::Args;

use crate::source::FileOrPreset;
use crate::table::plural;

#[derive(Args)]
pub(crate) struct Check {
    #[command(flatten)]
    source: FileOrPreset,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

impl Check {
    pub(crate) fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let policy = self.source.load()?;
        let warnings = policy.warnings();
        warnings.iter().for_each(|warning| report(Level::WARNING, warning));
        let counts =
            format!("{}, {}", plural(policy.rules().len() as u64, "rule"), plural(warnings.len() as u64, "warning"));
        ensure!(warnings.is_empty() || !self.strict, "{counts}");
        let state = if policy.is_enabled() { "" } else { "; the policy is switched off" };
        Ok(writeln!(out, "ok: {counts}{state}")?)
    }
}

/// Prints a problem to standard error, with its line of the file.
pub(crate) fn report(level: Level<'_>, problem: &Problem) {
    let mut group = Group::with_title(level.primary_title(problem.to_string()));
    if let Some(at) = &problem.position {
        let mark = AnnotationKind::Primary.span(at.span.clone());
        group = group.element(Snippet::source(&at.text).line_start(at.line).annotation(mark));
    }
    let is_coloured = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    eprintln!("{}\n", if is_coloured { Renderer::styled() } else { Renderer::plain() }.render(&[group]));
}
