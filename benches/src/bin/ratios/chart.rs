//! The README's chart: for each headline row, catraca's cost as a share of the peer's.

use crate::Line;

const HEADLINE_ROWS: [&str; 7] = ["gcra", "window", "log", "bytes", "tower-headers", "chatwoot", "redis-256"];
const LABELS: f64 = 290.0;
const BARS: f64 = 330.0;
const ROW: f64 = 50.0;

pub(crate) fn draw(lines: &[Line]) -> String {
    let headlines: Vec<&Line> =
        HEADLINE_ROWS.iter().filter_map(|id| lines.iter().find(|line| line.id == *id)).collect();
    let height = 48.0 + ROW * headlines.len() as f64;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 860 {height}' width='860' font-family='sans-serif' \
         font-size='13' fill='#24292f'>\n<rect width='100%' height='100%' rx='6' fill='#fff'/>\n\
         <text x='16' y='26' font-weight='bold'>Cost beside each peer, in the same run. Shorter is better.</text>\n"
    );
    for (index, Line { work, peer, unit, ours, theirs, .. }) in headlines.into_iter().enumerate() {
        let top = 46.0 + ROW * index as f64;
        svg += &format!("<text x='16' y='{}'>{work}</text>\n", top + 22.0);
        let verdict = format!("catraca {ours:.0} {unit} ({:.1}x)", theirs / ours);
        let bars = [(ours, "#1a7f64", verdict), (theirs, "#afb8c1", format!("{} {theirs:.0} {unit}", peer.name))];
        for ((cost, colour, label), y) in bars.into_iter().zip([top, top + 19.0]) {
            let width = BARS * cost / ours.max(*theirs);
            svg += &format!("<rect x='{LABELS}' y='{y}' width='{width:.0}' height='16' rx='2' fill='{colour}'/>\n");
            svg += &format!("<text x='{:.0}' y='{}'>{label}</text>\n", LABELS + width + 6.0, y + 13.0);
        }
    }
    svg + "</svg>\n"
}
