from policyfs.cli.main import main

main()
