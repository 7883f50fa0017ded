//! Turns a Postgres URL into the driver's configuration. The driver supports only some of libpq's
//! parameters, so the others are handled here.

use std::path::PathBuf;

use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, SslNegotiation};

use super::parameters::{Origin, Parameter, format_parameter, parse_parameters};
use super::tls::{Tls, Verification};
use crate::store::BadAddress;

const SYSTEM: &str = "system";

/// The parameters about TLS, as they were given.
#[derive(Default)]
struct SslParameters {
    mode: Option<String>,
    root_cert: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
}

pub(super) fn parse(text: &str) -> Result<(Config, Tls), BadAddress> {
    let parameters = parse_parameters(text.trim()).ok_or_else(build_malformed_error)?;
    let mut ssl = SslParameters::default();
    let mut password = None;
    let mut hosts = Vec::new();
    let mut driver_parameters = Vec::new();
    for parameter in &parameters {
        let name = &*parameter.name;
        if name == "password" {
            password = Some(&parameter.value);
            continue;
        }
        let value = str::from_utf8(&parameter.value).map_err(|_| build_malformed_error())?;
        match name {
            "host" => hosts = value.split(',').collect(),
            "sslmode" => ssl.mode = Some(value.into()),
            "sslrootcert" => ssl.root_cert = Some(value.into()),
            "sslcert" => ssl.cert = Some(value.into()),
            "sslkey" => ssl.key = Some(value.into()),
            _ if is_no_op(name, value) => {}
            _ => driver_parameters.push(
                to_driver_parameter(name, value)
                    .ok_or_else(|| build_unsupported_error(parameter))?,
            ),
        }
    }

    let mut config = parse_driver_config(&driver_parameters.join(" "))?;
    if let Some(password) = password {
        config.password(password);
    }
    set_hosts(&mut config, hosts);
    let (mode, tls) = ssl.resolve()?;
    config.ssl_mode(mode);
    if mode != SslMode::Require {
        // Direct negotiation cannot detect a server without TLS.
        config.ssl_negotiation(SslNegotiation::Postgres);
    }
    Ok((config, tls))
}

/// The driver starts no TLS handshake without a host name, so a `hostaddr` that has none is its own.
fn set_hosts(config: &mut Config, mut hosts: Vec<&str>) {
    let addresses = config.get_hostaddrs().to_vec();
    if hosts.is_empty() {
        hosts.resize(addresses.len(), "");
    }
    for (index, host) in hosts.into_iter().enumerate() {
        let is_name = !host.is_empty() && !host.starts_with('/');
        match addresses.get(index) {
            Some(address) if !is_name => config.host(address.to_string()),
            _ => config.host(host),
        };
    }
}

/// The driver's own message is dropped, since it can quote a part of the password.
fn parse_driver_config(text: &str) -> Result<Config, BadAddress> {
    text.parse().map_err(|_| build_malformed_error())
}

/// Whether a parameter only requests the default behaviour.
fn is_no_op(name: &str, value: &str) -> bool {
    matches!(
        (name, &*value.to_ascii_lowercase()),
        ("client_encoding", "utf8" | "utf-8" | "auto")
            | ("fallback_application_name" | "sslcompression", _)
            | ("gssencmode", "disable" | "prefer")
            | ("ssl_min_protocol_version", "tlsv1" | "tlsv1.1" | "tlsv1.2")
            | ("sslsni", "1")
    )
}

/// `name=value` in the driver's syntax, if the driver supports it.
fn to_driver_parameter(name: &str, value: &str) -> Option<String> {
    let (name, value) = match (name, value) {
        ("keepalives_count", _) => ("keepalives_retries", value),
        ("target_session_attrs", "primary") => (name, "read-write"),
        same => same,
    };
    let parameter = format_parameter(name, value);
    let is_supported = is_parameter_name(name) && parse_driver_config(&parameter).is_ok();
    is_supported.then_some(parameter)
}

impl SslParameters {
    fn resolve(self) -> Result<(SslMode, Tls), BadAddress> {
        let reject = |message: &str| Err(BadAddress(message.to_owned()));
        let default_mode = self.root_cert.as_ref().map_or("prefer", |_| "require");
        let mode = self.mode.as_deref().unwrap_or(default_mode);
        let uses_system_roots = self.root_cert.as_ref().is_some_and(|it| it == SYSTEM);
        let authorities = self.root_cert.filter(|_| !uses_system_roots);

        let (mode, verification) = match (mode, authorities) {
            // libpq's `require` accepts any certificate, which allows a man-in-the-middle attack.
            ("require", None) => (SslMode::Require, Verification::Full(None)),
            ("verify-full", file) => (SslMode::Require, Verification::Full(file)),
            ("require" | "verify-ca", Some(file)) => (SslMode::Require, Verification::Chain(file)),
            ("verify-ca", None) => {
                return reject(
                    "sslmode=verify-ca needs sslrootcert=FILE, since a public authority signs for anyone; or use verify-full",
                );
            }
            _ if uses_system_roots => {
                return reject("sslrootcert=system needs sslmode=verify-full");
            }
            ("no-verify", _) => (SslMode::Require, Verification::None),
            // They differ only in what they try first, and so reach the same servers.
            ("allow" | "prefer", None) => (SslMode::Prefer, Verification::None),
            ("allow" | "prefer", Some(file)) => (SslMode::Prefer, Verification::Chain(file)),
            ("disable", _) => (SslMode::Disable, Verification::None),
            _ => {
                return reject(
                    "sslmode must be disable, allow, prefer, no-verify, require, verify-ca or verify-full",
                );
            }
        };
        if self.cert.is_some() != self.key.is_some() {
            return reject("sslcert and sslkey must be given together");
        }
        let tls = Tls {
            verification,
            identity: self.cert.zip(self.key),
        };
        Ok((mode, tls))
    }
}

fn is_parameter_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    !name.is_empty() && name.bytes().all(is_allowed)
}

fn build_malformed_error() -> BadAddress {
    BadAddress(
        "a Postgres URL has the form postgres://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE, with special characters percent-encoded".into(),
    )
}

/// Names the parameter, unless the name could be the rest of a password that was not encoded.
fn build_unsupported_error(parameter: &Parameter) -> BadAddress {
    let name = match parameter.origin {
        _ if !is_parameter_name(&parameter.name) => return build_malformed_error(),
        Origin::Positional => return build_malformed_error(),
        Origin::AfterPassword => "after password",
        Origin::Named => &parameter.name,
    };
    BadAddress(format!(
        "the Postgres URL's parameter {name} is not supported, or not with this value"
    ))
}
