//! Checks that the installed server can load the RDB version of a data directory's snapshot.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use super::aof::{self, Manifest};
use super::error::DataDirectoryError;
use super::{REDIS_READY, SOCKET, choose_socket_parent};
use crate::process::{Launch, Process, ProcessError, TempDirectory};

/// Such as `REDIS0014` or `VALKEY080`.
const SIGNATURE_BYTES: usize = 9;
/// Enough for the signature and the first auxiliary field.
const HEADER_BYTES: u64 = 128;
/// What Redis 7.0 writes, and so what every supported server loads.
const BASELINE_SIGNATURE: &str = "REDIS0010";
const AUXILIARY_OPCODE: u8 = 0xFA;
/// The end-of-file opcode, and the checksum that means "not computed".
const EMPTY_BODY: [u8; 9] = [0xFF, 0, 0, 0, 0, 0, 0, 0, 0];
/// What a server prints for an RDB version that it does not support.
const REJECTION_MARKERS: [&str; 2] = ["Can't handle RDB format version", "Wrong signature"];

#[derive(Debug, PartialEq, Eq)]
struct Header {
    signature: String,
    version: u32,
    /// Such as `Redis 8.8.0`.
    writer: Option<String>,
}

/// Fails if `program` rejects the snapshot's version. It only reads `data_directory`, and leaves
/// every other fault for the real start to report.
pub(super) async fn check_version(
    program: &Path,
    data_directory: &Path,
) -> Result<(), DataDirectoryError> {
    let header = read_header(data_directory);
    let Some(header) = header.filter(|header| *header.signature > *BASELINE_SIGNATURE) else {
        return Ok(());
    };
    match load_empty_snapshot(program, &header.signature).await {
        Err(ProcessError::Start { log, .. })
            if REJECTION_MARKERS.iter().any(|marker| log.contains(marker)) =>
        {
            Err(DataDirectoryError::UnsupportedRdbVersion {
                version: header.version,
                writer: header.writer.unwrap_or_else(|| "another server".into()),
                reader: parse_server_version(&log).unwrap_or_else(|| "this server".into()),
                program: program.to_owned(),
            })
        }
        _ => Ok(()),
    }
}

fn read_header(data_directory: &Path) -> Option<Header> {
    let snapshot = match Manifest::read(data_directory) {
        Ok(manifest) => manifest.files.into_iter().next()?,
        Err(_) => data_directory.join(aof::SINGLE_FILE),
    };
    let mut bytes = Vec::new();
    let mut file = File::open(snapshot).ok()?.take(HEADER_BYTES);
    file.read_to_end(&mut bytes).ok()?;
    parse_header(&bytes)
}

fn parse_header(bytes: &[u8]) -> Option<Header> {
    let (signature, fields) = bytes.split_at_checked(SIGNATURE_BYTES)?;
    let signature = str::from_utf8(signature).ok()?;
    let digits = (signature.strip_prefix("REDIS")).or_else(|| signature.strip_prefix("VALKEY"))?;
    Some(Header {
        signature: signature.to_owned(),
        version: digits.parse().ok()?,
        writer: parse_writer(fields),
    })
}

/// The first auxiliary field is the writer's version.
fn parse_writer(fields: &[u8]) -> Option<String> {
    let mut rest = fields.strip_prefix(&[AUXILIARY_OPCODE])?;
    // A string of under 64 bytes has a length prefix of one byte.
    let mut parse_string = || {
        let length = *rest.split_off_first()?;
        str::from_utf8(rest.split_off(..usize::from(length))?).ok()
    };
    let product = match parse_string()? {
        "redis-ver" => "Redis",
        "valkey-ver" => "Valkey",
        _ => return None,
    };
    Some(format!("{product} {}", parse_string()?.escape_debug()))
}

/// No command lists the RDB versions that a server supports, and Redis and Valkey number them
/// differently. So this tries one in a temporary directory.
async fn load_empty_snapshot(program: &Path, signature: &str) -> Result<(), ProcessError> {
    let directory = TempDirectory::create(&choose_socket_parent(), ":")?;
    let snapshot = [signature.as_bytes(), &EMPTY_BODY].concat();
    fs::write(directory.path().join("dump.rdb"), snapshot)?;
    let launch = Launch::new("Redis", program, REDIS_READY)
        .args(["--port", "0", "--save", "", "--unixsocket"])
        .args([directory.path().join(SOCKET)])
        .args([Path::new("--dir"), directory.path()]);
    Process::start(directory, launch).await.map(drop)
}

/// `Redis 7.0.15`, from the log line `… Redis version=7.0.15, bits=64, …`.
fn parse_server_version(log: &str) -> Option<String> {
    let (before, after) = log.split_once(" version=")?;
    let (_, product) = before.rsplit_once(' ')?;
    let (version, _) = after.split_once(',')?;
    Some(format!("{product} {version}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_gives_the_rdb_version_and_the_writer() {
        let parse =
            |bytes: &[u8]| parse_header(bytes).map(|header| (header.version, header.writer));
        assert_eq!(
            parse(b"REDIS0014\xfa\x09redis-ver\x058.8.0\xfa"),
            Some((14, Some("Redis 8.8.0".into())))
        );
        assert_eq!(
            parse(b"VALKEY080\xfa\x0avalkey-ver\x059.1.0\xfa"),
            Some((80, Some("Valkey 9.1.0".into())))
        );
        assert_eq!(parse(b"REDIS0014\xfa\x09redis"), Some((14, None)));
        for corrupt in [&b"REDIS00"[..], b"REDIS\0\0\0\0", b"*2\r\n$6\r\nSELECT"] {
            assert_eq!(parse(corrupt), None);
        }
    }
}
