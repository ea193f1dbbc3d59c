//! Text in and out: decoding files as people save them, and wording numbers and outside text for people.

use std::borrow::Cow;
use std::time::Duration;

use sha2::{Digest, Sha256};

/// UTF-8, with or without a BOM, or UTF-16 with one.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}

/// `text` with every character that could steer a terminal or break a line written as an escape.
pub fn printable(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// `word` as a POSIX shell reads it back.
pub fn shell_word(word: impl AsRef<std::ffi::OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "/._-=:@+,".contains(c)) {
        return word.into_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// `words` as one command line.
pub fn shell_line(words: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> String {
    words.into_iter().map(shell_word).collect::<Vec<String>>().join(" ")
}

/// The first `digits` hex digits of the SHA-256 of `bytes`.
pub fn digest(bytes: &[u8], digits: usize) -> String {
    hex::encode(&Sha256::digest(bytes)[..digits / 2])
}

pub fn bytes(count: u64) -> String {
    let mut size = count as f64;
    for unit in ["B", "kB", "MB", "GB"] {
        if size < 999.5 {
            let decimals = usize::from(size < 9.95 && unit != "B");
            return format!("{size:.decimals$} {unit}");
        }
        size /= 1000.0;
    }
    format!("{size:.1} TB")
}

/// A duration in its largest unit: `45s`, `12m`, `4d`.
pub fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// `1 browser`, `2 processes`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') || noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn numbers_read_well() {
        assert_eq!([0, 999, 1_234_000_000, 340_000_000].map(bytes), ["0 B", "999 B", "1.2 GB", "340 MB"]);
        assert_eq!([5, 600, 7_200, 345_600].map(|s| span(Duration::from_secs(s))), ["5s", "10m", "2h", "4d"]);
        assert_eq!(
            [count(1, "process"), count(2, "process"), count(0, "file")],
            ["1 process", "2 processes", "0 files"]
        );
    }

    #[test]
    fn outside_text_stays_text() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), r"é\u{1b}[2J\n\u{202e}");
        assert_eq!(shell_line(["ls", "a b'$(x)", ""]), r"ls 'a b'\''$(x)' ''");
        assert_eq!(digest(b"abc", 8), "ba7816bf");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_encoding_reads_alike(text in "[a-z{ é€😀\r\n]{0,30}") {
            let marked = format!("\u{feff}{text}");
            let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for saved in [text.as_bytes(), marked.as_bytes(), &little, &big] {
                prop_assert_eq!(decode(saved), Some(Cow::Borrowed(text.as_str())));
            }
        }
    }
}
