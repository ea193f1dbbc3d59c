# Holds the suite's output to `withheld.list`, for `tests/withheld`.

function fail(message) { print "withheld: " message; status = 1 }

part == "names" { exists[$1] = 1 }

part == "list" && /^\[/ { kind = $1 }
part == "list" && /^[a-z]/ {
  listed[$1] = kind
  if (!($1 in exists)) fail($1 " is listed, but there is no such test")
}

part == "log" && /^test [a-z0-9_:]+ \.\.\. (ok|FAILED)$/ { result[$2] = $4; ran++ }
part == "log" && /^---- .* stdout ----$/ { test = $2 }
part == "log" && /^HARM: / { harm[test] = substr($0, 7) }
part == "log" && /^test result: / { has_ended = 1 }

END {
  if (!has_ended || !ran) fail("no test ran, or the suite did not reach its end")
  for (test in result) {
    if (listed[test] == "[harm]" && (test in harm || result[test] != "ok")) known++
    else if (test in harm) fail(test " did harm: " harm[test])
    else if (result[test] == "ok") {
      passed++
      if (listed[test]) print "withheld: " test " is listed, but passed this time"
    }
    else if (listed[test]) missed++
    else fail(test " failed, and is not listed")
  }
  printf "withheld: of %d tests, %d passed, %d failed as listed, and %d did a known harm\n", ran, passed, missed, known
  exit status
}
