//! Text for a person at a terminal.

use std::io::{self, Write};

/// Writes rows in columns, with numbers on the right. The last column may be of any length.
pub(crate) fn write_table<const N: usize>(out: &mut impl Write, rows: &[[String; N]]) -> io::Result<()> {
    let columns: [(usize, bool); N] = std::array::from_fn(|column| {
        let cells = || rows.iter().map(|row| &row[column]);
        let is_number = cells().skip(1).all(|cell| cell.bytes().all(|byte| byte.is_ascii_digit()));
        (cells().map(|cell| cell.chars().count()).max().unwrap_or(0).min(200), is_number && rows.len() > 1)
    });
    for row in rows {
        let pad = |(cell, (width, is_number)): (&String, (usize, bool))| {
            if is_number { format!("  {cell:>width$}") } else { format!("  {cell:width$}") }
        };
        writeln!(out, "{}", row.iter().zip(columns).map(pad).collect::<String>().trim_end())?;
    }
    Ok(())
}

pub(crate) fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
