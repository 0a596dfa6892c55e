"""A trained site whose users disagree: SPAM is ham for ann and amy, and HAM is spam for bob."""

from tests.support import mail
from tests.support.daemon import run_spamd


def create_personal_site(directory):
    state = mail.train_site(directory)
    for user, label, message in [
        ("ann@lab.test", "ham", mail.SPAM),
        ("amy", "ham", mail.SPAM),
        ("bob@lab.test", "spam", mail.HAM),
    ]:
        result = run_spamd("learn", "--state", state, "--user", user, label, input=message.decode())
        assert result.returncode == 0, result.stderr
    return state
