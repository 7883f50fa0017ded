//! The state of `WATCH` in Redis. `EXEC` fails after any write to a watched key, even one that restores
//! its value, so the keys' contents do not determine it.

use std::collections::BTreeMap;

use super::{Footprint, get_subject};
use crate::check::explorer::{ActorId, Write, hash_value};

#[derive(Debug, Default)]
pub struct Watches {
    /// Each resource that was watched in any run, and for each actor that watches it now, what has
    /// happened since each of its `WATCH` commands.
    resources: BTreeMap<String, BTreeMap<ActorId, Vec<Touch>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Touch {
    None,
    /// A write that left the content as it was. Redis counts some of those.
    Maybe(u64),
    Changed,
}

impl Watches {
    pub fn count_resources(&self) -> usize {
        self.resources.len()
    }

    pub fn reset(&mut self) {
        self.resources.values_mut().for_each(BTreeMap::clear);
    }

    pub fn observe_command(
        &mut self,
        actor: ActorId,
        name: &str,
        reply: Option<&str>,
        footprint: &mut Footprint,
    ) {
        if name == "EXEC" && reply == Some("(nil)") {
            footprint.modified.clear();
        }
        for resource in footprint.reads.iter().filter(|_| name == "WATCH") {
            self.resources.entry(resource.clone()).or_default();
        }
        for (resource, watchers) in &mut self.resources {
            let before = watchers.clone();
            let is_modified = footprint.modified.contains(resource);
            let is_watched = name == "WATCH" && footprint.reads.contains(resource);
            if name == "EXEC" {
                watchers.remove(&actor);
            }
            if is_watched {
                watchers.entry(actor).or_default().push(Touch::None);
            } else if is_modified {
                let touch = match footprint.writes.iter().any(|it| it.resource == *resource) {
                    true => Touch::Changed,
                    false => Touch::Maybe(hash_value(&(name, reply))),
                };
                for last in watchers.values_mut().filter_map(|it| it.last_mut()) {
                    *last = touch.max(*last);
                }
            }
            let resource = format!("watch {}", get_subject(resource));
            if *watchers != before {
                let content = if watchers.is_empty() {
                    0
                } else {
                    hash_value(watchers)
                };
                footprint.writes.push(Write {
                    resource,
                    content,
                    ..Write::default()
                });
            } else if is_modified || name == "EXEC" {
                footprint.reads.push(resource);
            }
        }
    }
}
