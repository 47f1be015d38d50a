from drayard.cli.main import main

main()
