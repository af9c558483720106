//! The primitives that the stores synchronise with. The model-checked tests compile the stores against their own.

pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::atomic::AtomicU64 as ReaderWord;
pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, fence};
pub(crate) use std::thread::yield_now;

pub(crate) use parking_lot::{Mutex, MutexGuard};
