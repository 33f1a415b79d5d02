from canter.cli.main import main

main()
