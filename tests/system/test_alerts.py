"""Each alert fires on its failure condition, and stays inactive on a similar healthy input."""

import subprocess

import pytest
import yaml

from tests.support.requirements import require_program
from tests.support.servers import SNIPPETS

RULES = SNIPPETS / "prometheus/spamd-alerts.yml"
HOUR, DAY = 60, 24 * 60


def build_histogram_series(name, slow_count, bound):
    return {
        f'{name}_bucket{{le="{bound}"}}': f"0+{10 - slow_count}x60",
        f'{name}_bucket{{le="{bound * 4}"}}': "0+10x60",
        f'{name}_bucket{{le="+Inf"}}': "0+10x60",
    }


def build_spam_fraction_series(ham_before, ham_after, messages_per_minute=10):
    change_minute = DAY + HOUR
    return {
        "spamd_spam_probability_count": f"0+{messages_per_minute}x{2 * DAY}",
        'spamd_spam_probability_bucket{le="0.5"}': (
            f"0+{ham_before}x{change_minute} {ham_before * change_minute}+{ham_after}x{DAY}"
        ),
    }


def build_model_info_series(lag_minutes):
    return {
        'spamd_model_info{instance="a", id="new"}': "1x30",
        'spamd_model_info{instance="b", id="new"}': f"1x{30 - lag_minutes} stale",
        'spamd_model_info{instance="b", id="old"}': f"_x{31 - lag_minutes} 1x{lag_minutes}",
    }


def build_result_series(deferred_count):
    return {
        'spamd_results_total{result="deferred"}': f"0+{deferred_count}x60",
        'spamd_results_total{result="accepted"}': f"0+{10 - deferred_count}x60",
    }


def build_correction_series(verdict, label, correction_count, message_count, is_starter=False):
    """Two hosts share a store. Each reports all the corrections, and half of the messages."""
    series = {}
    for host in ('instance="a"', 'instance="b"'):
        series |= {
            f'spamd_corrections_total{{{host}, from="{verdict}", to="{label}"}}': (
                f"0x30 {correction_count}x30"
            ),
            f'spamd_messages_total{{{host}, class="{verdict}"}}': f"0x30 {message_count // 2}x30",
            f"spamd_model_starter{{{host}}}": f"{is_starter:d}x60",
        }
    return series


# (alert, evaluation minute, firing series, inactive series). A series has one sample per minute.
# slow_count and deferred_count are out of 10 messages per minute.
CASES = [
    ("SpamdDown", 10, {'up{job="spamd"}': "1 0x10"}, {'up{job="spamd"}': "1x8 0 0"}),
    ("SpamdDown", 10, {'up{job="other"}': "1x10"}, {'up{job="spamd"}': "1x10"}),
    ("SpamdDeferring", 30, build_result_series(5), build_result_series(1)),
    (
        "SpamdUnscored",
        10,
        {'spamd_messages_total{class="unscored"}': "0x5 1x5"},
        {'spamd_messages_total{class="unscored"}': "3x10"},
    ),
    (
        "SpamdOutgoingSpam",
        60,
        {"spamd_outgoing_spam_total": "0x30 6x30"},
        {"spamd_outgoing_spam_total": "40x30 42x30"},
    ),
    (
        "SpamdDkimFailing",
        60,
        {'spamd_dkim_checks_total{result="temperror"}': "0+1x60"},
        {
            'spamd_dkim_checks_total{result="temperror"}': "0+1x60",
            'spamd_dkim_checks_total{result="pass"}': "0+2x60",
        },
    ),
    ("SpamdModelRefused", 9, {"spamd_model_file_ok": "1 0x9"}, {"spamd_model_file_ok": "1x8 0"}),
    ("SpamdConfigRefused", 9, {"spamd_config_ok": "1 0x9"}, {"spamd_config_ok": "0x4 1x5"}),
    ("SpamdLearningStopped", 9, {"spamd_learning_ok": "1 0x9"}, {"spamd_learning_ok": "1x7 0x2"}),
    (
        "SpamdModelsDiffer",
        30,
        build_model_info_series(lag_minutes=25),
        build_model_info_series(lag_minutes=3),
    ),
    (
        "SpamdRefitFailed",
        10,
        {'spamd_refits_total{result="failed"}': "0x5 1x5"},
        {'spamd_refits_total{result="published"}': "0x5 1x5"},
    ),
    *(
        (
            "SpamdSlow",
            40,
            build_histogram_series(name, 5, bound),
            build_histogram_series(name, 0, bound),
        )
        for name, bound in [("spamd_scoring_seconds", 0.025), ("spamd_next_hop_seconds", 2.5)]
    ),
    (
        "SpamdRestarting",
        10,
        {"spamd_process_restarts_total": "0x5 1x5"},
        {"spamd_process_restarts_total": "2x10"},
    ),
    (
        "SpamdSpamShareShifted",
        DAY + 3 * HOUR,
        build_spam_fraction_series(8, 2),
        build_spam_fraction_series(8, 6),
    ),
    (
        "SpamdSpamShareShifted",
        DAY + 3 * HOUR,
        build_spam_fraction_series(2, 9),
        build_spam_fraction_series(0.1, 0.5, messages_per_minute=0.5),
    ),
    *(
        (alert, HOUR, build_correction_series(*firing), build_correction_series(*inactive))
        for alert, firing, inactive in [
            ("SpamdFalsePositives", ("spam", "ham", 20, 1000), ("spam", "ham", 20, 3000)),
            ("SpamdFalsePositives", ("phishing", "ham", 12, 100), ("spam", "ham", 8, 100)),
            ("SpamdFalsePositives", ("junk", "ham", 90, 100), ("ham", "ham", 90, 100)),
            ("SpamdFalsePositives", ("spam", "ham", 90, 100), ("unsure", "ham", 90, 100)),
            ("SpamdFalseNegatives", ("ham", "spam", 60, 1000), ("ham", "spam", 60, 2000)),
            ("SpamdFalseNegatives", ("ham", "phishing", 60, 100), ("ham", "spam", 40, 100)),
            ("SpamdFalseNegatives", ("ham", "spam", 60, 100), ("ham", "spam", 60, 100, True)),
        ]
    ),
    (
        "SpamdUsersAtLimit",
        30,
        {f'spamd_users_at_limit{{instance="{host}"}}': "0x5 1x25" for host in "ab"},
        {"spamd_users_at_limit": "1x20 0x10"},
    ),
    (
        "SpamdDisputedLabels",
        2 * HOUR,
        {"spamd_disputed_labels": "0x30 20x90"},
        {f'spamd_disputed_labels{{instance="{host}"}}': "19x120" for host in "ab"},
    ),
    (
        "SpamdRecordsLost",
        10,
        {"spamd_records_dropped_total": "0x5 1x5"},
        {"spamd_records_dropped_total": "3x10"},
    ),
    ("SpamdRecordsLost", 10, {"spamd_writer_ok": "1 0x10"}, {"spamd_writer_ok": "1x8 0 0"}),
    (
        "SpamdStillOnStarter",
        7 * DAY + HOUR,
        {"spamd_model_starter": f"1x{3 * DAY} _x30 1x{5 * DAY}"},
        {"spamd_model_starter": f"_x{DAY} 1x{7 * DAY}"},
    ),
]


def test_every_alert_has_a_case():
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"] if "alert" in rule} == {
        case[0] for case in CASES
    }


@pytest.mark.parametrize(
    ("alert", "minute", "firing_series", "inactive_series"), CASES, ids=[case[0] for case in CASES]
)
def test_alert_fires_only_on_its_condition(tmp_path, alert, minute, firing_series, inactive_series):
    def build_test_case(series, expected_count):
        check = {
            "expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": "{}", "value": expected_count}],
        }
        inputs = [{"series": name, "values": values} for name, values in series.items()]
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}

    suite = {
        "rule_files": [str(RULES)],
        "tests": [build_test_case(firing_series, 1), build_test_case(inactive_series, 0)],
    }
    (tmp_path / "suite.yml").write_text(yaml.safe_dump(suite))
    command = [require_program("promtool"), "test", "rules", tmp_path / "suite.yml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
