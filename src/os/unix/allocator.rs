//! Keeping the allocator from holding on to freed memory.

/// glibc keeps up to 64 MiB of freed memory for each thread. That makes large messages cheaper, but
/// is outside any budget. Once the process has this many bytes, large blocks are returned for good.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn return_freed_memory_above(bytes: usize) {
    static RETURNING: std::sync::Once = std::sync::Once::new();
    const LARGE_BLOCK: i32 = 256 << 10;

    if !RETURNING.is_completed() && resident_bytes().is_none_or(|resident| resident > bytes) {
        #[expect(unsafe_code, reason = "the standard library cannot tune the allocator")]
        // SAFETY: these take only integers, and lock the allocator themselves.
        RETURNING.call_once(|| unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BLOCK);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 4 * LARGE_BLOCK);
            libc::malloc_trim(0);
        });
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn resident_bytes() -> Option<usize> {
    let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
    sizes.split(' ').nth(1)?.parse::<usize>().ok()?.checked_mul(rustix::param::page_size())
}

/// Nothing is done for other allocators.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn return_freed_memory_above(_: usize) {}
