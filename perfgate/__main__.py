from perfgate.cli.main import main

main()
