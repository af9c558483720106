use catraca_store::Clock;

/// Completes once `clock` has reached `time`, on any runtime or none.
pub(crate) async fn sleep_until(clock: &Clock, time: u64) {
    match clock.as_manual() {
        Some(manual) => manual.sleep_until(time).await,
        None => futures_timer::Delay::new(clock.until(time)).await,
    }
}
