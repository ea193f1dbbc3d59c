//! A process's command line, also after a browser has rewritten it into one string.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// A value is tried at this many of its spaces; each try may cost a path look-up.
const MOST_READINGS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, derive_more::Deref)]
pub struct Argv(Vec<u8>);

impl Argv {
    /// From arguments that each end in a NUL, as the kernel gives them.
    pub fn new(mut bytes: Vec<u8>) -> Self {
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        Self(bytes)
    }

    pub fn words(&self) -> impl Iterator<Item = &OsStr> {
        let separator = self.separator();
        self.0.split(move |&byte| byte == separator).map(OsStr::from_bytes)
    }

    /// Whether `--name` or `--name=…` is an argument.
    pub fn has(&self, option: &str) -> bool {
        self.words()
            .skip(1)
            .any(|word| matches!(word.as_bytes().strip_prefix(option.as_bytes()), Some([] | [b'=', ..])))
    }

    /// The value of the last `--name=value`, when values hold no space.
    pub fn value(&self, option: &str) -> Option<&str> {
        self.readings(option).last()?.to_str()
    }

    /// The argument that follows the first of these options.
    pub fn after(&self, options: &[&str]) -> Option<&OsStr> {
        self.words().skip_while(|word| options.iter().all(|option| word != option)).nth(1)
    }

    /// Every way to read the value of the last `--name=value`, longest first.
    ///
    /// There is one, unless the arguments were joined: then a space may or may not end the value.
    pub fn readings(&self, option: &str) -> Vec<&OsStr> {
        let separator = self.separator();
        let needle = [&[separator], option.as_bytes(), b"="].concat();
        let Some(at) = self.0.windows(needle.len()).rposition(|window| window == needle) else {
            return Vec::new();
        };
        let rest = &self.0[at + needle.len()..];
        let ends = (0..=rest.len()).filter(|&end| rest.get(end).is_none_or(|&byte| byte == separator));
        let ends: Vec<usize> = ends.take(if separator == 0 { 1 } else { MOST_READINGS }).collect();
        ends.into_iter().rev().map(|end| OsStr::from_bytes(&rest[..end])).collect()
    }

    /// With each word as `rewrite` gives it, which also gets the word before.
    pub fn rewritten(&self, rewrite: impl Fn(&OsStr, Option<&OsStr>) -> Vec<u8>) -> Self {
        let before = [None].into_iter().chain(self.words().map(Some));
        let words: Vec<Vec<u8>> =
            self.words().zip(before).filter(|_| !self.is_empty()).map(|(word, before)| rewrite(word, before)).collect();
        Self(words.join(&self.separator()))
    }

    fn separator(&self) -> u8 {
        if self.0.contains(&0) { 0 } else { b' ' }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn argv(text: &str) -> Argv {
        Argv::new(text.as_bytes().to_vec())
    }

    #[test]
    fn separate_arguments_have_one_reading_and_the_last_wins() {
        let line = argv("browser\0--dir=/a\0--dir=/b c\0about:blank\0");
        assert_eq!(line.readings("--dir"), ["/b c"]);
    }

    #[test]
    fn joined_arguments_may_end_at_any_space() {
        let line = argv("browser --port=9 --dir=/b c --x\0\0\0");
        assert_eq!(line.readings("--dir"), ["/b c --x", "/b c", "/b"]);
        assert_eq!(line.value("--port"), Some("9"));
        assert!(line.has("--x") && line.has("--dir") && !line.has("--d"));
    }

    #[test]
    fn a_mention_is_no_option() {
        let line = argv("sh\0-c\0grep --dir=/a\0--not--dir=/a\0");
        assert!(line.readings("--dir").is_empty());
        assert!(!line.has("--dir"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_true_value_is_always_a_reading(value in "[a-z /é-]{1,20}", joined in any::<bool>()) {
            let line = argv(&["browser", &format!("--dir={value}"), "--last"].join(if joined { " " } else { "\0" }));
            prop_assert!(line.readings("--dir").contains(&OsStr::new(&value)));
        }
    }
}
