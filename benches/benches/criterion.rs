//! Every timed cell under criterion, with the peers in the same group. Select with a filter: `cargo bench -p
//! catraca-benches -- 'gcra/10000 strings'`.

use std::cell::LazyCell;
use std::time::Duration;

use catraca_benches::{Kind, on_threads, rows};
use criterion::Criterion;

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(600))
        .configure_from_args();
    for row in rows::all() {
        for cell in row.cells.iter().filter(|cell| !matches!(cell.kind, Kind::Figures(..))) {
            let set_up = || match &cell.kind {
                Kind::Timed(set_up) => set_up(),
                Kind::Alone(threads, set_up) => vec![on_threads(*threads, set_up())],
                Kind::Figures(..) => unreachable!("it is not timed"),
            };
            // Setting up a million keys is slow, so a cell that the filter leaves out must not do it.
            let sides = LazyCell::new(|| std::cell::RefCell::new(set_up()));
            let mut group = criterion.benchmark_group(format!("{}/{}", row.id, cell.name));
            for (index, name) in ["catraca"].into_iter().chain(row.peers.iter().map(|peer| peer.name)).enumerate() {
                group.bench_function(name, |bencher| bencher.iter_custom(&mut sides.borrow_mut()[index]));
            }
        }
    }
    criterion.final_summary();
}
