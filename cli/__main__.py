from rankpin.cli.app import main

main()
