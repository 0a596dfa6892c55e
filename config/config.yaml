# spamd's settings. `spamd check` tests this file, and `systemctl reload spamd-filter` applies it.
# A line that is commented out shows a default or an example. docs/configuration.md has every key.

# Listeners. Only those set here are opened. An address is HOST:PORT, unix:PATH, or a port on
# loopback. Under systemd, change an address in spamd-filter.socket too, if it is listed there.
milter: 127.0.0.1:10127
#smtp: 127.0.0.1:10125
#lmtp: 127.0.0.1:10124
#spamc: 127.0.0.1:10783
http:
  # The socket is for `spamd learn`, when a user who cannot write the state directory runs it.
  listen: [127.0.0.1:10180, unix:/run/spamd-filter.sock]
  # A listener accepts loopback and Unix socket clients, and the networks in its allow list.
  #allow: [192.0.2.0/24]
  #token_file: /etc/spamd-filter/token

# The web console, which also turns the message history on: see docs/console.md.
# `spamd console add NAME` creates an account.
console:
  listen: 127.0.0.1:10181
  # Behind a proxy, the address that browsers use.
  #url: https://mail.example.com/spamd/

# Where the smtp and lmtp listeners relay mail.
#next_hop: smtp://127.0.0.1:10126

#workers: 2
#log_format: text

actions:
  # Tagging is the default. After the queue, a reject causes a bounce: see docs/postfix.md.
  #reject: {spam: 0.999}
  # Also write `X-Spam-Flag: YES`, for Sieve rules that look for it.
  #flag: false
  # When scoring fails: deliver or defer.
  #unscored: deliver

users:
  # Whose corrections apply to a recipient: see docs/recipients.md.
  #aliases: /etc/postfix/virtual
  # The domains in which the user `ann` is also ann@DOMAIN.
  #domains: [example.com]

limits:
  #message_size: 100 MB
  #recipients: 1000
  #connections: 1000

model:
  #unwanted: [spam, phishing, junk]
  # Flag at most this fraction of ham as spam.
  #max_flagged_ham: 0.001

learning:
  #max_store_mb: 2000
  #user_daily_limit: 100
