from rankpin.cli.main import main

main()
