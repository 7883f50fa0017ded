//! Child processes.

mod built_in_redis;
