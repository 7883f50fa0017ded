//! Reads Redis's append-only log: the manifest that lists its files, and where its commands end.

use std::io;
use std::path::{Path, PathBuf};

/// In the data directory.
pub(super) const DIRECTORY: &str = "appendonlydir";
/// In the data directory. Redis loads it if there is no [`DIRECTORY`], as when a backup is restored.
pub(super) const SINGLE_FILE: &str = "appendonly.aof";
const MANIFEST: &str = "appendonly.aof.manifest";
const END_OF_TRANSACTION: &[u8] = b"\r\nEXEC\r\n";

/// The files that Redis would load: a snapshot, and then the commands since.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Manifest {
    pub files: Vec<PathBuf>,
    /// The number and path of the file that Redis appends to. Each rewrite raises the number.
    pub current: Option<(u64, PathBuf)>,
}

/// How a file of commands ends.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Complete,
    /// From this offset on there is only an unfinished write: zeros, a truncated command, or a
    /// transaction without `EXEC`. Redis replies only after a sync, so it confirmed none of that.
    Torn(usize),
    /// What starts at this offset is unreadable, and more follows.
    Corrupt(usize),
}

/// Why no further command could be read.
enum ParseError {
    OutOfBytes,
    Malformed,
}

impl Manifest {
    /// Each line is pairs of words, such as `file NAME seq 1 type i`.
    pub(super) fn read(data_directory: &Path) -> io::Result<Self> {
        let directory = data_directory.join(DIRECTORY);
        let mut files = Vec::new();
        let mut current = None;
        let bytes = std::fs::read(directory.join(MANIFEST))?;
        // A damaged manifest names no file, so that no name with a NUL reaches the file system.
        let bytes = if bytes.contains(&0) { &[] } else { &bytes[..] };
        for line in String::from_utf8_lossy(bytes).lines() {
            let words: Vec<_> = line.split(' ').collect();
            // The third type, `h`, is a file that a rewrite has replaced.
            if let ["file", name, "seq", number, "type", kind @ ("b" | "i"), ..] = words[..] {
                files.push(directory.join(name));
                if kind == "i" {
                    current = number
                        .parse()
                        .ok()
                        .map(|number| (number, directory.join(name)));
                }
            }
        }
        Ok(Self { files, current })
    }
}

pub(super) fn classify_ending(file: &[u8]) -> Ending {
    // A power failure can leave a file longer than what reached the disk. The rest reads as zeros.
    let written = file.iter().rposition(|&byte| byte != 0);
    let written = &file[..written.map_or(0, |last| last + 1)];
    let mut rest = written;
    let mut valid_length = 0;
    let mut in_transaction = false;
    let error = loop {
        match parse_command(&mut rest) {
            Ok(name) if name.eq_ignore_ascii_case(b"MULTI") => in_transaction = true,
            Ok(name) if name.eq_ignore_ascii_case(b"EXEC") => in_transaction = false,
            Ok(_) => {}
            Err(error) => break error,
        }
        if !in_transaction {
            valid_length = written.len() - rest.len();
        }
    };
    // A corrupt length can span the rest of the file, which then looks like one truncated command.
    let mut windows = written[valid_length..].windows(END_OF_TRANSACTION.len());
    let contains_exec = windows.any(|window| window.eq_ignore_ascii_case(END_OF_TRANSACTION));
    match error {
        _ if valid_length == file.len() => Ending::Complete,
        ParseError::OutOfBytes if !contains_exec => Ending::Torn(valid_length),
        _ => Ending::Corrupt(valid_length),
    }
}

/// Reads one command, such as `*1\r\n$4\r\nEXEC\r\n`, and returns its name.
fn parse_command<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], ParseError> {
    let mut name = None;
    for _ in 0..parse_length(rest, b"*")? {
        let size = parse_length(rest, b"$")?;
        let argument = rest.split_off(..size).ok_or(ParseError::OutOfBytes)?;
        name.get_or_insert(argument);
        consume_prefix(rest, b"\r\n")?;
    }
    name.ok_or(ParseError::Malformed)
}

fn parse_length(rest: &mut &[u8], marker: &[u8]) -> Result<usize, ParseError> {
    consume_prefix(rest, marker)?;
    let digit_count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let number = rest.split_off(..digit_count).unwrap_or_default();
    consume_prefix(rest, b"\r\n")?;
    let number = str::from_utf8(number)
        .ok()
        .and_then(|text| text.parse().ok());
    number.ok_or(ParseError::Malformed)
}

fn consume_prefix(rest: &mut &[u8], expected: &[u8]) -> Result<(), ParseError> {
    *rest = match rest.strip_prefix(expected) {
        Some(after) => after,
        None if expected.starts_with(rest) => return Err(ParseError::OutOfBytes),
        None => return Err(ParseError::Malformed),
    };
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SALE: &[u8] =
        b"*1\r\n$5\r\nMULTI\r\n*2\r\n$4\r\nINCR\r\n$2\r\na\0\r\n*1\r\n$4\r\nEXEC\r\n";

    #[test]
    fn a_write_truncated_at_any_offset_is_torn_whether_or_not_zeros_follow() {
        assert_eq!(classify_ending(b""), Ending::Complete);
        assert_eq!(classify_ending(&SALE.repeat(2)), Ending::Complete);
        for length in 0..SALE.len() {
            for zeros in [0, 1, 100].into_iter().filter(|zeros| length + zeros > 0) {
                let file = [SALE, &SALE[..length], &vec![0; zeros]].concat();
                assert_eq!(
                    classify_ending(&file),
                    Ending::Torn(SALE.len()),
                    "{length} {zeros}"
                );
            }
        }
    }

    #[test]
    fn corruption_followed_by_a_sale_is_never_torn() {
        for corruption in [&[0; 9][..], b"junk", b"*1\r\n$999999\r\n", b"*0\r\n"] {
            let file = [SALE, corruption, SALE].concat();
            assert_eq!(classify_ending(&file), Ending::Corrupt(SALE.len()));
        }
    }
}
