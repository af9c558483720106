//! Two instructions that have no safe spelling.

/// Starts loading the cache line `offset` bytes after `value`, which need not be part of it.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T, offset: usize) {
    let address = std::ptr::from_ref(value).cast::<i8>().wrapping_add(offset);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch of any address changes nothing that a program can observe.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// The CPU's counter, or `None` where only quanta knows how to read it. quanta's own reading is a call, and the
/// registers that are saved around it are a tenth of a decision's instructions.
#[inline(always)]
pub(crate) fn counter() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it touches no memory.
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}
