# The release workflow fills in the three values between @ signs.
class Reaper < Formula
  desc "Janitor for the browsers and daemons that crashed agents leave behind"
  homepage "@HOMEPAGE@"
  url "@URL@"
  sha256 "@SHA256@"
  license "MIT"

  depends_on "rust" => :build

  def install
    system "cargo", "install", *std_cargo_args
    system bin/"reaper", "generate", "generated"
    man1.install Dir["generated/man/*.1"]
    bash_completion.install "generated/completions/reaper.bash" => "reaper"
    zsh_completion.install "generated/completions/_reaper"
    fish_completion.install "generated/completions/reaper.fish"
    doc.install "packaging/config.toml", "packaging/alerts.yml", "packaging/grafana-dashboard.json"
  end

  def caveats
    <<~EOS
      Audit with `reaper --dry-run` before you start the service.
      To change a setting, copy #{doc}/config.toml to ~/.config/reaper/.
    EOS
  end

  service do
    run [opt_bin/"reaper", "daemon"]
    keep_alive successful_exit: false
    error_log_path var/"log/reaper.log"
  end

  test do
    assert_equal true, JSON.parse(shell_output("#{bin}/reaper --dry-run --json"))["dry_run"]
  end
end
