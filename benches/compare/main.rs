//! `reaper` beside a peer or a floor, each row in a private world of its own. Run by `benches/run`.

#[cfg(target_os = "linux")]
#[path = "../../tests/support/mod.rs"]
mod support;

#[cfg(target_os = "linux")]
mod agents;
#[cfg(target_os = "linux")]
mod busy;
#[cfg(target_os = "linux")]
mod measure;
#[cfg(target_os = "linux")]
mod peer;
#[cfg(target_os = "linux")]
mod scale;
#[cfg(target_os = "linux")]
mod scorecard;
#[cfg(target_os = "linux")]
mod teardown;
#[cfg(target_os = "linux")]
mod witness;

#[cfg(target_os = "linux")]
fn main() {
    use support::producers::Stack;
    use support::world::{self, World};
    use witness::stack;
    type Bench = fn(&World);
    let benches: [(&str, Bench); 24] = [
        ("teardown", teardown::one_shot_and_daemon),
        ("stacks/puppeteer", |w| stack(w, Stack::PuppeteerChromium, "Puppeteer, Chromium")),
        ("stacks/headless-shell", |w| stack(w, Stack::PuppeteerHeadlessShell, "Puppeteer, headless shell")),
        ("stacks/puppeteer-firefox", |w| stack(w, Stack::PuppeteerFirefox, "Puppeteer, Firefox")),
        ("stacks/playwright", |w| stack(w, Stack::Playwright, "Playwright, Chromium")),
        ("stacks/selenium", |w| stack(w, Stack::SeleniumChromium, "Selenium, Chromium")),
        ("stacks/selenium-firefox", |w| stack(w, Stack::SeleniumFirefox, "Selenium, Firefox")),
        ("stacks/xvfb-run", |w| stack(w, Stack::PuppeteerUnderXvfbRun, "`xvfb-run`, Puppeteer, Chromium")),
        ("stacks/webkit", |w| stack(w, Stack::SeleniumWebKitUnderXvfbRun, "`xvfb-run`, Selenium, WebKit")),
        ("stacks/crowded", witness::crowded),
        ("storm", witness::storm),
        ("busy/stubborn", busy::stubborn),
        ("busy/crowd", busy::crowd),
        ("busy/runs", busy::waiting_runs),
        ("peer", teardown::beside_the_peer),
        ("scan", scale::scan),
        ("ps", scale::ps),
        ("idle", scale::idle),
        ("records", scale::records),
        ("removal", scale::removal),
        ("run", scale::run),
        ("servers", agents::servers),
        ("scorecard/browsers", scorecard::all),
        ("scorecard/agents", agents::scorecard),
    ];
    let wanted: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let is_wanted = |name: &str| wanted.iter().any(|wanted| std::path::Path::new(name).starts_with(wanted));
    let chosen = benches.iter().filter(|(name, _)| wanted.is_empty() || is_wanted(name));
    if world::is_inside() {
        return chosen.for_each(|(_, bench)| bench(&World::of("root")));
    }
    println!("| measure | reaper | beside | ratio | target | met |\n| --- | --- | --- | --- | --- | --- |");
    for (name, _) in chosen {
        assert!(world::enter(3600).arg(name).status().is_ok_and(|status| status.success()), "{name} failed");
    }
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("the benchmarks need Linux namespaces");
}
