//! Prints catraca's ratio to each peer beside its target.
//!
//! `ratios [--chart FILE] [ROW[:CELL] ...]` runs the rows whose ids start with a ROW, or all of them, and of each the
//! cells whose names contain CELL. Cells go to standard error as they finish, and the table to standard output.

mod chart;

use catraca_benches::rows::{self, memory};
use catraca_benches::{Kind, Peer, Row, interleaved, mean_and_tail};

/// A row against one of its peers.
struct Line {
    id: &'static str,
    work: &'static str,
    peer: Peer,
    unit: String,
    /// Geometric means over the cells.
    ours: f64,
    theirs: f64,
    worst: f64,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (chart, filters) = match &arguments[..] {
        [flag, side, keys, hits] if flag == memory::CHILD => {
            memory::fill(side, keys.parse()?, hits.parse()?);
            return Ok(());
        }
        [flag, file, filters @ ..] if flag == "--chart" => (Some(file), filters),
        filters => (None, filters),
    };
    let filters: Vec<_> = filters.iter().map(|filter| filter.split_once(':').unwrap_or((filter, ""))).collect();
    let (mut lines, mut alone) = (Vec::new(), String::new());
    for mut row in rows::all() {
        let wanted = |cell: &str| filters.iter().any(|(id, name)| row.id.starts_with(id) && cell.contains(name));
        row.cells.retain(|cell| filters.is_empty() || wanted(&cell.name));
        if !row.cells.is_empty() {
            lines.extend(measure(&row, &mut alone));
        }
    }
    if lines.is_empty() && alone.is_empty() {
        let ids: Vec<_> = rows::all().iter().map(|row| row.id).collect();
        return Err(format!("nothing matches; the rows are {}", ids.join(", ")).into());
    }
    print_table(&lines);
    print!("\n| Work | Mean, ns | p99.9, ns |\n|---|--:|--:|\n{alone}");
    if let Some(file) = chart {
        std::fs::write(file, chart::draw(&lines))?;
    }
    Ok(())
}

/// Cells without a peer add a line each to `alone`.
fn measure(row: &Row, alone: &mut String) -> Vec<Line> {
    let measure_cell = |cell: &catraca_benches::Cell| {
        let figures = match &cell.kind {
            Kind::Timed(set_up) => interleaved(&mut set_up()),
            Kind::Figures(_, measure) => measure(),
            Kind::Alone(threads, set_up) => mean_and_tail(*threads, set_up()),
        };
        if row.peers.is_empty() {
            let tail = figures.get(1).map_or(String::new(), |tail| format!("{tail:.0}"));
            *alone += &format!("| {}: {} | {:.0} | {tail} |\n", row.work, cell.name, figures[0]);
        }
        let peers = row.peers.iter().zip(&figures[1..]);
        let peers: String =
            peers.map(|(peer, theirs)| format!("  {} {theirs:.1} ({:.2}x)", peer.name, theirs / figures[0])).collect();
        eprintln!("{:<12} {:<44} {:>9.1} {:?}{peers}", row.id, cell.name, figures[0], cell.kind);
        figures
    };
    let cells: Vec<Vec<f64>> = row.cells.iter().map(measure_cell).collect();
    let mean = |side: usize| (cells.iter().map(|cell| cell[side].ln()).sum::<f64>() / cells.len() as f64).exp();
    let line = |(peer, side): (&Peer, usize)| Line {
        id: row.id,
        work: row.work,
        peer: *peer,
        unit: format!("{:?}", row.cells[0].kind),
        ours: mean(0),
        theirs: mean(side),
        worst: cells.iter().map(|cell| cell[side] / cell[0]).fold(f64::INFINITY, f64::min),
    };
    row.peers.iter().zip(1..).map(line).collect()
}

fn print_table(lines: &[Line]) {
    println!("| Work | catraca | Peer | Its cost | Ratio | Worst cell | Target |\n|---|--:|---|--:|--:|--:|---|");
    for Line { work, peer, unit, ours, theirs, worst, .. } in lines {
        let (name, ratio) = (peer.name, theirs / ours);
        let floor = if peer.floor > 0.0 { format!(", no cell under {}x", peer.floor) } else { String::new() };
        let met = if ratio >= peer.target && *worst >= peer.floor { "met" } else { "**missed**" };
        let target = if peer.target > 0.0 { format!("{}x{floor}: {met}", peer.target) } else { "none".into() };
        println!("| {work} | {ours:.0} {unit} | {name} | {theirs:.0} {unit} | {ratio:.2}x | {worst:.2}x | {target} |");
    }
}
