//! Parses `KERN_PROCARGS2`: a count, the program's path, padding, the arguments, and then the environment.

/// The arguments and the variables, each of them followed by a NUL.
///
/// `sysinfo` does not count empty arguments, so it takes variables for arguments once a process has set its title.
pub fn split(block: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let (count, rest) = block.split_first_chunk()?;
    let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
    let is_empty = |string: &&[u8]| *string == b"\0";
    let mut strings = rest.split_inclusive(|&byte| byte == 0).skip(1).skip_while(is_empty);
    let arguments: Vec<&[u8]> = strings.by_ref().take(count).collect();
    let variables: Vec<&[u8]> = strings.skip_while(is_empty).take_while(|string| !is_empty(string)).collect();
    (arguments.len() == count).then(|| (arguments.concat(), variables.concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(count: i32, strings: &str) -> Option<[String; 2]> {
        let (arguments, variables) = split(&[&count.to_ne_bytes(), strings.as_bytes()].concat())?;
        Some([arguments, variables].map(|bytes| String::from_utf8(bytes).unwrap()))
    }

    #[test]
    fn an_empty_argument_takes_no_variable() {
        assert_eq!(parts(3, "/bin/a\0\0\0a\0\0b\0X=1\0Y=2\0\0apple=1\0").unwrap(), ["a\0\0b\0", "X=1\0Y=2\0"]);
    }

    #[test]
    fn a_title_leaves_the_variables_in_place() {
        assert_eq!(parts(2, "/bin/node\0npm\0\0\0\0\0X=1\0").unwrap(), ["npm\0\0", "X=1\0"]);
    }

    #[test]
    fn a_short_block_is_refused() {
        assert_eq!(parts(2, "/bin/a\0a\0"), None);
        assert_eq!(parts(-1, "/bin/a\0a\0"), None);
        assert_eq!(split(b"\x01"), None);
    }
}
