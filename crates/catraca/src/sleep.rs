use catraca_store::Clock;
use futures_lite::FutureExt;

/// Completes once `clock` has reached `time`, on any runtime or none.
pub(crate) async fn sleep_until(clock: &Clock, time: u64) {
    match clock.as_manual() {
        Some(manual) => manual.sleep_until(time).await,
        None => futures_timer::Delay::new(clock.until(time)).await,
    }
}

/// `None` if `clock` passes `deadline` before `work` completes.
pub(crate) async fn within<T>(clock: &Clock, deadline: Option<u64>, work: impl Future<Output = T>) -> Option<T> {
    let Some(deadline) = deadline else { return Some(work.await) };
    let too_late = async {
        sleep_until(clock, deadline.saturating_add(1)).await;
        None
    };
    async { Some(work.await) }.or(too_late).await
}
