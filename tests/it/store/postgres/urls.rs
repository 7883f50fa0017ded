use std::process::Command;

use stocklock::harness::port::Port;
use stocklock::store::Postgres;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::{SECRET, Stores};

const USERS: &str = "CREATE USER shop PASSWORD 'hunter2?'; CREATE USER plain; CREATE USER holder";
const HBA: &str = "hostssl all shop 127.0.0.1/32 scram-sha-256\n\
                   hostssl all holder 127.0.0.1/32 cert\n\
                   hostnossl all plain 127.0.0.1/32 trust\n\
                   host all postgres 127.0.0.1/32 trust\n";
const TLS: &str = "ssl = on\nssl_ca_file = 'ca.crt'\n";
const TLS_1_2_ONLY: &str = "ssl_max_protocol_version = 'TLSv1.2'\n";
const P256_KEY: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P521_KEY: &str = "ec -pkeyopt ec_paramgen_curve:P-521";

/// An authority, what it signed for 127.0.0.1 and for a user, and a self-signed certificate.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let certificates = Self(tempfile::tempdir().unwrap());
        let signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
        let named = "-addext subjectAltName=IP:127.0.0.1";
        for (name, options) in [
            ("ca", String::new()),
            ("signed", format!("{signed} {named}")),
            ("holder", signed.to_owned()),
            ("stock", named.to_owned()),
        ] {
            certificates.run_openssl(&format!(
                "req -x509 -nodes -newkey {P256_KEY} -subj /CN={name} \
                 -keyout {name}.key -out {name}.crt {options}"
            ));
        }
        certificates
    }

    fn run_openssl(&self, arguments: &str) {
        let mut openssl = Command::new("openssl");
        let openssl = openssl.args(arguments.split_whitespace());
        let output = openssl.current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// A self-signed certificate called `name`. `key` is a value of `-newkey`.
    fn create_self_signed(&self, name: &str, key: &str) {
        self.run_openssl(&format!(
            "req -x509 -nodes -newkey {key} -subj /CN={name} -keyout {name}.key -out {name}.crt \
             -addext subjectAltName=IP:127.0.0.1"
        ));
    }

    /// An X.509 v1 certificate called `name`, signed by the authority.
    fn create_v1(&self, name: &str) {
        let request = format!(
            "req -nodes -newkey rsa:2048 -subj /CN=127.0.0.1 -keyout {name}.key -CA ca.crt -CAkey ca.key \
             -out {name}.crt -config /dev/null"
        );
        // From OpenSSL 3.2 on, a certificate without extensions is v3 unless this flag is given.
        let help = Command::new("openssl")
            .args(["req", "-help"])
            .output()
            .unwrap();
        let has_flag =
            String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).contains("-x509v1");
        self.run_openssl(&format!(
            "{request} {}",
            if has_flag { "-x509v1" } else { "-x509" }
        ));
    }

    fn get_path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Stores whose Postgres offers the certificate called `name`.
    async fn serve(&self, name: &str) -> Stores {
        self.serve_with_settings(name, "").await
    }

    async fn serve_with_settings(&self, name: &str, settings: &str) -> Stores {
        let stores = Stores::start().await;
        stores.execute_sql(USERS).await;
        let read = |name: &str| std::fs::read_to_string(self.get_path(name)).unwrap();
        let files = [
            ("postgresql.auto.conf", &*format!("{TLS}{settings}")),
            ("pg_hba.conf", HBA),
            ("ca.crt", &read("ca.crt")),
            ("server.crt", &read(&format!("{name}.crt"))),
            ("server.key", &read(&format!("{name}.key"))),
        ];
        stores.write_files(&files);
        stores.postgres.process().restart().await.unwrap();
        stores
    }
}

/// `TLS`, `plain`, or why `url` leads to no connection.
async fn describe_connection(url: &str) -> String {
    let connect = async {
        let client = Postgres::open(url, 1)?.get_connection().await?;
        let sql = "SELECT CASE WHEN ssl THEN 'TLS' ELSE 'plain' END \
                   FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        anyhow::Ok(client.query_one(sql, &[]).await?.get(0))
    };
    (connect.await).unwrap_or_else(|error| format!("refused: {error}"))
}

async fn assert_outcomes(base: &str, cases: &[(&str, &str)]) {
    for (query, expected) in cases {
        let outcome = describe_connection(&format!("{base}?{query}")).await;
        let is_expected = match *expected {
            "TLS" | "plain" => outcome == *expected,
            cause => outcome.starts_with("refused") && outcome.contains(cause),
        };
        assert!(is_expected, "{query}: {outcome}");
        assert!(!outcome.contains(SECRET), "{outcome}");
        for parameter in query.split('&').filter(|it| it.starts_with("sslmode=")) {
            assert!(!outcome.contains(&format!("set {parameter}")), "{outcome}");
        }
    }
}

#[tokio::test]
async fn each_sslmode_checks_what_it_says() {
    let certificates = Certificates::new();
    let stores = certificates.serve("signed").await;
    let root = |name| format!("sslrootcert={}", certificates.get_path(name));
    let ca = root("ca.crt");
    let other = root("stock.crt");
    let url = stores.build_url("shop:hunter2?");
    let cases = [
        ("", "TLS"),
        ("sslmode=allow", "TLS"),
        ("sslmode=disable", "pg_hba.conf"),
        ("sslmode=no-verify&channel_binding=require", "TLS"),
        ("sslmode=require", "sslmode=no-verify"),
        ("sslmode=verify-full&sslrootcert=system", "UnknownIssuer"),
        ("sslrootcert=system", "UnknownIssuer"),
        (&format!("sslmode=verify-full&{ca}"), "TLS"),
        (&format!("sslmode=verify-full&{other}"), "UnknownIssuer"),
        (&format!("sslmode=verify-ca&{other}"), "UnknownIssuer"),
        (&format!("sslmode=require&{other}"), "UnknownIssuer"),
        (&other, "UnknownIssuer"),
        (&format!("sslmode=prefer&{ca}"), "TLS"),
        (&format!("sslmode=prefer&{other}"), "UnknownIssuer"),
        (&format!("sslmode=allow&{other}"), "UnknownIssuer"),
    ];
    assert_outcomes(&url, &cases).await;

    let by_another_name = url.replace("127.0.0.1", "localhost");
    let query = |mode| format!("hostaddr=127.0.0.1&sslmode={mode}&{ca}");
    let cases = [
        (&*query("verify-full"), "not valid for name"),
        (&query("verify-ca"), "TLS"),
        (&query("require"), "TLS"),
        (&query("prefer"), "TLS"),
    ];
    assert_outcomes(&by_another_name, &cases).await;

    let [certificate, key] = ["holder.crt", "holder.key"].map(|it| certificates.get_path(it));
    let identity = format!("{ca}&sslcert={certificate}&sslkey={key}");
    let cases = [(&*identity, "TLS"), ("", "client certificate")];
    assert_outcomes(&stores.build_url("holder"), &cases).await;

    let cases = [("", "plain"), ("sslmode=no-verify", "pg_hba.conf")];
    assert_outcomes(&stores.build_url("plain"), &cases).await;

    let wrong_password = stores.build_url("shop:not-hunter2");
    (stores.assert_refused(&wrong_password, "password authentication failed")).await;
    (stores.assert_refused(&stores.build_url("shop"), "password missing")).await;
    (stores.assert_refused(&format!("{url}?sslmode=require"), "certificate")).await;
}

#[tokio::test]
async fn a_self_signed_certificate_serves_by_default_or_as_its_own_authority() {
    let certificates = Certificates::new();
    let stores = certificates.serve("stock").await;
    let full = |name| {
        format!(
            "sslmode=verify-full&sslrootcert={}",
            certificates.get_path(name)
        )
    };
    let cases = [
        ("", "TLS"),
        ("sslmode=disable", "plain"),
        ("sslmode=require", "certificate"),
        (&full("stock.crt"), "TLS"),
        (&full("ca.crt"), "certificate"),
        (
            &full("ca.crt").replace("verify-full", "prefer"),
            "certificate",
        ),
        ("sslnegotiation=direct", "TLS"),
        ("host=&hostaddr=127.0.0.1", "TLS"),
        ("host=/unused&hostaddr=127.0.0.1", "TLS"),
    ];
    assert_outcomes(&stores.build_url("postgres"), &cases).await;
    let (_instance, api) = stores.open(&stores.build_url("postgres")).await;
    stores.sell_into_the_ledger(&api, "kettle").await;
}

#[tokio::test]
async fn common_libpq_parameters_are_accepted_and_others_are_rejected_by_name() {
    let stores = Stores::start().await;
    let usual = "application_name=a@b&connect_timeout=10&options=-c%20search_path%3Dpublic\
                 &keepalives=1&keepalives_idle=30&keepalives_count=3&gssencmode=disable\
                 &client_encoding=UTF8&target_session_attrs=primary&channel_binding=prefer";
    let cases = [
        (usual, "plain"),
        ("sslmode=no-verify", "does not support TLS"),
        ("sslmode=hunter2", "sslmode must be"),
        ("sslmode=verify-ca", "needs sslrootcert=FILE"),
        ("sslmode=prefer&sslrootcert=system", "verify-full"),
        ("sslrootcert=/no/such/file", "file in sslrootcert"),
        ("sslcert=alone", "sslkey"),
        ("passfile=x", "parameter passfile"),
        ("gssencmode=require", "parameter gssencmode"),
        ("channel_binding=hunter2", "parameter channel_binding"),
        ("sslpassword=hunter2", "parameter sslpassword"),
        ("password=a&hunter2=b", "parameter after password"),
        ("password=a&hunter2", "percent-encoded"),
    ];
    assert_outcomes(&stores.build_url("postgres:hunter2"), &cases).await;

    let address = stores.postgres.address();
    let closed = Port::reserve().unwrap();
    let two_hosts = format!("postgres://{},{address}/postgres", closed.address());
    assert_outcomes(&two_hosts, &[("user=postgres", "plain")]).await;
    let keyword_string = format!("host=127.0.0.1 port={} user=postgres", address.port());
    assert_eq!(describe_connection(&keyword_string).await, "plain");
    let required = describe_connection(&format!("{keyword_string} sslmode=require")).await;
    assert!(required.contains("does not support TLS"), "{required}");
}

#[tokio::test]
async fn prefer_sends_no_plaintext_after_a_failed_handshake() {
    let stores = Stores::start().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "postgres://postgres@{}/postgres",
        listener.local_addr().unwrap()
    );
    let backend_address = stores.postgres.address();
    // Accepts the SSLRequest and closes the connection, then relays the next one to Postgres.
    let _relay = AbortOnDropHandle::new(tokio::spawn(async move {
        let (mut client, _) = listener.accept().await.unwrap();
        client.read_exact(&mut [0; 8]).await.unwrap();
        client.write_all(b"S").await.unwrap();
        drop(client);
        let (mut client, _) = listener.accept().await.unwrap();
        let mut backend = TcpStream::connect(backend_address).await.unwrap();
        _ = tokio::io::copy_bidirectional(&mut client, &mut backend).await;
    }));
    assert_outcomes(&url, &[("", "the TLS handshake failed")]).await;

    let direct = [("sslnegotiation=direct", "plain")];
    assert_outcomes(&stores.build_url("postgres"), &direct).await;
}

#[tokio::test]
async fn an_x509_v1_certificate_encrypts_but_cannot_be_verified() {
    let certificates = Certificates::new();
    certificates.create_v1("v1");
    let ca = format!("sslrootcert={}", certificates.get_path("ca.crt"));
    for settings in ["", TLS_1_2_ONLY] {
        let stores = certificates.serve_with_settings("v1", settings).await;
        let cases = [
            ("", "TLS"),
            ("sslmode=no-verify", "TLS"),
            (&format!("sslmode=prefer&{ca}"), "X.509 v1"),
            (&format!("sslmode=verify-ca&{ca}"), "X.509 v1"),
        ];
        assert_outcomes(&stores.build_url("postgres"), &cases).await;
        let cases = [("channel_binding=require", "TLS")];
        assert_outcomes(&stores.build_url("shop:hunter2?"), &cases).await;
    }
}

#[tokio::test]
async fn a_p521_certificate_encrypts_and_is_verified() {
    let certificates = Certificates::new();
    certificates.create_self_signed("p521-ca", P521_KEY);
    for hash in ["sha256", "sha384", "sha512"] {
        certificates.run_openssl(&format!(
        "req -x509 -nodes -newkey {P521_KEY} -{hash} -subj /CN=p521 -keyout p521.key -out p521.crt \
         -CA p521-ca.crt -CAkey p521-ca.key -addext basicConstraints=CA:FALSE \
         -addext subjectAltName=IP:127.0.0.1"
    ));
        let stores = certificates.serve("p521").await;
        let build_query = |name| {
            format!(
                "sslmode=verify-full&sslrootcert={}",
                certificates.get_path(name)
            )
        };
        let cases = [
            ("", "TLS"),
            ("sslmode=no-verify", "TLS"),
            (&build_query("p521-ca.crt"), "TLS"),
            (&build_query("ca.crt"), "UnknownIssuer"),
        ];
        assert_outcomes(&stores.build_url("postgres"), &cases).await;
    }
}

#[tokio::test]
async fn each_other_supported_key_encrypts_with_tls_1_2() {
    let certificates = Certificates::new();
    for key in [P256_KEY, "ec -pkeyopt ec_paramgen_curve:P-384", "ed25519"] {
        certificates.create_self_signed("supported", key);
        let stores = certificates
            .serve_with_settings("supported", TLS_1_2_ONLY)
            .await;
        assert_outcomes(&stores.build_url("postgres"), &[("", "TLS")]).await;
    }
}

#[tokio::test]
async fn an_unsupported_certificate_key_is_an_error_and_never_plaintext() {
    let certificates = Certificates::new();
    let without_tls = Stores::start().await;
    for (key, settings) in [("ed448", ""), (P521_KEY, TLS_1_2_ONLY)] {
        certificates.create_self_signed("unsupported", key);
        let stores = certificates
            .serve_with_settings("unsupported", settings)
            .await;
        let url = stores.build_url("postgres");
        let cases = [
            ("", "a certificate key that is RSA"),
            ("sslmode=no-verify", "set sslmode=disable"),
            ("sslmode=disable", "plain"),
        ];
        assert_outcomes(&url, &cases).await;
        stores.assert_refused(&url, "TLS handshake failed").await;

        // The second host rejects the user, which must not retry the first host in plaintext.
        let [first, second] = [&stores, &without_tls].map(|it| it.postgres.address());
        let two_hosts = format!("postgres://plain@{first},{second}/postgres");
        assert_outcomes(&two_hosts, &[("", "does not exist")]).await;
    }
}

/// Each expected value is what psql connects to.
#[tokio::test]
async fn a_later_parameter_replaces_an_earlier_one_as_in_libpq() {
    let (stores, other) = tokio::join!(Stores::start(), Stores::start());
    stores
        .execute_sql(r"CREATE USER shop PASSWORD 'it''s \ hunter2'")
        .await;
    stores.execute_sql("CREATE DATABASE shop").await;
    let hba = "host all shop 127.0.0.1/32 scram-sha-256\nhost all postgres 127.0.0.1/32 trust\n";
    stores.write_files(&[("pg_hba.conf", hba)]);
    stores.postgres.process().restart().await.unwrap();
    let [port, other_port] = [&stores, &other].map(|it| it.postgres.address().port());
    let url = stores.build_url("postgres");
    let other_url = other.build_url("postgres:wrong");
    let password = "it's%20%5C%20hunter2";
    let admin = "postgres postgres";
    for (url, expected) in [
        (
            format!("postgres://postgres@127.0.0.1/postgres?port={port}"),
            admin,
        ),
        (format!("{other_url}?port={port}"), admin),
        (
            format!("{other_url}?port={other_port}&p%6Frt={port}"),
            admin,
        ),
        (format!("{other_url}?host=127.0.0.1&port={port}"), admin),
        (
            format!("postgres://postgres@[::1]:{port}?host=127.0.0.1"),
            admin,
        ),
        (
            format!("postgres://postgres@:{port}?hostaddr=127.0.0.1"),
            admin,
        ),
        (
            format!("{url}?host=127.0.0.1,127.0.0.1&port={port},{other_port}"),
            admin,
        ),
        (format!("{url}?dbname=shop"), "postgres shop"),
        (format!("{url}?dbname=shop&dbname=&sslrootcert="), admin),
        (
            format!("{other_url}?port={port}&user=shop&password={password}"),
            "shop postgres",
        ),
        (
            format!("{}?dbname=", stores.build_url(&format!("shop:{password}"))),
            "shop shop",
        ),
        (
            format!(
                r"host=127.0.0.1 port={other_port} port = {port} user=shop password='it\'s \\ hunter2'"
            ),
            "shop shop",
        ),
    ] {
        let client = Postgres::open(&url, 1).unwrap().get_connection().await;
        let client = client.unwrap_or_else(|error| panic!("{url}: {error}"));
        let sql = "SELECT concat_ws(' ', inet_server_port(), current_user, current_database())";
        let actual: String = client.query_one(sql, &[]).await.unwrap().get(0);
        assert_eq!(actual, format!("{port} {expected}"), "{url}");
    }

    // The host in the authority is not tried, although it would accept the connection.
    let empty_directory = tempfile::tempdir().unwrap();
    let query = format!("host={}", empty_directory.path().display());
    assert_outcomes(&url, &[(&query, "No such file")]).await;
}

#[test]
fn a_malformed_url_is_rejected_without_its_password() {
    for url in [
        "postgres://shop:a/b?hunter2=c@127.0.0.1/shop",
        "postgres://shop:hunter2@[::1/shop",
        "postgres://shop:hunter2@127.0.0.1/shop?=a",
        "mysql://shop:hunter2@127.0.0.1/shop?a=b",
        "password='hunter2",
        "password=a hunter2",
        "password=a hunter2=b",
    ] {
        let error = Postgres::open(url, 1).err().expect(url).to_string();
        assert!(!error.contains(SECRET), "{error}");
    }
}
