"""The `lookonce` command. Each command imports the library only when it runs, so that --help is quick."""
