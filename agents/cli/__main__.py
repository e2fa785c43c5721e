from millwatch.agents.cli import main

main()
