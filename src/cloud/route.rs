//! Where a provider's API is, given a base URL that may or may not end in a version.

use itertools::Itertools;
use regex_lite::Regex;

const VERSION: &str = r"^[vV]\d+(\.\d+)?((alpha|beta)\d*)?$";

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// What stands between the provider's host and the version.
    pub prefix: &'static str,
    /// Those that are known to have this route, the default first. Empty if the API has no versions.
    pub versions: &'static [&'static str],
    /// What follows the version. `{id}` stands for the session.
    pub path: &'static str,
}

impl Route {
    /// The URLs to try, in order: a known version, then the base as it was written if that ends in another.
    /// Such a version may be newer than this program, or part of a gateway's own path.
    pub fn urls(&self, base: &str, escaped_id: &str) -> Vec<String> {
        let base = base.trim_end_matches('/');
        let is_version = |segment: &&str| Regex::new(VERSION).expect("it is valid").is_match(segment);
        let (root, given) = without_last_segment(base, is_version);
        let (root, _) = without_last_segment(root, |segment| *segment == self.prefix);
        let version = given.filter(|given| self.versions.contains(given)).or(self.versions.first().copied());
        let known = [root, self.prefix, version.unwrap_or_default()].iter().filter(|part| !part.is_empty()).join("/");
        let path = self.path.replace("{id}", escaped_id);
        [known.as_str()].into_iter().chain(given.map(|_| base)).dedup().map(|api| format!("{api}{path}")).collect()
    }
}

/// The host is no segment, even if it is called `api` or `v1`.
fn without_last_segment<'a>(url: &'a str, is_meant: impl Fn(&&'a str) -> bool) -> (&'a str, Option<&'a str>) {
    match url.rsplit_once('/') {
        Some((rest, last)) if rest.contains("://") && is_meant(&last) => (rest.trim_end_matches('/'), Some(last)),
        _ => (url, None),
    }
}

#[cfg(test)]
mod tests {
    use crate::cloud::Session;

    #[test]
    fn a_base_may_end_in_any_version_or_in_none() {
        let table = [
            ("browser-use", "h", "h/api/v3/browsers/s"),
            ("browser-use", "h/api", "h/api/v3/browsers/s"),
            ("browser-use", "h/api/v2", "h/api/v2/browsers/s"),
            ("browser-use", "h/gateway/api/v4", "h/gateway/api/v4/browsers/s"),
            ("browser-use", "h/api/v10", "h/api/v3/browsers/s h/api/v10/browsers/s"),
            ("browser-use", "h/v4", "h/api/v4/browsers/s h/v4/browsers/s"),
            ("browser-use", "api", "api/api/v3/browsers/s"),
            ("browserbase", "h/v1", "h/v1/sessions/s"),
            ("browserbase", "h/v2beta1", "h/v1/sessions/s h/v2beta1/sessions/s"),
            ("browserbase", "v1", "v1/v1/sessions/s"),
            ("firecrawl", "h/v1", "h/v2/browser/s h/v1/browser/s"),
            ("firecrawl", "h/v8-gateway", "h/v8-gateway/v2/browser/s"),
            ("kernel", "h", "h/browsers/s"),
            ("kernel", "h/v1", "h/browsers/s h/v1/browsers/s"),
            ("steel", "h/api", "h/api/v1/sessions/s/release"),
            ("steel", "h/v1", "h/v1/sessions/s/release"),
        ];
        for ((name, base, expected), end) in itertools::iproduct!(table, ["", "/", "//"]) {
            let route = &format!("{name}:s").parse::<Session>().unwrap().provider.route;
            let urls = route.urls(&format!("https://{base}{end}"), "s");
            assert_eq!(urls.join(" ").replace("https://", ""), expected, "{name} at {base}{end}");
        }
    }
}
