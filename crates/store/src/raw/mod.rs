//! The only `unsafe` in catraca: a slot that is read without a lock, a table that is replaced while being read, and
//! two CPU instructions.
//!
//! A lock per shard costs two contended atomic writes on every decision, refusals included: on one hot key, several
//! times what the rest of a refusal takes. A slot that carries its own lock costs one write, on the line that is
//! needed anyway, and a refusal costs none. What this module exports is safe to use.
#![allow(unsafe_code)]

mod cpu;
mod pin;
mod published;
mod reader;
mod slot;

pub(crate) use cpu::{counter, prefetch};
pub(crate) use pin::Pin;
pub(crate) use published::{Items, MAX_SHORT, Owned, Published};
pub(crate) use slot::{Contents, Slot, SlotGuard, Snapshot};
