"""One thin module a command. Each imports the library inside its command, so that --help is instant."""
