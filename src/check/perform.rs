//! Performs the file's actions that no schedule controls: those that set the state, and those that read it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, anyhow};

use super::action::{Action, Variables};
use super::command::Shape;
use super::counts::parse_integer_at;
use super::explorer::{A, B};
use super::harness::{CALL_TIMEOUT, Harness};
use super::service::{Role, Service};
use super::spec::{Reader, Sale, Scenario};
use crate::harness::wire::{Access, Request, Store, escape_bytes};

const PEEK_TIMEOUT: Duration = Duration::from_secs(1);

/// One read of a number. If it went through the service, a timer's commands may be among these.
pub struct Trace {
    pub value: i64,
    pub resources: BTreeSet<String>,
    /// The commands that the service sent.
    pub shapes: Vec<Shape>,
}

impl Harness<'_> {
    /// A request goes to each copy from `first_copy` on, since each may cache that it has sold out.
    pub async fn set_stock(
        &self,
        sale: &Sale,
        stock: u64,
        first_copy: usize,
    ) -> anyhow::Result<()> {
        let mut variables = Variables::default().with_value("stock", stock);
        for action in &sale.set_stock {
            let last_copy = if matches!(action, Action::Http(_)) {
                B
            } else {
                first_copy
            };
            for copy in first_copy..=last_copy {
                self.perform_action(action, &mut variables, copy, CALL_TIMEOUT)
                    .await
                    .context("`set_stock` failed")?;
            }
        }
        Ok(())
    }

    pub async fn run_before_steps(&mut self, scenario: &Scenario) -> anyhow::Result<()> {
        let mut variables = Variables::default();
        for (index, action) in scenario.before.iter().enumerate() {
            let done = self
                .perform_action(action, &mut variables, A, CALL_TIMEOUT)
                .await;
            done.with_context(|| format!("line {}: `before` failed", scenario.get_line(index)))?;
        }
        self.variables = variables;
        Ok(())
    }

    /// An HTTP action goes to `B`'s copy.
    pub async fn read_number(&self, reader: &Reader) -> anyhow::Result<i64> {
        self.read_number_with_timeout(reader, CALL_TIMEOUT).await
    }

    /// Reads a number, and finds the resources that it comes from. No order may be running.
    pub async fn trace_reader(&mut self, reader: &Reader) -> anyhow::Result<Trace> {
        self.stores.redis.clear_command_log().await?;
        let value = self.read_number(reader).await?;
        let redis = &self.stores.redis;
        let is_direct = |it: &Action| matches!(it, Action::Redis(_) | Action::Sql(_));
        let is_direct = reader.actions.iter().all(is_direct);
        let port = redis.read_own_port().await?.filter(|_| is_direct);
        let keys = redis.read_logged_keys(port).await?.keys;
        let mut resources: BTreeSet<_> = keys
            .iter()
            .map(|it| redis.keyspace.name_resource(it))
            .collect();
        let commands = self.drain_commands().into_iter().filter(|_| !is_direct);
        let mut requests: Vec<_> = commands.map(|(_, it)| it.request).collect();
        let shapes = requests.iter().map(Shape::from_request).collect();
        requests.extend(reader.actions.iter().filter_map(|action| match action {
            Action::Sql(sql) => Some(Request::new(
                Store::Postgres,
                vec![sql.clone()],
                Access::Read,
            )),
            _ => None,
        }));
        if let Some(sql) = &self.stores.sql {
            let statements = requests.iter().filter(|it| it.store != Store::Redis);
            resources.extend(statements.flat_map(|it| sql.sessions.list_reads(it)));
        }
        Ok(Trace {
            value,
            resources,
            shapes,
        })
    }

    /// Reads each count during a sale, without the service. That of `get_stock` is first if it can be read.
    pub async fn peek_counts(&self) -> Vec<i64> {
        let mut values = Vec::new();
        if let Some(sale) = self.get_sale().filter(|it| !it.get_stock.uses_http()) {
            values.extend(
                self.read_number_with_timeout(&sale.get_stock, PEEK_TIMEOUT)
                    .await,
            );
        }
        let counts = self.profile.counts.read_all(&self.stores).await;
        values.extend(counts.into_iter().flatten().map(|(_, value)| value));
        values
    }

    async fn read_number_with_timeout(
        &self,
        reader: &Reader,
        call_timeout: Duration,
    ) -> anyhow::Result<i64> {
        let key = reader.key;
        let mut variables = self.variables.clone();
        let mut result = None;
        for action in &reader.actions {
            let done = self
                .perform_action(action, &mut variables, B, call_timeout)
                .await;
            result = done.with_context(|| format!("`{key}` failed"))?;
        }
        let result = result.with_context(|| format!("`{key}` gave no value"))?;
        let pointer = reader.pointer.as_deref();
        parse_integer_at(&result, pointer.unwrap_or_default()).ok_or_else(|| {
            let result: String = escape_bytes(result.as_bytes()).chars().take(200).collect();
            match pointer {
                Some(at) => anyhow!("`{key}` gave `{result}`, with no whole number at {at}"),
                None => anyhow!(
                    "`{key}` gave `{result}`, which is not a whole number; \
                     if it is JSON, say where the number is with json = \"/pointer\""
                ),
            }
        })
    }

    async fn perform_action(
        &self,
        action: &Action,
        variables: &mut Variables,
        copy: usize,
        call_timeout: Duration,
    ) -> anyhow::Result<Option<String>> {
        let service = &self.services[copy];
        match action {
            Action::Redis(words) => {
                let words: Vec<_> = words
                    .iter()
                    .map(|word| variables.substitute(word, str::to_owned))
                    .collect();
                self.stores.redis.run_command(words).await
            }
            Action::Sql(sql) => {
                self.stores
                    .get_sql()?
                    .run_sql(&variables.substitute(sql, |it| it.replace('\'', "''")))
                    .await
            }
            Action::Shell(command) => {
                service.forward_commands();
                let command = &variables.substitute(command, quote_for_shell);
                let url = Some(format!("http://{}", service.endpoint.address));
                let finished =
                    Service::start(self.spec, &self.stores, Role::Script { command, url }).await?;
                Ok(Some(finished.endpoint.processes.read_log()))
            }
            Action::Http(call) => service
                .send_request(call, variables, call_timeout)
                .await
                .map(Some),
        }
    }
}

/// A backslash before each character that a shell could take for syntax.
fn quote_for_shell(value: &str) -> String {
    let escaped = value.chars().map(|it| match it {
        '\n' => "'\n'".to_owned(),
        _ if it.is_alphanumeric() || "-_.,:/+=@%".contains(it) => it.into(),
        _ => format!("\\{it}"),
    });
    escaped.collect()
}
