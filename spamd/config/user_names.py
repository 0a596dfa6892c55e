"""User names, in the form in which labels are stored and recipients are looked up."""

ADMINISTRATOR = ""  # the author of a label that has no user


def normalize_user_name(name: str) -> str:
    """Ignore letter case, surrounding white space and `+detail`."""
    address = name.strip().lower()
    local_part, at_sign, domain = address.rpartition("@") if "@" in address else (address, "", "")
    # No name may normalize to the administrator's.
    return f"{local_part.partition('+')[0] or local_part}{at_sign}{domain}" or name
