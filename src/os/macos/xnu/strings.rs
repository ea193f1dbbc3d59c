//! The block of `KERN_PROCARGS2`: a count, the program's path, padding, the arguments, and then the environment.

/// The kernel pads the path to the size of a pointer.
const ALIGNMENT: usize = 8;

/// Each string is followed by a NUL.
#[derive(Debug, PartialEq, Eq)]
pub struct Strings<'a> {
    /// As it was given to `exec`, with its symlinks, and without its NUL.
    pub(in crate::os) program: &'a [u8],
    pub arguments: &'a [u8],
    /// `None` for a restricted program, whose block ends with its arguments. In any other, the kernel's own strings for
    /// the loader follow the variables, often with no gap.
    pub variables: Option<&'a [u8]>,
}

/// Empty arguments count, also the first: a process that sets its title leaves many.
pub fn split(block: &[u8]) -> Option<Strings<'_>> {
    let (count, rest) = block.split_first_chunk()?;
    let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
    let after_a_string = |bytes: &[u8]| Some(bytes.iter().position(|&byte| byte == 0)? + 1);
    let program = &rest[..after_a_string(rest)? - 1];
    let strings = rest.get((program.len() + 1).next_multiple_of(ALIGNMENT)..)?;
    let end = (0..count).try_fold(0, |start, _| Some(start + after_a_string(&strings[start..])?))?;
    let (arguments, variables) = strings.split_at(end);
    Some(Strings { program, arguments, variables: variables.contains(&b'=').then_some(variables) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(count: i32, strings: &str) -> Vec<u8> {
        [&count.to_ne_bytes(), strings.as_bytes()].concat()
    }

    #[test]
    fn no_variable_passes_for_an_argument_or_is_lost() {
        for (count, path, arguments, variables) in [
            (3, "/bin/a\0\0", "a\0\0b\0", "X=1\0Y=2\0\0loader=1\0"),
            (1, "/bin/ab\0", "ab\0", "X=1\0\0\0Y=2\0"),
            (2, "/bin/node\0\0\0\0\0\0\0", "npm\0\0", "\0\0\0X=1\0"),
            (2, "/bin/a\0\0", "\0b\0", "X=1\0Y=2\0"),
        ] {
            let program = path.trim_end_matches('\0').as_bytes();
            let expected = Strings { program, arguments: arguments.as_bytes(), variables: Some(variables.as_bytes()) };
            assert_eq!(split(&block(count, &[path, arguments, variables].concat())), Some(expected));
        }
    }

    #[test]
    fn a_restricted_programs_variables_are_missing_and_not_unset() {
        let block = block(2, "/bin/a\0\0a\0X=1\0");
        assert_eq!(split(&block), Some(Strings { program: b"/bin/a", arguments: b"a\0X=1\0", variables: None }));
    }

    #[test]
    fn a_short_block_is_refused() {
        for (count, strings) in [(2, "/bin/a\0\0a\0"), (1, "/bin/a\0\0a"), (-1, "/bin/a\0\0a\0"), (1, "/a\0")] {
            assert_eq!(split(&block(count, strings)), None, "{strings:?}");
        }
        assert_eq!(split(b"\x01"), None);
    }
}
