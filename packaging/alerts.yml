# Prometheus alert rules for the file that `metrics_file` names.
groups:
  - name: reaper
    rules:
      - alert: ReaperNotSweeping
        # Raise the threshold if the schedule is slower than the default five minutes.
        expr: time() - max by (instance) (reaper_last_sweep_timestamp_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "reaper has not swept {{ $labels.instance }} for half an hour"
          description: "Run: systemctl status reaper"
      - alert: ReaperGaveUp
        expr: sum by (instance, user) (reaper_launches{state="untracked"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "reaper gave up on a launch of {{ $labels.user }}; a cloud session may still be billing"
          description: "As that user, run: reaper status"
      - alert: ReaperTeardownsFailing
        expr: increase(reaper_failures_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Teardowns for {{ $labels.user }} keep failing"
          description: "Run: journalctl -t reaper REAPER_EVENT=failed"
      - alert: ReaperRefusing
        expr: sum by (instance, user) (reaper_launches{state="refused"}) + sum by (instance, user) (reaper_problems) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "reaper has refused something of {{ $labels.user }} for an hour"
          description: "As that user, run: reaper doctor"
      - alert: ReaperLeaksOnlyReported
        expr: sum by (instance, source) (reaper_launches{state="reported"}) > 5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Orphans of {{ $labels.source }} are piling up"
          description: "Audit with reaper --dry-run, then set that source to reap."
      - alert: ReaperOwnersKeepDying
        # reaper has cleaned up, but jobs that crash or agents that are killed this often have a cause.
        expr: sum by (instance, user, source) (increase(reaper_source_reaped_total{source=~"witnessed|agents"}[1h])) > 30
        labels: {severity: info}
        annotations:
          summary: "Jobs or agents of {{ $labels.user }} keep dying"
          description: "Run: journalctl -t reaper REAPER_SOURCE={{ $labels.source }} -o verbose"
      - alert: ReaperOrphansNeverRest
        # Twice the default idle_after. An orphan that keeps working is never due.
        expr: sum by (instance, user, source) (reaper_waiting{source=~"agents|leftovers|strays"}) > 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "Orphans of {{ $labels.user }} have been waiting under {{ $labels.source }} for two hours"
          description: "As that user, run: reaper ps, and end or keep them."
