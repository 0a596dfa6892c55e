require ["copy", "environment", "imapsieve", "special-use", "variables",
         "vnd.dovecot.imapsieve", "vnd.dovecot.pipe"];

# Names of Junk mailboxes that lack the \Junk attribute, each between two "|". Comparison ignores
# the case of ASCII letters only.
set "junk_names" text:
|Junk|Junk E-mail|Junk Email|Junk Mail|Junk-E-Mail|Junk-Mail|Junkmail|Spam|Bulk Mail|
|Spamverdacht|Unerwünscht|Courrier indésirable|Indésirables|Pourriel|Pourriels|
|Correo no deseado|No deseado|Correo basura|Posta indesiderata|Indesiderata|
|Lixo Eletrônico|Lixo Eletrónico|E-mail de Lixo|Ongewenste e-mail|Ongewenst|
|Skräppost|Uønsket post|Uønsket mail|Søppelpost|Roskaposti|Wiadomości-śmieci|Niechciane|
|Nevyžádaná pošta|Nevyžiadaná pošta|Levélszemét|Gereksiz E-posta|İstenmeyen|
|Спам|спам|Нежелательная почта|Небажана пошта|Ανεπιθύμητη αλληλογραφία|Ανεπιθύμητα|
|迷惑メール|垃圾邮件|垃圾郵件|정크 메일|스팸|스팸함|דואר זבל|البريد العشوائي|
.
;

# The same for archive mailboxes that lack the \Archive attribute.
set "archive_names" text:
|Archive|Archives|Archived|Archiv|Archivo|Archivados|Archivio|Arquivo|Arquivo Morto|Archief|
|Arkiv|Arkisto|Archiwum|Archív|Archívum|Arşiv|Архив|Архів|Αρχειοθέτηση|
|アーカイブ|归档|存档|封存|보관함|ארכיון|الأرشيف|
.
;

if environment :matches "vnd.dovecot.mailbox-from" "*" { set "source" "${1}"; }
if environment :matches "imap.mailbox" "*" { set "destination" "${1}"; }

set "source_name" "${source}";
set "destination_name" "${destination}";
if string :matches "${source}" ["INBOX.*", "INBOX/*"] { set "source_name" "${1}"; }
if string :matches "${destination}" ["INBOX.*", "INBOX/*"] { set "destination_name" "${1}"; }

# COPY includes MOVE. APPEND has no source, although Dovecot reports one.
if environment :is "imap.cause" "COPY" {
  if anyof (string :comparator "i;ascii-casemap" :contains "${junk_names}" "|${source_name}|",
            specialuse_exists "${source}" "\\Junk") {
    # Any destination other than INBOX may be a trash mailbox with an unknown name.
    if string :is "${destination}" "INBOX" {
      pipe :copy :try "spamd-learn" ["ham"];
    }
    stop;
  }
}

if anyof (string :comparator "i;ascii-casemap" :contains "${junk_names}" "|${destination_name}|",
          specialuse_exists "${destination}" "\\Junk") {
  pipe :copy :try "spamd-learn" ["spam"];
  stop;
}

# The starter model flags almost nothing, so moves out of Junk would never teach a new site ham.
if allof (environment :is "imap.cause" "COPY",
          string :is "${source}" "INBOX",
          anyof (header :contains "X-Spam-Model" "(starter)", header :is "X-Spam-Class" "unsure")) {
  # Some clients archive by year or month, as in Archives/2026/2026-03.
  if string :matches "${destination}" ["*?20???20??-??", "*?20??"] { set "destination" "${1}"; }
  if string :matches "${destination_name}" ["*?20???20??-??", "*?20??"] {
    set "destination_name" "${1}";
  }
  if anyof (string :comparator "i;ascii-casemap" :contains "${archive_names}" "|${destination_name}|",
            specialuse_exists "${destination}" "\\Archive") {
    pipe :copy :try "spamd-learn" ["ham"];
  }
}
