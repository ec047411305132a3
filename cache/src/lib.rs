//! A store of results addressed by key, with its index, locks and garbage collection.
//! It handles files and hashes, and does not interpret them.

mod atomic;
mod deduplicate;
mod digest;
mod entry;
mod finalize;
mod gc;
mod index;
mod listing;
mod pins;
mod sharing;
mod store;
mod tree;
mod work;

pub use atomic::write_atomically;
pub use digest::Digest;
pub use entry::{Entry, Lookup, Manifest, Provenance};
pub use gc::{CacheItem, GarbageCollector};
pub use index::Index;
pub use listing::{AUXILIARY_DIRECTORY_NAME, ContentMismatch, Listing, SIDECAR_FILE_NAME};
pub use pins::{Pins, Root, is_access_denied};
pub use store::{Cache, generate_unique_name, list_directory};
pub use tree::{FileFilter, copy_tree};
pub use work::{LockMode, WorkDirectory, WorkLock};
