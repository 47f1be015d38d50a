"""The `drayard` command. One file holds each subcommand."""
