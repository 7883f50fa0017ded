//! The file that says how to run a service, and what to race in it.

mod ignore;
mod scenario;
mod step;
mod text;

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use regex::Regex;
use serde::Deserialize;

pub(super) use self::ignore::IgnoreList;
pub(super) use self::scenario::{Invariant, Scenario};
use self::step::{Step, collect_actions, collect_requests};
use self::text::{OneOrMore, deserialize_pattern, explain_toml_error, read_text_file};
use super::action::{Action, HttpCall};
use crate::harness::wire::Store;

const MAX_FILE_MIB: u64 = 1;
const MAX_SCHEMA_MIB: u64 = 256;

#[derive(Debug)]
pub struct Spec {
    pub(super) name: String,
    pub(super) directory: PathBuf,
    pub(super) run: String,
    pub(super) setup: Option<String>,
    pub(super) workers: Vec<String>,
    /// The sale of stock, if there is one, and then each scenario.
    pub(super) workloads: Vec<Workload>,
    /// Keys, tables and columns that are not judged.
    pub(super) ignore: IgnoreList,
    /// Servers that the service may use although they are behind no proxy.
    pub(super) external: Vec<SocketAddr>,
    pub(super) fixed_ports: Option<FixedPorts>,
    pub(super) sold: SoldRule,
    /// The text of the schema.
    pub(super) schema: Option<String>,
    pub(super) sql_store: Option<Store>,
    /// The length of a lease that Redis does not show as an expiry.
    pub(super) lease: Option<Duration>,
}

#[derive(Debug)]
pub(super) enum Workload {
    Sale(Sale),
    Scenario(Scenario),
}

#[derive(Debug)]
pub(super) struct Sale {
    /// Only the last request is raced.
    pub buy: Vec<HttpCall>,
    pub set_stock: Vec<Action>,
    pub get_stock: Reader,
    pub get_other_stock: Vec<Reader>,
}

/// How to read one number.
#[derive(Debug)]
pub(super) struct Reader {
    /// The file's key, for messages.
    pub key: &'static str,
    /// The last one gives the number.
    pub actions: Vec<Action>,
    /// Where the number is in that result, if the result is JSON.
    pub pointer: Option<String>,
}

/// The ports that the service's source names.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FixedPorts {
    pub http: Option<NonZeroU16>,
    pub redis: Option<NonZeroU16>,
    #[serde(alias = "mysql")]
    pub postgres: Option<NonZeroU16>,
}

/// How a sale is distinguished from a refusal. All the parts that are given must match.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SoldRule {
    pub status: Option<u16>,
    #[serde(default, deserialize_with = "deserialize_pattern")]
    pub body: Option<Regex>,
    #[serde(default, deserialize_with = "deserialize_pattern")]
    pub log: Option<Regex>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoreName {
    Redis,
    Postgres,
    #[serde(alias = "mariadb")]
    Mysql,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawSpec {
    run: String,
    setup: Option<String>,
    workers: Option<OneOrMore<String>>,
    stores: Option<OneOrMore<StoreName>>,
    buy: Option<OneOrMore<Step>>,
    set_stock: Option<OneOrMore<Step>>,
    get_stock: Option<OneOrMore<Step>>,
    get_other_stock: Option<OneOrMore<Step>>,
    scenario: Option<OneOrMore<Scenario>>,
    ignore: Option<OneOrMore<String>>,
    external: Option<OneOrMore<String>>,
    fixed_ports: Option<FixedPorts>,
    #[serde(default)]
    sold: SoldRule,
    schema: Option<PathBuf>,
    #[serde(default)]
    postgres: bool,
    lease: Option<String>,
}

impl Spec {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let text = read_text_file(path, MAX_FILE_MIB)?;
        Self::parse(path, &text).with_context(|| path.display().to_string())
    }

    fn parse(path: &Path, text: &str) -> anyhow::Result<Self> {
        let mut raw: RawSpec =
            toml::from_str(text).map_err(|error| explain_toml_error(text, error))?;
        let directory = std::path::absolute(path)?.with_file_name("");
        ensure!(!raw.run.trim().is_empty(), "`run` is empty");
        let mut workloads = Vec::from_iter(Sale::parse(&mut raw)?.map(Workload::Sale));
        for (index, mut scenario) in OneOrMore::into_list(raw.scenario).into_iter().enumerate() {
            scenario.locate_steps(text, index);
            let name = Some(scenario.name.as_str());
            ensure!(
                workloads.iter().all(|it| it.get_name() != name),
                "two scenarios are called `{}`",
                scenario.name
            );
            workloads.push(Workload::Scenario(scenario));
        }
        ensure!(
            !workloads.is_empty(),
            "give a `[[scenario]]`, or `buy`, `set_stock` and `get_stock`"
        );
        let mut external = Vec::new();
        for address in OneOrMore::into_list(raw.external) {
            let resolved = address.to_socket_addrs();
            external.extend(resolved.with_context(|| {
                format!("`external`: `{address}` is not a known host and port")
            })?);
        }
        let schema = raw
            .schema
            .map(|name| read_text_file(&directory.join(name), MAX_SCHEMA_MIB));
        let lease = raw.lease.map(|text| humantime::parse_duration(&text));
        let stores = OneOrMore::into_list(raw.stores);
        let has_sql = schema.is_some() || workloads.iter().any(Workload::has_sql);
        let sql_store = match (
            raw.postgres || stores.contains(&StoreName::Postgres),
            stores.contains(&StoreName::Mysql),
        ) {
            (true, true) => bail!("`stores` may have Postgres or MySQL, but not both"),
            (false, true) => Some(Store::Mysql),
            (has_postgres, false) => (has_postgres || has_sql).then_some(Store::Postgres),
        };
        Ok(Self {
            name: path.display().to_string(),
            schema: schema.transpose().context("`schema`")?,
            lease: (lease.transpose()).context("`lease` must be a time such as \"30s\"")?,
            run: raw.run,
            setup: raw.setup,
            workers: OneOrMore::into_list(raw.workers),
            sold: raw.sold,
            ignore: IgnoreList::new(&OneOrMore::into_list(raw.ignore))?,
            fixed_ports: raw.fixed_ports,
            directory,
            workloads,
            external,
            sql_store,
        })
    }
}

impl Sale {
    fn parse(raw: &mut RawSpec) -> anyhow::Result<Option<Self>> {
        let keys = [
            &mut raw.buy,
            &mut raw.set_stock,
            &mut raw.get_stock,
            &mut raw.get_other_stock,
        ];
        if keys.iter().all(|it| it.is_none()) {
            return Ok(None);
        }
        let [buy, set_stock, get_stock, others] = keys.map(Option::take);
        let require = |key, steps: Option<OneOrMore<Step>>| {
            steps
                .map(|it| it.0)
                .with_context(|| format!("missing field `{key}`"))
        };
        let set_stock = collect_actions("set_stock", require("set_stock", set_stock)?)?;
        let has_placeholder = set_stock
            .iter()
            .flat_map(Action::list_placeholders)
            .any(|it| it == "stock");
        ensure!(
            has_placeholder,
            "`set_stock` must have {{stock}} where the number goes"
        );
        let others = OneOrMore::into_list(others)
            .into_iter()
            .map(|it| Reader::new("get_other_stock", vec![it]));
        Ok(Some(Self {
            buy: collect_requests("buy", require("buy", buy)?)?,
            set_stock,
            get_stock: Reader::new("get_stock", require("get_stock", get_stock)?)?,
            get_other_stock: others.collect::<anyhow::Result<_>>()?,
        }))
    }
}

impl Workload {
    /// A sale has none.
    pub fn get_name(&self) -> Option<&str> {
        match self {
            Self::Sale(_) => None,
            Self::Scenario(scenario) => Some(&scenario.name),
        }
    }

    fn has_sql(&self) -> bool {
        let (actions, readers): (_, Vec<_>) = match self {
            Self::Sale(sale) => (
                &sale.set_stock,
                sale.get_other_stock
                    .iter()
                    .chain([&sale.get_stock])
                    .collect(),
            ),
            Self::Scenario(it) => (
                &it.before,
                it.invariants.iter().map(|it| &it.reader).collect(),
            ),
        };
        readers
            .iter()
            .flat_map(|it| &it.actions)
            .chain(actions)
            .any(|it| matches!(it, Action::Sql(_)))
    }
}

impl Reader {
    fn new(key: &'static str, mut steps: Vec<Step>) -> anyhow::Result<Self> {
        let pointers: Vec<_> = steps.iter_mut().map(|it| it.pointer.take()).collect();
        let actions = collect_actions(key, steps)?;
        ensure!(!actions.is_empty(), "`{key}` is empty");
        Ok(Self {
            key,
            actions,
            pointer: pointers.into_iter().next_back().flatten(),
        })
    }

    pub fn uses_http(&self) -> bool {
        self.actions
            .iter()
            .any(|action| matches!(action, Action::Http(_)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = r#"
        run = "serve"
        buy = { http = "POST /buy" }
        set_stock = [{ redis = ["DEL a", "SET s {stock}"] }, { sql = "SELECT 1" }]
        get_stock = { http = "GET /s", json = "/n" }
    "#;

    #[test]
    fn lists_run_in_order_and_sql_asks_for_postgres() {
        let spec = Spec::parse(Path::new("a.toml"), GOOD).unwrap();
        let [Workload::Sale(sale)] = &spec.workloads[..] else {
            panic!("{spec:?}")
        };
        assert!(matches!(
            sale.set_stock[..],
            [Action::Redis(_), Action::Redis(_), Action::Sql(_)]
        ));
        assert_eq!(spec.sql_store, Some(Store::Postgres));
    }

    #[test]
    fn an_error_in_a_scenario_has_its_line() {
        for (line, expected) in [
            ("a = { sql = 'SELECT 1' }", "`a` must be one `http`"),
            (
                "a = { http = 'GET /{tokn}' }",
                "no earlier request captures",
            ),
            (
                "a = { http = 'GET /', capture = { id = 'id' } }",
                "must start with a slash",
            ),
            (
                "a = { http = 'GET /', capture = { id = { regex = '(' } } }",
                "a valid pattern",
            ),
            (
                "a = { http = ['GET /', 'GET /', 'GET /', 'GET /', 'GET /'] }",
                "at most 4",
            ),
            (
                "a = { http = 'GET /' }\ninvariants = [{ sql = 'SELECT 1' }]",
                "needs `min`",
            ),
        ] {
            let text = format!("run = 'serve'\n[[scenario]]\nname = 'one'\n{line}");
            let error = format!("{:#}", Spec::parse(Path::new("a.toml"), &text).unwrap_err());
            assert!(
                error.contains(expected) && error.contains("at line"),
                "{error}"
            );
        }
    }

    #[test]
    fn each_spec_error_names_its_cause() {
        for (right, wrong, expected) in [
            ("run =", "rnu =", "unknown field `rnu`"),
            (
                "run =",
                "run\u{a0}=",
                "column 12 has a no-break space (U+00A0)",
            ),
            ("run = ", "run =\u{a0}", "column 14 has a no-break space"),
            ("run =", "\u{200b}run =", "a zero-width character (U+200B)"),
            (
                "run =",
                "run\u{3000}=",
                "a space that is not ASCII (U+3000)",
            ),
            ("{ sql", "{ sqll", "unknown field `sqll`"),
            ("json =", "jsno =", "unknown field `jsno`"),
            (
                "run =",
                "sold = { bdy = 'a' }\nrun =",
                "unknown field `bdy`",
            ),
            ("run =", "sold = { body = '(' }\nrun =", "line 2"),
            ("run =", "lease = 'long'\nrun =", "`lease`"),
            ("run =", "schema = 'none.sql'\nrun =", "none.sql"),
            ("run = \"serve\"", "", "missing field `run`"),
            ("{ http = \"POST /buy\" }", "'POST /buy'", "a table such as"),
            (
                "http = \"POST",
                "redis = \"POST",
                "`buy` must be one `http`",
            ),
            ("POST /buy", "POST http://shop/buy", "POST /purchase"),
            ("{stock}", "5", "{stock}"),
            ("DEL a", "DEL 'a", "quote"),
            ("\"/n\"", "\"n\"", "slash"),
            ("{ sql =", "{ http = 'GET /', sql =", "give one of"),
        ] {
            let error = Spec::parse(Path::new("a.toml"), &GOOD.replace(right, wrong)).unwrap_err();
            assert!(format!("{error:#}").contains(expected), "{error:#}");
        }
    }
}
