//! Reading, checking and publishing policies. What they decide is tested through `Gate`, in the catraca crate.

mod errors;
mod loading;
mod page;
mod robustness;
mod warnings;
