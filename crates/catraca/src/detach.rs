/// Finishes a call to a shared store that nobody awaits any more: on the caller's runtime, or else on a thread.
pub(crate) fn detach(work: impl Future<Output = ()> + Send + 'static) {
    #[cfg(feature = "tokio")]
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        return drop(runtime.spawn(work));
    }
    let thread = std::thread::Builder::new().name("catraca-settle".into());
    if let Err(error) = thread.spawn(|| futures_lite::future::block_on(work)) {
        tracing::warn!(%error, "a charge stands as it was, because no thread can be started to settle it");
    }
}
