from spamd.cli import main

main()
