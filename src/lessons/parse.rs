//! Reads a lesson's file. `docs/lessons.md` describes the format.

use std::str::FromStr;

use super::error::{InputError, SyntaxError};
use super::lesson::{Lesson, ScriptedMove};
use super::moves::{Move, parse_buyer_name, parse_keyword, parse_milliseconds};
use super::scheduler::{BuyerSetup, InstanceSetup, Setup, Subject};
use crate::history::checkers::Property;
use crate::strategy;

impl Lesson {
    /// An error names the line.
    pub fn parse(name: &str, text: &str) -> Result<Self, InputError> {
        let mut lesson = Self {
            name: name.to_owned(),
            title: String::new(),
            moral: String::new(),
            judges: Property::Updates,
            plays: Vec::new(),
            variants: Vec::new(),
            setup: Setup::default(),
            moves: Vec::new(),
            source: text.to_owned(),
            requirements: Vec::new(),
            allowed_subjects: Vec::new(),
        };
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let parsed = lesson.parse_line(number, line);
            parsed.map_err(|error| error.with_line(number))?;
        }
        if lesson.moves.is_empty() {
            return Err(InputError::NoMoves);
        }
        lesson.setup.validate()?;
        Ok(lesson)
    }

    fn parse_line(&mut self, number: usize, line: &str) -> Result<(), InputError> {
        let code = strip_comment("#", line);
        let lower_case = code.to_ascii_lowercase();
        let Some((key, value)) = lower_case.split_once(':') else {
            return if code.is_empty() {
                Ok(())
            } else {
                self.add_move(number, code)
            };
        };
        // In a sentence, `#1` is not a comment.
        let prose = strip_comment(" # ", line.split_once(':').unwrap_or_default().1);
        let value = value.trim();
        match key.trim() {
            "title" => self.title = prose.to_owned(),
            "moral" => self.moral = format!("{} {prose}", self.moral).trim().to_owned(),
            "judges" => self.judges = parse_keyword(value)?,
            "plays" => self.plays = parse_list(value, parse_subject)?,
            "only" => self.allowed_subjects = parse_list(value, parse_subject)?,
            "needs" => self.requirements = parse_list(value, parse_keyword)?,
            "variants" => self.variants = parse_list(value, parse_keyword)?,
            "stock" => self.setup.stock = parse_integer(value)?,
            "segments" => self.setup.segments = parse_integer(value)?,
            "instance" => self.add_instance(value)?,
            "buyer" => self.add_buyer(value)?,
            other => return Err(SyntaxError::UnknownKey(other.into()).into()),
        }
        Ok(())
    }

    fn add_move(&mut self, line: usize, source_text: &str) -> Result<(), InputError> {
        let (text, only_under) = match &source_text.split_whitespace().collect::<Vec<_>>()[..] {
            [text @ .., keyword, name] if keyword.eq_ignore_ascii_case("if") => {
                (text.join(" "), Some(Subject::new(name, None)?.row.name))
            }
            text => (text.join(" "), None),
        };
        let action: Move = text.parse()?;
        self.setup.own_lock_servers |= action.targets_lock_servers();
        self.setup.validate_move(action)?;
        self.moves.push(ScriptedMove {
            action,
            only_under,
            line,
            source_text: text,
        });
        Ok(())
    }

    fn add_instance(&mut self, value: &str) -> Result<(), InputError> {
        let mut instance = InstanceSetup::default();
        let number = self.setup.instances.len() + 1;
        for part in value.split(',') {
            match part.split_whitespace().collect::<Vec<_>>()[..] {
                [given] if given == number.to_string() => {}
                ["lease", time] => instance.lease_ms = parse_milliseconds(time)?,
                ["clock", time, "ahead"] => instance.clock_ahead_ms = parse_milliseconds(time)?,
                _ => {
                    return Err(SyntaxError::InstanceLine { number }.into());
                }
            }
        }
        self.setup.instances.push(instance);
        Ok(())
    }

    fn add_buyer(&mut self, value: &str) -> Result<(), InputError> {
        let mut parts = value
            .split(',')
            .map(|part| part.split_whitespace().collect::<Vec<_>>());
        let [name, "on", instance] = parts.next().unwrap_or_default()[..] else {
            return Err(SyntaxError::BuyerLine.into());
        };
        let mut buyer = BuyerSetup {
            name: parse_buyer_name(name)?,
            instance: parse_integer(instance)?,
            ..BuyerSetup::default()
        };
        for part in parts {
            match part[..] {
                ["waits", time] => buyer.wait_ms = Some(parse_milliseconds(time)?),
                ["reenters"] => buyer.reenters = true,
                ["segment", number] => buyer.segment = Some(parse_integer(number)?),
                ["customer", number] => buyer.customer = Some(parse_integer(number)?),
                ["cart", "1", "2"] => buyer.cart = Some([1, 2]),
                ["cart", "2", "1"] => buyer.cart = Some([2, 1]),
                _ => return Err(SyntaxError::BuyerLine.into()),
            }
        }
        self.setup.buyers.push(buyer);
        Ok(())
    }
}

fn strip_comment<'a>(delimiter: &str, line: &'a str) -> &'a str {
    line.split(delimiter).next().unwrap_or_default().trim()
}

fn parse_integer<T: FromStr>(text: &str) -> Result<T, SyntaxError> {
    text.parse().map_err(|_| SyntaxError::Integer(text.into()))
}

fn parse_list<'a, T, E>(
    value: &'a str,
    item: impl Fn(&'a str) -> Result<T, E>,
) -> Result<Vec<T>, E> {
    let texts = value.split(',').map(str::trim);
    texts.filter(|text| !text.is_empty()).map(item).collect()
}

/// `watchdog`, or `watchdog (pooled)`.
fn parse_subject(text: &str) -> Result<Subject, InputError> {
    let words = text
        .split([' ', '\t', '(', ')'])
        .filter(|it| !it.is_empty());
    match words.collect::<Vec<_>>()[..] {
        [name] => Subject::new(name, None),
        [name, variant] if strategy::find(variant).is_err() => {
            Subject::new(name, Some(parse_keyword(variant)?))
        }
        [.., one, next] => Err(SyntaxError::MissingComma(one.into(), next.into()).into()),
        [] => Err(SyntaxError::MissingStrategy(text.into()).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parse_error_names_its_line() {
        for (line, expected) in [
            ("dance A", "is no move"),
            ("step Z", "no buyer Z"),
            ("step anna", "one capital letter"),
            ("kill 2", "no instance 2"),
            ("pause 0", "a number from 1"),
            ("run A until dusk", "`lock-written`"),
            ("delay 1 by 1h", "at most"),
            ("plays: mutex", "local-mutex"),
            ("plays: ttl (keyed)", "no variant keyed"),
            ("instance: 7", "reads like `2,"),
            ("buyer: B", "reads like"),
            (
                "plays: ttl watchdog",
                "a comma between `ttl` and `watchdog`",
            ),
            ("stock: many", "a whole number"),
            ("heal if redlok", "redlock"),
            ("colour: red", "none of title"),
        ] {
            let text = format!("plays: naive\ninstance: 1\nbuyer: A on 1\n{line}\nfinish A");
            let error = Lesson::parse("mine", &text).unwrap_err().to_string();
            assert!(
                error.starts_with("line 4: ") && error.contains(expected),
                "{error}"
            );
        }
    }

    #[test]
    fn each_kind_of_line_end_gives_the_same_moves_and_line_numbers() {
        let lines = [
            "# Comment",
            "instance: 1",
            "buyer: A on 1",
            "",
            "step A",
            "finish A",
        ];
        for line_end in ["\n", "\r\n", "\r"] {
            let lesson = Lesson::parse("mine", &lines.join(line_end)).unwrap();
            let moves = lesson.moves.iter().map(|it| (it.line, &*it.source_text));
            assert_eq!(
                Vec::from_iter(moves),
                [(5, "step A"), (6, "finish A")],
                "{line_end:?}"
            );
        }
    }

    #[test]
    fn comments_capitals_and_spaces_change_nothing() {
        let clean = "title: Rule #1\nplays: ttl, watchdog (pooled)\nstock: 1\ninstance: 1, lease 1s\n\
                     buyer: A on 1, waits 1s\nrun A until read\nheal if redlock";
        let typed = "\u{feff}Title: Rule #1  # why\r\nPLAYS : TTL,watchdog(pooled), # two\r\nstock:1#one\r\n\
                     instance: 1, Lease 1s\r\nbuyer: a on 1, waits 1s\r\n\tRun a  until Read # first: A\r\n\
                     heal IF Redlock\r\n";
        let [clean, typed] = [clean, typed].map(|text| {
            let mut lesson = Lesson::parse("mine", text).unwrap();
            lesson.source.clear();
            serde_json::to_value(lesson).unwrap()
        });
        assert_eq!(clean, typed);
        assert_eq!(clean["title"], "Rule #1");
    }
}
