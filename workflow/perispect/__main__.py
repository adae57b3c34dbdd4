from perispect.cli import main

main()
