//! Both in-process stores, through their public interface.

use catraca_store::{MemoryStore, ShardedStore, StoreConfig, conformance};
use futures_lite::future::block_on;

#[test]
fn the_sharded_store_conforms() {
    block_on(conformance::run(|clock| ShardedStore::with_config(StoreConfig::new().clock(clock))));
}

#[test]
fn the_memory_store_conforms() {
    block_on(conformance::run(|clock| MemoryStore::with_config(StoreConfig::new().clock(clock))));
}
