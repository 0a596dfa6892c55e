groups:
  - name: spamd
    rules:
      - alert: SpamdDown
        expr: up{job="spamd"} == 0 or absent(up{job="spamd"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: spamd is not responding, so mail is delayed. See `journalctl -u spamd-filter`.

      - alert: SpamdDeferring
        expr: |
          sum by (instance) (rate(spamd_results_total{result="deferred"}[10m]))
            / sum by (instance) (rate(spamd_results_total[10m])) > 0.2
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 20% of mail is being deferred. Run `spamd check`.

      - alert: SpamdUnscored
        expr: sum by (instance) (increase(spamd_messages_total{class="unscored"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Scoring failed for some mail. See the log for the error.

      - alert: SpamdModelRefused
        expr: spamd_model_file_ok == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The model file is invalid, and the last valid model is in use. See the log.

      - alert: SpamdConfigRefused
        expr: spamd_config_ok == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A reload rejected the config, and the old one is in use. Run `spamd check`.

      - alert: SpamdRefitFailed
        expr: sum by (instance) (increase(spamd_refits_total{result!="published"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A refit failed or was rejected. Look for wrong corrections with `spamd samples`.

      - alert: SpamdLearningStopped
        expr: spamd_learning_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The store is unavailable. Mail is filtered, but corrections are not published.

      - alert: SpamdModelsDiffer
        expr: count by (job) (count by (job, id) (spamd_model_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Hosts serve different models. Check that each can reach the shared store.

      - alert: SpamdSlow
        expr: |
          histogram_quantile(0.9, sum by (instance, le) (
            rate(spamd_scoring_seconds_bucket[10m]))) > 0.05
          or histogram_quantile(0.9, sum by (instance, le) (
            rate(spamd_next_hop_seconds_bucket[10m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 10% of mail takes over 50 ms to score, or over 5 s at the next hop.

      - alert: SpamdRestarting
        expr: sum by (instance) (increase(spamd_process_restarts_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: One of spamd's processes crashed or hung, and was restarted.

      # Compared with the same hours a day and a week ago, since nights and weekends bring less ham.
      - record: instance:spamd_spam_share:ratio_rate1h
        expr: |
          1 - sum by (instance) (increase(spamd_spam_probability_bucket{le="0.5"}[1h]))
            / (sum by (instance) (increase(spamd_spam_probability_count[1h])) > 50)

      - alert: SpamdSpamShareShifted
        expr: |
          abs(instance:spamd_spam_share:ratio_rate1h
            - instance:spamd_spam_share:ratio_rate1h offset 1d) > 0.3
          unless abs(instance:spamd_spam_share:ratio_rate1h
            - instance:spamd_spam_share:ratio_rate1h offset 1w) <= 0.3
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The spam fraction changed by over 30 points. Suspect a spam run or a bad model.

      # Hosts that share a store each report all of its corrections and labels, hence max, not sum.
      - alert: SpamdFalsePositives
        expr: |
          max by (job) (sum by (job, instance) (
            increase(spamd_corrections_total{from=~"spam|phishing|junk", to="ham"}[1d]))) > 10
          > 0.01 * sum by (job) (increase(spamd_messages_total{class=~"spam|phishing|junk"}[1d]))
        labels: {severity: warning}
        annotations:
          summary: Over 1% of flagged mail was corrected to ham. See `spamd samples --class ham --since 1d`.

      # The starter misses most spam by design.
      - alert: SpamdFalseNegatives
        expr: |
          max by (job) (sum by (job, instance) (
            increase(spamd_corrections_total{from="ham", to=~"spam|phishing|junk"}[1d]))) > 50
          > 0.05 * sum by (job) (increase(spamd_messages_total{class="ham"}[1d]))
          unless max by (job) (max_over_time(spamd_model_starter[1d])) == 1
        labels: {severity: warning}
        annotations:
          summary: Over 5% of ham verdicts were corrected to spam. See `spamd samples --class spam --since 1d`.

      - alert: SpamdUsersAtLimit
        expr: max by (job) (spamd_users_at_limit) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A user is at the daily limit, so their moves teach nothing. See `spamd users list`.

      - alert: SpamdDisputedLabels
        expr: max by (job) (spamd_disputed_labels) >= 20
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Users' labels contradict the model. Review `spamd samples --disputed`, then confirm or forget them.

      - alert: SpamdOutgoingSpam
        expr: sum by (job) (increase(spamd_outgoing_spam_total[1h])) >= 5
        labels: {severity: critical}
        annotations:
          summary: A logged-in user is sending spam, so the account may be hacked. Find `login=` in the log, and change its password.

      - alert: SpamdDkimFailing
        expr: >
          sum by (instance) (increase(spamd_dkim_checks_total{result="temperror"}[1h])) >= 5
          > sum by (instance) (increase(spamd_dkim_checks_total[1h])) / 2
        labels: {severity: warning}
        annotations:
          summary: DKIM keys cannot be fetched, so allowed senders' mail is unsure. Check the DNS resolver.

      - alert: SpamdRecordsLost
        expr: increase(spamd_records_dropped_total[15m]) > 0 or max_over_time(spamd_writer_ok[5m]) == 0
        labels: {severity: warning}
        annotations:
          summary: The database for {{ $labels.kind }} records is slow, full or unreachable. Mail still flows; see the log.

      # Not `for: 7d`, which every restart would reset.
      - alert: SpamdStillOnStarter
        expr: spamd_model_starter == 1 and max_over_time(spamd_model_starter[1d] offset 7d) == 1
        labels: {severity: info}
        annotations:
          summary: The starter model has been in use for a week. Run `spamd train` on your own mail.
