"""Infer the role of a mailbox from its name."""

import contextlib
import enum
import functools
import unicodedata
from collections.abc import Sequence

lazy from imapclient import imap_utf7

from spamd.config.learning import MailboxNames


class Role(enum.StrEnum):
    INBOX = "inbox"
    ARCHIVE = "archive"
    JUNK = "junk"
    TRASH = "trash"
    SENT = "sent"
    DRAFTS = "drafts"
    VIRTUAL = "virtual"  # a view of other mailboxes
    TAKEOUT = "takeout"  # each message has its own role, in X-Gmail-Labels
    UNKNOWN = "unknown"  # it may be Junk in another language, so ham is not a safe default


CLASS_BY_ROLE = {Role.INBOX: "ham", Role.ARCHIVE: "ham", Role.JUNK: "spam"}
EXCLUDED_ROLES = (Role.TRASH, Role.SENT, Role.DRAFTS, Role.VIRTUAL)

_NAMES = {
    Role.INBOX: """inbox, posteingang, boîte de réception, bandeja de entrada, recibidos,
        posta in arrivo, caixa de entrada, postvak in, inkorg, inkorgen, indbakke, innboks,
        saapuneet, odebrane, skrzynka odbiorcza, doručená pošta, beérkezett üzenetek, gelen kutusu,
        входящие, вхідні, εισερχόμενα, 受信トレイ, 受信箱, 收件箱, 收件匣, 받은편지함, דואר נכנס,
        البريد الوارد, kotak masuk, hộp thư đến""",
    Role.ARCHIVE: """archive, archives, archived, all mail, archiv, archiviert, alle nachrichten,
        tous les messages, archivo, archivos, archivados, archivio, archivi, arquivo, arquivos,
        arquivo morto, archief, archieven, arkiv, arkisto, archiwum, archívum, arhivă, arhiva,
        arşiv, архив, архивы, архів, αρχειοθέτηση, アーカイブ, 归档, 存档, 封存, 보관함, 보관,
        ארכיון, الأرشيف, أرشيف, arsip, lưu trữ""",
    Role.JUNK: """junk, junk e-mail, junk mail, spam, spam e-mail, bulk, bulk mail, spamverdacht,
        unerwünscht, werbung (spam), courrier indésirable, indésirable, indésirables,
        éléments indésirables, pourriel, pourriels, correo no deseado, no deseado, correo basura,
        correu brossa, posta indesiderata, indesiderata, lixo eletrônico, lixo electrónico,
        e-mail de lixo, ongewenste e-mail, ongewenst, ongewenste berichten, skräppost, skräp,
        uønsket post, uønsket mail, uønsket e-post, uønsket, søppelpost, roskaposti,
        wiadomości-śmieci, niechciane, nevyžádaná pošta, nevyžádaná, nevyžiadaná pošta,
        levélszemét, e-mail nedorit, mesaje nesolicitate, neželjena pošta, gereksiz e-posta,
        gereksiz, istenmeyen, önemsiz e-posta, спам, нежелательная почта, небажана пошта,
        нежелана поща, ανεπιθύμητη αλληλογραφία, ανεπιθύμητα, 迷惑メール, 垃圾邮件, 垃圾郵件,
        정크 메일, 스팸, 스팸함, 스팸메일함, 스팸편지함, דואר זבל, ספאם, البريد العشوائي,
        البريد غير الهام, هرزنامه, email sampah, thư rác, อีเมลขยะ, จดหมายขยะ, स्पैम""",
    Role.TRASH: """trash, bin, deleted, deleted items, deleted mail, deleted messages, expunged,
        papierkorb, gelöscht, gelöschte elemente, gelöschte objekte, corbeille, éléments supprimés,
        papelera, elementos eliminados, paperera, cestino, posta eliminata, lixeira, lixo,
        itens excluídos, itens eliminados, prullenbak, prullenmand, verwijderde items, papperskorg,
        papperskorgen, borttaget, borttagna objekt, papirkurv, slettet post, slettede elementer,
        roskakori, poistetut, kosz, elementy usunięte, koš, odstraněná pošta, kuka, törölt elemek,
        coș de gunoi, elemente șterse, çöp, çöp kutusu, silinmiş öğeler, корзина, удаленные, кошик,
        видалені, κάδος απορριμμάτων, διαγραμμένα, ゴミ箱, ごみ箱, 削除済みアイテム, 已删除,
        已删除邮件, 废件箱, 垃圾桶, 刪除的郵件, 휴지통, 지운 편지함, אשפה, פריטים שנמחקו, المهملات,
        العناصر المحذوفة, sampah, thùng rác""",
    Role.SENT: """sent, sent items, sent mail, sent messages, gesendet, gesendete elemente,
        gesendete objekte, envoyés, éléments envoyés, messages envoyés, enviados, enviadas,
        elementos enviados, enviats, posta inviata, inviata, inviati, itens enviados,
        e-mails enviados, verzonden, verzonden items, verzonden berichten, skickat,
        skickade objekt, sendt, sendt post, sendte elementer, lähetetyt, wysłane, elementy wysłane,
        odeslaná pošta, odeslané, elküldött elemek, elküldött, trimise, elemente trimise,
        gönderilmiş öğeler, gönderilenler, gönderilmiş postalar, отправленные, надіслані,
        απεσταλμένα, 送信済み, 送信済みアイテム, 送信済みメール, 送信済みトレイ, 已发送, 已发送邮件,
        已发邮件, 寄件備份, 보낸편지함, נשלח, פריטים שנשלחו, البريد المرسل, العناصر المرسلة,
        terkirim, đã gửi""",
    Role.DRAFTS: """draft, drafts, outbox, templates, unsent messages, entwürfe, entwurf,
        postausgang, vorlagen, brouillons, brouillon, boîte d'envoi, borradores, borrador,
        bandeja de salida, esborranys, bozze, posta in uscita, rascunhos, caixa de saída, concepten,
        postvak uit, utkast, kladder, kladd, luonnokset, wersje robocze, kopie robocze, szkice,
        koncepty, piszkozatok, ciorne, schițe, taslaklar, черновики, исходящие, чернетки, πρόχειρα,
        下書き, 草稿, 草稿箱, 임시보관함, טיוטות, المسودات, draf, thư nháp""",
}


class RoleNames:
    """The built-in mailbox names, and those of learning.mailboxes, which take precedence."""

    def __init__(self, settings: MailboxNames) -> None:
        self._configured = {
            _normalize_name(decode_mailbox_name(name)): Role(field)
            for field in settings.__struct_fields__
            for name in getattr(settings, field)
        }

    def get_role(self, name: str) -> Role:
        """Return the role of one decoded component of a mailbox name."""
        key = _normalize_name(name)
        return self._configured.get(key) or _index_built_in_names().get(key, Role.UNKNOWN)

    def infer_role(
        self, components: Sequence[str], declared_roles: Sequence[Role | None] = ()
    ) -> Role:
        """Return the role of a mailbox, which its ancestors affect.

        `declared_roles` has the role that the server declares for each component, if any.
        """
        roles = [
            self._configured.get(_normalize_name("".join(components[: index + 1])))
            or self._configured.get(_normalize_name(name))
            or (declared_roles[index] if declared_roles else None)
            or self.get_role(name)
            for index, name in enumerate(components)
        ]
        if role := self._configured.get(_normalize_name("".join(components))):
            return role
        if len(roles) > 1 and (roles[0] is Role.INBOX or components[0].startswith("[")):
            del roles[0]  # a namespace prefix, such as INBOX or [Gmail]
        if excluded_role := next((role for role in roles if role in EXCLUDED_ROLES), None):
            return excluded_role
        if roles[-1] is Role.JUNK:
            return Role.JUNK
        return Role.UNKNOWN if Role.JUNK in roles else roles[0]


def decode_mailbox_name(name: str) -> str:
    """Decode modified UTF-7 (RFC 3501 5.1.3). A name in any other encoding is unchanged."""
    if "&" in name:
        with contextlib.suppress(UnicodeError):
            return str(imap_utf7.decode(name.encode("ascii")))
    return name


@functools.cache
def _index_built_in_names() -> dict[str, Role]:
    return {
        _normalize_name(name): role for role, names in _NAMES.items() for name in names.split(",")
    }


def _normalize_name(name: str) -> str:
    """Ignore case, accents, white space and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold()))) or name
