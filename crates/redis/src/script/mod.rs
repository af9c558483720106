//! The Lua script, and what goes to it and comes back.

mod answer;
mod batch;
mod request;

use std::sync::LazyLock;

pub(crate) use answer::{Answer, Reply};
pub(crate) use batch::command;
pub(crate) use request::{Operation, Request};

const SOURCE: &str = concat!(
    include_str!("prelude.lua"),
    // Arguments, because each variable that a function captures is an allocation in every call.
    "local function load_steps(KEYS, program, now, manual, fetched, values, printed, digits, lifetime)\n",
    include_str!("words.lua"),
    include_str!("window.lua"),
    include_str!("gcra.lua"),
    include_str!("log.lua"),
    include_str!("steps.lua"),
    "end\n",
    include_str!("trial.lua"),
    include_str!("main.lua"),
);

static DIGEST: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned());
