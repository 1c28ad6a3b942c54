from tracediff.cli.main import main

main()
