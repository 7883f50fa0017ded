//! The rule that decides which Redis is the ledger's one writer.
//!
//! A copy of a shop has the same data as the original, so nothing in Redis can tell them apart. The
//! ledger therefore records the writer's names: its addresses, which outlast a restart or a failover,
//! and its run id and replication id, which are the same under every address.

/// The number of a writer's earlier names that are kept.
const MAX_NAMES: usize = 64;

/// How this process reaches its Redis.
#[derive(Debug, Clone, Default)]
pub struct RedisIdentity {
    pub addresses: Vec<String>,
    pub database: i64,
    /// Whether it has no other address. An earlier one, such as a path before a rename, is then not its own.
    pub has_all_addresses: bool,
}

/// A partition's writer, as the ledger records it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Writer {
    /// 0 if there has been none.
    pub epoch: i64,
    pub names: Vec<String>,
    pub state: WriterState,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum WriterState {
    #[default]
    Active,
    /// Another Redis is taking over. The writer must stop, and export what it has.
    Releasing,
    Released,
}

/// What a Redis is to the ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It may become the writer: there is none, or it has been promoted in that one's place.
    Candidate,
    Writer(WriterState),
    Other,
}

impl Role {
    /// Whether it may write to the ledger without a take-over.
    pub fn is_writer(self) -> bool {
        matches!(self, Self::Candidate | Self::Writer(WriterState::Active))
    }
}

impl RedisIdentity {
    pub(super) fn list_names<'a>(
        &'a self,
        server_ids: impl IntoIterator<Item = &'a str>,
    ) -> Vec<String> {
        let names = self.addresses.iter().map(String::as_str).chain(server_ids);
        names.map(|name| self.format_name(name)).collect()
    }

    pub(super) fn format_name(&self, name: &str) -> String {
        format!("{name}/{}", self.database)
    }
}

impl Writer {
    pub(super) fn is_active(&self, name: &String) -> bool {
        self.state == WriterState::Active && self.names.contains(name)
    }

    pub fn get_role(&self, names: &[String]) -> Role {
        match names.iter().any(|name| self.names.contains(name)) {
            _ if self.epoch == 0 => Role::Candidate,
            true => Role::Writer(self.state),
            false => Role::Other,
        }
    }

    /// The record with the Redis called `names` as the active writer. An earlier one can then no longer append.
    pub fn with_active_writer(&self, names: &[String], keeps_other_names: bool) -> Self {
        let role = self.get_role(names);
        let mut all_names = Vec::from(names);
        if keeps_other_names && matches!(role, Role::Writer(_)) {
            let others = self.names.iter().filter(|name| !names.contains(name));
            all_names.extend(others.take(MAX_NAMES).cloned());
        }
        Self {
            epoch: self.epoch + i64::from(role != Role::Writer(WriterState::Active)),
            names: all_names,
            state: WriterState::Active,
        }
    }

    pub fn with_state(&self, state: WriterState) -> Self {
        Self {
            state,
            ..self.clone()
        }
    }
}

impl WriterState {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Releasing => "releasing",
            Self::Released => "released",
        }
    }

    /// An unknown name does not count as active.
    pub(super) fn from_name(name: &str) -> Self {
        let known = [Self::Active, Self::Released];
        known
            .into_iter()
            .find(|state| state.as_str() == name)
            .unwrap_or(Self::Releasing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two servers, each with two addresses, restart and take over in a random order.
    #[test]
    fn at_most_one_server_is_the_writer_and_a_new_one_has_a_new_epoch() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut writer = Writer::default();
        let mut run_ids = [0, 1];
        let mut owner = None;
        for step in 2..5000 {
            let server = rng.usize(..2);
            if rng.u8(..4) == 0 {
                run_ids[server] = step;
            }
            let identity = RedisIdentity {
                addresses: vec![format!("server-{server}:{}", rng.u8(..2))],
                ..RedisIdentity::default()
            };
            let names = identity.list_names([&*run_ids[server].to_string()]);
            let role = writer.get_role(&names);
            assert_eq!(role == Role::Candidate, owner.is_none());
            assert!(!matches!(role, Role::Writer(_)) || owner == Some(server));
            if role != Role::Other || rng.u8(..100) == 0 {
                let next = writer.with_active_writer(&names, true);
                assert!(owner == Some(server) || next.epoch > writer.epoch);
                assert_eq!(next.get_role(&names), Role::Writer(WriterState::Active));
                assert!(next.names.len() <= MAX_NAMES + names.len());
                (writer, owner) = (next, Some(server));
            }
        }
    }

    #[test]
    fn another_database_of_the_same_process_is_another_redis() {
        let list_names = |database| {
            let addresses = vec!["host:6379".to_owned()];
            RedisIdentity {
                addresses,
                database,
                has_all_addresses: false,
            }
            .list_names(Some("run"))
        };
        let writer = Writer::default().with_active_writer(&list_names(0), true);
        assert_eq!(writer.get_role(&list_names(1)), Role::Other);
    }
}
