//! Splits either form of a libpq connection string into parameters. As in libpq, a later parameter
//! replaces an earlier one of the same name, so a URL's query replaces its authority and path. The
//! driver's own parser appends hosts and ports instead.

use percent_encoding::percent_decode_str;

const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];
/// For these, libpq reads an empty value as the default.
const DEFAULT_IF_EMPTY: [&str; 9] = [
    "dbname",
    "host",
    "hostaddr",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslrootcert",
    "user",
];

pub(super) struct Parameter {
    pub name: String,
    /// Bytes, since a password need not be UTF-8.
    pub value: Vec<u8>,
    pub origin: Origin,
}

/// Where a parameter was written, which decides whether an error may quote its name.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// In a URL's authority or path.
    Positional,
    Named,
    /// Directly after `password`, so it may be the rest of a password that was not escaped.
    AfterPassword,
}

#[derive(Default)]
struct Parameters(Vec<Parameter>);

/// The parameters of `text`, with unique names. `None` if `text` is malformed.
pub(super) fn parse_parameters(text: &str) -> Option<Vec<Parameter>> {
    let mut parameters = Parameters::default();
    match SCHEMES.iter().find_map(|scheme| text.strip_prefix(scheme)) {
        Some(url) => parameters.parse_url(url)?,
        None => parameters.parse_keywords(text)?,
    }
    let Parameters(mut parameters) = parameters;
    parameters.retain(|it| !(it.value.is_empty() && DEFAULT_IF_EMPTY.contains(&&*it.name)));
    Some(parameters)
}

/// The same connection as `text`, in the form `name='value'`, with `option` added to its `options`.
#[cfg(feature = "cli")]
pub(crate) fn add_server_option(text: &str, option: &str) -> Option<String> {
    let mut parameters = Parameters(parse_parameters(text.trim())?);
    let earlier = parameters.0.iter().find(|it| it.name == "options");
    let options = [
        earlier.map_or(&[][..], |it| &it.value),
        b" ",
        option.as_bytes(),
    ]
    .concat();
    parameters.replace_named("options", options);
    let pairs = parameters
        .0
        .iter()
        .map(|it| Some(format_parameter(&it.name, str::from_utf8(&it.value).ok()?)));
    Some(pairs.collect::<Option<Vec<_>>>()?.join(" "))
}

pub(super) fn format_parameter(name: &str, value: &str) -> String {
    format!(
        "{name}='{}'",
        value.replace('\\', r"\\").replace('\'', r"\'")
    )
}

impl Parameters {
    /// `url` is `USER:PASSWORD@HOST:PORT,HOST:PORT/DATABASE?NAME=VALUE`. Each part is optional.
    fn parse_url(&mut self, url: &str) -> Option<()> {
        // A password may hold a `?`, and a query an `@`. As in libpq, the login ends before any `/`.
        let login = url.split_once('@').filter(|it| !it.0.contains('/'));
        let (login, rest) = login.unwrap_or(("", url));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (addresses, database) = rest.split_once('/').unwrap_or((rest, ""));
        let addresses = addresses.split(',').map(split_address);
        let (hosts, ports): (Vec<_>, Vec<_>) = addresses.collect::<Option<_>>()?;
        for (name, value) in [
            ("user", user),
            ("password", password),
            ("host", &hosts.join(",")),
            ("port", &ports.join(",")),
            ("dbname", database),
        ] {
            self.replace(
                name,
                percent_decode_str(value).collect(),
                Origin::Positional,
            );
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=')?;
            let name = percent_decode_str(name).decode_utf8().ok()?;
            match (&*name, percent_decode_str(value).collect::<Vec<_>>()) {
                ("ssl", value) if value == b"true" => {
                    self.replace_named("sslmode", "require".into())
                }
                (name, value) => self.replace_named(name, value),
            }
        }
        Some(())
    }

    /// `text` is such as `host=db password = 'a b'`.
    fn parse_keywords(&mut self, mut text: &str) -> Option<()> {
        while !text.is_empty() {
            let (name, rest) = text.split_once('=')?;
            let (value, rest) = split_keyword_value(rest.trim_start())?;
            self.replace_named(name.trim_end(), value.into());
            text = rest.trim_start();
        }
        Some(())
    }

    fn replace_named(&mut self, name: &str, value: Vec<u8>) {
        let origin = match self.0.last() {
            Some(previous) if previous.name == "password" => Origin::AfterPassword,
            _ => Origin::Named,
        };
        self.replace(name, value, origin);
    }

    fn replace(&mut self, name: &str, value: Vec<u8>, origin: Origin) {
        self.0.retain(|parameter| parameter.name != name);
        self.0.push(Parameter {
            name: name.to_owned(),
            value,
            origin,
        });
    }
}

/// The host and port of `HOST:PORT` or `[IPV6]:PORT`. A missing port is empty.
fn split_address(address: &str) -> Option<(&str, &str)> {
    let Some(bracketed) = address.strip_prefix('[') else {
        return Some(address.split_once(':').unwrap_or((address, "")));
    };
    match bracketed.split_once(']')? {
        (host, "") => Some((host, "")),
        (host, rest) => Some((host, rest.strip_prefix(':')?)),
    }
}

/// The unescaped value at the start of `text`, and the text after it.
fn split_keyword_value(text: &str) -> Option<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let mut characters = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match characters.next() {
            None if quoted.is_some() => return None,
            None => break,
            Some('\'') if quoted.is_some() => break,
            Some(character) if quoted.is_none() && character.is_ascii_whitespace() => break,
            Some('\\') => value.extend(characters.next()),
            Some(character) => value.push(character),
        }
    }
    Some((value, characters.as_str()))
}
