//! A `.env` file, as python-dotenv reads it, except that `${NAME}` never reaches into our own environment.
//! (dotenvy does reach there, and has another syntax.)

use std::collections::HashMap;

const LONGEST_VALUE: usize = 16 * 1024;

/// A line that makes no sense is skipped. Without a BOM the file is read as Latin-1, which never fails; keys are ASCII.
pub fn parse(bytes: &[u8]) -> HashMap<String, String> {
    let source = encoding_rs::WINDOWS_1252.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    let mut variables: HashMap<String, String> = HashMap::new();
    let mut rest = source.trim_start();
    while !rest.is_empty() {
        if let Some((name, value, after)) = assignment(rest) {
            variables.insert(name.to_owned(), expand(&value, &variables));
            rest = after;
        }
        rest = rest.split_once('\n').map_or("", |(_, next)| next).trim_start();
    }
    variables
}

/// The name, the value, and the text from the end of the value on.
fn assignment(line: &str) -> Option<(&str, String, &str)> {
    let blanks = [' ', '\t'];
    let line = line
        .strip_prefix("export")
        .filter(|rest| rest.starts_with(blanks))
        .map_or(line, |rest| rest.trim_start_matches(blanks));
    let (name, rest) =
        line.split_at(line.find(|c: char| c == '=' || c == '#' || c.is_whitespace()).filter(|&end| end > 0)?);
    let rest = rest.trim_start_matches(blanks).strip_prefix('=')?.trim_start_matches(blanks);
    let (value, after) = match rest.chars().next() {
        Some(quote @ ('"' | '\'')) => quoted(&rest[1..], quote)?,
        _ => {
            let (raw, after) = rest.split_at(rest.find('\n').unwrap_or(rest.len()));
            let comment = raw.match_indices('#').map(|(at, _)| at).find(|&at| raw[..at].ends_with(blanks));
            (raw[..comment.unwrap_or(raw.len())].trim_end().to_owned(), after)
        }
    };
    let ends_here = matches!(after.trim_start_matches(blanks).chars().next(), None | Some('\n' | '#'));
    ends_here.then_some((name.trim_matches('\''), value, after))
}

fn quoted(body: &str, quote: char) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut chars = body.char_indices();
    while let Some((at, c)) = chars.next().filter(|_| value.len() <= LONGEST_VALUE) {
        match c {
            _ if c == quote => return Some((value, &body[at + 1..])),
            '\\' => match (chars.next()?.1, quote) {
                (escaped @ ('\\' | '\''), _) | (escaped @ '"', '"') => value.push(escaped),
                ('n', '"') => value.push('\n'),
                ('r', '"') => value.push('\r'),
                ('t', '"') => value.push('\t'),
                (other, _) => value.extend(['\\', other]),
            },
            _ => value.push(c),
        }
    }
    None
}

/// `${NAME}` and `${NAME:-default}`, from the lines above.
fn expand(mut value: &str, known: &HashMap<String, String>) -> String {
    let mut expanded = String::new();
    while let Some((before, (inside, after))) =
        value.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        let (name, default) = inside.split_once(":-").unwrap_or((inside, ""));
        expanded.extend([before, known.get(name).map_or(default, String::as_str)]);
        value = after;
        if expanded.len() > LONGEST_VALUE {
            return String::new();
        }
    }
    expanded + value
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn each_form_reads_as_python_dotenv_reads_it() {
        let file = b"# A=no\r\nexport  A = a#b # note\nB='b \\' $A' # note\nC=\"c\n\\\"${A}\\t\"\nnonsense \xe9\nD=\"open\nE=${PATH:-none}\nE2=\xe9\nF=1\nF=2";
        let variables = parse(file);
        let read = ["A", "B", "C", "D", "E", "E2", "F"].map(|name| variables.get(name).map(String::as_str));
        assert_eq!(read, [Some("a#b"), Some("b ' $A"), Some("c\n\"a#b\t"), None, Some("none"), Some("é"), Some("2")]);
    }

    #[test]
    fn references_cannot_multiply_without_end() {
        let file = format!("A=xx\n{}", "A=${A}${A}\n".repeat(100));
        assert!(parse(file.as_bytes())["A"].len() <= 2 * LONGEST_VALUE);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_neighbouring_line_changes_a_key(key in "[A-Za-z0-9_=+/-]{1,40}", quote in "(|'|\")", noise in "[a-z =#${}é\\\\]{0,20}", end in "\r?\n") {
            let file = format!("{noise}{end}export KEY={quote}{key}{quote} # {noise}{end}{noise}");
            prop_assert_eq!(&parse(file.as_bytes())["KEY"], &key);
        }
    }
}
