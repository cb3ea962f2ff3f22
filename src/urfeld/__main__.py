from urfeld.app.cli import main

main()
