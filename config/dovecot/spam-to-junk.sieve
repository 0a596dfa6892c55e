require ["fileinto", "ihave", "mailbox"];

# Keep this list equal to model.unwanted in spamd's config.
if header :is "X-Spam-Class" ["spam", "phishing", "junk"] {
  # Dovecot disables special-use by default.
  if ihave "special-use" {
    fileinto :specialuse "\\Junk" :create "Junk";
  } else {
    fileinto :create "Junk";
  }
}
