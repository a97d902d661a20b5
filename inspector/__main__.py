"""The program's entry point. Every process of the service imports it, so it imports the commands late."""


def start() -> None:
    """Run the `inspector` command with the arguments in `sys.argv`."""
    try:
        from inspector.cli.main import main

        main()
    except KeyboardInterrupt:  # It arrived during the imports, before a command could handle it.
        raise SystemExit(130) from None


if __name__ == "__main__":
    start()
