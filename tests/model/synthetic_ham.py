"""Model-written ham in categories that a new site receives. The starter is never fitted on it."""

FOOTER = (
    "This message was sent to ann@example.org because you have an account with us. Please do not "
    "reply to this email. Visit our help center if you have any questions. Privacy policy | Terms "
    "of service | Manage your email preferences. © 2026 Example Inc., 1 Main Street, Springfield. "
    "All rights reserved."
)

NOTES = [
    ("Hello", "Shall we meet at noon?"),
    ("Hello", ""),
    ("test", "test"),
    ("Hi", "Call me when you get this, please."),
    ("Free on Friday?", "We could try the new place. Bob"),
    ("Thank you!", "Thank you so much for your gift! We love it."),
    ("Urgent", "The server room is too hot. Can you look at it now?"),
    ("Photos", "Here are the photos from your birthday. Enjoy!"),
    ("Money", "I sent you $40 for the tickets. Let me know if it arrives."),
    ("Your order", "Dear Sir, your order is ready for collection."),
    ("Termin", "Hallo Anna, passt dir Donnerstag um zehn? Viele Grüße, Jonas"),
    ("Reunión", "Hola, ¿podemos cambiar la reunión al martes? Gracias."),
]

LETTERS = [
    ("Contract draft", "Dear Ms Lee, please find the revised contract attached. I changed the "
     "payment terms in section 4 as we discussed. Kind regards, Tom Weber"),
    ("Interview on Monday", "Hi Ann, thanks for applying. We would like to invite you to an "
     "interview on Monday at 10. Please confirm that the time works for you. Best, Priya"),
    ("School trip", "Dear parents, the class visits the museum on 12 March. Please return the "
     "signed form and pack a lunch. The bus leaves at 8:30 and is back by three."),
    ("Quarterly numbers", "Team, sales were up 8% but costs rose too. I put the details in the "
     "shared folder. Let's go through them on Wednesday before the board meets."),
    ("Invoice 2026-114", "Dear Ann, attached is our invoice for March, for 1,250.00 EUR, due in 30 "
     "days. Thank you for your business. Regards, Miller Plumbing"),
    ("Boiler service", "Hello, our engineer will come on Tuesday between 8 and 12. Someone needs "
     "to be at home. If that does not suit you, ring the office and we will find another day."),
]  # fmt: skip

NOTICES = [
    ("Your order #1042 has shipped", "Hi Ann, your order is on its way and should arrive on "
     "Thursday. 1 x Desk lamp $34.00. Shipping $8.10. Total $42.10. Track your package."),
    ("Your receipt from Corner Cafe", "Receipt 2291-0045. Amount paid $12.50. Date paid Jan 2, "
     "2027. Payment method Visa 4242. Flat white $4.50. Sandwich $8.00."),
    ("Reset your password", "We received a request to reset the password for your account. Use "
     "the link below to choose a new one. If you did not ask for this, you can ignore this email."),
    ("Your verification code", "Your code is 481516. It expires in 10 minutes. Never share it."),
    ("New sign-in from Firefox", "We noticed a new sign-in to your account from Linux, near Leeds. "
     "If this was you, there is nothing to do. If not, review your devices."),
    ("Your statement is ready", "Your January statement for the account ending 1234 is now "
     "available. Sign in to online banking to view it."),
    ("Booking confirmed: Lisbon, 3-6 May", "Your stay at Hotel Aurora is confirmed. Check-in from "
     "15:00. Double room, 3 nights, 312 EUR, to be paid at the hotel. "
     "Free cancellation until 1 May."),
    ("Appointment reminder", "This is a reminder of your appointment with Dr Okafor on Friday at "
     "9:40. Please arrive ten minutes early, or call us if you cannot come."),
    ("[site] Build failed on main (#812)", "The job test failed after 4 minutes. Commit 9f2c1ab: "
     "Fix date parsing. View the log or run the job again."),
    ("Invitation: planning, Tue 10:00", "Tom has invited you to planning. When: Tuesday 10:00 to "
     "10:30. Where: room 2. Going? Yes, No, Maybe."),
    ("The morning briefing", "Good morning. Parliament passed the budget last night after a long "
     "debate, and storms are expected over the weekend. Also today: why rents keep rising, a "
     "profile of the new coach, and a recipe for lentil soup. Unsubscribe."),
    ("What's new in January", "This month we added shared folders and made search twice as fast. "
     "Read the release notes, or join our webinar on the 21st to see them at work. Unsubscribe."),
]  # fmt: skip

PROMOTIONS = [
    ("Winter sale: up to 50% off", "Our biggest sale of the year is here! Save up to 50% on coats, "
     "boots and knitwear. Free shipping on orders over $49. Hurry, the offer ends Sunday at "
     "midnight. Shop now. Unsubscribe."),
    ("Ann, here's $10 off your next order", "We miss you! Come back and get $10 off when you spend "
     "$40 or more. Use code WELCOME10 at checkout. Limited time only. One use per customer, not "
     "valid with any other offer. Click here to unsubscribe."),
    ("You left something in your cart", "Still thinking it over? Your items are selling fast. "
     "Complete your order today and get free delivery and free returns within 30 days."),
    ("Black Friday starts NOW", "Don't miss out! Exclusive deals for members: laptops from $299, "
     "headphones 40% off, and a free gift with every purchase. Lowest prices guaranteed. While "
     "supplies last. Buy now, pay later with 0% interest. To opt out of these emails, click here."),
    ("Earn 60,000 bonus miles", "As a valued member, you are invited to apply for our travel "
     "credit card. Earn 60,000 bonus miles after you spend $3,000 in the first 3 months. No "
     "annual fee for the first year. Subject to credit approval. Rates and terms apply. "
     "Apply now."),
    ("Win a weekend in Rome", "Tell us what you think in our five-minute survey, and you could win "
     "a trip for two. No purchase necessary. Enter by 31 March. The winner is notified by email."),
    ("Your free trial ends in 3 days", "Upgrade to Premium today and save 20% on your first year. "
     "Get unlimited storage and priority support. Cancel at any time, with a 30-day money-back "
     "guarantee."),
    ("Mortgage rates have dropped", "Dear member, your credit union has lowered its fixed rates. "
     "If you are thinking of buying a home or refinancing, talk to one of our loan officers or get "
     "a free quote online. There is no obligation."),
    ("Vitamins: buy one, get one free", "Stay healthy this season. All vitamins and supplements "
     "are buy one, get one free this week at your local pharmacy. Refill your prescriptions "
     "online and we deliver them to your door."),
    ("Last chance to double your gift", "Dear friend, until midnight every dollar that you give "
     "is matched. Your donation of $25 feeds a family for a week. Please give today. Thank you!"),
]  # fmt: skip

MULTILINGUAL = [
    ("Nur heute: 20 % auf alles", "Sichern Sie sich jetzt 20 % Rabatt mit dem Code WINTER20. "
     "Kostenloser Versand ab 29 €. Jetzt shoppen! Newsletter abbestellen."),
    ("Votre facture de janvier", "Bonjour, votre facture de 39,99 € est disponible dans votre "
     "espace client. Elle sera prélevée le 15 janvier. Merci de votre confiance."),
    ("¡Rebajas de hasta el 60 %!", "Aprovecha nuestras ofertas exclusivas con envío gratis. Compra "
     "ahora y paga en tres meses. Si no deseas recibir más correos, haz clic aquí."),
    ("Il tuo ordine è stato spedito", "Ciao Anna, il tuo pacco arriverà giovedì. Segui la "
     "spedizione dal tuo account. Grazie per il tuo acquisto!"),
    ("Cupom de R$ 30 para você", "Ganhe R$ 30 de desconto na sua próxima compra, com frete grátis "
     "para todo o Brasil. Promoção válida até domingo. Clique aqui e aproveite."),
    ("Je inlogcode", "Je code is 481516. Deze is tien minuten geldig. Deel de code met niemand."),
    ("Potwierdzenie płatności", "Otrzymaliśmy Twoją wpłatę 129,00 zł. Dziękujemy za zakupy."),
    ("Şifrenizi sıfırlayın", "Yeni bir şifre seçmek için aşağıdaki bağlantıya tıklayın."),
    ("Скидки до 40%", "Только до воскресенья: скидки на технику и бесплатная доставка."),
    ("ご注文ありがとうございます", "ご注文を承りました。合計は3,980円です。送料は無料です。"),
    ("新年特惠", "全场商品八折优惠。满99元免费送货。欢迎登录网站选购。电子发票将发送到您的邮箱。"),
    ("주문이 완료되었습니다", "주문해 주셔서 감사합니다. 상품은 목요일에 배송될 예정입니다."),
    ("تم شحن طلبك", "شكرا لتسوقك معنا. سيصل طلبك يوم الخميس."),
]  # fmt: skip

CATEGORIES = {
    "notes": NOTES,
    "letters": LETTERS,
    "notices": NOTICES,
    "promotions": PROMOTIONS,
    "multilingual": MULTILINGUAL,
}
BODY_FORMATS = ("typed", "plain", "html", "both")

ADDRESS_FIELDS = "From: Example <hello@example.com>\nTo: ann@example.org\n"
COMMON_HEADER_FIELDS = (
    "Date: Sat, 2 Jan 2027 10:00:00 +0000\nMessage-ID: <7f3a9c2e-41b7-4c55@mail.example.com>\n"
    "MIME-Version: 1.0\n"
)


def build_message(subject, text, body_format):
    """`body_format` is "typed" (Subject header only), "plain", "html" or "both" (multipart)."""
    plain = f"Content-Type: text/plain; charset=UTF-8\n\n{text}\n"
    html = (
        'Content-Type: text/html; charset=UTF-8\n\n<html><body><table><tr><td><img src="https://'
        f'cdn.example.com/logo.png"><p>{text}</p><a href="https://www.example.com/">Example</a>'
        "</td></tr></table></body></html>\n"
    )
    multipart = (
        f'Content-Type: multipart/alternative; boundary="b"\n\n--b\n{plain}--b\n{html}--b--\n'
    )
    header = f"{ADDRESS_FIELDS}Subject: {subject}\n{COMMON_HEADER_FIELDS}"
    messages_by_format = {
        "plain": header + plain,
        "html": header + html,
        "both": header + multipart,
    }
    return messages_by_format.get(body_format, f"Subject: {subject}\n\n{text}\n").encode()


def build_messages(category):
    """Return each text in every body format; notices and promotions with and without FOOTER."""
    suffixes = ("", f" {FOOTER}") if category in ("notices", "promotions") else ("",)
    return [
        build_message(subject, text + suffix, body_format)
        for subject, text in CATEGORIES[category]
        for suffix in suffixes
        for body_format in BODY_FORMATS
    ]
