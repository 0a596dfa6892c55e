"""Model-written mail of a small company, for the console's tests and its screenshot."""

import random
from email.message import EmailMessage

USERS = [f"{name}@example.com" for name in ("ann", "bruno", "chen", "dana", "emil")]

# The sender, the subject and the text. Each {} is a number.
TEMPLATES = {
    "ham": [
        ("Project Office <pm@partner.example>", "Minutes of Tuesday's planning meeting",
         "Thanks, all. We agreed to move the review to week {}, and I will draft the agenda."),
        ("Build server <ci@dev.example.com>", "Build {} passed on the release branch",
         "All tests passed on the release branch. The changes are ready for your review."),
        ("Northwind Paper <billing@northwind.example>", "Invoice {} for your January order",
         "Please find the invoice for the paper that we delivered. It is due in thirty days."),
        ("Finance <finance@example.com>", "Re: draft of the budget",
         "I read the draft and left {} comments. Could we go through the travel figures at lunch?"),
        ("Facilities <office@example.com>", "Meeting room {} is closed on Friday",
         "The heating is repaired on Friday, so please move your meeting to the second floor."),
    ],
    "spam": [
        ("Prize Desk <claims@lucky-draw.example>", "You are winner number {}! Claim your prize",
         "Congratulations! Claim your cash prize now. Send your bank details and a small fee."),
        ("Security Team <alert@secure-login.example>", "Urgent: your mailbox will be suspended",
         "Verify your password within {} hours or lose your account. Click now to verify."),
        ("Coin Profits <vip@coin-profits.example>", "Earn {}% a week with bitcoin, guaranteed",
         "Our trading robot earns guaranteed profit. Deposit now and claim a free bonus!"),
        ("Pharmacy Deals <sales@cheap-meds.example>", "Cheap pills, {}% off, no prescription",
         "Lowest prices, discreet shipping, no prescription needed. Order now, limited offer!"),
    ],
    "unsure": [
        ("Summit Events <team@summit-events.example>", "Last seats: operations summit, hall {}",
         "Join leaders from logistics at our annual summit. Early registration ends soon, with "
         "keynotes, workshops and an evening reception by the harbour."),
        ("Growth Leads <hi@growth-leads.example>", "Quick question about your website",
         "I noticed {} ways to raise your search ranking. Would a short call next week suit you?"),
        ("Parcel Service <notice@parcel-track.example>", "Delivery attempt {} was unsuccessful",
         "Nobody was home when our courier called. Choose another day to receive the package."),
    ],
}  # fmt: skip


def build_message(kind, index, *, template_index=None, sender=None, subject=None):
    rng = random.Random(f"{kind}{index}")
    templates = TEMPLATES[kind]
    template = rng.choice(templates) if template_index is None else templates[template_index]
    message = EmailMessage()
    message["From"] = sender or template[0]
    message["To"] = rng.choice(USERS)
    message["Subject"] = subject or template[1].format(rng.randint(2, 99))
    message["Message-ID"] = f"<{rng.getrandbits(48):012x}@mail.example>"
    message.set_content(f"{template[2].format(rng.randint(2, 48))}\n\nReference {index}")
    return message.as_bytes().replace(b"\n", b"\r\n")
