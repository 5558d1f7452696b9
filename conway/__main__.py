from conway.cli import main

main()
