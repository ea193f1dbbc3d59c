//! A `.env` file, as python-dotenv reads it, except that `${NAME}` never reaches into our own environment.
//! (dotenvy does reach there, and has another syntax.)

use std::collections::HashMap;

use regex_lite::{Captures, Regex};

const LONGEST_VALUE: usize = 16 * 1024;
const ASSIGNMENT: &str = r#"(?mx)
    ^ [\ \t]* (?: export [\ \t]+ )? '? (?<name> [^=\#\s']+ ) '? [\ \t]* = [\ \t]*
    (?: ' (?<single> (?s: \\. | [^'\\] )* ) ' [\ \t]* (?: \#.* )?
      | " (?<double> (?s: \\. | [^"\\] )* ) " [\ \t]* (?: \#.* )?
      | (?<bare> [^'"\s] .*? ) (?: [\ \t]+ \#.* | [\ \t]* )
    )? $"#;

/// A line that makes no sense is skipped. Without a BOM the file is read as Latin-1, which never fails; keys are ASCII.
pub fn parse(bytes: &[u8]) -> HashMap<String, String> {
    let source = encoding_rs::WINDOWS_1252.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    let [assignment, in_single, in_double] =
        [ASSIGNMENT, r"\\([\\'])", r#"\\([\\'"nrt])"#].map(|pattern| Regex::new(pattern).expect("it is valid"));
    let mut variables: HashMap<String, String> = HashMap::new();
    for line in assignment.captures_iter(&source) {
        let value = match (line.name("single"), line.name("double")) {
            (Some(quoted), _) => in_single.replace_all(quoted.as_str(), unescaped),
            (_, Some(quoted)) => in_double.replace_all(quoted.as_str(), unescaped),
            _ => line.name("bare").map_or("", |bare| bare.as_str()).into(),
        };
        if value.len() <= LONGEST_VALUE {
            variables.insert(line["name"].to_owned(), expand(&value, &variables));
        }
    }
    variables
}

fn unescaped(escape: &Captures<'_>) -> String {
    escape[1].replace('n', "\n").replace('r', "\r").replace('t', "\t")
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
