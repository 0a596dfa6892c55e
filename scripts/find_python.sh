#!/bin/sh
# Usage: find_python.sh MIN_VERSION CANDIDATE...
# Prints the real path of the first candidate that runs, is MIN_VERSION or later and can create a
# venv. Shims, symlinks and venvs are resolved, so that a venv depends on none of them.
min_version=$1
shift
for candidate; do
    "$candidate" -I -c '
import ensurepip, os, sys, venv
if sys.version_info < tuple(map(int, sys.argv[1].split("."))):
    sys.exit(1)
print(os.path.realpath(sys._base_executable))
' "$min_version" 2>/dev/null && exit
done
exit 1
