//! The slot's sequence lock and the readers of a table under loom, which tries every interleaving and every
//! reordering that the memory model allows. Their own source is compiled here, against loom's atomics.
#![allow(dead_code, unsafe_code, reason = "the included source serves a library")]

#[path = "../src/raw/slot.rs"]
mod slot;

#[path = "../src/raw/reader.rs"]
mod reader;

mod sync {
    pub(crate) use loom::hint::spin_loop;
    pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64 as ReaderWord, fence};
    pub(crate) use loom::thread::yield_now;

    /// loom's, with the `get_mut` that it lacks.
    pub(crate) struct AtomicU64(loom::sync::atomic::AtomicU64, u64);

    impl AtomicU64 {
        pub(crate) fn new(value: u64) -> Self {
            Self(value.into(), 0)
        }

        pub(crate) fn get_mut(&mut self) -> &mut u64 {
            self.1 = self.0.with_mut(|value| *value);
            &mut self.1
        }
    }

    impl std::ops::Deref for AtomicU64 {
        type Target = loom::sync::atomic::AtomicU64;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
}

use loom::{cell::Cell, sync::Arc, thread};
use slot::{Contents, Slot};

fn slot_with<T>(contents: Contents<T>) -> Arc<Slot<T>> {
    let slot = Slot::empty();
    slot.lock().put(1, 1, contents);
    Arc::new(slot)
}

#[test]
fn a_reader_sees_one_whole_key_or_nothing() {
    loom::model(|| {
        let slot = slot_with::<()>(Contents::Inline { head: 1, body: 1 });
        let writer = thread::spawn({
            let slot = slot.clone();
            move || slot.lock().put(2, 2, Contents::Inline { head: 2, body: 2 })
        });
        if let Some(seen) = slot.read() {
            assert_eq!([seen.tag.into(), seen.head, seen.body], [seen.word; 3]);
        }
        writer.join().unwrap();
    });
}

#[test]
fn of_two_writers_from_one_snapshot_one_wins() {
    loom::model(|| {
        let slot = slot_with::<()>(Contents::Inline { head: 0, body: 0 });
        let add = |slot: &Slot<()>| {
            let seen = slot.glance();
            u64::from(slot.overwrite_unchanged(&seen, seen.head + 1, seen.body + 1))
        };
        let other = thread::spawn({
            let slot = slot.clone();
            move || add(&slot)
        });
        let added = add(&slot) + other.join().unwrap();
        let seen = slot.read().unwrap();
        assert!(added > 0);
        assert_eq!((seen.head, seen.body), (added, added));
    });
}

#[test]
fn a_box_has_one_user_at_a_time_while_it_is_moved_out() {
    loom::model(|| {
        // loom fails the test if two threads reach this cell without an ordering between them.
        let slot = slot_with(Contents::Boxed { head: 0, value: Box::new(Cell::new(0)) });
        let charger = thread::spawn({
            let slot = slot.clone();
            move || {
                let mut guard = slot.lock_unchanged(&slot.glance())?;
                guard.boxed().map(|count| count.set(count.get() + 1))
            }
        });
        let (.., Contents::Boxed { value, .. }) = slot.lock().take() else { panic!("it was boxed") };
        assert_eq!(value.get(), u64::from(charger.join().unwrap().is_some()));
    });
}

#[test]
fn a_table_is_freed_only_after_its_readers() {
    use loom::sync::atomic::{AtomicBool, Ordering::*, fence};
    loom::model(|| {
        let shared = Arc::new((reader::Reader::default(), AtomicBool::new(true), Cell::new("the table")));
        let reading = thread::spawn({
            let shared = shared.clone();
            move || {
                let (reader, is_linked, table) = &*shared;
                for _ in 0..2 {
                    reader.enter();
                    fence(SeqCst);
                    let has_table = is_linked.load(Acquire);
                    reader.enter();
                    reader.leave();
                    assert!(!has_table || table.get() == "the table");
                    reader.leave();
                }
            }
        });
        let (reader, is_linked, table) = &*shared;
        is_linked.swap(false, AcqRel);
        fence(SeqCst);
        if (0..2).any(|_| !reader.is_inside()) {
            table.set("freed");
        }
        reading.join().unwrap();
    });
}
